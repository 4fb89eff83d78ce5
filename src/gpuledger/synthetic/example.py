"""A made-up detector, so that a machine without a GPU can show what a report looks like."""

from pathlib import Path

from gpuledger.synthetic.timeline import Timeline, ms, us


def write_example(path: Path) -> Path:
    trace = Timeline()
    with trace.range("load weights"):
        trace.copy("HtoD", 48_000_000, lasts=ms(8), host="pageable")
    for frame in range(12):
        with trace.range("decode frame"):
            trace.work(ms(3) + us(70) * (frame % 4))
        with trace.range("iteration"):
            _detect(trace, slow=frame == 0)
    return trace.save(path)


def _detect(trace: Timeline, slow: bool) -> None:
    with trace.range("preprocessing"):
        trace.copy("HtoD", 6_220_800, lasts=us(520))
        with trace.range("resize"):
            trace.kernel("void resize<float>(const float *, float *)", lasts=us(300), grid=(80, 45, 1))
    with trace.range("inference"):
        trace.work(ms(20) if slow else 0)
        trace.sync()
        for stream in (8, 9):
            trace.kernel("convolve(const float *, float *)", lasts=ms(4), stream=stream, grid=(256, 1, 1))
        trace.sync()
    with trace.range("postprocessing"):
        with trace.range("resize"):
            trace.kernel("void resize<int>(const int *, int *)", lasts=us(120), grid=(20, 12, 1))
        with trace.range("read boxes"):
            for _ in range(100):
                trace.copy("DtoH", 16, lasts=us(2), host="pageable")
                trace.work(us(8))
