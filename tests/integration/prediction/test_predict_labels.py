"""`deepcurl.predict_labels` and `deepcurl predict`, and the predictions for a study's own unlabeled rows."""

import shutil
import sys
import tarfile

import numpy as np
import pandas as pd
import pytest
import torch
from helpers.errors import get_error_message
from helpers.prediction import CLASSES, build_photo_study, write_photo
from helpers.studies import FROZEN, MLP, SmallStudy
from helpers.textured_images import generate_textured_images
from integration.compatibility.write_studies import ARCHIVE_DIRECTORY
from scipy.special import softmax

import deepcurl
from deepcurl import cli
from deepcurl.paths import StudyPaths
from deepcurl.pipeline import local_runner
from deepcurl.pipeline.local_runner import SCORING_STEPS
from deepcurl.pipeline.steps import STEPS
from deepcurl.utils.files import read_json
from deepcurl.utils.parquet import read_arrays

COLUMNS = ["id", "predicted_label", "confidence", "outlier_issue", "quality_issue", "duplicate_of", "labeling_rank"]
TRUE_CLASSES = np.arange(900) % 3
EMBEDDINGS = 2.5 * np.eye(3, 16)[TRUE_CLASSES] + np.random.default_rng(0).normal(size=(900, 16))
STUDY_SIZE = 400
EMBEDDING_ENSEMBLES = {"heads": {"model": "embeddings", "members": 5, "epochs": 5}}


def predict_labels(study, *arguments, **keywords):
    return deepcurl.predict_labels(study.paths.directory, *arguments, progress=False, **keywords)


def read_file_states(directory):
    return {path: path.stat().st_mtime_ns for path in [directory, *directory.rglob("*")]}


def build_embedding_study(directory, **settings):
    """The first `STUDY_SIZE` rows have labels, and 30 more have none."""
    if not (path := directory / "data.npz").exists():
        labels = np.where(np.arange(900) < STUDY_SIZE, TRUE_CLASSES, -1)[: STUDY_SIZE + 30]
        np.savez(path, embeddings=EMBEDDINGS[: len(labels)], labels=labels, classes=CLASSES)
    return SmallStudy(directory, data=str(path), ensembles=EMBEDDING_ENSEMBLES, **settings).run_job("predict")


@pytest.fixture(scope="module")
def embedding_study(tmp_path_factory):
    return build_embedding_study(tmp_path_factory.mktemp("embeddings"))


def test_confidence_is_near_the_bayes_posterior_and_the_study_is_unchanged(embedding_study, tmp_path):
    states = read_file_states(embedding_study.paths.directory)
    predictions = predict_labels(embedding_study, embeddings=EMBEDDINGS[STUDY_SIZE:], out=tmp_path)
    assert read_file_states(embedding_study.paths.directory) == states
    assert list(predictions) == COLUMNS and sorted(predictions["labeling_rank"]) == list(range(500))
    pd.testing.assert_frame_equal(predictions, pd.read_parquet(tmp_path / "predictions.parquet"))
    posterior = softmax(2.5 * EMBEDDINGS[STUDY_SIZE:, :3], 1)
    assert (predictions["predicted_label"] == CLASSES[posterior.argmax(1)]).mean() > 0.93
    accuracy = (predictions["predicted_label"] == CLASSES[TRUE_CLASSES[STUDY_SIZE:]]).mean()
    assert predictions["confidence"].mean() == pytest.approx(accuracy, abs=0.03)


def test_wrong_labels_and_duplicates_are_flagged_and_unlabeled_rows_rank_first(embedding_study):
    embeddings = np.concatenate([4 * np.eye(3, 16), EMBEDDINGS[[17]]])
    predictions = predict_labels(embedding_study, embeddings=embeddings, labels=["cat", "OWL", None, None])
    assert predictions["label"].fillna("").tolist() == ["cat", "owl", "", ""]
    assert predictions["label_issue"].tolist() == [False, True, False, False]
    assert predictions["duplicate_of"].dropna().to_dict() == {3: 17}
    assert predictions["labeling_rank"].tolist()[2:] == [0, 1]


