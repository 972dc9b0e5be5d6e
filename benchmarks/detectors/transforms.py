"""The transforms that make duplicates, low-quality images and distractors.

`strength` is 0 (mild), 1 or 2 (extreme). Thumbnails get milder resizing and cropping, which would otherwise be defects.
"""

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps, ImageStat
from scipy import ndimage

from benchmarks.detectors.imaging import (
    add_timestamp,
    add_watermark,
    convert_to_image,
    decode_image,
    encode_image,
    paste_on_canvas,
    sample_color,
)

STRENGTHS = (0, 1, 2)
DUPLICATE_KINDS = (
    "resized",
    "recompressed",
    "cropped",
    "brightness",
    "contrast",
    "mirrored",
    "flipped",
    "rotated",
    "padded",
    "watermarked",
    "mirrored+cropped",
    "rotated+resized+recompressed",
    "cropped+brightness+recompressed",
)
DEFECT_KINDS = (
    "blur",
    "heavy_blur",
    "motion_blur",
    "upscaled",
    "dark",
    "overexposed",
    "blank",
    "low_contrast",
    "noise",
)
DEFECT_CONTEXTS = ("plain", "timestamp", "border", "jpeg")
DISTRACTOR_KINDS = ("black_canvas", "watermark", "white_canvas", "frame", "timestamp")


def _is_thumbnail(image: Image.Image) -> bool:
    return min(image.size) < 64


def _add_border(image: Image.Image, strength: int, rng: np.random.Generator) -> Image.Image:
    scale = ((1.15, 1.2, 1.3) if _is_thumbnail(image) else (1.1, 1.3, 1.6))[strength]
    scales = ((scale, scale), (1, scale), (scale, 1))[rng.integers(3)]
    return paste_on_canvas(image, str(rng.choice(["black", "white", "gray"])), scales)


def make_duplicate(image: Image.Image, kind: str, strength: int, rng: np.random.Generator) -> Image.Image:
    """Return a copy of normal quality. `kind` is one of `DUPLICATE_KINDS`."""
    first_kind, _, other_kinds = kind.partition("+")
    if other_kinds:
        return make_duplicate(make_duplicate(image, first_kind, strength, rng), other_kinds, strength, rng)
    is_thumbnail = _is_thumbnail(image)
    match kind:
        case "resized":
            return ImageOps.scale(image, ((2, 1.5, 0.88) if is_thumbnail else (0.85, 0.67, 0.5))[strength])
        case "recompressed":
            return decode_image(encode_image(image, ((90, 75, 60) if is_thumbnail else (70, 45, 25))[strength]))
        case "cropped":
            fraction = ((0.96, 0.92, 0.87) if is_thumbnail else (0.95, 0.85, 0.75))[strength]
            left, top = rng.uniform(0, 1 - fraction, 2) * image.size
            return image.crop((left, top, left + fraction * image.width, top + fraction * image.height))
        case "brightness":
            is_light = ImageStat.Stat(image.convert("L")).mean[0] > 140  # a higher gain would overexpose it
            return ImageEnhance.Brightness(image).enhance((1.1, 1.2, 1.35)[strength] ** (-1 if is_light else 1))
        case "contrast":
            return ImageEnhance.Contrast(image).enhance((1.1, 1.2, 1.35)[strength] ** int(rng.choice([-1, 1])))
        case "mirrored":
            return ImageOps.mirror(image)
        case "flipped":
            return ImageOps.flip(image)
        case "rotated":
            return image.rotate(90 * (strength + 1), expand=True)
        case "padded":
            return _add_border(image, strength, rng)
        case "watermarked":
            return add_watermark(image, "COPY", (80, 130, 200)[strength])
    raise ValueError(f"unknown duplicate kind {kind!r}")


def _apply_motion_blur(pixels: np.ndarray, length: float, angle: float) -> np.ndarray:
    offsets = np.linspace(-length / 2, length / 2, round(length) + 1)[:, None] * (np.sin(angle), np.cos(angle))
    radius = int(length / 2) + 1
    kernel = np.zeros((2 * radius + 1, 2 * radius + 1))
    np.add.at(kernel, tuple((np.round(offsets).astype(int) + radius).T), 1 / len(offsets))
    return ndimage.convolve(pixels, kernel, mode="reflect", axes=(0, 1))


