"""`deepcurl predict`: accuracy from labeling in its order, beside ActiveLab and random; calibration; and its time."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from cleanlab.multiannotator import get_active_learning_scores
from scipy.stats import sem, t
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

import deepcurl
from benchmarks.common import FASHION_MNIST_DIRECTORY, BenchmarkContext, format_median, time_call, time_cli
from deepcurl.data.sources.new_data import open_new_source
from deepcurl.paths import PreparedPaths, StudyPaths
from deepcurl.pipeline.local_runner import run_study
from deepcurl.pipeline.prediction.models import Predictor, StudyModels
from deepcurl.pipeline.steps import JobContext
from deepcurl.probes.constants import EMBEDDING_LAYER
from deepcurl.study.feature_store import read_layer
from deepcurl.study.new_examples import write_new_examples
from deepcurl.utils import hardware
from deepcurl.utils.metrics import compute_calibration_gaps
from deepcurl.utils.parquet import read_arrays

INITIAL_COUNT, ROUND_SIZE, FINAL_COUNT, BASELINE_COUNT = 100, 100, 500, 1000
TEST_FRACTION = 0.3
SEED_COUNT = 5
PHOTO_COUNT = 100

PoolSorter = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""Takes the labeled embeddings, their labels and the pool's embeddings. Returns the pool's labeling order."""


