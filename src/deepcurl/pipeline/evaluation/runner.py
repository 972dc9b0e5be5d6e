"""Run an evaluation: decode the test set, remove its leaks, train the students, and write the two tables."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from deepcurl.config.parsing import parse_settings
from deepcurl.config.schema import EMBEDDINGS, Architecture, Ensemble, Extraction, Repeats, select_fields
from deepcurl.config.serialization import from_json_value, to_json_value
from deepcurl.curricula.label_variants import FLAGS_RELABELED, compare_variants, find_first_identical_variants
from deepcurl.curricula.significance import MIN_SEED_COUNT
from deepcurl.data.dataset import PreparedDataset, load_prepared_dataset
from deepcurl.data.dataset_writer import write_precomputed_array
from deepcurl.data.sources.dataset_source import DatasetSource
from deepcurl.errors import DeepCurlError
from deepcurl.issues.label_errors import LabelErrors, estimate_label_errors
from deepcurl.issues.leaks import Leak
from deepcurl.paths import PreparedPaths, StudyPaths
from deepcurl.pipeline.evaluation.student_settings import StudentSpec, resolve_student
from deepcurl.pipeline.jobs.issues import find_set_leaks
from deepcurl.pipeline.progress import EventHandler, display_progress
from deepcurl.pipeline.steps import JobContext, ignore_progress
from deepcurl.study.embedding_space import select_embedding_ensembles
from deepcurl.study.evaluation_inputs import load_label_variants, write_evaluation_set
from deepcurl.study.feature_store import get_embeddings_path
from deepcurl.study.locking import validate_study_directory
from deepcurl.utils import hardware
from deepcurl.utils.files import lock_file, wrap_disk_full_errors
from deepcurl.utils.hashing import create_rng
from deepcurl.utils.metrics import compute_log_softmax
from deepcurl.utils.parquet import read_arrays, read_metadata, to_arrow_array, write_rows, write_table
lazy from deepcurl.models.hub import save_pretrained_weights
lazy from deepcurl.pipeline.evaluation.students import load_student_embeddings, train_students
lazy from deepcurl.training.device import preserve_torch_state

EVALUATION_SCHEMA = {
    "variant": str,
    **dict.fromkeys(("test_accuracy", "gain", "low", "high", "p", "p_holm"), float),
    "verdict": str,
    **dict.fromkeys(("seed_se", "test_set_se"), float),
    **dict.fromkeys(("example_count", "relabeled_count"), int),
}


def run_evaluation(
    paths: StudyPaths,
    source: DatasetSource,
    name: str,
    student: object,
    overrides: Mapping[str, int | None],
    seed_count: int,
    show_progress: bool,
    embed: Callable[..., np.ndarray] | None = None,
) -> None:
    """Write `paths.evaluation` and `paths.evaluation_examples` for the test set `source`, which errors call `name`.

    `student` and `overrides` are those of `resolve_student`. `embed` maps images, their pixel hashes and a progress
    callback to embeddings, for a study that was scored with a torch module.
    """
    seed_count = parse_settings(Repeats, {"seeds": seed_count}, "student").seeds
    if seed_count < MIN_SEED_COUNT:
        raise DeepCurlError(f"`seeds` must be at least {MIN_SEED_COUNT} for an interval, not {seed_count}")
    with _create_work_directory(paths) as test_paths, display_progress(show_progress) as on_event:
        settings = read_metadata(paths.scores)["settings"]
        ensembles = from_json_value(dict[str, Ensemble], settings["ensembles"])
        data, variants = load_label_variants(paths)
        spec = resolve_student(student, overrides, ensembles, data)
        needs_embeddings = any(backbone.is_precomputed for backbone in spec.backbones.values())
        if embed and not needs_embeddings:
            raise DeepCurlError("`model` only embeds the test set of a study that was scored with it: see `student`")

        write_evaluation_set(paths, data, source, name, test_paths, hardware.count_cores())
        context = _start_activity(paths, on_event, "searching the test set for leaks")
        test = load_prepared_dataset(test_paths)
        if embed:
            pixel_hashes = read_arrays(test_paths.examples, ["pixels"])["pixels"].tolist()
            embeddings = embed(test.images, pixel_hashes, context.progress)
            write_precomputed_array(test_paths, test.summary, EMBEDDINGS, embeddings)
        if needs_embeddings:
            _validate_test_embeddings(paths, test_paths, name)
        _fetch_missing_weights(paths, [*select_embedding_ensembles(ensembles).values(), spec.settings])
        leak_by_row = _find_leaks(context, test_paths, ensembles)
        if not len(rows := np.setdiff1d(np.arange(len(test)), list(leak_by_row))):
            raise DeepCurlError(f"all {len(test):,} examples of {name} are leaks: pass data that the study lacks")

        context = _start_activity(paths, on_event, f"training {spec.description}")
        seeds = [int(create_rng(settings["seed"], "student", index).integers(2**31)) for index in range(seed_count)]
        with preserve_torch_state():
            correctness, logits = _evaluate_variants(
                context, spec, data, test_paths, variants, seeds, settings.get("deterministic", False)
            )
        correctness = {variant: values[:, rows] for variant, values in correctness.items()}
        table = compare_variants(variants, correctness, test.groups[rows])
        label_errors = estimate_label_errors(logits[rows], test.labels[rows], groups=test.groups[rows])

        metadata = _describe_test_set(data, test, rows, label_errors) | {
            "student": {"description": spec.description, "settings": to_json_value(spec.settings)},
            "seed_count": seed_count,
            "data_hash": data.summary["hash"],
        }
        paths.evaluation.unlink(missing_ok=True)  # so that an interruption leaves no tables of different evaluations
        write_table(paths.evaluation_examples, _build_example_columns(data, test, leak_by_row, rows, label_errors))
        write_rows(paths.evaluation, table, EVALUATION_SCHEMA, metadata)


def _start_activity(paths: StudyPaths, on_event: EventHandler, activity: str) -> JobContext:
    """Announce `activity`, and return a context that reports its progress."""

    def report_progress(fraction: float) -> None:
        on_event({"fraction": fraction, "activity": activity})

    on_event({"line": f"{activity[0].upper()}{activity[1:]}."})
    return JobContext(paths, hardware.count_cores(), report_progress)


@contextmanager
def _create_work_directory(paths: StudyPaths) -> Iterator[PreparedPaths]:
    """Lock the study against other runs, and yield paths for the decoded test set, which is deleted afterwards."""
    validate_study_directory(paths)
    directory = paths.state / "evaluation"
    with wrap_disk_full_errors(paths.directory), ExitStack() as stack:
        try:
            stack.enter_context(lock_file(paths.state / "run.lock", wait=False))
        except BlockingIOError:
            raise DeepCurlError(f"another run is using {paths.directory.resolve()}: wait for it to finish") from None
        stack.callback(shutil.rmtree, directory, ignore_errors=True)
        yield PreparedPaths(directory)


def _validate_test_embeddings(paths: StudyPaths, test_paths: PreparedPaths, name: str) -> None:
    path, width = test_paths.get_array_path(EMBEDDINGS), np.load(paths.data.get_array_path(EMBEDDINGS), "r").shape[1]
    if not path.exists():
        raise DeepCurlError(
            f"the study was scored on your own embeddings, and {name} has none: pass `embeddings` or `model` to "
            "deepcurl.evaluate_cleaning, or choose a student that trains on images, such as resnet18"
        )
    if (test_width := np.load(path, "r").shape[1]) != width:
        raise DeepCurlError(f"the embeddings of {name} have {test_width} dimensions, and the study's have {width}")


def _fetch_missing_weights(paths: StudyPaths, models: list[Architecture]) -> None:
    for name in filter(None, (model.pretrained_name for model in models)):
        if not (path := paths.get_pretrained_weights(name)).exists():
            save_pretrained_weights(name, path)


def _find_leaks(context: JobContext, test_paths: PreparedPaths, ensembles: dict[str, Ensemble]) -> dict[int, Leak]:
    """Return the strongest leak of each leaking test row."""
    paths, ensembles = context.paths, select_embedding_ensembles(ensembles)
    embeddings_paths = [get_embeddings_path(paths, name, model) for name, model in ensembles.items() if model.frozen]
    if missing_paths := [path for path in (paths.survey, *embeddings_paths) if not path.exists()]:
        raise DeepCurlError(f"{missing_paths[0]} is missing: run the study again to restore it")
    architectures = {name: select_fields(Architecture, ensemble) for name, ensemble in ensembles.items()}
    extractions = {name: select_fields(Extraction, ensemble) for name, ensemble in ensembles.items()}
    leaks = find_set_leaks(context, test_paths, architectures, extractions)
    return {leak.other_row: leak for leak in reversed(leaks)}


def _evaluate_variants(
    context: JobContext,
    student: StudentSpec,
    data: PreparedDataset,
    test_paths: PreparedPaths,
    variants: dict[str, np.ndarray],
    seeds: list[int],
    deterministic: bool,
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return each distinct variant's correctness (seeds, M), and the mean log-probabilities (M, C) of the last one."""
    first_identical = find_first_identical_variants(variants)
    names, test_labels = list(dict.fromkeys(first_identical.values())), load_prepared_dataset(test_paths).labels
    embeddings = load_student_embeddings(
        replace(context, progress=ignore_progress), student, test_paths, data.class_count
    )
    labels = np.stack([variants[name] for name in names])
    correctness = np.empty((len(names), len(seeds), len(test_labels)))
    log_probabilities = np.zeros((len(test_labels), data.class_count), np.float32)
    runs = train_students(context, student, data, test_paths, embeddings, labels, seeds, deterministic)
    for seed_index, variant_logits in enumerate(runs):
        for index, logits in enumerate(variant_logits):
            correctness[index, seed_index] = np.where(np.isnan(logits[:, 0]), np.nan, logits.argmax(1) == test_labels)
        log_probabilities += compute_log_softmax(variant_logits[names.index(first_identical[FLAGS_RELABELED])])
    return dict(zip(names, correctness, strict=True)), log_probabilities / len(seeds)


