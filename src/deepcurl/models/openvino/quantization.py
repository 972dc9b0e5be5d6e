"""Post-training 8-bit quantization of linear layers and convolutions. All other operations stay in float32.

Each input channel has its own quantization step, which is folded into the weights (SmoothQuant, Xiao et al. 2023). The
output of an activation function has a lower bound but no upper bound, so each of its tokens or pixels is also scaled
dynamically by its own maximum. No scale depends on another image of the batch.
"""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from deepcurl.models.openvino.loader import openvino, ops
from deepcurl.models.openvino.operations import (
    WEIGHTED_LAYERS,
    Shape,
    TracedTensor,
    Translation,
    apply_weights,
    get_channel_axis,
    to_channel_node,
    to_int64_node,
    to_node,
    translate_weighted_layer,
)
from deepcurl.models.openvino.tracing import EagerDispatchMode

RANGE_HEADROOM = 1.5
"""The factor by which the calibrated ranges are widened. Clipping costs far more accuracy than coarser steps."""
SMOOTHING_STRENGTH = 0.4
"""How far the input channels' ranges are equalized, in [0, 1]. The weights' ranges become correspondingly unequal."""
ACTIVATION_LOWER_BOUND = -0.3
"""Below every output of ReLU, GELU and SiLU."""
STEP_COUNT = 255
GELU_POLYNOMIAL_RANGE = 3.4
GELU_COEFFICIENTS = (0.3932878, -0.05883412, 0.00642669, -0.0003832224, 9.356626e-06)
"""The coefficients of x, x³, ... that minimize the error within ±`GELU_POLYNOMIAL_RANGE`."""


class Quantizer(EagerDispatchMode):
    """A context that records the input ranges of weighted layers. Afterward, `translations` quantizes those layers.

    `weight_bits` is 8, or 7 for a CPU without VNNI.
    """

    def __init__(self, weight_bits: int) -> None:
        super().__init__()
        self._max_integer_weight = 2 ** (weight_bits - 1) - 1
        self._has_vnni = weight_bits >= 8
        # By `id` of a layer's weight: the minimum, maximum and mean of each input channel, (3, C) for each call.
        self._input_statistics: dict[int, list[Tensor]] = defaultdict(list)

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function.overloadpacket.__name__ in WEIGHTED_LAYERS:
            inputs, weight = args[:2]
            values = inputs.movedim(get_channel_axis(weight), -1).flatten(0, -2)
            self._input_statistics[id(weight)].append(torch.stack([values.amin(0), values.amax(0), values.mean(0)]))
        return function(*args, **(kwargs or {}))

    @property
    def translations(self) -> dict[str, Translation]:
        """The entries that replace those of `TRANSLATIONS` in a quantized model."""
        translations: dict[str, Translation] = dict.fromkeys(WEIGHTED_LAYERS, self._translate_layer)
        translations["gelu"] = _translate_polynomial_gelu
        return translations

    def _translate_layer(
        self, shape: Shape, x: TracedTensor, weight: Tensor, bias: Tensor | None = None, *conv_options: Any
    ) -> Any:
        # These layers are cheap, and stay in float32. A few images do not show the range of a single position.
        is_stem, is_grouped = weight.shape[1] <= 3, len(conv_options) > 3
        has_single_position = math.prod(x.shape[1:]) == weight.shape[1]
        if id(weight) not in self._input_statistics or is_stem or is_grouped or has_single_position:
            return translate_weighted_layer(shape, x, weight, bias, *conv_options)
        minima, maxima, means = torch.stack(self._input_statistics[id(weight)], 1)
        minimum, maximum, mean = minima.amin(0), maxima.amax(0), means.mean(0)
        follows_activation = bool(minimum.min() > ACTIVATION_LOWER_BOUND)
        is_pointwise = weight.ndim != 4 or (weight[0, 0].numel() == 1 and x.shape[2:] == shape[2:])
        if follows_activation and not is_pointwise:  # the pixels under a kernel would need a common dynamic scale
            return translate_weighted_layer(shape, x, weight, bias, *conv_options)

        offset, step = _compute_quantization_grid(minimum, maximum, follows_activation, is_pointwise)
        min_integer = 0 if is_pointwise else -128
        channel_axis = get_channel_axis(weight)

        def broadcast_channels(values: Tensor) -> Any:
            return to_channel_node(values, len(shape), channel_axis)

        # Without VNNI, OpenVINO has a fast integer kernel for convolutions but none for matrix products.
        uses_convolution = weight.ndim == 2 and not self._has_vnni
        apply_layer = _apply_linear_as_convolution if uses_convolution else apply_weights
        weights, bias_correction = self._quantize_weights(
            weight[..., None, None] if uses_convolution else weight, step, mean, (mean - offset) / step
        )
        if follows_activation:
            scaled = ops.multiply(ops.subtract(x.output, to_node(minimum.min())), broadcast_channels(1 / step))
            position_maximum = ops.reduce_max(scaled, to_int64_node([channel_axis]), True)
            dynamic_scale = ops.maximum(ops.multiply(position_maximum, to_node(1 / STEP_COUNT)), to_node(1e-9))
            integers = _quantize_inputs(ops.divide(scaled, dynamic_scale), to_node(0), to_node(STEP_COUNT), min_integer)
            output = ops.multiply(apply_layer(integers, weights), dynamic_scale)
        else:
            lower_bound = broadcast_channels(offset + min_integer * step)
            upper_bound = broadcast_channels(offset + (min_integer + STEP_COUNT) * step)
            integers = _quantize_inputs(x.output, lower_bound, upper_bound, min_integer)
            output = apply_layer(integers, weights, *conv_options[:3])
        return ops.add(output, broadcast_channels(bias_correction if bias is None else bias_correction + bias))

    def _quantize_weights(self, weight: Tensor, step: Tensor, mean: Tensor, mean_integer: Tensor) -> tuple[Any, Tensor]:
        """Return a node of quantized weights for integer inputs, and a bias correction for each output channel.

        `step`, `mean` and `mean_integer` have a value for each input channel. The correction preserves the layer's
        output for the input `mean`, which is `mean_integer` on the quantization grid.
        """
        kernels = weight.reshape(*weight.shape[:2], -1)
        scaled_kernels = kernels * step[:, None]
        scale = scaled_kernels.abs().amax((1, 2), keepdim=True).clamp(min=1e-20) / self._max_integer_weight
        integer_kernels = scaled_kernels.div_(scale).round_()
        bias_correction = kernels.sum(2) @ mean - scale.flatten() * (integer_kernels.sum(2) @ mean_integer)
        constant = ops.constant(integer_kernels.reshape(weight.shape).to(torch.int8).contiguous().numpy())
        weights = ops.multiply(ops.convert(constant, openvino.Type.f32), to_channel_node(scale, weight.ndim, 0))
        return weights, bias_correction


