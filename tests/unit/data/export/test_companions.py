"""Companion files, columns and worksheets stay consistent in the export, or an error names them."""

import json

import numpy as np
import openpyxl
import pandas as pd
import pytest
from helpers.errors import get_error_message
from openpyxl.styles import Font

from deepcurl.data.export.workbooks import WorkbookFile

NAMES = ["cat/1", "cat/2", "cat/3", "dog/1", "dog/4", "dog/5"]
DECISIONS = {"drop": ["cat/2.png"], "relabel": {"cat/1.png": "dog"}}


@pytest.fixture
def source_images(workspace):
    return workspace.write_images(*(f"{name}.png" for name in NAMES))


def test_sidecars_follow_their_images_and_the_license_is_copied(workspace, source_images):
    workspace.write_file("photos/LICENSE", "CC0")
    for name in NAMES:
        label, stem = name.split("/")
        record = {"file": f"{stem}.png", "label": label, "original_label": label, "camera": name}
        workspace.write_file(f"photos/{name}.json", json.dumps(record, indent=2))
        workspace.write_file(
            f"photos/{name}.xml", f"<a><filename>{stem}.png</filename><object><name>{label}</name></object></a>"
        )
        workspace.write_file(f"photos/{name}.txt", f"{int(label == 'dog')} 0.{stem} 0.5 0.2 0.2\n")
    result = workspace.create_study("photos", **DECISIONS).run_export()
    contents = workspace.read_files()
    stems = ["cat/3", "dog/1", "dog/1_2", "dog/4", "dog/5"]
    expected_files = [f"{stem}.{suffix}" for stem in stems for suffix in ("json", "png", "txt", "xml")]
    assert sorted(contents) == sorted(["LICENSE", "changes.csv", *expected_files])
    expected = {"file": "1_2.png", "label": "dog", "original_label": "cat", "camera": "cat/1"}
    assert contents["dog/1_2.json"].decode() == json.dumps(expected, indent=2)
    assert contents["dog/1_2.xml"] == b"<a><filename>1_2.png</filename><object><name>dog</name></object></a>"
    assert contents["dog/1_2.txt"] == b"1 0.1 0.5 0.2 0.2\n"
    assert contents["dog/1.json"] == (workspace.directory / "photos/dog/1.json").read_bytes()
    assert result.counts == {"relabelled": 1, "dropped": 1}


def test_masks_in_a_parallel_directory_move_with_their_images_and_are_not_a_class(workspace):
    workspace.write_images(*(f"train/{name}.png" for name in NAMES), "test/cat/1.png", "test/dog/1.png")
    masks = workspace.write_images(*(f"masks/train/{name}.png" for name in NAMES), "masks/test/cat/1.png")
    result = workspace.create_study("photos", drop=["train/cat/2.png"], relabel={"train/cat/1.png": "dog"}).run_export()
    images = workspace.read_exported_images()
    assert result.data == workspace.destination / "train"
    assert len(images) == 10
    assert images["masks/train/dog/1_2.png"] == masks["masks/train/cat/1.png"]
    assert "train/dog/1_2.png" in images


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        (
            "sizes.csv",
            "photo;size;first_label\ncat/1.png;1;cat\ncat/2.png;2;cat\ndog/1.png;3;dog\ndog/4.png;4;dog\n",
            "photo;size;first_label\ndog/1_2.png;1;cat\ndog/1.png;3;dog\ndog/4.png;4;dog\n",
        ),
        ("MD5SUMS", "a  cat/1.png\nb  cat/2.png\nc  dog/4.png\n", "a  dog/1_2.png\nc  dog/4.png\n"),
        (
            "sizes.json",
            '{"cat/1.png": [1], "cat/2.png": [2], "cat/3.png": [3]}',
            '{"dog/1_2.png": [1], "cat/3.png": [3]}',
        ),
        ("groups.json", '{"best": ["cat/2", "dog/4"], "n": 1}', '{"best": ["dog/4"], "n": 1}'),
        ("classes.txt", "1 cat\n2 dog\n", "1 cat\n2 dog\n"),
        ("decisions.csv", "id,action,label\ncat/2.png,drop,\n", "id,action,label\ncat/2.png,drop,\n"),
    ],
)
def test_a_file_that_lists_images_is_updated(workspace, source_images, name, content, expected):
    workspace.write_file(f"photos/{name}", content)
    workspace.create_study("photos", **DECISIONS).run_export()
    assert (workspace.destination / name).read_text() == expected


