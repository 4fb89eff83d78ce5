"""Two ranks compute, then all-reduce 1 MB. Rank 1 computes for 30 ms and rank 0 for 10, so rank 0 waits for 20.

python late_rank.py             starts both ranks
python late_rank.py MEETING     is one rank, under a launcher. MEETING is a new file name that both can reach
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import nccl
import numpy as np
import nvtx
import pycuda.driver as cuda

from support import ITERATIONS, compile_kernels, gpu

COMPUTE_NS = (10_000_000, 30_000_000)
FLOATS = 250_000


def run_rank(rank: int, meeting: Path) -> None:
    spin = compile_kernels("late_rank").get_function("spin")
    stream, gradients = cuda.Stream(), cuda.mem_alloc(4 * FLOATS)
    with nvtx.annotate("setup"):
        communicator = nccl.join(rank, len(COMPUTE_NS), meeting)
        spin(np.uint64(0), block=(1, 1, 1), grid=(1, 1), stream=stream)
        nccl.all_reduce(communicator, gradients, FLOATS, stream)
        stream.synchronize()
    for _ in range(ITERATIONS):
        with nvtx.annotate("iteration"):
            with nvtx.annotate("compute"):
                spin(np.uint64(COMPUTE_NS[rank]), block=(1, 1, 1), grid=(1, 1), stream=stream)
            with nvtx.annotate("exchange"):
                nccl.all_reduce(communicator, gradients, FLOATS, stream)
                stream.synchronize()
    nccl.leave(communicator)


def start_ranks() -> int:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, f"{folder}/meeting"]
        ranks = [subprocess.Popen(command, env={**os.environ, "RANK": str(rank)}) for rank in range(len(COMPUTE_NS))]
        # A rank whose peer has failed would wait for it for ever.
        for _ in ranks:
            if os.wait()[1]:
                for rank in ranks:
                    rank.kill()
                return 1
    return 0


def main() -> None:
    if len(sys.argv) == 1:
        sys.exit(start_ranks())
    rank = int(next(filter(None, map(os.environ.get, ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")))))
    cuda.init()
    if cuda.Device.count() == 1:
        # NCCL lets ranks share a GPU only if it takes them for two machines. They then run by turns.
        os.environ["NCCL_HOSTID"] = f"rank{rank}"
    with gpu(rank % cuda.Device.count()):
        run_rank(rank, Path(sys.argv[1]))


if __name__ == "__main__":
    main()
