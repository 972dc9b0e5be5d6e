"""Detect the annotated near-duplicates of CIFAR-10 (Barz and Denzler 2020), against cleanlab's Datalab."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pandas as pd
from cleanlab import Datalab

import deepcurl
from benchmarks.common import BenchmarkContext
from deepcurl.paths import StudyPaths
from deepcurl.study.embedding_space import load_study_embeddings

Pair = tuple[str, int, int]  # the second image's set, a row of the test set, and the second image's row


def _build_pair(part: str, row: int, other_row: int) -> Pair:
    return (part, int(other_row), int(row)) if part == "test" and other_row < row else (part, int(row), int(other_row))


def format_pair_metrics(detected: set[Pair], annotations: pd.DataFrame) -> str:
    """Pairs annotated as `similar` are ignored, and pairs without an annotation count as false positives."""
    categories = {_build_pair(row.other_part, row.test_id, row.other_id): row.kind for row in annotations.itertuples()}
    true_pairs = {pair for pair in categories if categories[pair] == "near"}
    scored_pairs = {pair for pair in detected if categories.get(pair) != "similar"}
    true_positive_count = len(true_pairs & scored_pairs)
    f1 = 2 * true_positive_count / (len(true_pairs) + len(scored_pairs))
    unlisted_count = len(scored_pairs) - true_positive_count
    return f"{true_positive_count} of {len(true_pairs)} found, {unlisted_count} unlisted; F1 {f1:.3f}"


def find_datalab_pairs(context: BenchmarkContext, paths: StudyPaths, training_part: str) -> set[Pair]:
    deepcurl.score(context.cifar_train_path, out=context.work_directory / "training", progress=False)
    embeddings = np.concatenate(
        [load_study_embeddings(study_paths) for study_paths in (paths, StudyPaths(context.work_directory / "training"))]
    )
    datalab = Datalab({"row": np.arange(len(embeddings))}, verbosity=0)
    datalab.find_issues(features=embeddings.astype(np.float32), issue_types={"near_duplicate": {}})
    duplicate_sets = datalab.get_issues("near_duplicate").near_duplicate_sets[:10_000]
    return {
        _build_pair("test" if other_row < 10_000 else training_part, row, other_row % 10_000)
        for row in duplicate_sets.index
        for other_row in duplicate_sets[row]
    }


def _get_training_part(annotations: pd.DataFrame) -> str:
    return next(iter({*annotations.other_part} - {"test"}))


def read_detected_pairs(paths: StudyPaths, annotations: pd.DataFrame) -> set[Pair]:
    """Return the pairs that a study of the test set detected, within that set and against the training images."""
    groups = pd.read_parquet(paths.scores).groupby("duplicate_group").id.agg(list)
    detected = {_build_pair("test", *pair) for group in groups for pair in combinations(group, 2)}
    training_part, leaks = _get_training_part(annotations), pd.read_parquet(paths.leaks).itertuples()
    return detected | {_build_pair(training_part, leak.id, leak.test_id) for leak in leaks}


def run_benchmark(context: BenchmarkContext) -> Iterator[str]:
    annotations = pd.read_csv(context.data_directory / "cifar10_duplicates.csv")
    paths = StudyPaths(context.work_directory / "study")
    deepcurl.score(context.cifar_path, against=context.cifar_train_path, out=paths.directory, progress=False)
    detected = read_detected_pairs(paths, annotations)
    yield format_pair_metrics(detected, annotations)
    test_pairs, test_annotations = (
        {pair for pair in detected if pair[0] == "test"},
        annotations.query("other_part == 'test'"),
    )
    yield f"  within the test set: {format_pair_metrics(test_pairs, test_annotations)}"
    datalab_pairs = find_datalab_pairs(context, paths, _get_training_part(annotations))
    yield f"  Datalab: {format_pair_metrics(datalab_pairs, annotations)}"
