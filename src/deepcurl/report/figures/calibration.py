"""Reliability diagrams: accuracy against confidence."""

from collections.abc import Iterator

import numpy as np
import seaborn as sns

from deepcurl.report.plotting import (
    BLUE,
    ORANGE,
    Plot,
    add_bottom_legend,
    create_panels,
    draw_diagonal,
    draw_line,
    shorten_text,
)
from deepcurl.report.study import Study
from deepcurl.report.tables import group_rows
from deepcurl.utils.parquet import read_rows


def plot_reliability_diagrams(study: Study) -> Iterator[Plot]:
    """Draw a panel for each ensemble, and one for the annotators, whose rows have no `ensemble`."""
    bins = group_rows((row for row in read_rows(study.paths.calibration_bins) if row["examples"]), "ensemble", "method")
    ece = {(row["ensemble"], row["method"]): row["ece"] for row in read_rows(study.paths.calibration)}
    ensembles = list(dict.fromkeys(ensemble for ensemble, _ in bins))
    figure, panels = create_panels(len(ensembles), 3, "Confidence", "Accuracy", legend_row_count=2)
    for axes, ensemble in zip(panels, ensembles, strict=True):
        curves = [("human", "Votes", BLUE)]
        if ensemble:
            method = study.settings["ensembles"][ensemble]["calibration"]
            curves = [("none", "Unscaled", ORANGE), ("nll" if method == "none" else method, "Scaled", BLUE)]
        draw_diagonal(axes)
        for method, name, color in curves:
            confidence, accuracy, counts = (
                np.array([row[key] for row in bins[ensemble, method]]) for key in ("confidence", "accuracy", "examples")
            )
            label = f"{name}: ECE {ece[ensemble, method]:.3f}"
            draw_line(axes, confidence, accuracy, color=color, linewidth=1, label=label)
            areas = 3 + 40 * np.sqrt(counts / counts.sum())
            sns.scatterplot(x=confidence, y=accuracy, s=areas, color=color, linewidth=0, legend=False, ax=axes)
        axes.set_title(shorten_text(ensemble or "Annotators", 24))
        add_bottom_legend(axes)
    yield Plot(
        "reliability_diagrams",
        "Reliability diagrams",
        "Held-out predictions, binned by confidence, before and after temperature scaling. Points on the diagonal are "
        "calibrated, and those below it overconfident. Larger points have more images; ECE is the mean distance from "
        "the diagonal.",
        figure,
    )
