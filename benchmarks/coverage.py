"""How often the estimated range of label errors contains the true count, on synthetic embeddings."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from benchmarks.common import BenchmarkContext
from deepcurl.pipeline.local_runner import run_study
from deepcurl.utils.parquet import read_arrays, read_metadata

DRAW_COUNT = 10
FIRST_SEED = 100
DIMENSION = 24


@dataclass(frozen=True)
class Scenario:
    class_weights: tuple[float, ...]
    separation: float  # the length of each class mean, in standard deviations of the noise
    error_rate: float  # the fraction of groups whose label is flipped
    group_count: int = 800
    group_size: int = 1
    correlation: float = 0.0  # the fraction of the noise variance that the rows of a group share

    def draw_dataset(self, seed: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Return the `embeddings`, `labels` and `groups`, and the true class of each row."""
        rng, class_count = np.random.default_rng(seed), len(self.class_weights)
        groups = np.repeat(np.arange(self.group_count), self.group_size)
        boundaries = np.cumsum(self.class_weights) / sum(self.class_weights)
        group_classes = np.searchsorted(boundaries, (np.arange(self.group_count) + 0.5) / self.group_count)
        is_flipped = rng.permutation(self.group_count) < round(self.error_rate * self.group_count)
        group_labels = (group_classes + is_flipped * rng.integers(1, class_count, self.group_count)) % class_count
        centers = self.separation * np.eye(class_count, DIMENSION)[group_classes]
        centers += np.sqrt(self.correlation) * rng.normal(size=centers.shape)
        embeddings = centers[groups] + np.sqrt(1 - self.correlation) * rng.normal(size=(len(groups), DIMENSION))
        return {"embeddings": embeddings, "labels": group_labels[groups], "groups": groups}, group_classes[groups]


SCENARIOS = {
    "2 classes, 10% wrong": Scenario((1, 1), 3.0, 0.1),
    "2 classes at 9 to 1, 3% wrong": Scenario((9, 1), 3.5, 0.03),
    "20 classes, 30% wrong": Scenario((1,) * 20, 5.0, 0.3),
    "5 unequal classes, none wrong": Scenario((8, 4, 2, 1, 1), 3.0, 0.0),
    "5 classes, weak models, 5% wrong": Scenario((1,) * 5, 1.8, 0.05),
    "5 classes, weaker models, none wrong": Scenario((1,) * 5, 1.4, 0.0),
    "10 classes, models near chance, none wrong": Scenario((1,) * 10, 0.9, 0.0),
    "2 classes, 60 groups of 15, 10% wrong": Scenario((1, 1), 4.0, 0.1, 60, 15, 0.5),
    "5 classes, 100 groups of 20, 5% wrong": Scenario((1,) * 5, 3.0, 0.05, 100, 20, 0.7),
    "4 unequal classes, 250 groups of 4, 20% wrong": Scenario((4, 3, 2, 1), 3.5, 0.2, 250, 4, 0.9),
    "8 classes, 160 groups of 8, none wrong": Scenario((1,) * 8, 3.0, 0.0, 160, 8, 0.8),
}


def run_benchmark(context: BenchmarkContext) -> Iterator[str]:
    source, settings = context.work_directory / "data.npz", {"ensembles": {"embeddings": {"model": "embeddings"}}}
    for name, scenario in SCENARIOS.items():
        results = []
        for seed in range(FIRST_SEED, FIRST_SEED + DRAW_COUNT):
            dataset, true_classes = scenario.draw_dataset(seed)
            np.savez(source, **dataset)
            paths = run_study(
                {**settings, "data": str(source)},
                context.work_directory / "study",
                scores_only=True,
                show_progress=False,
            )
            counts = read_metadata(paths.scores)["wrong_labels"]
            is_checked = ~np.isnan(read_arrays(paths.scores)["label_error_probability"])
            if counts["estimate"] is not None:
                true_count = (dataset["labels"] != true_classes)[is_checked].sum()
                results.append([true_count, counts["estimate"], counts["low"], counts["high"]])
        line = f"{name}: cannot estimate in {DRAW_COUNT - len(results)} of {DRAW_COUNT} draws"
        if results:
            true_count, _, low, high = np.round(results).T
            line += f"; covered in {np.sum((low <= true_count) & (true_count <= high))}"
            line += "; medians: {:.0f} wrong, estimated {:.0f} ({:.0f} to {:.0f})".format(*np.median(results, axis=0))
        yield line
