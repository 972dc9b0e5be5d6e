"""The Python API: `score` a dataset, then `select` a subset of it, `export` it or apply it to new data."""

import os
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any, Literal, get_args

lazy import numpy as np
lazy import pandas as pd
lazy from numpy.typing import ArrayLike

from deepcurl.config.presets import build_study_settings
from deepcurl.config.schema import EMBEDDINGS, PROBABILITIES
from deepcurl.data.sources.built_in import IN_MEMORY
from deepcurl.errors import DeepCurlError, EvaluationWarning, build_unknown_name_error
from deepcurl.paths import StudyPaths
lazy from deepcurl.analysis.comparison import compare_results
lazy from deepcurl.analysis.loaded_study import LoadedStudy
lazy from deepcurl.analysis.prediction import NewData, predict_new_data
lazy from deepcurl.analysis.study_comparison import StudyComparison
lazy from deepcurl.data.dataset_writer import UNLABELED_REASONS
lazy from deepcurl.data.decisions.data_frames import provide_decisions_path
lazy from deepcurl.data.decisions.notices import read_decision_notices
lazy from deepcurl.data.export.dataframes import extract_frame
lazy from deepcurl.data.sources.dataset_source import DatasetSource
lazy from deepcurl.data.sources.discovery import get_test_labels_from, list_precomputed_arrays
lazy from deepcurl.data.sources.in_memory import attach_groups, build_in_memory_source
lazy from deepcurl.data.sources.loading import normalize_source_labels, open_source
lazy from deepcurl.data.sources.named_splits import SplitRequest
lazy from deepcurl.data.sources.precomputed import attach_arrays
lazy from deepcurl.data.sources.split_selection import select_split
lazy from deepcurl.data.tables.annotations import ANNOTATION_COLUMNS
lazy from deepcurl.data.tables.data_frames import provide_table_path
lazy from deepcurl.pipeline.evaluation.runner import run_evaluation
lazy from deepcurl.pipeline.evaluation.summary import list_evaluation_caveats
lazy from deepcurl.pipeline.local_runner import run_study
lazy from deepcurl.pipeline.snapshot.scoring import create_snapshot
lazy from deepcurl.pipeline.snapshot.summary import SnapshotSummary
lazy from deepcurl.probes.frozen_features import compute_module_embeddings
lazy from deepcurl.report.issue_limits import enforce_issue_limits, parse_issue_limits
lazy from deepcurl.study.export import Export, export_study
lazy from deepcurl.study.preprocessing import resolve_split
lazy from deepcurl.study.results_directory import open_results_directory, open_scored_study
lazy from deepcurl.study.review_tasks import TaskExport, export_review_tasks
lazy from deepcurl.study.subsets import get_exclusion_reasons, select_subset_rows
lazy from deepcurl.utils.parquet import read_arrays, read_metadata, read_rows

PathLike = str | os.PathLike[str]
StudentType = Literal["scratch", "pretrained"]
ExportFormat = Literal["source", "label-studio"]


