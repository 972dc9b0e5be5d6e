"""Generated catalog images: objects on white or plain backgrounds, and one class of line drawings."""

import numpy as np
from PIL import Image, ImageDraw

from benchmarks.detectors.imaging import (
    add_watermark,
    load_font,
    sample_color,
    sample_word,
    simulate_capture,
)

PROFILES = {  # the half-width of the silhouette, from top to bottom
    "bottle": (0.06, 0.06, 0.09, 0.2, 0.21, 0.21, 0.21, 0.2),
    "vase": (0.2, 0.11, 0.16, 0.3, 0.36, 0.32, 0.22, 0.15),
    "box": (0.33, 0.33, 0.33, 0.33, 0.33, 0.33, 0.33, 0.33),
    "lamp": (0.16, 0.25, 0.34, 0.4, 0.04, 0.04, 0.05, 0.22),
    "shirt": (0.2, 0.44, 0.45, 0.27, 0.26, 0.26, 0.27, 0.28),
}
CLASS_NAMES = (*PROFILES, "drawing")
CANVAS_SIZE = 400


def _sample_outline(profile: tuple[float, ...], rng: np.random.Generator) -> list[float]:
    """Return a polygon as x0, y0, x1, y1, ..."""
    half_widths = np.array(profile) * rng.uniform(0.8, 1.1) * rng.normal(1, 0.08, len(profile))
    heights = np.linspace(-0.5, 0.5, len(profile)) * rng.uniform(0.65, 0.92) + rng.normal(0, 0.012, len(profile))
    points = np.r_[half_widths + 1j * heights, (-half_widths + 1j * heights)[::-1]]
    points = points * np.exp(1j * rng.normal(0, 0.08)) * rng.uniform(0.7, 1) + complex(*rng.normal(0.5, 0.02, 2))
    return (np.c_[points.real, points.imag] * CANVAS_SIZE).ravel().tolist()


def _draw_shapes(draw: ImageDraw.ImageDraw, rng: np.random.Generator, count: int, line_width: int | None) -> None:
    """Draw `count` polygons near the center: filled, or as black outlines of `line_width`."""
    for _ in range(count):
        circle = (*rng.normal(CANVAS_SIZE / 2, 42, 2).tolist(), rng.uniform(10, 42))
        side_count, rotation = int(rng.choice([3, 4, 5, 24])), rng.uniform(0, 360)
        if line_width is None:
            draw.regular_polygon(circle, side_count, rotation, sample_color(rng))
        else:
            draw.regular_polygon(circle, side_count, rotation, outline="black", width=line_width)


def _render_surface(rng: np.random.Generator) -> Image.Image:
    """Return a colored surface with a pattern and a print."""
    surface = Image.new("RGB", (CANVAS_SIZE, CANVAS_SIZE), sample_color(rng, 10, 235))
    draw, color, period = ImageDraw.Draw(surface), sample_color(rng), int(rng.integers(18, 60))
    pattern, slant = rng.choice(["plain", "stripes", "dots", "checks"]), int(rng.integers(-200, 200))
    for offset in range(-200, CANVAS_SIZE + 200, period):
        if pattern in ("stripes", "checks"):
            draw.line((0, offset, CANVAS_SIZE, offset + slant), color, period // 4)
        if pattern == "checks":
            draw.line((offset, 0, offset - slant, CANVAS_SIZE), color, period // 4)
        if pattern == "dots":
            for left in range(0, CANVAS_SIZE, period):
                draw.circle((left, offset), period / 5, color)
    _draw_shapes(draw, rng, int(rng.integers(2, 6)), None)
    font = load_font(int(rng.integers(16, 34)))
    draw.text((CANVAS_SIZE / 2, rng.uniform(130, 290)), sample_word(rng).upper(), sample_color(rng), font, "mm")
    return surface


def generate_image(label: int, rng: np.random.Generator) -> Image.Image:
    is_drawing = CLASS_NAMES[label] == "drawing"
    is_white = is_drawing or rng.random() < 0.65
    background = (255, 255, 255) if is_white else sample_color(rng, 195, 245)
    image = Image.new("RGB", (CANVAS_SIZE, CANVAS_SIZE), background)
    outline = _sample_outline(list(PROFILES.values())[rng.integers(len(PROFILES)) if is_drawing else label], rng)
    if is_drawing:
        draw, line_width = ImageDraw.Draw(image), int(rng.integers(1, 5))
        draw.line(outline + outline[:2], "black", line_width)
        _draw_shapes(draw, rng, int(rng.integers(3, 9)), line_width)
    else:
        mask = Image.new("L", image.size)
        ImageDraw.Draw(mask).polygon(outline, 255)
        image.paste(_render_surface(rng), mask=mask)
    side = int(rng.integers(200, 321))
    image = image.resize((side, side))
    if not is_drawing:
        lit_image = simulate_capture(image, rng, 0.15 if is_white else 0.05, rng.uniform(0.5, 3))
        image = Image.composite(lit_image, image, mask.resize(image.size)) if is_white else lit_image
    width, height = (round(side * scale) for scale in ((1, 1), (1, 1), (0.85, 1), (1, 0.9))[rng.integers(4)])
    left, top = (side - width) // 2, (side - height) // 2
    image = image.crop((left, top, left + width, top + height))
    return add_watermark(image, "shopmart", 70) if rng.random() < 0.25 else image
