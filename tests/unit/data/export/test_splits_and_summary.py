"""Other splits are never changed, label files keep their format, and the summary and the change list are accurate."""

import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers.errors import get_error_message

from deepcurl.study.export import export_study
from deepcurl.utils.parquet import read_arrays, read_metadata, write_table


def test_a_table_keeps_the_rows_and_images_of_its_other_splits(workspace):
    images = workspace.write_images(*(f"{index}.png" for index in range(5)), root="set")
    training_lines = ["0.png,cat,train\n", "1.png,dog,train\n", "2.png,dog,train\n"]
    other_split_lines = "3.png, Cat,test\n4.png,,test\n1.png,dog,val\nmissing.png,dog,val\n"
    workspace.write_file("set/data.csv", "".join(["path,label,split\n", *training_lines, other_split_lines]))
    result = workspace.create_study("set/data.csv", drop=["1.png"], relabel={"2.png": "cat"}).run_export()
    assert result.data.read_text() == f"path,label,split\n0.png,cat,train\n2.png,cat,train\n{other_split_lines}"
    assert workspace.read_exported_images() == images
    assert result.counts == {"dropped": 1, "relabelled": 1}
    assert result.examples == 2
    assert "exported unchanged: 'test' (2 examples), 'val' (2 examples)" in str(result)


def test_a_row_that_changed_its_split_since_scoring_raises_an_error(workspace):
    workspace.write_images("0.png", "1.png", "2.png", root="set")
    path = workspace.write_file("set/data.csv", "path,label,split\n0.png,cat,train\n1.png,dog,train\n2.png,dog,test\n")
    workspace.create_study("set/data.csv")
    path.write_text(path.read_text().replace("1.png,dog,train", "1.png,dog,test"))
    assert "'1.png' is in a different split" in get_error_message(workspace.run_export)


def test_parquet_keeps_the_rows_of_its_other_splits(workspace):
    columns = {
        "image": [workspace.generate_png() for _ in range(4)],
        "label": [0, 0, 1, 1],
        "is_valid": [True, False, False, False],
    }
    pq.write_table(table := pa.table(columns), workspace.directory / "set.parquet")
    assert pq.read_table(workspace.create_study("set.parquet", drop=[2]).run_export().data) == table.take([0, 1, 3])


def test_all_splits_writes_the_whole_layout_of_a_directory(workspace):
    names = ["train/cat/1", "train/cat/2", "train/dog/1", "test/cat/1", "test/Dog/2", "val/cat/1"]
    workspace.write_images(*(f"set/{name}.png" for name in names))
    for name in ("README.md", "set/test/cat/1.json"):
        workspace.write_file(f"photos/{name}", "{}")
    expected = workspace.read_files(workspace.directory / "photos")
    del expected["set/train/cat/2.png"]
    workspace.create_study("photos", drop=["set/train/cat/2.png"]).run_export(all_splits=True)
    assert workspace.read_files() == expected | {"changes.csv": workspace.read_files()["changes.csv"]}
    result = workspace.run_export(workspace.directory / "train")
    assert sorted(workspace.read_files(result.directory)) == ["README.md", "cat/1.png", "changes.csv", "dog/1.png"]
    assert "`--all-splits` adds them" in str(result)


def test_a_study_of_all_splits_keeps_them_in_their_directories(workspace):
    workspace.write_images("train/cat/1.png", "train/dog/1.png", "test/cat/1.png", "test/dog/2.png")
    workspace.create_study("photos", relabel={"test/cat/1.png": "dog"}, split="all").run_export()
    assert sorted(workspace.read_exported_images()) == [
        "test/dog/1.png",
        "test/dog/2.png",
        "train/cat/1.png",
        "train/dog/1.png",
    ]


