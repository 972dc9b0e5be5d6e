"""Thumbnails, packed into sprites within a byte budget."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

MAX_THUMBNAIL_SIZE = 96
MAX_LOSSLESS_SIZE = 16
SPRITE_COLUMNS = 8  # a sprite has as many rows
JPEG_QUALITY = 78


@dataclass
class Thumbnails:
    sprites: list[bytes]
    image_format: str  # "png" or "jpeg"
    size: int  # of one thumbnail, in pixels
    slots: np.ndarray  # each image's 1-based index across the sprites; 0 if it has no thumbnail
    column_count: int = SPRITE_COLUMNS


def to_pil_image(pixels: np.ndarray) -> Image.Image:
    """Convert uint8 `pixels` (H, W, 1 or 3)."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def tile_images(images: Sequence[np.ndarray] | np.ndarray, column_count: int, row_count: int) -> Image.Image:
    """Paste the square `images` into a grid in row-major order, each at most `MAX_THUMBNAIL_SIZE` wide."""
    size = min(images[0].shape[0], MAX_THUMBNAIL_SIZE)
    is_gray = all(pixels.shape[2] == 1 for pixels in images)
    grid = Image.new("L" if is_gray else "RGB", (column_count * size, row_count * size))
    for index, pixels in enumerate(images):
        row, column = divmod(index, column_count)
        grid.paste(to_pil_image(pixels).resize((size, size)), (column * size, row * size))
    return grid


def build_thumbnails(
    get_pixels: Callable[[int], np.ndarray], image_count: int, indices: np.ndarray, max_bytes: int
) -> Thumbnails:
    """Encode sprites of the images `indices`, in that order, until the next sprite would exceed `max_bytes`.

    `get_pixels` returns the square image at an index below `image_count`.
    """
    image_size = len(get_pixels(0))
    image_format = "png" if image_size <= MAX_LOSSLESS_SIZE else "jpeg"
    thumbnails = Thumbnails([], image_format, min(image_size, MAX_THUMBNAIL_SIZE), np.zeros(image_count, int))
    total_bytes = 0
    for start in range(0, len(indices), SPRITE_COLUMNS**2):
        sprite_indices = indices[start : start + SPRITE_COLUMNS**2]
        sprite = tile_images(list(map(get_pixels, sprite_indices)), SPRITE_COLUMNS, SPRITE_COLUMNS)
        buffer = io.BytesIO()
        # Chroma subsampling would bleed colors between adjacent thumbnails.
        sprite.save(buffer, image_format, quality=JPEG_QUALITY, subsampling=0, optimize=image_format == "jpeg")
        total_bytes += buffer.tell()
        if total_bytes > max_bytes:
            break
        thumbnails.sprites.append(buffer.getvalue())
        thumbnails.slots[sprite_indices] = start + 1 + np.arange(len(sprite_indices))
    return thumbnails
