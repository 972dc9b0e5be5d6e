"""Find evaluation splits among the scored rows: under `split: all`, or in a study that predates split selection."""

from contextlib import suppress

import numpy as np

from deepcurl.data.source_index import SourceIndex
from deepcurl.data.sources.built_in import BUILT_IN_DATASETS
from deepcurl.data.sources.description import format_truncated_list
from deepcurl.data.sources.named_splits import UNASSIGNED, SplitRequest, find_training_splits, infer_split_type
from deepcurl.errors import DeepCurlError
from deepcurl.paths import StudyPaths
from deepcurl.study.preprocessing import resolve_split
from deepcurl.utils.files import is_complete_file
from deepcurl.utils.parquet import read_arrays, read_metadata
lazy from deepcurl.study.source_locator import open_scored_source


def find_evaluation_rows(paths: StudyPaths) -> dict[str, np.ndarray]:
    """Return the rows of `paths.scores` in each split other than training. Subset selection never prunes them."""
    if not is_complete_file(paths.scores):
        return {}
    settings = read_metadata(paths.scores)["settings"]
    if settings["data"] in BUILT_IN_DATASETS:
        return {}
    if not SplitRequest(name=resolve_split(paths, settings.get("split"))).selects_all_rows:
        return {}
    index = SourceIndex.read_parquet(paths.data.index) if is_complete_file(paths.data.index) else None
    if not (index and index.splits):
        with suppress(DeepCurlError):  # if the source is missing, its splits are unknown
            _, plan = open_scored_source(paths)
            index = SourceIndex.from_source(plan.source)
    if not (index and index.splits) or len(split_names := list(dict.fromkeys(index.splits))) < 2:
        return {}
    training_splits = find_training_splits(split_names) or [name for name in split_names if not infer_split_type(name)]
    evaluation_splits = [name for name in split_names if name != UNASSIGNED and name not in training_splits]
    split_by_id = dict(zip(index.ids, index.splits, strict=True))
    scored_ids = read_arrays(paths.scores, ["id"])["id"].tolist()
    row_splits = np.array([split_by_id.get(example_id, UNASSIGNED) for example_id in scored_ids])
    return {name: rows for name in evaluation_splits if len(rows := np.flatnonzero(row_splits == name))}


def describe_evaluation_rows(paths: StudyPaths, rows_by_split: dict[str, np.ndarray]) -> str:
    """Return one line that describes `rows_by_split`, a non-empty result of `find_evaluation_rows`."""
    ids = read_arrays(paths.scores, ["id"])["id"]
    descriptions = (
        f"{len(rows):,} rows of the split {name!r} ({format_truncated_list(list(map(repr, ids[rows].tolist())))})"
        for name, rows in rows_by_split.items()
    )
    return (
        f"This study holds {' and '.join(descriptions)}. `select` and `export --keep` keep them all; "
        "`--split train` scores the training split alone."
    )
