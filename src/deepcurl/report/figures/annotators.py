"""The scores against the annotators' votes, and the annotators' confusion matrix."""

from collections.abc import Iterator

import numpy as np
import seaborn as sns
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from deepcurl.report.labels import get_score_labels
from deepcurl.report.plotting import (
    BLUE,
    FONT_SIZE,
    ORANGE,
    Plot,
    add_axes,
    create_panels,
    draw_line,
    draw_matrix,
    measure_text_width,
    shorten_text,
    wrap_label,
)
from deepcurl.report.study import HUMAN_SCORE, Study
from deepcurl.report.tables import group_rows
from deepcurl.scores.registry import DIFFICULTY
from deepcurl.utils.hashing import create_rng
from deepcurl.utils.parquet import read_rows

MAX_SCORES = 6
MAX_POINTS = 3000
MAX_LABEL_LENGTH = 27
MAX_BINS = 20
MAX_CLASSES = 20


def plot_scores_against_votes(study: Study) -> Iterator[Plot]:
    names = sorted(study.annotator_correlations, key=lambda name: name != DIFFICULTY.name)[:MAX_SCORES]
    if not names:
        return
    vote_fractions = study.read_column(HUMAN_SCORE)
    labels = get_score_labels(study.scores, study.settings["ensembles"])
    figure, panels = create_panels(len(names), 3, "", labels[HUMAN_SCORE], legend_row_count=1)  # for a wrapped label
    for axes, name in zip(panels, names, strict=True):
        values = study.read_column(name)
        rows = create_rng("scatter").permutation(np.flatnonzero(np.isfinite(values + vote_fractions)))
        sample = rows[:MAX_POINTS]
        style = {"s": 3, "color": BLUE, "alpha": 0.3, "linewidth": 0, "rasterized": True}
        sns.scatterplot(x=values[sample], y=vote_fractions[sample], ax=axes, **style)
        bins = np.array_split(rows[np.argsort(values[rows], kind="stable")], min(MAX_BINS, 1 + len(rows) // 10))
        x, y = ([column[bin_rows].mean() for bin_rows in bins] for column in (values, vote_fractions))
        draw_line(axes, x, y, color=ORANGE)
        title = f"Spearman {study.annotator_correlations[name]['spearman']:.2f}"
        axes.set(title=title, xlabel=wrap_label(labels[name], MAX_LABEL_LENGTH), ylim=(-0.03, 1.03))
    yield Plot(
        "scores_against_people",
        "Scores against annotator votes",
        "The recommended score, and those that correlate best with the votes. Each point is one image, and the line is "
        "the mean in each quantile bin of the score. Correlations are signed so that positive is agreement.",
        figure,
    )


def plot_vote_confusion(study: Study) -> Iterator[Plot]:
    rows_by_label = group_rows(read_rows(study.paths.human_confusion), "label")
    if not rows_by_label:
        return
    error_rates = {
        label: sum(row["share"] for row in rows if row["vote"] != label) for label, rows in rows_by_label.items()
    }
    most_confused = sorted(error_rates, key=error_rates.__getitem__)[-MAX_CLASSES:]
    names = [str(name) for name in sorted(study.dataset.summary["classes"]) if str(name) in most_confused]
    fractions = np.zeros((len(names), len(names)))
    for index, label in enumerate(names):
        for row in rows_by_label[label]:
            if row["vote"] in names:
                fractions[index, names.index(row["vote"])] = row["share"]

    labels = [shorten_text(name, 16) for name in names]
    size, margin = max(1.5, 0.26 * len(names)), measure_text_width(labels, FONT_SIZE) + 0.3
    figure = Figure(figsize=(margin + size + 0.05,) * 2)
    axes = add_axes(figure, margin, margin, size, size, label_offsets=(margin - 0.17,) * 2)
    annotations = np.where(fractions >= 0.001, np.strings.mod("%.1f", 100 * fractions), "")
    draw_matrix(axes, fractions, labels, labels, annotations, cmap="Blues", norm=PowerNorm(0.4, 0, 1))
    axes.set(xlabel="Vote", ylabel="Label")
    caption = "The percentage of the votes that each class received, for the images of each label."
    if len(names) < len(error_rates):
        caption += f" These are the {len(names)} most confused of {len(error_rates):,} classes."
    yield Plot("human_confusion", "Annotator confusion matrix", caption, figure)
