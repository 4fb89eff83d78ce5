"""What the GPU targets share: a CUDA context, and kernels compiled from the .cu file beside each program."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pycuda.driver as cuda
from pycuda.compiler import DynamicSourceModule, SourceModule

FOLDER = Path(__file__).resolve().parent
# The first is warm-up: CUDA loads a kernel on its first launch.
ITERATIONS = 5


@contextmanager
def gpu() -> Iterator[None]:
    """Device 0 is whichever GPU the pipeline made visible."""
    cuda.init()
    context = cuda.Device(0).make_context()
    try:
        yield
        context.synchronize()
    finally:
        context.pop()
        context.detach()  # flushes the profiler's buffers


def compile_kernels(name: str, launches_from_device: bool = False) -> Any:
    module = DynamicSourceModule if launches_from_device else SourceModule
    # No cache: PyCUDA's key would miss an edit to the headers beside the source.
    source = (FOLDER / f"{name}.cu").read_text()
    return module(source, no_extern_c=True, include_dirs=[str(FOLDER)], cache_dir=False)


def synchronize() -> None:
    cuda.Context.synchronize()
