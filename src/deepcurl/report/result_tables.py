"""The main tables of a study, with readable labels. Each `_build_*` function yields none if it has no data."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import batched

import numpy as np

from deepcurl.report.curricula import SubsetSeries, format_arm_names, read_subset_series
from deepcurl.report.formatting import (
    MISSING_VALUE,
    format_count,
    format_decimal,
    format_integer,
    format_percent,
    format_points,
)
from deepcurl.report.heat_map import build_correlation_matrix
from deepcurl.report.labels import get_score_labels, replace_score_columns
from deepcurl.report.study import HUMAN_SCORE, Study
from deepcurl.report.table_formats import Grid, Table
from deepcurl.report.tables import group_rows
from deepcurl.scores.registry import DIFFICULTY
from deepcurl.utils.parquet import Row, read_rows

MAX_MATRIX_COLUMNS = 6  # beside the labels, on a page
METHOD_LABELS = {"none": "None", "nll": "Log loss", "brier": "Brier", "classwise": "Class-wise", "human": "Votes"}
METRIC_LABELS = {"nll": "Log loss", "ece": "ECE", "classwise_ece": "Class-wise ECE", "tace": "TACE"}
BASELINE_LABELS = {"iid": "i.i.d.", "random": "Random order"}
GAIN_HEADER = "Gain [95% CI]"


def build_tables(study: Study) -> list[Table]:
    """Return the tables for which `study` has data."""
    return [
        *_build_correlation_tables(study),
        *_build_reliability_table(study),
        *_build_calibration_table(study),
        *_build_verdict_table(study),
        *_build_subset_table(study),
    ]


def _build_correlation_tables(study: Study) -> Iterator[Table]:
    if not (pairs := read_rows(study.paths.correlations)):
        return
    names, matrix = build_correlation_matrix(pairs)
    labels = get_score_labels(names, study.settings["ensembles"])
    records = [{**pair, "label_a": labels[pair["score_a"]], "label_b": labels[pair["score_b"]]} for pair in pairs]
    column_indices, row_labels = range(len(names) - 1), list(labels.values())
    yield Table(
        "correlations",
        "Spearman rank correlations between the scores, signed so that 1 means the same order from easy to hard.",
        records,
        _format_lower_triangle(matrix, row_labels, tuple(column_indices)),
        [
            _format_lower_triangle(matrix, row_labels, block)
            for block in batched(column_indices, MAX_MATRIX_COLUMNS, strict=False)
        ],
    )
    yield _build_agreement_table(pairs, labels)


def _format_lower_triangle(matrix: np.ndarray, labels: list[str], columns: tuple[int, ...]) -> Grid:
    """Return the `columns` of `matrix` below its diagonal. A column's header is the number of its score's row."""
    rows: list[list[str] | str] = []
    for row in range(columns[0], len(labels)):
        values = [None if np.isnan(value) else value for value in matrix[row]]
        cells = [format_decimal(values[column]) if column < row else "" for column in columns]
        rows.append([str(row + 1), labels[row], *cells])
    return Grid(["", "Score", *(str(column + 1) for column in columns)], "rl" + "r" * len(columns), rows)


def _build_agreement_table(pairs: list[Row], labels: dict[str, str]) -> Table:
    references = [name for name in (DIFFICULTY.name, HUMAN_SCORE) if name in labels]
    pair_by_names = {frozenset((pair["score_a"], pair["score_b"])): pair for pair in pairs}
    records: list[Row] = []
    rows: list[list[str] | str] = []
    for name, label in labels.items():
        cells = []
        for reference in references:
            pair = pair_by_names.get(frozenset((name, reference)))
            if pair:
                statistics = {key: pair[key] for key in ("spearman", "low", "high", "n")}
                records.append({"score": name, "label": label, "reference": reference, **statistics})
            cells.append(_format_interval(pair, "spearman", format_decimal) if pair else "")
        if any(cells):
            rows.append([label, *cells])
    headers = ["Score", *(labels[name] for name in references)]
    caption = "Each score's Spearman correlation with the column's score, and its 95% bootstrap interval over examples."
    return Table("agreement", caption, records, Grid(headers, "l" + "r" * len(references), rows))


def _build_reliability_table(study: Study) -> Iterator[Table]:
    if not (statistics := read_rows(study.paths.reliability)):
        return
    labels = get_score_labels([*study.scores, *(row["score"] for row in statistics)], study.settings["ensembles"])
    rows: list[list[str] | str] = [
        [
            labels[row["score"]],
            f"{row['count']:,} {'annotators' if row['observers'] == 'voters' else row['observers']}",
            format_decimal(row["split_half"]),
            format_decimal(row["reliability"]),
            format_integer(row["needed_for_0.9"]),
        ]
        for row in statistics
    ]
    yield Table(
        "reliability",
        "Split-half rank correlation of each score, the reliability that it predicts for the full number of members or "
        "annotators, and the number needed for a reliability of 0.9.",
        [{**row, "label": labels[row["score"]]} for row in statistics],
        Grid(["Score", "Mean of", "Split-half", "Reliability", "Needed"], "lrrrr", rows),
    )


def _build_calibration_table(study: Study) -> Iterator[Table]:
    if not (records := read_rows(study.paths.calibration)):
        return
    rows: list[list[str] | str] = []
    for ensemble, ensemble_rows in group_rows(records, "ensemble").items():
        rows.append(ensemble or "Annotators")
        rows += (
            [
                METHOD_LABELS[row["method"]],
                format_decimal(row["temperature"]),
                format_percent(row["accuracy"]),
                *(format_decimal(row[metric], 3) for metric in METRIC_LABELS),
            ]
            for row in ensemble_rows
        )
    headers = ["Scaling", "Temperature", "Accuracy", *METRIC_LABELS.values()]
    caption = "Calibration of each ensemble's held-out predictions, by the objective of its temperature scaling."
    yield Table("calibration", caption, records, Grid(headers, "l" + "r" * (len(headers) - 1), rows))


def _build_verdict_table(study: Study) -> Iterator[Table]:
    if not study.runs or not (contrasts := read_rows(study.paths.verdict)):
        return
    arm_names = format_arm_names(replace_score_columns(contrasts, study.settings["ensembles"]))
    rows: list[list[str] | str] = []
    for (curriculum, model, step_count), condition_rows in group_rows(
        contrasts, "curriculum", "model", "steps"
    ).items():
        seeds = format_count(condition_rows[0]["seeds"], "seed")
        rows.append(f"{curriculum}: {model}, {step_count:,} steps, {seeds}")
        arms = group_rows(condition_rows, "arm")
        headings = {arm: _describe_arm(arm_names[arm], arm_rows[0]) for arm, arm_rows in arms.items()}
        heading_counts = Counter(headings.values())
        for arm, arm_rows in arms.items():
            rows.append(headings[arm] if heading_counts[headings[arm]] == 1 else f"{headings[arm]}, arm {arm}")
            rows += map(_format_contrast, arm_rows)
    yield Table(
        "verdict",
        "Mean test accuracy of each curriculum and its baselines. Gains are in percentage points, with intervals over "
        "seeds. The p-values and verdicts have Holm's correction.",
        [{**row, "label": arm_names[row["arm"]]} for row in contrasts],
        Grid(["Against", "Accuracy", "Baseline", GAIN_HEADER, "p", "Verdict"], "lrrrrl", rows),
    )


def _describe_arm(name: str, row: Row) -> str:
    settings = [row["pacing"], *(f"{key} = {row[key]:g}" for key in "ab" if row[key] is not None)]
    return f"{name} ({', '.join(filter(None, settings))})" if any(settings) else name


def _format_contrast(row: Row) -> list[str]:
    is_tiny = row["p_holm"] is not None and row["p_holm"] < 0.001
    return [
        BASELINE_LABELS[row["against"]],
        format_percent(row["test_accuracy"]),
        format_percent(row["rival_accuracy"]),
        _format_interval(row, "gain", format_points),
        "<0.001" if is_tiny else format_decimal(row["p_holm"], 3),
        row["verdict"],
    ]


def _build_subset_table(study: Study) -> Iterator[Table]:
    records: list[Row] = []
    rows: list[list[str] | str] = []
    for series in read_subset_series(study.paths) if study.runs else []:
        name = SubsetSeries(replace_score_columns(series.rows, study.settings["ensembles"])).name
        full_accuracy, margin = format_percent(series.rows[0]["all_accuracy"]), series.rows[0]["margin"]
        records += ({**row, "label": name} for row in series.rows)
        rows.append(f"{series.condition}, full dataset {full_accuracy}, margin {margin:.1%}")
        rows.append(f"chosen by {name}")
        rows += (
            [
                f"{100 * row['keep']:g}%",
                format_integer(row["examples"]),
                format_percent(row["test_accuracy"]),
                format_percent(row["random_accuracy"]),
                _format_interval(row, "gain", format_points),
                row["verdict"],
            ]
            for row in series.rows
        )
    if records:
        yield Table(
            "subsets",
            "Mean test accuracy of each subset, and of a random one of its size. The gain over the full dataset and "
            "the margin of the non-inferiority test are in percentage points.",
            records,
            Grid(["Kept", "Examples", "Accuracy", "Random", GAIN_HEADER, "Verdict"], "rrrrrl", rows),
        )


def _format_interval(row: Row, key: str, format_value: Callable[[float | None], str]) -> str:
    """Return `row[key]`, followed by its bounds `low` and `high` if it has them."""
    if row[key] is None:
        return MISSING_VALUE
    bounds = "" if row["low"] is None else f" [{format_value(row['low'])}, {format_value(row['high'])}]"
    return format_value(row[key]) + bounds
