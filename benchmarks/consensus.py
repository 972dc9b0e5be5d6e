"""Consensus labels and annotator accuracy on simulated annotators, against CROWDLAB and a majority vote."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from cleanlab.multiannotator import get_label_quality_multiannotator
from scipy.stats import spearmanr

import deepcurl
from benchmarks import label_noise
from benchmarks.common import FASHION_MNIST_DIRECTORY, BenchmarkContext
from deepcurl.data.sources.loading import open_source
from deepcurl.utils.metrics import compute_calibration_gaps

SEED = 7
ANNOTATOR_COUNT, MAX_ANNOTATIONS_PER_IMAGE, MIN_RANKED_ANNOTATIONS = 200, 5, 30
UNRELIABLE_FRACTIONS = (0.2, 0.5)


def simulate_annotations(counts: np.ndarray, unreliable_fraction: float, rng: np.random.Generator) -> pd.DataFrame:
    """Return 1 to 5 annotations of each image, which start as draws from its vote `counts` (N, C).

    The annotators' workloads are log-normal. Of the `unreliable_fraction`, half are careless and choose a random class,
    and half are biased and map a third of the classes to others. Each does so in 20% to 90% of their annotations.
    """
    image_count, class_count = counts.shape
    order = np.argsort(rng.normal(size=ANNOTATOR_COUNT) - rng.gumbel(size=(image_count, ANNOTATOR_COUNT)), 1)
    rows, ranks = np.nonzero(np.arange(ANNOTATOR_COUNT) <= rng.integers(0, MAX_ANNOTATIONS_PER_IMAGE, (image_count, 1)))
    annotators, votes = order[rows, ranks], label_noise.sample_vote(counts[rows], rng)
    is_unreliable, is_careless = rng.random((2, ANNOTATOR_COUNT)) < [[unreliable_fraction], [0.5]]
    rates = is_unreliable * rng.uniform(0.2, 0.9, ANNOTATOR_COUNT)
    shape = ANNOTATOR_COUNT, class_count
    mappings = np.where(rng.random(shape) < 1 / 3, rng.integers(0, class_count, shape), np.arange(class_count))
    changed = np.where(is_careless[annotators], rng.integers(0, class_count, len(rows)), mappings[annotators, votes])
    labels = np.where(rng.random(len(rows)) < rates[annotators], changed, votes)
    return pd.DataFrame({"id": rows, "annotator": annotators, "label": labels})


def compute_majority_vote(annotations: pd.DataFrame, rng: np.random.Generator) -> np.ndarray:
    """Return each image's most frequent label. Ties are broken at random."""
    counts = pd.crosstab(annotations["id"], annotations["label"]).to_numpy()
    return (counts + rng.random(counts.shape)).argmax(1)


def compare_methods(
    annotations: pd.DataFrame, majority: np.ndarray, references: dict[str, np.ndarray], directory: Path
) -> Iterator[str]:
    """Yield a line for each of the `references`, the classes (N,) that count as true, on the study in `directory`."""
    study = deepcurl.load_study(directory)
    scores, annotators = study.scores, study.read_table("annotators").set_index("annotator")
    crowdlab = get_label_quality_multiannotator(
        annotations.pivot(index="id", columns="annotator", values="label"),
        np.stack(study.read_table("probabilities")["probabilities"]),
        verbose=False,
    )
    consensus = {
        "majority": majority,
        "CROWDLAB": crowdlab["label_quality"]["consensus_label"].to_numpy(),
        "DeepCurl": scores["consensus_label"].to_numpy(),
    }
    ranked = annotators.query(f"annotation_count >= {MIN_RANKED_ANNOTATIONS}")
    estimates = [ranked["accuracy"], crowdlab["annotator_stats"]["annotator_quality"][ranked.index]]
    for name, true_classes in references.items():
        errors = {method: int((labels != true_classes).sum()) for method, labels in consensus.items()}
        gaps = compute_calibration_gaps(
            scores["consensus_probability"].to_numpy(), consensus["DeepCurl"] == true_classes
        )
        is_correct = annotations["label"] == true_classes[annotations["id"]]
        accuracy = is_correct.groupby(annotations["annotator"]).mean()[ranked.index]
        correlations = [spearmanr(accuracy, estimate)[0] for estimate in estimates]
        coverage = accuracy.between(ranked["low"], ranked["high"]).mean()
        yield (
            f"against {name}: errors {errors}, {1 - errors['DeepCurl'] / errors['CROWDLAB']:.0%} fewer than CROWDLAB; "
            f"ECE {gaps.mean():.3f}; {len(ranked)} annotators: Spearman {correlations[0]:.3f} "
            f"(CROWDLAB {correlations[1]:.3f}), {coverage:.0%} in the interval"
        )


def generate_datasets(context: BenchmarkContext) -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray]]:
    """Yield a name, the images, their published labels and their vote counts."""
    yield "CIFAR-10H", *context.load_cifar(), np.load(context.cifar_votes_path)
    if FASHION_MNIST_DIRECTORY.is_dir():
        source = open_source(str(FASHION_MNIST_DIRECTORY / "t10k-images-idx3-ubyte.gz"), "data")
        images = np.stack(list(source.load_images(np.arange(len(source.ids)))))
        yield "Fashion-MNIST-H", images, np.array(source.labels), np.load(context.fashion_votes_path)


def run_benchmark(context: BenchmarkContext) -> Iterator[str]:
    rng = np.random.default_rng(SEED)
    for name, images, published_labels, counts in generate_datasets(context):
        references = {"the published labels": published_labels, "the majority of all votes": counts.argmax(1)}
        for fraction in UNRELIABLE_FRACTIONS:
            annotations, directory = simulate_annotations(counts, fraction, rng), context.work_directory / name
            majority = compute_majority_vote(annotations, rng)
            deepcurl.score(images, majority, annotations=annotations, out=directory, progress=False)
            for line in compare_methods(annotations, majority, references, directory):
                yield f"{name}, {fraction:.0%} unreliable, {line}"
