"""The correlation of the scores with annotator votes, and with the published C-scores."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import BenchmarkContext, read_job_records, run_workflow
from deepcurl.config.presets import ENSEMBLES
from deepcurl.scores.correlations import compute_correlations
from deepcurl.study.score_store import read_hardness

FROM_SCRATCH = ENSEMBLES["scratch"]
FOUR_BACKBONES = {
    **ENSEMBLES["quick"],
    "dino_base": {"model": "timm/vit_base_patch14_dinov2.lvd142m", "size": 98, "frozen": True},
    "resnet50": {"model": "timm/resnet50.a1_in1k", "size": 160, "frozen": True},
}
ROW_SUBSETS = {"all": slice(None), "even": slice(0, None, 2), "odd": slice(1, None, 2)}


def format_correlations(study_directory: Path, target: str, scores: list[str], rows: slice = ROW_SUBSETS["all"]) -> str:
    hardness = read_hardness(study_directory / "scores.parquet")
    pairs = compute_correlations({name: hardness[name][rows] for name in [target, *scores]}, np.random.default_rng(0))
    return ", ".join(
        f"{pair['score_b']} {pair['spearman']:.3f} ({pair['low']:.3f} to {pair['high']:.3f})"
        for pair in pairs[: len(scores)]
    )


def _format_accuracy(study_directory: Path) -> str:
    accuracy = (
        pd.read_parquet(study_directory / "members.parquet").groupby("ensemble").accuracy.mean().round(3).to_dict()
    )
    peak_mb = max(job["peak_mb"] for job in read_job_records(study_directory).values())
    return f"held-out accuracy {accuracy}, largest job {peak_mb} MB"


def run_benchmark(context: BenchmarkContext) -> Iterator[str]:
    annotated_data = {"data": context.cifar_path, "human": context.cifar_votes_path}
    recipes = {
        "from scratch": FROM_SCRATCH,
        "quick": ENSEMBLES["quick"],
        "four backbones": FOUR_BACKBONES,
        "four backbones and from scratch": FOUR_BACKBONES | FROM_SCRATCH,
    }
    for name, ensembles in recipes.items():
        _, study_directory = run_workflow(
            {**annotated_data, "ensembles": ensembles}, context.work_directory / "annotated"
        )
        yield f"{name}: {_format_accuracy(study_directory)}"
        for subset_name, rows in ROW_SUBSETS.items():
            yield f"  {subset_name} ids: {format_correlations(study_directory, 'human_share', ['difficulty'], rows)}"
        if name in ("from scratch", "quick"):
            model_scores = [
                score
                for score in read_hardness(study_directory / "scores.parquet")
                if not score.startswith(("human", "efficient"))
            ]
            yield f"  {format_correlations(study_directory, 'human_share', model_scores[1:])}"
            yield pd.read_parquet(study_directory / "calibration.parquet").round(4).to_string(index=False)

    published = {
        "data": context.cifar_train_path,
        "extra_scores": context.data_directory / "cifar10_train_10k_cscores.csv",
        "extra_easy": ["published_c_score"],
    }
    narrow = {"resnet18": {**FROM_SCRATCH["resnet18"], "width": 8, "epochs": 15}}
    for name, ensembles in {"width 8 from scratch": narrow, "quick": ENSEMBLES["quick"]}.items():
        _, study_directory = run_workflow(
            {**published, "ensembles": ensembles}, context.work_directory / "published", "all_scores"
        )
        correlations = format_correlations(
            study_directory, "published_c_score", ["c_score", "confidence", "difficulty"]
        )
        yield f"published C-scores, {name}: {correlations}"
