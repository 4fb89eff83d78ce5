"""Measures one NVTX scope with Nsight Compute, and reads its report."""

import csv
import math
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from gpuledger.capture.environment import workload_argv, workload_environment
from gpuledger.capture.gpus import check_expected_gpu, probe_machine, visible_gpus
from gpuledger.capture.process import Outcome, log_tail, run_logged
from gpuledger.capture.profile import check_outcome
from gpuledger.capture.tools import require_tool
from gpuledger.common.errors import RunError
from gpuledger.config.model import Device, Metrics, Workload
from gpuledger.formats.analysis import Measured, Metric

NCU_REPORT = "metrics.ncu-rep"
_EXPLANATIONS = {
    "ERR_NVGPUCTRPERM": (
        "The driver lets only administrators read GPU counters (ERR_NVGPUCTRPERM). Ask one to set the nvidia module's "
        "`NVreg_RestrictProfilingToAdminUsers=0`; see developer.nvidia.com/ERR_NVGPUCTRPERM."
    ),
    "failed to connect to the CUDA driver": "ncu found no CUDA driver. Metrics need a machine with an NVIDIA GPU.",
    "Unsupported API": "The range makes a call that range replay cannot repeat. Use `replay: app-range`.",
    "Failed to find metric": "This GPU lacks one of the metrics in `names`. `ncu --query-metrics` lists its own.",
}


def scope_path(request: Metrics) -> list[str]:
    return request.scope.split(".") if isinstance(request.scope, str) else request.scope


def ncu_flags(request: Metrics) -> list[str]:
    names = [re.sub(r"[][@,/*+\\]", r"\\\g<0>", name) for name in scope_path(request)]
    # The slash makes a single name a push/pop range.
    include = "/".join(names) + "/" * (len(names) == 1)
    return [
        *("--replay-mode", request.replay, "--nvtx", "--nvtx-include", include),
        *("--metrics", ",".join(request.names), "--launch-count", str(request.launch_count)),
        *("--target-processes", "all", "--force-overwrite"),
    ]


def measure_scope(
    workload: Workload, device: Device, request: Metrics, folder: Path, log: Path, *, ncu: str | None, scheduled: bool
) -> list[Measured]:
    environment = workload_environment(workload, device, scheduled)
    ncu, argv = require_tool("ncu", ncu, environment), workload_argv(workload, environment)
    check_expected_gpu(
        device.expect_gpu, [gpu["name"] for gpu in visible_gpus(probe_machine(), environment, scheduled)]
    )
    report = folder.absolute() / NCU_REPORT
    command = [ncu, *ncu_flags(request), "--export", str(report).replace("%", "%%"), *argv]
    _explain(run_logged(command, Path(workload.workdir), environment, request.timeout, log), request, log)
    results = read_ncu_report(ncu, report, request.names, environment) if report.is_file() else []
    if not results:
        raise RunError("ncu measured nothing: no kernel ran inside push/pop ranges with these names.", log_tail(log))
    return results


def _explain(outcome: Outcome, request: Metrics, log: Path) -> None:
    if outcome.status is None and request.replay == "kernel":
        raise RunError(
            f"ncu timed out after {request.timeout:g} s. Kernel replay runs kernels one at a time, so kernels that "
            "wait for each other hang: use `replay: range`.",
            log_tail(log),
        )
    with log.open(errors="replace") as lines:
        errors = " ".join(line for line in lines if line.startswith("==ERROR=="))
    for sign, explanation in _EXPLANATIONS.items():
        if sign.lower() in errors.lower():
            raise RunError(explanation, log_tail(log))
    check_outcome(outcome, request.timeout, log, "The workload (or ncu)")


def read_ncu_report(ncu: str, report: Path, names: list[str], environment: Mapping[str, str]) -> list[Measured]:
    """The ncu that wrote a report can always read it, which NVIDIA's separately versioned Python package cannot."""
    command = [
        ncu,
        "--import",
        str(report),
        "--csv",
        "--page",
        "raw",
        "--print-units",
        "base",
        "--metrics",
        ",".join(names),
    ]
    # The C locale, or numbers carry the user's separators.
    done = subprocess.run(command, capture_output=True, env={**environment, "LC_ALL": "C"}, stdin=subprocess.DEVNULL)
    output = (done.stdout + done.stderr).decode(errors="replace")
    if done.returncode:
        raise RunError(f"ncu cannot read its report {report.name}.", output[-2000:])
    rows = list(csv.DictReader(line for line in output.splitlines() if line.startswith('"')))
    return [
        Measured(
            name=row.get("Kernel Name") or f"range {row['ID']}",
            # Metrics are named unit__counter; the other columns describe the launch. The first row holds units.
            metrics=[Metric(name=name, unit=rows[0][name], value=_number(row[name])) for name in row if "__" in name],
        )
        for row in rows[1:]
    ]


def _number(cell: str) -> float | None:
    try:
        value = float(cell.replace(",", ""))
    except ValueError:
        return None
    return value if math.isfinite(value) else None
