"""Each source format is exported with its decisions applied, and its standard loader reads the result."""

import gzip
import json
import struct

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers.synthetic_data import generate_images

from deepcurl.data.sources.loading import open_source


def read_labels(path):
    source = open_source(str(path), "data")
    return dict(zip(source.ids, source.labels, strict=True))


def test_class_directories_are_copied_byte_for_byte_and_colliding_names_are_numbered(workspace):
    from torchvision.datasets import ImageFolder

    source_images = workspace.write_images(
        "cat/1.png", "cat/2.png", "cat/deep/3.png", "dog/1.png", "dog/1_2.png", "dog/4.png"
    )
    workspace.write_file("photos/dog/broken.png", b"no image")
    workspace.write_file("photos/dog/notes.txt", "text")
    files_before = workspace.read_files(workspace.directory / "photos")
    workspace.create_study("photos", drop=["dog/4.png"], relabel={"cat/1.png": "dog", "cat/deep/3.png": "dog"})
    summary = str(workspace.run_export())
    assert workspace.read_exported_images() == {
        "cat/2.png": source_images["cat/2.png"],
        "dog/1.png": source_images["dog/1.png"],
        "dog/1_2.png": source_images["dog/1_2.png"],
        "dog/1_3.png": source_images["cat/1.png"],
        "dog/deep/3.png": source_images["cat/deep/3.png"],
    }
    assert [change[:5] for change in workspace.read_changes()] == [
        ("cat/1.png", "relabelled", "cat", "dog", "dog/1_3.png"),
        ("cat/deep/3.png", "relabelled", "cat", "dog", "dog/deep/3.png"),
        ("dog/4.png", "dropped", "dog", "", ""),
        ("dog/broken.png", "not scored", "dog", "", ""),
    ]
    assert "5 examples in 2 classes" in summary
    assert "2 relabelled, 1 dropped, 1 not scored" in summary
    assert (workspace.destination / "dog/notes.txt").read_text() == "text"
    assert ImageFolder(workspace.destination).targets == [0, 1, 1, 1, 1]
    assert list(read_labels(workspace.destination).values()) == ["cat", "dog", "dog", "dog", "dog"]
    assert workspace.read_files(workspace.directory / "photos") == files_before


def test_the_scored_split_is_exported_with_merged_spellings_and_without_empty_classes(workspace):
    names = ["train/cat/1", "train/cat/2", "train/Cat/1", "train/dog/1", "train/eel/1", "test/cat/1", "test/dog/1"]
    workspace.write_images(*(f"set/{name}.png" for name in names))
    summary = str(workspace.create_study("photos", drop=["set/train/eel/1.png"]).run_export())
    assert sorted(workspace.read_exported_images()) == ["cat/1.png", "cat/1_2.png", "cat/2.png", "dog/1.png"]
    assert not (workspace.destination / "eel").exists()
    assert "1 respelled" in summary
    assert "No example is left of 'eel'" in summary
    assert "'set/test'" in summary


def test_label_noise_is_not_exported(workspace):
    source_images = workspace.write_images(*(f"{name}/{number}.png" for name in "ab" for number in range(5)))
    workspace.create_study("photos", label_noise=0.5).run_export()
    assert (pd.read_parquet(workspace.paths.scores).label != [name[0] for name in source_images]).sum() == 5
    assert workspace.read_exported_images() == source_images
    assert not workspace.read_changes()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_csv_keeps_its_title_columns_and_encoding_and_only_label_columns_change(workspace, encoding):
    source_images = workspace.write_images("1.png", "2.png", "3.png", "4.png", root="set/img")
    header = "Données d'été\r\nid;Label;label_id;site;note\r\n"
    rows = ['1;chèvre;0;x;"a;\nb"\r\n', "2;chèvre;0;x; 007\r\n", "3;âne;1;y;c\r\n", "4;âne;1;y;d"]
    workspace.write_file("set/train.csv", "".join([header, *rows]).encode(encoding))
    result = workspace.create_study("set", drop=["img/3.png"], relabel={"img/1.png": "âne"}).run_export()
    assert result.data.read_bytes() == "".join([header, '1;âne;1;x;"a;\nb"\r\n', rows[1], rows[3]]).encode(encoding)
    assert workspace.read_exported_images() == {
        f"img/{name}": source_images[name] for name in ("1.png", "2.png", "4.png")
    }
    assert read_labels(workspace.destination) == {"img/1.png": "âne", "img/2.png": "chèvre", "img/4.png": "âne"}


