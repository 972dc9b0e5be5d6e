"""The review queue: which examples have an issue, and in which order to review them.

`scores` is the table of `scores.parquet`, or a mapping of its columns. Results are row indices, whatever its index.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

ISSUE_NAMES = {
    "label": ("flagged label", "flagged labels"),
    "conflict": ("conflicting duplicate", "conflicting duplicates"),
    "leak": ("leak", "leaks"),
    "outlier": ("outlier", "outliers"),
    "quality": ("low-quality image", "low-quality images"),
    "duplicate": ("near-duplicate", "near-duplicates"),
}
"""The singular and plural name of each issue type, in review order."""

ERROR_PROBABILITY = "label_error_probability"
QUEUE_COLUMNS = [
    "difficulty", ERROR_PROBABILITY, "label_issue", "conflict_issue", "outlier_issue", "quality_issue",
    "duplicate_group", "decision", "duplicate_rank", "duplicate_score", "outlier_score", "quality_score",
]  # fmt: skip
type Scores = Mapping[str, Any] | pd.DataFrame
type Rows = Sequence[int] | np.ndarray


def drop_repeats(values: np.ndarray) -> np.ndarray:
    """Return the unique `values` in order of first occurrence."""
    return values[np.sort(np.unique(values, return_index=True)[1])]


def interleave_arrays(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Return the first element of each of `arrays`, then the second of each, and so on."""
    indices = np.concatenate([np.arange(len(array)) for array in arrays])
    return np.concatenate(arrays)[np.argsort(indices, kind="stable")]


def select_queue_columns(scores: Scores) -> pd.DataFrame:
    """Return the `QUEUE_COLUMNS` of `scores`, indexed by row. A missing column is all null."""
    columns = {name: pd.Series(scores[name]).array for name in QUEUE_COLUMNS if name in scores}
    return pd.DataFrame(columns).reindex(columns=QUEUE_COLUMNS)


def _sort_undecided_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Return the rows without a decision, by descending error probability and then difficulty."""
    undecided = table[table["decision"].isna()]
    return undecided.sort_values([ERROR_PROBABILITY, "difficulty"], ascending=False, kind="stable")


def _get_true_rows(mask: pd.Series) -> np.ndarray:
    """Return the index values where the nullable `mask` is true."""
    return np.asarray(mask.index[mask.isin([True])])


def _sort_rows(rows: np.ndarray, keys: pd.Series) -> np.ndarray:
    return np.asarray(keys[rows].sort_values(kind="stable").index)


def _group_duplicates(rows: np.ndarray, representatives: np.ndarray) -> np.ndarray:
    """Return those of `rows` that are in a duplicate group, each group contiguous, in order of first occurrence."""
    rows = rows[representatives[rows] >= 0]
    return np.asarray(rows[np.argsort(pd.factorize(representatives[rows])[0], kind="stable")])


def find_group_representatives(scores: Scores) -> np.ndarray:
    """Return (N,): the representative row of each row's duplicate group, which is its best file.

    The value is -1 for a row that has no duplicate, is dropped, or has only dropped duplicates.
    """
    table = select_queue_columns(scores)
    duplicates = table[table["duplicate_group"].notna() & ~table["decision"].isin(["drop"])]
    duplicates = duplicates.sort_values(["duplicate_rank", "quality_issue"], na_position="first", kind="stable")
    groups = duplicates.index.to_series().groupby(duplicates["duplicate_group"])
    return np.asarray(groups.transform("first")[groups.transform("size") > 1].reindex(table.index, fill_value=-1))


def find_issue_rows(scores: Scores, leaked: Rows = ()) -> dict[str, np.ndarray]:
    """Return the rows of each issue type, most probable first. `leaked` has the leaking rows, strongest first.

    A decision removes a row from every type, except that only `drop` ends a leak or a conflict. `duplicate` omits one
    row of each group, and every group with a conflict, so dropping all of `duplicate` empties no group.
    """
    table = select_queue_columns(scores)
    undecided = _sort_undecided_rows(table)
    retained = table[table["decision"].notna() & ~table["decision"].isin(["drop"])]
    rows, leak_rows = undecided.index.to_numpy(), drop_repeats(np.asarray(leaked, int))
    representatives = find_group_representatives(scores)
    conflict_rows = np.concatenate([_get_true_rows(subset["conflict_issue"]) for subset in (undecided, retained)])
    conflict_rows = _group_duplicates(conflict_rows, representatives)
    is_redundant = (representatives[rows] != rows) & ~np.isin(representatives[rows], representatives[conflict_rows])
    redundant_rows = _sort_rows(rows[is_redundant], -undecided["duplicate_score"])
    return {
        "label": _get_true_rows(undecided["label_issue"]),
        "conflict": conflict_rows,
        "leak": np.concatenate([leak_rows[np.isin(leak_rows, subset.index)] for subset in (undecided, retained)]),
        "outlier": _sort_rows(_get_true_rows(undecided["outlier_issue"]), -undecided["outlier_score"]),
        "quality": _sort_rows(rows[undecided["quality_issue"].notna()], undecided["quality_score"]),
        "duplicate": _group_duplicates(redundant_rows, representatives),
    }


def rank_label_candidates(scores: Scores) -> np.ndarray:
    """Return the scored, undecided rows: the flagged ones first, each part by descending error probability."""
    undecided = _sort_undecided_rows(select_queue_columns(scores))
    scored = undecided[undecided["difficulty"].notna()]
    return np.asarray(scored.index[np.argsort(~scored["label_issue"].isin([True]).to_numpy(), kind="stable")])


def review_order(scores: Scores, leaked: Rows = ()) -> np.ndarray:
    """Return the unique rows of the page's queue: the issues, type by type, then the other label candidates.

    `leaked` has the rows that leak into a test set, strongest first.
    """
    return drop_repeats(np.concatenate([*find_issue_rows(scores, leaked).values(), rank_label_candidates(scores)]))
