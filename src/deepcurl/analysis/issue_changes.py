"""The issues that are new or resolved in study B, relative to study A."""

import numpy as np
import pandas as pd

from deepcurl.analysis.matching.pairing import UNMATCHED, Pairing
from deepcurl.report.queue import ISSUE_NAMES, find_group_representatives
from deepcurl.report.study import Study
from deepcurl.report.summary import build_summary

NEW, RESOLVED = "new", "resolved"
COUNT_COLUMNS = ["issue", "count_a", "count_b", NEW, RESOLVED, "unchanged"]
CHANGE_COLUMNS = {"issue": str, "change": str, "reason": str, "row_a": int, "row_b": int}


def compare_issues(study_a: Study, study_b: Study, pairing: Pairing) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the counts by issue type, and a row of `CHANGE_COLUMNS` for each new or resolved issue, in review order.

    A type that only one study checked has no changes, and its other counts are null.
    """
    checked_a, checked_b = (
        ISSUE_NAMES.keys() - build_summary(study.paths)["unchecked_issues"] for study in (study_a, study_b)
    )
    counts, changes = [], []
    for issue in ISSUE_NAMES:
        rows_a, rows_b = study_a.issue_rows[issue], study_b.issue_rows[issue]
        row = {"count_a": len(rows_a) if issue in checked_a else None}
        row["count_b"] = len(rows_b) if issue in checked_b else None
        if issue in checked_a & checked_b:
            resolved_rows = rows_a[~np.isin(pairing.rows_in_b[rows_a], rows_b)]
            new_rows = rows_b[~np.isin(pairing.rows_in_a[rows_b], rows_a)]
            if issue == "duplicate":
                resolved_rows, new_rows = _remove_swapped_duplicates(study_a, study_b, pairing, resolved_rows, new_rows)
            row |= {NEW: len(new_rows), RESOLVED: len(resolved_rows), "unchanged": len(rows_b) - len(new_rows)}
            for change, pairs in (
                (NEW, zip(pairing.rows_in_a[new_rows], new_rows, strict=True)),
                (RESOLVED, zip(resolved_rows, pairing.rows_in_b[resolved_rows], strict=True)),
            ):
                changes += [(issue, change, _get_reason(study_b, pairing, change, *pair), *pair) for pair in pairs]
        if issue in checked_a | checked_b:
            counts.append({"issue": issue, **row})
    return (
        pd.DataFrame(counts, columns=COUNT_COLUMNS).astype(dict.fromkeys(COUNT_COLUMNS[1:], "Int64")),
        pd.DataFrame(changes, columns=list(CHANGE_COLUMNS)).astype(CHANGE_COLUMNS),
    )


def _get_reason(study_b: Study, pairing: Pairing, change: str, row_a: int, row_b: int) -> str:
    if UNMATCHED in (row_a, row_b):
        return "added" if row_a == UNMATCHED else "removed"
    if study_b.is_dropped[row_b]:
        return "dropped"
    if pairing.examples_a.labels[row_a] != pairing.examples_b.labels[row_b]:
        return "relabeled"
    if change == NEW:
        return "flagged"
    return "reviewed" if pd.notna(study_b.table["decision"].iat[row_b]) else "not_flagged"


def _remove_swapped_duplicates(
    study_a: Study, study_b: Study, pairing: Pairing, resolved_rows: np.ndarray, new_rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Omit the changes that only exchange the representative of a duplicate group, which depends on the row order."""
    representatives_a, representatives_b = (find_group_representatives(study.table) for study in (study_a, study_b))
    resolved_set, swapped_a, swapped_b = set(resolved_rows.tolist()), [], []
    for row_b in new_rows.tolist():
        row_a, successor_a = pairing.rows_in_a[row_b], pairing.rows_in_a[representatives_b[row_b]]
        if successor_a in resolved_set and representatives_a[successor_a] == row_a:
            swapped_a.append(successor_a)
            swapped_b.append(row_b)
    return resolved_rows[~np.isin(resolved_rows, swapped_a)], new_rows[~np.isin(new_rows, swapped_b)]
