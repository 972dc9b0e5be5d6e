"""The order of the review queue."""

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from deepcurl.report.queue import find_issue_rows, interleave_arrays, rank_label_candidates, review_order

COLUMNS = ["label_error_probability", "label_issue", "duplicate_group", "conflict_issue", "outlier_issue"]
COLUMNS += ["quality_issue", "decision", "difficulty"]


def build_scores(rows):
    return pd.DataFrame(rows, columns=COLUMNS).astype({"duplicate_group": "Int64", "difficulty": float})


SCORES = build_scores([
    (0.6, True, None, False, False, None, None, 0.5),
    (0.9, True, None, False, True, None, None, 0.5),
    (0.1, False, 4, False, False, "blurry", None, 0.5),
    (0.0, False, 4, False, False, None, None, 0.1),
    (0.0, False, 4, False, False, None, None, 0.2),
    (0.2, False, 7, True, False, None, None, 0.5),
    (0.4, False, 7, True, False, None, None, 0.5),
    (0.7, False, None, False, False, None, None, 0.5),
    (0.0, False, 9, False, False, None, "drop", None),
    (0.0, False, 9, False, False, None, None, 0.3),
    (0.0, False, None, False, False, None, "keep", 0.9),
    (0.0, False, None, False, False, None, None, None),
])  # fmt: skip


def test_each_issue_type_is_sorted_by_probability_and_only_a_drop_ends_a_leak():
    actual = {
        issue_type: rows.tolist() for issue_type, rows in find_issue_rows(SCORES, leaked=[10, 8, 4, 0, 4]).items()
    }
    assert actual == {
        "label": [1, 0],
        "conflict": [6, 5],
        "leak": [4, 0, 10],
        "outlier": [1],
        "quality": [2],
        "duplicate": [2, 4],
    }


def test_queue_has_flags_then_other_issues_then_additional_candidates():
    assert review_order(SCORES, leaked=[4]).tolist() == [1, 0, 6, 5, 4, 2, 7, 9, 3]
    assert rank_label_candidates(SCORES).tolist() == [1, 0, 7, 6, 5, 2, 9, 4, 3]


def test_issues_are_sorted_by_their_scores_and_the_best_file_is_not_listed():
    rows = np.arange(5)
    scores = {"outlier_issue": rows < 3, "outlier_score": [2, 1.5, 3, 0, 0], "difficulty": -rows}
    scores |= {"quality_issue": [None, "dark", None, "blurry", None], "quality_score": [1, 0.4, 1, 0.1, 1]}
    scores |= {"duplicate_group": [0, 0, 1, 1, 0], "duplicate_rank": [1, 2, 0, 1, 0]}
    actual = find_issue_rows(scores | {"duplicate_score": [0.9, 0.7, 1, 1, 0.9]})
    assert [actual[name].tolist() for name in ("outlier", "quality", "duplicate")] == [[2, 0, 1], [3, 1], [3, 0, 1]]


def test_rows_are_positional_whatever_the_dataframe_index():
    assert review_order(SCORES.set_axis(list("lkjihgfedcba"))).tolist() == review_order(SCORES).tolist()


def test_scores_without_error_probabilities_are_sorted_by_difficulty():
    scores = {"difficulty": np.array([0.2, 0.9, 0.5, 0.7]), "label_issue": np.array([False, False, True, False])}
    assert review_order(scores).tolist() == [2, 1, 3, 0]


ROW_STRATEGY = st.tuples(
    st.floats(0, 1), st.booleans(), st.sampled_from([None, 0, 1]), st.booleans(), st.booleans(),
    st.sampled_from([None, "dark"]), st.sampled_from([None, None, "keep", "drop"]), st.floats(0, 1),
)  # fmt: skip


@given(st.lists(ROW_STRATEGY, min_size=1, max_size=12))
def test_every_undecided_row_is_queued_once_and_dropping_redundant_duplicates_empties_no_group(rows):
    scores = build_scores(rows)
    retained = scores[scores.decision != "drop"]
    is_conflict = (
        retained.conflict_issue & retained.duplicate_group.notna() & retained.duplicate_group.duplicated(keep=False)
    )
    assert sorted(review_order(scores)) == retained.index[retained.decision.isna() | is_conflict].tolist()
    assert set(retained.drop(find_issue_rows(scores)["duplicate"]).duplicate_group.dropna()) == set(
        retained.duplicate_group.dropna()
    )


def test_arrays_of_unequal_length_are_interleaved():
    assert interleave_arrays([np.array([1, 2, 3]), np.array([], int), np.array([8, 9])]).tolist() == [1, 8, 2, 9, 3]
