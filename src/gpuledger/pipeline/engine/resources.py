"""What a job asks of a scheduler, as Snakemake resources."""

import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpuledger.capture.profilers.nsys_flags import may_trace_forks
from gpuledger.common.errors import InputError
from gpuledger.config.launchers import is_mpi, task_count
from gpuledger.config.model import Workload
from gpuledger.formats.filenames import SQLITE
from gpuledger.formats.manifest import read_manifest, report_files
from gpuledger.pipeline.engine.session import Session
from gpuledger.pipeline.plan.paths import Run
from gpuledger.pipeline.plan.targets import Target

Resources = dict[str, int | str]
ResourcesOf = Callable[[Any], Resources]  # from a job's wildcards
SLURM_NAMES = ("slurm_partition", "slurm_account", "constraint", "runtime", "slurm_extra")
OF_CAPTURES_ONLY = ("gpu", "gpu_model", "gres", "nodes", "mpi", "tasks", "tasks_per_node", "tasks_per_gpu")
# What is asked for by default, with the other names under which a user may have set the same thing.
FITTED = {"mem_mb": {"mem", "mem_mib", "mem_mb_per_cpu"}, "cpus_per_task": {"cpus_per_gpu"}}
# For nsys to write its report, and for a node to start Python from a shared file system.
SPARE_MINUTES, EXPORT_MINUTES = 10, 60
# A capture has no trace yet. These fit the smallest GPU nodes that clouds rent out.
MB_A_GPU, CORES_A_GPU = 12_000, 4
# A job's memory, for each byte that it reads. docs/cluster.md has the measurements behind these.
BASE_MB, MEMORY_FOR_A_BYTE = 1_000, {"export": 12, "attribute": 8, "analyse": 8, "export_csv": 8}
ZIPPED = 2  # a PyTorch trace unzips to 15 times its size, and needs less than that in memory


def capture_seconds(workload: Workload) -> float:
    """The longest that a capture can take: it may be timed without the profiler, and made again with forks traced."""
    return workload.longest_run * (1 + workload.unprofiled) * (1 + may_trace_forks(workload))


def capture_resources(target: Target, seconds: float) -> Resources:
    """`seconds` are those of the workload, without its build."""
    slurm, workload = target.device.slurm, target.workload
    wanted: dict[str, int | str | None] = {
        "gpu": _gpus(target),
        "runtime": math.ceil((seconds + workload.timeout * bool(workload.build)) / 60) + SPARE_MINUTES,
    }
    if slurm:
        nodes, tasks = _nodes_and_tasks(target)
        if tasks > 1:
            # `mpi` keeps the plugin from shutting the job in a step of one task. The plugin would also take `tasks` to
            # be for each GPU, unless told that there are none.
            wanted |= {"mpi": "srun", "tasks_per_gpu": 0}
            wanted["tasks"] = None if "tasks_per_node" in target.device.resources else tasks
        wanted |= {
            "nodes": nodes,
            "gpu_model": slurm.gpu_model,
            "slurm_partition": slurm.partition,
            "slurm_account": slurm.account,
            "constraint": slurm.constraint,
            "runtime": slurm.time_limit or wanted["runtime"],
        }
    resources = _with_the_devices(wanted, target)
    if "gres" in resources:
        resources = {name: value for name, value in resources.items() if name not in ("gpu", "gpu_model")}
    if slurm and slurm.exclusive:
        resources["slurm_extra"] = f"{resources.get('slurm_extra', '')} --exclusive".strip()
    return resources


