import numpy as np
import pandas as pd
import pytest
from helpers.errors import get_error_message

from deepcurl.analysis.row_selection import resolve_rows

SCORES = pd.DataFrame({"id": [3, 0, 7, 1], "label": list("abab"), "difficulty": [0.1, 0.9, 0.5, 0.7]})
SORTED = SCORES.sort_values("difficulty", ascending=False)


@pytest.mark.parametrize(
    ("selection", "expected_rows"),
    [
        (7, [2]),
        ("7", [2]),
        ([1, 3, 1], [3, 0, 3]),
        (np.array([0, 1]), [1, 3]),
        ([], []),
        (slice(1, 3), [1, 2]),
        (SORTED[:2], [1, 3]),
        (SORTED[:2].reset_index(drop=True), [1, 3]),
        (SORTED[:2].set_index("id"), [1, 3]),
        (SORTED[:2].index, [1, 3]),
        (SORTED["id"][:2], [1, 3]),
        (SORTED.iloc[0], [1]),
        (SORTED["difficulty"] > 0.6, [1, 3]),
        (SCORES.set_index("id")["difficulty"] > 0.6, [1, 3]),
        (pd.Series([None, True, False, True], dtype="boolean"), [1, 3]),
        (np.array([True, False, False, True]), [0, 3]),
        (SCORES["difficulty"] > 1, []),
    ],
)
def test_each_kind_of_selection_gives_its_rows(selection, expected_rows):
    assert resolve_rows(selection, SCORES["id"]).tolist() == expected_rows


@pytest.mark.parametrize(
    ("selection", "expected_message"),
    [
        ([3, 2], "the study has no id '2'; its first is '3'"),
        (None, "the study has no id 'None'; its first is '3'"),
        ([True, False], "the mask has 2 values, but the study has 4 rows"),
        (pd.Index([4]), "the study has no row index 4; its first is 0"),
    ],
)
def test_invalid_selections_are_named(selection, expected_message):
    assert get_error_message(resolve_rows, selection, SCORES["id"]) == expected_message
