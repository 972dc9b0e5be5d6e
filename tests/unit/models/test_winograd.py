"""Winograd convolutions, against torch's direct convolution."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import conv2d

from deepcurl.models.backbones.winograd import Convolution, convolve_winograd


def compute_relative_error(actual, expected):
    return ((actual - expected).norm() / expected.norm()).item()


@given(st.integers(1, 3), st.integers(2, 9), st.integers(2, 9), st.sampled_from([4, 8, 12, 32]), st.booleans())
def test_values_and_gradients_match_a_float64_convolution(batch_size, in_channels, out_channels, size, channels_last):
    torch.manual_seed(0)
    memory_format = torch.channels_last if channels_last else torch.contiguous_format
    shapes = (batch_size, in_channels, size, size), (out_channels, in_channels, 3, 3)
    operands = [torch.randn(shape).contiguous(memory_format=memory_format).requires_grad_() for shape in shapes]
    actual = convolve_winograd(*operands)
    expected = conv2d(*(operand.double() for operand in operands), padding=1)
    assert compute_relative_error(actual, expected) < 2e-5
    output_gradient = torch.randn_like(actual)
    actual_gradients = torch.autograd.grad(actual, operands, output_gradient)
    expected_gradients = torch.autograd.grad(expected, operands, output_gradient.double())
    assert max(map(compute_relative_error, actual_gradients, expected_gradients, strict=True)) < 2e-5


@pytest.mark.parametrize(
    ("kernel_size", "stride", "size", "uses_autocast", "uses_winograd"),
    [
        (3, 1, 8, False, True),
        (3, 1, 8, True, False),
        (3, 1, 7, False, False),
        (3, 2, 8, False, False),
        (1, 1, 8, False, False),
    ],
)
def test_a_layer_uses_winograd_only_for_supported_inputs(kernel_size, stride, size, uses_autocast, uses_winograd):
    torch.manual_seed(0)
    layer, feature_maps = Convolution(64, 64, kernel_size, stride), torch.randn(2, 64, size, size)
    with torch.autocast("cpu", torch.bfloat16, enabled=uses_autocast):
        actual = layer(feature_maps)
        expected = conv2d(feature_maps, layer.weight, stride=stride, padding=kernel_size // 2)
    assert compute_relative_error(actual, expected) < 2e-5
    assert torch.equal(actual, expected) != uses_winograd
