"""What a job asks of a scheduler, as Snakemake resources."""

import math

from gpuledger.config.launchers import is_mpi, task_count
from gpuledger.pipeline.targets import Target

Resources = dict[str, int | str]
SLURM_NAMES = ("gpu", "gpu_model", "slurm_partition", "slurm_account", "constraint", "runtime", "slurm_extra", "nodes")
MPI_NAMES = ("mpi", "tasks", "tasks_per_node", "tasks_per_gpu")
# For nsys to write its report, and for a node to start Python from a shared file system.
SPARE_MINUTES, EXPORT_MINUTES = 10, 60


def capture_resources(target: Target, seconds: float) -> Resources:
    slurm, workload = target.device.slurm, target.workload
    wanted: dict[str, int | str | None] = {
        "gpu": workload.gpus if "gpus" in workload.model_fields_set else target.size,
        "runtime": math.ceil(seconds / 60) + SPARE_MINUTES,
    }
    if slurm:
        nodes = slurm.nodes if workload.launcher else 1
        tasks = slurm.tasks or task_count(workload.launcher or workload.command, nodes)
        tasks = tasks or (target.size if is_mpi(workload.launcher) else 1)
        if max(tasks, nodes) > 1:
            # `mpi` keeps the plugin from shutting the job in a step of one task. It would also take `tasks` to be
            # for each GPU, unless told that there are none.
            wanted |= {"mpi": "srun", "tasks_per_gpu": 0}
            wanted["tasks"] = None if "tasks_per_node" in target.device.resources else max(tasks, nodes)
        wanted |= {
            "nodes": nodes,
            "gpu_model": slurm.gpu_model,
            "slurm_partition": slurm.partition,
            "slurm_account": slurm.account,
            "constraint": slurm.constraint,
            "runtime": slurm.time_limit or wanted["runtime"],
        }
    resources = _with_own(wanted, target)
    if "gres" in resources:
        resources = {name: value for name, value in resources.items() if name not in ("gpu", "gpu_model")}
    if slurm and slurm.exclusive:
        resources["slurm_extra"] = f"{resources.get('slurm_extra', '')} --exclusive".strip()
    return resources


def export_resources(target: Target) -> Resources:
    """The same kind of node, where the nsys that captured is installed, but no GPU."""
    slurm = target.device.slurm
    wanted: dict[str, int | str | None] = {"runtime": EXPORT_MINUTES}
    if slurm:
        wanted |= {
            "slurm_partition": slurm.export_partition or slurm.partition,
            "slurm_account": slurm.account,
            "constraint": None if slurm.export_partition else slurm.constraint,
            "runtime": slurm.time_limit or EXPORT_MINUTES,
        }
    resources = _with_own(wanted, target)
    of_captures = ("gres", "nodes", *MPI_NAMES)
    return {name: own for name, own in resources.items() if "gpu" not in name and name not in of_captures} | {"gpu": 0}


def _with_own(wanted: dict[str, int | str | None], target: Target) -> Resources:
    own = {name: int(value) if value.isdigit() else value for name, value in target.device.resources.items()}
    # An empty value would reach sbatch as `-C ''`.
    return {name: value for name, value in (wanted | own).items() if value is not None and value != ""}
