"""Two kernels that wait for each other. Under ncu they need range replay: kernel replay runs them one at a time."""

import sys

import numpy as np
import nvtx
import pycuda.driver as cuda

from support import ITERATIONS, compile_kernels, gpu, synchronize

ROUNDS = 1_000
# Well below the two seconds after which a display's watchdog resets the GPU.
PATIENCE_NS = np.uint64(500_000_000)


def main() -> None:
    take_turns = compile_kernels("cooperating_kernels").get_function("take_turns")
    counter, gave_up, streams = cuda.mem_alloc(4), cuda.mem_alloc(4), (cuda.Stream(), cuda.Stream())

    def launch_pair(rounds: int) -> None:
        for parity, stream in enumerate(streams):
            arguments = counter, gave_up, np.uint32(parity), np.uint32(rounds), PATIENCE_NS
            take_turns(*arguments, block=(1, 1, 1), grid=(1, 1), stream=stream)
        synchronize()

    with nvtx.annotate("setup"):
        cuda.memset_d32(gave_up, 0, 1)
        launch_pair(rounds=0)  # loading a kernel can wait for running ones, so get it done first
    for _ in range(ITERATIONS):
        with nvtx.annotate("iteration"):
            cuda.memset_d32(counter, 0, 1)
            synchronize()
            with nvtx.annotate("exchange"):
                launch_pair(ROUNDS)
    flag = np.zeros(1, np.uint32)
    cuda.memcpy_dtoh(flag, gave_up)
    if flag[0]:
        sys.exit("The kernels did not run at the same time, and gave up waiting. Under ncu, use range replay.")


if __name__ == "__main__":
    with gpu():
        main()
