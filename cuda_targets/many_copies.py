"""Reads 300 boxes back one at a time. one_copy.py reads the same bytes at once."""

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
            for index in range(BOXES):
                cuda.memcpy_dtoh(boxes[index], int(on_gpu) + index * boxes[index].nbytes)


if __name__ == "__main__":
    with gpu():
        main()
