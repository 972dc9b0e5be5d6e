"""Synthetic images for calibrating the activation ranges of a quantized model.

Calibrating on the user's images would make an embedding depend on the dataset that the model was first used with.
"""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from deepcurl.utils.hashing import create_rng

CANVAS_SIZE = 256
PALETTE_SIZE = 12


def generate_calibration_images(count: int, size: int) -> np.ndarray:
    """Return deterministic uint8 images (`count`, `size`, `size`, 3).

    They show overlapping shapes at all scales, whose statistics resemble those of photos. Some are grayscale, and some
    show an object on a plain background.
    """
    rng = create_rng("patterns")  # the name seeds the images, and so determines the quantized weights
    images = [_draw_image(index, rng).resize((size, size), Image.Resampling.BICUBIC) for index in range(count)]
    return np.stack([np.asarray(image) for image in images])


def _draw_image(index: int, rng: np.random.Generator) -> Image.Image:
    """Draw random triangles and ellipses. `index` selects the background, margin, saturation and shape count."""
    background = "white" if index % 8 == 3 else "black"
    margin = CANVAS_SIZE / 4 if index % 4 > 1 else 0
    image = Image.new("RGB", (CANVAS_SIZE, CANVAS_SIZE), background)
    draw = ImageDraw.Draw(image)
    brightness = rng.uniform(0, 255, (PALETTE_SIZE, 1))
    palette = np.clip(brightness + rng.normal(0, 15 + 10 * (index % 5), (PALETTE_SIZE, 3)), 0, 255)
    max_radius, shape_count = CANVAS_SIZE / (6 if margin else 1), 40 * (1 + index % 3) ** 2
    for radius in np.geomspace(max_radius, 2, shape_count):
        center = rng.uniform(margin, CANVAS_SIZE - margin, 2)
        corners = center + rng.normal(0, radius, (3, 2))
        color = tuple(map(int, np.asarray(rng.choice(palette))))
        if rng.random() < 0.5:
            draw.polygon(corners.ravel().tolist(), color)
        else:
            draw.ellipse([*corners.min(0), *corners.max(0)], color)
    if index % 4 == 2:
        image = image.convert("L").convert("RGB")
    return image.filter(ImageFilter.GaussianBlur(rng.uniform(0, 1.5)))
