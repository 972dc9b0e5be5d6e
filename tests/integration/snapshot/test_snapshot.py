"""`deepcurl snapshot` on studies that are complete, partial, outdated, damaged or changing."""

import shutil
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers.errors import get_error_message
from helpers.studies import MLP, SmallStudy
from helpers.synthetic_data import generate_images, write_npz_dataset
from integration.compatibility.write_studies import ARCHIVE_DIRECTORY
from scipy.stats import spearmanr

import deepcurl
from deepcurl import cli
from deepcurl.paths import StudyPaths
from deepcurl.pipeline.snapshot import scoring
from deepcurl.study.job_state import JobState
from deepcurl.study.locking import acquire_study_locks
from deepcurl.study.results_directory import write_study_settings
from deepcurl.utils.files import lock_file
from deepcurl.utils.parquet import read_arrays, read_metadata, write_table

CLASSES = np.arange(180) % 3
LABELS = np.where(np.arange(180) % 5 < 4, CLASSES, (CLASSES + 1) % 3)  # every member finds wrong labels hard
ENSEMBLE = {**MLP, "epochs": 2, "members": 8, "holdout": 0.5, "k": 5}
IMAGE_ISSUE_COLUMNS = ["duplicate_group", "conflict_issue", "outlier_issue", "quality_issue"]
LABEL_ISSUE_COLUMNS = ["label_error_probability", "label_issue", "suggested_label"]


def start_study(directory, data, ensembles=None, **settings):
    """Return a study whose settings are stored, as they are once a run has started."""
    study = SmallStudy(directory, data=data, ensembles=ensembles or {"net": ENSEMBLE}, keep_features=False, **settings)
    write_study_settings(study.paths, study.jobs.settings)
    return study


@pytest.fixture(scope="module")
def reference_study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("snapshot")
    data = write_npz_dataset(directory / "data.npz", LABELS, images=generate_images(CLASSES))
    return start_study(directory, data).run_job("scores")


@pytest.fixture
def copy_study(reference_study, tmp_path):
    """Return a function that copies the reference study with only `members`, and starts a run with `settings`."""

    def copy_members(members=range(8), **settings):
        shutil.copytree(reference_study.paths.directory, tmp_path / "study")
        study = start_study(tmp_path, **{"data": reference_study.jobs.settings.data} | settings)
        for index in set(range(8)) - set(members):
            shutil.rmtree(get_member(study, index).directory)
            for step in ("train", "probe"):
                JobState(study.paths, f"{step}-net-{index}").record.unlink()
        return study

    return copy_members


def get_member(study, index):
    return study.paths.get_ensemble("net").get_member(index)


def read_snapshot(paths, name="scores"):
    return pd.read_parquet(paths.snapshot / f"{name}.parquet")


def take_snapshot(paths):
    """Return the printed text and the scores."""
    return str(deepcurl.write_snapshot(paths.directory)), read_snapshot(paths)


def list_scored_members(paths):
    return read_metadata(paths.snapshot / "scores.parquet")["snapshot"]["members"]


def assert_equals_final_table(paths):
    """Both when the final table is reused, and when it is gone and the members are scored."""
    expected, metadata = pd.read_parquet(paths.scores), read_metadata(paths.scores)
    reliability = pd.read_parquet(paths.reliability)
    for status in ("It equals the final table", "It is not the final table"):
        text, scores = take_snapshot(paths)
        assert status in text
        pd.testing.assert_frame_equal(scores, expected, check_exact=True)
        pd.testing.assert_frame_equal(read_snapshot(paths, "reliability")[reliability.columns], reliability)
        assert read_metadata(paths.snapshot / "scores.parquet").items() > metadata.items()
        paths.scores.unlink(missing_ok=True)


def read_correctness(study, members):
    """Return whether each of `members` classifies each example correctly, as (M, N), with NaN unless it is held out."""
    values = np.full((len(members), len(LABELS)), np.nan)
    for row, index in zip(values, members, strict=True):
        held_out = pd.read_parquet(get_member(study, index).logits)
        row[held_out.row] = np.stack(held_out.logits).argmax(1) == LABELS[held_out.row]
    return pd.DataFrame(values)


def test_complete_study_gives_the_final_table(copy_study):
    assert_equals_final_table(copy_study().paths)


