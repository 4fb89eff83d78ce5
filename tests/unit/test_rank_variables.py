"""Which of several launchers' variables give a process's rank."""

import pytest

from gpuledger.capture.launchers.rank_variables import rank_in
from gpuledger.trace.reading import read_trace

MPIRUN, SRUN = "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2", "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2"
TORCHRUN = "RANK=5 LOCAL_RANK=1 WORLD_SIZE=8"
CASES = {
    "mpirun in a Kubeflow pod": (f"RANK=0 WORLD_SIZE=1 {MPIRUN}", (1, 2)),
    "mpirun in a pod of a larger job": (f"RANK=0 WORLD_SIZE=16 {MPIRUN}", (1, 2)),
    "mpirun in an image that sets defaults": (f"RANK=0 LOCAL_RANK=0 WORLD_SIZE=1 {MPIRUN}", (1, 2)),
    "srun in a script that exports RANK": (f"RANK=0 WORLD_SIZE=2 {SRUN}", (1, 2)),
    "torchrun in mpirun": (f"{TORCHRUN} {MPIRUN}", (5, 8)),
    "torchrun in srun": (f"{TORCHRUN} {SRUN} PMI_RANK=1 PMI_SIZE=2", (5, 8)),
    "a pod for each rank": ("RANK=3 WORLD_SIZE=4", (3, 4)),
    "a launcher of one's own in a batch script": ("RANK=3 SLURM_PROCID=0", (3, None)),
}


def variables(text):
    return dict(word.split("=") for word in text.split())


@pytest.mark.parametrize(("environment", "place"), CASES.values(), ids=CASES)
def test_a_process_and_its_report_have_the_innermost_launchers_rank(trace, tmp_path, environment, place):
    assert rank_in(variables(environment)) == place
    trace.kernel("k")
    trace.tables["TARGET_INFO_SYSTEM_ENV"] = [{"name": "DeviceEnvironment", "value": environment.replace(" ", ";")}]
    origin = read_trace([trace.save(tmp_path / "t.sqlite")]).source.origin
    assert (origin.rank, origin.size) == place


def test_in_a_capture_the_jobs_size_decides():
    assert rank_in(variables(f"RANK=5 {SRUN}"), job_size=8) == (5, None)
    assert rank_in(variables(f"{TORCHRUN} {MPIRUN}"), job_size=2) == (1, 2)
    assert rank_in(variables(MPIRUN), job_size=8) == (1, 2)  # for the error that the launcher started too few
