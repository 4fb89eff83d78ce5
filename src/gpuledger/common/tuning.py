"""Settings for a process of our own that does one big job. The Python interface leaves its host's alone."""

import atexit
import ctypes
import gc
import os
import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8  # glibc's
LARGE_JOB_KIB = 500_000


class _WithoutPandas:
    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("pandas is kept out of this process; see one_big_job", name=name)


@contextmanager
def one_big_job() -> Iterator[None]:
    gc.disable()  # there are no cycles to find among a million scopes, only time to lose
    atexit.register(gc.freeze)  # or Python looks for them all the same, as it exits
    # Arrow imports pandas if it can, just to ask whether an array is one of its types. That takes a third of a second.
    sys.meta_path.insert(0, finder := _WithoutPandas())
    # By default Arrow and each thread keep heaps of their own, and what one frees the others cannot use.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # nothing here multiplies matrices
    with suppress(AttributeError, OSError):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_ARENA_MAX, 1)
        # Fresh pages are slow, so the heap keeps what is freed. Only the largest arrays go back at once.
        mallopt(M_TRIM_THRESHOLD, 256 << 20)
        mallopt(M_MMAP_THRESHOLD, 12 << 20)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


def release_memory() -> None:
    """Hands the heap's holes back to the system, after a step that frees much. A small job just reuses them."""
    if resource.getrusage(resource.RUSAGE_SELF).ru_maxrss > LARGE_JOB_KIB:
        with suppress(AttributeError, OSError):
            ctypes.CDLL(None).malloc_trim(0)
