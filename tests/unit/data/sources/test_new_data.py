"""New data for `predict`, and label files that override the labels of a source."""

import numpy as np
import pandas as pd
import pytest
from helpers.errors import get_error_message
from PIL import Image

from deepcurl.data.sources.fingerprints import compute_source_fingerprint
from deepcurl.data.sources.loading import open_source
from deepcurl.data.sources.new_data import build_new_source, match_classes, open_new_source

CLASSES = ["cat", "dog", "=owl"]


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_files(directory, names, **tables):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2)).save(directory / name)
    for stem, text in tables.items():
        (directory / f"{stem}.csv").write_text(text)


def read_labels(location, labels_from=None, split=None):
    """Return the class, or None, by the id of each selected row."""
    source = open_new_source(str(location), CLASSES, labels_from, None, split)
    indices = match_classes(source, CLASSES, "new")
    return {source.ids[row]: [*CLASSES, None][indices[row]] for row in source.get_selected_rows().tolist()}


@pytest.mark.parametrize(
    "expected",
    [
        {"a.png": None, "b.png": None},
        {"week_1/a.png": None, "week_2/b.png": None},
        {"Cat/a.png": "cat"},
        {"cat/a.png": "cat", "dog/indoor/b.png": "dog", "unlabeled/c.png": None, "d.png": None},
        {"train/cat/a.png": "cat", "train/dog/b.png": "dog", "test/c.png": None, "val/dog/d.png": "dog"},
    ],
)
def test_directory_yields_every_image_and_labels_those_below_a_class(tmp_path, expected):
    write_files(tmp_path, expected)
    assert read_labels(tmp_path) == expected


def test_split_selects_its_directory(tmp_path):
    write_files(tmp_path, [f"{split}/{name}/a.png" for split in ("train", "val") for name in ("cat", "dog")])
    assert read_labels(tmp_path, split="val") == {"val/cat/a.png": "cat", "val/dog/a.png": "dog"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("path,label\na.png,DOG\nb.png,\nc.png,'=owl", ["dog", None, "=owl", None]),
        ("path\na.png\nb.png\nc.png\nd.png", [None] * 4),
        ("path,camera\na.png,x\nb.png,x\nc.png,y\nd.png,y", [None] * 4),
    ],
)
def test_label_file_may_be_partial_or_have_no_labels(tmp_path, text, expected):
    write_files(tmp_path, ["a.png", "b.png", "c.png", "d.png"], labels=text)
    assert list(read_labels(tmp_path).values()) == expected
    assert list(read_labels("labels.csv").values()) == expected[: text.count("\n")]


def test_parquet_and_npz_need_no_labels(tmp_path):
    write_files(tmp_path, ["a.png"])
    pd.DataFrame({"image": [(tmp_path / "a.png").read_bytes()] * 2}).to_parquet("new.parquet")
    np.savez("new.npz", embeddings=np.eye(2))
    (tmp_path / "saved.csv").write_text("id,label\n0,\n1,dog")
    for name in ("new.parquet", "new.npz"):
        assert read_labels(name) == {0: None, 1: None}
        assert read_labels(name, "saved.csv") == {0: None, 1: "dog"}


@pytest.mark.parametrize(
    ("names", "tables", "expected"),
    [
        ([], {}, "is an empty directory"),
        ([], {"notes": "a,b"}, "has no images"),
        (["cat/a.png", "fox/b.png"], {}, "'fox/b.png' has the label 'fox' from the directory names"),
        (
            ["a.png"],
            {"labels": "path,label\na.png,fox"},
            "'a.png' has the label 'fox' from column 'label' of labels.csv",
        ),
        (["a.png"], {"labels": "path,label\na.png,cat\na.png,dog"}, "line 3: path 'a.png' is also on line 2"),
    ],
)
def test_invalid_directory_gets_an_error_that_names_the_cause(tmp_path, names, tables, expected):
    write_files(tmp_path, names, **tables)
    assert expected in get_error_message(read_labels, tmp_path)


def test_python_objects_need_no_labels():
    images = np.zeros((2, 4, 4), np.uint8)
    for arguments in [(images, None, None), (pd.DataFrame({"path": ["a", "b"]}), None, None), (None, None, np.eye(2))]:
        assert build_new_source(*arguments, None, None).labels == [None, None]
    source = build_new_source(images, [-1, "fox"], None, None, None)
    assert "row 1 has the label 'fox'" in get_error_message(match_classes, source, CLASSES, "new")


def test_label_file_overrides_the_labels_of_a_scored_source_and_enters_its_fingerprint(tmp_path):
    np.savez("data.npz", embeddings=np.eye(4), labels=[0, 1, -1, -1])
    fingerprints = set()
    for text, expected in {"ID;Label\n2;1.0\n0;": [0, 1, 1, None], "id,label\n0,1\n3,2\n3,2": [1, 1, None, 2]}.items():
        (tmp_path / "saved.csv").write_text(text)
        assert open_source("data.npz", "data", "saved.csv").labels == expected
        fingerprints.add(compute_source_fingerprint("data.npz", "data", "saved.csv"))
    assert len(fingerprints) == 2


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id,label\n9,0", "line 2: the data has no id '9'"),
        ("id,label\n1,0\n1,1", "line 3: 1 has the label '1', but '0' on line 2"),
        ("id,label\n1,cat", "the data has no class 'cat'"),
    ],
)
def test_invalid_label_file_is_rejected(tmp_path, text, expected):
    np.savez("data.npz", embeddings=np.eye(2), labels=[0, 1])
    (tmp_path / "saved.csv").write_text(text)
    assert expected in get_error_message(open_source, "data.npz", "data", "saved.csv")
