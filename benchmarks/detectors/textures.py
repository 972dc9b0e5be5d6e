"""Generated textures. Each is warped and lit by its own random fields, so no two have the same content."""

import numpy as np
from PIL import Image, ImageOps

from benchmarks.detectors.imaging import convert_to_image, sample_color, sample_smooth_field, simulate_capture

CLASS_NAMES = ("wood", "marble", "woven", "brick", "spotted", "granite")


def generate_image(label: int, rng: np.random.Generator) -> Image.Image:
    size = (int(rng.integers(180, 281)), int(rng.integers(180, 241)))

    def sample_field(grid_side: int) -> np.ndarray:
        return sample_smooth_field(rng, size, (grid_side, grid_side))

    class_name = CLASS_NAMES[label]
    y, x = np.ogrid[: size[1], : size[0]]
    y, x = y.astype(np.float32), x.astype(np.float32)
    angle, period = rng.normal(0, 0.1) if class_name == "brick" else rng.uniform(0, np.pi), rng.uniform(9, 26)
    cosine, sine = float(np.cos(angle)) / period, float(np.sin(angle)) / period
    u = x * cosine + y * sine + 0.12 * sample_field(4) + rng.random()
    v = y * cosine - x * sine + 0.12 * sample_field(4) + rng.random()
    if class_name == "wood":
        values = (u + 0.8 * sample_field(3) + 0.1 * sample_field(14)) % 1
    elif class_name == "marble":
        turbulence = sample_field(4) + 0.4 * sample_field(10) + 0.15 * sample_field(30) + 0.06 * sample_field(80)
        values = np.sqrt(np.abs(np.sin(0.5 * u + turbulence)))
    elif class_name == "woven":
        is_warp = (np.floor(u) + np.floor(v)) % 2 == 0
        values = np.abs(np.sin(np.pi * np.where(is_warp, u, v))) * np.where(is_warp, 1, rng.uniform(0.5, 0.9))
    elif class_name == "brick":
        row_indices = np.floor(v).astype(int)
        column_positions = u / 2.3 + row_indices / 2
        shades = rng.uniform(0, 0.65, (64, 64))[row_indices % 64, np.floor(column_positions).astype(int) % 64]
        mortar = np.clip(2 - np.minimum(v % 1, 2.3 * (column_positions % 1)) * 10, 0, 1)
        values = np.maximum(shades, mortar)
    elif class_name == "spotted":
        values = np.clip(0.5 + rng.uniform(2, 6) * (sample_field(int(rng.integers(10, 30))) - rng.random()), 0, 1)
    else:
        values = 0.5 + 0.17 * sample_field(int(rng.integers(50, 100))) + 0.12 * sample_field(25)
    values = values + 0.07 * sample_field(7) + rng.uniform(0.02, 0.06) * sample_field(110)
    image = ImageOps.colorize(convert_to_image(255 * values), sample_color(rng, 10, 110), sample_color(rng, 135, 250))
    return simulate_capture(image, rng, 0.08, rng.uniform(0.5, 3))
