"""Directory layouts and label files of datasets from Kaggle, Roboflow and the Hugging Face Hub."""

import json
import os
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers.dataset_workspace import generate_noise, get_labels_by_id, read_rows
from helpers.errors import get_error_message

from deepcurl.data.dataset import load_prepared_dataset
from deepcurl.data.sources.fingerprints import compute_source_fingerprint

CLASS_PATHS = [f"{name}/{row}.png" for name in ("cat", "dog") for row in range(2)]


def run_suggestions(workspace, source):
    """Run each command that the error for `source` suggests, and return the labels by id that it reads."""
    return workspace.run_suggested_commands(get_error_message(workspace.prepare_dataset, source))


def join_paths(*directories, names=CLASS_PATHS):
    return [f"{directory}/{name}" for directory in directories for name in names]


@pytest.mark.parametrize(
    ("training_directory", "other_paths"),
    [
        ("training_set", join_paths("test_set")),
        ("seg_train/seg_train", [*join_paths("seg_test/seg_test"), "seg_pred/seg_pred/1.png"]),
        ("train2017", join_paths("val2017")),
        ("TRAIN", join_paths("Dev")),
        ("TrainSet", join_paths("TestSet")),
        ("archive/data/train", [*join_paths("archive/data/valid"), "archive/cover.png"]),
        ("data/train", [*join_paths("data/test"), "samples/1.png"]),
        ("train", [*join_paths("test"), "single_prediction/1.png"]),
        ("train", ["samples/1.png"]),
        ("train", ["test/1.png", "test/2.png"]),
        ("train", []),
    ],
)
def test_training_split_is_found(workspace, training_directory, other_paths):
    dataset = workspace.prepare_dataset(workspace.write_images([*join_paths(training_directory), *other_paths]))
    assert get_labels_by_id(dataset) == {f"{training_directory}/{name}": name[:3] for name in CLASS_PATHS}
    assert re.match(rf"Read 4 images in 2 classes from the split '{training_directory[:4]}", dataset.summary["read"][0])


@pytest.mark.parametrize(
    "names",
    [
        join_paths("bus", "train", names=["1.png"]),
        join_paths("bullet train", "freight train", names=["1.png"]),
        join_paths("beaker", "flask", "pipette", "test tube", "train", names=["1.png"]),
        join_paths("bus", "train"),
    ],
)
def test_class_may_have_the_name_of_a_split(workspace, names):
    assert workspace.read_labels(workspace.write_images(names)) == {name: name.partition("/")[0] for name in names}


def test_class_called_train_inside_training_split_stays_a_class(workspace):
    names = join_paths("train", "test", names=["train/1.png", "test tube/1.png"])
    assert workspace.prepare_dataset(workspace.write_images(names)).summary["classes"] == ["test tube", "train"]


def test_same_directory_as_test_set_gives_its_evaluation_split(workspace):
    root = workspace.write_images([*join_paths("train", "valid"), "test/1.png"])
    workspace.prepare_dataset(root)
    workspace.prepare_auxiliary_data(test=root)
    assert load_prepared_dataset(workspace.paths.test).ids.tolist() == join_paths("valid")


def test_two_training_splits_are_rejected_with_working_commands(workspace):
    first, second, third = run_suggestions(workspace, workspace.write_images(join_paths("train", "train aug", "test")))
    assert first == second == {name: name[:3] for name in CLASS_PATHS}
    assert set(third.values()) == {"train", "train aug", "test"}


def test_unlabeled_splits_are_not_read_as_classes(workspace):
    root = workspace.write_images(join_paths("train", "test", names=["1.png", "2.png"]))
    assert "neither class directories nor a label file" in get_error_message(workspace.prepare_dataset, root)
    assert workspace.prepare_dataset(root, labels_from="folders").summary["classes"] == ["test", "train"]


@pytest.mark.parametrize(
    ("header", "cell"),
    [("id,label", "00{}"), ("Image ID,Species", "{}"), ("image_name,target", "00{}.png"), ("id,has_cactus", "00{}")],
)
def test_competition_ids_resolve_to_their_files(workspace, header, cell):
    root = workspace.write_images(join_paths("train_images", "test_images", names=[f"00{row}.png" for row in range(5)]))
    workspace.write_file(
        "photos/train.csv", "\n".join([header, *(f"{cell.format(row)},{row % 2}" for row in range(4))])
    )
    workspace.write_file("photos/sample_submission.csv", f"{header}\n000,0\n001,1")
    expected = {f"train_images/00{row}.png": row % 2 for row in range(4)}
    assert workspace.read_labels(root / "train.csv") == workspace.read_labels(root) == expected
    assert read_rows(workspace.paths.data.skipped) == [("train_images/004.png", "no row in train.csv")]
    workspace.prepare_auxiliary_data(human=workspace.write_file("votes.csv", "id,vote\n001,0"))
    assert [row[0] for row in read_rows(workspace.paths.votes)] == [[0, 0], [1, 0], [0, 0], [0, 0]]