def test_frozen_study_with_votes_and_decisions_gives_the_final_table_without_its_files(tmp_path):
    (inputs := tmp_path / "inputs").mkdir()
    embeddings = generate_images(LABELS).reshape(len(LABELS), -1).astype(np.float32)
    probabilities = np.random.default_rng(0).dirichlet(np.ones(3), len(LABELS))
    np.savez(inputs / "data.npz", embeddings=embeddings, probabilities=probabilities, labels=LABELS)
    np.save(inputs / "votes.npy", np.random.default_rng(0).integers(1, 9, (len(LABELS), 3)))
    (inputs / "decisions.csv").write_text("id,action,label\n0,relabel,1\n4,drop,\n")
    ensembles = {"heads": {"members": 4, "holdout": 0.5, "epochs": 2}, "own": {"model": "probabilities"}}
    files = {"human": str(inputs / "votes.npy"), "decisions": str(inputs / "decisions.csv")}
    paths = start_study(tmp_path, str(inputs / "data.npz"), ensembles, **files).run_job("scores").paths
    shutil.rmtree(inputs)
    assert_equals_final_table(paths)
    assert read_snapshot(paths, "member_counts").difficulty[3:6].tolist() == [3, 0, 3]
    assert read_snapshot(paths, "reliability").min_member_count[0] == 3  # the dropped example does not count

    shutil.rmtree(paths.get_ensemble("heads").directory)
    text, scores = take_snapshot(paths)
    assert "Ensemble heads: 0 of 4 finished. It has no columns" in text
    assert "own_margin" in scores and "margin" not in scores
    assert spearmanr(scores.difficulty, scores.own_margin, nan_policy="omit")[0] == pytest.approx(-1)


def test_first_members_give_the_table_that_stopping_there_gives(copy_study, tmp_path):
    study = copy_study(range(4))
    text, scores = take_snapshot(study.paths)
    assert "4 of 8 members finished" in text and "set `members: 4`" in text and "with 0 left to train" in text
    difficulty = read_snapshot(study.paths, "reliability").iloc[0]

    start_study(tmp_path, study.jobs.settings.data, {"net": ENSEMBLE | {"members": 4}}).run_job("scores")
    pd.testing.assert_frame_equal(scores, study.read_table("scores"), check_exact=True)
    split_half = study.read_table("reliability").split_half[0]
    assert difficulty.reliability == pytest.approx(2 * split_half / (1 + split_half))
    assert difficulty.planned_reliability == pytest.approx(4 * split_half / (1 + 3 * split_half))
    assert f"for {difficulty.planned_reliability:.3f}." in text


def test_scattered_members_are_counted_for_each_example_and_have_a_reliability(copy_study):
    study = copy_study(members := [1, 2, 7])  # of three different cycles
    JobState(study.paths, "survey").record.unlink()
    text, scores = take_snapshot(study.paths)
    correctness, counts = read_correctness(study, members), read_snapshot(study.paths, "member_counts")
    np.testing.assert_allclose(scores.c_score, correctness.mean(), atol=1e-6)
    assert counts.difficulty.tolist() == counts.c_score.tolist() == correctness.count().tolist()
    assert (counts.aum + counts.c_score == 3).all()
    assert scores.difficulty.isna().equals(counts.difficulty == 0)
    assert f"no label check for {(correctness.count() == 0).sum()} of 180 examples" in text
    assert "That uses members 0 to 3, with 2 left to train, and ignores 1 finished member." in text
    assert scores.columns.intersection(IMAGE_ISSUE_COLUMNS).empty and "`survey` has not finished" in text
    difficulty = read_snapshot(study.paths, "reliability").iloc[0]
    assert (difficulty.member_count, difficulty.min_member_count) == (3, 0)
    assert 0 < difficulty.reliability < difficulty.planned_reliability < 1


