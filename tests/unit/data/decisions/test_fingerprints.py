"""Matching examples across dataset versions."""

import numpy as np
import pytest

from deepcurl.data.decisions.examples import ExampleIndex, parse_fingerprint


def create_index(ids, contents, labels=None, image_size=32):
    labels = labels or ["cat"] * len(contents)
    return ExampleIndex(list(ids), labels, [f"{content:08x}0000" for content in contents], image_size)


@pytest.mark.parametrize("has_numeric_ids", [False, True])
def test_deleting_rows_never_moves_a_reference_to_another_example(has_numeric_ids):
    for seed in range(100):
        rng = np.random.default_rng(seed)
        contents, labels = rng.integers(12, size=15), rng.choice(["cat", "dog"], 15)
        remaining_rows = np.flatnonzero(rng.random(15) < 0.8).tolist()
        before, after = (
            create_index(
                range(len(rows)) if has_numeric_ids else [f"{row}.png" for row in rows],
                contents[rows].tolist(),
                labels[rows].tolist(),
            )
            for rows in (list(range(15)), remaining_rows)
        )
        for row in range(15):
            reference = before.get_reference(row)
            assert parse_fingerprint(str(reference.fingerprint)) == reference.fingerprint
            has_deleted_duplicate = (contents[remaining_rows] == contents[row]).sum() < (
                contents == contents[row]
            ).sum()
            is_identifiable = row in remaining_rows and not (has_numeric_ids and has_deleted_duplicate)
            assert after.find_row(reference) == (remaining_rows.index(row) if is_identifiable else None)


def test_moved_duplicates_are_distinguished_by_file_name():
    before, after = create_index(["a/1.png", "a/2.png"], [7, 7]), create_index(["b/2.png", "c/1.png"], [7, 7])
    assert [after.find_row(before.get_reference(row)) for row in (0, 1)] == [1, 0]


def test_at_another_image_size_paths_match_but_row_numbers_match_only_in_the_same_layout():
    reference = create_index(["a", "b"], [1, 2]).get_reference(1)
    assert create_index(["0", "a", "b"], [3, 4, 5], image_size=64).find_row(reference) == 2
    assert create_index(["a", "b"], [3, 4]).find_row(reference) is None
    reference = create_index([0, 1], [1, 2]).get_reference(1)
    assert create_index([0, 1], [3, 4], image_size=64).find_row(reference) == 1
    assert create_index([0, 1, 2], [3, 4, 5], image_size=64).find_row(reference) is None
