"""The heat map of the Spearman correlations between scores."""

import math
from collections import defaultdict
from collections.abc import Mapping
from itertools import accumulate

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.textpath import TextPath
from matplotlib.transforms import Affine2D

from deepcurl.report.labels import get_score_labels
from deepcurl.report.plotting import (
    DARK_GRAY,
    LIGHT_GRAY,
    SMALL_FONT_SIZE,
    TEXT_WIDTH,
    add_axes,
    draw_matrix,
    measure_text_width,
    shorten_text,
)
from deepcurl.utils.parquet import Row

MAX_ANNOTATED_SCORES = 32
MAX_LABEL_LENGTH = 48
MIN_CELL_SIZE, MIN_ANNOTATED_CELL_SIZE, MAX_CELL_SIZE = 0.11, 0.15, 0.28  # inches
MIN_MARGIN, PADDING = 1.4, 0.1  # inches; the corner between the margins holds the color bar
CELL_WIDTH_IN_EMS = 2.2  # fits "-.99"


def build_correlation_matrix(pairs: list[Row]) -> tuple[list[str], np.ndarray]:
    """Return the score names and the symmetric (S, S) matrix of `pairs`, the rows of `correlations.parquet`.

    The row and the column of a constant or empty score are NaN.
    """
    names = list(dict.fromkeys(pair[key] for pair in pairs for key in ("score_a", "score_b")))
    matrix = np.full((len(names), len(names)), np.nan)
    for pair in pairs:
        if pair["spearman"] is not None:
            a, b = names.index(pair["score_a"]), names.index(pair["score_b"])
            matrix[a, b] = matrix[b, a] = pair["spearman"]
            matrix[a, a] = matrix[b, b] = 1
    return names, matrix


def draw_heat_map(pairs: list[Row], ensembles: Mapping[str, Row]) -> Figure:
    """Draw `pairs`, the rows of `correlations.parquet`, for a study with the settings `ensembles`.

    Up to `MAX_ANNOTATED_SCORES` scores have numbers in their cells. The figure exceeds `TEXT_WIDTH` only if its labels
    or numbers would otherwise overlap.
    """
    names, matrix = build_correlation_matrix(pairs)
    labels = [shorten_text(label, MAX_LABEL_LENGTH) for label in get_score_labels(names, ensembles).values()]
    is_annotated = len(names) <= MAX_ANNOTATED_SCORES
    margin = max(MIN_MARGIN, measure_text_width(labels, SMALL_FONT_SIZE) + PADDING)
    min_cell_size = MIN_ANNOTATED_CELL_SIZE if is_annotated else MIN_CELL_SIZE
    cell_size = float(np.clip((TEXT_WIDTH - margin - PADDING / 2) / len(names), min_cell_size, MAX_CELL_SIZE))
    size = len(names) * cell_size
    figure = Figure(figsize=(margin + size + PADDING / 2,) * 2)
    axes = add_axes(figure, margin, margin, size, size)
    colorbar_axes = add_axes(figure, 2 * PADDING, margin / 2, margin - 4 * PADDING, PADDING)
    draw_matrix(
        axes,
        matrix,
        labels,
        labels,
        vmin=-1,
        vmax=1,
        cmap="RdBu",
        cbar_ax=colorbar_axes,
        cbar_kws={"orientation": "horizontal", "ticks": [-1, 0, 1]},
    )
    colorbar_axes.set_xlabel("Spearman correlation;\npositive is agreement", size=SMALL_FONT_SIZE)
    axes.tick_params(labelsize=SMALL_FONT_SIZE)
    axes.set_facecolor(LIGHT_GRAY)
    _annotate_cells(axes, matrix, np.isnan(matrix) | is_annotated, cell_size)
    return figure


def _annotate_cells(axes: Axes, matrix: np.ndarray, mask: np.ndarray, cell_size: float) -> None:
    """Write the values of the cells in `mask`, which are `cell_size` inches wide, as glyph outlines.

    Seaborn's `annot` creates a text artist for each cell, and 1,000 of those take a second to lay out. With a
    collection for each character and color, each outline is rendered once, as a marker.
    """
    em_size = min(SMALL_FONT_SIZE / 72, cell_size / CELL_WIDTH_IN_EMS)
    offsets_by_glyph = defaultdict(list)
    for (row, column), value in zip(np.argwhere(mask).tolist(), matrix[mask].tolist(), strict=True):
        text = "·" if math.isnan(value) else f"{value:z.2f}".replace("0.", ".").replace("1.00", "1")
        advances = [0.34 if character in ".-·" else 0.636 for character in text]  # DejaVu Sans's, in ems
        for character, x in zip(text, accumulate(advances, initial=-sum(advances) / 2), strict=False):
            offset = column + 0.5 + x * em_size / cell_size, row + 0.5
            offsets_by_glyph[character, "white" if abs(value) > 0.6 else DARK_GRAY].append(offset)
    transform = Affine2D().scale(em_size) + axes.figure.dpi_scale_trans  # a PDF has another resolution
    for (character, color), offsets in offsets_by_glyph.items():
        glyphs = PathCollection(
            [TextPath((0, -0.36), character, size=1)],
            offsets=offsets,
            offset_transform=axes.transData,
            transform=transform,
            facecolors=color,
            edgecolors=color,
            linewidths=0,
        )
        axes.add_collection(glyphs, autolim=False)
