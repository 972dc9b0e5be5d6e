"""Apply a finished study to new data: validate and decode the data, and write the predictions outside the study."""

import os
import tempfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from deepcurl.analysis.output_directory import open_output_directory
from deepcurl.analysis.scored_results import wrap_missing_file_errors
from deepcurl.config.schema import EMBEDDINGS
from deepcurl.data.source_index import SourceIndex
from deepcurl.data.sources.dataset_source import DatasetSource
from deepcurl.data.sources.description import format_count, format_truncated_list
from deepcurl.data.sources.new_data import attach_embeddings, build_new_source, match_classes, open_new_source
from deepcurl.errors import DeepCurlError, format_error_line
from deepcurl.paths import PredictionPaths, PreparedPaths, StudyPaths
from deepcurl.pipeline.prediction.models import Predictor, StudyModels
from deepcurl.pipeline.prediction.table import compute_predictions, write_predictions
from deepcurl.pipeline.progress import display_progress
from deepcurl.pipeline.steps import JobContext
from deepcurl.study.new_examples import write_new_examples
from deepcurl.study.results_directory import open_scored_study
from deepcurl.utils import hardware
from deepcurl.utils.files import wrap_disk_full_errors
from deepcurl.utils.parquet import build_table, read_rows
lazy from deepcurl.probes.frozen_features import compute_module_embeddings


@dataclass(frozen=True)
class NewData:
    """The arguments of `deepcurl.predict_labels` that describe the new examples."""

    data: Any = None
    labels: Any = None
    embeddings: Any = None
    model: Any = None
    labels_from: str | os.PathLike[str] | None = None
    label_column: str | None = None
    split: str | None = None
    ignore_labels: bool = False

    @property
    def is_path(self) -> bool:
        return isinstance(self.data, str | os.PathLike)

    @property
    def name(self) -> str:
        """What messages call the data."""
        return str(self.data) if self.is_path else "the new data"


class PredictionResult(NamedTuple):
    table: pa.Table  # the content of `predictions.parquet`
    summary_lines: list[str]
    notices: list[str]  # what was skipped or could not be checked


def predict_new_data(
    results: object, new_data: NewData, output_directory: object = None, show_progress: bool = True
) -> PredictionResult:
    """Predict `new_data` with the study in `results`. With `output_directory`, write the table and the page there."""
    paths = open_scored_study(results)
    output_paths = None if output_directory is None else open_output_directory(output_directory, PredictionPaths)
    if output_paths and StudyPaths(output_paths.directory).state.is_dir():
        raise DeepCurlError(
            f"{output_directory} holds a study, which has predictions of its own: use another directory"
        )
    with wrap_missing_file_errors():
        study = StudyModels(paths)
    source = _open_source(study, new_data)
    labels, thread_count = match_classes(source, study.classes, new_data.name), hardware.count_cores()
    embed = None if new_data.model is None else partial(compute_module_embeddings, new_data.model)
    with (
        tempfile.TemporaryDirectory(prefix="deepcurl-") as temporary_directory,
        display_progress(show_progress) as on_event,
    ):
        set_paths, rows = PreparedPaths(Path(temporary_directory)), source.get_selected_rows()
        on_event({"fraction": 0, "activity": "reading the data"})
        rows = np.array(write_new_examples(paths, set_paths, new_data.name, source, rows, thread_count, embed).rows)
        notices = _describe_skipped_rows(set_paths, new_data, source)
        if embed:
            _validate_embedding_width(paths, np.load(set_paths.get_array_path(EMBEDDINGS), "r"), "`model`")

        def report_progress(fraction: float) -> None:
            on_event({"fraction": fraction, "activity": "predicting"})

        predictor = Predictor(JobContext(paths, thread_count, report_progress), study, set_paths)
        with wrap_missing_file_errors():
            predictions = compute_predictions(predictor, labels[rows])
        if output_paths:
            name = Path(new_data.data).absolute().name if new_data.is_path else "New data"
            try:
                with wrap_disk_full_errors(output_paths.directory):
                    write_predictions(output_paths, predictor, predictions, SourceIndex.from_source(source), name)
            except OSError as error:
                raise DeepCurlError(f"cannot write to {output_directory}: {format_error_line(error)}") from error
    notices += predictions.describe_unchecked_labels()
    return PredictionResult(build_table(predictions.build_columns()), predictions.summarize_results(), notices)


