"""Subset selection through a study's jobs, `deepcurl.select` and `deepcurl.export`."""

import numpy as np
import pandas as pd
import pytest
from helpers.errors import get_error_message
from helpers.studies import PAIR, SmallStudy
from helpers.subset_selection import build_candidates
from helpers.synthetic_data import write_npz_dataset

import deepcurl
from deepcurl.config.schema import Student
from deepcurl.curricula.design import Run
from deepcurl.curricula.significance import NO_WORSE
from deepcurl.pipeline.jobs import curricula as curriculum_jobs
from deepcurl.pipeline.validation import resolve_config
from deepcurl.report.curricula import read_subset_series
from deepcurl.study.student_store import StudentStore
from deepcurl.study.subsets import add_baseline_inputs
from deepcurl.utils.parquet import read_metadata

STUDENT_SETTINGS = {"steps": 20, "lr": 0.2}


@pytest.fixture
def build_study(tmp_path):
    """A factory for a study of three clusters of unequal sizes. Row 0 is mislabeled, and row 2 duplicates row 1."""
    for name, seed in (("data", 0), ("test", 1)):
        labels = np.repeat([0, 1, 2], [100, 60, 40])
        vectors = 6 * np.eye(3, 32)[labels] + np.random.default_rng(seed).normal(0, 0.5, (200, 32))
        if name == "data":
            labels[0], vectors[2] = 1, vectors[1]
        np.savez(tmp_path / f"{name}.npz", embeddings=vectors, labels=labels)

    def build_with_curriculum(study_settings=None, **curriculum):
        return SmallStudy(
            tmp_path,
            data=str(tmp_path / "data.npz"),
            test=str(tmp_path / "test.npz"),
            ensembles={"e": {"members": 5, "k": 5}},
            curricula={"c": STUDENT_SETTINGS | curriculum},
            keep_features=False,
            **(study_settings or {}),
        )

    return build_with_curriculum


@pytest.mark.parametrize(
    ("curriculum", "expected_message"),
    [
        ({"shares": [0.5, 30]}, "curricula.c.shares: each must be above 0"),
        ({"shares": 0.5, "keep": 0.2}, "replaces"),
        ({"shares": [0.5], "schedule": "paced"}, "replaces"),
        ({"score": "coverag"}, "did you mean 'coverage'"),
    ],
)
def test_invalid_subset_settings_are_rejected_when_the_config_is_loaded(curriculum, expected_message):
    study = {"data": "digits", "ensembles": {"a": {}}, "curricula": {"c": curriculum}}
    assert expected_message in get_error_message(resolve_config, {"studies": {"s": study}})


def test_select_and_export_return_the_subset_that_a_curriculum_trains_on(build_study, tmp_path, monkeypatch):
    subsets_by_size, train_student = {}, curriculum_jobs.train_student

    def record_subset(*arguments):
        rows = arguments[5]
        subsets_by_size.setdefault(len(rows), []).append(sorted(rows.tolist()))
        return train_student(*arguments)

    monkeypatch.setattr(curriculum_jobs, "train_student", record_subset)
    study = build_study(shares=[0.5, 0.1], margin=0.05).run_curricula()
    directory, labels = study.paths.directory, study.read_table("scores").label.to_numpy()
    ids = deepcurl.select(directory, 0.1, "pretrained")
    small_subsets = subsets_by_size[20]  # smaller than one batch
    assert small_subsets.count(ids) == 3 and len(set(map(tuple, small_subsets))) == 4
    assert all(np.bincount(labels[rows]).tolist() == [10, 6, 4] for rows in small_subsets)

    eligible_ids = set(deepcurl.select(directory, keep=1))
    assert len(eligible_ids) == 198 and 0 not in eligible_ids and len(eligible_ids & {1, 2}) == 1
    assert "Every eligible example is exported" in str(deepcurl.export(directory, tmp_path / "eligible", keep=0.995))
    result = deepcurl.export(directory, tmp_path / "subset", keep=0.1, student="pretrained")
    assert np.array_equal(np.load(result.data)["embeddings"], np.load(tmp_path / "data.npz")["embeddings"][ids])
    reasons = pd.read_csv(result.changes).reason.value_counts().to_dict()
    assert reasons == {"beyond the share": 178, "a probable wrong label": 1, "a copy": 1}
    assert result.remarks == []
    for keep in (0, 1.5, -0.1, float("nan"), "0.3", True):
        assert "keep must be a fraction" in get_error_message(deepcurl.select, directory, keep)

    assert study.read_table("shares")[["keep", "examples", "verdict", "smallest"]].values.tolist() == [
        [0.1, 20, NO_WORSE, True],
        [0.5, 100, NO_WORSE, False],
    ]
    conclusion = read_subset_series(study.paths)[0].conclusion
    assert conclusion.startswith("10% of the data (20 examples), chosen by coverage, is the")
    page = study.run_job("report").paths.report.read_text()
    assert "How much of the data is needed?" in page and "within 5 points" in page


def test_every_rule_can_be_the_order_of_any_schedule(build_study):
    rules = ["coverage", "moderate", "ccs", "d2"]
    study = build_study(score=rules, schedule=["prune", "paced"], keep=0.3, seeds=1).run_curricula()
    ranks, verdict = study.read_table("ranks"), study.read_table("verdict")
    assert len(verdict) == 16 and set(verdict.score) == set(rules) and (verdict.keep == 0.3).all()
    assert sorted(ranks["d2_0.3"]) == list(range(200)) and ranks["coverage_pretrained_0.3"][0] == 199
    assert study.read_table("shares").empty


def test_a_fraction_below_the_class_count_is_rejected_before_any_training(build_study):
    study = build_study(shares=[0.01, 0.5])
    assert "too few to include each of the 3 classes" in get_error_message(study.run_curricula)
    assert not study.paths.get_ensemble("e").heads.exists()


