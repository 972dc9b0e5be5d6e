import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from helpers.errors import get_error_message
from helpers.report import update_table
from helpers.studies import SmallStudy
from playwright.sync_api import sync_playwright
from scipy.stats import spearmanr

import deepcurl
from deepcurl import cli
from deepcurl.paths import ComparisonPaths, StudyPaths


def get_source_rows(ids):
    """Return the number that ends each file name."""
    return ids.str.extract(r"(\d+)\.png")[0].astype("Int64")


@pytest.fixture(scope="module")
def output_paths(tmp_path_factory):
    return ComparisonPaths(tmp_path_factory.mktemp("comparison") / "new")


@pytest.fixture(scope="module")
def comparison(first_study, second_study, output_paths, tmp_path_factory):
    """The label and outlier flags are fixed by source row, so that they do not depend on the models."""
    directories = []
    for study, flagged_rows in ((first_study, [20, 21, 22, 11]), (second_study, [22, 23, 60])):
        paths = StudyPaths(shutil.copytree(study.paths.directory, tmp_path_factory.mktemp("copy") / "study"))
        is_flagged = get_source_rows(pd.read_parquet(paths.scores)["id"]).isin(flagged_rows).to_numpy(bool)
        update_table(paths.scores, label_issue=is_flagged, outlier_issue=False)
        directories.append(paths.directory)
    return deepcurl.compare_studies(*directories, out=output_paths.directory)


def test_renamed_and_reordered_files_match_at_another_size(comparison):
    examples = comparison.examples.assign(
        source_a=get_source_rows(comparison.examples["id_a"]), source_b=get_source_rows(comparison.examples["id_b"])
    )
    matched = examples.query("status in ('unchanged', 'relabeled') and source_a not in (0, 3)")
    assert matched["source_a"].tolist() == matched["source_b"].tolist()
    assert examples.query("status == 'removed'")["source_a"].tolist() == [10, 11]
    assert sorted(examples.query("status == 'added'")["source_b"]) == [60, 61, 62, 63]
    assert examples.query("status == 'relabeled'")["source_a"].tolist() == [20]
    assert "Matched 58 examples by identical files.\nB has 4 added, 2 removed and 1 relabeled." in str(comparison)


def test_correlations_match_scipy_and_the_written_table(comparison, first_study, second_study, output_paths):
    matched = comparison.examples.dropna(subset="matched_by")
    scores_a = first_study.read_table("scores").set_index("id").loc[matched["id_a"]]
    scores_b = second_study.read_table("scores").set_index("id").loc[matched["id_b"]]
    table = pd.read_parquet(output_paths.scores).set_index("score")
    for name in ("difficulty", "aum", "loss"):
        assert table["spearman"][name] == pytest.approx(spearmanr(scores_a[name], scores_b[name])[0])
        assert table["low"][name] < table["spearman"][name] < table["high"][name]
    assert table["hardest_overlap"]["aum"] == pytest.approx(
        len(set(scores_a["aum"].argsort()[:6]) & set(scores_b["aum"].argsort()[:6])) / 6
    )
    pd.testing.assert_frame_equal(pd.read_parquet(output_paths.examples), comparison.examples)
    assert "frozen_loss" in comparison.scores_only_in_a


def test_changed_issues_have_their_reasons(comparison, output_paths):
    changes = pd.read_parquet(output_paths.changed_issues)
    changes["source_row"] = get_source_rows(changes["id_b"].fillna(changes["id_a"]))
    assert set(changes[["issue", "change", "reason", "source_row"]].itertuples(index=False, name=None)) == {
        ("label", "new", "flagged", 23),
        ("label", "new", "added", 60),
        ("label", "resolved", "relabeled", 20),
        ("label", "resolved", "not_flagged", 21),
        ("label", "resolved", "removed", 11),
        ("quality", "resolved", "removed", 10),
        ("duplicate", "new", "added", 63),
    }
    assert "Flagged labels: 4 in A, 3 in B (2 new, 3 resolved)." in str(comparison)


