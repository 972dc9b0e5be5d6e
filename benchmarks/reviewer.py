"""Label errors that an oracle reviewer finds in the report's queue, in several rounds and in a single pass."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import label_noise
from benchmarks.common import BenchmarkContext
from deepcurl.config import presets
from deepcurl.data.sampling import add_label_noise
from deepcurl.paths import StudyPaths
from deepcurl.pipeline.local_runner import run_study
from deepcurl.report.queue import review_order
from deepcurl.report.study import Study

ROUND_COUNT, SEED = 5, 11
FLIPPED_REVIEW_BUDGET, VOTED_REVIEW_BUDGET, DRAW_COUNT = 2300, 1000, 3


def score_with_decisions(data_path: Path, decisions: pd.DataFrame) -> Study:
    """Run the equivalent of `deepcurl score DATA --decisions FILE`, without the report."""
    decisions.to_csv(decisions_path := data_path.with_name("decisions.csv"), index=False)
    settings = presets.build_study_settings(
        "quick", {"data": str(data_path), "decisions": str(decisions_path)}, None, {}
    )
    return Study(
        run_study(settings, data_path.with_name("study"), scores_only=True, show_progress=False), curricula=False
    )


def simulate_review(
    context: BenchmarkContext, images: np.ndarray, labels: np.ndarray, true_classes: np.ndarray, budget: int
) -> str:
    np.savez(data_path := context.work_directory / "data.npz", images=images, labels=labels)
    StudyPaths(context.work_directory / "study").decisions.unlink(missing_ok=True)
    is_error, reviewed_rows = labels != true_classes, np.empty(0, int)
    remaining: list[str] = []
    for round_index in range(ROUND_COUNT):
        actions = np.where(is_error[reviewed_rows], "relabel", "keep")
        study = score_with_decisions(
            data_path, pd.DataFrame({"id": reviewed_rows, "action": actions, "label": true_classes[reviewed_rows]})
        )
        queue = review_order(study.table)
        if not round_index:
            single_pass_count = is_error[queue[:budget]].sum()
        remaining.append(f"{study.wrong_labels['estimate']:.0f} ({is_error.sum() - is_error[reviewed_rows].sum()})")
        reviewed_rows = np.concatenate([reviewed_rows, queue[: budget // ROUND_COUNT]])
    error_count, found_count = is_error.sum(), is_error[reviewed_rows].sum()
    return (
        f"{error_count} wrong; in {budget} images {ROUND_COUNT} rounds find {found_count} "
        f"({found_count / error_count:.1%}), one pass {single_pass_count} ({single_pass_count / error_count:.1%}); "
        f"remaining before each round, estimated (true): {', '.join(remaining)}"
    )


def run_benchmark(context: BenchmarkContext) -> Iterator[str]:
    images, true_classes = context.load_cifar()
    counts = np.load(context.cifar_votes_path)
    rng = np.random.default_rng(SEED)
    result = simulate_review(
        context, images, add_label_noise(true_classes, 10, 0.2, SEED), true_classes, FLIPPED_REVIEW_BUDGET
    )
    yield f"20% flipped: {result}"
    for draw in range(DRAW_COUNT):
        labels = label_noise.sample_vote(counts, rng)
        result = simulate_review(context, images, labels, true_classes, VOTED_REVIEW_BUDGET)
        yield f"one vote, draw {draw + 1}: {result}"
