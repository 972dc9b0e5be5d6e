"""Generated scans of pages. Pages share letterheads and templates, and differ in their text."""

from functools import cache

import numpy as np
from PIL import Image, ImageDraw

from benchmarks.detectors.imaging import FONT_NAMES, load_font, sample_color, sample_word, simulate_capture

CLASS_NAMES = ("letter", "invoice", "form", "article", "report")
PAGE_SIZE = (420, 560)
TEMPLATE_COUNT = 4  # per class
VOCABULARY_SIZE = 400


@cache
def _render_word(word_index: int, font_name: str, is_number: bool) -> Image.Image:
    rng = np.random.default_rng(word_index)
    text = f"{rng.lognormal(4, 2):.2f}" if is_number else sample_word(rng)
    font = load_font(11, font_name)
    mask = Image.new("L", (int(font.getlength(text)) + 1, 15))
    ImageDraw.Draw(mask).text((0, 0), text, 255, font)
    return mask


def _draw_line(
    page: Image.Image,
    rng: np.random.Generator,
    font_name: str,
    left: int,
    top: int,
    width: int,
    is_number: bool = False,
) -> None:
    right = left + width
    for word_index in rng.integers(VOCABULARY_SIZE, size=1 if is_number else 20).tolist():
        mask = _render_word(word_index, font_name, is_number)
        if left + mask.width <= right:
            page.paste((20, 20, 30), (left, top), mask)
            left += mask.width + 4


def _draw_paragraphs(
    page: Image.Image, rng: np.random.Generator, font_name: str, left: int, top: int, width: int, bottom: int
) -> None:
    while top < bottom:
        is_last_line = rng.random() < 0.2
        _draw_line(page, rng, font_name, left, top, int(width * rng.uniform(0.2, 0.9)) if is_last_line else width)
        top += 26 if is_last_line else 15


@cache
def _render_template(class_name: str, template_index: int) -> Image.Image:
    """Return the letterhead, with the empty table of an invoice or the empty fields of a form."""
    letterhead_rng = np.random.default_rng(template_index)
    page = Image.new("RGB", PAGE_SIZE, "white")
    draw = ImageDraw.Draw(page)
    color = sample_color(letterhead_rng, 0, 150)
    has_banner = template_index % 2 == 0
    draw.rectangle((20, 18 if has_banner else 70, 400, 72), color)
    ink = "white" if has_banner else color
    draw.regular_polygon((55, 44, 20), 3 + template_index, fill=ink)
    draw.text((90, 30), f"{sample_word(letterhead_rng)} {class_name}".title(), ink, load_font(22))
    _draw_line(page, letterhead_rng, FONT_NAMES[0], 60, 530, 300)
    if class_name == "invoice":
        draw.rectangle((30, 180, 390, 200), (215, 215, 215))
        for top in range(180, 481, 20):
            draw.line((30, top, 390, top), "gray")
        for left in (30, 240, 315, 390):
            draw.line((left, 180, left, 480), "gray")
    elif class_name == "form":
        for top in range(100, 490, 36):
            _draw_line(page, letterhead_rng, FONT_NAMES[4], 30, top + 4, 100)
            draw.rectangle((140, top, 390, top + 24), outline="black")
    return page


def generate_image(label: int, rng: np.random.Generator) -> Image.Image:
    class_name, template_index = CLASS_NAMES[label], int(rng.integers(TEMPLATE_COUNT))
    page, font_name = _render_template(class_name, template_index).copy(), FONT_NAMES[template_index]
    if class_name == "letter":
        _draw_paragraphs(page, rng, font_name, 260, 90, 130, 140)
        _draw_paragraphs(page, rng, font_name, 40, 170, 340, int(rng.integers(280, 480)))
    elif class_name == "invoice":
        _draw_paragraphs(page, rng, font_name, 30, 90, 170, 155)
        for top in range(203, int(rng.integers(270, 480)), 20):
            _draw_line(page, rng, font_name, 35, top, int(rng.integers(70, 200)))
            for left in (245, 320):
                _draw_line(page, rng, font_name, left, top, 68, is_number=True)
    elif class_name == "form":
        for top in range(105, 495, 36):
            _draw_line(page, rng, font_name, int(rng.integers(144, 160)), top, int(rng.integers(30, 230)))
    elif class_name == "article":
        _draw_paragraphs(page, rng, font_name, 28, 90, 175, 505)
        _draw_paragraphs(page, rng, font_name, 217, 90, 175, int(rng.integers(250, 505)))
    else:
        color, bar_count = sample_color(rng, 30, 200), int(rng.integers(4, 12))
        for left in range(50, 360, 320 // bar_count):
            ImageDraw.Draw(page).rectangle((left, int(rng.integers(100, 250)), left + 200 // bar_count, 260), color)
        _draw_paragraphs(page, rng, font_name, 40, 280, 340, int(rng.integers(360, 505)))
    shift = tuple(rng.integers(-6, 7, 2).tolist())
    page = page.convert("L" if rng.random() < 0.6 else "RGB")
    page = page.rotate(rng.normal(0, 0.6), Image.Resampling.BILINEAR, translate=shift, fillcolor="white")
    scale = rng.uniform(0.6, 0.9)
    page = page.resize((round(page.width * scale * rng.uniform(0.95, 1.03)), round(page.height * scale)))
    if rng.random() < 0.3:  # a digital original, with no scanner
        return page
    paper_gain = rng.uniform(0.86, 1)
    return simulate_capture(page.point(lambda value: round(value * paper_gain)), rng, 0.02, rng.uniform(0.5, 3))
