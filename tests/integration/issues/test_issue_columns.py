"""The issue and decision columns of `scores.parquet`, through `deepcurl.score` and through a config."""

import numpy as np
import pandas as pd
import pytest
from helpers.errors import get_error_message
from helpers.studies import FROZEN, MLP, PAIR, SmallStudy
from helpers.synthetic_data import write_npz_dataset
from helpers.textured_images import apply_transform, generate_textured_images, recompress_image
from PIL import Image

import deepcurl
from deepcurl.utils.parquet import read_metadata


def save_image(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path)


@pytest.fixture(scope="module", params=[{**FROZEN, **PAIR}, {**MLP, **PAIR, "epochs": 2}], ids=["frozen", "trained"])
def study(request, tmp_path_factory):
    directory, (images, labels) = tmp_path_factory.mktemp("issues"), generate_textured_images()
    for row in range(90):
        save_image(images[row], directory / f"data/train/{labels[row]}/{row}.png")
    for row in range(6):
        save_image(
            apply_transform(images[row], recompress_image, 1),
            directory / f"data/train/{labels[row or 1]}/copy{row}.png",
        )
    save_image(
        apply_transform(images[90], lambda image, rng: image.point(lambda value: 90)),
        directory / "data/train/0/blank.png",
    )
    save_image(images[9], directory / "data/val/0/same.png")
    save_image(images[91], directory / "data/val/1/new.png")
    save_image(apply_transform(images[12], recompress_image, 1), directory / "unlabeled/near.png")
    save_image(images[92], directory / "unlabeled/new.png")
    settings = {
        "data": str(directory / "data"),
        "against": str(directory / "unlabeled"),
        "ensembles": {"e": request.param},
    }
    return SmallStudy(directory / "out", **settings).run_job("scores").run_job("leaks")


def test_duplicates_share_a_group_and_are_held_out_together(study):
    scores = study.read_table("scores")
    groups = sorted(scores.groupby("duplicate_group").id.agg(set), key=lambda ids: sorted(name[-5] for name in ids))
    assert groups == [{f"train/{row % 3}/{row}.png", f"train/{(row or 1) % 3}/copy{row}.png"} for row in range(6)]
    assert set(scores.id[scores.conflict_issue]) == groups[0]
    for member in range(2):
        held_out = set(pd.read_parquet(study.paths.get_ensemble("e").get_member(member).logits).id)
        assert all(len(group & held_out) != 1 for group in groups)


def test_scores_agree_with_the_flags_and_each_group_has_one_best_file(study):
    scores = study.read_table("scores")
    assert scores.groupby("duplicate_group").duplicate_rank.agg(sorted).tolist() == [[0, 1]] * 6
    assert scores.duplicate_score.ge(0.75).equals(scores.duplicate_group.notna())
    assert scores.outlier_score.gt(1).equals(scores.outlier_issue)
    assert scores.quality_score.lt(0.5).equals(scores.quality_issue.notna())


def test_blank_image_is_flagged_and_no_flag_is_null(study):
    scores = study.read_table("scores").set_index("id")
    assert scores.quality_issue.dropna().to_dict() == {"train/0/blank.png": "blank"}
    assert scores[["label_issue", "conflict_issue", "outlier_issue"]].dtypes.tolist() == [bool] * 3
    assert read_metadata(study.paths.scores)["wrong_labels"]["estimate"] == pytest.approx(
        scores.label_error_probability.sum()
    )


def test_leaks_are_found_in_another_split_and_in_unlabeled_images(study):
    assert study.read_table("leaks").drop(columns="similarity").values.tolist() == [
        ["val", "val/0/same.png", "train/0/9.png", "identical"],
        ["against", "near.png", "train/0/12.png", "near"],
    ]


@pytest.fixture
def dataset():
    """Embeddings of three separable classes, with a wrong label in the first six rows."""
    rng, true_classes = np.random.default_rng(0), np.arange(240) % 3
    labels = np.array(["ant", "bee", "cat"])[np.where(np.arange(240) < 6, true_classes + 1, true_classes) % 3]
    return {"embeddings": 4 * np.eye(3, 12)[true_classes] + rng.normal(size=(240, 12)) / 2, "labels": labels}


def score_with_decisions(directory, text, **arrays):
    (directory / "decisions.csv").write_text(text)
    return deepcurl.score(**arrays, decisions=directory / "decisions.csv", out=directory / "out", progress=False)


def test_decisions_correct_labels_follow_content_and_are_replaced_by_later_ones(tmp_path, dataset):
    assert np.flatnonzero(deepcurl.score(**dataset, progress=False).label_issue).tolist() == list(range(6))
    scores = score_with_decisions(
        tmp_path, "My decisions\n\nID;Action;Label\n0;Relabel;ANT\n1;keep;\n2;drop;\n9;;\n", **dataset
    )
    assert np.flatnonzero(scores.label_issue).tolist() == [3, 4, 5]
    assert scores.label[:3].tolist() == ["ant", "cat", "ant"] and scores.original_label[0] == "bee"
    assert scores.decision.dropna().tolist() == ["relabel", "keep", "drop"]
    assert scores.difficulty.isna().tolist() == [row == 2 for row in range(240)]

    reversed_scores = score_with_decisions(
        tmp_path, "id,action,label\n238,relabel,bee\n", **{name: values[::-1] for name, values in dataset.items()}
    )
    assert reversed_scores.decision.dropna().to_dict() == {237: "drop", 238: "relabel", 239: "relabel"}
    assert reversed_scores.label[238:].tolist() == ["bee", "ant"]


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ("999,keep,", "no id '999'"),
        ("1,relabel,dog", "no class 'dog'"),
        ("1,relabel,", "needs a class"),
        ("1,delete,", "must be keep, relabel or drop"),
        ("0,keep,", "line 2 has a conflicting decision"),
    ],
)
def test_invalid_decision_is_rejected_with_its_line_number(tmp_path, dataset, line, expected_message):
    message = get_error_message(score_with_decisions, tmp_path, f"id,action,label\n0,drop,\n{line}\n", **dataset)
    assert expected_message in message and "decisions.csv" in message and "line 3" in message


def test_a_decision_retrains_no_member(tmp_path):
    settings = {
        "data": write_npz_dataset(tmp_path / "data.npz", np.arange(60) % 3),
        "ensembles": {"e": {**MLP, **PAIR}},
    }
    weights = SmallStudy(tmp_path, **settings).run_job("scores").paths.get_ensemble("e").get_member(0).weights
    modification_time = weights.stat().st_mtime_ns
    (tmp_path / "decisions.csv").write_text("id,action,label\n0,relabel,2\n1,drop,\n")
    scores = (
        SmallStudy(tmp_path, **settings, decisions=str(tmp_path / "decisions.csv"))
        .run_job("scores")
        .read_table("scores")
    )
    assert scores.label[0] == 2 and len(scores) == 60 and weights.stat().st_mtime_ns == modification_time


def test_label_errors_are_found_in_classes_that_linear_heads_cannot_separate():
    rng, true_classes = np.random.default_rng(0), np.arange(240) % 3
    embeddings = rng.choice([-4, 4], (240, 1)) * np.eye(3, 6)[true_classes] + rng.normal(size=(240, 6)) / 2
    labels = np.where(np.arange(240) < 6, true_classes + 1, true_classes) % 3
    scores = deepcurl.score(embeddings=embeddings, labels=labels, progress=False)
    assert np.flatnonzero(scores.label_issue).tolist() == list(range(6))