def test_paths_in_a_label_file_cannot_escape_the_output_directory(workspace):
    absolute_image, sibling_image, inner_image = (
        workspace.write_file(name) for name in ("far/x.png", "near/x.png", "set/images/x.png")
    )
    workspace.write_file("set/list.csv", f"path,label\n{absolute_image},../../a\n../near/x.png,/b\nimages/x.png,/b\n")
    workspace.create_study("set/list.csv")
    files_before = set(workspace.read_files(workspace.directory))
    table = pd.read_csv(workspace.run_export().data)
    assert table.path.tolist() == ["images/x_2.png", "images/x_3.png", "images/x.png"]
    assert [(workspace.destination / path).read_bytes() for path in table.path] == [
        image_path.read_bytes() for image_path in (absolute_image, sibling_image, inner_image)
    ]
    assert all(name.startswith("clean/") for name in set(workspace.read_files(workspace.directory)) - files_before)


def test_a_relabeled_image_of_a_label_file_moves_to_its_new_class_directory(workspace):
    workspace.write_images("cat/1.png", "cat/2.png", "dog/1.png")
    label_file = workspace.write_file("labels.csv", "file,class\ncat/1.png,cat\ncat/2.png,cat\ndog/1.png,dog\n")
    result = workspace.create_study("photos", relabel={"cat/1.png": "dog"}, labels_from=str(label_file)).run_export()
    expected = {"cat/2.png": "cat", "dog/1.png": "dog", "dog/1_2.png": "dog"}
    assert read_labels(result.data) == read_labels(workspace.destination) == expected


def test_one_hot_csv_and_json_lines_keep_their_formats(workspace):
    workspace.write_images("1.png", "2.png", "3.png", root="flow/train")
    workspace.write_file("flow/train/_classes.csv", "filename, cat, dog\n1.png, 1, 0\n2.png, 0, 1\n3.png, 1, 0\n")
    result = workspace.create_study("flow", relabel={"train/3.png": "dog"}).run_export(workspace.directory / "a")
    assert result.data.read_text() == "filename, cat, dog\n1.png, 1, 0\n2.png, 0, 1\n3.png,0,1\n"

    workspace.write_images("1.png", "2.png", "3.png", root="hub")
    entries = [{"file_name": f"{index}.png", "label": index % 2, "box": {"x": [index]}} for index in (1, 2, 3)]
    workspace.write_file("hub/metadata.jsonl", "\n".join(map(json.dumps, entries)))
    result = workspace.create_study("hub", drop=["2.png"], relabel={"1.png": 0}).run_export()
    assert list(map(json.loads, result.data.read_text().splitlines())) == [entries[0] | {"label": 0}, entries[2]]


def test_per_directory_and_multi_split_label_files_keep_their_layout(workspace):
    workspace.write_images("a/1.png", "a/2.png", "b/1.png", "b/2.png", root="hub")
    for name in "ab":
        workspace.write_file(f"hub/{name}/metadata.csv", "file_name,label\n1.png,cat\n2.png,dog\n")
    workspace.create_study("hub", drop=["b/2.png"], relabel={"b/1.png": "dog"}).run_export(
        workspace.directory / "per_directory"
    )
    assert read_labels(workspace.directory / "per_directory") == {"a/1.png": "cat", "a/2.png": "dog", "b/1.png": "dog"}

    workspace.write_images("test/1.png", "train/1.png", "train/2.png", root="both")
    workspace.write_file("both/labels.csv", "path,label\ntest/1.png,cat\ntrain/1.png,cat\ntrain/2.png,dog\n")
    result = workspace.create_study("both", relabel={"train/1.png": "dog"}).run_export()
    assert result.data.read_text() == "path,label\ntest/1.png,cat\ntrain/1.png,dog\ntrain/2.png,dog\n"
    assert sorted(workspace.read_exported_images()) == ["test/1.png", "train/1.png", "train/2.png"]


def test_a_workbook_keeps_its_numeric_and_text_cell_types(workspace):
    workspace.write_images("1.png", "2.png", "3.png", root="set")
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me"])
    worksheet = workbook.create_sheet("photos")
    for row in [["path", "label", "note"], ["1.png", 1, "=1+1"], ["2.png", 2, 2.5], ["3.png", 2, "x"]]:
        worksheet.append(row)
    worksheet["C2"].data_type = "s"
    workbook.save(workspace.directory / "set/labels.xlsx")
    result = workspace.create_study("set/labels.xlsx", drop=["3.png"], relabel={"1.png": 2}).run_export()
    worksheet = openpyxl.load_workbook(result.data)["photos"]
    assert list(worksheet.values) == [("path", "label", "note"), ("1.png", 2, "=1+1"), ("2.png", 2, 2.5)]
    assert worksheet["C2"].data_type == "s"


