"""Builds a synthetic trace as the PyTorch profiler writes it. Times are nanoseconds here, and microseconds there."""

import gzip
import json
import re
from contextlib import ExitStack, contextmanager

from gpuledger.synthetic.timeline import us

H100 = "NVIDIA H100 80GB HBM3"
BF16 = "c10::BFloat16"
MAIN, AUTOGRAD = 100, 101


class TorchTrace:
    def __init__(self, gpu=H100, start=5 * 10**9, **top):
        self.now, self.gpu_free, self.tid, self.events, self.ids = start, start, MAIN, [], iter(range(1, 10**9))
        described = [{"id": 0, "name": gpu, "computeMajor": 9, "computeMinor": 0, "numSms": 132}] if gpu else []
        self.top = {"schemaVersion": 1, "deviceProperties": described, **top}
        self.allocated = 1_000_000

    def add(self, cat, name, start, end, args, **more):
        event = {"ph": "X", "cat": cat, "name": name, "pid": 100, "tid": self.tid, "ts": start, "dur": end - start}
        self.events.append(event | {"args": args} | more)
        return self.events[-1]

    def work(self, lasts):
        self.now += lasts

    @contextmanager
    def span(self, cat, name, **args):
        start = self.now
        self.work(1_000)
        yield
        self.work(1_000)
        self.add(cat, name, start, self.now, args)

    def annotation(self, name):
        return self.span("user_annotation", name)

    def step(self, number):
        return self.annotation(f"ProfilerStep#{number}")

    def module(self, name):
        return self.span("python_function", f"nn.Module: {name}")

    @contextmanager
    def frames(self, *names):
        with ExitStack() as stack:
            for name in names:
                stack.enter_context(self.span("python_function", name))
            yield

    def operator(self, name, shapes=None, dtype=BF16, values=None, sequence=None, **args):
        if shapes is not None:
            args |= {"Input Dims": shapes, "Input type": [dtype if shape else "Scalar" for shape in shapes]}
        args |= {"Concrete Inputs": values} if values else {}
        args |= {"Sequence number": sequence, "Fwd thread id": 0} if sequence is not None else {}
        return self.span("cpu_op", name, **args)

    @contextmanager
    def backward(self, node, sequence=None, tid=AUTOGRAD):
        args = {} if sequence is None else {"Sequence number": sequence, "Fwd thread id": 1}
        before, self.tid = self.tid, tid
        with (
            self.span("cpu_op", f"autograd::engine::evaluate_function: {node}", **args),
            self.span("cpu_op", node, **args),
        ):
            yield
        self.tid = before

    def call(self, name, lasts=3_000, **args):
        self.work(lasts)
        return self.add("cuda_runtime", name, self.now - lasts, self.now, {"correlation": next(self.ids), **args})

    def on_gpu(self, cat, name, lasts, call, stream=7, **args):
        start = max(self.now + 2_000, self.gpu_free)
        self.gpu_free = start + lasts
        args |= {"device": 0, "stream": stream, "correlation": call["args"]["correlation"]}
        return self.add(cat, name, start, self.gpu_free, args, pid=0, tid=stream)

    def kernel(self, name, lasts, call="cudaLaunchKernel", grid=(1024, 1, 1), **args):
        return self.on_gpu("kernel", name, lasts, self.call(call), grid=list(grid), block=[256, 1, 1], **args)

    def launch(self, operator, lasts, shapes=None, kernel=None, **options):
        with self.operator(operator, shapes, **options):
            return self.kernel(kernel or f"{operator.removeprefix('aten::')}_kernel", lasts)

    def sync(self, name="cudaStreamSynchronize"):
        return self.call(name, max(self.gpu_free - self.now, 0) + 2_000)

    def allocate(self, address, size):
        self.allocated += size
        self.work(1_000)
        args = {"Total Reserved": 64_000_000, "Total Allocated": self.allocated, "Bytes": size, "Addr": address}
        event = {"ph": "i", "cat": "cpu_instant_event", "name": "[memory]", "pid": 100, "tid": self.tid, "ts": self.now}
        self.events.append(event | {"args": args | {"Device Id": 0, "Device Type": 1}})

    def text(self, **layout):
        """The times get their three decimals as digits, which a float could not hold."""
        text = json.dumps(self.top | {"traceEvents": self.events}, ensure_ascii=False, **layout)
        return re.sub(r'("(?:ts|dur)": ?)(\d+)\b', lambda m: f"{m[1]}{int(m[2]) // 1000}.{int(m[2]) % 1000:03}", text)

    def save(self, path):
        path.parent.mkdir(exist_ok=True)
        path.write_bytes((gzip.compress if path.suffix == ".gz" else bytes)(self.text().encode()))
        return path


def training(steps=4, width=4096, product=200_000, leak=0, kernel="gemm<128>(int)", **top):
    """Each step has a product and an activation in a model, their backward work, and an update.

    The product of two matrices of 4096 is 137 GFLOP, which takes an H100 139 µs at the least.
    """
    trace, square = TorchTrace(**top), [width, width]
    with trace.frames("train.py(30): <module>"):
        for step in range(steps):
            with trace.step(step), trace.frames("train.py(12): train_step"):
                with (
                    trace.module("Net_0"),
                    trace.frames("torch/nn/modules/module.py(1): _call_impl", "net.py(7): forward"),
                ):
                    with trace.module("Linear_0"), trace.operator("aten::linear", sequence=2 * step):
                        trace.allocate(1 + step, 8_000_000)
                        trace.launch("aten::mm", product, [square, square], kernel)
                    trace.launch("aten::relu", us(40), [square], sequence=2 * step + 1)
                with trace.frames("torch/_tensor.py(5): backward"):
                    with trace.backward("ReluBackward0", 2 * step + 1):
                        trace.launch("aten::threshold_backward", us(50), [square, square, []])
                    with trace.backward("MmBackward0", 2 * step):
                        trace.allocate(1000, 2_000_000)
                        trace.launch("aten::mm", product, [square, square], kernel)
                    with trace.backward("torch::autograd::AccumulateGrad"):
                        trace.launch("aten::add_", us(60), [square, square, []])
                trace.allocate(1000, -2_000_000)
                trace.allocate(1 + step, -8_000_000)
                if leak:
                    trace.allocate(2000 + step, leak)
        trace.sync("cudaDeviceSynchronize")
    return trace
