"""Register one image onto another, over flips, right-angle rotations, and a scale and a shift for each axis.

A search on thumbnails initializes Gauss-Newton refinement (Lucas and Kanade 1981). An alignment is a box in each image,
as in `resampling.py`, such that both show the same region. The `inner` image is the one that shows less of the scene.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from deepcurl.issues.resampling import (
    ORIENTATION_COUNT,
    blur_images,
    build_sampler,
    compose_boxes,
    get_pixel_centers,
    orient_images,
    sample_boxes,
)

SEARCH_SIZE = 24  # the side of the thumbnails
TEMPLATE_SIZE = 10
TEMPLATE_FRACTION = 0.8  # of the inner image's side: the central crop that the search locates
SHIFTS_BY_SCALE = {
    1.0: (0, -0.12, 0.12),
    0.88: (0, -0.12, 0.12),
    0.77: (0, -0.11, 0.11, -0.22, 0.22),
    0.67: (0, -0.11, 0.11, -0.22, 0.22, -0.32, 0.32),
    0.58: (0, -0.12, 0.12, -0.24, 0.24, -0.36, 0.36),
}
WINDOWS = np.array([(shift, scale) for scale, shifts in SHIFTS_BY_SCALE.items() for shift in shifts], np.float32)
"""The center and the half extent of the inner image on one axis of the outer one."""
MAX_ASPECT_CHANGE = 1.55  # the ratio of the two scales: a square crop of a 3:2 photo has 1.5
MIN_IMAGE_SIGMA = 0.6  # in pixels of the smaller region: finer detail depends on how a copy was resampled
SIMPLICITY_BONUS = 0.002  # added to the correlation without reorientation, and to that without a crop


class SearchResult(NamedTuple):
    """The best alignment of each of P pairs."""

    correlations: np.ndarray  # (P,)
    orientations: np.ndarray  # (P,) to apply to the inner image
    boxes: np.ndarray  # (P, 2, 2): the position of the oriented inner image in the outer one


@cache
def _get_window_samplers() -> np.ndarray:
    """Return the sampler (TEMPLATE_SIZE, SEARCH_SIZE) of the template's position in each of `WINDOWS`."""
    extents = TEMPLATE_FRACTION * WINDOWS[:, 1:]
    coordinates = WINDOWS[:, :1] + extents * get_pixel_centers(TEMPLATE_SIZE)
    return build_sampler(coordinates, SEARCH_SIZE, np.maximum(1.2 * extents / TEMPLATE_SIZE, 1 / SEARCH_SIZE)[:, 0])