def test_list_files_follow_the_class_directories(workspace):
    workspace.write_images(*(f"images/{name}.png" for name in ["cat/a", "cat/b", "cat/c", "cat/d", "dog/e", "dog/f"]))
    workspace.write_file("photos/meta/train.txt", "cat/a\ncat/b\ncat/c\ndog/e\n")
    workspace.write_file("photos/meta/test.txt", "cat/c\ncat/d\ndog/f\n")
    workspace.create_study("photos", drop=["images/cat/b.png", "images/cat/c.png"], relabel={"images/cat/a.png": "dog"})
    workspace.run_export(all_splits=True)
    assert (workspace.destination / "meta/train.txt").read_text() == "dog/a\ndog/e\n"
    assert (workspace.destination / "meta/test.txt").read_text() == "cat/c\ncat/d\ndog/f\n"
    assert sorted(workspace.read_exported_images()) == [
        f"images/{name}.png" for name in ["cat/c", "cat/d", "dog/a", "dog/e", "dog/f"]
    ]
    result = workspace.run_export(workspace.directory / "train")
    assert sorted(workspace.read_files(result.directory)) == [
        "changes.csv",
        "images/dog/a.png",
        "images/dog/e.png",
        "meta/train.txt",
    ]


@pytest.mark.parametrize("separator", [" ", "\t", "   ", ","])
def test_a_list_without_a_header_keeps_its_format(workspace, separator):
    workspace.write_images(*(f"images/{name} 0.png" for name in "abcde"), root="set")

    def format_lines(*rows):
        return "".join(f"images/{name} 0.png{separator}{label}\r\n" for name, label in rows).encode()

    workspace.write_file("set/train.txt", b"# pets\r\n" + format_lines("a0", "b0", "c1", "d1"))
    workspace.write_file("set/test.txt", format_lines("e1"))
    workspace.create_study("set", drop=["images/b 0.png"], relabel={"images/a 0.png": 1}).run_export(all_splits=True)
    assert (workspace.destination / "train.txt").read_bytes() == b"# pets\r\n" + format_lines("a1", "c1", "d1")
    assert (workspace.destination / "test.txt").read_bytes() == format_lines("e1")
    assert len(workspace.read_exported_images()) == 4
    assert len(workspace.read_files(workspace.run_export(workspace.directory / "train").directory)) == 5


def test_the_columns_of_a_list_follow_the_label_and_its_masks_follow_the_images(workspace):
    workspace.write_images(
        *(f"{directory}/{name}.png" for directory in ("images", "annotations/trimaps") for name in "abcd")
    )
    workspace.write_file("photos/annotations/list.txt", "#name class kind\na 1 7\nb 1 7\nc 2 9\nd 2 9\n")
    result = workspace.create_study("photos", drop=["images/b.png"], relabel={"images/c.png": 1}).run_export()
    assert result.data.read_text() == "#name class kind\na 1 7\nc 1 7\nd 2 9\n"
    assert sorted(workspace.read_exported_images()) == [
        f"{directory}/{name}.png" for directory in ("annotations/trimaps", "images") for name in "acd"
    ]


def test_competition_test_files_are_unchanged_although_they_repeat_the_training_ids(workspace):
    workspace.write_images(*(f"{split}/{index}.png" for split in ("train", "test") for index in range(4)))
    for name in ("train.csv", "test.csv", "sample_submission.csv"):
        workspace.write_file(f"photos/{name}", "id,label\n0,a\n1,a\n2,b\n3,b\n")
    expected = workspace.read_files(workspace.directory / "photos") | {"train.csv": b"id,label\n1,a\n2,b\n3,b\n"}
    del expected["train/0.png"]
    workspace.create_study("photos", drop=["train/0.png"]).run_export(all_splits=True)
    assert workspace.read_files() == expected | {"changes.csv": workspace.read_files()["changes.csv"]}


