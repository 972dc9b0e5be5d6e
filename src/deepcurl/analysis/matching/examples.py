"""What identifies each example of a scored study."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow.parquet as pq

from deepcurl.config.schema import EMBEDDINGS, PROBABILITIES
from deepcurl.data.tables.labels import compute_label_key
from deepcurl.report.study import Study
from deepcurl.study.preprocessing import read_preprocessing_record
from deepcurl.utils.files import is_complete_file, wrap_corruption_errors
from deepcurl.utils.parquet import read_arrays


@dataclass(frozen=True, eq=False)
class Examples:
    """Each array has a row for each of the N examples. Labels are strings that ignore spelling differences."""

    ids: np.ndarray  # row numbers, or paths without their absolute directory
    source_labels: np.ndarray  # before label noise and decisions
    labels: np.ndarray  # as scored
    is_dropped: np.ndarray
    source_row_count: int  # including the rows that were not scored
    images: np.ndarray | None = None  # (N, S, S, C) uint8
    is_cropped: bool = False  # otherwise non-square images were stretched
    pixel_hashes: np.ndarray | None = None
    file_hashes: np.ndarray | None = None  # None for a row that is not a file
    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # embeddings; probabilities with sorted classes

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def has_text_ids(self) -> bool:
        return isinstance(self.ids[0], str)


def load_examples(study: Study) -> Examples:
    paths, data = study.paths.data, study.dataset
    class_keys = np.array([compute_label_key(name) for name in study.class_values], object)
    arrays = {}
    for name in (EMBEDDINGS, PROBABILITIES):
        if name in data.summary.get("arrays", {}):
            with wrap_corruption_errors(paths.get_array_path(name)):
                arrays[name] = np.load(paths.get_array_path(name), mmap_mode="r")
    if PROBABILITIES in arrays:
        arrays[PROBABILITIES] = arrays[PROBABILITIES][:, np.argsort(class_keys[: data.class_count])]
    has_images, record = bool(data.summary["size"]), read_preprocessing_record(study.paths)
    pixel_hashes = read_arrays(paths.examples, ["pixels"])["pixels"] if has_images else None
    file_hashes = None
    if pixel_hashes is not None and is_complete_file(paths.cached_files):
        cached_hashes = read_arrays(paths.cached_files)
        if np.array_equal(cached_hashes["pixels"], pixel_hashes):
            file_hashes = cached_hashes["file"]
    return Examples(
        ids=np.array(study.relative_ids, object) if isinstance(study.ids[0], str) else study.ids,
        source_labels=class_keys[data.clean_labels],
        labels=class_keys[study.labels],
        is_dropped=study.is_dropped,
        source_row_count=pq.read_metadata(paths.index).num_rows if is_complete_file(paths.index) else len(data),
        images=data.images if has_images else None,
        is_cropped=bool(record and record.framing.crop),
        pixel_hashes=pixel_hashes,
        file_hashes=file_hashes,
        arrays=arrays,
    )