def _open_source(study: StudyModels, new_data: NewData) -> DatasetSource:
    """Return the source of `new_data`. Raise DeepCurlError unless it has the inputs of the models of `study`."""
    if not study.ensembles:
        raise DeepCurlError(
            f"{study.paths.directory} was scored from probabilities, so it has no model to predict with"
        )
    if new_data.data is None and new_data.embeddings is None:
        raise DeepCurlError("there is nothing to predict: pass `data` or `embeddings`")
    if not isinstance(new_data.split, str | None):
        raise DeepCurlError(f"`split` must be the name of a split, not {type(new_data.split).__name__}")
    if new_data.is_path:
        if new_data.labels is not None:
            raise DeepCurlError("a path provides its own labels: omit `labels`, or pass a table as `labels_from`")
        labels_from = None if new_data.labels_from is None else str(new_data.labels_from)
        source = open_new_source(str(new_data.data), study.classes, labels_from, new_data.label_column, new_data.split)
        source = attach_embeddings(source, new_data.embeddings)
    elif new_data.labels_from is not None:
        raise DeepCurlError("`labels_from` requires `data` to be a path: pass `labels`")
    else:
        _validate_image_input(study, new_data)
        source = build_new_source(
            new_data.data, new_data.labels, new_data.embeddings, new_data.label_column, new_data.split
        )
    _validate_inputs(study, new_data, source)
    return replace(source, labels=[None] * len(source.ids)) if new_data.ignore_labels else source


def _validate_image_input(study: StudyModels, new_data: NewData) -> None:
    if new_data.data is not None and not study.reviewed.data.summary["size"] and new_data.embeddings is None:
        raise DeepCurlError(f"{study.paths.directory} was scored from embeddings: pass the new ones as `embeddings=`")


def _validate_inputs(study: StudyModels, new_data: NewData, source: DatasetSource) -> None:
    directory, ensembles = study.paths.directory, study.ensembles.values()
    needs_embeddings = any(ensemble.is_precomputed for ensemble in ensembles)
    if not len(source.get_selected_rows()):
        raise DeepCurlError(f"{new_data.name} has no rows: there is nothing to predict")
    if not source.image_loader and not all(ensemble.is_precomputed for ensemble in ensembles):
        raise DeepCurlError(f"{new_data.name} has no images, which the models of {directory} need")
    if new_data.model is not None:
        if not hasattr(new_data.model, "named_modules"):
            raise DeepCurlError(f"`model` must be a torch module, not {type(new_data.model).__name__}")
        if not (needs_embeddings and source.image_loader and study.reviewed.data.summary["size"]):
            raise DeepCurlError("`model` requires images, and a study that was scored with `model=` a torch module")
    elif needs_embeddings and EMBEDDINGS not in source.arrays:
        raise DeepCurlError(
            f"{new_data.name} has no embeddings, from which {directory} was scored: pass an .npz with `embeddings`, "
            "or in Python `embeddings=` or the study's `model=`"
        )
    elif needs_embeddings:
        _validate_embedding_width(study.paths, source.arrays[EMBEDDINGS], new_data.name)


def _validate_embedding_width(paths: StudyPaths, embeddings: np.ndarray, source_name: str) -> None:
    with wrap_missing_file_errors():
        expected_width = np.load(paths.data.get_array_path(EMBEDDINGS), "r").shape[1]
    if embeddings.shape[1] != expected_width:
        raise DeepCurlError(
            f"the embeddings of {source_name} have {embeddings.shape[1]} dimensions, but those of {paths.directory} "
            f"have {expected_width}: compute them with the same model"
        )


def _describe_skipped_rows(set_paths: PreparedPaths, new_data: NewData, source: DatasetSource) -> list[str]:
    """Return a line on the unreadable files, if any. For an array, whose rows have no names, raise DeepCurlError."""
    if not (rows := read_rows(set_paths.skipped)):
        return []
    if not new_data.is_path and isinstance(source.ids, range):
        raise DeepCurlError(f"image {rows[0]['id']} cannot be predicted: {rows[0]['reason']}")
    descriptions = [f"{row['id']!r} ({row['reason']})" for row in rows]
    return [f"Skipped {format_count(len(rows), 'file')}: {format_truncated_list(descriptions)}."]
