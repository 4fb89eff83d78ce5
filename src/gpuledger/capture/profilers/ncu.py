"""Measures one NVTX scope with Nsight Compute, and reads its report."""

import csv
import math
import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpuledger.capture.machine.gpus import checked_gpus, probe_machine
from gpuledger.capture.machine.tools import ask, require_tool
from gpuledger.capture.process.environment import workload_argv, workload_environment
from gpuledger.capture.process.supervised import Outcome, Supervised, check_outcome, log_tail
from gpuledger.capture.profilers.nsys_flags import option_values
from gpuledger.common.errors import RunError
from gpuledger.config.model import Device, Metrics, Workload
from gpuledger.formats.analysis import Measured, Metric

NCU_REPORT = "metrics.ncu-rep"
# In order of preference. RTX 50 names its DRAM bytes differently, and Jetson has only the L2 cache's.
_KINDRED_METRICS = (
    ("gpu__time_duration.sum",),
    ("sm__throughput.avg.pct_of_peak_sustained_elapsed",),
    (
        "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed",
        "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed",
    ),
    ("dram__bytes_read.sum", "dram__bytes_op_read.sum", "lts__t_bytes.sum"),
    ("dram__bytes_write.sum", "dram__bytes_op_write.sum"),
)
_CLOCKS_NOT_LOCKED = re.compile(r"(cannot|failed to) lock gpu('s)? clock")
_OF_RANGE_REPLAY = {
    "Unsupported API": "The range makes a call that range replay cannot repeat. Use `replay: app-range`."
}
_WHATEVER_THE_REPLAY = {
    "ERR_NVGPUCTRPERM": (
        "The driver lets only administrators read GPU counters (ERR_NVGPUCTRPERM). Ask one to set the nvidia module's "
        "`NVreg_RestrictProfilingToAdminUsers=0`; see developer.nvidia.com/ERR_NVGPUCTRPERM."
    ),
    "failed to connect to the CUDA driver": "ncu found no CUDA driver. Metrics need a machine with an NVIDIA GPU.",
    "Failed to find metric": "This GPU lacks one of the metrics in `names`. `ncu --query-metrics` lists its own.",
}


def scope_path(request: Metrics) -> list[str]:
    return request.scope.split(".") if isinstance(request.scope, str) else request.scope or []


def ncu_flags(request: Metrics, given: Sequence[str] = ()) -> list[str]:
    """gpuledger's default flags, then the `given` ones, which replace any default that they also set."""
    names = [re.sub(r"[][@,/*+\\]", r"\\\g<0>", name) for name in scope_path(request)]
    options = {
        "--replay-mode": request.replay,
        "--nvtx-include": "/".join(names) + "/" * (len(names) == 1),  # the slash makes a single name a push/pop range
        "--metrics": ",".join(request.names),
        "--launch-count": str(request.launch_count),
        "--target-processes": "all",
    }
    if not names:
        del options["--nvtx-include"]
    if request.kernel:
        options |= {"--kernel-name-base": "demangled", "--kernel-name": f"regex:{request.kernel}"}
    ours = (word for pair in options.items() if pair[0] not in option_values(given) for word in pair)
    return ["--nvtx", *ours, "--force-overwrite", *given]


def default_metrics(listing: str) -> list[str] | None:
    """The usual metrics or their nearest kin, among those that `ncu --query-metrics` lists for every GPU."""
    chips = [set(re.findall(r"(?m)^\w+__\w+", part)) for part in re.split(r"(?m)^(?:Chip|Device) ", listing)]
    if not (chips := [chip for chip in chips if chip]):
        return None
    shared = set.intersection(*chips)
    found = (next((name for name in kin if name.partition(".")[0] in shared), None) for kin in _KINDRED_METRICS)
    return list(filter(None, found))


def measure_scope(
    workload: Workload, device: Device, request: Metrics, folder: Path, log: Path, *, ncu: str | None, scheduled: bool
) -> tuple[str, list[Measured]]:
    """The replay mode that was used, and the results."""
    environment = workload_environment(workload, device, scheduled)
    ncu, argv = require_tool("ncu", ncu, environment), workload_argv(workload, environment)
    checked_gpus(probe_machine(), environment, scheduled, device.expect_gpu)
    may_change_replay, given = "replay" not in request.model_fields_set, [*device.ncu_flags, *workload.ncu_flags]
    if "names" not in request.model_fields_set:
        names = default_metrics(ask(ncu, "--query-metrics", environment=environment))
        request = request.model_copy(update={"names": names or request.names})
    report = folder.absolute() / NCU_REPORT
    while True:
        report.unlink(missing_ok=True)
        since = log.stat().st_size if log.exists() else 0
        command = [ncu, *ncu_flags(request, given), "--export", str(report).replace("%", "%%"), *argv]
        outcome = Supervised(command, Path(workload.workdir), environment, request.timeout, log).run()
        said = log.read_bytes()[since:].decode(errors="replace").splitlines()
        errors = " ".join(line for line in said if line.startswith("==ERROR==")).lower()
        if _CLOCKS_NOT_LOCKED.search(errors) and "--clock-control" not in option_values(given):
            given += ["--clock-control", "none"]  # as on MIG, and wherever the clocks are an administrator's
        elif errors and may_change_replay and not any(sign.lower() in errors for sign in _WHATEVER_THE_REPLAY):
            request, may_change_replay = request.model_copy(update={"replay": "app-range"}), False
        else:
            break
    _explain(outcome, errors, request, log, workload.exit_codes)
    results = read_ncu_report(ncu, report, request.names, environment) if report.is_file() else []
    if not results:
        which = "no kernel that matches `kernel`" if request.kernel else "no kernel"
        where = " inside push/pop ranges with these names" if request.scope else ""
        raise RunError(f"ncu measured nothing: {which} ran{where}.", log_tail(log))
    return request.replay, results


def _explain(outcome: Outcome, errors: str, request: Metrics, log: Path, exit_codes: list[int]) -> None:
    if outcome.status is None and request.replay == "kernel":
        raise RunError(
            f"ncu timed out after {request.timeout:g} s. Kernel replay runs kernels one at a time, so kernels that "
            "wait for each other hang: use `replay: app-range`.",
            log_tail(log),
        )
    for sign, explanation in (_WHATEVER_THE_REPLAY | _OF_RANGE_REPLAY).items():
        if sign.lower() in errors:
            raise RunError(explanation, log_tail(log))
    check_outcome(outcome, request.timeout, log, "The workload (or ncu)", exit_codes)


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