def test_label_studio_files_keep_their_server_paths_and_predictions(workspace):
    def build_task(index, label):
        result = {"from_name": "choice", "type": "choices", "value": {"choices": [label]}}
        prediction = result | {"value": {"choices": ["cat"]}}
        data = {"image": f"/data/upload/3/0123abcd-{index}.png"}
        return {
            "id": index,
            "data": data,
            "annotations": [{"id": 1, "result": [result]}],
            "predictions": [{"result": [prediction]}],
        }

    def format_csv(*rows):
        lines = (f"{index},{label},{index},/data/upload/3/0123abcd-{index}.png\n" for index, label in rows)
        return "".join(["annotation_id,choice,id,image\n", *lines])

    workspace.write_images("0.png", "1.png", "2.png", "3.png", root="set/images")
    rows, expected = list(enumerate(["cat", "cat", "dog", "dog"])), [(0, "dog"), (2, "dog"), (3, "fox")]
    decisions = {"drop": ["images/1.png"], "relabel": {"images/0.png": "dog", "images/3.png": "fox"}}
    workspace.write_file("set/project.json", json.dumps([build_task(*row) for row in rows]))
    workspace.write_file("set/project.csv", format_csv(*rows))
    result = workspace.create_study("set/project.json", **decisions).run_export()
    assert json.loads(result.data.read_text()) == [build_task(*row) for row in expected]
    assert len(workspace.read_exported_images()) == 3
    result = workspace.create_study("set/project.csv", **decisions).run_export(workspace.directory / "csv")
    assert result.data.read_text() == format_csv(*expected)


def test_a_json_object_from_paths_to_labels_keeps_its_format(workspace):
    workspace.write_images("a.png", "b.png", "c.png", root="set")
    workspace.write_file("set/labels.json", '{"a.png": 0, "b.png": 1, "c.png": 1}\n')
    result = workspace.create_study("set", drop=["b.png"], relabel={"a.png": 1}).run_export()
    assert result.data.read_text() == '{"a.png": 1, "c.png": 1}\n'


def test_the_summary_counts_the_known_leaks_that_are_exported(workspace):
    workspace.write_images("cat/1.png", "cat/2.png", "dog/1.png")
    workspace.create_study("photos", drop=["cat/1.png"])
    write_table(workspace.paths.leaks, {"part": ["test"] * 3, "id": ["cat/1.png", "cat/2.png", "cat/2.png"]})
    result = workspace.run_export()
    assert result.leak_count == 1
    assert "Known leaks remain: 1 of the exported examples" in str(result)
    assert "leak" not in "".join(
        workspace.create_study("photos", drop=["cat/1.png", "cat/2.png"]).run_export(workspace.directory / "b").remarks
    )


@pytest.mark.parametrize(("dropped_ids", "expected_count"), [([], 3), (["cat/1.png"], 2), (["dog/1.png"], 0)])
def test_the_summary_counts_the_conflicting_duplicates_that_are_exported(workspace, dropped_ids, expected_count):
    workspace.write_images("cat/1.png", "cat/2.png", "cat/3.png", "dog/1.png", "dog/2.png")
    workspace.create_study("photos", drop=dropped_ids)
    issue_columns = {
        "duplicate_group": pa.array([0, 0, None, 0, None]),
        "conflict_issue": [True, True, False, True, False],
    }
    write_table(
        workspace.paths.scores,
        read_arrays(workspace.paths.scores) | issue_columns,
        read_metadata(workspace.paths.scores),
    )
    remarks = [remark.partition(" of ")[0] for remark in workspace.run_export().remarks]
    assert remarks == ([f"Conflicting duplicates remain: {expected_count}"] if expected_count else [])


def test_each_row_of_the_change_list_has_its_own_reason(workspace):
    workspace.write_images(*(f"cat/{index}.png" for index in range(7)), "Cat/8.png", "dog/9.png")
    workspace.create_study("photos", drop=["cat/5.png"], relabel={"cat/6.png": "dog"})
    scores = read_arrays(workspace.paths.scores)
    for name, index in {"label_issue": 0, "outlier_issue": 1, "conflict_issue": 2}.items():
        scores[name] = scores["id"] == f"cat/{index}.png"
    write_table(workspace.paths.scores, scores, read_metadata(workspace.paths.scores))
    reasons = dict(enumerate(["a probable wrong label"] * 2 + ["a copy"] * 2 + ["beyond the share"], 1))
    changes = pd.read_csv(export_study(workspace.paths, workspace.destination, lambda: reasons).changes)
    assert changes.reason.tolist() == [
        "another spelling of its class",
        "a probable wrong label",
        "an outlier",
        "a copy with a conflicting label",
        "a copy",
        "beyond the share",
        "a decision",
        "a decision",
    ]
