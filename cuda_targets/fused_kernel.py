"""Adds one to a vector 500 times, in one kernel. tiny_kernels.py launches a kernel each time."""

import numpy as np
import nvtx
import pycuda.driver as cuda

from support import ITERATIONS, compile_kernels, gpu, synchronize

STEPS = 500


def main() -> None:
    add_many = compile_kernels("fused_kernel").get_function("add_many")
    values = cuda.mem_alloc(4 * 256)
    cuda.memset_d32(values, 0, 256)
    for _ in range(ITERATIONS):
        with nvtx.annotate("iteration"), nvtx.annotate("add"):
            add_many(values, np.int32(STEPS), block=(256, 1, 1), grid=(1, 1))
            synchronize()


if __name__ == "__main__":
    with gpu():
        main()