def test_study_without_stored_weights_gives_the_same_predictions(embedding_study, tmp_path):
    expected = predict_labels(embedding_study, embeddings=EMBEDDINGS[-20:])
    paths = StudyPaths(shutil.copytree(embedding_study.paths.directory, tmp_path / "older"))
    paths.get_ensemble("heads").get_member(3).head.unlink()
    states = read_file_states(paths.directory)
    pd.testing.assert_frame_equal(deepcurl.predict_labels(paths.directory, embeddings=EMBEDDINGS[-20:]), expected)
    assert read_file_states(paths.directory) == states


def test_unlabeled_rows_of_a_study_get_what_predict_gives(embedding_study):
    expected = predict_labels(embedding_study, embeddings=EMBEDDINGS[STUDY_SIZE : STUDY_SIZE + 30])
    pd.testing.assert_frame_equal(embedding_study.read_table("predictions"), expected.assign(id=range(400, 430)))
    assert len(embedding_study.read_table("scores")) == STUDY_SIZE


def test_unlabeled_rows_that_an_earlier_release_skipped_are_predicted(embedding_study, tmp_path):
    data = embedding_study.jobs.settings.data
    paths = StudyPaths(shutil.copytree(embedding_study.paths.directory, tmp_path / "study"))
    shutil.rmtree(paths.unlabeled.directory)
    paths.predictions.unlink()
    study = SmallStudy(tmp_path, data=data, ensembles=EMBEDDING_ENSEMBLES).run_job("predict")
    pd.testing.assert_frame_equal(study.read_table("predictions"), embedding_study.read_table("predictions"))


def test_saved_labels_join_the_study_and_its_export(embedding_study, tmp_path):
    shutil.copy(embedding_study.paths.directory.parent / "data.npz", tmp_path)
    rows = np.arange(STUDY_SIZE, STUDY_SIZE + 30)
    pd.DataFrame({"id": rows, "label": CLASSES[TRUE_CLASSES[rows]]}).to_csv(tmp_path / "labels.csv", index=False)
    study = build_embedding_study(tmp_path, labels_from=str(tmp_path / "labels.csv"))
    predictions = study.read_table("predictions")
    assert predictions.empty and not study.paths.prediction_page.exists()
    assert predictions.dtypes.drop("duplicate_of").equals(
        embedding_study.read_table("predictions").dtypes.drop("duplicate_of")
    )
    exported = deepcurl.export(study.run_job("leaks").paths.directory, tmp_path / "export")
    assert np.load(exported.data)["labels"].tolist() == TRUE_CLASSES[: STUDY_SIZE + 30].tolist()


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({"embeddings": EMBEDDINGS[:, :7]}, "have 7 dimensions, but those of"),
        ({"embeddings": EMBEDDINGS[:2], "labels": ["cat", "fox"]}, "row 1 has the label 'fox'"),
        ({"embeddings": EMBEDDINGS[:0]}, "has no rows"),
        ({"embeddings": EMBEDDINGS[0]}, "not examples × values"),
        ({"data": EMBEDDINGS}, "pass the new ones as `embeddings=`"),
        ({}, "nothing to predict"),
    ],
)
def test_invalid_input_is_rejected(embedding_study, keywords, expected):
    assert expected in get_error_message(predict_labels, embedding_study, **keywords)


def test_output_replaces_neither_a_study_nor_a_file_of_the_user(embedding_study, tmp_path):
    (tmp_path / "predictions.html").write_text("mine")
    for directory, expected in {embedding_study.paths.directory: "holds a study", tmp_path: "will not replace"}.items():
        assert expected in get_error_message(predict_labels, embedding_study, embeddings=EMBEDDINGS[:1], out=directory)


@pytest.fixture(scope="module", params=[FROZEN, MLP], ids=["frozen", "trained"])
def image_study(request, tmp_path_factory):
    return build_photo_study(tmp_path_factory.mktemp("images"), request.param)