def test_unprobed_damaged_foreign_and_diverged_members_are_excluded(copy_study):
    study = copy_study()
    JobState(study.paths, "probe-net-1").record.unlink()
    get_member(study, 2).cosines.write_bytes(get_member(study, 2).cosines.read_bytes()[:100])
    shutil.copy(get_member(study, 0).logits, get_member(study, 3).logits)
    logits_path = get_member(study, 4).logits
    write_table(logits_path, read_arrays(logits_path), read_metadata(logits_path) | {"diverged": True})
    text, scores = take_snapshot(study.paths)
    assert list_scored_members(study.paths) == {"net": [0, 5, 6, 7]}
    assert "1 diverged, 1 trained but not probed, 1 from other settings or data, 1 with a missing or corrupt" in text
    np.testing.assert_allclose(scores.c_score, read_correctness(study, [0, 5, 6, 7]).mean(), atol=1e-6)

    for index in (0, 5, 6, 7):
        get_member(study, index).logits.unlink()
    assert "has diverged" in get_error_message(take_snapshot, study.paths)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"ensembles": {"net": ENSEMBLE | {"lr": 0.04}}}, "8 from other settings or data"),
        ({"ensembles": {"net": ENSEMBLE | {"k": 4}}}, "8 trained but not probed"),
        ({"deterministic": True}, "8 from other settings or data"),
        ({"label_noise": 0.1}, "has not read the data"),
    ],
)
def test_members_of_earlier_settings_are_not_mixed_with_new_ones(copy_study, settings, cause):
    study = copy_study(**settings)
    assert cause in get_error_message(take_snapshot, study.paths)
    assert not study.paths.snapshot.exists()
    take_snapshot(study.run_job("probe", "net", "3").paths)
    assert list_scored_members(study.paths) == {"net": [3]}


def test_pending_second_opinion_omits_the_label_columns(copy_study):
    text, scores = take_snapshot(copy_study(second_opinion="timm/test_resnet").paths)
    assert scores.columns.intersection(LABEL_ISSUE_COLUMNS + IMAGE_ISSUE_COLUMNS).tolist() == IMAGE_ISSUE_COLUMNS
    assert "`second_opinion` has not finished" in text


def test_twin_ensemble_with_more_finished_members_gives_the_difficulty(copy_study, reference_study):
    study = copy_study(ensembles={"net": ENSEMBLE, "twin": ENSEMBLE | {"members": 10}}).run_job("probe", "twin", "0")
    _, scores = take_snapshot(study.paths)
    assert scores.difficulty.equals(reference_study.read_table("scores").difficulty)
    assert scores.twin_margin.count() == 90


def test_new_decisions_apply_before_the_final_table_has_them(copy_study, tmp_path):
    (path := tmp_path / "decisions.csv").write_text("id,action,label\n0,relabel,1\n4,drop,\n")
    study = copy_study(decisions=str(path)).run_job("decide")
    _, scores = take_snapshot(study.paths)
    assert scores.decision.dropna().to_dict() == {0: "relabel", 4: "drop"}
    pd.testing.assert_frame_equal(scores, study.run_job("scores").read_table("scores"), check_exact=True)


def test_custom_score_is_omitted_once_its_module_is_gone(copy_study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("snapshot_scores.py").write_text("def double(member):\n    return 2 * member.dynamics['aum']\n")
    custom_scores = {"doubled": {"function": "snapshot_scores:double", "rows": "training"}}
    paths = copy_study(range(3), ensembles={"net": ENSEMBLE | {"scores": custom_scores}}).paths
    _, scores = take_snapshot(paths)
    np.testing.assert_allclose(scores.doubled, 2 * scores.aum, atol=1e-5)

    Path("snapshot_scores.py").unlink()
    del sys.modules["snapshot_scores"]
    text, remaining_scores = take_snapshot(paths)
    assert "Omitted the custom score 'doubled'" in text
    pd.testing.assert_frame_equal(remaining_scores, scores.drop(columns=["doubled", "doubled_se"]))


@pytest.mark.parametrize("removes_file", [False, True])
def test_member_that_restarts_during_the_snapshot_is_excluded(copy_study, monkeypatch, removes_file):
    study, score_members = copy_study(range(3)), scoring.score_members

    def restart_member(*arguments, **keywords):
        JobState(study.paths, "train-net-1").record.unlink(missing_ok=True)
        if removes_file:
            get_member(study, 1).dynamics.unlink(missing_ok=True)
        return score_members(*arguments, **keywords)

    monkeypatch.setattr(scoring, "score_members", restart_member)
    take_snapshot(study.paths)
    assert list_scored_members(study.paths) == {"net": [0, 2]}


def test_concurrent_snapshots_ignore_the_locks_of_a_run_and_change_none_of_its_files(copy_study):
    paths = copy_study(range(3)).paths

    def list_file_versions():
        files = (path for path in paths.directory.rglob("*") if not path.is_relative_to(paths.snapshot))
        return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in files}

    with ExitStack() as locks, ThreadPoolExecutor(3) as pool:
        acquire_study_locks([paths], locks)
        for lock_path in set(paths.state.glob("*.lock")) - {paths.state / "run.lock"}:
            locks.enter_context(lock_file(lock_path))
        versions = list_file_versions()
        assert len(set(map(str, pool.map(deepcurl.write_snapshot, [paths.directory] * 3)))) == 1
        assert list_file_versions() == versions
    assert len(read_snapshot(paths)) == len(LABELS)


