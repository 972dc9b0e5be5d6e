"""Find the content of images inside uniform borders: padding, letterbox bars, frames and plain backgrounds."""

import numpy as np

BORDER_TOLERANCE = 8  # gray levels by which a border's pixel may differ from its color, for JPEG artifacts and noise
MAX_BORDER_COUNT = 3  # nested borders of different colors
TRANSITION_WIDTH = 2  # pixels over which resampling blends a border with what it encloses
MIN_EDGE_FRACTION_BY_SIZE = ((32, 128), (0.88, 0.6))
"""The fraction of a picture's side that must differ from the border. In a small image, many outlines are straight."""
MIN_PICTURE_FRACTION = 0.15  # of the image's height; a smaller rectangle, such as a caption, is not a framed picture


def build_interval_mask(intervals: np.ndarray, length: int) -> np.ndarray:
    """Return a mask (N, length) of the indices from start to stop, exclusive, of each of `intervals` (N, 2)."""
    indices = np.arange(length)
    return (indices >= intervals[:, :1]) & (indices < intervals[:, 1:])


def shrink_intervals(intervals: np.ndarray, margin: int, length: int) -> np.ndarray:
    """Move the ends of `intervals` (N, 2) inward by `margin`, except those at 0 or `length`. None becomes empty."""
    margins = np.minimum(margin, (np.diff(intervals) - 1) // 2)
    return np.asarray(intervals + margins * np.where(intervals == (0, length), 0, (1, -1)))


def _trim_rows(gray: np.ndarray, row_intervals: np.ndarray, column_intervals: np.ndarray) -> np.ndarray:
    """Return `row_intervals` (N, 2) without the run of rows of a single color at each end."""
    height, width = gray.shape[1:]
    column_mask = build_interval_mask(shrink_intervals(column_intervals, TRANSITION_WIDTH, width), width)
    column_bits = column_mask[:, None] * np.uint8(255)
    minima, maxima = (gray | ~column_bits).min(2).astype(np.int16), (gray & column_bits).max(2).astype(np.int16)
    inner_intervals = shrink_intervals(row_intervals, TRANSITION_WIDTH, height)
    row_mask = build_interval_mask(inner_intervals, height)
    trimmed_intervals = row_intervals.copy()
    for end, outer_rows in enumerate((inner_intervals - (0, 1)).T):
        colors = np.take_along_axis(minima + maxima, outer_rows[:, None], 1) / 2
        is_content = row_mask & (np.maximum(maxima - colors, colors - minima) > BORDER_TOLERANCE)
        bounds = height - is_content[:, ::-1].argmax(1) if end else is_content.argmax(1)
        has_border = is_content.any(1) & (bounds != inner_intervals[:, end])
        trimmed_intervals[has_border, end] = bounds[has_border]
    # Two uniform halves are each other's border, and would leave nothing.
    return np.where(np.diff(trimmed_intervals) > 0, trimmed_intervals, row_intervals)


def _require_straight_edges(
    gray: np.ndarray, row_intervals: np.ndarray, trimmed_rows: np.ndarray, trimmed_columns: np.ndarray
) -> np.ndarray:
    """Return the ends of `trimmed_rows` (N, 2) that lie on a straight edge, and otherwise those of `row_intervals`."""
    height, width = gray.shape[1:]
    indices = np.arange(len(gray))[:, None]
    inner_rows, outer_rows = (np.clip(trimmed_rows + offsets, 0, height - 1) for offsets in ((1, -2), (-1, 0)))
    is_step = np.abs(gray[indices, inner_rows].astype(np.int16) - gray[indices, outer_rows]) > BORDER_TOLERANCE
    step_counts = (is_step & build_interval_mask(trimmed_columns, width)[:, None]).sum(2)
    is_large = np.minimum(np.diff(trimmed_rows), np.diff(trimmed_columns)) >= max(8, MIN_PICTURE_FRACTION * height)
    is_edge = is_large & (step_counts >= np.interp(height, *MIN_EDGE_FRACTION_BY_SIZE) * np.diff(trimmed_columns))
    return np.where(is_edge, trimmed_rows, row_intervals)


def find_content_boxes(gray: np.ndarray, keep_background: bool = False) -> np.ndarray:
    """Return (N, 4): the top, bottom, left and right of the content of the uint8 images `gray` (N, H, W).

    `gray[index, top:bottom, left:right]` is never empty, and is the whole image if that has no border or is uniform.
    Its outer `TRANSITION_WIDTH` pixels may be blended with the border. With `keep_background`, a side is trimmed only
    up to a straight edge: a frame or canvas is removed, but not the plain background around an object.
    """
    row_intervals, column_intervals = (np.tile((0, length), (len(gray), 1)) for length in gray.shape[1:])
    indices = np.arange(len(gray))
    for _ in range(MAX_BORDER_COUNT):
        images, rows, columns = gray[indices], row_intervals[indices], column_intervals[indices]
        trimmed_rows = _trim_rows(images, rows, columns)
        trimmed_columns = _trim_rows(images.swapaxes(1, 2), columns, trimmed_rows)
        if keep_background:
            trimmed_rows, trimmed_columns = (
                _require_straight_edges(images, rows, trimmed_rows, trimmed_columns),
                _require_straight_edges(images.swapaxes(1, 2), columns, trimmed_columns, trimmed_rows),
            )
        row_intervals[indices], column_intervals[indices] = trimmed_rows, trimmed_columns
        indices = indices[((trimmed_rows != rows) | (trimmed_columns != columns)).any(1)]
    return np.hstack([row_intervals, column_intervals])
