"""Adds one to a vector 500 times, a kernel each time. fused_kernel.py does it in one."""

import nvtx
import pycuda.driver as cuda

from support import ITERATIONS, compile_kernels, gpu, synchronize

STEPS = 500


def main() -> None:
    add_one = compile_kernels("tiny_kernels").get_function("add_one")
    values = cuda.mem_alloc(4 * 256)
    cuda.memset_d32(values, 0, 256)
    for _ in range(ITERATIONS):
        with nvtx.annotate("iteration"), nvtx.annotate("add"):
            for _ in range(STEPS):
                add_one(values, block=(256, 1, 1), grid=(1, 1))
            synchronize()


if __name__ == "__main__":
    with gpu():
        main()
