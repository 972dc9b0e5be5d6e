"""`deepcurl.score` on embeddings and probabilities."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from helpers.errors import get_error_message
from helpers.studies import SmallStudy
from scipy import sparse
from scipy.special import softmax
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

import deepcurl
from deepcurl.cli import build_parser
from deepcurl.scores.registry import ISSUE_COLUMNS
from deepcurl.utils.parquet import read_arrays, read_metadata

CLASS_NAMES = np.array(["owl", "cat", "dog"])
RNG = np.random.default_rng(0)
TRUE_LABELS = np.arange(300) % 3
LABELS = np.where(np.arange(300) < 6, (TRUE_LABELS + 1) % 3, TRUE_LABELS)  # the first six are label errors
EMBEDDINGS = 2 * RNG.normal(size=(3, 16))[TRUE_LABELS] + RNG.normal(size=(300, 16))
LOGITS = 6 * np.eye(3)[TRUE_LABELS] + RNG.normal(size=(300, 3))
LOGITS[:6] += 3 * np.eye(3)[TRUE_LABELS[:6]]
PROBABILITIES = softmax(LOGITS, 1)


def score_arrays(**arguments):
    return deepcurl.score(**{"labels": LABELS, "progress": False, **arguments})


def get_score_columns(table):
    return {name for name in table.columns[3:] if not name.endswith("_se")} - ISSUE_COLUMNS.keys()


@pytest.fixture(scope="module")
def embedding_scores():
    return score_arrays(embeddings=EMBEDDINGS)


def test_embeddings_reveal_label_errors_and_give_every_score_but_prediction_depth(embedding_scores):
    assert set(embedding_scores.nlargest(6, "difficulty").id) == set(range(6))
    flagged = embedding_scores[embedding_scores.label_issue]
    assert len(flagged) >= 5 and (flagged.id < 6).all() and (flagged.suggested_label == TRUE_LABELS[flagged.id]).all()
    assert get_score_columns(embedding_scores) == {
        *("c_score", "confidence", "loss", "margin", "neighbour_margin", "angular_gap"),
        *("forgetting", "learned_epoch", "train_loss", "aum", "el2n", "variability"),
    }


@pytest.mark.parametrize(
    "convert",
    [
        lambda values: torch.tensor(values, requires_grad=True),
        sparse.csr_array,
        pd.DataFrame,
        np.ndarray.tolist,
        lambda values: pd.Series(list(values)),
        lambda values: values * 10.0 ** np.arange(-8, 8),  # columns of very different scales
    ],
)
def test_scores_do_not_depend_on_the_container_or_scale_of_embeddings(embedding_scores, convert):
    np.testing.assert_allclose(score_arrays(embeddings=convert(EMBEDDINGS)).margin, embedding_scores.margin, atol=1e-2)


def test_scores_are_computed_directly_from_probabilities():
    scores = score_arrays(probabilities=PROBABILITIES)
    label_probability = PROBABILITIES[np.arange(300), LABELS]
    assert get_score_columns(scores) == {"c_score", "confidence", "loss", "margin"}
    np.testing.assert_allclose(scores.confidence, label_probability, rtol=1e-4)
    max_other_probability = np.where(np.eye(3)[LABELS], 0, PROBABILITIES).max(1)
    np.testing.assert_allclose(scores.margin, np.log(label_probability / max_other_probability), atol=1e-4)
    assert scores.id[scores.label_issue].tolist() == list(range(6))


@pytest.mark.parametrize(
    "probabilities", [PROBABILITIES[:, [1, 2, 0]], pd.DataFrame(PROBABILITIES, columns=CLASS_NAMES)]
)
def test_columns_are_the_sorted_classes_unless_they_are_named(probabilities):
    scores = score_arrays(probabilities=probabilities, labels=CLASS_NAMES[LABELS])
    assert scores.suggested_label.dropna().tolist() == CLASS_NAMES[TRUE_LABELS[:6]].tolist()


def test_a_class_that_no_example_has_may_have_a_column(tmp_path):
    probabilities = np.insert(PROBABILITIES, 1, 0, axis=1)
    score_arrays(probabilities=probabilities, labels=LABELS + (LABELS > 0), out=tmp_path)
    assert read_metadata(tmp_path / "probabilities.parquet")["classes"] == [0, 1, 2, 3]
    np.testing.assert_allclose(
        read_arrays(tmp_path / "probabilities.parquet")["probabilities"], probabilities, atol=1e-5
    )


def test_embeddings_with_probabilities_give_a_report_without_images(embedding_scores, tmp_path):
    scores = score_arrays(embeddings=EMBEDDINGS, probabilities=PROBABILITIES, out=tmp_path / "texts")
    pd.testing.assert_series_equal(scores.margin, embedding_scores.margin)
    assert "probabilities_margin" in scores and not scores.difficulty.equals(embedding_scores.difficulty)
    page = (tmp_path / "texts/report.html").read_text()
    text = re.sub("<[^>]*>", "", page[page.index("<main>") : page.index("</main>")])
    assert "Difficulty of the examples in texts" in text and "images" not in text
    assert ".sheet-0" not in page


def test_a_repeated_call_reuses_results_unless_a_label_changed(tmp_path):
    score_arrays(embeddings=EMBEDDINGS, out=tmp_path)
    modified_at = (tmp_path / "report.html").stat().st_mtime_ns
    score_arrays(embeddings=EMBEDDINGS, out=tmp_path)
    assert (tmp_path / "report.html").stat().st_mtime_ns == modified_at
    assert not score_arrays(embeddings=EMBEDDINGS, labels=TRUE_LABELS, out=tmp_path).label_issue.any()
    assert (
        score_arrays(embeddings=EMBEDDINGS, labels=CLASS_NAMES[TRUE_LABELS], out=tmp_path).label.tolist()
        == CLASS_NAMES[TRUE_LABELS].tolist()
    )


def test_duplicates_and_groups_are_held_out_together(tmp_path):
    embeddings = np.concatenate([EMBEDDINGS[:299], EMBEDDINGS[:1]])
    score_arrays(embeddings=embeddings, groups=[None, 7, 7, *[None] * 297], out=tmp_path)
    for member in range(10):
        held_out_rows = set(read_arrays(tmp_path / f"ensembles/embeddings/member_{member}/logits.parquet")["row"])
        assert (0 in held_out_rows) == (299 in held_out_rows) and (1 in held_out_rows) == (2 in held_out_rows)


def insert_nan_row(values, row):
    return np.where(np.arange(300)[:, None] == row, np.nan, values)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"embeddings": EMBEDDINGS.T}, "shape (16, 300), but need a row for each of 300 labels"),
        ({"embeddings": EMBEDDINGS.reshape(300, 4, 4)}, "not examples × values"),
        ({"embeddings": insert_nan_row(EMBEDDINGS, 17)}, "NaN or infinite values in 1 row, first in row 17"),
        ({"embeddings": [["a"]] * 300}, "must be numbers"),
        ({"embeddings": EMBEDDINGS, "labels": None}, "labels are needed"),
        ({"embeddings": EMBEDDINGS, "labels": np.where(TRUE_LABELS == 2, -1, TRUE_LABELS)}, "row 2 has no label"),
        ({"embeddings": EMBEDDINGS, "labels": np.zeros(300)}, "only one class"),
        ({"embeddings": EMBEDDINGS, "preset": "scratch"}, "runs networks on images"),
        ({"images": EMBEDDINGS}, "pass vectors as `embeddings=`"),
        ({"probabilities": LOGITS}, "if they are logits, take their softmax"),
        ({"probabilities": PROBABILITIES / 2}, "a sum that is not 1"),
        ({"probabilities": PROBABILITIES[:, 0]}, "np.column_stack([1 - p, p])"),
        ({"probabilities": insert_nan_row(PROBABILITIES, 3)}, "first in row 3"),
        ({"probabilities": softmax(LOGITS[:, :2], 1)}, "2 columns, but the labels have 3 classes"),
        ({"probabilities": np.eye(3)[LABELS]}, "in-sample, not held-out"),
        ({"probabilities": PROBABILITIES, "labels": CLASS_NAMES[LABELS]}, "in another order of columns"),
        ({}, "nothing to score"),
    ],
)
def test_invalid_input_raises_an_error_that_names_the_cause(arguments, expected):
    assert expected in get_error_message(score_arrays, **arguments)


def test_probabilities_that_match_every_label_raise_a_warning():
    with pytest.warns(UserWarning, match="may be in-sample"):
        score_arrays(probabilities=0.7 * np.eye(3)[LABELS] + 0.1)


@pytest.fixture(scope="module")
def separable_digits():
    """Cross-validated probabilities of the digits 0 and 1, which match every label."""
    features, labels = load_digits(n_class=2, return_X_y=True)
    probabilities = cross_val_predict(LogisticRegression(), features, labels, cv=10, method="predict_proba")
    assert (probabilities.argmax(1) == labels).all()
    return {"probabilities": probabilities, "labels": labels}


@pytest.mark.filterwarnings("error:the probabilities")
def test_held_out_accepts_probabilities_that_match_every_label(separable_digits):
    assert "`held_out=True`" in get_error_message(score_arrays, **separable_digits)
    scores = score_arrays(**separable_digits, held_out=True)
    assert len(scores) == 360 and not scores.label_issue.any()
    assert not score_arrays(probabilities=0.7 * np.eye(3)[LABELS] + 0.1, held_out=True).label_issue.any()


def test_held_out_is_an_option_and_a_config_key_and_export_needs_neither(separable_digits, tmp_path):
    np.savez(source := tmp_path / "digits.npz", **separable_digits)
    assert "`held_out: true`" in get_error_message(SmallStudy(tmp_path, data=str(source)).run_job, "prepare")
    study = SmallStudy(tmp_path, data=str(source), held_out=True).run_job("scores")
    deepcurl.export(study.paths.directory, tmp_path / "subset", keep=0.5)
    assert len(np.load(tmp_path / "subset" / "digits.npz")["labels"]) == 180
    assert build_parser().parse_args(["score", str(source), "--held-out"]).held_out


def test_held_out_does_not_accept_columns_in_the_wrong_order():
    assert "another order of columns" in get_error_message(
        score_arrays, probabilities=PROBABILITIES[:, [1, 2, 0]], held_out=True
    )


def test_scoring_neither_changes_nor_depends_on_global_torch_state(embedding_scores):
    thread_count = torch.get_num_threads()
    torch.set_default_dtype(torch.float64)
    torch.set_num_threads(3)
    try:
        rng_state = torch.get_rng_state()
        with torch.inference_mode():
            scores = score_arrays(embeddings=EMBEDDINGS)
            assert torch.is_inference_mode_enabled()
        assert (torch.get_default_dtype(), torch.get_num_threads()) == (torch.float64, 3)
        assert torch.equal(torch.get_rng_state(), rng_state)
    finally:
        torch.set_default_dtype(torch.float32)
        torch.set_num_threads(thread_count)
    pd.testing.assert_frame_equal(scores, embedding_scores)
