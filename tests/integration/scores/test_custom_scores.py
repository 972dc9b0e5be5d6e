"""The ensemble setting `scores`, from the config to the tables, the report and the export."""

import sys

import numpy as np
import pandas as pd
import pytest
from helpers.errors import get_error_message
from helpers.studies import MLP, PAIR, SmallStudy
from helpers.synthetic_data import write_npz_dataset
from helpers.workflow_project import CURRICULA, SCORES, WorkflowProject, build_tiny_study
from scipy import stats
from scipy.special import softmax

import deepcurl
from deepcurl.utils.parquet import read_arrays, read_metadata

SOURCE = """import numpy as np


def entropy(member):
    return -(np.exp(member.log_probabilities) * member.log_probabilities).sum(1)


def doubled_aum(member):
    return 2 * member.dynamics["aum"]
"""


@pytest.fixture(autouse=True)
def module_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "my_scores.py"
    path.write_text(SOURCE)
    yield path
    sys.modules.pop("my_scores", None)


def build_study(directory, scores, **settings):
    ensemble = {**MLP, **PAIR, "members": 4, "calibration": "none", "scores": scores}
    return SmallStudy(directory / "results", ensembles={"a": ensemble}, **settings)


def test_custom_scores_get_means_standard_errors_reliability_ranks_and_correlations(tmp_path):
    doubled = {"function": "my_scores:doubled_aum", "high": "easy", "rows": "training"}
    study = build_study(tmp_path, {"uncertainty": "my_scores:entropy", "doubled": doubled})
    assert "my_scores" not in sys.modules
    study.run_scoring().run_job("correlations")
    entropies = np.full((4, 60), np.nan)
    for index, values in enumerate(entropies):
        held_out = read_arrays(study.paths.get_ensemble("a").get_member(index).logits)
        values[held_out["row"]] = stats.entropy(softmax(held_out["logits"], axis=1), axis=1)
    scores, ranks = study.read_table("scores"), study.read_table("ranks")
    np.testing.assert_allclose(scores.uncertainty, np.nanmean(entropies, 0), atol=1e-5)
    np.testing.assert_allclose(scores.uncertainty_se, stats.sem(entropies, nan_policy="omit"), atol=1e-5)
    np.testing.assert_allclose(scores.doubled, 2 * scores.aum, atol=1e-5)
    assert scores.uncertainty[np.argsort(ranks.uncertainty)].is_monotonic_increasing
    assert scores.doubled[np.argsort(ranks.doubled)].is_monotonic_decreasing
    split_half = study.read_table("reliability").set_index("score").split_half
    assert split_half["doubled"] == pytest.approx(split_half["aum"])
    correlations = study.read_table("correlations").set_index(["score_a", "score_b"]).spearman
    assert correlations["aum", "doubled"] == pytest.approx(1)


def test_study_is_reported_selected_and_exported_without_the_module(tmp_path, module_path):
    study = build_study(tmp_path, ["my_scores:entropy"]).run_job("scores")
    module_path.unlink()
    del sys.modules["my_scores"]
    study.run_job("ranks").run_job("report")
    assert "my_scores:entropy" in study.paths.report.read_text()
    assert len(deepcurl.select(study.paths.directory, 0.5)) == 30
    deepcurl.export(study.paths.directory, tmp_path / "export")
    assert len(np.load(tmp_path / "export" / "data.npz")["labels"]) == 60


def test_later_ensembles_prefix_their_custom_columns_and_probabilities_support_them(tmp_path):
    labels = np.arange(60) % 3
    logits = np.eye(3)[labels] + np.random.default_rng(0).normal(size=(60, 3))
    np.savez(tmp_path / "data.npz", probabilities=softmax(logits, axis=1), embeddings=logits, labels=labels)
    ensembles = {
        "heads": {"model": "embeddings", **PAIR, "scores": ["my_scores:entropy"]},
        "model": {"model": "probabilities", "scores": ["my_scores:entropy"]},
    }
    scores = SmallStudy(tmp_path, ensembles=ensembles).run_job("scores").read_table("scores")
    np.testing.assert_allclose(scores.model_entropy, stats.entropy(softmax(logits, axis=1), axis=1), atol=1e-5)
    assert scores.entropy.notna().all()


def test_extra_score_with_the_same_name_is_prefixed(tmp_path):
    pd.DataFrame({"id": range(60), "entropy": range(60)}).to_csv(tmp_path / "extra.csv", index=False)
    study = build_study(
        tmp_path,
        ["my_scores:entropy"],
        extra_scores=str(tmp_path / "extra.csv"),
        test=write_npz_dataset(tmp_path / "test.npz", np.arange(30) % 3, seed=1),
        curricula={"paced": {"score": "extra_entropy", "steps": 10}},
    )
    scores = study.run_validation().run_job("scores").read_table("scores")
    assert scores.extra_entropy.tolist() == list(range(60)) and scores.entropy.max() <= np.log(3)


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        (["absent_module:entropy"], "cannot find the module 'absent_module'"),
        (["my_scores:absent"], "has no function 'absent'"),
        (["entropy"], "package.module:function"),
        (["my_scores:entropy", "other:entropy"], "two functions are named 'entropy'"),
        ([3], "expected a function name"),
        ({"margin": "my_scores:entropy"}, "'margin'"),
        ({"coverage": "my_scores:entropy"}, "'coverage'"),
        ({"entropy": {"function": "my_scores:entropy", "high": "up"}}, "scores.entropy.high"),
        ({"entropy": {"function": "my_scores:entropy", "row": "training"}}, "did you mean 'rows'"),
        ({"entropy": {"high": "easy"}}, "scores.entropy.function"),
    ],
)
def test_invalid_setting_is_rejected_during_planning(tmp_path, scores, expected):
    assert expected in get_error_message(build_study, tmp_path, scores)


def test_workflow_adds_and_recomputes_a_score_without_training_and_curricula_order_by_it(tmp_path, module_path):
    project = WorkflowProject(tmp_path, build_tiny_study(tmp_path))
    project.run_snakemake(SCORES)
    project.ensemble["scores"] = ["my_scores:entropy"]
    assert project.run_snakemake(SCORES) == {"scores"}
    original = pd.read_parquet(project.paths.scores).entropy

    module_path.write_text(SOURCE.replace("return -(", "return -2 * ("))
    project.study["curricula"]["easy"]["score"] = "entropy"
    assert not any(job.startswith(("train", "probe")) for job in project.run_snakemake(CURRICULA))
    np.testing.assert_allclose(pd.read_parquet(project.paths.scores).entropy, 2 * original, rtol=1e-5)
    assert "entropy" in set(pd.read_parquet(project.paths.curricula).score)
    assert read_metadata(project.paths.scores)["columns"]["entropy"]["high"] == "hard"
