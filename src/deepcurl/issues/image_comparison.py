"""Measure whether two images show the same content: align them, and compare their fine detail region by region."""

from typing import NamedTuple

import numpy as np

from deepcurl.issues.alignment import Alignment, Views, refine_alignment, search_alignments
from deepcurl.issues.image_views import CONTENT_VIEW, FULL_VIEW, ImageViews
from deepcurl.issues.resampling import (
    ORIENTATION_COUNT,
    blur_images,
    build_sampler,
    compose_boxes,
    convert_to_gray,
    get_pixel_centers,
    orient_boxes,
    orient_images,
    sample_boxes,
)
from deepcurl.utils.parallel import map_ordered

# Three stages of rising cost. Each rejects the pairs that cannot be duplicates.
MIN_SEARCH_CORRELATION = 0.72
COARSE_SIZE, MIN_COARSE_SIMILARITY = 24, 0.6
FINE_SIZE = 72
MIN_OVERLAP_FRACTION = 0.3  # of the content of each image
MAX_STRETCH = 2.1  # between the scales of the two axes: a 16:9 photo on a square canvas has 1.8
NOISE_FLOOR = 1.3  # in 8-bit levels; weaker detail is attributed to compression
CONFLICT_FLOOR = 4.0  # likewise, for the region that differs most
TYPICAL_CONTRAST = 30.0  # a higher standard deviation raises both floors in proportion, as it does the ringing of JPEG
CONFLICT_WEIGHT = 0.08
MIN_REPLACED_FRACTION = 0.6  # of the weaker detail in a region
REPLACEMENT_WEIGHT = 2.0
# A transform gives unrelated images more ways to match, and so reduces the similarity.
REFRAMING_PENALTY, RECOLORING_PENALTY = 0.02, 0.04
MAX_CHROMA_DIFFERENCE = 0.4  # relative to the chroma of both images
CHROMA_FLOOR = 8.0  # in 8-bit levels
MAX_BRIGHTNESS_RATIO = 1.6
MAX_PAIRS_PER_CHUNK, MAX_PIXELS_PER_CHUNK = 48, 2**21
RECOLORED = ORIENTATION_COUNT
TRANSFORM_BY_ORIENTATION = np.array([0, 1, 2, 3, 4, 5, 5, 7])
"""The two quarter turns are each other's inverse, and so are one transform of an unordered pair."""


class ImageComparison(NamedTuple):
    """Arrays (P,) that describe P pairs of images."""

    similarities: np.ndarray  # 1 for the same pixels, and about 0 for unrelated images
    transforms: np.ndarray  # `RECOLORED`, or else the orientation that aligns the images, which is usually 0


