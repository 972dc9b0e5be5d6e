"""A DataFrame of paths that `deepcurl.score` received is exported as class directories and a Parquet file."""

from pathlib import Path

import numpy as np
import pandas as pd

import deepcurl
from deepcurl.study.source_locator import record_source_location


def test_a_dataframe_keeps_its_columns_index_and_other_splits(workspace, monkeypatch):
    monkeypatch.chdir(workspace.directory)
    images = workspace.write_images(*(f"{index}.png" for index in range(24)))
    masks = workspace.write_images(*(f"{index}.png" for index in range(24)), root="masks")
    columns = {
        "file_name": [Path("photos", name) for name in images],
        "class": pd.Categorical(["b", "a"] * 12, ["b", "a"]),
    }
    columns |= {
        "split": ["train"] * 20 + ["test"] * 4,
        "patient_id": range(100, 124),
        "mask": [f"masks/{name}" for name in masks],
    }
    frame = pd.DataFrame(columns, index=pd.Index(range(48, 0, -2), name="key"))
    decisions = workspace.write_file("decisions.csv", "id,action,label\nphotos/0.png,drop,\nphotos/1.png,relabel,b\n")
    deepcurl.score(frame, probabilities=np.full((24, 2), 0.5), out="results", decisions=decisions, progress=False)
    monkeypatch.chdir("/")
    exported = pd.read_parquet(workspace.run_export().data)
    expected = frame.iloc[1:].copy()
    expected.loc[46, "class"] = "b"
    pd.testing.assert_frame_equal(
        exported[["class", "split", "patient_id"]], expected[["class", "split", "patient_id"]]
    )
    assert exported.label.tolist() == expected["class"].tolist()
    assert exported.path.equals(exported.file_name)
    assert [(workspace.destination / path).read_bytes() for path in exported.path] == list(images.values())[1:]
    assert [(workspace.destination / path).read_bytes() for path in exported["mask"]] == list(masks.values())[1:]
    assert [path.split("/")[1:3] for path in exported.path] == expected[["split", "class"]].values.tolist()


def test_dataframe_labels_are_sanitized_into_distinct_class_directories(workspace, monkeypatch):
    monkeypatch.chdir(workspace.directory)
    source_images = workspace.write_images(*(f"{index}/x.png" for index in range(20)))
    labels = ["../up", "a/b", "a_b", ".."] * 5
    frame = pd.DataFrame({"path": [f"photos/{name}" for name in source_images], "label": labels})
    deepcurl.score(frame, probabilities=np.full((20, 4), 0.25), out="results", progress=False)
    record_source_location(workspace.paths)
    monkeypatch.chdir("/")
    table = pd.read_parquet(workspace.run_export().data)
    assert table.label.tolist() == labels
    assert [workspace.read_exported_images()[path] for path in table.path] == list(source_images.values())
    assert sorted(path.name for path in workspace.destination.iterdir() if path.is_dir()) == [
        "_.",
        "_._up",
        "a_b",
        "a_b_2",
    ]
