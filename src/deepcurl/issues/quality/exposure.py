"""Measure overexposure, which a white background or the paper of a drawing must not count as."""

import numpy as np

from deepcurl.issues.quality.content import Content

CLIPPING_LEVEL = 248
MIN_CLIPPED_GRAY = 171  # a darker pixel with a saturated channel is a vivid color, such as pure red or yellow
DARKNESS_WEIGHT_BY_CLIPPED_FRACTION = ((0.1, 0.6), (1, 0.5))  # a light image that clips little has lost no detail
SUBJECT_DARKNESS_WEIGHT = 0.35
MIN_SUBJECT_FRACTION = 0.03  # added to the subject's area, so that a few dark specks are no subject
BACKGROUND_TOLERANCE = 16  # gray levels
MIN_BACKGROUND_FRACTION_BY_SIZE = ((32, 128), (0.55, 0.7))  # of the perimeter, which a small image's subject touches


def compute_darkness(content: Content) -> np.ndarray:
    """Return the weighted mean distance from white (N,) of the content, or of its subject if that is higher.

    The subject is the pixels that are not white.
    """
    darkness = 255 - content.gray
    # A 3 × 3 dilation, since the strokes of text and drawings are thin.
    darkness[:, 1:-1] = np.maximum(np.maximum(darkness[:, :-2], darkness[:, 2:]), darkness[:, 1:-1])
    darkness[..., 1:-1] = np.maximum(np.maximum(darkness[..., :-2], darkness[..., 2:]), darkness[..., 1:-1])
    darkness *= content.mask
    sums, pixel_counts = darkness.sum((1, 2), np.uint32), content.mask.sum((1, 2))
    clipped_fractions = (content.mask & (content.gray >= CLIPPING_LEVEL)).sum((1, 2)) / pixel_counts
    content_darkness = np.interp(clipped_fractions, *DARKNESS_WEIGHT_BY_CLIPPED_FRACTION) * sums / pixel_counts
    subject_counts = (darkness > BACKGROUND_TOLERANCE).sum((1, 2)) + MIN_SUBJECT_FRACTION * pixel_counts
    return np.asarray(np.maximum(content_darkness, SUBJECT_DARKNESS_WEIGHT * sums / subject_counts))


def _find_background(gray: np.ndarray) -> np.ndarray:
    """Return a mask of the pixels of `gray` (N, S, S) that have the color of most of the perimeter, if there is one."""
    perimeter = np.hstack([gray[:, 0], gray[:, -1], gray[..., 0], gray[..., -1]]).astype(np.int16)
    colors = np.sort(perimeter)[:, perimeter.shape[1] // 2, None]
    min_fraction = np.interp(gray.shape[1], *MIN_BACKGROUND_FRACTION_BY_SIZE)
    has_background = (np.abs(perimeter - colors) <= BACKGROUND_TOLERANCE).mean(1) >= min_fraction
    return np.asarray(has_background[:, None, None] & (np.abs(gray - colors[..., None]) <= BACKGROUND_TOLERANCE))


def compute_unclipped_fraction(content: Content, gray: np.ndarray, brightest_channel: np.ndarray) -> np.ndarray:
    """Return the fraction (N,) of pixels with no saturated channel, excluding a color that surrounds the subject.

    `gray` and `brightest_channel` (N, S, S) are of the whole images, including their borders.
    """
    foreground_mask = content.mask & ~(_find_background(gray) | _find_background(content.gray))
    is_unclipped = (brightest_channel < CLIPPING_LEVEL) | (gray < MIN_CLIPPED_GRAY)
    return np.asarray(((foreground_mask & is_unclipped).sum((1, 2)) + 1) / (foreground_mask.sum((1, 2)) + 1))
