"""Selection and encoding of the images that the page embeds.

An image index below the row count is a row. The test images of the leaks follow, in leak order.
"""

import base64
import io
import warnings
from contextlib import suppress
from functools import cached_property

import numpy as np
import pandas as pd

from deepcurl.data.images.formats import UnreadableImageError
from deepcurl.data.sources.dataset_source import RawImage
from deepcurl.errors import DeepCurlError
from deepcurl.report.gallery import Gallery
from deepcurl.report.queue import drop_repeats, interleave_arrays, rank_label_candidates
from deepcurl.report.redaction import get_relative_url
from deepcurl.report.source_images import SourceImages, read_image_size
from deepcurl.report.study import Study
from deepcurl.report.thumbnails import JPEG_QUALITY, MAX_THUMBNAIL_SIZE, Thumbnails, build_thumbnails, to_pil_image
from deepcurl.utils.files import read_json
from deepcurl.utils.hashing import create_rng
from deepcurl.utils.parallel import map_ordered

EXTRA_LARGE_CANDIDATES = 24
"""Large images are slow to decode, so only the issues and this many further label candidates get one."""
MAX_LARGE_IMAGES = 300
PRIORITY_ROW_COUNT = 60
"""The neighbors of this many top rows get thumbnails. Other rows' neighbors are searched among the thumbnails."""
MAX_QUERY_ROWS = 3000
NEIGHBORS_PER_CLASS = 4
MAX_NEIGHBOR_CANDIDATES = 3000
"""In a larger class, only a random sample of this size is searched."""
MAX_THUMBNAIL_BYTES = 6_000_000
EXPLORER_PAGE_ROWS = 50  # must match explorer.js
MAX_GROUP_FIGURES = 8  # must match figures.js
ASPECT_RATIO_SCALE = 1000  # must match images.js


