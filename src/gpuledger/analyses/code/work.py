"""The FLOPs and the bytes of one call of an operator, from its inputs.

FLOPs of matrix operators are counted as torch's FlopCounterMode does. Bytes are the least possible: each input is read
once, and each output is written once.
"""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
import orjson

from gpuledger.names.dtypes import element_bytes, plain_dtype


class Work(NamedTuple):
    flops: int
    bytes: int | None  # unknown without the types
    is_matrix: bool = False  # a matrix product, a convolution or attention
    dtype: str | None = None
    performed: float | None = 1  # the share of the FLOPs that a kernel does: a causal mask skips half


class Inputs:
    """Asking for what was not recorded raises a LookupError or a ValueError."""

    def __init__(self, shapes: str, dtypes: str, values: str, strides: str, assumed_dtype: str | None = None) -> None:
        self.shapes, self.dtypes, self.values, self.strides = (
            orjson.loads(text or "[]") for text in (shapes, dtypes, values, strides)
        )
        self.dtypes = self.dtypes or [assumed_dtype or ""] * len(self.shapes)

    def elements(self, at: int) -> int:
        return int(prod(self.shapes[at]))

    def value(self, at: int) -> Any:
        return orjson.loads(self.values[at].lower())

    def dtype(self, at: int) -> str | None:
        return plain_dtype(self.dtypes[at])

    def moved(self, read: range | tuple[int, ...], written: int, like: int, written_size: int = 0) -> int | None:
        """These inputs, and so many elements of the type of the input `like`, unless their size is given."""
        if not (size := element_bytes(self.dtypes[like])):
            return None
        tensors = [at for at in read if at < len(self.shapes) and self.dtype(at)]
        stored = (self._stored(at) * (element_bytes(self.dtypes[at]) or 0) for at in tensors)
        return sum(stored) + written * (written_size or size)

    def _stored(self, at: int) -> int:
        """A tensor that was expanded repeats its elements, with a stride of 0."""
        strides = self.strides[at] if self.strides else [1] * len(self.shapes[at])
        return int(prod(size for size, stride in zip(self.shapes[at], strides, strict=True) if stride))


def _product(inputs: Inputs, first: int = 0, written_size: int = 0) -> Work:
    left, right = inputs.shapes[first : first + 2]
    outputs = prod(left[:-1]) * (right[-1] if len(right) > 1 else 1)
    moved = inputs.moved(range(first + 2), outputs, first, written_size)
    return Work(2 * outputs * left[-1], moved, True, inputs.dtype(first))