def test_parquet_shards_keep_their_schema_and_load_as_a_hugging_face_dataset(workspace):
    datasets = pytest.importorskip("datasets")
    features = datasets.Features(
        image=datasets.Image(decode=False),
        fine_label=datasets.ClassLabel(names=["oak", "cat", "dog"]),
        coarse_label=datasets.ClassLabel(names=["plant", "animal"]),
        note=datasets.Value("string"),
    )
    images = [{"bytes": workspace.generate_png(), "path": None} for _ in range(140)]
    fine_labels = [1, 2] * 35 + [0, 1] * 35
    table = {"image": images, "fine_label": fine_labels, "coarse_label": [int(label > 0) for label in fine_labels]}
    table = pa.table(table | {"note": list(map(str, range(140)))}, features.arrow_schema)
    for number in (0, 1):
        pq.write_table(table.slice(70 * number, 70), workspace.write_file(f"hub/data/train-{number}.parquet", b""))
    workspace.create_study("hub", drop=[0, 139], relabel={65: "oak", 70: "dog"}).run_export()
    expected = table.to_pylist()
    expected[65] |= {"fine_label": 0, "coarse_label": 0}
    expected[70] |= {"fine_label": 2, "coarse_label": 1}
    shard_paths = sorted(map(str, workspace.destination.glob("data/*.parquet")))
    loaded = datasets.Dataset.from_parquet(shard_paths, cache_dir=str(workspace.directory / "hf"))
    assert loaded.features == features
    assert loaded.to_list() == expected[1:-1]


@pytest.mark.parametrize("build_cell", [str, lambda path: {"bytes": None, "path": path}])
def test_images_that_parquet_references_by_path_are_copied(workspace, build_cell):
    inner_image, absolute_image, _ = (
        workspace.write_file("set/img/x.png"),
        workspace.write_file("x.png"),
        workspace.write_file("set/img/y.png"),
    )
    paths = ["img/x.png", str(absolute_image), "img/y.png"]
    pd.DataFrame({"image": list(map(build_cell, paths)), "label": ["a", "b", "b"]}).to_parquet(
        workspace.directory / "set/t.parquet"
    )
    result = workspace.create_study("set/t.parquet", drop=[2], relabel={0: "b"}).run_export()
    assert pd.read_parquet(result.data).values.tolist() == [
        [build_cell("img/x.png"), "b"],
        [build_cell("__images/x.png"), "b"],
    ]
    assert workspace.read_exported_images() == {
        "img/x.png": inner_image.read_bytes(),
        "__images/x.png": absolute_image.read_bytes(),
    }


@pytest.mark.parametrize(("save", "order"), [(np.savez, "C"), (np.savez_compressed, "F")])
def test_an_npz_keeps_its_types_and_every_array_loses_the_same_rows(workspace, save, order):
    images = np.asarray(np.random.default_rng(0).integers(0, 4096, (3, 3, 5, 5), np.uint16), order=order)
    arrays = {"labels": np.int8([[0], [2], [1]]), "classes": np.array(["z", "y", "x"]), "weights": np.arange(3.0)}
    save(workspace.directory / "set.npz", images=images, **arrays, mean=np.ones(2))
    result = workspace.create_study("set.npz", drop=[1], relabel={0: "x"}).run_export()
    expected = arrays | {"images": images[::2], "labels": np.int8([[2], [1]]), "weights": np.array([0.0, 2])}
    with np.load(result.data) as exported:
        assert set(exported) == {*expected, "mean"}
        for name, values in expected.items():
            np.testing.assert_array_equal(exported[name], values, strict=True)


def test_idx_pairs_keep_their_names_and_compression(workspace):
    images = generate_images(np.arange(5) % 2)[..., 0]

    def encode_idx(values):
        return b"\0\0\x08" + struct.pack(f">B{values.ndim}I", values.ndim, *values.shape) + values.tobytes()

    def build_idx_files(train, test, labels):
        return {
            "train-images-idx3-ubyte.gz": encode_idx(train),
            "train-labels-idx1-ubyte.gz": encode_idx(np.uint8(labels[: len(train)])),
            "t10k-images-idx3-ubyte": encode_idx(test),
            "t10k-labels-idx1-ubyte": encode_idx(np.uint8(labels[len(train) :])),
        }

    for name, content in build_idx_files(images[:3], images[3:], [0, 1, 0, 1, 0]).items():
        workspace.write_file(f"raw/{name}", gzip.compress(content) if name.endswith(".gz") else content)
    workspace.create_study("raw", drop=[1], relabel={4: 1}, split="all").run_export()
    exported = {
        name: gzip.decompress(content) if name.endswith(".gz") else content
        for name, content in workspace.read_files().items()
        if "idx" in name
    }
    assert exported == build_idx_files(images[[0, 2]], images[3:], [0, 0, 1, 1])

    workspace.create_study("raw", drop=[1]).run_export(workspace.directory / "train")
    assert sorted(workspace.read_files(workspace.directory / "train")) == [
        "changes.csv", "train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"
    ]  # fmt: skip
    workspace.run_export(workspace.directory / "all", all_splits=True)
    for name in ("t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"):
        assert (workspace.directory / "all" / name).read_bytes() == (workspace.directory / "raw" / name).read_bytes()
