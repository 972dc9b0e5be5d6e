"""The grid search over (a, b), the learning curves, the pacing functions, and accuracy against subset size."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from deepcurl.curricula.pacing import PACING, compute_pool_fraction
from deepcurl.curricula.schedules import BASELINE_SCHEDULE
from deepcurl.report.curricula import SubsetSeries, format_arm_names, read_subset_series
from deepcurl.report.labels import replace_score_columns
from deepcurl.report.plotting import (
    DARK_GRAY,
    LIGHT_GRAY,
    PALETTE,
    Plot,
    add_bottom_legend,
    create_panels,
    draw_line,
    draw_matrix,
    shorten_text,
    wrap_label,
)
from deepcurl.report.study import Study
from deepcurl.report.tables import group_rows
from deepcurl.utils.parquet import Row, read_rows

MAX_SEARCH_PANELS = 24
PACING_STEP_COUNT = 400
PANEL_SIZE = 4.6, 2.2  # inches


def _format_arm_labels(study: Study) -> dict[int, str]:
    return format_arm_names(replace_score_columns(study.runs, study.settings["ensembles"]))


def compute_search_grid(runs: list[Row]) -> tuple[list[float], list[float], np.ndarray]:
    """Return the values of `a` and `b`, and (b, a) validation accuracies: means over seeds, at the best other settings.

    A cell is NaN if each of its settings has a run that diverged.
    """
    a_values, b_values = (sorted({run[key] for run in runs}) for key in "ab")
    accuracies = np.full((len(b_values), len(a_values)), np.nan)
    for (a, b, _), seed_runs in group_rows(runs, "a", "b", "settings").items():
        cell = b_values.index(b), a_values.index(a)
        accuracies[cell] = np.fmax(accuracies[cell], np.array([run["val_accuracy"] for run in seed_runs], float).mean())
    return a_values, b_values, accuracies


def _draw_search_grid(axes: Axes, runs: list[Row], min_accuracy: float, max_accuracy: float) -> None:
    a_values, b_values, accuracies = compute_search_grid(runs)
    a_labels, b_labels = ([f"{value:g}" for value in values] for values in (a_values, b_values))
    annotations = np.strings.mod("%.1f", 100 * accuracies)
    draw_matrix(axes, accuracies, a_labels, b_labels, annotations, cmap="Blues", vmin=min_accuracy, vmax=max_accuracy)
    axes.invert_yaxis()
    axes.tick_params("x", rotation=0)
    for a, b in group_rows(runs, "a", "b"):
        x, y = a_values.index(a), b_values.index(b)
        if np.isnan(accuracies[y, x]):  # seaborn does not annotate NaN
            axes.text(x + 0.5, y + 0.5, "×", ha="center", va="center")


def plot_search_grids(study: Study) -> Iterator[Plot]:
    arm_names = _format_arm_labels(study)
    search_runs = (run for run in study.runs if run["phase"] == "search" and run["a"] is not None)
    for curriculum, runs in group_rows(search_runs, "curriculum").items():
        grids = [grid for grid in group_rows(runs, "arm", "pacing").values() if len(group_rows(grid, "a", "b")) > 1]
        if not grids:
            continue
        best_grids = sorted(grids, key=lambda grid: -max(run["val_accuracy"] or 0 for run in grid))[:MAX_SEARCH_PANELS]
        best_grids.sort(key=grids.index)
        accuracies = [run["val_accuracy"] for grid in best_grids for run in grid if not run["diverged"]] or [0]
        figure, panels = create_panels(len(best_grids), 2, "", "", (2.5, 1.4), title_line_count=3)
        for axes, grid in zip(panels, best_grids, strict=True):
            _draw_search_grid(axes, grid, min(accuracies) - 1e-3, max(accuracies) + 1e-3)
            run = grid[0]
            settings = filter(None, (run["pacing"], shorten_text(run["model"], 24), f"{run['steps']:,} steps"))
            arm_name = wrap_label(arm_names[run["arm"]], 42)
            axes.set_title(f"{arm_name}\n{shorten_text(', '.join(settings), 42)}")
            axes.set(xlabel="a: fraction of steps to reach all data", ylabel="b: initial data fraction")
        caption = (
            "Validation accuracy in percent, at the best other settings; × marks a cell that diverged. A grid's best "
            "cell is biased upward by selection, so the significance test uses new seeds."
        )
        if len(best_grids) < len(grids):
            caption += f" These are the best {len(best_grids)} of {len(grids)} grids."
        yield Plot(f"search_{curriculum}", f"Grid search: {curriculum}", caption, figure)


def plot_learning_curves(study: Study) -> Iterator[Plot]:
    if not study.runs:
        return
    arm_names, curves = _format_arm_labels(study), group_rows(read_rows(study.paths.curves), "arm")
    valid_runs = [run for run in study.runs if run["phase"] == "final" and not run["diverged"] and run["arm"] in curves]
    for curriculum, runs in group_rows(valid_runs, "curriculum").items():
        arms_by_condition = {key: group_rows(rows, "arm") for key, rows in group_rows(runs, "model", "steps").items()}
        arm_count = max(map(len, arms_by_condition.values()))
        figure, panels = create_panels(len(arms_by_condition), 1, "Step", "Validation accuracy", PANEL_SIZE, arm_count)
        for axes, ((model, step_count), arms) in zip(panels, arms_by_condition.items(), strict=True):
            for index, (arm, arm_runs) in enumerate(arms.items()):
                seeds = {run["seed"] for run in arm_runs}
                points = [point for point in curves[arm] if point["seed"] in seeds]
                is_baseline = arm_runs[0]["schedule"] == BASELINE_SCHEDULE
                draw_line(
                    axes,
                    [point["step"] for point in points],
                    [point["val_accuracy"] for point in points],
                    estimator="mean",
                    errorbar=lambda values: (values.min(), values.max()),
                    err_kws={"alpha": 0.1, "linewidth": 0},
                    color=DARK_GRAY if is_baseline else PALETTE[(index - 1) % len(PALETTE)],
                    linestyle="--" if arm_runs[0]["order"] == "random" else "-",
                    label=shorten_text(arm_names[arm], 72),
                )
            axes.set_title(f"{shorten_text(model, 48)}, {step_count:,} steps")
            add_bottom_legend(axes)
        yield Plot(
            f"learning_curves_{curriculum}",
            f"Learning curves: {curriculum}",
            "The mean of the final runs that did not diverge. The band spans the minimum to the maximum over seeds.",
            figure,
        )


def plot_pacing_functions(study: Study) -> Iterator[Plot]:
    paced_runs = [run for run in study.runs if run["phase"] == "final" and run["pacing"]]
    if not paced_runs:
        return
    example_run = next((run for run in paced_runs if run["order"] != "random"), paced_runs[0])
    a, b, used_names = example_run["a"], example_run["b"], {run["pacing"] for run in paced_runs}
    figure, (axes,) = create_panels(
        1, 1, "Fraction of steps", "Fraction of data in use", (2.5, 1.7), math.ceil(len(PACING) / 2)
    )
    steps = np.arange(PACING_STEP_COUNT + 1)
    for name, color in zip(PACING, PALETTE, strict=False):
        pool_fractions = [compute_pool_fraction(step, PACING_STEP_COUNT, name, a, b) for step in steps.tolist()]
        label, width = (f"{name} (used)", 2.4) if name in used_names else (name, 1)
        draw_line(axes, steps / PACING_STEP_COUNT, pool_fractions, color=color, linewidth=width, label=label)
    axes.set(ylim=(0, 1.03), title=f"a = {a:g}, b = {b:g}")
    add_bottom_legend(axes, column_count=2)
    yield Plot(
        "pacing",
        "Pacing functions",
        "A paced student starts with a fraction b of the data, and has all of it after a fraction a of the steps.",
        figure,
    )


def _draw_accuracy_curve(axes: Axes, rows: list[Row], column_prefix: str, x_offset: float, **style: Any) -> None:
    """Draw the mean accuracy and its interval, from the columns that start with `column_prefix`, in percent."""
    x = np.array([100 * row["keep"] for row in rows]) + x_offset
    mean, low, high = (
        100 * np.array([row[f"{column_prefix}_{key}"] for row in rows], float) for key in ("accuracy", "low", "high")
    )
    draw_line(axes, x, mean, marker="o", **style)
    axes.vlines(x, low.clip(0), high.clip(max=100), color=style["color"], linewidth=0.8, alpha=0.6)


def _draw_subset_series(axes: Axes, series: SubsetSeries, color: str, x_offset: float) -> None:
    """Draw `series` and its random baseline, and circle its smallest non-inferior fraction."""
    name = shorten_text(series.name, 56)
    _draw_accuracy_curve(axes, series.rows, "test", x_offset - 0.2, color=color, label=name)
    dashed = {"linestyle": "--", "linewidth": 1, "markerfacecolor": "white"}
    _draw_accuracy_curve(
        axes, series.rows, "random", x_offset + 0.2, color=color, label=f"random, like {name}", **dashed
    )
    for row in series.rows:
        if row["smallest"]:
            x, y = 100 * row["keep"] + x_offset - 0.2, 100 * row["test_accuracy"]
            axes.plot(x, y, "o", markersize=10, markerfacecolor="none", color=DARK_GRAY)


def plot_subset_accuracy(study: Study) -> Iterator[Plot]:
    if not study.runs:
        return
    series_by_condition = defaultdict(list)
    for series in read_subset_series(study.paths):
        rows = replace_score_columns(series.rows, study.settings["ensembles"])
        series_by_condition[series.condition].append(SubsetSeries(rows))
    if not series_by_condition:
        return
    legend_row_count = 2 + 2 * max(map(len, series_by_condition.values()))
    figure, panels = create_panels(
        len(series_by_condition), 1, "Data kept (%)", "Test accuracy (%)", PANEL_SIZE, legend_row_count
    )
    for axes, (condition, panel_series) in zip(panels, series_by_condition.items(), strict=True):
        for index, series in enumerate(panel_series):
            x_offset = 0.8 * (index - (len(panel_series) - 1) / 2)  # so that the intervals do not overlap
            _draw_subset_series(axes, series, PALETTE[index % len(PALETTE)], x_offset)
        full_accuracy, margin = (panel_series[-1].rows[0][key] for key in ("all_accuracy", "margin"))
        if full_accuracy is not None:
            axes.axhline(100 * full_accuracy, color=DARK_GRAY, linewidth=1, label="full dataset")
            axes.axhspan(
                100 * (full_accuracy - margin),
                100 * full_accuracy,
                color=LIGHT_GRAY,
                zorder=0,
                label="non-inferiority margin",
            )
        axes.set(xlim=(0, 103), title=shorten_text(condition, 72))
        add_bottom_legend(axes)
    yield Plot(
        "shares",
        "Accuracy against subset size",
        "Means and 95% intervals over seeds. A ring marks the smallest subset that is no worse than the full dataset.",
        figure,
    )