def test_an_uneditable_file_raises_an_error_only_if_its_images_change(workspace, source_images):
    document = {"images": [{"id": 7, "file_name": "cat/2.png"}], "annotations": [{"image_id": 7, "bbox": [1, 2]}]}
    workspace.write_file("photos/boxes.json", json.dumps(document))
    assert "boxes.json, which refers to 2.png" in get_error_message(
        workspace.create_study("photos", drop=["cat/2.png"]).run_export
    )
    workspace.create_study("photos", drop=["dog/4.png"]).run_export()
    assert json.loads((workspace.destination / "boxes.json").read_text()) == document


def test_an_earlier_change_list_is_kept_under_another_name(workspace, source_images):
    workspace.create_study("photos", **DECISIONS).run_export()
    workspace.create_study("clean", drop=["dog/1_2.png"]).run_export(second := workspace.directory / "second")
    assert (second / "changes_previous.csv").read_bytes() == (workspace.destination / "changes.csv").read_bytes()
    assert pd.read_csv(second / "changes.csv").source_id.tolist() == ["dog/1_2.png"]


def test_a_new_class_gets_a_directory_and_an_entry_in_the_class_list(workspace, source_images):
    workspace.write_file("photos/classes.txt", "cat\ndog\n")
    workspace.create_study("photos", relabel={"cat/1.png": "fox"}).run_export()
    assert workspace.read_exported_images()["fox/1.png"] == source_images["cat/1.png"]
    assert (workspace.destination / "classes.txt").read_text() == "cat\ndog\nfox\n"
    assert "'../x'" in get_error_message(
        workspace.create_study("photos", relabel={"cat/1.png": "../x"}).run_export, workspace.directory / "other"
    )


def test_columns_that_encode_the_label_change_and_other_columns_do_not(workspace):
    workspace.write_images(*(f"{index}.png" for index in range(12)), root="set")
    labels = ["cat", "dog"] * 6
    columns = {"path": [f"{index}.png" for index in range(12)], "label": labels, "class_id": [1, 2] * 6}
    columns |= {"is_cat": [True, False] * 6, "caption": [f"a {label}" for label in labels], "site": ["x", "y"] * 6}
    columns |= dict.fromkeys(["original_label", "label_2023", "annotator_1"], labels)
    pd.DataFrame(columns).to_csv(workspace.directory / "set/data.csv", index=False)
    np.save(workspace.directory / "set/weights.npy", np.arange(12.0))
    result = workspace.create_study("set", drop=["1.png"], relabel={"0.png": "dog"}).run_export()
    assert pd.read_csv(result.data).iloc[0].tolist() == ["0.png", "dog", 2, False, "a dog", "x", "cat", "cat", "cat"]
    assert "'site' in data.csv has one value for each class" in str(result)
    assert np.load(workspace.destination / "weights.npy").tolist() == [0, *range(2, 12)]
    assert "'caption' in data.csv" in get_error_message(
        workspace.create_study("set", relabel={"0.png": "fox"}).run_export, workspace.directory / "new"
    )


