"""Normalization of label values."""

import unicodedata

import pytest
from helpers.dataset_workspace import generate_noise, read_rows
from hypothesis import given
from hypothesis import strategies as st

from deepcurl.data.tables.labels import find_first_multi_label, merge_label_spellings, parse_label_cells

DECOMPOSED = unicodedata.normalize("NFD", "café")


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["Café", DECOMPOSED, "café\N{NO-BREAK SPACE}", "tea"], ["café"] * 3 + ["tea"]),
        (["ice  cream", "Ice cream", "ice cream", "icecream"], ["ice cream"] * 3 + ["icecream"]),
        (["1", "1.0", "1.5", "01", "x"], ["1", "1", "1.5", "01", "x"]),
        (["a", "A", "a ", "Maße", "Masse"], ["a", "A", "a", "Maße", "Masse"]),
        ([DECOMPOSED, "tea"], [DECOMPOSED, "tea"]),
        ([-1, 0, 1], [None, 0, 1]),
        (["−1", "-1.0", "cat", "dog"], [None, None, "cat", "dog"]),
        ([-1, 1, None], [-1, 1, None]),
    ],
)
def test_spellings_are_merged_and_minus_one_is_unlabeled(labels, expected):
    assert merge_label_spellings(labels)[0] == expected


@given(st.lists(st.text("aAbé1.0- \N{COMBINING ACUTE ACCENT}", max_size=4)))
def test_merging_spellings_is_idempotent(labels):
    merged, _ = merge_label_spellings(labels)
    assert merge_label_spellings(merged) == (merged, {})


def test_integral_cells_are_parsed_as_integers():
    assert parse_label_cells(["1.0", "2", "", "−1", "3,00"]) == [1, 2, None, -1, 3]
    assert parse_label_cells(["1.000", "2"]) == ["1.000", "2"]


@pytest.mark.parametrize(
    "labels",
    [["orange", "juice", "orange juice"], ["tench, Tinca tinca", "maillot", "maillot, tank suit"], ["1", "0", "1,0"]],
)
def test_multiword_class_name_is_a_single_label(labels):
    assert find_first_multi_label(labels, is_plural_column=False) is None


def test_minus_one_is_unlabeled_in_every_format(workspace):
    directory = workspace.write_images(["-1/x.png", "0/x.png", "1/x.png"])
    manifest = workspace.write_file("list.csv", "path,label\n" + "".join(f"photos/{n}/x.png,{n}\n" for n in (-1, 0, 1)))
    for source in (directory, manifest, workspace.write_npz([-1, 0, 1]), workspace.write_parquet([-1, 0, 1])):
        assert list(map(int, workspace.prepare_dataset(source).summary["classes"])) == [0, 1]
        assert [reason for _, reason in read_rows(workspace.paths.data.skipped)] == ["no label"]
    assert workspace.prepare_dataset(workspace.write_parquet([-1, 1])).summary["classes"] == [-1, 1]


def test_merged_directories_are_reported_and_match_any_spelling_in_votes_and_test_set(workspace):
    dataset = workspace.prepare_dataset(workspace.write_images(["Cat/1.png", "cat/2.png", "cat/3.png", "dog/1.png"]))
    assert dataset.summary["classes"] == ["cat", "dog"]
    assert dataset.summary["read"][1] == "Merged labels that differ only in spelling: 'Cat' into 'cat'."
    test = workspace.write_images(["CAT/1.png", "Dog/1.png"], generate_noise(2, seed=1), "other")
    workspace.prepare_auxiliary_data(test=test, human=workspace.write_file("votes.csv", "id,vote\ndog/1.png,DOG"))
    assert [row[1] for row in read_rows(workspace.paths.test.examples)] == [0, 1]
    assert read_rows(workspace.paths.votes)[3][0] == [0, 1]


def test_declared_classes_are_never_merged(workspace):
    dataset = workspace.prepare_dataset(
        workspace.write_parquet([0, 1, 2, 3], class_names=["Cardigan", "cardigan", "crane", "crane"])
    )
    assert dataset.summary["classes"] == ["Cardigan", "cardigan", "crane (2)", "crane (3)"]