def make_defect(image: Image.Image, kind: str, strength: int, rng: np.random.Generator) -> Image.Image:
    """Return a low-quality version of `image`. `kind` is one of `DEFECT_KINDS`."""
    side, pixels = min(image.size), np.asarray(image, np.float32)
    match kind:
        case "blur":
            return image.filter(ImageFilter.GaussianBlur(max(side / (80, 60, 40)[strength], (1.2, 1.5, 1.8)[strength])))
        case "heavy_blur":
            return image.filter(ImageFilter.GaussianBlur(max(side / (25, 16, 8)[strength], (2.2, 3, 4)[strength])))
        case "motion_blur":
            length = max(side / (16, 10, 6)[strength], (6, 8, 11)[strength])
            return convert_to_image(_apply_motion_blur(pixels, length, rng.uniform(0, np.pi)))
        case "upscaled":
            small_side = min((36, 24, 14)[strength], side / (3, 4, 5)[strength])
            resampling = (Image.Resampling.BILINEAR, Image.Resampling.BICUBIC)[rng.integers(2)]
            return ImageOps.scale(image, small_side / side).resize(image.size, resampling)
        case "dark":
            return convert_to_image(pixels * (0.16, 0.09, 0.04)[strength])
        case "overexposed":  # the offset is lens flare; dark images need a higher gain to saturate
            gain = (3, 4.5, 6)[strength] * max(1, 128 / (20 + pixels[pixels > 8].mean()))
            return convert_to_image((pixels + 20) * gain)
        case "blank":
            color = ((0, 0, 0), (255, 255, 255), sample_color(rng))[rng.integers(3)]
            blank_pixels = np.asarray(Image.new("RGB", image.size, color).convert(image.mode))
            return convert_to_image(blank_pixels + rng.normal(0, strength, pixels.shape))
        case "low_contrast":
            return ImageEnhance.Contrast(image).enhance((0.14, 0.09, 0.05)[strength])
        case "noise":
            return convert_to_image(pixels + rng.normal(0, (35, 55, 80)[strength], pixels.shape))
    raise ValueError(f"unknown defect kind {kind!r}")


def add_defect_context(image: Image.Image, context: str, rng: np.random.Generator) -> Image.Image:
    """Add what may hide a defect from a detector. `context` is one of `DEFECT_CONTEXTS`."""
    match context:
        case "timestamp":
            return add_timestamp(image, rng)
        case "border":
            return _add_border(image, int(rng.choice(STRENGTHS)), rng)
        case "jpeg":
            return decode_image(encode_image(image, int(rng.integers(30, 76))))
    return image


def make_distractor(image: Image.Image, kind: str, strength: int, rng: np.random.Generator) -> Image.Image:
    """Add an element that different images share, and that is no issue. `kind` is one of `DISTRACTOR_KINDS`."""
    match kind:
        case "black_canvas" | "white_canvas":
            scale = ((1.15, 1.3, 1.5) if _is_thumbnail(image) else (1.4, 2, 3.2))[strength]
            canvas = paste_on_canvas(image, kind.removesuffix("_canvas"), (scale, scale))
            return ImageOps.contain(canvas, (640, 640)) if max(canvas.size) > 640 else canvas
        case "frame":
            canvas = paste_on_canvas(image, "tan", ((1.2, 1.3, 1.5)[strength],) * 2)
            line_width = max(1, (canvas.width - image.width) // 6)
            ImageDraw.Draw(canvas).rectangle((0, 0, canvas.width - 1, canvas.height - 1), None, "maroon", line_width)
            return canvas
        case "watermark":
            return add_watermark(image, opacity=(100, 160, 220)[strength])
        case "timestamp":
            return add_timestamp(image, rng)
    raise ValueError(f"unknown distractor kind {kind!r}")
