import re

import pytest

from gpuledger.capture.profilers.ncu import ncu_flags
from gpuledger.config.load import parse_config, read_yaml, settings_for
from gpuledger.names.kernel_categories import categorize
from gpuledger.names.kernel_labels import kernel_labels
from gpuledger.names.recorded import short_kernel_name
from gpuledger.synthetic.timeline import Timeline, ms, us

from support import codes, finding, scope

CUTLASS = "void cutlass::Kernel2<cutlass_80_tensorop_s1688gemm_64x256_16x4_tn_align4>(T1::Params)"
TORCH = "void at::native::vectorized_elementwise_kernel<(int)4, at::native::{}, std::array<char *, 2>>(int, T2, T3)"
A100 = {"smCount": 108, "computeMajor": 8, "computeMinor": 0}
FULL = (1000, 1, 1)
CATEGORIES = {
    "gemm": [
        *("ampere_sgemm_128x64_tn", "nvjet_tst_192x192_64x4_2x1_v_bz_coopB_bias_TNN", CUTLASS, "gemm_fusion_dot_6"),
        *("triton_tem_fused_addmm_3", "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_execute_kernel_trt"),
        "void internal::gemvx::kernel<int, float, cublasGemvParamsEx<int>>(T13)",
    ],
    "convolution": [
        *("ampere_scudnn_128x32_relu_small_nn_v1", "sm80_xmma_fprop_implicit_gemm_f16f16_nhwckrsc_nhwc"),
        "void cutlass_cudnn::Kernel<cutlass_tensorop_s1688dgrad_optimized_tf32_256x64_16x4_nhwc>(T1::Params)",
        "trt_maxwell_scudnn_winograd_128x128_ldg1_ldg4_relu_tile148n_nt_v0",
    ],
    "attention": [
        "void flash::flash_fwd_kernel<Flash_fwd_kernel_traits<128, cutlass::bfloat16_t>>(flash::Flash_fwd_params)",
        "void cutlass::device_kernel<flash::FlashAttnFwdSm90<cutlass::gemm::Shape>>(T1::Params)",
        *("fmha_cutlassF_f16_aligned_64x64_rf_sm80", "void vllm::paged_attention_v1_kernel<half>(T1 *)", "_attn_fwd"),
    ],
    "communication": ["ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096>)"],
    "elementwise": [TORCH.format("FillFunctor<float>"), "triton_poi_fused_convolution_relu_0", "loop_add_fusion"],
    "reduction": ["void at::native::reduce_kernel<512, at::native::ReduceOp<float>>(T3)", "input_reduce_fusion_2"],
    "normalization": ["triton_per_fused_native_layer_norm_1", "void cudnn::bn_fw_tr_1C11_kernel_NCHW<float>(T1)"],
    "layout": ["void cudnn::ops::nchwToNhwcKernel<float>(T1)", "void genericReformat::copyPackedKernel<float>(int)"],
    "other": ["convert_units(float *)", "advect(GemmParams)", "command_center", "update_gradient_field", "fusion"],
}


@pytest.mark.parametrize("category", CATEGORIES)
def test_built_in_categories(category):
    found = {name: categorize(name, short_kernel_name(name), {}) for name in CATEGORIES[category]}
    assert found == dict.fromkeys(found, category)


def test_categories_balance_for_the_capture_scopes_and_iterations(trace, analyze):
    for _ in range(2):
        with trace.range("step"):
            trace.kernel("my_fused_gemm(float *)", lasts=ms(4))
            with trace.range("head"):
                trace.kernel(CUTLASS, lasts=ms(2))
                trace.kernel("mine", lasts=ms(1))
    result = analyze(trace, iteration="step", config="categories: {attention: 'my_fused_.*'}")

    def rows(owner):
        return [tuple(row.values()) for row in owner["categories"]]

    assert (
        rows(result)
        == rows(scope(result, "step"))
        == [("attention", 2, ms(8)), ("gemm", 2, ms(4)), ("other", 2, ms(2))]
    )
    assert rows(scope(result, "step", "head")) == rows(result)[1:]
    assert rows(result["iterations"][1]) == [("attention", 1, ms(4)), ("gemm", 1, ms(2)), ("other", 1, ms(1))]
    assert [kernel["category"] for kernel in result["kernels"]] == ["attention", "gemm", "other"]


def test_a_workloads_categories_come_before_the_configs():
    workload = {"name": "w", "command": "x", "categories": {"b": "k.*", "a": "x"}}
    config = parse_config({"categories": {"a": "k"}, "workloads": [workload]}, "test")
    assert list(settings_for(config, config.workloads[0]).categories.items()) == [("b", ["k.*"]), ("a", ["x", "k"])]


