"""Review tasks for Label Studio, and its exports as decisions. The exports have the structure of version 1.23."""

import base64
import csv
import io
import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers.errors import get_error_message
from helpers.pixel_backbone import FROZEN_PIXELS
from helpers.studies import SmallStudy
from helpers.synthetic_data import generate_images
from PIL import Image

import deepcurl
from deepcurl.data.decisions.notices import read_decision_notices
from deepcurl.data.decisions.reader import read_decision_table
from deepcurl.data.export.label_studio import encode_image
from deepcurl.report.queue import review_order

CLASSES = ANT, BEE, CAT = ["ant & <co>", "bee $image", 'cat, "chat"']
DROP = "Drop this example"
TRUE_CLASSES = np.arange(60) % 3
IMAGES = generate_images(TRUE_CLASSES)
IMAGES[59] = IMAGES[56]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Rows 0 to 2 have wrong labels, and row 59 is a duplicate."""
    directory = tmp_path_factory.mktemp("label_studio")
    labels = np.array(CLASSES)[(TRUE_CLASSES + (np.arange(60) < 3)) % 3]
    np.savez(directory / "data.npz", images=IMAGES, labels=labels)
    return SmallStudy(directory, ensembles={"pixels": FROZEN_PIXELS | {"members": 5}}).run_job("scores")


@pytest.fixture(scope="module")
def tasks(study, tmp_path_factory):
    """The task of every example, by id."""
    destination = tmp_path_factory.mktemp("tasks") / "all"
    result = deepcurl.export(study.paths.directory, destination, format="label-studio", task_count=100)
    return {int(task["data"]["example_id"]): task for task in json.loads(result.data.read_text())}


def build_annotation(choice, annotator=1, minute=0, **fields):
    result = {"from_name": "label", "to_name": "image", "type": "choices", "value": {"choices": [choice]}}
    times = dict.fromkeys(["created_at", "updated_at"], f"2027-01-01T10:{minute:02}:00.123456Z")
    flags = {"was_cancelled": False, "ground_truth": False}
    return {"id": 1, "completed_by": annotator, "result": [result] if choice else [], **times, **flags} | fields


def write_export(path, tasks, annotations_by_id):
    """Write a JSON export, or a JSON-MIN export if the name of `path` has `.min`, or a CSV export."""
    entries = [
        {"id": 100 + example_id, "data": tasks[example_id]["data"], "annotations": annotations, "predictions": [7]}
        for example_id, annotations in annotations_by_id.items()
    ]
    rows = [
        entry["data"]
        | {"id": entry["id"], "annotation_id": annotation.get("id"), "annotator": annotation.get("completed_by")}
        | {"updated_at": annotation.get("updated_at")}
        | {result["from_name"]: result["value"]["choices"][0] for result in annotation.get("result", [])}
        for entry in entries
        for annotation in entry["annotations"] or [{}]
        if not annotation.get("was_cancelled")
    ]
    with path.open("w", newline="") as file:
        if path.suffix == ".json":
            json.dump(rows if ".min" in path.suffixes else entries, file)
        else:
            writer = csv.DictWriter(file, sorted(set().union(*rows)), quoting=csv.QUOTE_NONNUMERIC)
            writer.writeheader()
            writer.writerows(rows)
    return path


def decode_data_url(url):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.removeprefix("data:image/png;base64,")))))


def test_tasks_follow_the_queue_with_suggestions_as_predictions(study, tasks):
    assert list(tasks) == review_order(study.read_table("scores")).tolist()
    choices = {row: tasks[row]["predictions"][0]["result"][0]["value"]["choices"] for row in (0, 1, 2, 30, 59)}
    assert choices == {0: [ANT], 1: [BEE], 2: [CAT], 30: [ANT], 59: [DROP]}
    assert (decode_data_url(tasks[1]["data"]["image"]) == IMAGES[1, :, :, 0]).all()
    assert (decode_data_url(tasks[59]["data"]["related_image"]) == IMAGES[56, :, :, 0]).all()


def test_by_default_the_issues_are_exported_with_a_config_that_matches_them(study, tasks, tmp_path):
    result = deepcurl.export(study.paths.directory, tmp_path / "out", format="label-studio", image_url="/files/?d=out")
    exported, config = json.loads(result.data.read_text()), ElementTree.parse(result.config)
    assert [task["data"]["example_id"] for task in exported] == [
        str(row) for row in tasks if tasks[row]["data"]["issues"]
    ]
    assert [choice.get("alias", choice.get("value")) for choice in config.iter("Choice")] == [*CLASSES, DROP]
    assert not any("$image" in choice.get("value") for choice in config.iter("Choice"))
    control = config.find("Choices")
    for task in exported:
        assert {tag.get("value")[1:] for tag in (*config.iter("Image"), *config.iter("Text"))} <= task["data"].keys()
        (prediction,) = task["predictions"][0]["result"]
        assert (prediction["from_name"], prediction["to_name"]) == (control.get("name"), control.get("toName"))
        assert (tmp_path / task["data"]["image"].removeprefix("/files/?d=")).is_file()


def test_a_blank_image_is_not_below_the_minimum_size_that_label_studio_loads():
    assert len(encode_image(Image.new("L", (1, 1)))[0]) >= 100


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"format": "labelstudio"}, "did you mean 'label-studio'"),
        ({"keep": 0.5}, "omit `--keep`"),
        ({"task_count": 0}, "positive integer"),
        ({"image_url": "review"}, "the image URL must be"),
        ({"format": "source", "task_count": 3}, "only to `--format label-studio`"),
    ],
)
def test_invalid_export_options_are_rejected(study, tmp_path, options, expected):
    options = {"format": "label-studio"} | options
    assert expected in get_error_message(deepcurl.export, study.paths.directory, tmp_path / "out", **options)


@pytest.mark.parametrize("name", ["export.json", "export.min.json", "export.csv"])
def test_every_export_format_gives_the_same_decisions(tasks, tmp_path, name):
    tasks = tasks | {9: {"data": tasks[9]["data"] | {"image": "A" * 200_000}}}  # beyond the csv module's default limit
    annotations = {
        0: [build_annotation(ANT)],
        3: [build_annotation(ANT)],
        4: [build_annotation(DROP)],
        5: [build_annotation(ANT, was_cancelled=True)],
        6: [build_annotation(None)],
        7: [],
        8: [build_annotation(ANT, 1), build_annotation(BEE, 2, minute=5), build_annotation(BEE, 3)],
        9: [build_annotation(BEE, 1), build_annotation(CAT, 2)],
        10: [build_annotation(CAT, minute=2), build_annotation(ANT, minute=1)],
        11: [build_annotation(ANT, 1), build_annotation(BEE, 2, was_cancelled=True)],
    }
    table, notices = read_decision_table(write_export(tmp_path / name, tasks, annotations))
    assert [row[:3] for row in table.rows] == [
        ["0", "relabel", ANT],
        ["3", "keep", ""],
        ["4", "drop", ""],
        ["8", "relabel", BEE],
        ["10", "relabel", CAT],
        ["11", "relabel", ANT],
    ]
    assert table.get_column("decided_at")[3] == "2027-01-01T10:05:00.123Z"
    assert notices[0].endswith("6, 7).") and notices[1].endswith("no answer has a majority: 1 (id 9).")


def test_ground_truth_overrides_the_majority_and_rejected_annotations_are_ignored(tasks, tmp_path):
    annotations = {
        3: [build_annotation(BEE, 1), build_annotation(BEE, 2), build_annotation(CAT, {"id": 3}, ground_truth=True)],
        6: [build_annotation(BEE, 1), build_annotation(CAT, 2, last_action="rejected")],
    }
    table, _ = read_decision_table(write_export(tmp_path / "export.json", tasks, annotations))
    assert table.get_column("label") == [CAT, BEE]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"data": {"image": "1.jpg"}}, "entry 2: the Label Studio task has no 'example_id'"),
        ({"annotations": [3]}, "entry 2: not a Label Studio task"),
        ({"annotations": [build_annotation(ANT, updated_at="today")]}, "entry 2: the annotation's time is 'today'"),
        ({"annotations": [{"result": build_annotation(ANT)["result"] * 2}]}, "entry 2: an annotation has the choices"),
    ],
)
def test_an_invalid_task_is_named(tasks, tmp_path, change, expected):
    (path := tmp_path / "export.json").write_text(json.dumps([tasks[0], tasks[1] | change]))
    assert expected in get_error_message(read_decision_table, path)


def test_answers_follow_their_examples_and_the_latest_wins(study, tasks, tmp_path):
    shutil.copytree(study.paths.directory, tmp_path / "study")
    np.savez(tmp_path / "data.npz", **{name: rows[1:] for name, rows in np.load(study.jobs.settings.data).items()})

    def apply_export(name, annotations):
        return SmallStudy(
            tmp_path,
            ensembles={"mlp": {"model": "mlp"}},
            decisions=str(write_export(tmp_path / name, tasks, annotations)),
        ).run_job("decide")

    apply_export("new.csv", {1: [build_annotation(BEE, minute=9)], 2: [build_annotation(DROP)]})
    updated = apply_export("old.json", {1: [build_annotation(ANT)], 5: []})
    decisions = updated.read_table("decisions").fillna("")
    assert decisions[["id", "action", "label"]].values.tolist() == [["0", "relabel", BEE], ["1", "drop", ""]]
    assert "without an answer in the field 'label': 1 (id 5)." in read_decision_notices(updated.paths)[-1]
    message = get_error_message(apply_export, "typo.json", {4: [build_annotation("dog")]})
    assert "typo.json, entry 1: the data has no class 'dog'" in message
