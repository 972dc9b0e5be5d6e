"""The quality of the default preset (8 bits, 160 pixels) against float32 at 192 pixels."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

from benchmarks import duplicates, noise
from benchmarks.common import BenchmarkContext
from deepcurl.config.presets import ENSEMBLES
from deepcurl.pipeline.local_runner import run_study

FULL_PRECISION = {name: ensemble | {"precision": "float32"} for name, ensemble in ENSEMBLES["quick"].items()}
FULL_PRECISION["efficientnet"]["size"] = 192
VARIANTS = {"default": ENSEMBLES["quick"], "exact": FULL_PRECISION}


def run_benchmark(context: BenchmarkContext) -> Iterator[str]:
    annotations, against = pd.read_csv(context.data_directory / "cifar10_duplicates.csv"), context.cifar_train_path
    for variant, ensembles in VARIANTS.items():
        settings = {"data": str(context.cifar_path), "against": str(against), "ensembles": ensembles}
        paths = run_study(settings, context.work_directory / variant, show_progress=False)
        correlation = context.compute_human_correlation(-pd.read_parquet(paths.scores).difficulty)
        yield f"{variant}: correlation with annotators {correlation:.4f}"
        pair_metrics = duplicates.format_pair_metrics(duplicates.read_detected_pairs(paths, annotations), annotations)
        yield f"  duplicates: {pair_metrics}"
        for name, images, labels, true_classes in noise.generate_cifar_cases(
            context, np.random.default_rng(noise.SEED)
        ):
            np.savez(data_path := context.work_directory / "relabeled.npz", images=images, labels=labels)
            settings = {"data": str(data_path), "ensembles": ensembles}
            paths = run_study(
                settings, context.work_directory / f"{variant}-relabeled", scores_only=True, show_progress=False
            )
            yield f"  {name}: F1 {f1_score(labels != true_classes, pd.read_parquet(paths.scores).label_issue):.3f}"