def _describe_test_set(
    data: PreparedDataset, test: PreparedDataset, rows: np.ndarray, errors: LabelErrors
) -> dict[str, Any]:
    """Return the metadata on the test set. `errors` describes `rows`, which are those without a leak."""
    return {
        "test_hash": test.summary["hash"],
        "test_example_count": len(rows),
        "test_group_count": len(np.unique(test.groups[rows])),
        "skipped_count": test.summary["skipped"],
        "leak_count": len(test) - len(rows),
        "untested_classes": data.get_class_names(np.setdiff1d(data.labels, test.labels[rows])).tolist(),
        "test_label_errors": {
            "estimate": errors.estimate if errors.has_estimate else None,
            "low": float(errors.low),
            "high": float(errors.high),
        },
    }


def _build_example_columns(
    data: PreparedDataset, test: PreparedDataset, leak_by_row: dict[int, Leak], rows: np.ndarray, errors: LabelErrors
) -> dict[str, Any]:
    """Return a row for each test example. `errors` describes `rows`, which are those without a leak."""
    leaks = [leak_by_row.get(row) for row in range(len(test))]
    probabilities, suggested_classes = np.full(len(test), np.nan, np.float32), test.labels.copy()
    probabilities[rows], suggested_classes[rows] = errors.probability, errors.suggested_class
    is_flagged = np.isin(np.arange(len(test)), rows[errors.flagged])
    suggested_labels = to_arrow_array(test.get_class_names(suggested_classes))
    return {
        "id": test.ids,
        "label": test.get_class_names(test.labels),
        "leak": pa.array([leak and leak.kind for leak in leaks], pa.string()),
        "leak_of": to_arrow_array(data.ids).take(pa.array([leak and leak.row for leak in leaks], pa.int64())),
        "label_error_probability": probabilities,
        "label_issue": is_flagged,
        "suggested_label": suggested_labels.take(pa.array(np.arange(len(test)), mask=~is_flagged)),
    }
