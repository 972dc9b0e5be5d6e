"""3 × 3 convolutions with a quarter of the multiplications: Winograd's F(4 × 4, 3 × 3) (Lavin and Gray 2016).

An input tile and the kernel are evaluated as polynomials at six points on each axis, multiplied pointwise, and
interpolated back. Every step is a matrix product, so autograd's backward pass has the same saving.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

TILE_SIZE = 4
KERNEL_SIZE = 3
POINT_COUNT = TILE_SIZE + KERNEL_SIZE - 1
MIN_CHANNELS = 64
"""With fewer input channels than this, or than four times the width, the saving is small and the memory use large."""


def _build_evaluation_matrix(coefficient_count: int) -> np.ndarray:
    """Return the matrix (`POINT_COUNT`, `coefficient_count`) that evaluates a polynomial at 0, ±1, ±2 and infinity."""
    finite_points = np.vander([0, 1, -1, 2, -2], coefficient_count, increasing=True)
    return np.vstack([finite_points, np.eye(coefficient_count)[-1]])


@cache
def _build_transforms(size: int) -> tuple[np.ndarray, ...]:
    """Return the input, kernel and output transforms for feature maps of `size` × `size`.

    The input transform applies to one axis, which it also pads and splits into tiles.
    """
    tiles = np.lib.stride_tricks.sliding_window_view(np.eye(size + 2, size, -1), POINT_COUNT, axis=0)[::TILE_SIZE]
    interpolation = np.linalg.inv(_build_evaluation_matrix(POINT_COUNT))
    input_transform = np.einsum("kp,tsk->pts", interpolation, tiles).reshape(-1, size)
    kernel_1d, output_1d = _build_evaluation_matrix(KERNEL_SIZE), _build_evaluation_matrix(TILE_SIZE).T
    transforms = input_transform, np.kron(kernel_1d, kernel_1d), np.kron(output_1d, output_1d)
    return tuple(transform.astype(np.float32) for transform in transforms)


def convolve_winograd(feature_maps: Tensor, weight: Tensor) -> Tensor:
    """Return `conv2d(feature_maps, weight, padding=1)`.

    `feature_maps` is (B, C, S, S) float32, where S is a multiple of `TILE_SIZE`, and `weight` is (O, C, 3, 3).
    """
    batch_size, in_channels, size, _ = feature_maps.shape
    tile_count, out_channels = size // TILE_SIZE, len(weight)
    input_transform, kernel_transform, output_transform = map(torch.from_numpy, _build_transforms(size))

    rows = input_transform @ feature_maps.permute(2, 3, 0, 1).reshape(size, -1)
    rows = rows.view(len(input_transform), size, -1)
    tiles = torch.bmm(input_transform.expand(len(input_transform), -1, -1), rows)
    tiles = tiles.view(POINT_COUNT, tile_count, POINT_COUNT, -1).transpose(1, 2)
    tiles = tiles.reshape(POINT_COUNT**2, -1, in_channels)

    kernels = kernel_transform @ weight.permute(2, 3, 0, 1).reshape(KERNEL_SIZE**2, -1)
    kernels = kernels.view(POINT_COUNT**2, out_channels, in_channels)

    output = output_transform @ torch.bmm(tiles, kernels.mT).flatten(1)
    output = output.view(TILE_SIZE, TILE_SIZE, tile_count, tile_count, batch_size, out_channels)
    return output.permute(4, 2, 0, 3, 1, 5).reshape(batch_size, size, size, out_channels).permute(0, 3, 1, 2)


class Convolution(nn.Conv2d):
    """A convolution without bias, padded so that only `stride` changes the resolution.

    It uses Winograd's algorithm only for float32 on a CPU: bfloat16 would round too coarsely, and on a GPU cuDNN has
    its own implementation.
    """

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int, stride: int) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=False)
        self.supports_winograd = (kernel_size, stride) == (KERNEL_SIZE, 1)

    def forward(self, feature_maps: Tensor) -> Tensor:
        _, channels, height, width = feature_maps.shape
        is_eligible = (
            self.supports_winograd
            and height == width
            and width % TILE_SIZE == 0
            and channels >= max(MIN_CHANNELS, 4 * width)
        )
        if (
            is_eligible
            and feature_maps.is_cpu
            and not torch.is_autocast_enabled("cpu")
            and not torch.compiler.is_compiling()
        ):
            return convolve_winograd(feature_maps, self.weight)
        return super().forward(feature_maps)
