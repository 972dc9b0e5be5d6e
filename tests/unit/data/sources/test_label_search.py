"""Label files as tools write them. An unusable one is reported, and never replaced by directory names."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers.dataset_workspace import read_rows
from helpers.errors import get_error_message

LABELS = ["tabby cat", "dog"] * 3
PATHS = [f"images/my photo_{row}.png" for row in range(6)]
EXPECTED_LABELS = dict(zip(PATHS, LABELS, strict=True))
EXPECTED_INDICES = {path: row % 2 for row, path in enumerate(PATHS)}
CLASS_PATHS = [f"{('cat', 'dog')[row % 2]}/img_{row}.png" for row in range(6)]


def format_rows(template, paths=PATHS):
    return "".join(
        template.format(path=path, label=LABELS[row], number=row % 2, row=row, name=path.rpartition("/")[2]) + "\n"
        for row, path in enumerate(paths)
    )


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("train.txt", format_rows("{path} {number}"), EXPECTED_INDICES),
        ("list.txt", format_rows("./{path}   {label}\r\n"), EXPECTED_LABELS),
        ("list.txt", format_rows('{number} "{path}"'), EXPECTED_INDICES),
        ("list.txt", "6\npath label\n" + format_rows("{path} {label}"), EXPECTED_LABELS),
        ("list.txt", "# exported today\n" + format_rows("my photo_{row} {number}"), EXPECTED_INDICES),
        ("list.tsv", format_rows("{row}\t{number}\t{name}"), EXPECTED_INDICES),
        ("labels.csv", format_rows("{label};{name}").encode("utf-16"), EXPECTED_LABELS),
        ("labels.csv", "Bild,Klasse\n" + format_rows("{path},{label}"), EXPECTED_LABELS),
        ("labels.csv", "path,label\n" + format_rows("C:\\Users\\ann\\{name},{label}"), EXPECTED_LABELS),
        ("labels.csv", "Photo report,\n,\n" + format_rows("{path},{label}"), EXPECTED_LABELS),
        ("labels.json", json.dumps(EXPECTED_LABELS), EXPECTED_LABELS),
        (
            "data.json",
            json.dumps([{"file": path, "class": label} for path, label in EXPECTED_LABELS.items()]),
            EXPECTED_LABELS,
        ),
    ],
)
def test_list_gives_the_same_labels_in_every_format(workspace, name, content, expected):
    root, path = workspace.write_images(PATHS), workspace.write_file(f"photos/{name}", content)
    assert workspace.read_labels(root) == workspace.read_labels(path) == expected


def test_workbook_needs_no_header(workspace):
    root = workspace.write_images(PATHS)
    pd.Series(EXPECTED_LABELS).to_excel(root / "labels.xlsx", header=False)
    assert workspace.read_labels(root) == EXPECTED_LABELS


def test_first_row_with_a_missing_image_is_not_a_header(workspace):
    workspace.write_file("photos/list.txt", "gone 1\n" + format_rows("my photo_{row} {number}"))
    assert workspace.read_labels(workspace.write_images(PATHS)) == EXPECTED_INDICES
    assert read_rows(workspace.paths.data.skipped) == [("gone", "no such file")]


def test_independent_unnamed_columns_are_rejected_with_working_commands(workspace):
    workspace.write_file(
        "photos/list.txt", "".join(f"{path} {row % 2} {2 + row // 3}\n" for row, path in enumerate(PATHS))
    )
    labelings = workspace.run_suggested_commands(
        get_error_message(workspace.prepare_dataset, workspace.write_images(PATHS))
    )
    assert [list(labels.values()) for labels in labelings] == [[0, 1] * 3, [2, 2, 2, 3, 3, 3]]


@pytest.mark.parametrize("comment", ["#name class family", "#Image CLASS-ID SPECIES BREED ID\n#ID: 1:37 Class ids"])
def test_list_in_annotations_labels_the_images_and_not_their_masks(workspace, comment):
    paths = [f"images/item_{row}.png" for row in range(6)]
    root = workspace.write_images([*paths, *(path.replace("images", "annotations/trimaps") for path in paths)])
    assert "annotations, images in" in get_error_message(workspace.prepare_dataset, root)
    rows = "".join(f"item_{row} {row % 3} {row % 3 // 2}\n" for row in range(6))
    path = workspace.write_file("photos/annotations/list.txt", f"{comment}\n{rows}")
    expected = {name: row % 3 for row, name in enumerate(paths)}
    assert workspace.read_labels(root) == expected
    assert read_rows(workspace.paths.data.skipped) == []
    assert workspace.run_suggested_commands(get_error_message(workspace.prepare_dataset, path)) == [expected]


SERVER_PATHS = [
    "/data/upload/3/0a1b2c3d-my_photo_{row}.png",
    "/data/local-files/?d=project/images/my%20photo_{row}.png",
    "https://bucket.invalid/images/my%20photo_{row}.png?signature=a/b",
]


@pytest.mark.parametrize("template", SERVER_PATHS)
@pytest.mark.parametrize(("image_key", "label_key"), [("image", "choice"), ("picture_url", "animal")])
def test_label_studio_exports_resolve_server_paths(workspace, template, image_key, label_key):
    root = workspace.write_images(PATHS)
    rows = [
        {
            "annotation_id": row,
            "annotator": 1 + row // 3,
            label_key: label,
            "id": row,
            image_key: template.format(row=row),
        }
        for row, label in enumerate(LABELS)
    ]
    for name, content in {
        "project-3.csv": pd.DataFrame(rows).to_csv(index=False),
        "project-3-min.json": json.dumps(rows),
        "project-3.json": json.dumps(
            [build_task(row[image_key], [row[label_key]], image_key, label_key) for row in rows]
        ),
    }.items():
        path = workspace.write_file(f"photos/{name}", content)
        assert workspace.read_labels(path) == workspace.read_labels(root, label_column=label_key) == EXPECTED_LABELS


def build_task(server_path, labels, image_key="image", label_key="choice"):
    results = [{"from_name": label_key, "type": "choices", "value": {"choices": [label]}} for label in ["x", *labels]]
    annotations = [
        {"id": index, "was_cancelled": not index, "result": [result]} for index, result in enumerate(results)
    ]
    return {"id": 7, "data": {image_key: server_path}, "annotations": annotations}


def test_label_studio_annotators_must_agree(workspace):
    root = workspace.write_images(PATHS[:3])
    tasks = [build_task(SERVER_PATHS[0].format(row=row), labels) for row, labels in enumerate([[], "aa", "b"])]
    path = workspace.write_file("photos/export.json", json.dumps(tasks))
    assert workspace.read_labels(root) == {PATHS[1]: "a", PATHS[2]: "b"}
    path.write_text(json.dumps([build_task(SERVER_PATHS[0].format(row=0), "ab")]))
    assert f"{path}, task 7: the annotations disagree" in get_error_message(workspace.prepare_dataset, root)


COCO = json.dumps({"images": [{"file_name": path} for path in CLASS_PATHS], "categories": []})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("instances.json", COCO),
        ("annotations/all.xml", format_rows('<image name="{path}"><tag label="{label}"/></image>', CLASS_PATHS)),
        ("imagelabels.mat", b"MATLAB 5.0\0"),
        ("labels.txt", format_rows("{number}")),
        ("labels.csv", "path,label\n" + format_rows("elsewhere_{row}.png,{label}")),
        ("export.csv", "path,label\n" + format_rows("{path},{label}", CLASS_PATHS) * 2),
    ],
)
def test_unusable_label_file_is_reported_without_falling_back_to_directories(workspace, name, content):
    root, path = workspace.write_images(CLASS_PATHS), workspace.write_file(f"photos/{name}", content)
    assert str(path) in (message := get_error_message(workspace.prepare_dataset, root))
    assert workspace.run_suggested_commands(message) == [{path: path[:3] for path in CLASS_PATHS}]


@pytest.mark.parametrize("name", ["labels.csv", "corrected.csv", "meta/list.txt"])
def test_label_file_that_contradicts_directories_is_rejected_with_working_commands(workspace, name):
    workspace.write_file(f"photos/{name}", format_rows("{path},{path:.3}", CLASS_PATHS).replace("cat\n", "dog\n", 1))
    labelings = workspace.run_suggested_commands(
        get_error_message(workspace.prepare_dataset, workspace.write_images(CLASS_PATHS))
    )
    assert [labels[CLASS_PATHS[0]] for labels in labelings] == ["dog", "cat"]


def test_parquet_beside_directories_is_rejected_with_a_working_command(workspace):
    root = workspace.write_images(paths := [f"batch_{row // 3}/{row}.png" for row in range(6)])
    pd.DataFrame({"path": paths, "label": LABELS}).to_parquet(root / "data.parquet")
    assert workspace.run_suggested_commands(get_error_message(workspace.prepare_dataset, root)) == [
        dict(enumerate(LABELS))
    ]


def test_label_file_has_priority_over_storage_directories(workspace):
    root = workspace.write_images(paths := [f"batch_{row // 3}/{row}.png" for row in range(6)])
    workspace.write_file("photos/notes.csv", "file,kind\n" + format_rows("{name},{label}", paths))
    assert list(workspace.read_labels(root).values()) == LABELS


def test_unrelated_files_do_not_override_class_directories(workspace):
    for name, content in {
        "LICENSE.txt": format_rows("{path} CC-BY by someone", CLASS_PATHS),
        "labels.txt": "cat\ndog\n",
        "label_map.json": '{"cat": 0, "dog": 1}',
        "files.txt": format_rows("{path}", CLASS_PATHS),
        "sizes.txt": format_rows("{path} 10{row}", CLASS_PATHS),
        "decisions.csv": "id,action,label\n" + format_rows("{path},relabel,cat", CLASS_PATHS),
        "dataset_info.json": '{"features": {"label": {"names": ["cat", "dog"]}}}',
        "cat/img_0.json": '{"label": "cat"}',
    }.items():
        workspace.write_file(f"photos/{name}", content)
    assert workspace.read_labels(workspace.write_images(CLASS_PATHS)) == {path: path[:3] for path in CLASS_PATHS}


def test_label_studio_csv_may_repeat_an_image_with_the_same_label(workspace):
    text = "annotation_id,choice,image\n" + format_rows("{row},{label},/data/upload/1/{name}") * 2
    path = workspace.write_file("photos/project.csv", text)
    assert workspace.read_labels(workspace.write_images(PATHS)) == EXPECTED_LABELS
    path.write_text(text.replace("dog", "eel", 1))
    assert "line 9: image '/data/upload/1/my photo_1.png' is also on line 3" in get_error_message(
        workspace.prepare_dataset, path
    )
    path.write_text(text.replace("dog", '"{""choices"": [""dog"", ""eel""]}"'))
    assert "is several labels" in get_error_message(workspace.prepare_dataset, path)


def test_all_distinct_labels_are_rejected_before_decoding(workspace):
    source = workspace.write_npz(np.arange(30_000), np.full((30_000, 1, 1), np.nan, np.float16))
    assert "30,000 of 30,000 labels (the array 'labels') occur only once" in get_error_message(
        workspace.prepare_dataset, source
    )
