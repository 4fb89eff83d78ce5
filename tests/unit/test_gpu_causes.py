"""Each cause on the GPU or in its kernels, on a SYNTHETIC timeline that has it and on one that only looks like it."""

import random

import pytest

from gpuledger.report.headline import headline
from gpuledger.synthetic.timeline import Timeline, ms, us

from support import codes, finding, first_finding, signatures
from support.loops import stepping

FULL = (1024, 1, 1)


def a100():
    return Timeline("NVIDIA A100", smCount=108, computeMajor=8, computeMinor=0)


def with_resets(grid, reset=us(3)):  # noqa: B008
    def body(trace, _):
        free = trace.now + us(100)
        for stream in range(20, 28):
            free = trace.kernel("reset", reset, at=free + us(1), stream=7)["end"]
            free = trace.kernel("solve", ms(2), at=free + us(1), stream=stream, grid=grid)["end"]
        trace.sync()

    trace = stepping(body, 10, a100())
    owner = {"hwId": 0, "vmId": 1, "processId": 100, "contextId": 1, "priority": 0}
    flags = {7: 3} | dict.fromkeys(range(20, 28), 1)
    trace.tables["TARGET_INFO_CUDA_STREAM"] = [{"streamId": n, **owner, "flag": flag} for n, flag in flags.items()]
    return trace


def test_the_default_stream_as_a_barrier(analyze):
    result = analyze(with_resets((8, 1, 1)), iteration="step")
    assert first_finding(result) == ("default_stream", ["step"], ms(140))
    assert "`reset` on the legacy default stream makes 8 streams take turns" in headline(result)


@pytest.mark.parametrize("trace", [with_resets(FULL), with_resets((8, 1, 1), ms(2))], ids=["full GPU", "a real stage"])
def test_streams_that_would_take_turns_anyway(analyze, trace):
    assert "default_stream" not in signatures(analyze(trace, iteration="step"))


def beside_a_large_upload(direction):
    def body(trace, _):
        with trace.range("prefetch"):
            large = trace.copy("HtoD", 2 * 10**8, ms(10), stream=20)
        with trace.range("compute"):
            trace.copy(direction, 50_000, us(5), at=large["end"] + us(1) if direction == "HtoD" else None)
            trace.kernel("k", ms(12), grid=FULL)
        trace.sync()

    return stepping(body, 15, a100())


def test_a_small_copy_behind_a_large_one_on_the_same_engine(analyze):
    result = analyze(beside_a_large_upload("HtoD"), iteration="step")
    assert first_finding(result) == ("copy_engine", ["step", "compute"], ms(150))
    assert "copy_engine" not in signatures(analyze(beside_a_large_upload("DtoH"), iteration="step"))


def migrating(cause, back):
    def burst(trace, direction, start):
        for page in range(20):
            trace.copy(direction, 65_536, us(5), at=start + us(50 + 100 * page), stream=99)["migrationCause"] = cause

    def body(trace, _):
        kernel = trace.kernel("k", ms(2) + us(200), grid=FULL)
        burst(trace, "UnifiedHtoD", kernel["start"])
        trace.sync()
        if back:
            burst(trace, "UnifiedDtoH", trace.now)
            trace.work(ms(2) + us(200))

    return stepping(body, trace=a100())


def test_page_faults_cost_more_than_their_migrations(analyze):
    result = analyze(migrating(2, back=True), iteration="step")
    assert first_finding(result) == ("page_ping_pong", [], 39 * ms(2))
    assert signatures(analyze(migrating(2, back=False), iteration="step"))[0] == "page_faults"
    assert not any(signatures(analyze(migrating(1, back=False), iteration="step")))


def two_processes(devices, is_busy=True):
    """In turns of 2 ms. A kernel that is cut off seems to last through the other's turn."""
    trace = a100()
    for pid, device in enumerate(devices):
        with trace.thread(10 + pid, pid=10 + pid):
            for turn in range(45):
                start = ms(1) + turn * ms(4) + pid * ms(2)
                trace.now = trace.now if is_busy else start - us(30)
                for part in range(4):
                    cut_off = ms(2) * (is_busy and part == 3 and turn < 44)
                    trace.kernel("k", us(500) + cut_off, start + part * us(500), device=device, grid=FULL)
            trace.sync()
    return trace


def test_processes_that_take_turns_on_one_gpu(analyze):
    result = analyze(two_processes([0, 0]))
    assert first_finding(result) == ("time_sliced", [], ms(89)) and "Processes 10, 11 share one GPU" in headline(result)
    assert "needs 180 ms for 90.0 ms of work" in result["findings"][0]["message"]