def test_labels_keep_what_tells_kernels_apart():
    long = (
        "sm80_xmma_gemm_f32f32_f32f32_f32_tn_n_tilesize{}_stage3_warpsize1x4x1_ffma_aligna4_execute_kernel__5x_cublas"
    )
    names = [CUTLASS, *map(TORCH.format, ["FillFunctor<float>", "FillFunctor<int>", "BinaryFunctor<float, Mul>"])]
    names += [long.format("64x256x8"), long.format("32x32x8"), "f(int *)", "f(int)", "a::g()", "b::g()"]
    labels = list(map(kernel_labels((name, short_kernel_name(name)) for name in names).get, names))
    assert labels[:4] == [
        "cutlass_80_tensorop_s1688gemm_64x256_16x4_tn_align4",
        "vectorized_elementwise_kernel<FillFunctor, float>",
        "vectorized_elementwise_kernel<FillFunctor, int>",
        "vectorized_elementwise_kernel<Mul>",
    ]
    assert "64x256x8" in labels[4] and "32x32x8" in labels[5]
    assert len(set(labels)) == len(names) and max(map(len, labels)) <= 100


def running(kernels, gpu="NVIDIA A100", facts=A100, grid=FULL):
    trace = Timeline(gpu, **facts)
    for _ in range(10):
        for name, lasts in kernels.items():
            trace.kernel(name, lasts=ms(lasts), grid=grid)
    return trace


def test_bound_by_a_few_kernels_and_the_lines_that_measure_them(analyze, tmp_path):
    own = "void mine::Kernel2<mine_fp16_gemm_64x256_16x4_tn>(Params)"
    (first,) = analyze(running({own: 6, "a": 2, "b": 2}))["findings"]
    assert (first["code"], first["gain_ns"]) == ("kernel_bound", ms(30))
    assert "**GPU bound: `mine_fp16_gemm_64x256_16x4_tn` (`gemm`) takes 60.0%" in analyze.report
    (tmp_path / "w.yaml").write_text("name: w\ncommand: x\n" + first["next_step"].split("`")[1])
    (request,) = parse_config({"workloads": [read_yaml(tmp_path / "w.yaml")]}, "test").workloads[0].metrics
    flags = ncu_flags(request)
    pattern = flags[flags.index("--kernel-name") + 1].removeprefix("regex:")
    assert re.search(pattern, own) and not re.search(pattern, own.replace("64x256", "64x64"))
    assert request.replay == "kernel" and "--nvtx-include" not in flags


def test_bound_by_a_category_or_by_nothing_in_particular(analyze):
    (first,) = analyze(running({f"nvjet_{n}": 1 for n in range(12)}))["findings"]
    assert first["cause"] == "`gemm` kernels take 100.0% of kernel time."
    assert analyze(running({f"k{n}": 1 for n in range(12)}))["findings"] == []
    assert "**GPU bound, but no kernel dominates: the heaviest of 12 takes 8.3%" in analyze.report


@pytest.mark.parametrize(("lasts", "is_found"), [(3, True), (0.5, False)])
def test_layout_conversions(analyze, lasts, is_found):
    result = analyze(running({"void cudnn::nchwToNhwcKernel<float>()": lasts, "k": 7}))
    gains = [(one["code"], one["gain_ns"]) for one in result["findings"]]
    assert gains == [("kernel_bound", ms(35))] + [("layout_conversion", pytest.approx(ms(30), rel=0.001))] * is_found
    assert ("channels_last" in analyze.report) == is_found


@pytest.mark.parametrize(
    ("kernel", "gpu", "capability", "advice"),
    [
        ("ampere_sgemm_128x64_tn", "A100", (8, 0), "TF32"),
        ("volta_sgemm_128x64_nn", "Tesla T4", (7, 5), "mixed precision"),
        ("sm80_xmma_gemm_f32f32_f32f32_f32_tn_n_ffma_aligna4", "", (0, 0), "TF32"),
        ("volta_sgemm_128x64_nn", "GeForce GTX 1650", (7, 5), None),
        ("maxwell_sgemm_128x64_nn", "GeForce GTX 1070", (6, 1), None),
        ("volta_sgemm_128x64_nn", "", (0, 0), None),
        ("ampere_fp16_s16816gemm_fp16_128x64_ldg8_tn", "A100", (8, 0), None),
    ],
)
def test_gemms_without_tensor_cores(analyze, kernel, gpu, capability, advice):
    first = analyze(running({kernel: 8}, gpu, {"computeMajor": capability[0], "computeMinor": capability[1]}))[
        "findings"
    ][0]
    assert (first["code"], first["gain_ns"]) == (("no_tensor_cores", ms(70)) if advice else ("kernel_bound", ms(40)))
    assert (advice or "is a library's") in first["next_step"]