def read_study_embeddings(study_directory: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the concatenated embeddings of a frozen study's backbones, and its class indices."""
    paths = sorted(study_directory.glob("ensembles/*/features.parquet"))
    embeddings = np.hstack([read_layer(path, EMBEDDING_LAYER) for path in paths], dtype=np.float32)
    return embeddings, read_arrays(StudyPaths(study_directory).data.examples, ["label"])["label"]


def fit_student(embeddings: np.ndarray, labels: np.ndarray) -> Pipeline:
    """Return scikit-learn's logistic regression. Its penalty is the default's for 64 features, scaled by the width."""
    student = LogisticRegression(C=64 / embeddings.shape[1], max_iter=300)
    return make_pipeline(StandardScaler(), student).fit(embeddings, labels)


def predict_pool(embeddings: np.ndarray, labels: np.ndarray, pool: np.ndarray) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as name:
        np.savez(path := Path(name, "data.npz"), embeddings=embeddings, labels=labels)
        paths = run_study({"data": str(path)}, Path(name, "study"), scores_only=True, show_progress=False)
        return deepcurl.predict_labels(paths.directory, embeddings=pool, progress=False)


def sort_by_labeling_rank(embeddings: np.ndarray, labels: np.ndarray, pool: np.ndarray) -> np.ndarray:
    return np.argsort(predict_pool(embeddings, labels, pool)["labeling_rank"].to_numpy())


def sort_by_active_lab(embeddings: np.ndarray, labels: np.ndarray, pool: np.ndarray) -> np.ndarray:
    """With one label for each example, the scores of the pool do not depend on the labeled examples."""
    probabilities = fit_student(embeddings, labels).predict_proba(pool)
    return np.argsort(get_active_learning_scores(pred_probs_unlabeled=probabilities)[1], kind="stable")


def label_in_order(
    sort_pool: PoolSorter, embeddings: np.ndarray, labels: np.ndarray, rows: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the `FINAL_COUNT` labeled rows from a single ranking, and from one ranking for each round."""
    labeled_rows, pool_rows, results = rows[:INITIAL_COUNT], rows[INITIAL_COUNT:], {}
    while len(labeled_rows) < FINAL_COUNT:
        pool_rows = pool_rows[sort_pool(embeddings[labeled_rows], labels[labeled_rows], embeddings[pool_rows])]
        results.setdefault("one ranking", np.concatenate([labeled_rows, pool_rows])[:FINAL_COUNT])
        labeled_rows, pool_rows = np.concatenate([labeled_rows, pool_rows[:ROUND_SIZE]]), pool_rows[ROUND_SIZE:]
    return results | {f"rounds of {ROUND_SIZE}": labeled_rows}


def format_difference(differences: pd.Series) -> str:
    """Format the mean of paired `differences` in accuracy as points, with its 95% t interval."""
    return f"{100 * differences.mean():+.1f} ± {100 * sem(differences) * t.ppf(0.975, len(differences) - 1):.1f}"


def compare_labeling_orders(name: str, embeddings: np.ndarray, labels: np.ndarray) -> Iterator[str]:
    records = []
    for seed in range(SEED_COUNT):
        rows = np.random.default_rng(seed).permutation(len(labels))
        test_rows, rows = np.split(rows, [round(TEST_FRACTION * len(labels))])
        selections = {("random", str(count)): rows[:count] for count in (FINAL_COUNT, BASELINE_COUNT)}
        for method, sort_pool in {"labeling_rank": sort_by_labeling_rank, "ActiveLab": sort_by_active_lab}.items():
            results = label_in_order(sort_pool, embeddings, labels, rows)
            selections |= {(method, schedule): selection for schedule, selection in results.items()}
        students = {key: fit_student(embeddings[selection], labels[selection]) for key, selection in selections.items()}
        records.append({key: model.score(embeddings[test_rows], labels[test_rows]) for key, model in students.items()})
    accuracies = pd.DataFrame(records)
    small_baseline, baseline = (accuracies["random", str(count)] for count in (FINAL_COUNT, BASELINE_COUNT))
    yield f"{name}: {FINAL_COUNT} random labels {small_baseline.mean():.1%}, {BASELINE_COUNT:,} {baseline.mean():.1%}"
    for schedule in results:
        ranked, active_lab = accuracies["labeling_rank", schedule], accuracies["ActiveLab", schedule]
        gains = [format_difference(ranked - other) for other in (active_lab, baseline)]
        yield (
            f"  {schedule}: labeling_rank {ranked.mean():.1%}, ActiveLab {active_lab.mean():.1%}; "
            f"points over ActiveLab {gains[0]}, over {BASELINE_COUNT:,} random {gains[1]}"
        )


def measure_calibration(embeddings: np.ndarray, labels: np.ndarray) -> str:
    study_rows, new_rows = np.split(np.random.default_rng(0).permutation(len(labels)), [BASELINE_COUNT])
    predictions = predict_pool(embeddings[study_rows], labels[study_rows], embeddings[new_rows])
    confidence, is_correct = predictions["confidence"], predictions["predicted_label"] == labels[new_rows]
    error = compute_calibration_gaps(confidence.to_numpy(), is_correct.to_numpy()).mean()
    figures = f"accuracy {is_correct.mean():.1%}, mean confidence {confidence.mean():.1%}, ECE {error:.3f}"
    return f"  a study of {BASELINE_COUNT:,}: {figures}"


def embed_photos(study_directory: Path, photo_directory: Path) -> float:
    """Return the seconds in which the study's backbones embed the photos, once those are decoded."""
    study, thread_count = StudyModels(StudyPaths(study_directory)), hardware.count_cores()
    source = open_new_source(str(photo_directory), study.classes, None, None, None)
    with tempfile.TemporaryDirectory() as name:
        set_paths = PreparedPaths(Path(name))
        write_new_examples(study.paths, set_paths, "photos", source, source.get_selected_rows(), thread_count)
        predictor = Predictor(JobContext(study.paths, thread_count), study, set_paths)
        return time_call(lambda: list(map(predictor.embed_examples, study.ensembles)))[0]


def measure_time(study_directory: Path, photo_paths: list[Path], context: BenchmarkContext) -> str:
    """Time `predict_labels` with its page, and embedding alone. A first call on one photo does the imports."""
    photo_directory, output_directory = context.work_directory / "photos", context.work_directory / "predictions"
    predict_photos = partial(deepcurl.predict_labels, study_directory, out=output_directory, progress=False)
    photo_directory.mkdir(exist_ok=True)
    for index, path in enumerate(photo_paths):
        shutil.copyfile(path, photo_directory / f"{index}{path.suffix}")
    with patch.dict(os.environ, DEEPCURL_CACHE_GB="0"):
        predict_photos(photo_paths[:1])
        embedding_seconds, total_seconds = np.transpose(
            [
                [embed_photos(study_directory, photo_directory), time_call(partial(predict_photos, photo_directory))[0]]
                for _ in range(context.repeat_count)
            ]
        )
    times = (
        f"predict {format_median(list(total_seconds))} s, embedding alone {format_median(list(embedding_seconds))} s"
    )
    ratio = format_median(list(total_seconds / embedding_seconds), 2)
    return f"{len(photo_paths)} photos against CIFAR-10H: {times}: {ratio} times as long"


def run_benchmark(context: BenchmarkContext) -> Iterator[str]:
    sources = {
        "CIFAR-10H": context.cifar_path,
        "Fashion-MNIST": FASHION_MNIST_DIRECTORY / "t10k-images-idx3-ubyte.gz",
        "TrashNet": context.data_directory / "trashnet",
    }
    datasets = {"Digits, as pixels": load_digits(return_X_y=True)}
    for name, path in sources.items():
        if not path.exists():
            yield f"{name}: skipped, since {path} is missing"
            continue
        time_cli("score", path, "--out", name, directory=context.work_directory)
        datasets[name] = read_study_embeddings(context.work_directory / name)
    for name, (embeddings, labels) in datasets.items():
        yield from compare_labeling_orders(name, embeddings, labels)
        yield measure_calibration(embeddings, labels)
    if {"CIFAR-10H", "TrashNet"} <= datasets.keys():
        photo_paths = sorted(sources["TrashNet"].glob("*/*.jpg"))[::25][:PHOTO_COUNT]
        yield measure_time(context.work_directory / "CIFAR-10H", photo_paths, context)