def test_missing_training_image_is_not_taken_from_test_split(workspace):
    root = workspace.write_images(["train/0.png", "train/1.png", "test/2.png"])
    workspace.write_file("photos/train.csv", "id,label\n0,a\n1,b\n2,a")
    assert workspace.read_labels(root) == {"train/0.png": "a", "train/1.png": "b"}
    assert read_rows(workspace.paths.data.skipped) == [("2", "no such file")]


def test_ids_that_match_two_directories_are_rejected_with_working_commands(workspace):
    root = workspace.write_images(join_paths("train_images", "train_masks", names=["0.png", "1.png"]))
    workspace.write_file("photos/train.csv", "id,label\n0,a\n1,b")
    assert run_suggestions(workspace, root) == [{"0.png": "a", "1.png": "b"}] * 2


def test_two_label_columns_are_rejected_unless_they_agree(workspace):
    workspace.write_images(["0.png", "1.png", "2.png"], root=".")
    manifest = workspace.write_file("list.csv", "file,class_id,species\n0.png,5,a\n1.png,6,b\n2.png,5,a")
    assert workspace.prepare_dataset(manifest).summary["classes"] == ["a", "b"]
    manifest.write_text("file,class_id,species\n0.png,5,a\n1.png,6,b\n2.png,6,a")
    assert [list(labels.values()) for labels in run_suggestions(workspace, manifest)] == [["a", "b", "a"], [5, 6, 6]]


def test_roboflow_one_hot_columns_give_the_class_order(workspace):
    root = workspace.write_images(join_paths("train", "valid", names=["0.png", "1.png", "2.png"]))
    for split in ("train", "valid"):
        text = "filename, owl, Unlabeled, cat, remarks\n0.png, 0, 0, 1, seen\n1.png, 1, 0, 0\n2.png, 0, 1, 0"
        workspace.write_file(f"photos/{split}/_classes.csv", text)
    workspace.write_file("photos/README.roboflow.txt", "Exported in 2024, with 6 images")
    assert workspace.read_labels(root) == {"train/0.png": "cat", "train/1.png": "owl"}
    assert workspace.prepare_auxiliary_data()["classes"] == ["owl", "cat"]
    assert read_rows(workspace.paths.skipped) == [("data", "train/2.png", "no label")]


def test_hugging_face_metadata_labels_the_training_split(workspace):
    names = join_paths("train/batch0", "train/batch1", "test", names=["0.png", "1.png"])
    root = workspace.write_images(names)
    lines = [
        json.dumps({"file_name": name, "label": row % 2, "text": f"photo {row}"}) for row, name in enumerate(names)
    ]
    workspace.write_file("photos/metadata.jsonl", "\n".join(lines))
    assert workspace.read_labels(root) == dict(zip(names[:4], [0, 1, 0, 1], strict=True))


def test_each_directory_may_have_its_own_metadata(workspace):
    root = workspace.write_images(join_paths("a", "b", names=["0.png", "1.png"]))
    for directory in "ab":
        workspace.write_file(f"photos/{directory}/metadata.csv", "file_name,label\n0.png,cat\n1.png,dog")
    assert list(workspace.read_labels(root).values()) == ["cat", "dog"] * 2


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.csv", "file_name,text\ncat/0.png,a cat\ncat/1.png,it naps\ndog/0.png,a dog\ndog/1.png,it barks"),
        ("metadata.csv", "file_name,label\ncat/0.png,0\ndog/0.png,1"),
        ("votes.csv", "id,label\ncat/0.png,cat\ncat/0.png,dog"),
        ("votes.csv", "id,label\ncat/0.png,cat\ncat/1.png,dog"),
        ("blur.csv", "id,blur\ncat/0.png,1\ncat/1.png,2\ndog/0.png,1\ndog/1.png,2"),
    ],
)
def test_unrelated_table_does_not_override_class_directories(workspace, name, text):
    workspace.write_file(f"photos/{name}", text)
    assert workspace.read_labels(workspace.write_images(CLASS_PATHS)) == {name: name[:3] for name in CLASS_PATHS}


