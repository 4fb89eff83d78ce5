"""A parent kernel launches two 5 ms children from the device. nsys misses them; their own marks do not."""

import numpy as np
import nvtx
from device_marks import DeviceMarks

from support import ITERATIONS, compile_kernels, gpu

CHILDREN = ["first_child", "second_child"]


def main() -> None:
    parent = compile_kernels("device_launch", launches_from_device=True).get_function("parent")
    marks = DeviceMarks(CHILDREN)
    for _ in range(ITERATIONS):
        with nvtx.annotate("iteration"), nvtx.annotate("solve"), marks.watching("parent"):
            parent(marks.pointer, np.uint32(len(CHILDREN)), np.uint64(5_000_000), block=(1, 1, 1), grid=(1, 1))


if __name__ == "__main__":
    with gpu():
        main()
