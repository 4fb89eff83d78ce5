"""Names of kernels, API calls and frameworks' ranges."""

import re

# These keep their meaning across the runtime and driver APIs.
LAUNCH_CALL = re.compile(r"cu(da)?(Launch(?!Host)|GraphLaunch|Memcpy|Memset)")
KERNEL_LAUNCH_CALL = re.compile(r"cu(da)?(Launch(?!Host)|GraphLaunch)")
SYNC_CALL = re.compile(r"cu(da)?(Device|Ctx|Thread|Stream|Event)Synchronize")
COPY_CALL = re.compile(r"cu(da)?Memcpy")
# PyTorch's own ranges. The user's range around them says more about what to change.
FRAMEWORK_RANGE = re.compile(r"(aten|autograd|c10d|prim|torch)::|enumerate\(DataLoader\)|Optimizer\.")


def call_name(recorded: str) -> str:
    """`cudaLaunchKernel_ptsz_v7000` is `cudaLaunchKernel`."""
    return re.sub(r"(_v\d+|_ptsz|_ptds)+$", "", recorded)


def name_family(name: str) -> str:
    """The same for names that differ only in numbers, such as `Batch 3` and `Batch 12`."""
    return re.sub(r"\d+", "0", name)


def short_kernel_name(demangled: str) -> str:
    """The function's own name, without return type, namespaces, template arguments or parameters."""
    depth, outermost = 0, []
    for character in demangled.replace("->", ""):
        if character in "<([{":
            depth += 1
        elif character in ">)]}":
            depth = max(depth - 1, 0)
        elif depth == 0:
            outermost.append(character)
    words = "".join(outermost).rpartition("::")[2].split()
    return words[-1] if words else demangled
