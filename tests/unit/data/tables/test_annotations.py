"""Reading annotations, from their own file and from a manifest with an annotator column."""

import numpy as np
import pytest
from helpers.errors import get_error_message
from helpers.export_workspace import ExportWorkspace

from deepcurl.utils.parquet import read_rows

PATHS = ["cat/0.png", "cat/1.png", "dog/2.png"]
HEADER = "id,annotator,label\n"
ROWS = "cat/0.png,ann,cat\ncat/0.png,bob,dog\ndog/2.png,ann,dog\n"
EXPECTED = [(0, "ann", "cat"), (0, "bob", "dog"), (2, "ann", "dog")]
MANIFEST = """path,annotator,label
0.png,ann,dog
1.png,ann,dog
0.png,bob,cat
0.png,eve,Cat
1.png,bob,cat
2.png,bob,
2.png,eve,dog
2.png,eve,dog
3.png,,cat
"""


def read_stored_annotations(workspace):
    return [tuple(row.values()) for row in read_rows(workspace.paths.annotations)]


@pytest.fixture
def attach_file(workspace):
    """A function that attaches the annotations in a text to three images, and returns the job's result."""
    workspace.prepare_dataset(workspace.write_images(PATHS))
    return lambda text, **files: workspace.prepare_auxiliary_data(
        annotations=workspace.write_file("a.csv", text), **files
    )


@pytest.mark.parametrize(
    "text",
    [
        HEADER + ROWS,
        HEADER + ROWS + "cat/0.png,ann,Cat\ncat/1.png,bob,\n",
        "Worker ID;Image;Answer\n ann ;0;CAT\nbob;cat\\0.png;dog\nann;2.png;dog\n",
        "annotation_id,annotator,choice,id,photo\n7,ann,cat,2,/data/upload/1/0123abcd-0.png\n"
        "8,bob,dog,2,/data/upload/1/0123abcd-0.png\n9,ann,dog,1,/data/local-files/?d=photos/dog/2.png\n",
    ],
)
def test_spellings_of_a_file_give_the_same_annotations(workspace, attach_file, text):
    assert attach_file(text)["annotations"] == {"ignored_count": 0, "equals_votes": False}
    assert read_stored_annotations(workspace) == EXPECTED


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (HEADER + ROWS + "cat/1.png,ann,owl\n", "a.csv, line 5: the data has no label 'owl'"),
        (HEADER + ROWS + "cat/9.png,ann,cat\n", "a.csv, line 5: the data has no id 'cat/9.png'"),
        (HEADER + ROWS + "0.png,bob,cat\n", "line 5: annotator 'bob' labels '0.png' as 'cat', but as 'dog' on line 3"),
        (HEADER + ROWS + "cat/1.png,,cat\n", "a.csv, line 5: the label 'cat' has no annotator"),
        ("", "a.csv is empty"),
        (HEADER, "a.csv has no rows under its header"),
        (HEADER + "cat/0.png,ann,\n", "a.csv has no annotations"),
        ("id,label\ncat/0.png,cat\n", "a.csv needs a header row that names 'id' and 'annotator' and 'label'"),
        ("id,annotator,label,answer\ncat/0.png,ann,cat,dog\n", "the votes could be in 'answer' or 'label'"),
    ],
)
def test_invalid_file_is_an_error_that_names_its_line(attach_file, text, expected):
    assert expected in get_error_message(attach_file, text)


@pytest.mark.parametrize(
    ("votes", "expected"),
    [("2,dog,1\n0,dog,1\n0,cat,1\n", True), ("0,cat,1\n0,dog,1\n1,cat,9\n", True), ("0,cat,2\n2,dog,1\n", False)],
)
def test_votes_are_recognized_as_the_annotations_by_their_counts(workspace, attach_file, votes, expected):
    result = attach_file(HEADER + ROWS, human=workspace.write_file("votes.csv", "id,vote,count\n" + votes))
    assert result["annotations"]["equals_votes"] is expected


def test_annotations_of_unscored_rows_are_counted_and_ignored(workspace):
    workspace.prepare_dataset(workspace.write_npz(np.array([0, -1, 1, 2])))
    path = workspace.write_file("a.csv", HEADER + "1,ann,0\n2,ann,0\n")
    assert workspace.prepare_auxiliary_data(annotations=path)["annotations"]["ignored_count"] == 1
    assert read_stored_annotations(workspace) == [(1, "ann", "0")]
    path.write_text(HEADER + "1,ann,0\n")
    assert "no annotation for any of the 3" in get_error_message(workspace.prepare_auxiliary_data, annotations=path)


@pytest.fixture
def write_manifest(workspace):
    workspace.write_images([f"{index}.png" for index in range(4)])
    return lambda text: workspace.write_file("photos/labels.csv", text)


def test_manifest_gives_the_majority_as_the_label_and_keeps_every_annotation(workspace, write_manifest):
    labels = workspace.read_labels(write_manifest(MANIFEST).parent)
    assert labels == {"0.png": "cat", "1.png": "dog", "2.png": "dog", "3.png": "cat"}
    workspace.prepare_auxiliary_data()
    expected = [(0, "ann", "dog"), (0, "bob", "cat"), (0, "eve", "Cat"), (1, "ann", "dog"), (1, "bob", "cat")]
    assert read_stored_annotations(workspace) == [*expected, (2, "eve", "dog")]


def test_annotations_file_replaces_those_of_the_manifest(workspace, write_manifest):
    workspace.prepare_dataset(write_manifest(MANIFEST))
    workspace.prepare_auxiliary_data(annotations=workspace.write_file("a.csv", HEADER + "3.png,joe,dog\n"))
    assert read_stored_annotations(workspace) == [(3, "joe", "dog")]


def test_manifest_of_one_annotator_has_only_labels(workspace, write_manifest):
    workspace.prepare_dataset(write_manifest("path,annotator,label\n0.png,1,cat\n1.png,1,dog\n"))
    assert "annotations" not in workspace.prepare_auxiliary_data()
    assert not workspace.paths.annotations.exists()


@pytest.mark.parametrize(
    ("row", "expected"),
    [("1.png,ann,cat", "annotator 'ann' labels '1.png' as 'cat', but as 'dog' on line 3"), ("1.png,,cat", "the label")],
)
def test_manifest_rejects_conflicting_and_anonymous_rows(workspace, write_manifest, row, expected):
    path = write_manifest(f"{MANIFEST}{row}\n")
    assert f"labels.csv, line 11: {expected}" in get_error_message(workspace.prepare_dataset, path)


def test_export_applies_a_decision_to_every_row_of_the_image(tmp_path):
    workspace = ExportWorkspace(tmp_path)
    workspace.write_images(*(f"{index}.png" for index in range(4)), root="set")
    workspace.write_file("set/labels.csv", MANIFEST)
    result = workspace.create_study("set", drop=["2.png"], relabel={"1.png": "cat"}).run_export()
    expected = [line.replace("1.png,ann,dog", "1.png,ann,cat") for line in MANIFEST.split() if line[0] != "2"]
    assert result.data.read_text().split() == expected
