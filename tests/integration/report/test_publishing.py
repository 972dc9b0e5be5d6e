"""The PDFs, the tables, `summary.json` and the limits of `fail_on`."""

import json
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from helpers.report import update_table
from helpers.studies import SmallStudy
from matplotlib.text import Text
from scipy.stats import spearmanr

import deepcurl
from deepcurl.paths import SIGNATURE
from deepcurl.report.figures import draw_plots
from deepcurl.report.issue_limits import enforce_issue_limits
from deepcurl.report.plotting import SMALL_FONT_SIZE, TEXT_WIDTH, use_figure_style
from deepcurl.report.study import Study
from deepcurl.report.summary import build_summary
from deepcurl.study.locking import validate_study_directory


def test_every_figure_is_also_a_valid_pdf_with_truetype_fonts(full_study):
    paths = full_study.paths
    for png_path in (paths.heat_map, *paths.figures.glob("*.png")):
        content = png_path.with_suffix(".pdf").read_bytes()
        assert content.startswith(b"%PDF-") and b"/FontFile2" in content and b"/Type3" not in content
        offsets = re.findall(rb"(\d{10}) 00000 n", content)
        assert offsets
        for number, offset in enumerate(offsets, 1):
            assert content[int(offset) :].startswith(b"%d 0 obj" % number), png_path.name
    for name in ("angular.pdf", "scores_against_people.pdf"):
        assert b"/Subtype /Image" in (paths.figures / name).read_bytes()


def test_figures_fit_a_page_and_name_no_column(full_study):
    study = Study(full_study.paths, curricula=True)
    column_names = [name for name in study.scores if "_" in name]
    with use_figure_style():
        for plot in (plot for section in draw_plots(study).values() for plot in section):
            texts = [text for text in plot.figure.findobj(Text) if text.get_text()]
            assert plot.figure.get_figwidth() <= TEXT_WIDTH + 1e-9, plot.file_stem
            assert min(text.get_fontsize() for text in texts) >= SMALL_FONT_SIZE, plot.file_stem
            assert not [name for name in column_names for text in texts if name in text.get_text()]


def test_tables_exist_where_their_data_does(minimal_study, full_study):
    expected = {"agreement", "calibration", "correlations", "reliability"}
    for study, stems in ((minimal_study, expected), (full_study, expected | {"verdict"})):
        names = {path.name for path in study.paths.tables.iterdir()}
        assert names == {f"{stem}.{suffix}" for stem in stems for suffix in ("csv", "html", "tex")}


@pytest.mark.parametrize("name", ["correlations", "reliability", "calibration", "verdict"])
def test_csv_tables_have_the_numbers_of_the_parquet_files(full_study, name):
    expected = full_study.read_table(name).select_dtypes("number")
    actual = pd.read_csv(full_study.paths.tables / f"{name}.csv")
    pd.testing.assert_frame_equal(actual[expected.columns], expected, check_dtype=False, check_exact=True)


def test_latex_tables_have_scipys_correlation_in_the_right_cell(full_study):
    scores, tables = full_study.read_table("scores"), full_study.paths.tables
    expected = f"{spearmanr(scores['difficulty'], -scores['confidence'])[0]:.2f}"
    assert f"\n5 & Confidence & {expected} & " in (tables / "correlations.tex").read_text()
    assert f"\nConfidence & {expected} [" in (tables / "agreement.tex").read_text()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on the PATH")
