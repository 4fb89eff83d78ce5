"""A trace with call stacks, as `--cudabacktrace` records them."""

from gpuledger.synthetic.timeline import Timeline, ms

CALLS = "CUPTI_ACTIVITY_KIND_RUNTIME"


def with_stacks(callers, shift=0, api=None):
    """Each caller launches a kernel, or copies if it is `upload`. Its stack is stored `shift` ids away."""
    trace = Timeline()
    for number, caller in enumerate(callers, 10):
        with trace.range(caller):
            trace.copy("HtoD", 8) if caller == "upload" else trace.kernel(
                "gemm<float>()", ms(1), grid=(len(caller), 1, 1)
            )
        trace.tables[CALLS][-1]["callchainId"] = number
        frames = [
            ("0x7f01", "/opt/nsys/libcupti.so.12"),
            (api or ("cudaMemcpyAsync" if caller == "upload" else "cudaLaunchKernel"), "/home/ada/libcudart.so.12"),
            ("0x4002", "/home/ada/libcudnn.so.9"),
            *((symbol, "/home/ada/app") for symbol in (f"{caller}()", "main", "__libc_start_main")),
        ]
        trace.tables["CUDA_CALLCHAINS"] += [
            {"id": number + shift, "symbol": trace.string(symbol), "module": trace.string(module), "stackDepth": depth}
            for depth, (symbol, module) in enumerate(frames)
        ]
    return trace
