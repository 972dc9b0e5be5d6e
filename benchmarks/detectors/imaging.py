"""Image operations shared by the generated domains and the planted issues."""

import io
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

FONT_NAMES = ("DejaVuSans", "DejaVuSerif", "DejaVuSansMono", "STIXGeneral", "DejaVuSans-Bold")
Color = tuple[int, ...]


@cache
def load_font(size: int, name: str = "DejaVuSans-Bold") -> ImageFont.FreeTypeFont:
    """Load one of `FONT_NAMES`, which Matplotlib ships, so that every machine renders the same images."""
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", f"{name}.ttf"), size)


def encode_image(image: Image.Image, jpeg_quality: int | None = None) -> bytes:
    """Encode `image` as a JPEG, or as a PNG if `jpeg_quality` is None."""
    buffer = io.BytesIO()
    if jpeg_quality is None:
        image.save(buffer, "PNG", compress_level=1)
    else:
        image.save(buffer, "JPEG", quality=jpeg_quality)
    return buffer.getvalue()


def decode_image(encoded: bytes) -> Image.Image:
    return Image.open(io.BytesIO(encoded))


def convert_to_image(pixels: np.ndarray) -> Image.Image:
    """Round and clip `pixels` (H, W) or (H, W, 3) to an 8-bit image."""
    return Image.fromarray(np.clip(pixels + 0.5, 0, 255).astype(np.uint8))


def sample_color(rng: np.random.Generator, low: int = 0, high: int = 256) -> Color:
    return tuple(rng.integers(low, high, 3).tolist())


def sample_word(rng: np.random.Generator) -> str:
    return "".join(rng.choice(list("eeettaaooiinnsshrrdlcumwfgypb"), rng.integers(2, 9)))


def sample_smooth_field(rng: np.random.Generator, size: tuple[int, int], grid_size: tuple[int, int]) -> np.ndarray:
    """Interpolate standard normal values on a grid of `grid_size` to `size`. Both are (width, height)."""
    grid = rng.standard_normal(grid_size[::-1], dtype=np.float32)
    return np.asarray(Image.fromarray(grid).resize(size, Image.Resampling.BICUBIC))


def simulate_capture(image: Image.Image, rng: np.random.Generator, shading: float, noise: float) -> Image.Image:
    """Apply uneven lighting of relative amplitude `shading`, and sensor noise of `noise` gray levels."""
    gain = 1 + shading * sample_smooth_field(rng, image.size, (2, 2))
    offset = noise * rng.standard_normal(gain.shape, dtype=np.float32)
    if image.mode == "RGB":
        gain, offset = gain[..., None], offset[..., None]
    return convert_to_image(np.asarray(image) * gain + offset)


def add_watermark(image: Image.Image, text: str = "STOCKFOTO", opacity: int = 120) -> Image.Image:
    """Blend gray `text` across the center of `image`."""
    mask = Image.new("L", image.size)
    font = load_font(max(4, image.width // 8))
    ImageDraw.Draw(mask).text((image.width / 2, image.height / 2), text, opacity, font, "mm")
    return Image.composite(Image.new(image.mode, image.size, "gray"), image, mask)


def add_timestamp(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Draw a date and time in a corner of `image`, as a camera does."""
    image = image.copy()
    month, day, hour, minute = rng.integers(1, (13, 29, 24, 60))
    text = f"{hour:02}:{minute:02}" if image.width < 64 else f"2025-{month:02}-{day:02} {hour:02}:{minute:02}"
    font = load_font(max(6, round(min(image.size) * rng.uniform(0.045, 0.075))), "DejaVuSansMono")
    is_right, is_bottom = rng.random(2) < (0.5, 0.7)
    position = image.width * (0.97 if is_right else 0.03), image.height * (0.97 if is_bottom else 0.03)
    color = str(rng.choice(["white", "white", "yellow", "orange"]))
    anchor = ("r" if is_right else "l") + ("b" if is_bottom else "t")
    stroke_width = int(image.width >= 64 and rng.random() < 0.5)
    ImageDraw.Draw(image).text(position, text, color, font, anchor, stroke_width=stroke_width, stroke_fill="black")
    return image


def paste_on_canvas(image: Image.Image, color: str, scales: tuple[float, float]) -> Image.Image:
    """Center `image` on a canvas of `color` whose width and height are `scales` times those of `image`."""
    canvas = Image.new(image.mode, (round(image.width * scales[0]), round(image.height * scales[1])), color)
    canvas.paste(image, ((canvas.width - image.width) // 2, (canvas.height - image.height) // 2))
    return canvas
