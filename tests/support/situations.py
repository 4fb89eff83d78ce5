"""Synthetic timelines of situations that people reported in public issue threads.

The cause and the fix come from each thread. Names, sizes and times are model-written, and none is a measurement.
`fixed=True` builds the same program with the fix applied. A builder without that parameter has nothing to fix.
"""

from gpuledger.synthetic.timeline import Row, Timeline, ms, us

MIB = 2**20
GEMM = "ampere_bf16_s16816gemm_bf16_256x128_ldg8_f2f_stages_64x3_tn"
GEMM_BACKWARD = "ampere_bf16_s16816gemm_bf16_128x256_ldg8_f2f_stages_64x3_nt"
DECODE_GEMM = "ampere_bf16_s16816gemm_bf16_64x64_sliced1x2_ldg8_f2f_stages_64x5_tn"
CONVOLUTION = "sm80_xmma_fprop_implicit_gemm_f16f16_f16f32_f32_nhwckrsc_nhwc_tilesize128x128x32_stage4_kernel"
ATTENTION = "void flash::flash_fwd_kernel<Flash_fwd_kernel_traits<128, 128, 64, 4, cutlass::bfloat16_t>>(Params)"
NORM = "void at::native::vectorized_layer_norm_kernel<c10::BFloat16, float>(int, float, const c10::BFloat16 *)"
ADAM = "void at::native::multi_tensor_apply_kernel<FusedOptimizerTensorListMetadata<4>, FusedAdamMathFunctor<float>>()"
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"
SEND_RECEIVE = "ncclDevKernel_SendRecv(ncclDevKernelArgsStorage<4096ul>)"


def _a100() -> Timeline:
    return Timeline("NVIDIA A100-SXM4-80GB", smCount=108, computeMajor=8, computeMinor=0)


def _wait(trace: Timeline, row: Row) -> None:
    trace.call("cudaStreamSynchronize_v3020", max(row["end"] - trace.now, 0) + us(3))


def _forward(trace: Timeline, layers: int, device: int = 0) -> Row:
    """Queues 2 ms of kernels for each layer, and returns the last kernel."""
    with trace.range("forward"):
        for _ in range(layers):
            trace.work(us(60))
            trace.kernel(NORM, us(90), grid=(8192, 1, 1), device=device)
            trace.kernel(ATTENTION, us(510), grid=(16, 4, 32), device=device)
            last = trace.kernel(GEMM, us(1400), grid=(16, 64, 1), block=(256, 1, 1), device=device)
    return last


def _backward_layer(trace: Timeline, device: int = 0) -> Row:
    trace.work(us(90))
    return trace.kernel(GEMM_BACKWARD, ms(4), grid=(32, 64, 1), block=(256, 1, 1), device=device)


def _backward(trace: Timeline, layers: int) -> Row:
    with trace.range("backward"):
        return [_backward_layer(trace) for _ in range(layers)][-1]


def _all_reduce(trace: Timeline, lasts: int, after: int, device: int = 0) -> Row:
    """Runs on NCCL's own stream, once the work that ends at `after` is done."""
    trace.call("cudaStreamWaitEvent_v3020", us(2))
    launch = trace.call("cuLaunchKernelEx", us(8))
    shape = {"grid": (8, 1, 1), "block": (512, 1, 1)}
    return trace.kernel(ALL_REDUCE, lasts, max(after, trace.now), stream=20, device=device, launch=launch, **shape)


def cache_emptied_every_step(fixed: bool = False) -> Timeline:
    """A trainer empties the allocator's cache after each step, so the next one gets its memory from the driver again.
    https://github.com/huggingface/transformers/issues/31372"""
    trace = _a100()
    for _ in range(15):
        with trace.range("step"):
            for _ in range(12):
                for _ in range(0 if fixed else 3):
                    trace.call("cudaMalloc_v3020", us(850))
                _forward(trace, 1)
            _backward(trace, 12)
            last = trace.kernel(ADAM, ms(4), grid=(320, 1, 1), block=(512, 1, 1))
            if not fixed:
                trace.call("cudaFree_v3020", last["end"] - trace.now + us(700))  # the first one waits for the GPU
                for _ in range(35):
                    trace.call("cudaFree_v3020", us(700))
    trace.sync()
    return trace