def test_page_fits_390_pixels_and_shows_names_as_text(comparison, output_paths):
    if not (executable := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=executable).new_page(viewport={"width": 390, "height": 800})
        page.goto(output_paths.page.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(details => { details.open = true; })")
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
        assert page.locator(".scores tbody tr").count() == len(comparison.scores)
        assert "<img src=x onerror=window.ran=1> 23.png → renamed_23.png" in page.inner_text("main")
    assert str(output_paths.directory.parents[1]) not in output_paths.page.read_text(encoding="utf-8")


def score_arrays(directory, labels, decisions=None, **arrays):
    directory.mkdir()
    np.savez(directory / "arrays.npz", labels=labels, **arrays)
    return SmallStudy(directory, data=str(directory / "arrays.npz"), decisions=decisions).run_job("scores").paths


@pytest.fixture(scope="module")
def array_studies(tmp_path_factory):
    """Embeddings in which rows 0 and 3 are duplicates, the same in reverse with decisions, and probabilities."""
    directory, rng, labels = tmp_path_factory.mktemp("arrays"), np.random.default_rng(0), np.arange(90) % 3
    embeddings = rng.normal(size=(90, 8)) + 4 * np.eye(8)[labels]
    embeddings[3], labels[[7, 8]] = embeddings[0], 0
    probabilities = np.exp(embeddings[:, :3]) / np.exp(embeddings[:, :3]).sum(1, keepdims=True)
    (directory / "decisions.csv").write_text("id,action,label\n82,drop,\n81,keep,\n")
    return (
        score_arrays(directory / "a", labels, embeddings=embeddings),
        score_arrays(directory / "b", labels[::-1], str(directory / "decisions.csv"), embeddings=embeddings[::-1]),
        score_arrays(directory / "c", labels, probabilities=probabilities),
    )


def test_decisions_resolve_issues(array_studies):
    comparison = deepcurl.compare_studies(array_studies[0].directory, array_studies[1].directory)
    changes = comparison.changed_issues.query("issue in ('label', 'duplicate')")
    assert sorted(changes[["id_a", "id_b", "reason"]].values.tolist()) == [[7, 82, "dropped"], [8, 81, "reviewed"]]
    assert comparison.scores["n"][0] == 89


def test_command_reports_a_match_by_id_and_an_unchecked_issue(array_studies, tmp_path, monkeypatch, capsys):
    results = [str(array_studies[index].directory) for index in (0, 2)]
    monkeypatch.setattr(sys, "argv", ["deepcurl", "compare", *results, "--out", str(tmp_path)])
    options = vars(cli.build_parser().parse_args())
    assert cli.COMMANDS[options.pop("command")](**options) == 0
    lines = capsys.readouterr().out.splitlines()
    assert {"Matched 90 examples by id.", "Near-duplicates: 1 in A, not checked in B."} <= set(lines)
    assert "Neither study could check for: leaks, low-quality images." in lines
    assert lines[-1] == f"Page: {tmp_path / 'comparison.html'}"
    assert "duplicate" not in pd.read_parquet(tmp_path / "changed_issues.parquet")["issue"].tolist()


def test_a_released_study_equals_itself_and_is_unrelated_to_others(extract_released_study, first_study, tmp_path):
    directory = extract_released_study("8079d76_cropped")
    comparison = deepcurl.compare_studies(directory, directory, out=tmp_path / "same")
    assert comparison.changed_issues.empty
    np.testing.assert_allclose(comparison.scores[["spearman", "hardest_overlap"]].dropna(), 1)
    message = get_error_message(deepcurl.compare_studies, directory, first_study.paths.directory, out=tmp_path / "out")
    assert "the datasets are unrelated" in message
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["comparison.parquet", "comparison.html"])
def test_only_an_earlier_comparison_is_overwritten(comparison, output_paths, array_studies, tmp_path, name):
    out, results = shutil.copytree(output_paths.directory, tmp_path / "out"), array_studies[2].directory
    deepcurl.compare_studies(results, results, out=out)
    assert len(pd.read_parquet(out / "matched_examples.parquet")) == 90
    (out / name).write_text("mine")
    assert f"did not write {out / name}" in get_error_message(deepcurl.compare_studies, results, results, out=out)
    assert "is a file" in get_error_message(deepcurl.compare_studies, results, results, out=out / name / "inner")
    assert (out / name).read_text() == "mine"
