"""Read human votes, from a `.npy` of counts or from a table file with a row for each vote or each count."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from deepcurl.data.source_index import SourceIndex
from deepcurl.data.tables.columns import PATH_COLUMNS
from deepcurl.data.tables.matching import build_class_lookup, match_column
from deepcurl.data.tables.table_file import TABLE_SUFFIXES, TableFile, read_table_file
from deepcurl.errors import DeepCurlError, wrap_parse_errors

ID_COLUMNS = ("cifar10_test_test_idx", "cifar10_test_set_idx", "id", *PATH_COLUMNS)
VOTE_COLUMNS = (
    *("choice", "answer", "response", "guess", "annotation", "chosen", "chosen_class", "voted", "voted_label"),
    *("human_label", "annotator_label", "worker_label", "rater_label"),
)
FALLBACK_VOTE_COLUMNS = ("label", "class", "category")
"""These hold the votes only if no other column does. Otherwise they repeat the dataset's label."""
COUNT_COLUMNS = (
    *("count", "counts", "votes", "vote_count", "n_votes", "num_votes", "number_of_votes", "n", "frequency", "freq"),
    "tally",
)
MAX_VOTE_COUNT = 2**31 - 1
ATTENTION_CHECK_ID = "-99999"
"""The id that CIFAR-10H gives to attention checks, which show no image of the dataset."""


class Votes(NamedTuple):
    """The votes for each of the N rows of a source."""

    counts: np.ndarray  # (N, C) int32, in the source's class order
    reaction_time: np.ndarray  # (N,) mean in milliseconds, or NaN


def read_votes(path: Path, index: SourceIndex) -> Votes:
    """Read the `human` file `path`, and align it with the rows and classes of `index`."""
    if path.suffix.lower() == ".npy":
        return Votes(_read_count_matrix(path, index), np.full(len(index.ids), np.nan))
    if path.suffix.lower() in TABLE_SUFFIXES:
        return _read_vote_table(path, index)
    raise DeepCurlError(f"{path}: votes must be counts in a .npy, or a table file with the columns 'id' and 'vote'")


def _read_count_matrix(path: Path, index: SourceIndex) -> np.ndarray:
    if not index.ordered:
        raise DeepCurlError(f"{path}: a directory has no row order, so pass its votes as a CSV of 'id' and 'vote'")
    with wrap_parse_errors(path, "a .npy of counts"), path.open("rb") as file:
        counts = np.lib.format.read_array(file, allow_pickle=False)
    row_count, class_count = len(index.ids), len(index.classes)
    if counts.shape != (row_count, class_count):
        raise DeepCurlError(
            f"{path} has shape {counts.shape}, but the data has {row_count} rows and {class_count} classes"
        )
    if counts.dtype.kind not in "buif":
        raise DeepCurlError(f"{path} has dtype {counts.dtype}, but counts must be numeric")
    counts = counts.astype(np.float64)
    is_non_integer = (counts != np.rint(counts)) | (counts > MAX_VOTE_COUNT)
    for is_invalid, problem in (
        (counts < 0, "is a negative count"),
        (is_non_integer, "is not an integer vote count: pass counts, not fractions"),
    ):
        if is_invalid.any():
            row, column = np.argwhere(is_invalid)[0]
            raise DeepCurlError(f"{path}, row {row}: {counts[row, column]:g} {problem}")
    return counts.astype(np.int32)


def _read_vote_table(path: Path, index: SourceIndex) -> Votes:
    # CIFAR-10H gives each vote both as a class name and as a class index.
    has_class_names = isinstance(index.classes[0], str)
    cifar10h_names = ["chosen_category", "chosen_label"] if has_class_names else ["chosen_label", "chosen_category"]
    vote_names = ["vote", *cifar10h_names, *VOTE_COLUMNS, *FALLBACK_VOTE_COLUMNS]
    table = read_table_file(path, {"id": ID_COLUMNS, "label": vote_names})
    id_column, vote_column = table.find_column(ID_COLUMNS), table.find_column(vote_names)
    assert id_column and vote_column
    table_rows = _list_vote_rows(table, id_column)
    source_rows = match_column(table, id_column, table_rows, index.ids, "id")
    class_indices = match_column(table, vote_column, table_rows, index.classes, "label")
    count_column = table.find_column(COUNT_COLUMNS)
    if vote_column == table.find_column(FALLBACK_VOTE_COLUMNS):
        other_columns = table.list_other_columns(id_column, vote_column, count_column)
        validate_vote_column(table, vote_column, other_columns, index, source_rows, class_indices)
    weights = _parse_counts(table, count_column)[table_rows] if count_column else np.ones(len(table_rows))
    counts = np.zeros((len(index.ids), len(index.classes)))
    np.add.at(counts, (source_rows, class_indices), weights)

    reaction_time = np.full(len(counts), np.nan)
    if time_column := table.find_column(["reaction_time", "reaction_time_ms"]):
        times = np.array(table.parse_numbers(time_column))[table_rows]
        has_time = times >= 0
        total_time = np.bincount(source_rows[has_time], (times * weights)[has_time], len(counts))
        total_weight = np.bincount(source_rows[has_time], weights[has_time], len(counts))
        np.divide(total_time, total_weight, out=reaction_time, where=total_weight > 0)
    return Votes(counts.clip(max=MAX_VOTE_COUNT).astype(np.int32), reaction_time)


def _list_vote_rows(table: TableFile, id_column: str) -> list[int]:
    """Return the rows of `table` that are not CIFAR-10H attention checks."""
    flag_column = table.find_column(["is_attn_check"])
    flags = table.get_column(flag_column) if flag_column else [""] * len(table.rows)
    return [
        row
        for row, (example_id, flag) in enumerate(zip(table.get_column(id_column), flags, strict=True))
        if example_id != ATTENTION_CHECK_ID and flag.lower() not in ("1", "true")
    ]


def validate_vote_column(
    table: TableFile,
    vote_column: str,
    other_columns: list[str],
    index: SourceIndex,
    source_rows: np.ndarray,
    class_indices: np.ndarray,
) -> None:
    """Raise DeepCurlError if `vote_column` repeats the dataset's labels, and one of `other_columns` has other classes.

    `source_rows` and `class_indices` are the votes that were read from `vote_column`.
    """
    pairs = zip(source_rows, class_indices, strict=True)
    if any(index.labels[row] != index.classes[class_index] for row, class_index in pairs):
        return
    find_class = build_class_lookup(index.classes)
    for name in other_columns:
        cells = table.get_column(name)
        if None in map(find_class, set(cells)):
            continue
        if list(map(find_class, cells)) != list(map(find_class, table.get_column(vote_column))):
            raise DeepCurlError(
                f"{table.path}: the votes could be in {name!r} or {vote_column!r}; rename their column to 'vote'"
            )


def _parse_counts(table: TableFile, column_name: str) -> np.ndarray:
    counts = np.array(table.parse_numbers(column_name))
    is_valid = (counts >= 0) & (counts == np.rint(counts)) & (counts <= MAX_VOTE_COUNT)
    if not is_valid.all():
        row = int(is_valid.argmin())
        cell = table.get_column(column_name)[row]
        raise table.build_row_error(row, f"{cell!r} in column {column_name!r} is not a non-negative integer")
    return counts
