"""Synthetic images with the multi-scale texture of photos, for the tests of duplicates and image quality."""

from functools import cache

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from benchmarks.detectors.imaging import decode_image, encode_image


@cache
def generate_textured_images():
    """Return uint8 images (120, 48, 48, 3) and their labels. The class determines the tint."""
    rng, labels = np.random.default_rng(0), np.arange(120) % 3
    noise_fields = rng.normal(size=(3, len(labels), 48, 48, 1))
    gray = sum(
        sigma * gaussian_filter(noise, (0, sigma, sigma, 0))
        for sigma, noise in zip((1, 3, 7), noise_fields, strict=True)
    )
    return (110 + 70 * gray + 30 * np.eye(3)[labels, None, None]).clip(0, 255).astype(np.uint8), labels


def apply_transform(image, transform, seed=0):
    """Apply `transform(pillow_image, rng)` to the array `image`, and resize the result to the original size."""
    return np.asarray(transform(Image.fromarray(image), np.random.default_rng(seed)).resize(image.shape[:2]))


def recompress_image(image, rng):
    return decode_image(encode_image(image, int(rng.integers(15, 50))))
