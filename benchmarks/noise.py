"""Label error detection with the `quick` preset, against cleanlab's Datalab on the same embeddings."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from cleanlab import Datalab
from sklearn.metrics import f1_score, precision_recall_curve

import deepcurl
from benchmarks import label_noise
from benchmarks.common import FASHION_MNIST_DIRECTORY, BenchmarkContext
from deepcurl.data.sources.loading import open_source
from deepcurl.paths import StudyPaths
from deepcurl.study.embedding_space import load_study_embeddings
from deepcurl.utils.parquet import read_arrays, read_metadata

SEED = 7
RARE_CLASSES, RARE_FRACTION = (1, 5, 7), 1 / 30
SINGLE_PROCESS = {"find_label_issues_kwargs": {"n_jobs": 1}}
Case = tuple[str, np.ndarray, np.ndarray, np.ndarray]
"""A name, the images, their labels and their true classes."""


def compute_best_f1(is_error: np.ndarray, scores: pd.DataFrame) -> float:
    """Return the F1 of the oracle threshold, on the better of the two rankings."""
    curves = (precision_recall_curve(is_error, scores[name]) for name in ("label_error_probability", "difficulty"))
    return max((2 * precision * recall / (precision + recall + 1e-12)).max() for precision, recall, _ in curves)


def format_label_metrics(is_error: np.ndarray, study_directory: Path) -> str:
    scores = pd.read_parquet(study_directory / "scores.parquet")
    count = read_metadata(study_directory / "scores.parquet")["wrong_labels"]
    line = f"{is_error.sum()} wrong, estimated {count['estimate']:.0f} ({count['low']:.0f} to {count['high']:.0f})"
    line += f"; {scores.label_issue.sum()} flagged, {is_error[scores.label_issue].sum()} correctly"
    best_f1 = compute_best_f1(is_error, scores)
    return f"{line}; F1 {f1_score(is_error, scores.label_issue):.3f}, oracle threshold {best_f1:.3f}"


def evaluate_datalab(is_error: np.ndarray, labels: np.ndarray, study_directory: Path) -> str:
    inputs = {
        "features": load_study_embeddings(StudyPaths(study_directory)).astype(np.float32),
        "pred_probs": read_arrays(study_directory / "probabilities.parquet")["probabilities"],
    }
    results = []
    for name, values in inputs.items():
        datalab = Datalab({"label": labels}, label_name="label", verbosity=0)
        datalab.find_issues(**{name: values}, issue_types={"label": {"clean_learning_kwargs": SINGLE_PROCESS}})
        flagged = datalab.get_issues("label").is_label_issue
        results.append(f"from {name} {f1_score(is_error, flagged):.3f} ({flagged.sum()} flagged)")
    return ", ".join(results)


def generate_cifar_cases(context: BenchmarkContext, rng: np.random.Generator) -> Iterator[Case]:
    (images, true_classes), counts = context.load_cifar(), np.load(context.cifar_votes_path)
    is_disputed = counts[np.arange(len(true_classes)), true_classes] < 0.7 * counts.sum(1)
    yield (
        "as published, wrong where over 30% of votes differ",
        images,
        true_classes,
        np.where(is_disputed, -1, true_classes),
    )
    yield "20% flipped", images, label_noise.add_uniform_noise(true_classes, 0.2, rng), true_classes
    yield "40% flipped", images, label_noise.add_uniform_noise(true_classes, 0.4, rng), true_classes
    yield "30% of five classes confused", images, label_noise.add_asymmetric_noise(true_classes, 0.3, rng), true_classes
    yield "one vote", images, label_noise.sample_vote(counts, rng), true_classes
    yield "worst of three votes", images, label_noise.sample_worst_vote(true_classes, counts, 3, rng), true_classes


def generate_imbalanced_cases(context: BenchmarkContext, rng: np.random.Generator) -> Iterator[Case]:
    """Labels are corrupted after `RARE_CLASSES` are subsampled, so many labels of those classes are wrong."""
    (images, true_classes), counts = context.load_cifar(), np.load(context.cifar_votes_path)
    is_retained = ~np.isin(true_classes, RARE_CLASSES) | (rng.random(len(images)) < RARE_FRACTION)
    images, true_classes, counts = images[is_retained], true_classes[is_retained], counts[is_retained]
    yield "three rare classes, 10% flipped", images, label_noise.add_uniform_noise(true_classes, 0.1, rng), true_classes
    yield "three rare classes, one vote", images, label_noise.sample_vote(counts, rng), true_classes


def format_false_flags(labels: np.ndarray, true_classes: np.ndarray, is_flagged: np.ndarray) -> str:
    """Format the flags on correct labels, separately for classes with under a fifth of the largest class's."""
    is_correct = labels == true_classes
    class_sizes = np.bincount(labels, is_correct)
    is_rare = (class_sizes < class_sizes.max() / 5)[labels]
    masks = {"rare": is_correct & is_rare, "common": is_correct & ~is_rare}
    return ", ".join(f"{is_flagged[mask].sum()} of {mask.sum()} {name}" for name, mask in masks.items() if mask.any())


def generate_cases(context: BenchmarkContext) -> Iterator[Case]:
    yield from generate_cifar_cases(context, rng := np.random.default_rng(SEED))
    if FASHION_MNIST_DIRECTORY.is_dir():
        source = open_source(str(FASHION_MNIST_DIRECTORY / "t10k-images-idx3-ubyte.gz"), "data")
        images, counts = np.stack(list(source.load_images(np.arange(10_000)))), np.load(context.fashion_votes_path)
        yield "Fashion-MNIST, one vote", images, label_noise.sample_vote(counts, rng), np.array(source.labels)
    yield from generate_imbalanced_cases(context, np.random.default_rng(SEED))


def run_benchmark(context: BenchmarkContext) -> Iterator[str]:
    study_directory = context.work_directory / "study"
    for name, images, labels, true_classes in generate_cases(context):
        deepcurl.score(images, labels, out=study_directory, progress=False)
        datalab_f1 = evaluate_datalab(labels != true_classes, labels, study_directory)
        is_flagged = read_arrays(study_directory / "scores.parquet")["label_issue"].astype(bool)
        line = f"{name}: {format_label_metrics(labels != true_classes, study_directory)}"
        line += f"; correct labels flagged: {format_false_flags(labels, true_classes, is_flagged)}"
        yield f"{line}; Datalab's F1 {datalab_f1}"
