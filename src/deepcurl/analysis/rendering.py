"""HTML for notebooks and the comparison page. Every value in a template is escaped."""

import base64
import io
from functools import cache
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from deepcurl.report import formatting
from deepcurl.report.thumbnails import JPEG_QUALITY, to_pil_image

MAX_IMAGE_SIZE = 160
MAX_LOSSLESS_SIZE = 48


def encode_image_url(pixels: np.ndarray) -> str:
    """Return a data URL of uint8 `pixels` (S, S, 1 or 3), at most `MAX_IMAGE_SIZE` pixels wide."""
    image, buffer = to_pil_image(np.asarray(pixels)), io.BytesIO()
    image.thumbnail((MAX_IMAGE_SIZE, MAX_IMAGE_SIZE))
    image_format = "png" if image.width <= MAX_LOSSLESS_SIZE else "jpeg"
    image.save(buffer, image_format, quality=JPEG_QUALITY)
    return f"data:image/{image_format};base64,{base64.b64encode(buffer.getvalue()).decode()}"


@cache
def _create_environment() -> Environment:
    loader = PackageLoader("deepcurl.analysis", "templates")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.filters.update(
        encode_image_url=encode_image_url,
        format_decimal=formatting.format_decimal,
        format_integer=formatting.format_integer,
        format_percent=formatting.format_percent,
        get_image_rendering=lambda pixels: "pixelated" if len(pixels) <= MAX_LOSSLESS_SIZE else "auto",
    )
    return environment


def render_template(name: str, /, **context: Any) -> str:
    """Render the file `name` of `templates/` with the variables in `context`."""
    return _create_environment().get_template(name).render(context)
