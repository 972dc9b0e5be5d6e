"""Translations of torch's ATen operations to OpenVINO nodes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepcurl.models.openvino.loader import ops

Shape = tuple[int, ...]
Translation = Callable[..., Any]
"""Receives the shape of torch's result and then the operation's arguments, and returns a node or a list of nodes.

An argument that its signature does not accept raises a `TypeError`, which makes the conversion fail.
"""


@dataclass(frozen=True)
class TracedTensor:
    """A tensor that depends on the model's input, and the OpenVINO node that computes it."""

    output: Any
    shape: Shape


def to_node(value: Any) -> Any:
    """Return the node of a `TracedTensor`, or a float32 constant for a tensor, an array or a number."""
    if isinstance(value, TracedTensor):
        return value.output
    return ops.constant(np.array(value.detach().numpy() if isinstance(value, Tensor) else value, np.float32, order="C"))


def to_int64_node(values: Any) -> Any:
    return ops.constant(np.array(values, np.int64))


def to_channel_node(values: Any, rank: int, channel_axis: int = 1) -> Any:
    """Return per-channel `values` as a constant that broadcasts along `channel_axis` of a tensor of `rank`."""
    return to_node(values.reshape([-1 if axis == channel_axis % rank else 1 for axis in range(rank)]))


def get_channel_axis(weight: Tensor) -> int:
    """Return the channel axis of the input and output of the linear layer or convolution that has `weight`."""
    return -1 if weight.ndim == 2 else 1


def apply_weights(
    inputs: Any, weights: Any, stride: Any = (1, 1), padding: Any = (0, 0), dilation: Any = (1, 1)
) -> Any:
    """Return a matrix product, a convolution or a grouped convolution, for `weights` of rank 2, 4 or 5."""
    if len(weights.shape) == 2:
        return ops.matmul(inputs, weights, False, True)
    convolve = ops.convolution if len(weights.shape) == 4 else ops.group_convolution
    return convolve(inputs, weights, stride, padding, padding, dilation)


def translate_weighted_layer(
    shape: Shape, x: TracedTensor, weight: Tensor, bias: Tensor | None = None, *conv_options: Any
) -> Any:
    """Translate `linear` or `conv2d`. `conv_options` is a prefix of (stride, padding, dilation, groups)."""
    group_count = conv_options[3] if len(conv_options) > 3 else 1
    grouped_weight = weight.unflatten(0, (group_count, -1)) if group_count > 1 else weight
    output = apply_weights(x.output, to_node(grouped_weight), *conv_options[:3])
    return output if bias is None else ops.add(output, to_channel_node(bias, len(shape), get_channel_axis(weight)))


def _translate_identity(shape: Shape, x: TracedTensor, *_: Any, **__: Any) -> Any:
    return x.output


def _translate_reshape(shape: Shape, x: TracedTensor, *_: Any) -> Any:
    return ops.reshape(x.output, to_int64_node(shape), False)


def _translate_permute(shape: Shape, x: TracedTensor, dims: list[int]) -> Any:
    return ops.transpose(x.output, to_int64_node([dim % len(shape) for dim in dims]))


def _translate_transpose(shape: Shape, x: TracedTensor, dim0: int, dim1: int) -> Any:
    dims = list(range(len(shape)))
    dims[dim0], dims[dim1] = dims[dim1], dims[dim0]
    return _translate_permute(shape, x, dims)