@pytest.mark.parametrize(
    "trace", [two_processes([0, 1]), two_processes([0, 0], False)], ids=["two GPUs", "room for both"]
)
def test_processes_that_are_not_in_each_others_way(analyze, trace):
    assert "time_sliced" not in signatures(analyze(trace))


def three_kernels(lasts, steps=100):
    def body(trace, number):
        for name, usual in {"attention": 2.5, "project": 1.5, "mix": 1}.items():
            trace.kernel(name, round(lasts(name, ms(usual), number)), grid=FULL)

    return stepping(body, steps, a100())


def test_a_program_outside_the_trace_that_takes_turns(analyze):
    chance = random.Random(1)
    trace = three_kernels(lambda _, usual, number: usual / 10 + ms(2) * (chance.random() < 0.1))
    result = analyze(trace, iteration="step")
    assert signatures(result)[0] == "unseen_neighbour" and "Probably another program" in headline(result)
    larger_inputs = three_kernels(lambda name, usual, number: usual / 10 + ms(2) * (name == "mix" and number % 4 == 0))
    assert "unseen_neighbour" not in signatures(analyze(larger_inputs, iteration="step"))


def test_all_kernels_slow_down(analyze):
    result = analyze(three_kernels(lambda _, usual, number: usual * (1 + 0.2 * number / 99)), iteration="step")
    assert finding(result, "drift")["gain_ns"] == pytest.approx(ms(50), rel=0.03)
    assert headline(result).startswith("GPU bound") and "slow down by 20." in headline(result)


@pytest.mark.parametrize(
    "factor",
    [
        lambda name, number: 1 + number / 99 * (name == "attention"),
        lambda name, number: 1.2 - 0.2 * number / 99,
        lambda name, number: 1 + 0.2 * (40 < number < 60),
    ],
    ids=["a context that grows", "speeding up", "a slow spell"],
)
def test_what_is_no_drift(analyze, factor):
    result = analyze(three_kernels(lambda name, usual, number: usual * factor(name, number)), iteration="step")
    assert "drift" not in codes(result["findings"])


def test_one_kernel_and_grid_for_two_sizes_can_drift_too(analyze):
    def body(trace, number):
        for name, lasts in (("norm", 0.1), ("gemm", 1), ("attention", 1), ("gemm", 3), ("gelu", 0.1)):
            trace.kernel(name, ms(lasts * (1 + 0.2 * number / 99)), grid=FULL)

    drift = finding(analyze(stepping(body, 100, a100()), iteration="step"), "drift")
    assert drift["gain_ns"] == pytest.approx(ms(52), rel=0.05)


def test_work_that_grows_with_its_uploads_is_no_drift(analyze):
    def body(trace, number):
        trace.copy("HtoD", 10**5 + 500 * number)
        trace.kernel("expand", ms(2) + number * us(10), grid=FULL)

    assert "drift" not in codes(analyze(stepping(body, 100, a100()), iteration="step")["findings"])


def copying(up, down, streams=(7, 7, 7), reads=False):
    def body(trace, _):
        reads and trace.host_event("OSRT_API", "read", trace.now, trace.now + us(50))
        trace.work(us(50))
        for _ in range(up[1]):
            trace.copy("HtoD", up[0], ms(4), stream=streams[0])
        trace.sync()
        trace.kernel("k", ms(3), grid=FULL, stream=streams[1])
        trace.sync()
        trace.copy("DtoH", down, ms(4), stream=streams[2])
        trace.sync()

    return stepping(body, trace=a100())


def test_the_same_bytes_in_and_out_should_stay_on_the_device(analyze):
    result = analyze(copying((10**8, 1), 10**8), iteration="step")
    assert first_finding(result) == ("round_trips", ["step"], 40 * ms(4)) and "probably the same data" in headline(
        result
    )
    for other in (copying((10**8, 1), 9 * 10**7), copying((10**8, 2), 10**8), copying((10**8, 1), 10**8, reads=True)):
        assert "round_trips" not in signatures(analyze(other, iteration="step"))


@pytest.mark.parametrize(("streams", "is_advised"), [((7, 7, 7), True), ((20, 21, 22), False)])
def test_other_streams_are_advised_only_where_there_are_none(analyze, streams, is_advised):
    result = analyze(copying((10**8, 1), 9 * 10**7, streams), iteration="step")
    assert ("separate streams" in finding(result, "transfer_bound")["next_step"]) == is_advised
    assert "Fix the copies (if twice as fast)" in analyze.report


