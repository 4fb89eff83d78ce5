"""How launchers tell a process its place in a job."""

import re
from collections.abc import Mapping

# A rank and the number of ranks. Launchers nest, as torchrun does in srun, so the innermost kind comes first.
RANK_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    # A batch script has SLURM_PROCID too, but no step.
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("PMIX_RANK", "PMIX_SIZE"),
    ("PALS_RANKID", "PALS_SIZE"),
)
# torchrun and its kin set this for each process. Kubeflow gives a whole pod its RANK, and none of this.
LOCAL_RANK = "LOCAL_RANK"
# Each is the same on all ranks of one job.
JOB_VARIABLES = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "PMIX_NAMESPACE")


def rank_in(variables: Mapping[str, str], job_size: int | None = None) -> tuple[int | None, int | None]:
    """The rank and the number of ranks, as far as they are given. A launcher of another size than the job's is last."""

    def number(name: str) -> int | None:
        return int(variables[name]) if re.fullmatch(r"[0-9]{1,7}", variables.get(name, "")) else None

    is_inherited = number(LOCAL_RANK) is None or number("WORLD_SIZE") == 1
    given: list[tuple[int, int | None]] = []
    for rank_name, size_name in (*RANK_VARIABLES[1:], RANK_VARIABLES[0]) if is_inherited else RANK_VARIABLES:
        rank, size = number(rank_name), number(size_name)
        if rank is not None and (rank_name != "SLURM_PROCID" or (size or 0) > 1):
            given.append((rank, size if size and size > rank else None))
    fitting = [(rank, size) for rank, size in given if not job_size or size in (job_size, None)]
    return next(iter(fitting or given), (None, None))