def score(
    images: Any = None,
    labels: ArrayLike | None = None,
    *,
    embeddings: ArrayLike | None = None,
    probabilities: ArrayLike | None = None,
    held_out: bool = False,
    model: Any = None,
    groups: ArrayLike | None = None,
    out: PathLike | None = None,
    preset: Literal["quick", "careful", "scratch", "thesis"] = "quick",
    labels_from: PathLike | None = None,
    label_column: str | None = None,
    split: str | None = None,
    image_size: int | None = None,
    against: PathLike | None = None,
    decisions: PathLike | pd.DataFrame | None = None,
    allow_new_classes: bool = False,
    human: PathLike | None = None,
    annotations: PathLike | pd.DataFrame | None = None,
    test: PathLike | None = None,
    members: int | None = None,
    epochs: int | None = None,
    width: int | None = None,
    seed: int = 0,
    label_noise: float = 0.0,
    fail_on: str | Sequence[str] | Mapping[str, int] | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Score every example and flag its issues.

    Args:
        images: A path or the name of a built-in dataset; an array, tensor or list of N images, with `labels`; a torch
            Dataset of (image, label) pairs; a Hugging Face Dataset; or a DataFrame with `path` and `label`.
        labels: The (N,) class names or numbers, unless `images` contains them.
        embeddings: An (N, D) array to score in place of images.
        probabilities: An (N, C) array of held-out class probabilities.
        held_out: Accept `probabilities` that match every label. By default they are rejected as in-sample.
        model: A model's name, or a torch module that maps images in [0, 1] to embeddings.
        groups: An (N,) array. Examples with the same value are held out together.
        out: The results directory, which gets all of the study's files and the report. A repeated call reuses them.
            By default a temporary directory is used.
        preset: The ensembles to use.
        labels_from: A table of ids and labels for a path, or "folders" to use its top directories as classes.
        label_column: The name of the label column.
        split: The split to score, or "all". Default: the training split.
        image_size: The side in pixels at which images are decoded. Default: what the models need.
        against: Another dataset to search for leaks. Requires `out`.
        decisions: A decisions file, a Label Studio export, or a DataFrame with `id`, `action` and `label`.
        allow_new_classes: Let a relabel decision name a class that the data lacks.
        human: Annotators' votes, as counts (.npy) or a table with `id` and `vote`.
        annotations: A table file or a DataFrame with `id`, `annotator` and `label`, to combine into consensus labels.
        test: A test set, on which a curriculum is compared with i.i.d. training. Requires `out`.
        members: The number of members in each ensemble, at least 5.
        epochs: The number of epochs of each member.
        width: The width of a model that is trained from scratch.
        seed: The seed of splits, weights and tie-breaking.
        label_noise: The fraction of labels to flip before scoring, in [0, 1).
        fail_on: Limits on issue counts, such as `"leak"`, `["leak", "label:20"]` or `{"label": 20}`.
        progress: Show progress on standard error.

    Returns:
        The content of `scores.parquet`: one row per labeled example, in input order.

    Raises:
        DeepCurlError: The input is invalid, or `fail_on` names an issue that the study could not have detected.
        IssueLimitError: A count exceeds its limit in `fail_on`. It is raised after the results are written.
    """
    limits = parse_issue_limits(fail_on, "fail_on")
    arrays = {EMBEDDINGS: embeddings, PROBABILITIES: probabilities}
    arrays = {name: values for name, values in arrays.items() if values is not None}
    is_path = isinstance(images, str | os.PathLike)
    model_name, module = (model, None) if isinstance(model, str) else (None, model)
    if test and not out:
        raise DeepCurlError("`test` compares curricula, whose results need a directory: pass `out`")
    if against and not out:
        raise DeepCurlError("`against` writes leaks to a file in the results directory: pass `out`")
    if not isinstance(split, str | None):
        raise DeepCurlError(f"`split` must be the name of a split or 'all', not {type(split).__name__}")
    if is_path and labels is not None:
        raise DeepCurlError("a path provides its own labels: omit `labels`")
    if images is None and not arrays:
        raise DeepCurlError("there is nothing to score: pass images, `embeddings` or `probabilities`")
    if module is not None and not hasattr(module, "named_modules"):
        raise DeepCurlError(f"`model` must be a model's name or a torch module, not {type(module).__name__}")
    if model is not None and (images is None or EMBEDDINGS in arrays):
        raise DeepCurlError("`model` computes embeddings from images: pass images and no `embeddings`")

    options = {"data": images, "labels_from": labels_from, "label_column": label_column, "split": split}
    options |= {"against": against, "allow_new_classes": allow_new_classes, "human": human, "test": test}
    options |= {"image_size": image_size, "seed": seed, "label_noise": label_noise, "held_out": held_out}
    source, in_memory_arguments = None, dict[str, Any]()
    if is_path and not arrays and module is None and groups is None:
        array_names = list_precomputed_arrays(str(images))
        has_images = not array_names
    else:
        request = SplitRequest(name=resolve_split(StudyPaths(Path(out).expanduser()), split) if out else split)
        source = _build_source(images, labels, arrays, groups, labels_from, label_column, request)
        if not (is_path or out):
            _validate_all_labeled(source)
        array_names, has_images = list(source.arrays), source.image_loader is not None
        options["data"], in_memory_arguments["listing"] = IN_MEMORY, source
        if module is not None:
            array_names.insert(0, EMBEDDINGS)
            in_memory_arguments["embed"] = partial(compute_module_embeddings, module)
    overrides = {"members": members, "epochs": epochs, "width": width}
    settings = build_study_settings(preset, options, model_name, overrides, array_names, has_images)
    if is_path:
        source_location = [images, labels_from, label_column]
    else:
        source_location = [None, None, None, extract_frame(images, source) if out and source is not None else None]

    with (
        tempfile.TemporaryDirectory(prefix="deepcurl-") as temporary_directory,
        provide_decisions_path(decisions) as decisions_path,
        provide_table_path(annotations, "annotations", ANNOTATION_COLUMNS) as annotations_path,
    ):
        if decisions_path:
            settings["decisions"] = decisions_path
        if annotations_path:
            settings["annotations"] = annotations_path
        paths = run_study(
            settings,
            Path(out or temporary_directory),
            scores_only=not out and "leak" not in limits,
            show_progress=progress,
            source_location=source_location,
            **in_memory_arguments,
        )
        for notice in read_decision_notices(paths):
            warnings.warn(notice, stacklevel=2)
        scores: pd.DataFrame = pd.read_parquet(paths.scores)
        has_row_ids = not is_path and scores["id"].dtype.kind == "i"
        if has_row_ids and source is not None and len(scores) != len(source.get_labeled_rows()):
            # The caller relies on row i being labeled image i.
            skipped = next(row for row in read_rows(paths.skipped) if row["reason"] not in UNLABELED_REASONS)
            raise DeepCurlError(f"image {skipped['id']} cannot be scored: {skipped['reason']}")
        enforce_issue_limits({"": paths}, limits)
        return scores


def select(results: PathLike, keep: float, student: StudentType = "scratch") -> list[Any]:
    """Select a training subset of a scored dataset.

    Probable label errors, redundant duplicates and dropped examples are never selected, so a large `keep` may give
    fewer examples. Every class keeps at least one example.

    Args:
        results: The study's directory.
        keep: The fraction of the examples to select, in (0, 1].
        student: Whether the model to be trained starts from scratch or from pretrained weights.

    Returns:
        The ids of the selected examples, in input order.
    """
    paths = open_scored_study(results)
    rows = select_subset_rows(paths, _parse_fraction(keep), _is_pretrained(student))
    return list(read_arrays(paths.scores, ["id"])["id"][rows].tolist())


def export(
    results: PathLike,
    dest: PathLike,
    *,
    keep: float | None = None,
    student: StudentType = "scratch",
    all_splits: bool = False,
    format: ExportFormat = "source",
    task_count: int | None = None,
    image_url: str | None = None,
) -> Export | TaskExport:
    """Write a scored dataset with its decisions applied, or its review queue as Label Studio tasks.

    Args:
        results: The study's directory.
        dest: The output directory. Nothing is overwritten.
        keep: Write only the subset that `select` gives for this fraction, in (0, 1].
        student: As in `select`.
        all_splits: Also write the other splits of a directory or a shard set, unchanged and in the source's layout.
        format: `source` writes the dataset in its source's format. `label-studio` writes the review queue instead.
        task_count: For Label Studio, the number of queue entries. Default: all that have an issue.
        image_url: For Label Studio, the URL at which it reaches `dest`. By default the tasks embed their images.

    Returns:
        A summary. Print it to see what was written.
    """
    paths, is_pretrained = open_scored_study(results), _is_pretrained(student)
    if format not in get_args(ExportFormat):
        raise build_unknown_name_error("format", format, get_args(ExportFormat))
    if format == "label-studio":
        if keep is not None or all_splits:
            raise DeepCurlError("the format label-studio writes the review queue: omit `--keep` and `--all-splits`")
        return export_review_tasks(paths, Path(dest).expanduser(), task_count, image_url)
    if task_count is not None or image_url is not None:
        raise DeepCurlError("`--task-count` and `--image-url` apply only to `--format label-studio`")
    fraction = None if keep is None else _parse_fraction(keep)
    return export_study(
        paths,
        Path(dest).expanduser(),
        lambda: get_exclusion_reasons(paths, fraction, is_pretrained) if fraction else {},
        all_splits,
    )


def write_snapshot(results: PathLike) -> SnapshotSummary:
    """Score the members that have finished, during a run or after failures, and write `snapshot/scores.parquet`.

    Args:
        results: The study's directory. Nothing outside its `snapshot/` is written.

    Returns:
        A summary. Print it to see the number of members behind each score and its reliability. `path` is the table's.

    Raises:
        DeepCurlError: No member has finished, or `results` is not a study's directory.
    """
    return create_snapshot(open_results_directory(results))


def load_study(results: PathLike) -> LoadedStudy:
    """Open a scored study for analysis. Nothing in its directory is changed.

    Args:
        results: The study's directory.

    Returns:
        The study, with `scores` and its other tables as DataFrames, `summary`, `read_features` and `show_images`.
    """
    return LoadedStudy(results)


def compare_studies(results_a: PathLike, results_b: PathLike, *, out: PathLike | None = None) -> StudyComparison:
    """Match the examples of two studies by content, and compare their scores and issues.

    Args:
        results_a: The directory of the earlier study, or of the baseline.
        results_b: The directory of the other study. Examples are added, and issues are new, in this one.
        out: A directory for the tables and the page. By default nothing is written.

    Returns:
        The DataFrames `scores`, `issue_counts`, `changed_issues` and `examples`. Print it for a summary.

    Raises:
        DeepCurlError: A study is unfinished, or the datasets are unrelated.
    """
    return compare_results(results_a, results_b, out)


def predict_labels(
    results: PathLike,
    data: Any = None,
    labels: ArrayLike | None = None,
    *,
    embeddings: ArrayLike | None = None,
    model: Any = None,
    out: PathLike | None = None,
    labels_from: PathLike | None = None,
    label_column: str | None = None,
    split: str | None = None,
    ignore_labels: bool = False,
    progress: bool = True,
) -> pd.DataFrame:
    """Apply a finished study to new examples, labeled or not. Nothing in the study's directory is changed.

    Args:
        results: The study's directory.
        data: The new images, in any form that `score` takes. Their labels are optional.
        labels: The (M,) class names or numbers, with None for an unlabeled row, unless `data` contains them.
        embeddings: An (M, D) array, for a study of embeddings.
        model: The torch module that computed the study's embeddings, to compute those of `data`.
        out: A directory for `predictions.parquet` and the page. By default nothing is written.
        labels_from: For a path, a table of `id` and `label`, such as the page saves, or "folders".
        label_column: The name of the label column.
        split: The split to predict. Default: every row.
        ignore_labels: Treat every row as unlabeled.
        progress: Show progress on standard error.

    Returns:
        The content of `predictions.parquet`: one row per readable example, in input order.

    Raises:
        DeepCurlError: The study is unfinished, a label is not one of its classes, or the input is not what its models
            take.
    """
    new_data = NewData(data, labels, embeddings, model, labels_from, label_column, split, ignore_labels)
    result = predict_new_data(results, new_data, out, progress)
    for notice in result.notices:
        warnings.warn(notice, stacklevel=2)
    table: pd.DataFrame = result.table.to_pandas()
    return table


def evaluate_cleaning(
    results: PathLike,
    test: Any = None,
    labels: ArrayLike | None = None,
    *,
    embeddings: ArrayLike | None = None,
    model: Any = None,
    groups: ArrayLike | None = None,
    labels_from: PathLike | None = None,
    label_column: str | None = None,
    split: str | None = None,
    student: str | Mapping[str, Any] | None = None,
    steps: int | None = None,
    width: int | None = None,
    seeds: int = 3,
    progress: bool = True,
) -> pd.DataFrame:
    """Train the same student on the original and the cleaned labels, and compare its accuracy on a test set.

    A warning says when the test set is too small to tell, or when its own labels look wrong.

    Args:
        results: The study's directory, which gets `evaluation.parquet` and `evaluation_examples.parquet`.
        test: The labeled test set, in any form of `images` in `score`. Its leaks are removed.
        labels: The (M,) class names or numbers, unless `test` contains them.
        embeddings: The (M, D) test embeddings, for a study of embeddings.
        model: The torch module that the study was scored with, to embed the images of `test`.
        groups: An (M,) array. An example is a leak if the study has its group.
        labels_from: For a directory of images, its label file, or "folders" to use its top directories as classes.
        label_column: The name of the label column. Default: the study's.
        split: The split to test on, or "all". Default: the test split.
        student: `head`, the name of an ensemble or a model, or a dict of `model` and other training settings.
            Default: a head on the study's embeddings, or a small ResNet-18 if the study has no frozen backbone.
        steps: The student's number of training steps.
        width: The width of a student that is trained from scratch.
        seeds: The number of runs of each variant, at least 3.
        progress: Show progress on standard error.

    Returns:
        The content of `evaluation.parquet`: one row per `variant`, with `test_accuracy`, `gain`, `low` and `high`.

    Raises:
        DeepCurlError: The study is unfinished, the test set does not match it, or every test example is a leak.
    """
    paths, is_path = open_scored_study(results), isinstance(test, str | os.PathLike)
    if test is None and embeddings is None:
        raise DeepCurlError("there is no test set: pass `test`, or `embeddings` and `labels`")
    if is_path and labels is not None:
        raise DeepCurlError("a path provides its own labels: omit `labels`")
    if model is not None and (not hasattr(model, "named_modules") or test is None or embeddings is not None):
        raise DeepCurlError("`model` must be a torch module, with images in `test` and no `embeddings`")
    settings, name = read_metadata(paths.scores)["settings"], f"the test set {test}" if is_path else "the test set"
    labels_from = labels_from or get_test_labels_from(settings.get("labels_from"))
    label_column = label_column or settings.get("label_column")
    arrays = {} if embeddings is None else {EMBEDDINGS: embeddings}
    source = _build_source(test, labels, arrays, groups, labels_from, label_column, SplitRequest("test", split))
    embed = None if model is None else partial(compute_module_embeddings, model)
    run_evaluation(paths, source, name, student, {"steps": steps, "width": width}, seeds, progress, embed)
    for caveat in list_evaluation_caveats(paths):
        warnings.warn(caveat, EvaluationWarning, stacklevel=2)
    return pd.read_parquet(paths.evaluation)


def _build_source(
    images: Any,
    labels: Any,
    arrays: dict[str, Any],
    groups: Any,
    labels_from: PathLike | None,
    label_column: str | None,
    request: SplitRequest,
) -> DatasetSource:
    is_path = isinstance(images, str | os.PathLike)
    if is_path:
        label_file = str(labels_from) if labels_from else None
        source = open_source(str(images), request.role, label_file, label_column, request.name)
        if arrays and not source.is_ordered:
            raise DeepCurlError(
                "a directory has no row order for arrays to follow: pass a DataFrame with `path` and `label`"
            )
    else:
        source = select_split(build_in_memory_source(images, labels, label_column, request), request, "the data")
    if arrays:
        source = attach_arrays(source, arrays)
    if not is_path:
        source = normalize_source_labels(source)
    return source if groups is None else attach_groups(source, groups)


def _validate_all_labeled(source: DatasetSource) -> None:
    unlabeled_rows = np.setdiff1d(source.get_selected_rows(), source.get_labeled_rows())
    if isinstance(source.ids, range) and len(unlabeled_rows):
        raise DeepCurlError(
            f"row {unlabeled_rows[0]} has no label: remove the unlabeled examples, or pass `out` to get their "
            "predictions in predictions.parquet"
        )


def _parse_fraction(keep: object) -> float:
    if isinstance(keep, bool) or not isinstance(keep, Real) or not 0 < float(keep) <= 1:
        raise DeepCurlError(f"keep must be a fraction above 0 and at most 1, such as 0.3, not {keep!r}")
    return float(keep)


def _is_pretrained(student: str) -> bool:
    if student not in get_args(StudentType):
        raise build_unknown_name_error("student", student, get_args(StudentType))
    return student == "pretrained"
