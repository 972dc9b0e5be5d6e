"""`deepcurl.evaluate_cleaning` on small studies of embeddings and of images."""

import warnings

import numpy as np
import pandas as pd
import pytest
from helpers.errors import get_error_message
from helpers.pixel_backbone import FROZEN_PIXELS
from helpers.studies import PAIR, SmallStudy
from helpers.synthetic_data import generate_images, write_npz_dataset

import deepcurl
from deepcurl import cli
from deepcurl.errors import EvaluationWarning
from deepcurl.utils import hardware
from deepcurl.utils.files import lock_file

CLASSES = np.array(["ant", "bee", "cat"])
WIDTH, FLIPPED_COUNT = 60, 60


def generate_embeddings(row_count, seed, flipped_count=0):
    """Return separable embeddings and their labels, of which the first `flipped_count` are wrong."""
    rng, classes = np.random.default_rng(seed), np.arange(row_count) % 3
    embeddings = np.tile(np.eye(3), WIDTH // 3)[classes] + rng.normal(size=(row_count, WIDTH))
    offsets = (np.arange(row_count) < flipped_count) * rng.integers(1, 3, row_count)
    return embeddings, CLASSES[(classes + offsets) % 3]


def run_evaluation(study, *arguments, **options):
    """Return the table, indexed by variant, and the caveats."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        table = deepcurl.evaluate_cleaning(study.paths.directory, *arguments, **{"steps": 20} | options, progress=False)
    return table.set_index("variant"), [str(entry.message) for entry in caught if entry.category is EvaluationWarning]


@pytest.fixture(autouse=True)
def _use_one_core(monkeypatch):
    """The tests run one process per core, where a second torch thread would only spin."""
    monkeypatch.setattr(hardware, "count_cores", lambda: 1)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """240 embeddings with wrong labels, of which row 0 is relabeled and row 1 dropped."""
    directory = tmp_path_factory.mktemp("evaluation")
    embeddings, labels = generate_embeddings(240, 0, FLIPPED_COUNT)
    np.savez(directory / "data.npz", embeddings=embeddings, labels=labels, groups=np.arange(240))
    (directory / "decisions.csv").write_text("id,action,label\n0,relabel,ant\n1,drop,\n")
    ensembles = {"embeddings": {"model": "embeddings", "members": 5}}
    paths = {"data": str(directory / "data.npz"), "decisions": str(directory / "decisions.csv")}
    return SmallStudy(directory, ensembles=ensembles, **paths).run_job("scores")


def test_cleaning_flipped_labels_gives_a_significant_gain(study):
    embeddings, labels = generate_embeddings(600, 1)
    table, caveats = run_evaluation(study, embeddings=embeddings, labels=labels)
    flagged_count = study.read_table("scores").label_issue.sum()
    assert table.index.tolist() == ["original", "reviewed", "flags_dropped", "flags_relabeled"]
    assert table.example_count.tolist() == [240, 239, 239 - flagged_count, 239]
    assert table.relabeled_count.tolist() == [0, 1, 1, 1 + flagged_count]
    assert table.gain.tolist() == pytest.approx((table.test_accuracy - table.test_accuracy["original"]).tolist())
    assert (table.low.iloc[2:] > 0).all() and (table.verdict.iloc[2:] == "better").all()
    assert not any("labels" in line for line in caveats)
    pd.testing.assert_frame_equal(study.read_table("evaluation").set_index("variant"), table)
    assert not (study.paths.state / "evaluation").exists()


def test_leaks_of_every_kind_do_not_count(study):
    (embeddings, labels), (training_embeddings, training_labels) = (
        generate_embeddings(90, 1),
        generate_embeddings(240, 0),
    )
    expected, _ = run_evaluation(study, embeddings=embeddings, labels=labels)
    leaks = [training_embeddings[5], training_embeddings[6] + 1e-3, -training_embeddings[7]]
    table, _ = run_evaluation(
        study,
        embeddings=np.concatenate([embeddings, leaks]),
        labels=np.concatenate([labels, training_labels[5:8]]),
        groups=[None] * 92 + [7],
    )
    pd.testing.assert_frame_equal(table, expected)
    leaked = study.read_table("evaluation_examples").dropna(subset="leak")
    assert leaked[["id", "leak", "leak_of"]].values.tolist() == [
        [90, "identical", 5],
        [91, "near", 6],
        [92, "group", 7],
    ]


def test_wrong_test_labels_are_reported_and_flagged(study):
    embeddings, labels = generate_embeddings(300, 1, flipped_count=45)
    _, caveats = run_evaluation(study, embeddings=embeddings, labels=labels)
    assert any(line.startswith("Test labels look wrong") for line in caveats)
    is_flagged = study.read_table("evaluation_examples").label_issue
    assert is_flagged[:45].sum() >= 40 and is_flagged[45:].sum() <= 5


def test_shuffled_test_labels_are_reported(study):
    embeddings, labels = generate_embeddings(300, 1)
    _, caveats = run_evaluation(study, embeddings=embeddings, labels=np.random.default_rng(0).permutation(labels))
    assert any("they may be wrong" in line for line in caveats)


def test_the_command_says_that_a_small_test_set_cannot_tell(study, tmp_path, capsys):
    embeddings, labels = generate_embeddings(18, 1)
    np.savez(path := tmp_path / "test.npz", embeddings=embeddings[labels != "cat"], labels=labels[labels != "cat"])
    options = vars(cli.build_parser().parse_args(["evaluate", str(study.paths.directory), "--test", str(path)]))
    assert cli.COMMANDS[options.pop("command")](**options | {"steps": 20}) == 0
    output = capsys.readouterr().out
    assert "too small to tell: with 12 examples" in output and "no example of 'cat'" in output


def test_a_diverged_student_gives_no_verdict(study):
    embeddings, labels = generate_embeddings(30, 1)
    table, _ = run_evaluation(
        study, embeddings=embeddings, labels=labels, student={"model": "mlp", "lr": 1e30}, steps=5
    )
    assert table.test_accuracy.isna().all() and table.verdict["reviewed"] == "no verdict: a final run diverged"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"labels": ["ant", "dog", "cat"]}, "the test set, id 1: the study has no class 'dog'"),
        ({"embeddings": np.eye(3)}, "have 3 dimensions, unlike those of the data"),
        ({"embeddings": generate_embeddings(240, 0)[0][:3]}, "all 3 examples of the test set are leaks"),
        ({"embeddings": None, "test": generate_images(np.arange(3))}, "needs embeddings"),
        ({"embeddings": None}, "there is no test set"),
        ({"student": "resnet18"}, "the study has no images"),
        ({"student": {"lrate": 1}}, "unknown key 'lrate'"),
        ({"seeds": 2}, "`seeds` must be at least 3"),
        ({"steps": 0}, "student.steps"),
        ({"width": 4}, "`width` applies only"),
    ],
)
def test_invalid_input_is_a_clear_error(study, options, expected):
    arguments = {"embeddings": generate_embeddings(3, 1)[0], "labels": CLASSES} | options
    assert expected in get_error_message(run_evaluation, study, **arguments)


def test_a_running_study_is_not_evaluated(study):
    with lock_file(study.paths.state / "run.lock"):
        message = get_error_message(run_evaluation, study, embeddings=generate_embeddings(3, 1)[0], labels=CLASSES)
    assert "another run is using" in message


@pytest.fixture(scope="module")
def image_study(tmp_path_factory):
    directory, classes = tmp_path_factory.mktemp("images"), np.arange(60) % 3
    labels = np.where(classes == 2, 0, classes)  # the decisions restore class 2
    write_npz_dataset(directory / "data.npz", labels, images=generate_images(classes))
    lines = ["id,action,label", *(f"{row},relabel,2" for row in np.flatnonzero(classes == 2))]
    (directory / "decisions.csv").write_text("\n".join(lines))
    settings = {"decisions": str(directory / "decisions.csv"), "allow_new_classes": True}
    return SmallStudy(directory, ensembles={"frozen": FROZEN_PIXELS | PAIR}, **settings).run_job("scores")


@pytest.mark.parametrize("student", [None, {"model": "mlp", "width": 2, "lr": 0.1, "augment": "none"}])
def test_a_class_that_the_review_added_is_a_gain_on_images(image_study, student):
    labels = np.arange(60) % 3
    table, _ = run_evaluation(image_study, generate_images(labels, seed=1), labels, student=student, steps=15)
    assert table.test_accuracy["original"] < 0.75 and table.low["reviewed"] > 0
