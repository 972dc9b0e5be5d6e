"""Resample rectangles of square grayscale images. Each axis is independent, so a warp is two matrix products.

Coordinates are in [-1, 1]. A box (2, 2) has the center and the half extent of the vertical and the horizontal axis.
"""

from functools import cache

import numpy as np

FULL_BOX = np.array([[0, 1], [0, 1]], np.float32)
ORIENTATION_COUNT = 8
"""Flips and right-angle rotations. Bit 0 flips horizontally, bit 1 vertically, and bit 2 transposes before either."""


def get_pixel_centers(size: int) -> np.ndarray:
    return ((2 * np.arange(size) + 1) / size - 1).astype(np.float32)


def build_sampler(
    coordinates: np.ndarray, size: int, sigma: float | np.ndarray, mask: np.ndarray | None = None
) -> np.ndarray:
    """Return Gaussian weights (..., K, size) that sample an axis of `size` pixels at `coordinates` (..., K).

    `sigma` is a number or (...). Pixels outside `mask` (..., size) get no weight.
    """
    scale = np.float32(0.5**0.5) / np.asarray(sigma, np.float32)[..., None]
    weights = (scale * coordinates.astype(np.float32))[..., None] - (scale * get_pixel_centers(size))[..., None, :]
    np.square(weights, out=weights)
    # (1 - x / 8) ** 8 is close to exp(-x), and several times faster.
    np.maximum(np.subtract(8, weights, out=weights), 0.1, out=weights)
    for _ in range(3):
        np.square(weights, out=weights)
    if mask is not None:
        weights *= mask[..., None, :]
    weights /= (weights @ np.ones(size, np.float32))[..., None]
    return weights


@cache
def _get_blur_matrix(size: int, output_size: int, sigma: float) -> np.ndarray:
    return build_sampler(get_pixel_centers(output_size), size, 2 * sigma / size)


def blur_images(images: np.ndarray, sigma: float, output_size: int | None = None) -> np.ndarray:
    """Return `images` (..., S, S) after a Gaussian blur of `sigma` pixels, at `output_size` or S."""
    matrix = _get_blur_matrix(images.shape[-1], output_size or images.shape[-1], sigma)
    return np.asarray(matrix @ (images.reshape(-1, images.shape[-1]) @ matrix.T).reshape(*images.shape[:-1], -1))


def sample_boxes(
    images: np.ndarray, boxes: np.ndarray, size: int, sigma: float | np.ndarray, limits: np.ndarray = FULL_BOX
) -> np.ndarray:
    """Return the `boxes` (P, 2, 2) of `images` (P, S, S) as patches (P, size, size).

    `sigma` is the blur in pixels of the patch, a number or (P, 2). The blur is at least half a pixel of the image. Only
    pixels inside the boxes `limits` are read.
    """
    image_size = images.shape[-1]
    coordinates = boxes[..., :1] + boxes[..., 1:] * get_pixel_centers(size)
    image_sigma = np.maximum(2 * sigma / size * boxes[..., 1], 1 / image_size)
    mask = np.abs(get_pixel_centers(image_size) - limits[..., :1]) <= limits[..., 1:]
    samplers = build_sampler(coordinates, image_size, image_sigma, None if mask.all() else mask.astype(np.float32))
    return np.asarray(samplers[:, 0] @ images @ samplers[:, 1].transpose(0, 2, 1))


def convert_to_gray(images: np.ndarray) -> np.ndarray:
    """Return the mean of the channels of `images` (..., channels), as float32."""
    gray = images[..., 0].astype(np.float32)
    for channel in range(1, images.shape[-1]):
        gray += images[..., channel]
    gray /= images.shape[-1]
    return gray


def compute_gray_thumbnails(images: np.ndarray, rows: np.ndarray, size: int) -> np.ndarray:
    """Return `rows` (R,) of `images` (N, S, S, channels) in grayscale, as float32 (R, size, size).

    Smaller images keep their size S.
    """
    image_size = images.shape[1]
    if image_size <= size:
        return convert_to_gray(images[rows])
    chunks = np.array_split(rows, 1 + len(rows) * images[0].size // 2**20)
    return np.concatenate(
        [blur_images(convert_to_gray(images[chunk]), 0.4 * image_size / size, size) for chunk in chunks]
    )


def orient_images(images: np.ndarray, orientation: int) -> np.ndarray:
    """Return a view of `images` (P, S, S, ...) in `orientation`, which is below `ORIENTATION_COUNT`."""
    transposed = images.swapaxes(1, 2) if orientation & 4 else images
    return transposed[:, :: -1 if orientation & 2 else 1, :: -1 if orientation & 1 else 1]


def orient_boxes(boxes: np.ndarray, orientations: np.ndarray) -> np.ndarray:
    """Return the position of `boxes` (P, 2, 2) after `orient_images` with each of `orientations` (P,)."""
    oriented = np.where((orientations & 4)[:, None, None], boxes[:, ::-1], boxes)
    oriented[..., 0] *= np.where(orientations[:, None] & [2, 1], -1, 1)
    return oriented


def compose_boxes(boxes: np.ndarray, relative_boxes: np.ndarray) -> np.ndarray:
    """Return `relative_boxes`, whose coordinates span `boxes`, in the coordinates of the image."""
    composed = boxes[..., 1:] * relative_boxes
    composed[..., 0] += boxes[..., 0]
    return np.asarray(composed, np.float32)
