"""What a scheduler says of the job that this process runs in."""

import os
from contextlib import suppress

import psutil


def job_id() -> str | None:
    return next(filter(None, map(os.environ.get, ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "JOB_ID"))), None)


def allocation_variables() -> dict[str, str]:
    """SLURM's variables, which mpirun and srun need. Snakemake's plugin removes them, but the batch script has them."""
    job = os.environ.get("SLURM_JOB_ID")
    for parent in psutil.Process().parents() if job and "SLURM_JOB_NODELIST" not in os.environ else ():
        with suppress(psutil.Error):
            theirs = parent.environ()
            if theirs.get("SLURM_JOB_ID") == job and "SLURM_JOB_NODELIST" in theirs:
                found = {name: value for name, value in theirs.items() if name.startswith("SLURM_")}
                # From SLURM 22.05 on, srun no longer takes this from the allocation.
                cpus = found.get("SLURM_CPUS_PER_TASK")
                return found | ({"SRUN_CPUS_PER_TASK": cpus} if cpus else {})
    return {}