def test_command_predicts_photos_and_reports_their_issues(image_study, tmp_path, monkeypatch, capsys):
    images, labels = generate_textured_images()
    photos = {f"{row}.png": images[row] for row in range(91, 120)}
    photos |= {"copy.png": images[4], "recompressed.jpg": images[5], "black.png": np.zeros_like(images[0])}
    for name, pixels in photos.items():
        write_photo(tmp_path / "new" / name, pixels)
    (tmp_path / "new/broken.png").write_text("not an image")
    arguments = [image_study.paths.directory, tmp_path / "new", "--out", tmp_path / "out"]
    monkeypatch.setattr(sys, "argv", ["deepcurl", "predict", *map(str, arguments)])
    monkeypatch.setattr(cli, "configure_cli_process", lambda: None)
    assert cli.main() == 0
    output = capsys.readouterr().out
    assert "Predicted 32 unlabeled images" in output and "Skipped 1 file: 'broken.png'" in output
    predictions = pd.read_parquet(tmp_path / "out/predictions.parquet").set_index("id")
    assert (predictions["predicted_label"][list(photos)[:29]] == CLASSES[labels[91:]]).mean() > 0.9
    assert predictions["duplicate_of"].dropna().to_dict() == {"copy.png": "dog/4.png", "recompressed.jpg": "owl/5.png"}
    assert predictions["quality_issue"].dropna().to_dict() == {"black.png": "blank"}
    assert set(predictions["labeling_rank"].nlargest(3).index) == {"copy.png", "recompressed.jpg", "black.png"}
    assert "has no images" in get_error_message(predict_labels, image_study, embeddings=EMBEDDINGS)


def test_changed_unlabeled_image_is_predicted_again_and_nothing_is_retrained(image_study):
    paths, images = image_study.paths, generate_textured_images()[0]
    member = paths.get_ensemble("net").get_member(0)
    weights = member.head if member.head.exists() else member.checkpoint
    modification_time = weights.stat().st_mtime_ns
    assert image_study.read_table("predictions")[["id", "predicted_label"]].values.tolist() == [["loose.png", "cat"]]
    write_photo(paths.directory.parent / "photos/loose.png", images[92])
    build_photo_study(paths.directory.parent, FROZEN if image_study.jobs.settings.ensembles["net"].frozen else MLP)
    assert image_study.read_table("predictions")["predicted_label"].tolist() == ["owl"]
    assert weights.stat().st_mtime_ns == modification_time


def test_study_of_a_module_predicts_its_unlabeled_rows_and_new_images(tmp_path, monkeypatch):
    monkeypatch.setattr(local_runner, "STEPS", {step: STEPS[step] for step in [*SCORING_STEPS, "predict"]})  # no report
    (images, labels), module = generate_textured_images(), torch.nn.AdaptiveAvgPool2d(1)
    partial_labels = [*labels[:60], *[None] * 6]
    scores = deepcurl.score(images[:66], partial_labels, model=module, out=tmp_path, members=5, progress=False)
    predictions = read_arrays(StudyPaths(tmp_path).predictions)
    assert len(scores) == read_json(StudyPaths(tmp_path).data.summary)["examples"] == 60
    assert dict(zip(predictions["id"], predictions["predicted_label"], strict=True)) == {
        row: row % 3 for row in range(60, 66)
    }
    assert deepcurl.predict_labels(tmp_path, images[-3:], model=module)["predicted_label"].tolist() == [0, 1, 2]
    assert "has no embeddings" in get_error_message(deepcurl.predict_labels, tmp_path, images[-3:])


@pytest.mark.parametrize(
    ("archive_name", "data"), [("8079d76_cropped", "photos"), ("b1149ff_reviewed", "embeddings.npz")]
)
def test_study_of_an_earlier_release_finds_its_own_examples(tmp_path, archive_name, data):
    with tarfile.open(ARCHIVE_DIRECTORY / f"{archive_name}.tar.xz") as archive:
        archive.extractall(tmp_path)
    scores = pd.read_parquet(tmp_path / "results/tiny/scores.parquet").set_index("id")
    predictions = deepcurl.predict_labels(tmp_path / "results/tiny", tmp_path / data, ignore_labels=True).set_index(
        "id"
    )
    assert predictions["duplicate_of"][scores.index].notna().all()
    held_out_accuracy = pd.read_parquet(tmp_path / "results/tiny/members.parquet")["accuracy"].mean()
    assert (predictions["predicted_label"][scores.index] == scores["label"]).mean() > held_out_accuracy - 0.05