def _compare_detail(alignment: Alignment, replacement_weight: float = 0) -> np.ndarray:
    """Return the similarity (P,) of the aligned patches: the structure term of SSIM (Wang et al. 2004) on their detail.

    Every region that has detail counts equally, so strong edges do not outweigh texture, and flat regions do not count.
    """
    patches, size = alignment.patches, alignment.patches.shape[-1]
    lowpass = build_sampler(get_pixel_centers(size), size, 5 * alignment.sigmas / size)
    contrasts = patches.std((2, 3), keepdims=True) + 1
    first, second = (patches - lowpass[:, 0] @ patches @ lowpass[:, 1].swapaxes(1, 2)) * np.sqrt(
        contrasts[::-1] / contrasts
    )
    products = np.stack([first * first, second * second, first * second])
    first_energy, second_energy, covariance = blur_images(products, 2.0, max(1, size // 3))

    def compute_mismatch(floor: float) -> tuple[np.ndarray, np.ndarray]:
        floor = floor * np.maximum(1, np.sqrt(contrasts.prod(0)) / TYPICAL_CONTRAST)
        energy = np.sqrt((first_energy + floor**2) * (second_energy + floor**2))
        return 1 - (covariance + floor**2) / energy, 1 - floor**2 / energy

    mismatch, weights = (values.sum((1, 2)) + 0.1 for values in compute_mismatch(NOISE_FLOOR))
    worst_mismatch = compute_mismatch(CONFLICT_FLOOR)[0].max((1, 2))
    # An overlay adds detail to one image, and blur removes some. Only other content leaves neither's detail in both.
    min_energy = np.minimum(first_energy, second_energy)
    is_replaced = min_energy - covariance > MIN_REPLACED_FRACTION * (min_energy + NOISE_FLOOR**2)
    distances = (mismatch + replacement_weight * is_replaced.sum((1, 2))) / weights + CONFLICT_WEIGHT * worst_mismatch
    return np.asarray(1 - distances, np.float32)


def _has_plausible_geometry(alignment: Alignment) -> np.ndarray:
    overlaps = [(boxes[..., 1] / limits[..., 1]).prod(1) for _, boxes, limits in (alignment.inner, alignment.outer)]
    scales = alignment.inner.boxes[..., 1] / alignment.outer.boxes[..., 1]
    return np.asarray((np.minimum(*overlaps) >= MIN_OVERLAP_FRACTION) & (scales.max(1) <= MAX_STRETCH * scales.min(1)))


def _detect_recoloring(images: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return a mask (P,) of the pairs in `images` (2, P, S, S, channels) whose `boxes` differ in color."""
    step = 1 + images.shape[2] // 48
    channels = np.moveaxis(images[:, :, step // 2 :: step, step // 2 :: step], -1, 0).astype(np.float32)
    colors = np.array(
        [[sample_boxes(*side, 6, 0.5) for side in zip(channel, boxes, strict=True)] for channel in channels]
    )
    brightness = colors.mean((0, 3, 4), keepdims=True) + 1
    chroma = (colors - colors.mean(0)) * np.sqrt(brightness[:, ::-1] / brightness)
    difference, energy = np.square(chroma[:, 0] - chroma[:, 1]).sum(0), np.square(chroma).sum((0, 1))
    has_other_chroma = difference.mean((1, 2)) > MAX_CHROMA_DIFFERENCE**2 * (energy.mean((1, 2)) + CHROMA_FLOOR**2)
    return np.asarray(has_other_chroma | (brightness.max(1) > MAX_BRIGHTNESS_RATIO * brightness.min(1)).ravel())


def _compare_chunk(sets: tuple[ImageViews, ImageViews], rows: np.ndarray) -> ImageComparison:
    """Compare `rows[0]` of the first of `sets` with `rows[1]` of the second."""
    pair_count, image_size = rows.shape[1], sets[0].images.shape[1]
    result = ImageComparison(np.zeros(pair_count, np.float32), np.zeros(pair_count, int))
    boxes = np.stack([views.boxes[indices] for views, indices in zip(sets, rows, strict=True)])
    thumbnails = np.stack(
        [views.thumbnails[indices] for views, indices in zip(sets, rows, strict=True)], dtype=np.float32
    )

    # An overlay or a crop can change the content's box entirely, so images with borders are also searched whole.
    has_border = (boxes[:, :, CONTENT_VIEW, :, 1] < 0.85).any((0, 2))
    pairs = np.concatenate([np.arange(pair_count), np.flatnonzero(has_border)])
    views = np.where(np.arange(len(pairs)) < pair_count, CONTENT_VIEW, FULL_VIEW)
    search = search_alignments(*(np.concatenate(sides[:, pairs, views]) for sides in (thumbnails, thumbnails[::-1])))
    correlations = search.correlations.reshape(2, -1)
    trials = np.flatnonzero(correlations.max(0) >= MIN_SEARCH_CORRELATION)
    if not len(trials):
        return result
    sides = correlations.argmax(0)[trials]  # that of the inner image
    orientations, positions = (values[sides * len(pairs) + trials] for values in (search.orientations, search.boxes))
    pairs, views = pairs[trials], views[trials]

    images = np.empty((2, len(pairs), image_size, image_size, max(side.images.shape[3] for side in sets)), np.uint8)
    for index, (side, pair, orientation) in enumerate(zip(sides, pairs, orientations, strict=True)):
        images[0, index] = orient_images(sets[side].images[None, rows[side, pair]], orientation)[0]
        images[1, index] = sets[1 - side].images[rows[1 - side, pair]]
    inner_boxes = (orient_boxes(boxes[sides, pairs, view], orientations) for view in (views, CONTENT_VIEW))
    outer_boxes = compose_boxes(boxes[1 - sides, pairs, views], positions), boxes[1 - sides, pairs, CONTENT_VIEW]
    inner, outer = Views(convert_to_gray(images[0]), *inner_boxes), Views(convert_to_gray(images[1]), *outer_boxes)
    coarse = refine_alignment(inner, outer, min(COARSE_SIZE, image_size), 0.8, 3)
    similarities = _compare_detail(coarse) * _has_plausible_geometry(coarse)
    np.maximum.at(result.similarities, pairs, similarities)
    trials = np.flatnonzero(similarities >= np.maximum(result.similarities[pairs], MIN_COARSE_SIMILARITY))
    np.minimum(result.similarities, MIN_COARSE_SIMILARITY, out=result.similarities)
    if not len(trials):
        return result

    inner, outer = coarse.inner.select_pairs(trials), coarse.outer.select_pairs(trials)
    fine = refine_alignment(inner, outer, min(FINE_SIZE, image_size), 0.6, 2)
    is_recolored = _detect_recoloring(images[:, trials], np.stack([fine.inner.boxes, fine.outer.boxes]))
    is_reframed = np.abs(fine.inner.boxes - fine.outer.boxes).max((1, 2)) > 1 / min(FINE_SIZE, image_size)
    similarities = (
        _compare_detail(fine, REPLACEMENT_WEIGHT) - REFRAMING_PENALTY * is_reframed - RECOLORING_PENALTY * is_recolored
    )
    result.similarities[pairs[trials]] = similarities.clip(0, 1)
    result.transforms[pairs[trials]] = np.where(is_recolored, RECOLORED, TRANSFORM_BY_ORIENTATION[orientations[trials]])
    return result


class ImageComparer:
    """Compares images of `queries` with images of `data`, each pair only once."""

    def __init__(self, queries: ImageViews, data: ImageViews, thread_count: int = 1) -> None:
        self.queries, self.data, self.thread_count = queries, data, thread_count
        self._result_by_key: dict[int, tuple[float, int]] = {}

    def compare_rows(self, query_rows: np.ndarray, data_rows: np.ndarray) -> ImageComparison:
        """Compare the images `query_rows` (P,) with the images `data_rows` (P,), pair by pair."""
        rows, shape = np.stack([query_rows, data_rows]), (len(self.queries.images), len(self.data.images))
        keys = np.ravel_multi_index(tuple(np.sort(rows, 0) if self.queries is self.data else rows), shape).tolist()
        new_keys = sorted(set(keys).difference(self._result_by_key))
        chunk_size = min(MAX_PAIRS_PER_CHUNK, 1 + MAX_PIXELS_PER_CHUNK // self.data.images.shape[1] ** 2)
        chunks = [new_keys[start : start + chunk_size] for start in range(0, len(new_keys), chunk_size)]

        def compare_keys(chunk: list[int]) -> ImageComparison:
            return _compare_chunk((self.queries, self.data), np.stack(np.unravel_index(chunk, shape)))

        for chunk, result in zip(chunks, map_ordered(compare_keys, chunks, self.thread_count), strict=True):
            self._result_by_key.update(
                zip(chunk, zip(*(values.tolist() for values in result), strict=True), strict=True)
            )
        similarities, transforms = np.reshape([self._result_by_key[key] for key in keys], (-1, 2)).T
        return ImageComparison(similarities.astype(np.float32), transforms.astype(int))