def _translate_slice(
    shape: Shape, x: TracedTensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Any:
    start, end, step = slice(start, end, step).indices(x.shape[dim])
    return ops.slice(x.output, *(to_int64_node([value]) for value in (start, end, step, dim)))


def _translate_select(shape: Shape, x: TracedTensor, dim: int, index: int) -> Any:
    return ops.gather(x.output, to_int64_node(index % x.shape[dim]), to_int64_node(dim))


def _translate_unbind(shape: Shape, x: TracedTensor, dim: int = 0) -> list[Any]:
    slices = ops.split(x.output, to_int64_node(dim), x.shape[dim]).outputs()
    return [ops.reshape(output, to_int64_node(shape), False) for output in slices]


def _translate_flip(shape: Shape, x: TracedTensor, dims: list[int]) -> Any:
    output = x.output
    for dim in dims:
        output = ops.gather(output, to_int64_node(range(shape[dim])[::-1]), to_int64_node(dim))
    return output


def _translate_pad(
    shape: Shape, x: TracedTensor, padding: list[int], mode: str = "constant", value: float | None = None
) -> Any:
    """torch's `padding` has a (before, after) pair for each trailing axis, starting at the last."""
    unpadded_axis_count = len(shape) - len(padding) // 2
    before, after = (np.pad(padding[offset::2], (0, unpadded_axis_count))[::-1] for offset in (0, 1))
    return ops.pad(x.output, to_int64_node(before), to_int64_node(after), mode, to_node(value or 0))


def _translate_mean(shape: Shape, x: TracedTensor, dims: list[int], keepdim: bool = False) -> Any:
    return ops.reduce_mean(x.output, to_int64_node(dims), keepdim)


def _translate_antialiased_resize(shape: Shape, x: TracedTensor, output_size: list[int], *options: Any) -> Any:
    """Resizing is linear along each of the last two axes, so torch's result for the identity is the axis's matrix."""
    output = x.output
    for axis in (-1, -2):
        length = x.shape[axis]
        resized = torch.ops.aten._upsample_bicubic2d_aa(torch.eye(length)[None, None], [shape[axis], length], *options)
        matrix = to_node(resized[0, 0])
        output = ops.matmul(output, matrix, False, True) if axis == -1 else ops.matmul(matrix, output, False, False)
    return output


def _translate_adaptive_avg_pool(shape: Shape, x: TracedTensor, output_size: list[int]) -> Any:
    lengths = list(zip(x.shape[2:], output_size, strict=True))
    if any(input_length % output_length for input_length, output_length in lengths):
        return ops.adaptive_avg_pool(x.output, to_int64_node(output_size))
    kernel_size = [input_length // output_length for input_length, output_length in lengths]
    return ops.avg_pool(x.output, kernel_size, [0, 0], [0, 0], kernel_size, True)


def _translate_max_pool(
    shape: Shape,
    x: TracedTensor,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = (0, 0),
    dilation: Any = (1, 1),
    ceil_mode: bool = False,
) -> Any:
    rounding = "ceil" if ceil_mode else "floor"
    return ops.max_pool(x.output, stride or kernel_size, dilation, padding, padding, kernel_size, rounding).output(0)


def _translate_batch_norm(
    shape: Shape,
    x: TracedTensor,
    weight: Any,
    bias: Any,
    mean: Tensor,
    variance: Tensor,
    training: bool,
    momentum: float,
    eps: float,
    *_: Any,
) -> Any:
    scale = (1 if weight is None else weight) / (variance + eps).sqrt()
    shift = (0 if bias is None else bias) - mean * scale
    return ops.add(ops.multiply(x.output, to_channel_node(scale, len(shape))), to_channel_node(shift, len(shape)))


def _translate_layer_norm(
    shape: Shape,
    x: TracedTensor,
    normalized_shape: list[int],
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    *_: Any,
) -> Any:
    axes = range(len(shape) - len(normalized_shape), len(shape))
    output = ops.mvn(x.output, to_int64_node(axes), True, eps, "inside_sqrt")
    if weight is not None:
        output = ops.multiply(output, to_node(weight))
    return output if bias is None else ops.add(output, to_node(bias))


def _translate_attention(
    shape: Shape, query: TracedTensor, key: TracedTensor, value: TracedTensor, mask: Any = None, *, scale: Any = None
) -> Any:
    logits = ops.multiply(ops.matmul(query.output, key.output, False, True), to_node(scale or query.shape[-1] ** -0.5))
    weights = ops.softmax(logits if mask is None else ops.add(logits, to_node(mask)), len(shape) - 1)
    return ops.matmul(weights, value.output, False, False)


def _wrap_operation(operation: Any, *options: Any) -> Translation:
    """Return a translation that passes torch's arguments as nodes to `operation`, followed by `options`."""
    return lambda shape, *operands: operation(*map(to_node, operands), *options)


WEIGHTED_LAYERS = ("linear", "conv2d")
TRANSLATIONS: dict[str, Translation] = {
    **dict.fromkeys(["contiguous", "clone", "dropout", "to", "alias"], _translate_identity),
    **dict.fromkeys(["reshape", "view", "flatten", "unflatten", "squeeze", "unsqueeze"], _translate_reshape),
    **dict.fromkeys(WEIGHTED_LAYERS, translate_weighted_layer),
    "permute": _translate_permute,
    "transpose": _translate_transpose,
    "slice": _translate_slice,
    "select": _translate_select,
    "unbind": _translate_unbind,
    "flip": _translate_flip,
    "pad": _translate_pad,
    "cat": lambda shape, tensors, dim=0: ops.concat([to_node(tensor) for tensor in tensors], dim),
    "add": _wrap_operation(ops.add),
    "sub": _wrap_operation(ops.subtract),
    "mul": _wrap_operation(ops.multiply),
    "div": _wrap_operation(ops.divide),
    "matmul": _wrap_operation(ops.matmul, False, False),
    "relu": _wrap_operation(ops.relu),
    "silu": _wrap_operation(ops.swish),
    "sigmoid": _wrap_operation(ops.sigmoid),
    "hardswish": _wrap_operation(ops.hswish),
    "hardsigmoid": _wrap_operation(ops.hsigmoid),
    "hardtanh": lambda shape, x, min_value=-1.0, max_value=1.0: ops.clamp(x.output, min_value, max_value),
    "gelu": lambda shape, x, approximate="none": ops.gelu(x.output, "tanh" if approximate == "tanh" else "erf"),
    "softmax": lambda shape, x, dim: ops.softmax(x.output, dim),
    "mean": _translate_mean,
    "max_pool2d": _translate_max_pool,
    "adaptive_avg_pool2d": _translate_adaptive_avg_pool,
    "_upsample_bicubic2d_aa": _translate_antialiased_resize,
    "batch_norm": _translate_batch_norm,
    "layer_norm": _translate_layer_norm,
    "scaled_dot_product_attention": _translate_attention,
}
"""By the name of the ATen operation. An in-place variant uses the translation of its name without the underscore."""
