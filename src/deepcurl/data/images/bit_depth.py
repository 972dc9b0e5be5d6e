"""Scale high-depth images (more than 8 bits per channel) to uint8.

One value range applies to the whole dataset, which preserves the relative brightness of its images.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.ImageFile import _Tile

from deepcurl.data.images.formats import open_image

ValueRange = Sequence[float]
"""The two source values that map to black (0) and white (255)."""

OUTLIER_BRIGHTNESS_RATIO = 16
"""An image whose maximum is this multiple of the typical one has another bit depth, such as 16 bits among 12."""
RANGE_TOLERANCE = 0.001
"""Resampled float images overshoot their nominal range by a rounding error."""


def read_high_depth_values(image: Image.Image, raw_image: Path | bytes) -> np.ndarray | None:
    """Return the (H, W, C) values of `image`, or None if it has at most 8 bits per channel.

    `image` must be opened from `raw_image` and not yet loaded.
    """
    if image.mode.startswith(("I", "F")):
        return np.atleast_3d(np.asarray(image))
    tiles = [normalized for tile in getattr(image, "tile", []) if (normalized := _normalize_16_bit_tile(tile))]
    if not tiles:
        return None
    # Pillow keeps only the high byte of 16-bit color. With the byte order swapped, it keeps the low byte.
    high_bytes = _decode_tiles(raw_image, tiles)
    low_bytes = _decode_tiles(raw_image, [_swap_byte_order(tile) for tile in tiles])
    return np.asarray(high_bytes << 8 | low_bytes)


def _decode_tiles(raw_image: Path | bytes, tiles: list[_Tile]) -> np.ndarray:
    with open_image(raw_image) as image:
        image.tile = list(tiles)  # type: ignore[attr-defined]
        return np.asarray(image, np.uint16)


def _normalize_16_bit_tile(tile: _Tile) -> _Tile | None:
    """Return `tile` with its `args` as a tuple that starts with the raw mode, or None unless it is 16-bit color."""
    arguments = tile.args if isinstance(tile.args, tuple) else (tile.args,)
    if tile.codec_name == "ppm" and arguments == ("RGB", 65535):
        return tile._replace(codec_name="raw", args=("RGB;16B",))
    is_16_bit = arguments and str(arguments[0]).startswith(("RGB;16", "RGBA;16")) and arguments[0][-1] in "BLN"
    return tile._replace(args=arguments) if is_16_bit else None


def _swap_byte_order(tile: _Tile) -> _Tile:
    assert isinstance(tile.args, tuple)
    raw_mode, *other_arguments = tile.args
    is_big_endian = raw_mode[-1] == "B" or (raw_mode[-1] == "N" and sys.byteorder == "big")
    return tile._replace(args=(raw_mode[:-1] + ("L" if is_big_endian else "B"), *other_arguments))


def get_value_type(values: np.ndarray) -> str:
    """Return "float" (which includes bool) or "integer". A dataset has one value range for each."""
    return "float" if values.dtype.kind in "bf" else "integer"


def get_finite_range(values: np.ndarray) -> tuple[float, float] | None:
    """Return the minimum and maximum of the (H, W, C) `values`, ignoring alpha, or None if no value is finite."""
    finite_values = values[..., :3][np.isfinite(values[..., :3])]
    return (float(finite_values.min()), float(finite_values.max())) if finite_values.size else None


def infer_value_range(image_ranges: Sequence[tuple[float, float]], value_type: str) -> ValueRange:
    """Return a dataset's value range, given the (minimum, maximum) of each image of `value_type`.

    This is the nominal range, [0, 1] or [0, 2ⁿ − 1], if the data spans at least 25% of it, else the observed range.
    """
    minima, maxima = np.array(image_ranges).T
    typical_maximum = np.quantile(maxima, 0.75)
    if typical_maximum > 1:
        is_inlier = maxima < OUTLIER_BRIGHTNESS_RATIO * typical_maximum
        minima, maxima = minima[is_inlier], maxima[is_inlier]
    minimum, maximum = float(minima.min()), float(maxima.max())
    if value_type == "float" and maximum <= 1 + RANGE_TOLERANCE:
        nominal_maximum = 1
    else:
        nominal_maximum = 2 ** max(8, int(np.ceil(maximum - RANGE_TOLERANCE)).bit_length()) - 1
    if minimum >= -RANGE_TOLERANCE and (maximum - minimum >= nominal_maximum / 4 or maximum == minimum):
        return 0, nominal_maximum
    return minimum, (maximum if maximum > minimum else minimum + 1)


def scale_to_uint8(values: np.ndarray, value_range: ValueRange) -> np.ndarray:
    """Map `values` (..., C) linearly from `value_range` to [0, 255], with clipping. NaN becomes 0."""
    black, white = value_range
    scaled = (values.astype(np.float64) - black) * (255 / (white - black))
    if values.shape[-1] == 4:
        alpha = values[..., 3].astype(np.float64)
        scaled[..., 3] = alpha * (255 / max(white, np.nanmax(alpha)))
    return np.rint(np.nan_to_num(scaled).clip(0, 255)).astype(np.uint8)