def test_a_new_class_gets_an_id_or_a_one_hot_column(workspace):
    workspace.write_images("1.png", "2.png", "3.png", root="set")
    workspace.write_file("set/ids.csv", "path,label,label_id\n1.png,cat,0\n2.png,dog,1\n3.png,dog,1\n")
    workspace.write_file("set/hot.csv", "path,cat,dog\n1.png,1,0\n2.png,0,1\n3.png,0,1\n")
    result = workspace.create_study("set/ids.csv", relabel={"3.png": "ant"}).run_export()
    assert result.data.read_text().endswith("2.png,dog,1\n3.png,ant,2\n")
    result = workspace.create_study("set/hot.csv", relabel={"3.png": "ant"}).run_export(workspace.directory / "hot")
    assert result.data.read_text() == "path,cat,dog,ant\n1.png,1,0,0\n2.png,0,1,0\n3.png,0,0,1\n"


def test_only_annotation_files_are_copied_from_outside_the_source(workspace):
    workspace.write_images("1.png", "2.png", root="set")
    mask, private = workspace.write_file("masks/m.png"), workspace.write_file("private.json", "{}")
    workspace.write_file("set/data.csv", "path,label,mask,extra\n1.png,a,../masks/m.png,../private.json\n2.png,b,,\n")
    row = pd.read_csv(workspace.create_study("set/data.csv").run_export().data).iloc[0]
    assert (workspace.destination / row["mask"]).read_bytes() == mask.read_bytes()
    assert row["extra"] == str(private)
    assert not list(workspace.destination.rglob("*.json"))


def test_a_workbook_keeps_its_worksheets_masks_formulas_and_formatting(workspace):
    workspace.write_images("1.png", "2.png", "3.png", root="set")
    masks = workspace.write_images("masks/a.png", "masks/b.png", "masks/c.png", root="set")
    workbook = openpyxl.Workbook()
    worksheets = {
        "photos": [
            ["path", "label", "mask", "note"],
            ["1.png", "cat", "masks/a.png", "x"],
            ["2.png", "cat", "masks/b.png", "line_x000B_break"],
            ["3.png", "dog", "masks/c.png", "=LEN(A4)"],
        ],
        "summary": [["cats", '=COUNTIF(photos!B2:B4,"cat")'], ["last", "=photos!$A$4"]],
        "sizes": [["photo", "size"], ["3.png", 30], ["1.png", 10], ["2.png", 20]],
    }
    for title, rows in worksheets.items():
        worksheet = workbook.create_sheet(title)
        for row in rows:
            worksheet.append(row)
    workbook["photos"]["A4"].font, workbook["photos"].auto_filter.ref = Font(bold=True), "A1:D4"
    workbook.save(workspace.directory / "set/labels.xlsx")
    result = workspace.create_study("set/labels.xlsx", drop=["1.png"], relabel={"2.png": "dog"}).run_export()
    exported = openpyxl.load_workbook(result.data)
    assert exported.sheetnames == workbook.sheetnames
    assert list(exported["photos"].values)[1:] == [
        ("2.png", "dog", "masks/b.png", "line_x000B_break"),
        ("3.png", "dog", "masks/c.png", "=LEN(A3)"),
    ]
    assert exported["photos"]["A3"].font.bold
    assert exported["photos"].auto_filter.ref == "A1:D3"
    assert [row[1] for row in exported["summary"].values] == ['=COUNTIF(photos!B2:B3,"cat")', "=photos!$A$3"]
    assert list(exported["sizes"].values) == [("photo", "size"), ("3.png", 30), ("2.png", 20)]
    assert {name: content for name, content in workspace.read_exported_images().items() if "masks" in name} == {
        name: masks[name] for name in ("masks/b.png", "masks/c.png")
    }


def test_a_control_character_and_a_formula_are_written_as_text(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["a", "b"])
    workbook.save(tmp_path / "in.xlsx")
    file = WorkbookFile(tmp_path / "in.xlsx")
    file.tables[0].updates[0] = {(0,): "line\x0bbreak", (1,): "=1+1"}
    file.write_file(tmp_path / "out.xlsx")
    assert WorkbookFile(tmp_path / "out.xlsx").tables[0].rows == [["line\x0bbreak", "=1+1"]]
