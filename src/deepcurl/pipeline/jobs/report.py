"""The rules of `report.smk`: the Spearman heat map, and the page with its figures, tables and summary."""

from deepcurl.pipeline.steps import JobContext
from deepcurl.report.figure_files import encode_pdf, encode_png
from deepcurl.report.heat_map import draw_heat_map
from deepcurl.report.plotting import use_figure_style
from deepcurl.utils.files import write_file_atomically
from deepcurl.utils.parquet import read_metadata, read_rows
lazy from deepcurl.data.sources.description import format_truncated_list
lazy from deepcurl.report.figures import draw_plots, write_pdf_figures, write_png_figures
lazy from deepcurl.report.page import render_page
lazy from deepcurl.report.result_tables import build_tables
lazy from deepcurl.report.study import Study
lazy from deepcurl.report.summary import write_summary
lazy from deepcurl.report.table_files import write_tables
lazy from deepcurl.study.embedding_space import load_study_embeddings
lazy from deepcurl.study.provenance import write_provenance


def write_heat_map(context: JobContext) -> None:
    """Write `correlations.png` and `correlations.pdf`."""
    paths = context.paths
    ensembles = read_metadata(paths.correlations)["settings"]["ensembles"]
    with use_figure_style():
        figure = draw_heat_map(read_rows(paths.correlations), ensembles)
        for path, encode_figure in ((paths.heat_map, encode_png), (paths.heat_map_pdf, encode_pdf)):
            with write_file_atomically(path) as temporary_path:
                temporary_path.write_bytes(encode_figure(figure, path))


def write_report(context: JobContext, curricula: bool) -> None:
    """Write `report.html`, `summary.json`, `provenance.json`, `figures/` and `tables/`.

    `curricula` is whether the study has a verdict.
    """
    paths = context.paths
    study = Study(paths, curricula, lambda: load_study_embeddings(paths))
    with use_figure_style():
        plots = draw_plots(study)
        figures = write_png_figures(study, plots)
        user_paths = write_pdf_figures(paths.figures, plots)
    user_paths += write_tables(paths, build_tables(study))
    if user_paths:
        names = format_truncated_list([str(path.relative_to(paths.directory)) for path in user_paths])
        context.notify(f"Not updated, because they are your files or have your edits: {names}.")
    page = render_page(study, figures, context.threads)
    write_summary(study, curricula)
    write_provenance(paths)
    with write_file_atomically(paths.report) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")
