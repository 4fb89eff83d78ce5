"""Real Open MPI."""

import os
import shutil
import subprocess
from pathlib import Path

from support import NSYS, SUPPORT, needs

# An environment with conda-forge's openmpi, as .ci/run makes; else the system's.
_PATH = os.pathsep.join([f"{os.environ.get('GPULEDGER_TEST_MPI', '/nonexistent')}/bin", os.environ["PATH"]])
MPIRUN, MPICC = shutil.which("mpirun", path=_PATH), shutil.which("mpicc", path=_PATH)
needs_mpi = needs(MPIRUN and MPICC and NSYS, "Open MPI or nsys is not installed")
# CI runs as root, and all of its traffic is to stay on this machine.
VARIABLES = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1", "OMPI_MCA_mpi_yield_when_idle": "1"}
VARIABLES |= {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "^tcp,ofi,uct,openib", "OMPI_MCA_oob_tcp_if_include": "lo"}


def build_program(output):
    headers = Path(NSYS).resolve().parent / "nvtx" / "include"
    command = [MPICC, f"-I{headers}", SUPPORT / "mpi_program.c", "-ldl", "-o", output]
    subprocess.run(command, env=os.environ | {"OMPI_CC": "cc"}, check=True)
    return output
