"""`deepcurl evaluate` on clean and on flipped labels, beside cleanlab's flags on the same embeddings."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from cleanlab.filter import find_label_issues
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

import deepcurl
from benchmarks.common import BenchmarkContext, time_call
from benchmarks.label_noise import add_uniform_noise
from deepcurl.config.schema import Student
from deepcurl.config.serialization import from_json_value
from deepcurl.curricula import label_variants
from deepcurl.curricula.label_variants import FLAGS_DROPPED, FLAGS_RELABELED, ORIGINAL
from deepcurl.curricula.variant_training import train_variant_heads
from deepcurl.errors import EvaluationWarning
from deepcurl.paths import StudyPaths
from deepcurl.pipeline.local_runner import run_study
from deepcurl.pipeline.steps import ignore_progress
from deepcurl.probes.constants import EMBEDDING_LAYER
from deepcurl.probes.embeddings import standardize_embeddings
from deepcurl.study.feature_store import read_layer
from deepcurl.utils.parquet import read_metadata

SEED, TRAINING_COUNT = 23, 5000
DRAW_COUNT_BY_FLIP_RATE = {0.0: 8, 0.2: 3}


def evaluate_cleanlab(
    embeddings: list[np.ndarray], labels: np.ndarray, test_labels: np.ndarray, paths: StudyPaths
) -> pd.DataFrame:
    """Return the table of the evaluation in `paths`, with cleanlab's flags: the same student and test examples.

    `embeddings` are those of the training and the test set. cleanlab gets a logistic regression's 5-fold probabilities.
    """
    class_count, metadata = labels.max() + 1, read_metadata(paths.evaluation)
    values, test_values = standardize_embeddings([array.copy() for array in embeddings], class_count, True)
    probabilities = cross_val_predict(LogisticRegression(max_iter=200), values, labels, method="predict_proba")
    is_flagged = find_label_issues(labels, probabilities, n_jobs=1)
    variants = label_variants.build_variants(
        labels, labels, np.zeros(len(labels), bool), is_flagged, probabilities.argmax(1)
    )
    names = list(dict.fromkeys(label_variants.find_first_identical_variants(variants).values()))
    rows = np.flatnonzero(pd.read_parquet(paths.evaluation_examples)["leak"].isna())
    runs = train_variant_heads(
        values,
        test_values[rows],
        np.stack([variants[name] for name in names]),
        class_count,
        from_json_value(Student, metadata["student"]["settings"]),
        range(metadata["seed_count"]),
        torch.device("cpu"),
        ignore_progress,
    )
    correctness = (np.array(list(runs)).argmax(3) == test_labels[rows]).swapaxes(0, 1).astype(float)
    return pd.DataFrame(label_variants.compare_variants(variants, dict(zip(names, correctness, strict=True)), rows))


def evaluate_draw(
    embeddings: np.ndarray, true_classes: np.ndarray, flip_rate: float, draw: int, directory: Path
) -> pd.DataFrame:
    """Return both tools' tables for one random split into training and test rows. Only training labels are flipped."""
    rng = np.random.default_rng([SEED, draw])
    rows, test_rows = np.split(rng.permutation(len(embeddings)), [TRAINING_COUNT])
    labels, test_labels = add_uniform_noise(true_classes[rows], flip_rate, rng), true_classes[test_rows]
    np.savez(data_path := directory.with_suffix(".npz"), embeddings=embeddings[rows], labels=labels)
    run_study({"data": str(data_path)}, directory, scores_only=True, show_progress=False)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", EvaluationWarning)
        seconds, table = time_call(
            lambda: deepcurl.evaluate_cleaning(
                directory, embeddings=embeddings[test_rows], labels=test_labels, progress=False
            )
        )
    caveat_count = sum(warning.category is EvaluationWarning for warning in caught)
    baseline = evaluate_cleanlab([embeddings[rows], embeddings[test_rows]], labels, test_labels, StudyPaths(directory))
    table = table.assign(tool="DeepCurl", seconds=seconds, caveat_count=caveat_count)
    return pd.concat([table, baseline.assign(tool="cleanlab")])


def format_draws(table: pd.DataFrame) -> Iterator[str]:
    """Yield a line for each tool and variant of the concatenated tables of several draws."""
    original = table[(table["variant"] == ORIGINAL) & (table["tool"] == "DeepCurl")]
    yield (
        f"  original: {original['test_accuracy'].mean():.2%}; {original['caveat_count'].sum():.0f} caveats; "
        f"{original['seconds'].median():.1f} s for an evaluation"
    )
    cleaned = table[table["variant"].isin([FLAGS_DROPPED, FLAGS_RELABELED])]
    for (tool, variant), draws in cleaned.groupby(["tool", "variant"]):
        changed_count = (TRAINING_COUNT - draws["example_count"] + draws["relabeled_count"]).mean()
        gain, low, high = 100 * draws[["gain", "low", "high"]].mean()
        yield (
            f"  {tool}, {variant}: {changed_count:.0f} changed, mean gain {gain:+.2f} ({low:+.2f} to {high:+.2f}); "
            f"interval above 0 in {(draws['low'] > 0).sum()} and below 0 in {(draws['high'] < 0).sum()} of {len(draws)}"
        )


def load_embeddings(study_directory: Path) -> np.ndarray:
    """Return the concatenated raw embeddings of a study's backbones."""
    paths = sorted(study_directory.glob("ensembles/*/features.parquet"))
    return np.hstack([read_layer(path, EMBEDDING_LAYER) for path in paths], dtype=np.float32)


def run_benchmark(context: BenchmarkContext) -> Iterator[str]:
    deepcurl.score(context.cifar_path, out=(study_directory := context.work_directory / "cifar"), progress=False)
    embeddings, true_classes = load_embeddings(study_directory), context.load_cifar()[1]
    for flip_rate, draw_count in DRAW_COUNT_BY_FLIP_RATE.items():
        tables = [
            evaluate_draw(embeddings, true_classes, flip_rate, draw, context.work_directory / "study")
            for draw in range(draw_count)
        ]
        yield f"{flip_rate:.0%} flipped, {draw_count} draws, gains in points:"
        yield from format_draws(pd.concat(tables))
