"""Tabulate a study's student runs: the runs, their learning curves, and each arm's significance tests."""

import json
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import NamedTuple

import numpy as np

from deepcurl.config.schema import Curriculum, Student
from deepcurl.config.serialization import to_cache_key_value
from deepcurl.curricula import design
from deepcurl.curricula.custom_schedules import is_custom_schedule
from deepcurl.curricula.design import ArmKey, Result, Run
from deepcurl.curricula.schedules import BASELINE_SCHEDULE
from deepcurl.curricula.significance import (
    NO_WORSE,
    compare_subsets_to_full_data,
    compare_to_baseline,
    compute_t_interval,
    get_test_accuracies,
)
from deepcurl.utils.parquet import Row


@dataclass
class ComparisonTables:
    """The rows of `curricula.parquet`, `curves.parquet`, `verdict.parquet` and `shares.parquet`."""

    runs: list[Row] = field(default_factory=list)
    curves: list[Row] = field(default_factory=list)
    verdicts: list[Row] = field(default_factory=list)
    shares: list[Row] = field(default_factory=list)


class _FinalRuns(NamedTuple):
    """An arm's best cell, the columns that describe it, and its results on the final seeds."""

    cell: Student
    description: Row
    results: list[Result]


def _summarize_accuracy(prefix: str, results: list[Result], test_count: int) -> Row:
    """Return the columns `PREFIX_accuracy`, `PREFIX_low` and `PREFIX_high`: the mean and its 95% interval."""
    accuracies = get_test_accuracies(results)
    low = high = np.nan
    if len(accuracies) > 1:
        low, high, _ = compute_t_interval(accuracies, 1 / test_count)
    return {f"{prefix}_accuracy": accuracies.mean(), f"{prefix}_low": low, f"{prefix}_high": high}


def _iterate_subset_rows(
    final_runs: dict[ArmKey, _FinalRuns], margin: float, count_examples: Callable[[Run], int], test_count: int
) -> Iterator[Row]:
    """Yield the rows of `shares.parquet`. Arms that differ only in `keep` form a series, numbered as its first arm."""
    series: dict[ArmKey, list[_FinalRuns]] = {}
    for arm in final_runs.values():
        if arm.cell.schedule != BASELINE_SCHEDULE and arm.cell.order != "random":
            series.setdefault(design.get_arm_key(replace(arm.cell, keep=1.0)), []).append(arm)
    for arms in series.values():
        full_results = final_runs[design.get_arm_key(design.get_iid_baseline(arms[0].cell))].results
        contrasts = compare_subsets_to_full_data([arm.results for arm in arms], full_results, test_count, margin)
        sufficient_fractions = [
            arm.cell.keep for arm, contrast in zip(arms, contrasts, strict=True) if contrast.verdict == NO_WORSE
        ]
        for (cell, description, results), contrast in zip(arms, contrasts, strict=True):
            random_results = final_runs[design.get_arm_key(replace(cell, order="random"))].results
            yield {
                **description,
                "series": arms[0].description["arm"],
                "examples": count_examples(Run(design.canonicalize_cell(cell), 0)),
                "seeds": len(results),
                **_summarize_accuracy("test", results, test_count),
                **_summarize_accuracy("random", random_results, test_count),
                **_summarize_accuracy("all", full_results, test_count),
                "margin": margin,
                **asdict(contrast),
                "smallest": cell.keep == min(sufficient_fractions, default=None),
            }


def _describe_cell(curriculum_name: str, arm_index: int, cell: Student) -> Row:
    settings = design.get_effective_settings(cell)
    if is_custom_schedule(cell.schedule):  # it may ignore these settings, so their defaults must not label the arm
        settings |= {name: None for name in ("pacing", "keep") if settings[name] == getattr(Student, name)}
    return {
        "curriculum": curriculum_name,
        "score": settings["score"],
        "schedule": cell.schedule,
        **{name: settings[name] for name in ("order", "pacing", "a", "b", "keep")},
        "steps": cell.steps,
        "model": cell.model,
        "arm": arm_index,
        "settings": json.dumps(to_cache_key_value(cell)),
    }


def build_comparison_tables(
    curricula: dict[str, Curriculum],
    read_result: Callable[[Run], Result],
    test_count: int,
    count_examples: Callable[[Run], int],
) -> ComparisonTables:
    """Tabulate all runs of `curricula`, and test each arm against its i.i.d. and random-order baselines.

    Each arm's best cell is selected on validation accuracy, and only its final runs are tested. `test_count` is the
    number of test examples, and `count_examples` returns the size of a run's training set.
    """
    tables = ComparisonTables()
    accuracy_pairs = []
    arm_index = 0

    def record_run(description: Row, run: Run, phase: str) -> Result:
        result = read_result(run)
        metrics = {name: value for name, value in result.items() if name != "curve"}
        tables.runs.append({**description, "seed": run.seed, "phase": phase, **metrics})
        if phase == "final":
            for step, accuracy in result["curve"]:
                tables.curves.append(
                    {"arm": description["arm"], "seed": run.seed, "step": step, "val_accuracy": accuracy}
                )
        return result

    for name, curriculum in curricula.items():
        final_runs: dict[ArmKey, _FinalRuns] = {}
        for arm_key, arm in design.build_arms(curriculum).items():
            validation_accuracies = {}
            for cell, runs in arm.get_search_runs().items():
                description = _describe_cell(name, arm_index, cell)
                for run in runs:
                    validation_accuracies[run] = record_run(description, run, "search")["val_accuracy"]
            best_cell = arm.select_best_cell(validation_accuracies)
            description = _describe_cell(name, arm_index, best_cell)
            runs = [Run(design.canonicalize_cell(best_cell), seed) for seed in range(curriculum.seeds)]
            results = [record_run(description, run, "final") for run in runs]
            final_runs[arm_key] = _FinalRuns(best_cell, description, results)
            arm_index += 1

        if curriculum.shares:
            tables.shares += _iterate_subset_rows(final_runs, curriculum.margin, count_examples, test_count)
        for cell, description, results in final_runs.values():
            if cell.schedule == BASELINE_SCHEDULE or description["order"] == "random":
                continue
            summary = {"seeds": len(results), **_summarize_accuracy("test", results, test_count)}
            baseline_cells = {"iid": design.get_iid_baseline(cell), "random": design.get_random_baseline(cell)}
            for baseline_name, baseline_cell in baseline_cells.items():
                if baseline_cell is None:
                    continue
                baseline = final_runs[design.get_arm_key(baseline_cell)]
                baseline_accuracies = get_test_accuracies(baseline.results)
                accuracy_pairs.append((get_test_accuracies(results), baseline_accuracies))
                baseline_columns = {
                    "against": baseline_name,
                    "rival_arm": baseline.description["arm"],
                    "rival_accuracy": baseline_accuracies.mean(),
                }
                tables.verdicts.append({**description, **summary, **baseline_columns})

    for row, contrast in zip(tables.verdicts, compare_to_baseline(accuracy_pairs, 1 / test_count), strict=True):
        row.update(asdict(contrast))
    return tables
