"""The figure files that the report step writes."""

import shutil
import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd

from deepcurl.paths import SIGNATURE
from deepcurl.pipeline.jobs import report
from deepcurl.pipeline.steps import JobContext
from deepcurl.utils.parquet import read_metadata, write_table

DEFAULT_FIGURES = {"histograms", "depth_plane", "layers", "angular", "reliability_diagrams"}


def list_figure_names(paths):
    return {path.stem for path in paths.figures.iterdir()}


def test_figures_are_drawn_where_their_data_exists(minimal_study, full_study):
    assert list_figure_names(minimal_study.paths) == DEFAULT_FIGURES
    optional_figures = {"scores_against_people", "human_confusion", "search_grid", "learning_curves_grid", "pacing"}
    assert list_figure_names(full_study.paths) == DEFAULT_FIGURES | optional_figures


def test_every_file_is_signed_in_its_first_kilobyte(full_study):
    paths = full_study.paths
    for path in (paths.report, paths.summary, paths.heat_map, paths.heat_map_pdf, *paths.figures.iterdir()):
        assert SIGNATURE.encode() in path.read_bytes()[:1024], path


def test_rerun_deletes_stale_figures_but_no_user_file(minimal_study, full_study, copy_study):
    paths = copy_study(minimal_study)
    shutil.copy(full_study.paths.figures / "pacing.png", paths.figures)
    shutil.copy(full_study.paths.figures / "pacing.png", paths.figures / "kept for the paper.png")
    shutil.copy(full_study.paths.figures / "pacing.pdf", paths.figures)
    (paths.figures / "layers.png").write_text("mine")
    (paths.figures / "angular.pdf").write_text("mine")
    notices = []
    report.write_report(JobContext(paths, notify=notices.append), curricula=False)
    assert (paths.figures / "angular.pdf").read_text() == "mine"
    assert notices == ["Not updated, because they are your files or have your edits: figures/angular.pdf."]
    assert list_figure_names(paths) == DEFAULT_FIGURES | {"kept for the paper"}
    assert (paths.figures / "layers.png").read_text() == "mine"


def test_figures_handle_empty_scores_and_ignore_the_users_matplotlibrc(minimal_study, copy_study):
    paths = copy_study(minimal_study)
    scores = pd.read_parquet(paths.scores).assign(prediction_depth_val=np.nan, aum=np.nan, el2n=3.0)
    write_table(paths.scores, scores, read_metadata(paths.scores))
    with matplotlib.rc_context({"axes.facecolor": "black"}):
        report.write_report(JobContext(paths), curricula=False)
    assert list_figure_names(paths) == DEFAULT_FIGURES - {"depth_plane"}
    for name in ("layers.png", "layers.pdf"):
        assert (paths.figures / name).read_bytes() == (minimal_study.paths.figures / name).read_bytes()


def test_a_thousand_classes_are_reported_without_torch_or_the_full_probability_matrix(build_large_study):
    paths = build_large_study(example_count=10_000, class_count=1000, score_count=15)
    script = (
        "import sys, pyarrow; from deepcurl.paths import StudyPaths;"
        "from deepcurl.pipeline.steps import JobContext; from deepcurl.pipeline.jobs.report import write_report;"
        "write_report(JobContext(StudyPaths(sys.argv[1])), False);"
        "print(pyarrow.default_memory_pool().max_memory(), 'torch' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, paths.directory], text=True)
    peak_bytes, has_torch = output.split()
    assert int(peak_bytes) < 10_000 * 1000 * 4
    assert has_torch == "False"
    page = paths.report.read_text(encoding="utf-8")
    assert "It has 10 of the 1,000 classes" in page
