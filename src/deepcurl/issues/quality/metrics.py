"""Compute the quality metrics of each image. They do not depend on the other images."""

import numpy as np
from PIL import Image

from deepcurl.issues.quality.content import select_content
from deepcurl.issues.quality.exposure import compute_darkness, compute_unclipped_fraction
from deepcurl.issues.quality.noise import estimate_noise
from deepcurl.issues.quality.reductions import compute_quantiles
from deepcurl.issues.quality.sharpness import compute_sharpness
from deepcurl.utils.parallel import map_ordered

METRIC_NAMES = (
    "peak_brightness",  # gray levels, of the brightest channel
    "darkness",  # gray levels below white
    "unclipped_fraction",  # of the foreground
    "contrast",  # gray levels
    "smoothness",  # 1 / (1 + the noise in gray levels)
    "sharpness",
    "directional_sharpness",  # in the most blurred direction
    "coarse_sharpness",  # after downsampling
    "edge_strength",  # gray levels, of the strongest edge after downsampling
)
MAX_IMAGE_SIZE = 160  # larger images are downsampled
MIN_SIZE_FOR_DETAIL = 16  # smaller images get 1 for smoothness and sharpness
PIXELS_PER_CHUNK = 2**19
TAIL_FRACTION = 0.001  # of the pixels at each end of the histogram, which are ignored


def _compute_chunk_metrics(images: np.ndarray) -> np.ndarray:
    if images.shape[1] > MAX_IMAGE_SIZE:
        resized = [Image.fromarray(image.squeeze()).resize((MAX_IMAGE_SIZE, MAX_IMAGE_SIZE)) for image in images]
        images = np.stack([np.atleast_3d(np.asarray(image)) for image in resized])
    channels = np.ascontiguousarray(np.moveaxis(images, 3, 0))
    brightest_channel = channels.max(0)
    gray = ((channels.sum(0, np.uint16) + len(channels) // 2) // len(channels)).astype(np.uint8)
    content = select_content(gray)
    tails = (TAIL_FRACTION, 1 - TAIL_FRACTION)
    gray_low, gray_high = compute_quantiles(content.gray, content.mask, tails)
    channel_low, peak_brightness = compute_quantiles(brightest_channel, content.mask, tails)
    contrast = np.maximum(gray_high - gray_low, peak_brightness - channel_low)
    unclipped_fraction = compute_unclipped_fraction(content, gray, brightest_channel)
    detail_metrics = [np.ones(len(images))] * 5
    if images.shape[1] >= MIN_SIZE_FOR_DETAIL:
        deviations, noise = estimate_noise(channels[len(channels) // 2], content.mask)
        detail_metrics = [1 / (1 + noise), *compute_sharpness(content.gray, content.mask, deviations)]
    metrics = [peak_brightness, compute_darkness(content), unclipped_fraction, contrast, *detail_metrics]
    return np.stack(metrics, 1).astype(np.float32)


def compute_quality_metrics(images: np.ndarray, thread_count: int = 1) -> np.ndarray:
    """Return the `METRIC_NAMES` (N, 9) of uint8 `images` (N, S, S, 1 or 3). They are non-negative, and low is worse."""
    chunk_size = max(1, PIXELS_PER_CHUNK // images.shape[1] ** 2)
    chunks = (images[start : start + chunk_size] for start in range(0, len(images), chunk_size))
    no_metrics = np.empty((0, len(METRIC_NAMES)), np.float32)
    return np.concatenate([no_metrics, *map_ordered(_compute_chunk_metrics, chunks, thread_count)])
