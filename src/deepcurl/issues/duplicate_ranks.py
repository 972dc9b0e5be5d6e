"""Rank the files of each duplicate group, so that the best one stays."""

import numpy as np

from deepcurl.issues.image_views import CONTENT_VIEW, ImageViews
from deepcurl.issues.resampling import blur_images, convert_to_gray, sample_boxes

MAX_SHARPNESS_SIZE = 96
MIN_RELATIVE_SHARPNESS = 0.8  # a crop or a change of contrast stays above it
PIXELS_PER_CHUNK = 2**20


def _compute_sharpness(images: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return the ratio (R,) of fine to coarse detail in `boxes` of `images`, which is independent of contrast."""
    patches = sample_boxes(convert_to_gray(images), boxes, min(images.shape[1], MAX_SHARPNESS_SIZE), 0.3, boxes)
    fine, coarse = ((patches - blur_images(patches, sigma)).std((1, 2)) for sigma in (1, 4))
    return np.asarray(fine / (coarse + 1e-3))


def compute_file_merits(views: ImageViews, resolutions: np.ndarray, first_rows: np.ndarray) -> np.ndarray:
    """Return a number (N,) that is highest for the best file of each group in `first_rows` (N,).

    It is the resolution of the image's content, given the files' `resolutions` (N,), which account for compression.
    Padding reduces it. A blurred or enlarged copy has less detail than its resolution says, and loses to a sharp one.
    """
    rows = np.flatnonzero(np.bincount(first_rows)[first_rows] > 1)
    boxes, sharpness = views.boxes[:, CONTENT_VIEW], np.ones(len(first_rows), np.float32)
    chunk_size = 1 + PIXELS_PER_CHUNK // views.images.shape[1] ** 2
    for start in range(0, len(rows), chunk_size):
        chunk = rows[start : start + chunk_size]
        sharpness[chunk] = _compute_sharpness(views.images[chunk], boxes[chunk])
    max_sharpness = np.full(len(first_rows), 1e-6, np.float32)
    np.maximum.at(max_sharpness, first_rows, sharpness)
    relative_sharpness = sharpness / max_sharpness[first_rows]
    content_resolutions = resolutions * np.sqrt(boxes[..., 1].prod(1) * views.unpadded_fractions)
    return np.where(relative_sharpness < MIN_RELATIVE_SHARPNESS, relative_sharpness - 1, content_resolutions)


def rank_duplicates(first_rows: np.ndarray, merits: np.ndarray, has_quality_issue: np.ndarray) -> np.ndarray:
    """Return each row's rank (N,) in its group, from 0: rows without a quality issue first, by descending `merits`."""
    order = np.lexsort((-merits, has_quality_issue, first_rows))
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(first_rows[order], first_rows[order])
    return ranks
