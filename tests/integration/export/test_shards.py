"""The loaders that read Parquet or WebDataset shards also read their export."""

import io
import json
import tarfile
from functools import partial

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

CARD = """---
license: mit
configs:
- config_name: default
  data_files:
  - {split: train, path: data/train-*}
  - {split: test, path: data/test-*}
dataset_info:
  features:
  - {name: image, dtype: image}
  - {name: label, dtype: {class_label: {names: {'0': cat, '1': dog}}}}
  splits:
  - {name: train, num_bytes: 1, num_examples: 4}
  - {name: test, num_bytes: 1, num_examples: 4}
---
# Pets
"""


@pytest.fixture
def load_hub_dataset(tmp_path, monkeypatch):
    """`datasets.load_dataset`, offline and with an empty cache."""
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    return partial(datasets.load_dataset, cache_dir=str(tmp_path / "hub_cache"))


def build_table(workspace, **columns):
    return pa.table(
        {"image": [{"bytes": workspace.generate_png(), "path": None} for _ in range(4)], "label": [0, 1, 0, 1]}
        | columns
    )


def write_tar(path, members):
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def read_tar(path):
    with tarfile.open(path) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def test_pandas_and_hugging_face_read_the_directory_of_exported_shards(workspace, load_hub_dataset):
    for index in range(2):
        pq.write_table(build_table(workspace), workspace.write_file(f"set/part-{index}.parquet", b""))
    result = workspace.create_study("set", drop=[0], relabel={5: 0}).run_export()
    expected = [1, 0, 1, 0, 0, 0, 1]
    assert pd.read_parquet(workspace.destination).label.tolist() == expected
    assert list(load_hub_dataset("parquet", data_dir=str(workspace.destination))["train"]["label"]) == expected
    assert pd.read_csv(result.changes).source_id.tolist() == [0, 5]


@pytest.mark.parametrize("all_splits", [False, True])
def test_a_hub_repository_loads_with_its_card_after_a_drop_and_a_new_class(workspace, load_hub_dataset, all_splits):
    import datasets

    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=["cat", "dog"]))
    for split in ("train", "test"):
        table = build_table(workspace).cast(features.arrow_schema)
        pq.write_table(table, workspace.write_file(f"hub/data/{split}-00000-of-00001.parquet", b""))
    workspace.write_file("hub/README.md", CARD)
    workspace.create_study("hub", drop=[0], relabel={1: "fox"}).run_export(all_splits=all_splits)
    loaded = load_hub_dataset(str(workspace.destination))
    assert {split: list(rows["label"]) for split, rows in loaded.items()} == {"train": [2, 0, 1]} | (
        {"test": [0, 1, 0, 1]} if all_splits else {}
    )
    assert loaded["train"].features["label"].names == ["cat", "dog", "fox"]
    assert (workspace.destination / "README.md").read_text().endswith("---\n# Pets\n")


def test_view_types_categories_and_compression_are_preserved(workspace):
    labels = pa.DictionaryArray.from_arrays(pa.array([1, 0, 1, 0], pa.int8()), ["dog", "cat"])
    notes, blobs = pa.array(list("abcd"), pa.string_view()), pa.array([b"1"] * 4, pa.binary_view())
    table = build_table(
        workspace, label=labels, note=notes, blob=blobs, class_name=pa.array(labels.to_pylist(), pa.string_view())
    )
    pq.write_table(table, workspace.directory / "set.parquet", compression="zstd")
    exported = pq.ParquetFile(workspace.create_study("set.parquet", drop=[1], relabel={2: "dog"}).run_export().data)
    expected = table.to_pylist()
    expected[2] |= {"label": "dog", "class_name": "dog"}
    assert exported.read().to_pylist() == [expected[0], *expected[2:]]
    assert exported.schema_arrow == table.schema
    assert exported.read()["label"].chunk(0).dictionary.to_pylist() == ["dog", "cat"]
    assert exported.metadata.row_group(0).column(0).compression == "ZSTD"


@pytest.mark.parametrize("suffix", [".tar", ".tar.gz"])
def test_tar_shards_lose_whole_samples_and_update_every_member_that_holds_the_label(workspace, suffix):
    def build_sample(key, label):
        record = {"name": ["cat", "dog"][label], "original_label": label, "width": key}
        return {
            f"{key}.png": workspace.generate_png(),
            f"{key}.cls": b"%d\n" % label,
            f"{key}.json": json.dumps(record).encode(),
        }

    keys = {f"train-0{suffix}": range(4), f"train-1{suffix}": [4], f"test-0{suffix}": [5, 6]}
    shards = {name: {} for name in keys}
    for name, members in shards.items():
        for key in keys[name]:
            members |= build_sample(key, key % 2)
        write_tar(workspace.write_file(f"set/{name}", b""), members)
    workspace.write_file("set/sizes.json", json.dumps({name: len(shard_keys) for name, shard_keys in keys.items()}))
    workspace.create_study("set", drop=["1", "4"], relabel={"0": 1}).run_export(all_splits=True)
    expected = {name: content for name, content in shards[f"train-0{suffix}"].items() if name[0] != "1"}
    expected |= {"0.cls": b"1\n", "0.json": b'{"name": "dog", "original_label": 0, "width": 0}'}
    assert list(read_tar(workspace.destination / f"train-0{suffix}").items()) == list(expected.items())
    assert read_tar(workspace.destination / f"train-1{suffix}") == {}
    assert (workspace.destination / f"test-0{suffix}").read_bytes() == (
        workspace.directory / f"set/test-0{suffix}"
    ).read_bytes()
    assert list(json.loads((workspace.destination / "sizes.json").read_text()).values()) == [3, 0, 2]


def test_hugging_face_reads_tar_shards_with_labels_in_json(workspace, load_hub_dataset):
    members = {}
    for key, label in enumerate(["cat", "dog", "dog"]):
        members |= {f"{key}.png": workspace.generate_png(), f"{key}.json": json.dumps({"label": label}).encode()}
    write_tar(workspace.write_file("set/shard.tar", b""), members)
    workspace.create_study("set", drop=["0"], relabel={"1": "fox"}).run_export()
    loaded = load_hub_dataset("webdataset", data_dir=str(workspace.destination))["train"]
    assert list(loaded["json"]) == [{"label": "fox"}, {"label": "dog"}]