def device_properties_before_each_launch(fixed: bool = False) -> Timeline:
    """A dataframe library builds a cache key from the device's properties, and asks the driver for them every time.
    https://github.com/NVIDIA/cudf/issues/23074"""
    trace = _a100()
    for _ in range(20):
        with trace.range("step"):
            for _ in range(16):
                with trace.range("transform", domain="libcudf"):
                    trace.call("cudaGetDevice_v3020", us(1))
                    if not fixed:
                        trace.call("cudaGetDeviceProperties_v2_v12000", us(1050))
                    trace.work(us(25))
                    launch = trace.call("cuLaunchKernel")
                    name = "void cudf::transformation::jit::kernel<float, float>(const column_device_view *)"
                    last = trace.kernel(name, us(320), launch=launch, grid=(864, 1, 1), block=(256, 1, 1))
            _wait(trace, last)
    return trace


def repeated_indices_in_backward(fixed: bool = False) -> Timeline:
    """The gradient of `x[index]` adds equal indices one after another. `index_select` adds them in parallel.
    https://github.com/pytorch/pytorch/issues/41162, with the fix in https://github.com/dmlc/dgl/issues/3729"""
    trace = _a100()
    for _ in range(20):
        with trace.range("step"):
            _forward(trace, 6)
            trace.kernel("void at::native::index_elementwise_kernel<128, 4>(long)", us(60), grid=(672, 1, 1))
            with trace.range("backward"):
                if fixed:
                    trace.kernel("void at::native::indexFuncLargeIndex<float, long>()", us(600), grid=(864, 1, 1))
                else:
                    for _ in range(4):
                        trace.kernel("void cub::DeviceRadixSortOnesweepKernel<long, long>()", us(25), grid=(60, 1, 1))
                    name = "void indexing_backward_kernel<float, 4>(const long *, const long *, const float *, float *)"
                    trace.kernel(name, ms(41), grid=(28672, 1, 1), block=(32, 4, 1))
                for _ in range(6):
                    _backward_layer(trace)
            _wait(trace, trace.kernel(ADAM, ms(1), grid=(320, 1, 1), block=(512, 1, 1)))
    return trace


def nccl_over_sockets(fixed: bool = False) -> Timeline:
    """One rank of a model split over two nodes. Its container lacks libibverbs, so NCCL sends everything over TCP.
    https://github.com/sgl-project/sglang/pull/1427"""
    trace = _a100()
    for _ in range(10):
        with trace.range("step"):
            ready = 0
            for _ in range(10):
                trace.work(us(80))
                trace.kernel(ATTENTION, us(500), at=max(ready, trace.now + us(5)), grid=(16, 4, 16))
                gemm = trace.kernel(GEMM, us(2500), grid=(16, 64, 1), block=(256, 1, 1))
                reduce = _all_reduce(trace, us(1400 if fixed else 9600), gemm["end"])
                ready = reduce["end"]
                with trace.thread(140):  # NCCL's proxy, which needs no system calls for InfiniBand
                    for part in range(0 if fixed else 16):
                        start = reduce["start"] + part * us(600)
                        trace.host_event("OSRT_API", "recv" if part % 2 else "send", start, start + us(480))
            _wait(trace, reduce)
    return trace


