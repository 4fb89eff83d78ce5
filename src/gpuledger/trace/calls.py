"""What kind each CUDA call is. Above the readers, code goes by these kinds and never by a call's name."""

import re
from collections.abc import Iterable

from gpuledger.trace.model import CallKind, CallNames

_PREFIX = r"cu(da)?|hip(Ext)?(Module(?=Launch))?"
# Each follows a prefix, and keeps its meaning across CUDA's runtime, its driver and HIP.
_PATTERNS = {
    CallKind.KERNEL_LAUNCH: r"Launch(?!Host)",
    CallKind.GRAPH_LAUNCH: r"GraphLaunch",
    CallKind.COPY: r"Memcpy",
    CallKind.ASYNC: r".*Async",
    CallKind.MEMSET: r"Memset",
    CallKind.DEVICE_SYNC: r"(Device|Ctx|Thread)Synchronize",
    CallKind.STREAM_SYNC: r"StreamSynchronize",
    CallKind.EVENT_SYNC: r"EventSynchronize",
    CallKind.QUERY: r"(Stream|Event)Query",
    CallKind.EVENT_RECORD: r"EventRecord",
    CallKind.STREAM_WAIT: r"StreamWaitEvent",
    CallKind.MAY_WAIT: (
        r"(Mem)?(Free(?!Async)|Host(Alloc|Malloc|Free|Register|Unregister)|MallocHost|AllocHost|Unmap$|Release$|ArrayDestroy"
        r"|IpcCloseMemHandle|(Module|Library)Unload|CtxDestroy|DeviceReset|DevicePrimaryCtxRe(set|lease))"
    ),
    CallKind.DEVICE_FREE: r"(Mem)?Free$",
    CallKind.ALLOCATION: r"Malloc|MemAlloc|(Mem)?Host(Alloc|Malloc|Register)|Mem(Create|Map|SetAccess|PoolCreate)",
    CallKind.CODE_LOADING: (
        r"(Library|Module)(Load|Get)|Link|KernelGetFunction|Func(Load|[GS]etAttribute)|GetProcAddress|GetSymbol"
    ),
    CallKind.CONTEXT_CREATION: r"Init|CtxCreate|DevicePrimaryCtxRetain",
    CallKind.GRAPH_BUILDING: r"Graph(Instantiate|Upload)",
    CallKind.SET_UP: r"StreamCreate|SetDevice$|GetDeviceProperties|(Device|Ctx)EnablePeerAccess",
    CallKind.PREFETCH: r"MemPrefetch",
    CallKind.CAPTURE_BEGIN: r"StreamBeginCapture",
    CallKind.CAPTURE_END: r"StreamEndCapture",
    CallKind.HOST_CALLBACK: r"LaunchHostFunc|StreamAddCallback",
    CallKind.MODULE_LOAD: r"(Library|Module)Load|LinkComplete",
    CallKind.EVENT_TIME: r"EventElapsedTime",
}
# In a call stack: the API's own functions, and the frames of the profiler, the driver and libc.
API_SYMBOL = re.compile(r"cu(da)?[A-Z]\w*")
FOLDED_MODULE = re.compile(r"lib(cupti|cuda\.|cudart|ToolsInjection|nvToolsExt|nvperf|nvidia-)")
FOLDED_SYMBOL = re.compile(
    r"(\w+ )?(__)?cu(da)?(Launch|Graph)|__device_stub__|__wrapper__device_stub"
    r"|__libc_start|_start$|__clone|start_thread$"
)


def call_name(recorded: str) -> str:
    """`cudaLaunchKernel_ptsz_v7000` is `cudaLaunchKernel`."""
    return re.sub(r"(_v\d+|_ptsz|_ptds)+$", "", recorded)


def cuda_call_names(names: Iterable[str]) -> CallNames:
    def kind_of(name: str) -> int:
        return sum(kind for kind, pattern in _PATTERNS.items() if re.match(f"({_PREFIX})({pattern})", name))

    return CallNames.from_rows([(name, kind_of(name)) for name in names])


def api_of(name: str) -> str:
    """A stripped library hides `cudaLaunchKernel`, but the driver's `cuLaunchKernel` below it may be named."""
    return re.sub(r"^cu(?:da)?(Launch|Memcpy|Memset)?(?(1).*)", r"\1", call_name(name))
