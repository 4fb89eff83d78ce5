"""What the GPU targets share: a CUDA context, and kernels compiled from the .cu file beside each program."""

import shutil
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
def gpu(number: int = 0) -> Iterator[None]:
    """Device 0 is whichever GPU the pipeline made visible."""
    cuda.init()
    context = cuda.Device(number).make_context()
    try:
        yield
        context.synchronize()
    finally:
        context.pop()
        context.detach()  # flushes the profiler's buffers


def compile_kernels(name: str, launches_from_device: bool = False) -> Any:
    source = (FOLDER / f"{name}.cu").read_text()
    options = {"no_extern_c": True, "include_dirs": [str(FOLDER)], "cache_dir": False}
    if launches_from_device:
        return DynamicSourceModule(source, cuda_libdir=_device_runtime_folder(), **options)
    return SourceModule(source, **options)


def _device_runtime_folder() -> str | None:
    """PyCUDA looks only in lib64 beside nvcc, which conda's toolkit does not have."""
    toolkit = Path(shutil.which("nvcc") or "nvcc").resolve().parents[1]
    return next((str(library.parent) for library in toolkit.glob("targets/*/lib/libcudadevrt.a")), None)


def synchronize() -> None:
    cuda.Context.synchronize()
