"""Two callers launch one anonymous kernel, each with its own shape. `gpuledger kernel elementwise` tells them apart."""

import nvtx
import pycuda.driver as cuda

from support import ITERATIONS, compile_kernels, gpu, synchronize


def main() -> None:
    elementwise = compile_kernels("who_launched").get_function("elementwise_128x1")
    values = cuda.mem_alloc(4 * 128 * 64)

    def encode() -> None:
        with nvtx.annotate("encode"):
            for _ in range(3):
                elementwise(values, block=(128, 1, 1), grid=(64, 1))

    def decode() -> None:
        with nvtx.annotate("decode"):
            elementwise(values, block=(128, 1, 1), grid=(8, 1))

    for _ in range(ITERATIONS):
        with nvtx.annotate("iteration"):
            encode()
            decode()
            synchronize()


if __name__ == "__main__":
    with gpu():
        main()