def running(kernels, trace=None):
    def body(trace, _):
        for name, lasts in kernels:
            trace.kernel(name, ms(lasts), grid=FULL)

    return stepping(body, 10, trace or a100())


ATTENTION = "fmha_cutlass{}_{}_aligned_64x64_k64_sm80(PyTorchMemEffAttention::AttentionKernel<{}, cutlass::arch::Sm80>)"


@pytest.mark.parametrize(
    ("kernel", "left"),
    [
        (ATTENTION.format("B", "f32", "float"), 1 / 5),
        ("void cutlass::Kernel2<cutlass_80_tensorop_s1688gemm_64x256_16x4_tn_align4>(Params)", 1 / 2),
        ("sm80_xmma_fprop_implicit_gemm_tf32f32_tf32f32_f32_nhwckrsc_nchw_tilesize128x128x16_kernel", 1 / 2),
    ],
    ids=["attention", "GEMM", "convolution"],
)
def test_full_precision(analyze, kernel, left):
    result = analyze(running([(kernel, 8.5), ("other", 1.5)]), iteration="step")
    assert (
        first_finding(result) == ("full_precision", ["step"], ms(85) * (1 - left))
        and "ncu" not in analyze.report.split("## Plan")[0]
    )
    assert "85.0% of kernel time" in headline(result) and "BF16" in result["findings"][0]["next_step"]


@pytest.mark.parametrize(
    ("kernel", "trace"),
    [
        (ATTENTION.format("F", "bf16", "cutlass::bfloat16_t"), None),
        ("sm80_xmma_fprop_implicit_gemm_f16f16_f16f32_f32_nhwckrsc_nhwc_tilesize128x128x32_kernel", None),
        ("void flash::flash_fwd_kernel<Traits<128, cutlass::half_t>>(Params, float)", None),
        ("cutlass_80_tensorop_d884gemm_64x64_16x4_nn_align1<double>", None),
        ("void stencil<float>(float *)", None),
        (
            ATTENTION.format("F", "f32", "float").replace("sm80", "sm50"),
            Timeline("GTX 1070", computeMajor=6, computeMinor=1),
        ),
    ],
    ids=["BF16", "FP16 that adds in FP32", "a float parameter", "doubles", "no matrices", "no tensor cores"],
)
def test_what_is_not_full_precision(analyze, kernel, trace):
    assert codes(analyze(running([(kernel, 8.5), ("other", 1.5)], trace))["findings"]) == ["kernel_bound"]


def elementwise(operation):
    return f"void at::native::vectorized_elementwise_kernel<4, at::native::{operation}Functor<float>>(int)"


GEMM = "ampere_bf16_s16816gemm_bf16_128x128_tn"


def test_chains_of_elementwise_kernels_want_fusing(analyze):
    result = analyze(running([(GEMM, 2), (elementwise("Mul"), 2), (elementwise("Add"), 3), (elementwise("Gelu"), 2)]))
    assert first_finding(result) == ("unfused_kernels", ["step"], ms(40)) and "10 chains" in headline(result)


@pytest.mark.parametrize(
    "kernels",
    [
        [(elementwise("Mul"), 3), (GEMM, 1), (elementwise("Add"), 3), (GEMM, 1)],
        [(GEMM, 2), ("triton_poi_fused_add_mul_0", 3), ("triton_poi_fused_gelu_1", 3)],
    ],
    ids=["apart", "fused already"],
)
def test_elementwise_kernels_that_are_no_chain(analyze, kernels):
    assert "unfused_kernels" not in codes(analyze(running(kernels))["findings"])


def test_a_convolution_that_names_a_layout_is_no_conversion(analyze):
    name = "ampere_fp16_s1688cudnn_fp16_128x128_ldg8_relu_f2f_exp_small_nhwc2nchw_tn_v1"
    result = analyze(running([(name, 8), ("other", 2)]))
    assert codes(result["findings"]) == ["kernel_bound"] and "(`convolution`)" in headline(result)


@pytest.mark.parametrize(
    ("kernel", "is_own"), [("void stencil<float>(float *)", True), (GEMM, False), (elementwise("Add"), False)]
)
def test_ncu_is_for_kernels_that_the_user_wrote(analyze, kernel, is_own):
    result = analyze(running([(kernel, 8), ("other", 2)]))
    assert ("ncu" in finding(result, "kernel_bound")["next_step"]) == is_own