def test_latex_tables_compile_within_the_text_width(full_study, tmp_path):
    body = "".join(f"\\input{{{path}}}\\clearpage\n" for path in full_study.paths.tables.glob("*.tex"))
    preamble = r"\documentclass{article}\usepackage{booktabs}\textwidth=6.5in\parindent=0pt"
    (tmp_path / "paper.tex").write_text(f"{preamble}\\begin{{document}}\n{body}\\end{{document}}\n")
    command = ["pdflatex", "-halt-on-error", "-draftmode", "paper.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=60)
    assert result.returncode == 0 and r"Overfull \hbox" not in result.stdout, result.stdout


def test_summary_counts_the_injected_issues(issue_study):
    summary = build_summary(issue_study.paths)
    assert (summary["example_count"], summary["class_count"], summary["unchecked_issues"]) == (60, 3, {})
    assert summary["issue_counts"] == {"label": 4, "conflict": 2, "leak": 1, "outlier": 1, "quality": 1, "duplicate": 1}
    assert summary["wrong_labels"] == {"estimate": 4.0, "low": 2, "high": 7}
    assert summary["comparison_sets"] == [{"name": "test", "example_count": 9, "leaked_count": 1}]
    assert summary["quality_counts"] == {"dark": 1}


def test_summary_file_is_strict_json_that_a_rerun_may_replace(full_study):
    paths = full_study.paths
    actual = json.loads(paths.summary.read_text(), parse_constant=pytest.fail)
    assert actual == {"signature": SIGNATURE, **build_summary(paths)}
    assert actual["issue_counts"]["label"] == full_study.read_table("scores")["label_issue"].sum()
    assert [arm["against"]["iid"]["gain"] for arm in actual["curricula"]] == [full_study.read_table("verdict").gain[0]]
    validate_study_directory(paths)


def test_summary_needs_no_step_after_the_scores(tmp_path):
    labels = np.arange(60) % 3
    np.savez(
        tmp_path / "data.npz", embeddings=np.eye(3)[labels] + np.random.default_rng(0).random((60, 3)), labels=labels
    )
    study = SmallStudy(tmp_path, ensembles={"mine": {"model": "embeddings", "members": 5}}).run_job("scores")
    summary = build_summary(study.paths)
    assert summary["example_count"] == 60
    assert summary["unchecked_issues"] == {
        "leak": "the search for leaks has not run",
        "quality": "the data has no images",
    }


def test_a_limit_is_exceeded_only_above_its_count(issue_study):
    enforce_issue_limits({"": issue_study.paths}, {"label": 4, "leak": 1})
    with pytest.raises(deepcurl.IssueLimitError) as error:
        enforce_issue_limits({"pets": issue_study.paths}, {"label": 3, "outlier": 1, "leak": 0})
    assert str(error.value) == "4 flagged labels in pets, above the limit of 3; 1 leak in pets, above the limit of 0"


@pytest.mark.parametrize(("issue_type", "reason"), [("leak", "no other split"), ("label", "too close to chance")])
def test_a_limit_that_cannot_be_checked_is_an_error(issue_study, copy_study, issue_type, reason):
    paths = copy_study(issue_study)
    update_table(paths.leaks, {"parts": {}})
    update_table(paths.scores, {"wrong_labels": {"estimate": None, "low": 0, "high": 60}}, label_issue=False)
    with pytest.raises(deepcurl.DeepCurlError, match=f"cannot check the limit on '{issue_type}': .*{reason}") as error:
        enforce_issue_limits({"": paths}, {issue_type: 0})
    assert not isinstance(error.value, deepcurl.IssueLimitError)


def test_api_raises_for_too_many_flags_and_validates_first(tmp_path):
    labels = np.arange(90) % 3
    probabilities = np.random.default_rng(0).dirichlet(np.ones(3), 90) * 0.1 + 0.9 * np.eye(3)[labels]
    labels[:3] = (labels[:3] + 1) % 3
    options = {"labels": labels, "probabilities": probabilities, "progress": False}
    assert deepcurl.score(**options, fail_on="label:3")["label_issue"].sum() == 3
    with pytest.raises(deepcurl.IssueLimitError, match="3 flagged labels, above the limit of 2"):
        deepcurl.score(**options, fail_on={"label": 2})
    with pytest.raises(deepcurl.DeepCurlError, match="unknown fail_on issue"):
        deepcurl.score(**options, out=tmp_path / "out", fail_on="labels")
    assert not (tmp_path / "out").exists()
