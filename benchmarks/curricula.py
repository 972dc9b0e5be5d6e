"""The gain of a curriculum by `difficulty` for a narrow student, with noisy labels, clean labels and few steps."""

from collections.abc import Iterator

import pandas as pd

from benchmarks.common import BenchmarkContext, run_workflow
from deepcurl.config.presets import ENSEMBLES

STUDENT = {"model": "resnet18", "width": 8, "score": "difficulty", "schedule": "paced", "seeds": 3}
NOISY_CURRICULA = {"noisy": {**STUDENT, "steps": 1000, "a": [1.6, 4], "b": [0.2, 0.5]}}
CLEAN_CURRICULA = {
    name: {**STUDENT, "steps": steps, "a": 0.8, "b": 0.4} for name, steps in (("standard", 1000), ("short", 200))
}
VERDICT_COLUMNS = [
    "curriculum",
    "a",
    "b",
    "steps",
    "test_accuracy",
    "against",
    "rival_accuracy",
    "gain",
    "low",
    "high",
    "p_holm",
    "verdict",
]


def run_benchmark(context: BenchmarkContext) -> Iterator[str]:
    settings = {"data": context.cifar_path, "test": context.cifar_train_path, "ensembles": ENSEMBLES["quick"]}
    for noise, curricula in ((0.4, NOISY_CURRICULA), (0.0, CLEAN_CURRICULA)):
        _, study_directory = run_workflow(
            {**settings, "label_noise": noise, "curricula": curricula}, context.work_directory
        )
        search = pd.read_parquet(study_directory / "curricula.parquet").query("phase == 'search'")
        if len(search):
            yield search[["order", "a", "b", "val_accuracy"]].to_string(index=False)
        yield pd.read_parquet(study_directory / "verdict.parquet")[VERDICT_COLUMNS].round(4).to_string(index=False)
