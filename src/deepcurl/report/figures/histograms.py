"""The distribution of every score."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import Affine2D, Transform

from deepcurl.report.labels import get_score_labels
from deepcurl.report.plotting import BLUE, GRAY, ORANGE, SMALL_FONT_SIZE, TEXT_WIDTH, Plot, add_axes, wrap_label
from deepcurl.report.study import Study

COLUMN_COUNT = 4
BIN_COUNT = 30
GAP_BIN_COUNT = 4  # empty bins between two histograms of a row
STRIDE = BIN_COUNT + GAP_BIN_COUNT
ROW_WIDTH = COLUMN_COUNT * STRIDE
ROW_HEIGHT, BAR_HEIGHT, BAR_BOTTOM, MARGIN = 0.95, 0.42, 0.17, 0.05  # inches
MAX_LABEL_LENGTH = 28
COLOR_BY_DIRECTION = {"hard": ORANGE, "easy": BLUE, "neither": GRAY}


def plot_histograms(study: Study) -> Iterator[Plot]:
    labels = get_score_labels(study.scores, study.settings["ensembles"])
    row_count = math.ceil(len(labels) / COLUMN_COUNT)
    height = row_count * ROW_HEIGHT
    figure = Figure(figsize=(TEXT_WIDTH, height))
    axes = add_axes(figure, MARGIN, 0, TEXT_WIDTH - MARGIN, height)
    axes.set_axis_off()
    axes.set(xticks=[], yticks=[])  # seaborn would create the hidden ticks
    row_transforms = [
        Affine2D().scale(1, BAR_HEIGHT).translate(-row * ROW_WIDTH, height - (row + 1) * ROW_HEIGHT + BAR_BOTTOM)
        + axes.transData
        for row in range(row_count)
    ]
    _draw_histograms(axes, row_transforms, study, labels)
    axes.set(xlim=(0, ROW_WIDTH), ylim=(0, height))
    yield Plot(
        "histograms",
        "Score distributions",
        "Higher is harder in the orange scores and easier in the blue ones; gray ones are not monotonic in difficulty. "
        "Heights are the square roots of the counts, so that the few hard images stay visible.",
        figure,
    )


def _draw_histograms(axes: Axes, row_transforms: Sequence[Transform], study: Study, labels: dict[str, str]) -> None:
    """Draw the histograms of the scores in `labels` as one strip, whose units are a bin and a full bar.

    Each of `row_transforms` moves one row's part of the strip into `axes`, which clip the rest. One `sns.histplot` call
    thus serves all scores; separate axes and calls for 30 scores take over a second.
    """
    bins: list[int] = []
    heights, directions = [], []
    for index, (name, label) in enumerate(labels.items()):
        start, direction, transform = index * STRIDE, study.scores[name]["high"], row_transforms[index // COLUMN_COUNT]
        draw_text = partial(axes.text, transform=transform, size=SMALL_FONT_SIZE)
        draw_text(start, 1.12, wrap_label(label, MAX_LABEL_LENGTH))
        values = study.read_column(name).astype(np.float64)
        values = values[np.isfinite(values)]
        if not len(values) or values.min() == values.max():
            draw_text(start, 0.4, f"always {values[0]:.3g}" if len(values) else "no values", color=GRAY)
            continue
        counts, _ = np.histogram((values - values.min()) / np.ptp(values), BIN_COUNT)
        bins += range(start, start + BIN_COUNT)
        heights += np.sqrt(counts / counts.max()).tolist()
        directions += [direction] * BIN_COUNT
        color = COLOR_BY_DIRECTION[direction]
        axes.add_line(Line2D([start, start + BIN_COUNT], [0, 0], color=color, linewidth=0.8, transform=transform))
        for x, value, alignment in ((start, values.min(), "left"), (start + BIN_COUNT, values.max(), "right")):
            draw_text(x, -0.28, f"{value:z.3g}", ha=alignment, color=GRAY)
    if not bins:
        return
    style = {"palette": COLOR_BY_DIRECTION, "element": "step", "alpha": 0.75, "linewidth": 0, "legend": False}
    sns.histplot(x=bins, weights=heights, hue=directions, binwidth=1, binrange=(0, bins[-1] + 1), ax=axes, **style)
    for strip in list(axes.collections):  # one for each direction
        strip.remove()
        for transform in row_transforms:
            row = PathCollection(strip.get_paths(), facecolors=strip.get_facecolor(), edgecolors="none")
            row.set_transform(transform)
            axes.add_collection(row, autolim=False)
