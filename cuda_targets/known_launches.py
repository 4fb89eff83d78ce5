"""One kernel launched from two ranges of the same name, which only their full scopes tell apart."""

import numpy as np
import nvtx
import pycuda.driver as cuda

from support import ITERATIONS, compile_kernels, gpu, synchronize

COUNT = 1 << 16


def main() -> None:
    module = compile_kernels("known_launches")
    values = cuda.mem_alloc(4 * COUNT)

    def launch(name: str, times: int) -> None:
        for _ in range(times):
            module.get_function(name)(values, np.int32(COUNT), block=(256, 1, 1), grid=(COUNT // 256, 1))

    launch("standardize", 1)  # outside every range
    for _ in range(ITERATIONS):
        with nvtx.annotate("iteration"):
            with nvtx.annotate("preprocessing"):
                with nvtx.annotate("resize"):
                    launch("resize", 3)
                launch("standardize", 1)
            with nvtx.annotate("postprocessing"), nvtx.annotate("resize"):
                launch("resize", 2)
            synchronize()


if __name__ == "__main__":
    with gpu():
        main()
