"""Access to the source images, for the aspect ratio and the resolution that the prepared square images lack.

If the source was deleted or has changed, the report is built without it.
"""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from deepcurl.data.images.conversion import apply_exif_orientation, decode_square_image
from deepcurl.data.images.formats import UnreadableImageError, open_image
from deepcurl.data.sources.built_in import BUILT_IN_DATASETS, IN_MEMORY
from deepcurl.data.sources.dataset_source import DatasetSource, RawImage
from deepcurl.data.sources.loading import open_source
from deepcurl.errors import DeepCurlError
from deepcurl.report.study import Study
from deepcurl.report.thumbnails import to_pil_image
from deepcurl.utils.files import is_complete_file, read_json

LARGE_IMAGE_SIZE = 448
COMPARISON_SIZE = 16
MAX_MEAN_DIFFERENCE = 4  # in gray levels out of 255, at `COMPARISON_SIZE`
MAX_ROOT_PROBE_ROWS = 20


class SourceImages:
    """The source images of `study`, matched to its rows by id."""

    def __init__(self, study: Study) -> None:
        self._study, self._source = study, None
        with suppress(DeepCurlError):
            self._source = _open_study_source(study)
        index_by_id = {example_id: index for index, example_id in enumerate(self._source.ids)} if self._source else {}
        self._source_indices = np.array([index_by_id.get(example_id, -1) for example_id in study.ids.tolist()])

    def iterate_raw_images(self, rows: np.ndarray) -> Iterator[tuple[int, RawImage]]:
        """Yield `(row, raw_image)` for those of `rows` that the source still has, in the source's order."""
        rows = rows[self._source_indices[rows] >= 0]
        rows = rows[np.argsort(self._source_indices[rows])]
        if self._source:
            with suppress(DeepCurlError, OSError):
                yield from zip(rows.tolist(), self._source.load_images(self._source_indices[rows]), strict=True)

    def find_root_directory(self) -> Path | None:
        """Return the directory that `Study.relative_ids` are relative to, if a browser can show the files in it."""
        study = self._study
        if study.dataset.summary.get("levels"):  # a browser would scale images of more than 8 bits differently
            return None
        prefixes = {str(name).removesuffix(suffix) for name, suffix in zip(study.ids, study.relative_ids, strict=True)}
        if len(prefixes) > 1:  # an id could resolve to another root's file
            return None
        for row, raw_image in self.iterate_raw_images(np.flatnonzero(self._source_indices >= 0)[:MAX_ROOT_PROBE_ROWS]):
            id_parts = Path(study.relative_ids[row]).parts
            if isinstance(raw_image, Path) and raw_image.parts[-len(id_parts) :] == id_parts and raw_image.is_file():
                return Path(*raw_image.parts[: -len(id_parts)]).resolve()
        return None

    def read_sizes(self, rows: np.ndarray) -> np.ndarray:
        """Return (N, 3): the width, height and file size in bytes of `rows`; 0 for other rows and where unknown."""
        sizes = np.zeros((len(self._study), 3), int)
        for row, raw_image in self.iterate_raw_images(rows):
            with suppress(UnreadableImageError, OSError):
                sizes[row] = *read_image_size(raw_image), _get_file_size(raw_image)
        return sizes

    def decode_large_image(self, row: int, raw_image: RawImage) -> Image.Image | None:
        """Decode `raw_image` at its own aspect ratio, with a longer side of at most `LARGE_IMAGE_SIZE`.

        Return None if it is unreadable, or differs from the image of `row` that was scored.
        """
        dataset = self._study.dataset
        with suppress(UnreadableImageError, KeyError):  # KeyError: a pixel type that has no entry in `levels`
            width, height = read_image_size(raw_image)
            size = min(max(width, height), LARGE_IMAGE_SIZE)
            levels = {name: (black, white) for name, (black, white) in dataset.summary.get("levels", {}).items()}
            image = to_pil_image(decode_square_image(raw_image, size, False, levels.__getitem__))
            difference = _downsample_image(image) - _downsample_image(to_pil_image(dataset.images[row]))
            if np.abs(difference).mean() <= MAX_MEAN_DIFFERENCE:
                return _restore_aspect_ratio(image, width / height)
        return None


def read_image_size(raw_image: RawImage) -> tuple[int, int]:
    """Return the width and height after EXIF orientation, reading only the header."""
    if isinstance(raw_image, np.ndarray):
        return raw_image.shape[1], raw_image.shape[0]
    with warnings.catch_warnings(action="ignore"), open_image(raw_image) as image:
        # Pillow orients a TIFF itself, and would decode an entire PNG to search for EXIF data.
        has_exif = image.format != "TIFF" and "exif" in image.info
        is_transposed = has_exif and apply_exif_orientation(Image.new("1", (2, 1)), image).width == 1
        return (image.height, image.width) if is_transposed else image.size


def _open_study_source(study: Study) -> DatasetSource | None:
    """Return None without image files, and for a built-in dataset, because the report must not download one."""
    settings, ids = study.settings, study.ids
    if settings["data"] == IN_MEMORY and is_complete_file(study.paths.origin):  # the caller listed a directory
        settings = read_json(study.paths.origin)
    if not study.has_images or settings["data"] in BUILT_IN_DATASETS:
        return None
    if settings["data"] != IN_MEMORY:
        options = settings.get("labels_from"), settings.get("label_column"), study.settings.get("split")
        return open_source(settings["data"], "data", *options)
    if not isinstance(ids[0], str):
        return None
    # The ids of a DataFrame are its paths.
    return DatasetSource(ids.tolist(), [], lambda rows: (Path(ids[row]).expanduser() for row in rows), "")


def _get_file_size(raw_image: RawImage) -> int:
    if isinstance(raw_image, Path):
        return raw_image.stat().st_size
    return len(raw_image) if isinstance(raw_image, bytes) else 0


def _downsample_image(image: Image.Image) -> np.ndarray:
    return np.asarray(image.convert("L").resize((COMPARISON_SIZE, COMPARISON_SIZE), Image.Resampling.BOX), float)


def _restore_aspect_ratio(square_image: Image.Image, aspect_ratio: float) -> Image.Image:
    """Shrink one side of `square_image` to `aspect_ratio`, which is width over height."""
    size = square_image.width
    width, height = round(size * min(1, aspect_ratio)), round(size / max(1, aspect_ratio))
    return square_image.resize((max(1, width), max(1, height)))
