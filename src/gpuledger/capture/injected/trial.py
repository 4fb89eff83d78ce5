"""What `gpuledger doctor` captures: one NVTX range and, given `gpu`, one memset. It needs only the driver."""

import ctypes
import sys

import nvtx

SIZE = 1024


def memset_on_gpu() -> None:
    cuda, context, memory = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()

    def call(name: str, *arguments: object) -> None:
        if status := getattr(cuda, name)(*arguments):
            sys.exit(f"{name} failed with CUDA error {status}")

    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxPushCurrent_v2", context)
    call("cuMemAlloc_v2", ctypes.byref(memory), ctypes.c_size_t(SIZE))
    call("cuMemsetD8_v2", memory, ctypes.c_ubyte(0), ctypes.c_size_t(SIZE))
    call("cuCtxSynchronize")
    call("cuDevicePrimaryCtxRelease_v2", 0)  # flushes the profiler's buffers


if __name__ == "__main__":
    with nvtx.annotate("trial"):
        if "gpu" in sys.argv[1:]:
            memset_on_gpu()
