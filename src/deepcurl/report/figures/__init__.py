"""The report's figures. Each `plot_*` function yields its plots, and none if the study lacks their data."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from deepcurl.report.figure_files import encode_pdf, encode_png, is_generated_figure
from deepcurl.report.figures import angular, annotators, calibration, curricula, depth, histograms
from deepcurl.report.plotting import Plot
from deepcurl.report.study import Study
from deepcurl.utils.files import write_file_atomically

PLOT_FUNCTIONS: dict[str, list[Callable[[Study], Iterator[Plot]]]] = {
    "scores": [
        histograms.plot_histograms,
        annotators.plot_scores_against_votes,
        annotators.plot_vote_confusion,
        depth.plot_depth_plane,
        depth.plot_layer_profiles,
        angular.plot_angular_projection,
        calibration.plot_reliability_diagrams,
    ],
    "subsets": [curricula.plot_subset_accuracy],
    "curricula": [curricula.plot_search_grids, curricula.plot_learning_curves, curricula.plot_pacing_functions],
}
"""By section of the page."""


class RenderedFigure(NamedTuple):
    title: str
    caption: str
    png: bytes
    file: str | None  # relative to the study's directory; None if a file of the user's has that name


def draw_plots(study: Study) -> dict[str, list[Plot]]:
    """Return the study's plots by section. Call this and the `write_*` functions within `use_figure_style`."""
    return {
        section: [plot for plot_function in functions for plot in plot_function(study)]
        for section, functions in PLOT_FUNCTIONS.items()
    }


def write_png_figures(study: Study, plots: dict[str, list[Plot]]) -> dict[str, list[RenderedFigure]]:
    """Write `plots` to `study.paths.figures` as PNG files, and return them by section."""
    directory = study.paths.figures

    def write_plot(plot: Plot) -> RenderedFigure:
        title, caption = (text.replace("image", study.item_name) for text in (plot.title, plot.caption))
        path = directory / f"{plot.file_stem}.png"
        png = encode_png(plot.figure, path)
        return RenderedFigure(
            title, caption, png, f"{directory.name}/{path.name}" if _write_figure(path, png) else None
        )

    _delete_stale_figures(directory, ".png", plots)
    return {section: list(map(write_plot, section_plots)) for section, section_plots in plots.items()}


def write_pdf_figures(directory: Path, plots: dict[str, list[Plot]]) -> list[Path]:
    """Write `plots` to `directory` as PDF files, and return the paths that were skipped because they are the user's."""
    _delete_stale_figures(directory, ".pdf", plots)
    figures = {directory / f"{plot.file_stem}.pdf": plot.figure for section in plots.values() for plot in section}
    return [path for path, figure in figures.items() if not _write_figure(path, encode_pdf(figure, path))]


def _write_figure(path: Path, content: bytes) -> bool:
    """Write `content` unless `path` is a file that DeepCurl did not write. Return whether it was written."""
    if path.exists(follow_symlinks=False) and not is_generated_figure(path):
        return False
    with write_file_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
    return True


def _delete_stale_figures(directory: Path, suffix: str, plots: dict[str, list[Plot]]) -> None:
    file_stems = {plot.file_stem for section in plots.values() for plot in section}
    for path in directory.glob(f"*{suffix}"):
        if path.stem not in file_stems and is_generated_figure(path):
            path.unlink()
