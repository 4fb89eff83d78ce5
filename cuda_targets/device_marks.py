"""Passes the marks of device_marks.cuh on to the trace, as NVTX marks that gpuledger reads.

marks = DeviceMarks(["child"])
with nvtx.annotate("solve"), marks.watching("parent"):
    parent(marks.pointer, block=(1, 1, 1), grid=(1, 1))
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import nvtx
import pycuda.driver as cuda

NOT_STARTED = np.iinfo(np.uint64).max


class DeviceMarks:
    """One slot for each child launch, named by `children`."""

    def __init__(self, children: Sequence[str]) -> None:
        self.children = children
        # Mapped host memory: reading it adds no transfer or migration to the ledger.
        self.rows = cuda.pagelocked_zeros((1 + len(children), 2), np.uint64, mem_flags=cuda.host_alloc_flags.DEVICEMAP)
        self.pointer = np.uintp(self.rows.base.get_device_pointer())

    @contextmanager
    def watching(self, parent: str) -> Iterator[None]:
        """Launch the kernel named `parent` once inside this block. Leaving it waits for the GPU."""
        self.rows[:] = NOT_STARTED, 0
        self.rows[0, 1] = len(self.children)
        yield
        cuda.Context.synchronize()
        (parent_start, _), *spans = self.rows.tolist()
        for child, (start, end) in zip(self.children, spans, strict=True):
            if start <= end:
                offset = 0 if parent_start == NOT_STARTED else start - parent_start
                nvtx.mark("gpuledger.child/1 " + json.dumps([child, parent, offset, end - start]))