def all_reduce_in_every_micro_batch(fixed: bool = False) -> Timeline:
    """Two ranks accumulate gradients over four micro-batches and reduce them in each. `no_sync` reduces in the last.
    https://github.com/huggingface/accelerate/pull/1153"""
    trace = _a100()
    for rank in range(2):
        with trace.thread(100 + rank, pid=100 + rank):
            for _ in range(5):
                with trace.range("step"):
                    ready = 0
                    for micro_batch in range(4):
                        trace.kernel(NORM, us(90), at=max(ready, trace.now + us(5)), grid=(8192, 1, 1), device=rank)
                        _forward(trace, 4, rank)
                        with trace.range("backward"):
                            for _ in range(4):
                                ready = max(ready, _backward_layer(trace, rank)["end"])
                                if not fixed or micro_batch == 3:
                                    ready = _all_reduce(trace, ms(11), ready, rank)["end"]
                    with trace.range("optimizer"):
                        last = trace.kernel(ADAM, ms(3), at=ready, grid=(320, 1, 1), block=(512, 1, 1), device=rank)
                    _wait(trace, last)
    return trace


def operator_falls_back_to_cpu(fixed: bool = False) -> Timeline:
    """ONNX Runtime has no CUDA Resize for the model's opset, so each one runs on the host between two copies.
    https://github.com/microsoft/onnxruntime/pull/27415"""
    trace = _a100()
    for _ in range(20):
        with trace.range("step"):
            trace.copy("HtoD", 3 * MIB, us(135))
            for size in (2, 4, 8):
                for _ in range(6):
                    trace.work(us(20))
                    trace.kernel(CONVOLUTION, us(380), grid=(4, 512, 1))
                if fixed:
                    name = "void onnxruntime::cuda::_ResizeBilinearKernel<__half>(long, long, const __half *, __half *)"
                    trace.kernel(name, us(25 * size), grid=(8192 * size, 1, 1), block=(256, 1, 1))
                else:
                    _wait(trace, trace.copy("DtoH", size * MIB, us(44 * size)))
                    trace.work(us(1300 * size))
                    trace.copy("HtoD", 4 * size * MIB, us(176 * size))
            trace.kernel(CONVOLUTION, us(600), grid=(1, 2048, 1))
            _wait(trace, trace.copy("DtoH", MIB, us(46)))
    return trace


def odd_vocabulary_size(fixed: bool = False) -> Timeline:
    """An odd vocabulary size puts the logits product on an older, unaligned kernel. The fix rounds the size up.
    https://github.com/pegainfer-project/pegainfer/pull/1046"""
    trace = _a100()
    unaligned = "void cutlass::Kernel2<cutlass_75_tensorop_bf16_s1688gemm_bf16_128x64_tn_align1>(Params)"
    attention = "void flashinfer::BatchDecodeWithPagedKVCacheKernel<128, __nv_bfloat16>(Params)"
    for _ in range(12):
        with trace.range("step"):
            for _ in range(32):
                trace.kernel(DECODE_GEMM, us(62), grid=(128, 1, 1))
                trace.kernel(attention, us(95), grid=(64, 4, 1))
                trace.kernel(DECODE_GEMM, us(150), grid=(288, 1, 1))
            if fixed:
                trace.kernel("ampere_bf16_s16816gemm_bf16_128x64_ldg8_f2f_stages_64x3_tn", us(800), grid=(1939, 1, 1))
            else:
                trace.kernel(unaligned, us(1700), grid=(1939, 1, 1))
            trace.kernel("argmax_kernel(const __nv_bfloat16 *, int *)", us(40), grid=(16, 1, 1), block=(1024, 1, 1))
            _wait(trace, trace.copy("DtoH", 64, us(2)))
            trace.work(us(60))
    return trace


def cpu_quota_runs_out(fixed: bool = False) -> Timeline:
    """A pool with a thread for each of the node's cores spends the container's quota early in every 100 ms period, and
    the process stops wherever it is. The fix caps the pool. https://github.com/kserve/kserve/issues/1031"""
    trace = _a100()

    def throttle(call: Row | None = None) -> None:
        if not fixed and trace.now % ms(100) > ms(22):
            trace.work(ms(100) - trace.now % ms(100))
            if call:
                call["end"] = trace.now

    for _ in range(60):
        with trace.range("step"):
            with trace.range("preprocess"):
                trace.work(us(1100 if fixed else 800))
                throttle()
            trace.copy("HtoD", 5 * MIB, us(220))
            for _ in range(18):
                trace.work(us(130))
                throttle()
                launch = trace.call("cudaLaunchKernel_v7000", us(12))
                throttle(launch)
                last = trace.kernel(CONVOLUTION, us(260), launch=launch, grid=(4, 196, 1))
            _wait(trace, last)
    return trace


