"""Convert one image of any mode, bit depth and orientation to a square uint8 array."""

import math
import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import numpy as np
from PIL import ExifTags, Image, ImageOps

from deepcurl.data.images.bit_depth import (
    ValueRange,
    get_finite_range,
    get_value_type,
    read_high_depth_values,
    scale_to_uint8,
)
from deepcurl.data.images.formats import UnreadableImageError, open_image
from deepcurl.data.sources.dataset_source import RawImage
from deepcurl.errors import format_error_line

CHANNEL_COUNTS = (1, 3, 4)
QUALITY_90_MEAN_STEP = 11.5  # of the luminance quantization table of libjpeg
NEAR_WHITE_THRESHOLD = 208
GRAY_BACKGROUND, WHITE_BACKGROUND = 128, 255
TRANSPOSE_BY_EXIF_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def is_image_shape(shape: tuple[int, ...]) -> bool:
    """Return whether `shape` is a non-empty (H, W), (H, W, C) or (C, H, W), with C in `CHANNEL_COUNTS`."""
    has_channel_axis = len(shape) == 3 and (shape[2] in CHANNEL_COUNTS or shape[0] in CHANNEL_COUNTS)
    return all(shape) and (len(shape) == 2 or has_channel_axis)


def move_channels_last(image: np.ndarray) -> np.ndarray:
    """Return `image` as (H, W, C). An ambiguous shape is treated as channels-last."""
    image = np.atleast_3d(image)
    return image if image.shape[2] in CHANNEL_COUNTS else np.moveaxis(image, 0, -1)


def read_dimensions(raw_image: RawImage) -> tuple[int, ...]:
    """Return the two side lengths of `raw_image`, in either order, reading only its header."""
    if isinstance(raw_image, np.ndarray):
        return raw_image.shape[:2]
    with open_image(raw_image) as image:
        return image.size


def compute_effective_resolution(raw_image: RawImage) -> float:
    """Return the square root of the pixel count of `raw_image`, reduced for strong JPEG compression.

    Only the header is read. The factor is 1 down to a quality of 90, 0.87 at 60, and 0.81 at 30.
    """
    if isinstance(raw_image, np.ndarray):
        return math.sqrt(raw_image.shape[0] * raw_image.shape[1])
    with open_image(raw_image) as image:
        luminance_steps = getattr(image, "quantization", {}).get(0, [0])
        relative_step = max(1, statistics.fmean(luminance_steps) / QUALITY_90_MEAN_STEP)
        return float(math.sqrt(image.width * image.height) * relative_step**-0.1)


def load_high_depth_values(raw_image: RawImage) -> np.ndarray | None:
    """Return the (H, W, C) values of a high-depth image. For an 8-bit image, read only the header and return None."""
    if isinstance(raw_image, np.ndarray):
        return None if raw_image.dtype == np.uint8 else raw_image
    with _wrap_decoder_errors(), open_image(raw_image) as image:
        return read_high_depth_values(image, raw_image)


def decode_square_image(
    raw_image: RawImage, size: int, grayscale: bool, get_value_range: Callable[[str], ValueRange], crop: bool = False
) -> np.ndarray:
    """Return `raw_image` as (size, size, C) uint8: stretched, or center-cropped if `crop` is set.

    C is 1 if `grayscale` is set or all channels are equal, else 3. `get_value_range` returns the dataset's range for a
    value type, and is called only for a high-depth image. Raise UnreadableImageError if decoding fails.
    """
    if isinstance(raw_image, np.ndarray):
        pixels = raw_image if raw_image.dtype == np.uint8 else _scale_values(raw_image, get_value_range)
        if pixels.shape not in ((size, size, 1), (size, size, 1 if grayscale else 3)):
            pixels = _resize_image(_to_pil_image(pixels), size, grayscale, crop)
    else:
        with _wrap_decoder_errors(), open_image(raw_image) as original:
            original.draft(None, (size, size))
            if (values := read_high_depth_values(original, raw_image)) is None:
                original.load()
                image = original
            else:
                image = _to_pil_image(_scale_values(values, get_value_range))
            if original.format != "TIFF":  # Pillow applies a TIFF's orientation itself
                image = apply_exif_orientation(image, original)
            pixels = _resize_image(image, size, grayscale, crop)
    if pixels.shape[2] == 3 and (pixels[..., 0] == pixels[..., 1]).all() and (pixels[..., 0] == pixels[..., 2]).all():
        return pixels[..., :1]
    return pixels


def apply_exif_orientation(image: Image.Image, exif_source: Image.Image) -> Image.Image:
    """Return `image` transposed by the EXIF orientation of `exif_source`. Missing or malformed EXIF is ignored."""
    with suppress(Exception):
        return image.transpose(TRANSPOSE_BY_EXIF_ORIENTATION[exif_source.getexif()[ExifTags.Base.Orientation]])
    return image


@contextmanager
def _wrap_decoder_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # decoders raise errors of nearly every type
        raise UnreadableImageError(format_error_line(error)) from error


def _scale_values(values: np.ndarray, get_value_range: Callable[[str], ValueRange]) -> np.ndarray:
    if not get_finite_range(values):
        raise UnreadableImageError("no pixel is a finite number")
    return scale_to_uint8(values, get_value_range(get_value_type(values)))


def _to_pil_image(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _resize_image(image: Image.Image, size: int, grayscale: bool, crop: bool) -> np.ndarray:
    resize = ImageOps.fit if crop else Image.Image.resize
    resized = resize(_remove_transparency(image), (size, size), Image.Resampling.BICUBIC)
    return np.atleast_3d(np.asarray(resized.convert("L") if grayscale else resized))


def _remove_transparency(image: Image.Image) -> Image.Image:
    """Return `image` in mode L or RGB, composited over white, or over gray if its visible pixels are mostly white."""
    if not image.has_transparency_data:
        return image if image.mode in ("L", "RGB") else image.convert("RGB")
    image = image.convert("RGBA")
    brightness, alpha = np.asarray(image.convert("L")), np.asarray(image.getchannel("A"))
    is_mostly_white = 2 * alpha[brightness >= NEAR_WHITE_THRESHOLD].sum() > alpha.sum()
    background = GRAY_BACKGROUND if is_mostly_white else WHITE_BACKGROUND
    return Image.alpha_composite(Image.new("RGBA", image.size, (background,) * 3), image).convert("RGB")
