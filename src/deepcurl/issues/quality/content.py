"""Select the pixels on which quality is judged: those inside frames and outside text overlays."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from deepcurl.issues.borders import (
    BORDER_TOLERANCE,
    TRANSITION_WIDTH,
    build_interval_mask,
    find_content_boxes,
    shrink_intervals,
)

MAX_THUMBNAIL_SIZE = 48  # up to this size, one pixel is dropped next to a border instead of `TRANSITION_WIDTH`
MAX_OVERLAY_COUNT = 2
OVERLAY_HEIGHT_FRACTION = 0.16
MIN_OVERLAY_HEIGHT = 8
MIN_OVERLAY_DETAIL_RATIO = 6  # of an overlay's rows to the other rows
MIN_SIZE_FOR_CENTRAL_OVERLAY = 64  # in a smaller image, the subject itself may fit into an overlay's height
MIN_CENTRAL_OVERLAY_WIDTH_FRACTION = 0.2


class Content(NamedTuple):
    gray: np.ndarray  # (N, S, S) uint8, with the outermost pixels of the content repeated over the borders
    mask: np.ndarray  # (N, S, S), never empty


def _repeat_edges(gray: np.ndarray, row_intervals: np.ndarray, column_intervals: np.ndarray) -> np.ndarray:
    """Replace each pixel outside the intervals by the nearest one inside, so that filters see no border."""
    for intervals in (column_intervals, row_intervals):
        indices = np.clip(np.arange(gray.shape[1]), intervals[:, :1], intervals[:, 1:] - 1)
        gray = gray.swapaxes(1, 2)[np.arange(len(gray))[:, None], indices]
    return gray


def _find_overlay_rows(gray: np.ndarray, row_mask: np.ndarray) -> np.ndarray:
    """Return a mask (N, S) of horizontal bands, such as timestamps, with far more detail than the other rows."""
    size = gray.shape[1]
    height = max(MIN_OVERLAY_HEIGHT, round(OVERLAY_HEIGHT_FRACTION * size))
    overlay_mask = np.zeros_like(row_mask)
    if size < 3 * height:
        return overlay_mask
    detail = np.square(np.diff(gray.astype(np.float32), 2, axis=2)) * row_mask[..., None]
    row_detail, starts = detail.sum(2), np.arange(size - height + 1)
    is_peripheral = (starts + height <= size / 3) | (starts >= 2 * size / 3)
    is_plain = 2 * (row_mask & (np.ptp(gray, 2) <= BORDER_TOLERANCE)).sum(1) > row_mask.sum(1)
    remaining_mask, candidates = row_mask.copy(), []
    for index in range(MAX_OVERLAY_COUNT):
        band_detail = sliding_window_view(row_detail * remaining_mask, height, 1).mean(2)
        band_detail *= is_peripheral | (index == 0 and size >= MIN_SIZE_FOR_CENTRAL_OVERLAY)
        start = band_detail.argmax(1)
        band_mask = build_interval_mask(np.stack([start, start + height], 1), size)
        column_detail = (band_mask[:, None].astype(np.float32) @ detail)[:, 0]
        effective_width = np.square(column_detail.sum(1)) / (np.square(column_detail).sum(1) + 1)
        # In the middle of an image, narrow detail or detail on a plain background is the subject.
        is_eligible = is_peripheral[start] | (~is_plain & (effective_width > MIN_CENTRAL_OVERLAY_WIDTH_FRACTION * size))
        candidates.append((band_mask, band_detail.max(1) * is_eligible))
        remaining_mask &= ~(band_mask & is_eligible[:, None])
    remaining_counts = remaining_mask.sum(1)
    remaining_detail = (row_detail * remaining_mask).sum(1) / np.maximum(remaining_counts, 1)
    for band_mask, mean_detail in candidates:
        is_overlay = (mean_detail > MIN_OVERLAY_DETAIL_RATIO * remaining_detail) & (remaining_counts >= height)
        overlay_mask |= band_mask & is_overlay[:, None]
    return overlay_mask


def select_content(gray: np.ndarray) -> Content:
    """Return the content of the uint8 images `gray` (N, S, S). A plain background is part of the content."""
    size = gray.shape[1]
    boxes = find_content_boxes(gray, keep_background=True)
    margin = 1 if size <= MAX_THUMBNAIL_SIZE else TRANSITION_WIDTH
    row_intervals, column_intervals = (shrink_intervals(intervals, margin, size) for intervals in np.hsplit(boxes, 2))
    gray = _repeat_edges(gray, row_intervals, column_intervals)
    row_mask = build_interval_mask(row_intervals, size)
    row_mask &= ~_find_overlay_rows(gray, row_mask)
    return Content(gray, row_mask[..., None] & build_interval_mask(column_intervals, size)[:, None])