def fit_for_capture(target: Target) -> Resources:
    """Memory is for each node, and cores are for each task."""
    gpus, (nodes, tasks) = _gpus(target), _nodes_and_tasks(target)
    return {"mem_mb": MB_A_GPU * math.ceil(gpus / nodes), "cpus_per_task": max(CORES_A_GPU * gpus // tasks, 1)}


def _gpus(target: Target) -> int:
    return target.workload.gpus if "gpus" in target.workload.model_fields_set else target.size


def _nodes_and_tasks(target: Target) -> tuple[int, int]:
    slurm, workload = target.device.slurm, target.workload
    if not slurm:
        return 1, 1
    nodes = slurm.nodes if workload.launcher else 1
    tasks = slurm.tasks or task_count(workload.launcher or workload.command, nodes)
    return nodes, max(nodes, tasks or (target.size if is_mpi(workload.launcher) else 1))


def export_resources(target: Target) -> Resources:
    """The same kind of node as the capture's, where its nsys is installed, but no GPU."""
    slurm = target.device.slurm
    wanted: dict[str, int | str | None] = {"runtime": EXPORT_MINUTES}
    if slurm:
        wanted |= {
            "slurm_partition": slurm.export_partition or slurm.partition,
            "slurm_account": slurm.account,
            "constraint": None if slurm.export_partition else slurm.constraint,
            "runtime": slurm.time_limit or EXPORT_MINUTES,
        }
    resources = _with_the_devices(wanted, target).items()
    return {name: value for name, value in resources if "gpu" not in name and name not in OF_CAPTURES_ONLY} | {"gpu": 0}


def trace_resources(target: Target, run: Run, stage: str) -> Resources:
    """A device's memory and cores are sized for its workloads. For a job that reads a trace they are only the most."""
    resources = export_resources(target)
    given = {name: most for name in FITTED if isinstance(most := resources.get(name), int)}
    if not given:  # Snakemake calls this once for each resource, so the files are measured only where that matters
        return resources
    fitting = fit_for_trace(target, run, stage)
    return resources | {name: min(int(fitting[name]), most) for name, most in given.items()}


def fit_for_trace(target: Target, run: Run, stage: str) -> Resources:
    """By the size of what the stage reads. Snakemake asks again just before it submits, when those files exist."""
    files: list[Path] = [file.path for file in target.imported_for(run)]
    if stage != "export" and target.needs_export(run):
        files = list(target.export(run).folder.rglob(SQLITE))
    elif target.is_captured:
        with suppress(InputError, LookupError):
            files = report_files(target.manifest(run), read_manifest(target.manifest(run)), run.rank)
    cores = 2 if stage in ("attribute", "analyse") else 1  # nsys exports with one thread
    size = sum(file.stat().st_size * (ZIPPED if file.suffix == ".gz" else 1) for file in files if file.is_file())
    return {"mem_mb": BASE_MB + MEMORY_FOR_A_BYTE[stage] * size // 10**6, "cpus_per_task": cores}


def _with_the_devices(wanted: dict[str, int | str | None], target: Target) -> Resources:
    given = {name: int(value) if value.isdigit() else value for name, value in target.device.resources.items()}
    # An empty value would reach sbatch as `-C ''`.
    return {name: value for name, value in (wanted | given).items() if value is not None and value != ""}


def as_functions(session: Session, needed: ResourcesOf, fitting: ResourcesOf) -> dict[str, Callable[..., Any]]:
    """A rule's `resources`. `needed` comes first, then the user's --default-resources, and last `fitting`."""
    defaults = session.snakemake.default_resources
    fitted = {name for name, aliases in FITTED.items() if not {name, *aliases} & defaults.keys()}

    def function(name: str) -> Callable[..., Any]:
        def value(wildcards: Any, input: Any, attempt: int, threads: int, rulename: str, async_run: Any) -> Any:
            if name in (given := needed(wildcards)):
                return given[name]
            if name in defaults and name not in OF_CAPTURES_ONLY:
                facts = {"threads": threads, "rulename": rulename, "async_run": async_run}
                return defaults[name](wildcards, input=input, attempt=attempt, **facts)
            if name in fitted and not FITTED[name] & given.keys():
                return int(fitting(wildcards)[name]) * (attempt if name == "mem_mb" else 1)  # more with --retries
            return 0 if name.endswith(("_mb", "_mib")) else None  # None leaves it out, but a size must be a number

        return value

    of_devices = (name for device in session.config.devices for name in device.resources)
    return {name: function(name) for name in sorted({*of_devices, *fitted, *SLURM_NAMES, *OF_CAPTURES_ONLY})}
