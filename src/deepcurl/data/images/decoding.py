"""Decode the images of a source on a thread pool, with bounded memory."""

import hashlib
import threading
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

import numpy as np

from deepcurl.config.schema import ResizePolicy
from deepcurl.data.images.bit_depth import ValueRange, get_finite_range, get_value_type, infer_value_range
from deepcurl.data.images.conversion import (
    compute_effective_resolution,
    decode_square_image,
    load_high_depth_values,
    read_dimensions,
)
from deepcurl.data.images.formats import UnreadableImageError
from deepcurl.data.images.pixel_cache import PixelCache, hash_file
from deepcurl.data.sources.dataset_source import DatasetSource, RawImage
from deepcurl.utils.hashing import create_rng
from deepcurl.utils.parallel import map_ordered

SIZE_SAMPLE_COUNT = 1000
"""The number of images that `compute_default_size` measures."""
IMAGES_PER_CHUNK = 64
BYTES_PER_CHUNK = 1 << 24


class DecodedImage(NamedTuple):
    pixels: np.ndarray  # (size, size, C) uint8, with C 1 or 3
    pixel_hash: str
    file_hash: str | None = None  # set only for an image file that is decoded with a `PixelCache`
    resolution: float = 0.0  # from `compute_effective_resolution`


def hash_array(values: np.ndarray) -> str:
    """Return 32 hex digits of the SHA-256 of the array's bytes."""
    return hashlib.sha256(values.tobytes()).hexdigest()[:32]


def compute_default_size(source: DatasetSource, rows: np.ndarray, resize_policy: ResizePolicy) -> int:
    """Return the default `image_size` in pixels, which preserves detail up to the models' input size.

    This is the median longer side (shorter side, if cropping) of a sample of `rows`, at most `resize_policy.largest`.
    """
    select_side = min if resize_policy.crop else max
    sampled_rows = np.sort(create_rng("size").permutation(rows)[:SIZE_SAMPLE_COUNT])
    side_lengths = []
    with warnings.catch_warnings(action="ignore"):
        for raw_image in source.load_images(sampled_rows):
            with suppress(UnreadableImageError):
                side_lengths.append(select_side(read_dimensions(raw_image)))
    return min(median_low(side_lengths or [resize_policy.largest]), resize_policy.largest)


class ImageDecoder:
    """An iterable of decoded images. `size`, `grayscale` and `crop` are those of `decode_square_image`.

    `load_images` must return the same images on every call, since high-depth data is read twice. `value_ranges` has
    the ranges that are already known, by value type; the others are inferred from the images and added to it.
    """

    def __init__(
        self,
        load_images: Callable[[], Iterable[RawImage]],
        size: int,
        threads: int,
        *,
        grayscale: bool = False,
        crop: bool = False,
        value_ranges: dict[str, ValueRange] | None = None,
        cache: PixelCache | None = None,
    ) -> None:
        self.size, self.threads, self.grayscale, self.crop = size, threads, grayscale, crop
        self.value_ranges = dict(value_ranges or {})
        self._load_images = load_images
        self._cache = cache
        self._range_lock = threading.Lock()

    def __iter__(self) -> Iterator[DecodedImage | str]:
        """Yield each image in order, or for an unreadable one the reason."""
        # Pillow's warnings about malformed metadata and large images need no action from the user.
        with warnings.catch_warnings(action="ignore"):
            yield from self._map_images(self._decode_image)

    def _map_images[Result](self, function: Callable[[RawImage], Result]) -> Iterator[Result]:
        chunks = _iterate_chunks(self._load_images())
        for results in map_ordered(lambda chunk: list(map(function, chunk)), chunks, self.threads):
            yield from results

    def _decode_image(self, raw_image: RawImage) -> DecodedImage | str:
        try:
            return self._load_pixels(raw_image)._replace(resolution=compute_effective_resolution(raw_image))
        except UnreadableImageError as error:
            return str(error)

    def _load_pixels(self, raw_image: RawImage) -> DecodedImage:
        file_hash = None
        if self._cache and isinstance(raw_image, Path) and raw_image.is_file():
            file_hash = hash_file(raw_image)
            if file_hash and (entry := self._cache.get_pixels(file_hash)):
                cached_pixels, expected_hash = entry
                # The cache stores a grayscale image of a color dataset with 3 channels, but its hash is of 1.
                pixels = decode_square_image(cached_pixels, self.size, self.grayscale, self._get_value_range)
                if hash_array(pixels) == expected_hash:
                    return DecodedImage(pixels, expected_hash, file_hash)
        pixels = decode_square_image(raw_image, self.size, self.grayscale, self._get_value_range, self.crop)
        return DecodedImage(pixels, hash_array(pixels), file_hash)

    def _get_value_range(self, value_type: str) -> ValueRange:
        """Return the range of `value_type`. All images are scanned on first use, so 8-bit data needs no scan."""
        with self._range_lock:
            if value_type not in self.value_ranges:
                self.value_ranges = self._infer_value_ranges() | self.value_ranges
            return self.value_ranges[value_type]

    def _infer_value_ranges(self) -> dict[str, ValueRange]:
        ranges_by_type = defaultdict(list)
        for value_type, image_range in filter(None, self._map_images(_measure_range)):
            ranges_by_type[value_type].append(image_range)
        return {value_type: infer_value_range(ranges, value_type) for value_type, ranges in ranges_by_type.items()}


def _measure_range(raw_image: RawImage) -> tuple[str, tuple[float, float]] | None:
    """Return the value type and (minimum, maximum) of a readable high-depth image, or None for any other."""
    with suppress(UnreadableImageError):
        if (values := load_high_depth_values(raw_image)) is not None and (image_range := get_finite_range(values)):
            return get_value_type(values), image_range
    return None


def _iterate_chunks(raw_images: Iterable[RawImage]) -> Iterator[list[RawImage]]:
    """Group `raw_images` into lists that end at `IMAGES_PER_CHUNK` images or `BYTES_PER_CHUNK` bytes in memory."""
    chunk: list[RawImage] = []
    byte_count = 0
    for raw_image in raw_images:
        chunk.append(raw_image)
        byte_count += len(raw_image) if isinstance(raw_image, bytes) else getattr(raw_image, "nbytes", 0)
        if len(chunk) == IMAGES_PER_CHUNK or byte_count >= BYTES_PER_CHUNK:
            yield chunk
            chunk, byte_count = [], 0
    yield chunk
