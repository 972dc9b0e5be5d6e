"""Open an image file by its content, regardless of its suffix."""

import io
import warnings
from pathlib import Path

import pillow_heif
from PIL import Image

from deepcurl.errors import format_error_line

pillow_heif.register_heif_opener()

MAX_PIXEL_COUNT = 80_000_000
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000", "AVIF", "HEIF")
"""The formats that Pillow decodes in process. For some others it would start an external program."""


class UnreadableImageError(Exception):
    """An image cannot be decoded. The message is its `reason` in `skipped.parquet`."""


def open_image(raw_image: Path | bytes) -> Image.Image:
    """Open an image from its path or encoded bytes, reading only the header.

    Raise UnreadableImageError if it is missing, is in none of `FORMATS`, or exceeds `MAX_PIXEL_COUNT`.
    """
    size_error = UnreadableImageError(f"larger than the limit of {MAX_PIXEL_COUNT:,} pixels")
    if isinstance(raw_image, Path) and not raw_image.is_file():  # opening a FIFO would block indefinitely
        if raw_image.is_symlink() and not raw_image.exists():
            raise UnreadableImageError(f"a broken link to {raw_image.readlink()}")
        raise UnreadableImageError("not a regular file" if raw_image.exists() else "no such file")
    try:
        image = Image.open(io.BytesIO(raw_image) if isinstance(raw_image, bytes) else raw_image, formats=FORMATS)
    except Image.DecompressionBombError:
        raise size_error from None
    except Image.UnidentifiedImageError:
        byte_count = len(raw_image) if isinstance(raw_image, bytes) else raw_image.stat().st_size
        raise UnreadableImageError("not an image in a known format" if byte_count else "an empty file") from None
    except Exception as error:  # decoders raise errors of nearly every type
        raise UnreadableImageError(format_error_line(error)) from error
    if image.width * image.height > MAX_PIXEL_COUNT:
        image.close()
        raise size_error
    return image


def diagnose_image_file(path: Path) -> str | None:
    """Return the reason why `path` is unreadable, or None if it has a valid image header."""
    try:
        with warnings.catch_warnings(action="ignore"), open_image(path):
            return None
    except UnreadableImageError as error:
        return str(error)
