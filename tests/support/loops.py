"""SYNTHETIC traces for the tests of summaries, `show`, `query` and `view`, with times that are known."""

import shutil

from gpuledger.synthetic.timeline import Timeline, ms

GEMM = "void ampere_sgemm_128x64_nn<float, 128>(float const*, float*)"
RELU = "void at::native::vectorized_elementwise_kernel<4, at::native::relu<float>>(int)"
HOSTILE = [
    "a|b",
    "`tick` ```three```",
    "</script><img src=x onerror=alert(1)>",
    "<a href='https://example.invalid'>link</a> &lt;",
    "one\n# two",
    "@octocat #1 [x](y) **b** $data",
    "\x1b[31m'; DROP TABLE calls; --",
]


def stepping(body, steps=20, trace=None):
    """Each `step` calls `body` with the trace and its number."""
    trace = trace or Timeline()
    for number in range(steps):
        with trace.range("step"):
            body(trace, number)
    return trace


def training(load=ms(40), gemm=ms(2), steps=9, slow_copy_in=4):  # noqa: B008
    """Each step follows a wait in `load`. Its copy takes 1 ms, or once 11 ms; then come the GEMM and a ReLU of 1 ms."""
    trace = Timeline()
    for number in range(steps):
        with trace.range("load"):
            trace.work(load)
        with trace.range("step"):
            with trace.range("upload"), trace.range("aten::to"), trace.range("aten::_to_copy"):
                trace.copy("HtoD", 10**6, ms(11 if number == slow_copy_in else 1), host="pageable")
            with trace.range("forward"):
                trace.kernel(GEMM, gemm, grid=(512, 1, 1))
                with trace.range("activation"):
                    trace.kernel(RELU, ms(1), grid=(512, 1, 1))
            trace.sync()
    return trace


def hostile(names=HOSTILE):
    """Each name is that of a range and of a kernel, in each of 3 steps."""
    trace = Timeline()
    for _ in range(3):
        with trace.range("step"):
            for name in names:
                with trace.range(name):
                    trace.work(ms(5))
                    trace.kernel(name, ms(1))
    return trace


def as_cloned(folder):
    """Leaves only what git keeps."""
    shutil.rmtree(folder / "tables")
    (folder / "ledger.parquet").unlink()
    return folder
