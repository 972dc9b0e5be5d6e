"""Prediction depth in the first ensemble: held-out against training depth, and the k-NN probes by layer."""

from collections.abc import Iterator

import numpy as np
import seaborn as sns
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from deepcurl.report.formatting import format_count
from deepcurl.report.labels import get_score_label
from deepcurl.report.plotting import (
    DARK_GRAY,
    GRAY,
    ORANGE,
    PALETTE,
    SMALL_FONT_SIZE,
    TEXT_WIDTH,
    Plot,
    add_axes,
    add_bottom_legend,
    create_panels,
    draw_diagonal,
    draw_line,
    shorten_text,
)
from deepcurl.report.study import Study
from deepcurl.report.tables import group_rows
from deepcurl.report.thumbnails import tile_images
from deepcurl.scores.formulas import DEPTH_GROUPS
from deepcurl.utils.parquet import Row, read_rows

TRAINING_DEPTH, HELD_OUT_DEPTH = "prediction_depth_train", "prediction_depth_val"
GROUP_COLORS = {"all": DARK_GRAY, **{group: PALETTE[i] for group, i in zip(DEPTH_GROUPS, (2, 1, 0, 4), strict=True)}}
IMAGES_PER_GROUP = 3
IMAGE_INCHES = 0.55
AXIS_LABELS = {"depth": "Layer (0 is the input)", "accuracy": "Accuracy", "confidence": "Confidence in the label"}
PROFILE_PANELS = [("depth", "accuracy"), ("depth", "confidence"), ("confidence", "accuracy")]  # x and y columns


def _read_layer_profiles(study: Study) -> list[Row]:
    """Return the first ensemble's rows of `layers.parquet`: one for each depth group and layer."""
    first_ensemble_rows, *_ = group_rows(read_rows(study.paths.layers), "ensemble").values()
    return first_ensemble_rows


def _draw_examples(figure: Figure, study: Study, rows: np.ndarray, left: float, bottom: float) -> None:
    """Draw the images and labels of `rows` side by side, at a position in inches."""
    axes = add_axes(figure, left, bottom, IMAGES_PER_GROUP * IMAGE_INCHES, IMAGE_INCHES)
    axes.set_axis_off()
    if len(rows):
        images = tile_images(study.dataset.images[rows], len(rows), 1)
        axes.imshow(images.convert("RGB"), extent=(0, len(rows), 0, 1), interpolation="none")
    axes.set(xlim=(0, IMAGES_PER_GROUP), ylim=(0, 1))
    for index, row in enumerate(rows):
        axes.axvline(index, color="white", linewidth=2)
        axes.text(
            index + 0.5, -0.24, shorten_text(study.classes[study.labels[row]], 9), ha="center", size=SMALL_FONT_SIZE
        )


def _draw_depth_histogram(figure: Figure, train_depths: np.ndarray, val_depths: np.ndarray, max_depth: int) -> None:
    axes = add_axes(figure, 2.3, 0.42, 2.25, 2.25, label_offsets=(0.25, 0.3))
    axes.set(xlabel=get_score_label(TRAINING_DEPTH, []), ylabel=get_score_label(HELD_OUT_DEPTH, []))
    edges = np.arange(max_depth + 2) - 0.5
    counts, _, _ = np.histogram2d(train_depths, val_depths, [edges, edges])
    min_count = min(counts[counts > 0].min() / 2, counts.max() / 10)  # a log scale needs a decade to have a tick
    x, y = np.nonzero(counts)
    scale = {"cmap": "Blues", "norm": LogNorm(min_count, counts.max()), "vmin": None, "vmax": None}
    sns.histplot(x=x, y=y, weights=counts[x, y], bins=[edges, edges], ax=axes, **scale)
    colorbar_axes = add_axes(figure, 2.9, 2.77, 1.5, 0.07)
    figure.colorbar(axes.collections[0], colorbar_axes, location="top", format="{x:,g}")
    colorbar_axes.xaxis.set_minor_locator(NullLocator())
    colorbar_axes.text(-0.05, 0, "Count", ha="right", color=GRAY, transform=colorbar_axes.transAxes)
    for draw_divider in (axes.axhline, axes.axvline):
        draw_divider(max_depth / 2, color=ORANGE, linewidth=0.9, linestyle="--")
    axes.set(xlim=edges[[0, -1]], ylim=edges[[0, -1]])
    axes.locator_params(integer=True, nbins=8)


def plot_depth_plane(study: Study) -> Iterator[Plot]:
    if HELD_OUT_DEPTH not in study.scores:
        return
    train_depths, val_depths = study.read_column(TRAINING_DEPTH), study.read_column(HELD_OUT_DEPTH)
    has_both_depths = np.isfinite(train_depths + val_depths)
    if not has_both_depths.any():
        return
    max_depth = sum(row["group"] == "all" for row in _read_layer_profiles(study)) - 1
    figure = Figure(figsize=(TEXT_WIDTH, 3.15))
    _draw_depth_histogram(figure, train_depths[has_both_depths], val_depths[has_both_depths], max_depth)
    depth_groups = study.read_column("depth_group")
    for index, group in enumerate(DEPTH_GROUPS):
        is_deep_train, is_deep_val = divmod(index, 2)
        rows = np.flatnonzero(depth_groups == group)
        distances = np.hypot(train_depths[rows] - is_deep_train * max_depth, val_depths[rows] - is_deep_val * max_depth)
        tie_breaker = -study.difficulty[rows] if index else study.difficulty[rows]  # group 0 is the easy one
        left, bottom = (4.75 if is_deep_train else 0.05), (1.85 if is_deep_val else 0.65)
        _draw_examples(figure, study, rows[np.lexsort((tie_breaker, distances))[:IMAGES_PER_GROUP]], left, bottom)
        title = f"{group.capitalize()}\n{format_count(len(rows), study.item_name)}"
        figure.text(
            left, bottom + IMAGE_INCHES + 0.06, title, color=GROUP_COLORS[group], transform=figure.dpi_scale_trans
        )
    yield Plot(
        "depth_plane",
        "Prediction depth groups",
        "An image's prediction depth is the layer from which the k-NN probes' prediction no longer changes. It is "
        "measured in members that trained on the image and in members that held it out. Beside each corner are the "
        "images nearest to it, with their labels.",
        figure,
    )


def plot_layer_profiles(study: Study) -> Iterator[Plot]:
    if HELD_OUT_DEPTH not in study.scores:
        return
    figure, panels = create_panels(len(PROFILE_PANELS), len(PROFILE_PANELS), "", "", legend_row_count=2)
    rows = _read_layer_profiles(study)
    groups = [row["group"].capitalize() for row in rows]
    palette = {group.capitalize(): color for group, color in GROUP_COLORS.items()}
    for axes, (x_column, y_column) in zip(panels, PROFILE_PANELS, strict=True):
        axes.set(xlabel=AXIS_LABELS[x_column], ylabel=AXIS_LABELS[y_column], ylim=(-0.03, 1.03))
        axes.locator_params("x", integer=x_column == "depth")
        x, y = ([row[column] for row in rows] for column in (x_column, y_column))
        draw_line(axes, x, y, hue=groups, palette=palette, marker="o", markersize=2.5, legend=axes is panels[0])
    draw_diagonal(panels[-1])
    add_bottom_legend(panels[0], column_count=3)
    yield Plot(
        "layers",
        "k-NN probes by layer",
        "At each layer, an image's nearest training images vote on its class. Accuracy is how often the label wins, "
        "and confidence is its fraction of the votes, on the held-out images of each depth group.",
        figure,
    )