def _compute_quantization_grid(
    minimum: Tensor, maximum: Tensor, follows_activation: bool, is_pointwise: bool
) -> tuple[Tensor, Tensor]:
    """Return `offset` and `step`, both (C,), such that an input is approximately `offset + step * integer`."""
    if follows_activation:
        offset = minimum.min().expand_as(minimum)
    elif is_pointwise:
        offset = (minimum + maximum) / 2
    else:
        offset = torch.zeros_like(minimum)  # padding inserts the integer 0, which must then represent 0
    radius = torch.maximum(maximum - offset, offset - minimum).clamp(min=1e-6)
    max_radius = radius.max()
    radius = radius.clamp(min=1e-3 * float(max_radius)) ** SMOOTHING_STRENGTH * max_radius ** (1 - SMOOTHING_STRENGTH)
    step = 2 * RANGE_HEADROOM * radius / STEP_COUNT
    if is_pointwise and not follows_activation:  # shift to unsigned integers, which are faster
        offset = offset - 128 * step
    return offset, step


def _quantize_inputs(values: Any, lower_bound: Any, upper_bound: Any, min_integer: int) -> Any:
    """Map the range between the bounds to the 256 integers from `min_integer`, which enables integer kernels."""
    integer_bounds = to_node(min_integer), to_node(min_integer + STEP_COUNT)
    return ops.fake_quantize(values, lower_bound, upper_bound, *integer_bounds, STEP_COUNT + 1)


def _apply_linear_as_convolution(tokens: Any, kernels: Any, *_: Any) -> Any:
    """Apply a linear layer to `tokens` (..., D) as a 1 × 1 convolution over a single row of all tokens."""
    *leading_shape, width = tokens.shape
    row = ops.transpose(ops.reshape(tokens, to_int64_node([1, 1, -1, width]), False), to_int64_node([0, 3, 1, 2]))
    output = ops.transpose(apply_weights(row, kernels), to_int64_node([0, 2, 3, 1]))
    return ops.reshape(output, to_int64_node([*leading_shape, -1]), False)


def _translate_polynomial_gelu(shape: Shape, x: TracedTensor, approximate: str = "none") -> Any:
    """Approximate the normal CDF in GELU by a polynomial. The absolute error of the result is below 0.002."""
    clamped = ops.clamp(x.output, -GELU_POLYNOMIAL_RANGE, GELU_POLYNOMIAL_RANGE)
    square, polynomial = ops.multiply(clamped, clamped), to_node(GELU_COEFFICIENTS[-1])
    for coefficient in GELU_COEFFICIENTS[-2::-1]:
        polynomial = ops.add(ops.multiply(polynomial, square), to_node(coefficient))
    cdf = ops.clamp(ops.add(ops.multiply(clamped, polynomial), to_node(0.5)), 0, 1)
    return ops.multiply(x.output, cdf)