def test_snapshot_never_passes_for_the_final_table(copy_study, tmp_path):
    paths = copy_study(range(4)).paths
    take_snapshot(paths)
    assert "is a snapshot" in get_error_message(deepcurl.select, paths.snapshot, 0.5)
    assert "is a snapshot" in get_error_message(deepcurl.export, paths.snapshot, tmp_path / "export")
    assert "is a snapshot" in get_error_message(deepcurl.write_snapshot, paths.snapshot)
    shutil.copy(paths.snapshot / "scores.parquet", paths.scores)
    assert "is a snapshot" in get_error_message(deepcurl.select, paths.directory, 0.5)


def test_foreign_and_damaged_files_are_named(copy_study):
    paths = copy_study().paths
    paths.snapshot.mkdir()
    (own_path := paths.snapshot / "members.parquet").write_text("the user's")
    assert f"{own_path} is not part of a snapshot" in get_error_message(take_snapshot, paths)
    assert own_path.read_text() == "the user's"
    own_path.unlink()
    for path, content in ((paths.data.examples, "PAR1"), (paths.settings, "[1]"), (paths.settings, "{")):
        path.write_text(content)
        assert str(path) in get_error_message(take_snapshot, paths)
    shutil.rmtree(paths.state)
    assert f"{paths.state} is missing" in get_error_message(take_snapshot, paths)


def test_study_without_stored_settings_infers_those_that_its_table_lacks(reference_study, tmp_path):
    ensembles = {"net": ENSEMBLE | {"members": 2}}
    study = SmallStudy(tmp_path, data=reference_study.jobs.settings.data, ensembles=ensembles, deterministic=True)
    paths = study.run_job("scores").paths
    JobState(paths, "scores").record.unlink()  # so that the members' own keys decide
    pd.testing.assert_frame_equal(take_snapshot(paths)[1], study.read_table("scores"), check_exact=True)


def extract_study(name, directory):
    with tarfile.open(ARCHIVE_DIRECTORY / f"{name}.tar.xz") as archive:
        archive.extractall(directory, [entry for entry in archive if entry.name.startswith(("./results", "./config"))])
    return StudyPaths(directory / "results" / "tiny")


@pytest.mark.parametrize("name", ["8079d76_cropped", "8079d76_timm", "b1149ff_finished", "b1149ff_reviewed"])
def test_study_of_an_earlier_release_gives_its_table_and_survives_a_lost_member(name, tmp_path):
    paths = extract_study(name, tmp_path)
    expected = pd.read_parquet(paths.scores)
    pd.testing.assert_frame_equal(take_snapshot(paths)[1], expected, check_exact=True)

    shutil.rmtree(next(paths.ensembles.glob("*/member_1")))
    margins = take_snapshot(paths)[1].margin.dropna()  # each example was held out once
    assert 0 < len(margins) < expected.margin.count()
    np.testing.assert_allclose(margins, expected.margin[margins.index], atol=1e-4)


def test_interrupted_study_of_an_earlier_release_takes_its_settings_from_the_config(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    paths = extract_study("b1149ff_interrupted", tmp_path)
    options = vars(cli.build_parser().parse_args(["snapshot", "results/tiny"]))
    assert cli.COMMANDS[options.pop("command")](**options) == 0
    assert capsys.readouterr().out.startswith("Snapshot with 1 of 2 members finished. It is not the final table.")
    assert read_snapshot(paths).difficulty.count() == 18
    Path("config.yaml").unlink()
    assert "settings of results/tiny are unknown" in get_error_message(deepcurl.write_snapshot, "results/tiny")