def test_a_grid_too_small_for_the_gpu(analyze):
    first = analyze(running({"k": 10.8}, grid=(1, 2, 1)))["findings"][0]
    assert (first["code"], first["cause"]) == ("small_grid", "`k` has 2 blocks, on a GPU with 108 SMs.")
    assert first["gain_ns"] == pytest.approx(ms(106), abs=10)
    side_by_side = Timeline(**A100)
    for stream in range(40):
        side_by_side.kernel("k", lasts=ms(10), stream=stream, grid=(2, 1, 1))
    quiet = [
        side_by_side,
        running({"k": 10}, grid=(108, 1, 1)),
        running({"k": 10}, facts={}, grid=(2, 1, 1)),
        running({"k": 0.015}, grid=(2, 1, 1)),
        running({"ncclDevKernel_SendRecv": 10}, grid=(2, 1, 1)),
    ]
    assert ["small_grid" in codes(analyze(trace)["findings"]) for trace in quiet] == [False] * 5


def copying(copy, kernel, stream):
    trace = Timeline()
    for number in range(10):
        trace.copy("HtoD", 10**8, ms(copy))
        trace.kernel("k", lasts=ms(kernel), stream=stream, at=None if stream == 7 else ms(copy * number) + us(6))
    return trace


def test_bound_by_transfers(analyze):
    serial = analyze(copying(6, 2, stream=7))["findings"][0]
    assert (serial["code"], serial["evidence"]["overlapped_ns"]) == ("transfer_bound", 0)
    assert "separate streams" in serial["next_step"] and "pageable" not in serial["next_step"]
    overlapped = finding(analyze(copying(6, 2, stream=8)), "transfer_bound")
    assert (overlapped["gain_ns"], overlapped["evidence"]["overlapped_ns"]) == (ms(30), ms(20))
    assert "33.3% of their time overlapped" in overlapped["message"] and "another stream" not in overlapped["next_step"]
    assert "transfer_bound" not in codes(analyze(copying(2, 6, stream=7))["findings"])


@pytest.mark.parametrize(
    "names", [("SM Active", "Tensor Active"), ("SMs Active [Throughput %]", "Tensor Active [Throughput %]")]
)
def test_gpu_metrics_by_scope(trace, analyze, names):
    for name, at, lasts in (("dense", 10, 50), ("sparse", 60, 30), ("blip", 90, 0.2)):
        with trace.range(name):
            trace.kernel(name, at=ms(at), lasts=ms(lasts), device=1)
    gpu, other_gpu = (1 << 48 | 1 << 32 | number for number in (1, 0))
    for source in (gpu, other_gpu):
        for metric, name in enumerate([*names, "SMs Active [Avg]"]):
            trace.tables["TARGET_INFO_GPU_METRICS"].append({"typeId": source, "metricId": metric, "metricName": name})
        for time in range(1, 101):
            values = (90, 60, 1) if 10 < time <= 60 else (20, 0, 1) if 60 < time <= 90 else (0, 0, 1)
            for metric, value in enumerate(values if source == gpu else (99, 99, 1)):
                trace.tables["GPU_METRICS"].append(
                    {"timestamp": ms(time), "typeId": source, "metricId": metric, "value": value}
                )
    result = analyze(trace)

    def shown(metrics):
        return [metrics[name] for name in ("sm_active", "tensor_active", "dram_read", "sample_count", "coarse")]

    assert shown(result["gpu_metrics"]) == [51, 30, None, 100, False]
    assert shown(scope(result, "dense")["gpu_metrics"]) == [90, 60, None, 50, False]
    assert shown(scope(result, "sparse")["gpu_metrics"]) == [20, 0, None, 30, False]
    assert scope(result, "blip")["gpu_metrics"]["coarse"]
    assert "SMs active 51.0%, tensor cores active 30.0%" in analyze.report


def test_kernels_that_a_longer_one_hides_have_nothing_to_gain(analyze):
    trace = Timeline(**A100)
    for _ in range(10):
        for stream, (name, lasts) in enumerate({"stencil": 10, "ampere_sgemm_nn": 4, "transpose": 3}.items()):
            trace.kernel(name, lasts=ms(lasts), stream=stream, grid=FULL)
        trace.sync()
    (first,) = analyze(trace)["findings"]
    assert first["cause"].startswith("`stencil`") and first["gain_ns"] == ms(50)


def test_two_small_grids_side_by_side_are_still_small(analyze):
    trace = Timeline(**A100)
    for stream in range(2):
        trace.kernel("k", at=ms(1), lasts=ms(108), stream=stream, grid=(2, 1, 1))
    assert finding(analyze(trace), "small_grid")["gain_ns"] == pytest.approx(ms(104), abs=10)
