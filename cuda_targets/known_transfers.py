"""One copy in each direction, through pageable and pinned memory, and a memset. Each has a size of its own."""

import numpy as np
import nvtx
import pycuda.driver as cuda

from support import ITERATIONS, gpu, synchronize

MIB = 1 << 20


def main() -> None:
    first, second, stream = cuda.mem_alloc(8 * MIB), cuda.mem_alloc(8 * MIB), cuda.Stream()
    pageable, pinned = np.zeros(4 * MIB, np.uint8), cuda.pagelocked_zeros(4 * MIB, np.uint8)
    for _ in range(ITERATIONS):
        with nvtx.annotate("iteration"):
            with nvtx.annotate("pageable"):
                cuda.memcpy_htod(first, pageable[: 1 * MIB])
                cuda.memcpy_dtoh(pageable[: 2 * MIB], first)
            with nvtx.annotate("pinned"):
                cuda.memcpy_htod_async(first, pinned[: 3 * MIB], stream)
                cuda.memcpy_dtoh_async(pinned[: 4 * MIB], first, stream)
            with nvtx.annotate("device"):
                cuda.memcpy_dtod(second, first, 5 * MIB)
                cuda.memset_d8(second, 0, 6 * MIB)
            synchronize()


if __name__ == "__main__":
    with gpu():
        main()
