"""Two 10 ms kernels on two streams, then the same two on one: equal cumulative time, half the projected time."""

import numpy as np
import nvtx
import pycuda.driver as cuda

from support import ITERATIONS, compile_kernels, gpu, synchronize

TEN_MS = np.uint64(10_000_000)


def main() -> None:
    spin = compile_kernels("overlapping_kernels").get_function("spin")
    first, second = cuda.Stream(), cuda.Stream()
    with nvtx.annotate("setup"):
        for stream in (first, second):
            spin(np.uint64(0), block=(1, 1, 1), grid=(1, 1), stream=stream)
        synchronize()
    for _ in range(ITERATIONS):
        with nvtx.annotate("iteration"):
            for name, streams in (("overlapped", (first, second)), ("serial", (first, first))):
                with nvtx.annotate(name):
                    for stream in streams:
                        spin(TEN_MS, block=(1, 1, 1), grid=(1, 1), stream=stream)
                    synchronize()


if __name__ == "__main__":
    with gpu():
        main()
