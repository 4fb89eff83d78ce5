"""What a job asks of a scheduler, as Snakemake resources."""

import math

from gpuledger.pipeline.targets import Target

Resources = dict[str, int | str]
SLURM_NAMES = ("gpu", "gpu_model", "slurm_partition", "slurm_account", "constraint", "runtime", "slurm_extra", "nodes")
# For nsys to write its report, and for a node to start Python from a shared file system.
SPARE_MINUTES, EXPORT_MINUTES = 10, 60


def capture_resources(target: Target, seconds: float) -> Resources:
    slurm = target.device.slurm
    wanted: dict[str, int | str | None] = {
        "gpu": target.workload.gpus,
        "runtime": math.ceil(seconds / 60) + SPARE_MINUTES,
    }
    if slurm:
        wanted |= {
            "nodes": 1,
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
    return {name: value for name, value in resources.items() if "gpu" not in name and name != "gres"} | {"gpu": 0}


def _with_own(wanted: dict[str, int | str | None], target: Target) -> Resources:
    own = {name: int(value) if value.isdigit() else value for name, value in target.device.resources.items()}
    # An empty value would reach sbatch as `-C ''`.
    return {name: value for name, value in (wanted | own).items() if value is not None and value != ""}