def test_an_extra_score_takes_precedence_over_a_rule_of_the_same_name(build_study, tmp_path):
    pd.DataFrame({"id": range(200), "coverage": range(200, 0, -1)}).to_csv(tmp_path / "extra.csv", index=False)
    study = build_study({"extra_scores": str(tmp_path / "extra.csv")}, score="coverage", seeds=1).run_job("ranks")
    _, rows = StudentStore(study.paths, 0, False).get_training_rows(Run(Student(score="coverage"), 0))
    assert rows.tolist() == list(range(199, -1, -1))


def test_students_train_on_the_reviewed_labels_without_dropped_rows(build_study, tmp_path):
    cells = [Student(schedule="iid"), Student(), Student(order="random"), Student(order="hard_first")]
    unreviewed_study = build_study(seeds=1).run_job("ranks").run_job("leaks")
    unreviewed_path = StudentStore(unreviewed_study.paths, 0, False).get_result_path(Run(cells[0], 0))
    (tmp_path / "decisions.csv").write_text("id,action,label\n0,relabel,0\n1,drop,\n")
    study = build_study({"decisions": str(tmp_path / "decisions.csv")}, seeds=1).run_job("ranks")
    store = StudentStore(study.paths, 0, False)
    assert store.data.get_class_names(store.data.labels)[0] == 0
    assert store.get_result_path(Run(cells[0], 0)) != unreviewed_path
    assert all(sorted(store.get_training_rows(Run(cell, 0))[1]) == [0, *range(2, 200)] for cell in cells)
    assert deepcurl.select(study.paths.directory, 1) == [0, *range(2, 200)]


@pytest.mark.parametrize("kept_row", [1, 2])
def test_a_flagged_label_or_duplicate_with_a_keep_decision_is_selected(build_study, tmp_path, kept_row):
    (tmp_path / "decisions.csv").write_text(f"id,action\n0,keep\n{kept_row},keep\n")
    study = build_study({"decisions": str(tmp_path / "decisions.csv")}).run_job("scores")
    assert deepcurl.select(study.paths.directory, 1) == [0, kept_row, *range(3, 200)]


def test_evaluation_excludes_test_examples_that_are_near_duplicates_of_the_data(build_study, tmp_path):
    data, test = (dict(np.load(tmp_path / f"{name}.npz")) for name in ("data", "test"))
    # The leaked examples get a wrong label, so including any of them would lower the accuracy.
    test["embeddings"][10:40], test["labels"][10:40] = data["embeddings"][10:40] + 1e-3, 2
    np.savez(tmp_path / "test.npz", **test)
    study = build_study(schedule="iid", seeds=1).run_curricula()
    metadata, (run,) = read_metadata(study.paths.verdict), study.read_table("curricula").itertuples()
    assert metadata["leaked_examples"] == 30 and metadata["validation_examples"] + metadata["test_examples"] == 170
    assert run.val_accuracy == run.test_accuracy == 1


def test_trained_members_provide_embeddings_for_every_rule(tmp_path):
    labels = np.arange(60) % 3
    test_path = write_npz_dataset(tmp_path / "test.npz", labels, seed=1)
    ensembles = {"e": {"model": "mlp", "width": 2, "members": 2, "holdout": 0.5, "epochs": 1, "k": 3}}
    curricula = {"c": {"score": ["coverage", "moderate", "d2"], "shares": 0.2}}
    study = SmallStudy(tmp_path, test=test_path, ensembles=ensembles, curricula=curricula).run_job("ranks")
    ranks = study.read_table("ranks")
    assert deepcurl.select(study.paths.directory, 0.2) == ranks.id[ranks["coverage_scratch_0.2"] < 12].tolist()
    assert read_metadata(study.paths.ranks)["subsets"] == {"coverage_scratch_0.2": 12, "d2_0.2": 12, "moderate_0.2": 12}

    study.paths.get_ensemble("e").embedding.unlink()  # as in results of format 1
    with pytest.warns(UserWarning, match="has no embeddings"):
        assert np.bincount(labels[deepcurl.select(study.paths.directory, 0.2)]).tolist() == [4, 4, 4]


def test_published_rules_read_unnormalized_embeddings_and_forgetting_counts(tmp_path):
    labels, rng = np.arange(60) % 2, np.random.default_rng(0)
    embeddings = (rng.normal(size=(60, 4)) * [1, 2, 5, 20] + labels[:, None]).astype(np.float32)
    np.savez(tmp_path / "data.npz", embeddings=embeddings, labels=labels)
    study = SmallStudy(tmp_path, ensembles={"precomputed": {"model": "embeddings", **PAIR}}).run_job("scores")
    rows = np.arange(1, 60)
    candidates = add_baseline_inputs(study.paths, rows, build_candidates(labels[rows]))
    np.testing.assert_array_equal(candidates.raw_embeddings, embeddings[1:])
    np.testing.assert_array_equal(candidates.forgetting, study.read_table("scores").forgetting[1:])


def test_an_added_fraction_updates_the_ranks_and_trains_only_its_own_students(build_study):
    results_directory = build_study(shares=0.1, seeds=1).run_curricula().paths.get_student_result("any").parent
    modification_times = {path: path.stat().st_mtime_ns for path in results_directory.glob("*.json")}
    study = build_study(shares=[0.1, 0.2], seeds=1).run_curricula()
    assert study.read_table("shares").examples.tolist() == [20, 40]
    assert len(modification_times) == 3
    assert all(path.stat().st_mtime_ns == time for path, time in modification_times.items())
    assert len(list(results_directory.glob("*.json"))) == 5
