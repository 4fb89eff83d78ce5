"""Run by a Python that has torch. It records some models, and prints torch's own FLOP count for each."""

import json
import sys

import torch
from torch import nn
from torch.nn import functional
from torch.profiler import profile, record_function
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode, flop_registry

aten, counts = torch.ops.aten, {}
# torch counts its GPU attention, whose inputs are those of its CPU attention.
ON_CPU = {
    aten._scaled_dot_product_flash_attention_for_cpu: aten._scaled_dot_product_flash_attention,
    aten._scaled_dot_product_flash_attention_for_cpu_backward: aten._scaled_dot_product_flash_attention_backward,
}
flop_registry.update({cpu: flop_registry[gpu] for cpu, gpu in ON_CPU.items()})


def tensor(*shape, **options):
    return torch.randn(*shape, requires_grad=True, **options)


linear = nn.Linear(7, 5)
CASES = {
    "products": lambda: (
        linear(tensor(3, 4, 7)).sum() + torch.baddbmm(tensor(2, 3, 5), tensor(2, 3, 4), tensor(2, 4, 5)).sum()
    ),
    "convolution": lambda: nn.Conv2d(4, 6, (3, 5), stride=(2, 1), padding=1, dilation=(1, 2))(tensor(2, 4, 17, 19)),
    "first_layer": lambda: nn.Conv1d(3, 8, 4, stride=3)(torch.randn(2, 3, 50)),
    "transposed": lambda: nn.ConvTranspose3d(4, 6, 3, stride=2, output_padding=1)(tensor(2, 4, 3, 4, 5)),
    "attention": lambda: functional.scaled_dot_product_attention(tensor(2, 3, 8, 16), *[tensor(2, 3, 12, 16)] * 2),
}
for name, case in CASES.items():
    with FlopCounterMode(display=False) as counter:
        case().sum().backward()
    counts[name] = counter.get_total_flops()
    with profile(record_shapes=True) as profiler, record_function("ProfilerStep#0"):
        case().sum().backward()
    profiler.export_chrome_trace(f"{sys.argv[1]}/{name}.json")

with profile(record_shapes=True, with_stack=True) as profiler, record_function("ProfilerStep#0"):
    profiler.add_metadata("note", '{"a": "b"}')
    with record_function('say "hi"'):
        checkpoint(lambda x: linear(x).sin(), tensor(3, 7), use_reentrant=False).sum().backward()
        torch.arange(3.0).nan_to_num(posinf=float("inf")).histc(max=3)
profiler.export_chrome_trace(f"{sys.argv[1]}/awkward.json")

# The operators that only a GPU runs, by their real schemas.
arguments = {
    name: [argument.name for argument in getattr(aten, name).default._schema.arguments]
    for name in sys.argv[2:]
    if hasattr(aten, name)
}
print(json.dumps({"flops": counts, "arguments": arguments}))
