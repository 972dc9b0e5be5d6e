"""The near-duplicates that trained members hold out together.

They determine the splits, and are part of the data's hash, which keys the members. So they are stored under that hash,
and are detected again only if the data changes: another release of the detector retrains nothing.
"""

from collections.abc import Callable

import numpy as np

from deepcurl.paths import StudyPaths
from deepcurl.utils.parquet import read_arrays, write_table
lazy from deepcurl.issues.image_duplicates import find_image_duplicates
lazy from deepcurl.issues.image_views import ImageViews


def write_split_groups(paths: StudyPaths, data_hash: str, first_rows: np.ndarray) -> None:
    """Store `first_rows` (N,), the first row of each row's duplicate group, for the data with `data_hash`."""
    write_table(paths.get_split_groups(data_hash), {"first_row": first_rows})


def find_split_groups(
    paths: StudyPaths,
    thread_count: int,
    images: np.ndarray,
    labels: np.ndarray,
    exact_duplicate_index: np.ndarray,
    compute_data_hash: Callable[[np.ndarray], str],
) -> np.ndarray:
    """Return the first row (N,) of each row's duplicate group. `compute_data_hash` maps those to the data's hash."""
    pattern = paths.get_split_groups("*")
    for path in sorted(pattern.parent.glob(pattern.name)):
        first_rows = read_arrays(path)["first_row"]
        if len(first_rows) == len(labels) and path == paths.get_split_groups(compute_data_hash(first_rows)):
            return first_rows
    views = ImageViews.from_images(images, thread_count)
    first_rows = find_image_duplicates(views, labels, exact_duplicate_index, None, thread_count)[0].first_rows
    write_split_groups(paths, compute_data_hash(first_rows), first_rows)
    return first_rows