def test_metadata_that_contradicts_class_directories_is_rejected_with_working_commands(workspace):
    workspace.write_file("photos/metadata.csv", "file_name,label\ncat/0.png,cat\ncat/1.png,dog\ndog/0.png,dog")
    table_labels, directory_labels = run_suggestions(workspace, workspace.write_images(CLASS_PATHS))
    assert (table_labels["cat/1.png"], directory_labels["cat/1.png"]) == ("dog", "cat")


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("_classes.csv", "filename,a,b\n0.png,1,0\n1.png,1,1", 3),
        ("metadata.jsonl", '{"file_name": "0.png", "label": ["a"]}\n{"file_name": "1.png", "label": ["a", "b"]}', 2),
        ("train.csv", "image,labels\n0.png,a\n1.png,b\n2.png,a b", 4),
        ("train.csv", "image,label\n0.png,a\n1.png,b\n2.png,b|a", 4),
        ("train.csv", "image,label\n0.png,a\n1.png,b\n0.png,b", 4),
    ],
)
def test_multi_label_row_is_rejected_with_its_line_number(workspace, name, text, line):
    workspace.write_file(f"photos/{name}", text)
    message = get_error_message(workspace.prepare_dataset, workspace.write_images(["0.png", "1.png", "2.png"]))
    assert f"line {line}: " in message and re.search("takes one .*per image", message)


@pytest.mark.parametrize("build_cell", [lambda path: {"bytes": None, "path": path}, str])
def test_parquet_may_hold_paths_instead_of_images(workspace, build_cell):
    images = generate_noise(2)
    root = workspace.write_images(["0.png", "1.png"], images)
    pd.DataFrame(
        {"image": [build_cell(str(root / "0.png")), build_cell("photos/1.png")], "species": ["a", "b"]}
    ).to_parquet(source := workspace.directory / "paths.parquet")
    assert np.array_equal(workspace.prepare_dataset(source).images, images)
    before = compute_source_fingerprint(str(source))
    os.truncate(root / "1.png", 10)
    assert compute_source_fingerprint(str(source)) != before


def test_parquet_label_column_is_the_one_with_declared_class_names(workspace):
    source = workspace.write_parquet(
        [1, 0], class_names=["a", "b"], columns=("image", "condition"), category=["x", "y"]
    )
    assert list(workspace.read_labels(source).values()) == ["b", "a"]
    assert list(workspace.read_labels(source, label_column="category").values()) == ["x", "y"]


def test_data_and_test_set_read_their_own_shards(workspace):
    for seed, split in enumerate(["train", "validation", "test"]):
        workspace.write_parquet(
            [0, 1] * (seed + 1), generate_noise(2 * seed + 2, seed=seed), f"hub/data/{split}-00000.parquet"
        )
    dataset = workspace.prepare_dataset(workspace.directory / "hub")
    workspace.prepare_auxiliary_data(test=workspace.directory / "hub")
    assert (len(dataset), len(load_prepared_dataset(workspace.paths.test))) == (2, 6)
    assert "not scored or pruned: 'test', 'val'" in dataset.summary["read"][1]
    (workspace.directory / "hub/data/train-00000.parquet").unlink()
    assert sorted(map(len, run_suggestions(workspace, workspace.directory / "hub"))) == [4, 6, 10]


def test_one_element_list_is_a_single_label(workspace):
    table = pq.read_table(workspace.write_parquet([0, 1, 0]))
    pq.write_table(table.set_column(1, "label", pa.array([[3], [4], []])), workspace.directory / "data.parquet")
    assert workspace.read_labels(workspace.directory / "data.parquet") == {0: 3, 1: 4}


def test_split_tables_select_rows_of_one_class_root(workspace):
    root = workspace.write_images(join_paths("images"))
    for row, split in enumerate(["train", "test"]):
        workspace.write_file(f"photos/{split}.csv", f"path,label\nimages/cat/{row}.png,cat\nimages/dog/{row}.png,dog")
    assert workspace.prepare_dataset(root).ids.tolist() == ["images/cat/0.png", "images/dog/0.png"]
    workspace.prepare_auxiliary_data(test=root)
    assert load_prepared_dataset(workspace.paths.test).ids.tolist() == ["images/cat/1.png", "images/dog/1.png"]