def _convolution(
    inputs: Inputs, stride: int, padding: int, dilation: int, transposed: tuple[int, int] | None = None
) -> Work:
    """The arguments are positions among the inputs. `transposed` has those of the output's padding and the groups."""
    (batch, _, *sides), weight = inputs.shapes[:2]
    step, pad, spread = (np.array(inputs.value(at)) for at in (stride, padding, dilation))
    reach = spread * (np.array(weight[2:]) - 1) + 1
    if not transposed:
        positions = int(prod(((sides + 2 * pad - reach) // step + 1).tolist()))
        outputs = weight[0] * positions
    else:
        out_sides = (np.array(sides) - 1) * step - 2 * pad + reach + inputs.value(transposed[0])
        positions, outputs = prod(sides), weight[1] * inputs.value(transposed[1]) * prod(out_sides.tolist())
    return Work(2 * batch * positions * prod(weight), inputs.moved(range(2), batch * outputs, 0), True, inputs.dtype(0))


def _any_convolution(inputs: Inputs) -> Work:
    return _convolution(inputs, 3, 4, 5, (7, 8) if inputs.value(6) else None)


def _convolution_backward(inputs: Inputs) -> Work:
    (gradient, image, weight), (of_input, of_weight, *_) = inputs.shapes[:3], inputs.value(10)
    positions = prod((image if inputs.value(7) else gradient)[2:])
    read = (0, *[2] * of_input, *[1] * of_weight)
    moved = inputs.moved(read, of_input * prod(image) + of_weight * prod(weight), 0)
    return Work(2 * image[0] * positions * prod(weight) * (of_input + of_weight), moved, True, inputs.dtype(0))


def _attention(inputs: Inputs, causal: int, heads: int = 1, first: int = 0) -> Work:
    """`heads` is their dimension, and `causal` the position of that flag. In a backward call the query is second."""
    query, key, value = inputs.shapes[first : first + 3]
    (batch, _, _, depth), queries, keys = query, query[3 - heads], key[3 - heads]
    if any(inputs.dtype(at) == "int32" for at in range(len(inputs.shapes)) if inputs.shapes[at]):
        raise ValueError("the lengths of packed sequences are in a tensor")
    # Backward computes the scores again, and then two gradients for each of the two products.
    widths = 3 * depth + 2 * value[3] if first else depth + value[3]
    outputs = batch * query[heads] * queries * value[3]
    written = outputs + sum(map(prod, (query, key, value))) if first else outputs
    is_causal = inputs.value(causal) if inputs.values else None
    performed = None if is_causal is None or (is_causal and queries != keys) else 0.5 if is_causal else 1
    flops = 2 * batch * query[heads] * queries * keys * widths
    return Work(flops, inputs.moved(range(first + 3), written, first), True, inputs.dtype(first), performed)


def _elementwise(
    inputs: Inputs, read: tuple[int, ...], flops: int = 1, written_size: int = 0, in_place: bool = False
) -> Work:
    tensors = sorted({0, *(at for at in read if at < len(inputs.shapes))})
    outputs = int(prod(np.broadcast_shapes(*(inputs.shapes[at] for at in tensors))))

    def width(at: int) -> tuple[bool, bool, int]:
        return bool(inputs.shapes[at]), "float" in (inputs.dtype(at) or ""), element_bytes(inputs.dtypes[at]) or 0

    widest = 0 if in_place else max(tensors, key=width)
    return Work(flops * outputs, inputs.moved(read, outputs, widest, written_size), dtype=inputs.dtype(widest))


def _pass(inputs: Inputs, flops: int, read: int = 1, written: int = 1) -> Work:
    """Normalisations and reductions. Their statistics and their weights are too small to count."""
    elements = inputs.elements(0)
    return Work(flops * elements, inputs.moved(range(read), written * elements, 0), dtype=inputs.dtype(0))


def _for_each(names: str, model: Callable[..., Work], **arguments: Any) -> dict[str, Callable[[Inputs], Work]]:
    return {name if "::" in name else f"aten::{name}": partial(model, **arguments) for name in names.split()}


def _also_in_place(names: str, **arguments: Any) -> dict[str, Callable[[Inputs], Work]]:
    in_place = " ".join(f"{name}_" for name in names.split())
    return _for_each(names, _elementwise, **arguments) | _for_each(
        in_place, _elementwise, read=arguments["read"], in_place=True
    )


_SDPA = "_scaled_dot_product"
MODELS: dict[str, Callable[[Inputs], Work]] = {
    **_for_each("mm bmm mv dot", _product),
    **_for_each("addmm baddbmm addmv addmm_ baddbmm_ _addmm_activation", _product, first=1),
    **_for_each("_scaled_mm", _product, written_size=2),
    **_for_each("_int_mm", _product, written_size=4),
    **_for_each("convolution _convolution", _any_convolution),
    **_for_each("cudnn_convolution", _convolution, padding=2, stride=3, dilation=4),
    **_for_each("cudnn_convolution_transpose", _convolution, padding=2, stride=4, dilation=5, transposed=(3, 6)),
    **_for_each("miopen_convolution miopen_depthwise_convolution", _convolution, padding=3, stride=4, dilation=5),
    **_for_each("miopen_convolution_transpose", _convolution, padding=3, stride=5, dilation=6, transposed=(4, 7)),
    **_for_each("_conv_depthwise2d", _convolution, stride=4, padding=5, dilation=6),
    **_for_each("convolution_backward", _convolution_backward),
    **_for_each(f"{_SDPA}_flash_attention {_SDPA}_flash_attention_for_cpu", _attention, causal=4),
    **_for_each(f"{_SDPA}_efficient_attention {_SDPA}_cudnn_attention", _attention, causal=6),
    **_for_each("_cudnn_attention_forward", _attention, causal=10),
    **_for_each("_flash_attention_forward", _attention, causal=8, heads=2),
    **_for_each("_efficient_attention_forward", _attention, causal=9, heads=2),
    **_for_each("flash_attn::_flash_attn_forward", _attention, causal=5, heads=2),
    **_for_each(f"{_SDPA}_flash_attention_for_cpu_backward", _attention, causal=7, first=1),
    **_for_each(
        f"{_SDPA}_flash_attention_backward {_SDPA}_efficient_attention_backward", _attention, causal=11, first=1
    ),
    **_for_each(f"{_SDPA}_cudnn_attention_backward _cudnn_attention_backward", _attention, causal=14, first=1),
    **_for_each("_flash_attention_backward flash_attn::_flash_attn_backward", _attention, causal=11, heads=2, first=1),
    **_for_each("_efficient_attention_backward", _attention, causal=14, heads=2, first=1),
    **_also_in_place(
        "abs neg exp log log1p expm1 sqrt rsqrt reciprocal sin cos tanh sigmoid erf floor ceil round sign relu gelu "
        "tril triu "
        "silu mish elu leaky_relu hardtanh hardswish hardsigmoid softplus clamp clamp_min clamp_max bitwise_not",
        read=(0,),
    ),
    **_also_in_place(
        "add sub rsub mul div pow maximum minimum remainder floor_divide masked_fill bitwise_and bitwise_or "
        "threshold_backward gelu_backward silu_backward tanh_backward sigmoid_backward leaky_relu_backward "
        "hardtanh_backward hardswish_backward native_dropout_backward",
        read=(0, 1),
    ),
    **_also_in_place("addcmul addcdiv lerp where", read=(0, 1, 2)),
    **_also_in_place("eq ne lt le gt ge logical_and logical_or", read=(0, 1), written_size=1),
    **_for_each("copy_", _elementwise, read=(1,), flops=0, in_place=True),
    **_for_each("fill_", _elementwise, read=(), flops=0, in_place=True),
    **_for_each("native_dropout", _pass, flops=1),
    **_for_each("_softmax _log_softmax native_layer_norm _fused_rms_norm native_group_norm", _pass, flops=5),
    **_for_each("native_batch_norm cudnn_batch_norm miopen_batch_norm", _pass, flops=5),
    **_for_each(
        "_softmax_backward_data _log_softmax_backward_data native_layer_norm_backward _fused_rms_norm_backward "
        "native_group_norm_backward native_batch_norm_backward cudnn_batch_norm_backward miopen_batch_norm_backward",
        _pass,
        flops=8,
        read=2,
    ),
    **_for_each("sum mean prod amax amin argmax argmin all any", _pass, flops=1, written=0),
    **_for_each("norm linalg_vector_norm var std var_mean", _pass, flops=2, written=0),
}


def work_of(name: str, inputs: Inputs) -> Work | None:
    """None for an operator that has no model here, or whose inputs do not say enough."""
    try:
        work = MODELS[name](inputs)
    except (LookupError, ValueError, TypeError, AttributeError, OverflowError):
        return None
    is_sound = all(type(amount) is int and 0 <= amount < 1 << 56 for amount in (work.flops, work.bytes or 0))
    return work if is_sound else None
