"""What all comparisons of an image share: the box of its content, and its thumbnails."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from deepcurl.issues.alignment import SEARCH_SIZE, compute_search_thumbnails
from deepcurl.issues.borders import BORDER_TOLERANCE, TRANSITION_WIDTH, build_interval_mask, find_content_boxes
from deepcurl.issues.resampling import FULL_BOX, convert_to_gray
from deepcurl.utils.parallel import map_ordered

CONTENT_VIEW, FULL_VIEW = 0, 1
MIN_CONTENT_FRACTION = 0.04  # of the area; less is more likely an overlay on a faint image than its content
MIN_CONTENT_PIXELS = 144  # enlarged on their own, all smaller objects look alike
MIN_STRAIGHT_EDGE_FRACTION = 0.8  # of a side's length
FREQUENCY_COUNT = 12  # on each axis, in `compute_invariant_features`
VALUES_PER_CHUNK = 2**20


def _find_comparison_boxes(gray: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the box (N, 2, 2) in which each of the uint8 images `gray` (N, S, S) is compared, and the fraction (N,) of
    its area that is not padding.

    The straight edge of padding or a frame is excluded, since unrelated images share it. The outline of an object on a
    plain background is content, and gets a margin.
    """
    size, indices = gray.shape[1], np.arange(len(gray))[:, None]
    intervals = find_content_boxes(gray).reshape(-1, 2, 2)
    intervals[np.diff(intervals).prod((1, 2)) < max(MIN_CONTENT_FRACTION * size**2, MIN_CONTENT_PIXELS)] = 0, size
    inward = np.array([1, -1])
    adjusted, unpadded_fractions = intervals.copy(), np.ones(len(gray))
    for axis, lines in enumerate((gray, gray.swapaxes(1, 2))):
        ends = intervals[:, axis] - (0, 1)
        inside, outside = (
            lines[indices, (ends + offset * inward).clip(0, size - 1)].astype(np.int16) for offset in (1, -1)
        )
        mask = build_interval_mask(intervals[:, 1 - axis], size)[:, None]
        edge_fractions = ((np.abs(inside - outside) > BORDER_TOLERANCE) & mask).sum(2) / mask.sum(2)
        margins = np.minimum(min(TRANSITION_WIDTH, size // 24), np.diff(intervals[:, axis]) // 4)
        has_border = intervals[:, axis] != (0, size)
        is_straight = has_border & (edge_fractions >= MIN_STRAIGHT_EDGE_FRACTION)
        adjusted[:, axis] += inward * np.where(is_straight, margins, -TRANSITION_WIDTH)
        unpadded_fractions *= np.diff(np.where(is_straight, intervals[:, axis], (0, size)))[:, 0] / size
    start, stop = np.moveaxis(adjusted.clip(0, size), -1, 0)
    return np.stack([(start + stop) / size - 1, (stop - start) / size], -1).astype(np.float32), unpadded_fractions


@dataclass(frozen=True)
class ImageViews:
    """Two views of each image: `CONTENT_VIEW`, which omits uniform borders, and `FULL_VIEW`."""

    images: np.ndarray  # (N, S, S, channels) uint8
    boxes: np.ndarray  # (N, 2, 2, 2), by view
    thumbnails: np.ndarray  # (N, 2, SEARCH_SIZE, SEARCH_SIZE) float16, by view
    unpadded_fractions: np.ndarray  # (N,) of the area

    @classmethod
    def from_images(cls, images: np.ndarray, thread_count: int = 1) -> Self:
        views = cls(
            images,
            np.tile(FULL_BOX, (len(images), 2, 1, 1)),
            np.empty((len(images), 2, SEARCH_SIZE, SEARCH_SIZE), np.float16),
            np.empty(len(images), np.float32),
        )

        def compute_chunk(rows: np.ndarray) -> None:
            gray = convert_to_gray(images[rows])
            views.boxes[rows, CONTENT_VIEW], views.unpadded_fractions[rows] = _find_comparison_boxes(
                gray.astype(np.uint8)
            )
            for view in (CONTENT_VIEW, FULL_VIEW):
                views.thumbnails[rows, view] = compute_search_thumbnails(gray, views.boxes[rows, view])

        chunks = np.array_split(np.arange(len(images)), min(len(images), 1 + images.size // VALUES_PER_CHUNK))
        list(map_ordered(compute_chunk, chunks, thread_count))
        return views

    def compute_invariant_features(self) -> np.ndarray:
        """Return features (N, D) that no flip, right-angle rotation, padding or change of contrast alters.

        They are the magnitudes of the content's lowest DCT coefficients, of which a flip changes only the signs, made
        symmetric in the two axes.
        """
        basis = np.cos(np.pi * np.outer(np.arange(FREQUENCY_COUNT), np.arange(0.5, SEARCH_SIZE)) / SEARCH_SIZE)
        basis = basis.astype(np.float32)
        magnitudes = np.abs(basis @ self.thumbnails[:, CONTENT_VIEW] @ basis.T)
        magnitudes = np.sqrt(magnitudes / (np.linalg.norm(magnitudes, axis=(1, 2), keepdims=True) + 1e-3))
        transposed = magnitudes.swapaxes(1, 2)
        is_lower = np.tri(FREQUENCY_COUNT, dtype=bool)
        return np.where(is_lower, magnitudes + transposed, np.abs(magnitudes - transposed)).reshape(len(magnitudes), -1)
