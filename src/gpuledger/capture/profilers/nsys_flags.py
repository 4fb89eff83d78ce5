"""The flags that nsys gets for a workload."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from gpuledger.capture.machine.tools import ask
from gpuledger.common.privacy import public_word
from gpuledger.config.launchers import is_mpi
from gpuledger.config.model import Workload

FORKS_FLAG = "--trace-fork-before-exec"
# These options take nsys's keywords or a range's name. Others, such as --env-var, can hold secrets.
_PUBLIC_OPTIONS = re.compile(
    r"--(trace|sample|cpuctxsw|backtrace|kill|wait|nvtx-capture|capture-range(-end)?|cudabacktrace|cuda-graph-trace"
    r"|gpu-metrics-[\w-]+|cuda-memory-usage|mpi-impl|pytorch|python-backtrace)"
)
_MPI_FAMILIES = {"openmpi": r"Open ?(MPI|RTE)|Spectrum MPI", "mpich": r"HYDRA|MPICH|Intel\(R\) MPI"}
_LONG_NAMES = {
    "-t": "--trace",
    "-s": "--sample",
    "-c": "--capture-range",
    "-p": "--nvtx-capture",
    "-f": "--force-overwrite",
    "-d": "--duration",
    "-y": "--delay",
}


def nsys_flags(workload: Workload, backtraces: bool, mpi: str | None = None) -> list[str]:
    """gpuledger's default flags, then the workload's `nsys_flags`, which replace any default that they also set."""
    given = option_values(workload.nsys_flags)
    options = {"--trace": "cuda,nvtx", "--sample": "none", "--cpuctxsw": "none", "--force-overwrite": "true"}
    if mpi and "--trace" not in given:
        options |= {"--trace": "cuda,nvtx,mpi", "--mpi-impl": mpi}
    if backtraces:
        # Without a threshold, nsys takes a stack only from calls that are unusually slow.
        options |= {"--sample": "process-tree", "--cudabacktrace": "kernel:1"}
    if workload.capture_range == "cudaProfilerApi":
        options["--capture-range"] = "cudaProfilerApi"
    elif workload.capture_range:
        options |= {"--capture-range": "nvtx", "--nvtx-capture": workload.capture_range}
    if "--capture-range" in options | given:
        options["--capture-range-end"] = "stop"  # or nsys kills the workload when the range ends
    if workload.graphs:
        options["--cuda-graph-trace"] = workload.graphs
    if workload.memory:
        options["--cuda-memory-usage"] = "true"
    options |= _annotation_options(workload.annotations)
    if workload.forks:
        options[FORKS_FLAG] = "true"
    for option, seconds in (("--delay", workload.delay), ("--duration", workload.duration)):
        options |= {option: f"{seconds:f}".rstrip("0").rstrip(".")} if seconds else {}
    if ends_before_workload(options | given):
        options["--kill"] = "none"  # we stop it ourselves, so that how it takes that is not mistaken for a failure
    if workload.load:
        options["--wait"] = "primary"  # or a crashed server's workers would keep it looking alive
    return [f"{option}={value}" for option, value in options.items() if option not in given] + workload.nsys_flags


def mpi_family(workload: Workload, environment: Mapping[str, str]) -> str | None:
    """Which kind of MPI the workload's launcher belongs to. nsys can crash a program if it takes it for the other."""
    words = workload.launcher or workload.command
    if not is_mpi(words):
        return None
    # srun belongs to neither, and starts the programs of whichever is loaded.
    is_srun = PurePosixPath(words[0]).name == "srun"
    if is_srun and "CRAY_MPICH_DIR" in environment:
        return "mpich"
    said = ask("mpirun" if is_srun else words[0], "--version", environment=environment)
    return next((family for family, pattern in _MPI_FAMILIES.items() if re.search(pattern, said)), None)


def _annotation_options(annotations: Sequence[str]) -> dict[str, str]:
    # nsys takes only one of the two for operators.
    operators = "autograd-shapes-nvtx" if "shapes" in annotations else "autograd-nvtx" * ("operators" in annotations)
    options = {
        "--pytorch": ",".join(filter(None, (operators, "functions-trace" * ("modules" in annotations)))),
        "--python-functions-trace": next((name for name in annotations if name.endswith(".json")), ""),
    }
    return {option: value for option, value in options.items() if value}


def may_trace_forks(workload: Workload) -> bool:
    """Whether gpuledger may capture again with forks traced: the workload sets neither `forks` nor nsys's flag."""
    return "forks" not in workload.model_fields_set and FORKS_FLAG not in option_values(workload.nsys_flags)


def gpu_metrics_flag(nsys: str, flags: Sequence[str], environment: Mapping[str, str]) -> list[str]:
    """The flag that samples GPU metrics, unless `flags` has it. An older nsys spells it otherwise, and samples all."""
    if any(option.startswith("--gpu-metrics-device") for option in option_values(flags)):
        return []
    offered = ask(nsys, "profile", "--help", environment=environment)
    option = "--gpu-metrics-devices" if "--gpu-metrics-devices" in offered else "--gpu-metrics-device"
    return [f"{option}={'cuda-visible' if 'cuda-visible' in offered else 'all'}"]


def option_values(flags: Sequence[str]) -> dict[str, str]:
    """The value of each option, by the option's long name."""
    values = {}
    for option, *rest in _options(flags):
        name, _, value = option.partition("=") if option.startswith("--") else (option[:2], "", option[2:])
        values[_LONG_NAMES.get(name, name)] = value or "".join(rest)
    return values


def public_flags(flags: Sequence[str]) -> list[str]:
    options = ((words, _PUBLIC_OPTIONS.fullmatch(next(iter(option_values(words))))) for words in _options(flags))
    return [word for words, is_public in options for word in (words if is_public else map(public_word, words))]


def is_set(options: Mapping[str, str], name: str) -> bool:
    return options.get(name, "").strip("0.") not in ("", "false")


def ends_before_workload(options: Mapping[str, str]) -> bool:
    return is_set(options, "--duration") or "shutdown" in options.get("--capture-range-end", "")


def split_for_session(nsys: str, flags: Sequence[str], environment: Mapping[str, str]) -> tuple[list[str], list[str]]:
    """Divides the flags between `nsys launch` and `nsys start`. The division differs by version, so nsys is asked."""
    lines = re.findall(r"(?m)^\s+(?:(-\w), )?(--[\w-]+)(?:=|$)", ask(nsys, "start", "--help", environment=environment))
    of_start = {name for names in lines for name in names}
    launch, start = list[str](), list[str]()
    for words in _options(flags):
        name = words[0].partition("=")[0] if words[0].startswith("--") else words[0][:2]
        (start if name in of_start else launch).extend(words)
    return launch, start


def _options(flags: Sequence[str]) -> list[list[str]]:
    """Each option, with its value if that is a word of its own."""
    options: list[list[str]] = []
    for flag in flags:
        if flag.startswith("-") or not options:
            options.append([])
        options[-1].append(flag)
    return options
