"""Reads 300 boxes back at once. many_copies.py reads the same bytes one box at a time."""

import numpy as np
import nvtx
import pycuda.driver as cuda

from support import ITERATIONS, gpu

BOXES = 300


def main() -> None:
    boxes = np.zeros((BOXES, 4), np.float32)
    on_gpu = cuda.mem_alloc(boxes.nbytes)
    for _ in range(ITERATIONS):
        with nvtx.annotate("iteration"), nvtx.annotate("read boxes"):
            cuda.memcpy_dtoh(boxes, on_gpu)


if __name__ == "__main__":
    with gpu():
        main()