def compute_search_thumbnails(images: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return the `boxes` (P, 2, 2) of `images` (P, S, S) at `SEARCH_SIZE`, without gradients of illumination."""
    thumbnails = sample_boxes(images, boxes, SEARCH_SIZE, 0.4, boxes)
    return np.asarray(thumbnails - blur_images(thumbnails, SEARCH_SIZE / 6))


def search_alignments(inner: np.ndarray, outer: np.ndarray) -> SearchResult:
    """Locate the center of each of `inner` in `outer`. Both are from `compute_search_thumbnails`."""
    pair_count, samplers, window_count = len(inner), _get_window_samplers(), len(WINDOWS)
    template = samplers[0] @ inner @ samplers[0].T
    template -= template.mean((1, 2), keepdims=True)
    template /= np.sqrt(np.square(template).sum((1, 2), keepdims=True)) + 1e-3
    templates = np.stack([orient_images(template, index) for index in range(ORIENTATION_COUNT)], 1)

    # The windows are never built: their sums, norms and products with the templates all factor by axis.
    strips = (samplers.reshape(-1, SEARCH_SIZE) @ outer).reshape(pair_count, window_count, TEMPLATE_SIZE, SEARCH_SIZE)
    sums = samplers.sum(1) @ outer @ samplers.sum(1).T
    strip_grams = (strips.swapaxes(2, 3) @ strips).reshape(-1, SEARCH_SIZE**2)
    squared_norms = strip_grams @ (samplers.swapaxes(1, 2) @ samplers).reshape(window_count, -1).T
    norms = np.sqrt(np.maximum(squared_norms.reshape(sums.shape) - np.square(sums) / TEMPLATE_SIZE**2, 1))
    projections = templates.swapaxes(2, 3).reshape(pair_count, 1, -1, TEMPLATE_SIZE) @ strips
    products = projections.reshape(-1, samplers[0].size) @ samplers.reshape(window_count, -1).T
    correlations = products.reshape(pair_count, window_count, ORIENTATION_COUNT, window_count) / norms[:, :, None]

    aspect_changes = WINDOWS[:, None, 1] / WINDOWS[:, 1]
    correlations *= (np.maximum(aspect_changes, 1 / aspect_changes) <= MAX_ASPECT_CHANGE)[:, None]
    correlations[:, :, 0] += SIMPLICITY_BONUS
    correlations[:, 0, :, 0] += SIMPLICITY_BONUS
    best = correlations.reshape(pair_count, -1).argmax(1)
    y_index, orientations, x_index = np.unravel_index(best, correlations.shape[1:])
    boxes = np.stack([WINDOWS[y_index], WINDOWS[x_index]], 1)
    return SearchResult(correlations[np.arange(pair_count), y_index, orientations, x_index], orientations, boxes)


class Views(NamedTuple):
    """One side of P alignments."""

    images: np.ndarray  # (P, S, S) float32
    boxes: np.ndarray  # (P, 2, 2): the aligned region
    limits: np.ndarray  # (P, 2, 2): the content, outside which no pixel is compared

    def select_pairs(self, indices: np.ndarray) -> "Views":
        return Views(*(values[indices] for values in self))

    def sample_patches(self, size: int, sigma: np.ndarray) -> np.ndarray:
        return sample_boxes(self.images, self.boxes, size, sigma, self.limits)


class Alignment(NamedTuple):
    inner: Views
    outer: Views
    patches: np.ndarray  # (2, P, size, size): the aligned regions of `inner` and `outer`
    sigmas: np.ndarray  # (P, 2): the blur of the patches on each axis, in their pixels


def _clip_to_overlap(inner: Views, outer: Views) -> tuple[Views, Views]:
    """Resize the boxes of both sides to the largest region that is within the limits of both."""
    bounds = [
        (limits[..., :1] + limits[..., 1:] * np.float32([-1, 1]) - boxes[..., :1]) / boxes[..., 1:]
        for _, boxes, limits in (inner, outer)
    ]
    start, stop = np.maximum(*bounds)[..., 0], np.minimum(*bounds)[..., 1]
    overlap = np.stack([(start + stop) / 2, np.maximum((stop - start) / 2, 0.05)], -1)
    inner, outer = (views._replace(boxes=compose_boxes(views.boxes, overlap)) for views in (inner, outer))
    return inner, outer


def _normalize_patches(patches: np.ndarray) -> np.ndarray:
    detail = patches - blur_images(patches, 4)
    return np.asarray(detail / (np.sqrt(np.einsum("ijk,ijk->i", detail, detail))[:, None, None] + 1e-3))


def refine_alignment(inner: Views, outer: Views, size: int, min_sigma: float, step_count: int) -> Alignment:
    """Move the boxes of `outer` by `step_count` Gauss-Newton steps on patches of `size` pixels.

    Both patches are blurred by `min_sigma` of their pixels, or more where that equalizes their resolution. The Jacobian
    is that of the inner patch, and so is computed once. Large residuals are clipped, because overlays cause them.
    """
    inner, outer = _clip_to_overlap(inner, outer)
    pixel_counts = inner.images.shape[1] * np.minimum(inner.boxes, outer.boxes)[..., 1]
    sigmas = np.maximum(min_sigma, MIN_IMAGE_SIGMA * size / pixel_counts)
    inner_patches = inner.sample_patches(size, sigmas)
    target, coordinates = _normalize_patches(inner_patches), get_pixel_centers(size)
    y_gradient, x_gradient = np.gradient(target, 2 / size, axis=(1, 2))
    derivatives = [y_gradient, y_gradient * coordinates[:, None], x_gradient, x_gradient * coordinates, target]
    jacobian = np.stack(derivatives, 1).reshape(len(target), 5, -1)  # the fifth parameter is a contrast gain
    inverse = np.linalg.inv(jacobian @ jacobian.swapaxes(1, 2) + np.float32(0.05) * np.eye(5, dtype=np.float32))
    for _ in range(step_count):
        residuals = (target - _normalize_patches(outer.sample_patches(size, sigmas))).clip(-2 / size, 2 / size)
        steps = (inverse @ (jacobian @ residuals.reshape(len(target), -1, 1)))[:, :4].reshape(-1, 2, 2)
        outer = outer._replace(boxes=compose_boxes(outer.boxes, steps.clip(-0.15, 0.15) + np.float32([0, 1])))
    return Alignment(inner, outer, np.stack([inner_patches, outer.sample_patches(size, sigmas)]), sigmas)