class EmbeddedImages:
    """The page's thumbnails, large images and similar rows. Large images take at most half of `max_bytes`."""

    def __init__(self, study: Study, gallery: Gallery, max_bytes: int, thread_count: int = 1) -> None:
        self._study, self._source_images, self._thread_count = study, SourceImages(study), thread_count
        paths = study.paths
        self._is_cropped = paths.preprocessing.exists() and read_json(paths.preprocessing)["framing"]["crop"]
        self._embeddings = None
        with suppress(DeepCurlError, OSError):  # features are large, so the user may have deleted them
            self._embeddings = study.load_embeddings()
        has_leak_images = study.has_images and len(study.leaks) and paths.leak_images.exists()
        self._leak_images = np.load(paths.leak_images, mmap_mode="r") if has_leak_images else np.empty(0)
        self._leak_rows = study.leaks["row"].to_numpy()[: len(self._leak_images)]
        self._image_count = len(study) + len(self._leak_images)
        self.root_directory = self._source_images.find_root_directory()
        root_url = self.root_directory and get_relative_url(self.root_directory, paths.directory.resolve())
        self.root_urls = [root_url] if root_url else []
        self.duplicate_groups = study.table["duplicate_group"].fillna(-1).to_numpy(int)  # with dropped members
        self.duplicate_ranks = study.table["duplicate_rank"].fillna(0).to_numpy(int)
        self.duplicate_sizes = self._source_images.read_sizes(np.flatnonzero(self.duplicate_groups >= 0))
        self.large_images: dict[int, str] = {}  # base64 JPEG, by image index
        self.aspect_ratios = np.zeros(self._image_count, int)  # times `ASPECT_RATIO_SCALE`; 0 where unknown
        self.thumbnails = Thumbnails([], "png", 0, np.zeros(self._image_count, int))

        # The issue types are interleaved, so that a frequent type cannot use the entire budget.
        issue_rows = drop_repeats(interleave_arrays(list(study.issue_rows.values())))
        ranked_rows = drop_repeats(np.concatenate([issue_rows, rank_label_candidates(study.table)]))
        is_clean = study.is_scored & (study.predicted_labels == study.labels)
        is_clean[issue_rows] = False
        if study.has_images:
            large_indices = self._insert_related_images(ranked_rows[: len(issue_rows) + EXTRA_LARGE_CANDIDATES])
            remaining_bytes = max_bytes - self._embed_large_images(large_indices, max_bytes // 2)
            thumbnail_indices = self._rank_thumbnails(ranked_rows, gallery, is_clean)
            self._embed_thumbnails(thumbnail_indices, min(remaining_bytes, MAX_THUMBNAIL_BYTES))
            is_clean &= self.thumbnails.slots[: len(study)] > 0
        self.query_rows = ranked_rows[:MAX_QUERY_ROWS]
        self.similar_rows = self._find_similar_rows(self.query_rows, is_clean)

    def _get_pixels(self, index: int) -> np.ndarray:
        row_count = len(self._study)
        if index < row_count:
            return np.asarray(self._study.dataset.images[index])
        return np.asarray(self._leak_images[index - row_count])

    def _insert_related_images(self, rows: np.ndarray) -> np.ndarray:
        """Return unique image indices: each of `rows`, followed by its first leak's test image and its duplicates."""
        leak_indices = np.full(len(self._study), -1)
        # Assign in reverse order, so that a row with several leaks keeps its first.
        leak_indices[self._leak_rows[::-1]] = len(self._study) + np.arange(len(self._leak_rows))[::-1]
        indices = np.column_stack([rows, leak_indices[rows], self._group_members[self.duplicate_groups[rows]]]).ravel()
        return drop_repeats(indices[indices >= 0])

    @cached_property
    def _group_members(self) -> np.ndarray:
        """The first `MAX_GROUP_FIGURES` rows of each duplicate group, padded with -1. Index -1 is all padding."""
        groups = self.duplicate_groups
        ranks = pd.Series(groups).groupby(groups).cumcount().to_numpy()
        rows = np.flatnonzero((groups >= 0) & (ranks < MAX_GROUP_FIGURES))
        members = np.full((groups.max() + 2, MAX_GROUP_FIGURES), -1)
        members[groups[rows], ranks[rows]] = rows
        return members

    def _find_similar_rows(self, rows: np.ndarray, is_candidate: np.ndarray) -> np.ndarray:
        """Return each row's neighbors within its label, then within its suggested label, padded with -1."""
        if self._embeddings is None:
            return np.full((len(rows), 2 * NEIGHBORS_PER_CLASS), -1)
        labels = self._study.labels
        classes = np.stack([labels[rows], self._study.suggested_labels[rows]], 1).ravel()
        neighbors = find_class_neighbors(self._embeddings, labels, is_candidate, rows.repeat(2), classes)
        return neighbors.reshape(-1, 2 * NEIGHBORS_PER_CLASS)

    def _rank_thumbnails(self, ranked_rows: np.ndarray, gallery: Gallery, is_clean: np.ndarray) -> np.ndarray:
        """Return image indices by descending priority for a thumbnail. An index may repeat."""
        priority_rows = ranked_rows[:PRIORITY_ROW_COUNT]
        tiers = [
            self._insert_related_images(priority_rows),
            self._find_similar_rows(priority_rows, is_clean).ravel(),
            gallery.displayed_rows,
            np.argsort(-self._study.difficulty, kind="stable")[:EXPLORER_PAGE_ROWS],
            interleave_arrays([self._insert_related_images(ranked_rows), gallery.easiest_rows]),
            np.arange(len(self._study)),
        ]
        indices = np.concatenate(tiers)
        return np.asarray(indices[indices >= 0])

    def _embed_thumbnails(self, indices: np.ndarray, max_bytes: int) -> None:
        """Set `thumbnails` and `aspect_ratios`. Exact duplicates share the thumbnail of their first occurrence."""
        row_count = len(self._study)
        leak_indices = np.arange(row_count, self._image_count)
        first_indices = np.concatenate([self._study.dataset.exact_duplicate_index, leak_indices])
        unique_indices = drop_repeats(first_indices[indices])
        self.thumbnails = build_thumbnails(self._get_pixels, self._image_count, unique_indices, max_bytes)
        if not self._is_cropped:
            embedded_rows = np.flatnonzero(self.thumbnails.slots[:row_count])
            for row, raw_image in self._source_images.iterate_raw_images(embedded_rows):
                with suppress(UnreadableImageError):
                    width, height = read_image_size(raw_image)
                    self.aspect_ratios[row] = round(ASPECT_RATIO_SCALE * width / height)
        self.aspect_ratios[row_count:] = self.aspect_ratios[first_indices[self._leak_rows]]
        self.aspect_ratios = self.aspect_ratios[first_indices]
        self.thumbnails.slots = self.thumbnails.slots[first_indices]

    def _embed_large_images(self, indices: np.ndarray, max_bytes: int) -> int:
        """Fill `large_images` in the order of `indices` until `max_bytes` is reached. Return the bytes used."""
        indices = indices[:MAX_LARGE_IMAGES]
        raw_images = self._source_images.iterate_raw_images(indices[indices < len(self._study)])
        with warnings.catch_warnings(action="ignore"):  # Pillow warns about malformed metadata
            jpeg_by_row = dict(
                map_ordered(lambda item: (item[0], self._encode_large_image(*item)), raw_images, self._thread_count)
            )
        total_bytes = 0
        for index in indices.tolist():
            jpeg = jpeg_by_row[index] if index in jpeg_by_row else self._encode_large_image(index, None)
            if total_bytes + len(jpeg) > max_bytes:
                break
            if jpeg:
                total_bytes += len(jpeg)
                self.large_images[index] = base64.b64encode(jpeg).decode()
        return total_bytes

    def _encode_large_image(self, index: int, raw_image: RawImage | None) -> bytes:
        """Return a JPEG of `raw_image`, or else of the prepared image. It is empty if no larger than the thumbnail."""
        source_image = None if raw_image is None else self._source_images.decode_large_image(index, raw_image)
        image = source_image or to_pil_image(self._get_pixels(index))
        buffer = io.BytesIO()
        if max(image.size) > min(len(self._get_pixels(0)), MAX_THUMBNAIL_SIZE):
            image.save(buffer, "jpeg", quality=JPEG_QUALITY, optimize=True)
        return buffer.getvalue()


def find_class_neighbors(
    embeddings: np.ndarray, labels: np.ndarray, is_candidate: np.ndarray, rows: np.ndarray, classes: np.ndarray
) -> np.ndarray:
    """Return (Q, NEIGHBORS_PER_CLASS): the nearest other rows to `rows[i]` with the label `classes[i]`, padded with -1.

    `embeddings` (N, D) are L2-normalized. Only the rows of the mask `is_candidate` (N,) are searched.
    """
    neighbors = np.full((len(rows), NEIGHBORS_PER_CLASS), -1)
    candidates = create_rng("similar").permutation(np.flatnonzero(is_candidate))
    candidate_labels = labels[candidates]
    for label in np.unique(classes):
        queries = np.flatnonzero(classes == label)
        class_rows = candidates[candidate_labels == label][:MAX_NEIGHBOR_CANDIDATES]
        distances = -embeddings[rows[queries]].astype(np.float32) @ embeddings[class_rows].astype(np.float32).T
        distances[rows[queries, None] == class_rows] = np.inf
        for rank in range(min(NEIGHBORS_PER_CLASS, len(class_rows))):
            nearest = np.arange(len(queries)), distances.argmin(1)
            neighbors[queries, rank] = np.where(np.isfinite(distances[nearest]), class_rows[nearest[1]], -1)
            distances[nearest] = np.inf
    return neighbors