def decode_attention_on_few_blocks(fixed: bool = False) -> Timeline:
    """With one long request, attention has a block for each head and most SMs get none. The fix splits the context.
    https://github.com/microsoft/onnxruntime/pull/32102"""
    trace = _a100()
    attention = "void onnxruntime::flash::flash_fwd_splitkv_kernel<Flash_fwd_kernel_traits<128, 64, 128, 4>>(Params)"
    combine = "void onnxruntime::flash::flash_fwd_splitkv_combine_kernel<Flash_fwd_kernel_traits<128>>(Params)"
    for _ in range(10):
        with trace.range("step"):
            for _ in range(28):
                trace.kernel(DECODE_GEMM, us(45), grid=(128, 1, 1))
                if fixed:
                    trace.kernel(attention, us(105), grid=(1, 13, 16))
                    trace.kernel(combine, us(7), grid=(4, 1, 1))
                else:
                    trace.kernel(attention, us(590), grid=(1, 1, 16))
                trace.kernel(DECODE_GEMM, us(170), grid=(344, 1, 1))
            _wait(trace, trace.copy("DtoH", 8, us(2)))
            trace.work(us(90))
    return trace


def optimizer_on_unbound_cores(fixed: bool = False) -> Timeline:
    """One rank of ZeRO-Offload, whose GPU waits while Adam runs on the host. Binding cores to ranks shortens the wait.
    https://github.com/deepspeedai/DeepSpeed/pull/7474"""
    trace = _a100()
    for _ in range(6):
        with trace.range("step"):
            _forward(trace, 36)
            with trace.range("backward"):
                for _ in range(36):
                    gradient = _backward_layer(trace)
                    last = trace.copy("DtoH", 80 * MIB, us(3500), at=gradient["end"], stream=21)
            _wait(trace, last)
            with trace.range("DeepSpeedEngine.step"):
                for _ in range(2):
                    trace.work(ms(190 if fixed else 300))
                    _wait(trace, trace.copy("HtoD", 720 * MIB, ms(31)))
    return trace


def copy_that_only_waits() -> Timeline:
    """Misleading: nearly all of the host's time is in `.cpu()`, but the copy is tiny and waits for the model's kernels.
    https://github.com/pytorch/pytorch/issues/24318"""
    trace = _a100()
    for _ in range(20):
        with trace.range("step"):
            with trace.range("model"):
                for layer in range(24):
                    trace.work(us(35))
                    trace.kernel(CONVOLUTION, us(1500 + 400 * (layer % 4)), grid=(4, 4050, 1))
            with trace.range("to_cpu"):
                _wait(trace, trace.copy("DtoH", 129_600, us(11), host="pageable"))
            trace.work(us(150))
    return trace


def send_that_waits_beside_compute() -> Timeline:
    """Misleading: a send spins until its peer receives, so NCCL tops the kernel summary, yet both GPUs keep computing.
    https://github.com/NVIDIA/nccl/issues/1025"""
    trace = _a100()
    for _ in range(10):
        start, ends = trace.now, []
        for rank in range(2):
            with trace.thread(100 + rank, pid=100 + rank, at=start), trace.range("step"):
                shape = {"stream": 20, "device": rank, "grid": (2, 1, 1), "block": (512, 1, 1)}
                if rank == 0:
                    transfer = trace.kernel(SEND_RECEIVE, ms(40), launch=trace.call("cuLaunchKernelEx"), **shape)
                _forward(trace, 20, rank)
                if rank == 1:  # it posts the receive behind its last layers
                    launch = trace.call("cuLaunchKernelEx")
                    trace.kernel(SEND_RECEIVE, us(400), at=transfer["end"] - us(400), launch=launch, **shape)
                ends.append(trace.sync()["end"])
        trace.now = max(ends) + us(40)
    return trace
