"""The shared figure style, layout and seaborn helpers.

Figures have their printed size: at most `TEXT_WIDTH` inches wide, with text that is legible at that width.
"""

import math
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import seaborn as sns
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from numpy.typing import ArrayLike

from deepcurl.report.fonts import list_font_families

DARK_GRAY, GRAY, LIGHT_GRAY, BLUE, ORANGE = "#1f2933", "#66727f", "#e3e6e9", "#2f6690", "#c2562d"
PALETTE = [BLUE, ORANGE, "#3f8f6b", "#d9a520", "#7d5ba6", "#4fb0c6", "#d46a9b", "#8a6240", "#9aae3a", "#3a3f58"]
DPI = 200
TEXT_WIDTH = 6.5
FONT_SIZE, SMALL_FONT_SIZE = 8, 7
PANEL_LEFT, PANEL_RIGHT, PANEL_BOTTOM, PANEL_TOP = 0.6, 0.12, 0.44, 0.28  # margins in inches
LEGEND_ROW_HEIGHT = 0.16
RC_PARAMS: dict[str, Any] = {
    "text.parse_math": False,  # a class may be named $x$
    "figure.dpi": DPI,
    "text.hinting": "no_hinting",
    "pdf.fonttype": 42,  # TrueType; many publishers reject the default, Type 3
    "ps.fonttype": 42,  # Matplotlib splits a PDF's fonts by this setting
    "font.size": FONT_SIZE,
    "axes.titlesize": FONT_SIZE,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,  # automatic placement would measure every tick label
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.linewidth": 1.5,
    "lines.markersize": 3.5,
    **dict.fromkeys(("text.color", "axes.labelcolor"), DARK_GRAY),
    **dict.fromkeys(("axes.edgecolor", "xtick.color", "ytick.color"), GRAY),
}


class Plot(NamedTuple):
    file_stem: str
    title: str
    caption: str
    figure: Figure


@contextmanager
def use_figure_style() -> Iterator[None]:
    """Override the user's matplotlibrc within the context, and suppress warnings about glyphs that no font has."""
    # `sns.set_theme` would change the global style of the calling program.
    rc_params = {**sns.axes_style("ticks"), **RC_PARAMS, "font.family": list_font_families()}
    with style.context(["default", rc_params]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def shorten_text(text: str, max_length: int) -> str:
    """Return `text` on one line within `max_length`. Its middle is elided, since long names differ at their ends."""
    text = " ".join(text.split())
    return text if len(text) <= max_length else f"{text[: (max_length - 1) // 2]}…{text[-(max_length // 2) :]}"


def wrap_label(label: str, max_length: int) -> str:
    """Return `label` on at most two lines of `max_length`, broken after an ensemble's name if it has one."""
    if len(label) <= max_length:
        return shorten_text(label, max_length)
    ensemble, separator, score = label.partition(": ")
    first, *rest = [f"{ensemble}:", score] if separator else textwrap.wrap(label, max_length) or [""]
    return "\n".join(shorten_text(line, max_length) for line in (first, " ".join(rest)))


def measure_text_width(texts: Iterable[str], font_size: float) -> float:
    """Return the width in inches of the widest of `texts`."""
    font = FontProperties(size=font_size)
    return max(text_to_path.get_text_width_height_descent(text, font, ismath=False)[0] for text in texts) / 72


def add_axes(
    figure: Figure,
    left: float,
    bottom: float,
    width: float,
    height: float,
    label_offsets: tuple[float, float] = (0.25, 0.45),
) -> Axes:
    """Add axes at a position in inches, with the x and y labels `label_offsets` inches outside them.

    A layout engine would double the drawing time, and automatic label positions measure every tick in every draw.
    """
    figure_width, figure_height = figure.get_size_inches()
    axes = figure.add_axes((left / figure_width, bottom / figure_height, width / figure_width, height / figure_height))
    axes.xaxis.set_label_coords(0.5, -label_offsets[0] / height)
    axes.yaxis.set_label_coords(-label_offsets[1] / width, 0.5)
    return axes


def create_panels(
    panel_count: int,
    max_columns: int,
    x_label: str,
    y_label: str,
    size: tuple[float, float] | None = None,
    legend_row_count: int = 0,
    title_line_count: int = 1,
) -> tuple[Figure, list[Axes]]:
    """Return a figure and its grid of axes, each with space for a title above it and a legend below it.

    Each is `size` inches, or by default a square such that `max_columns` of them fill `TEXT_WIDTH`.
    """
    width, height = size or (TEXT_WIDTH / max_columns - PANEL_LEFT - PANEL_RIGHT,) * 2
    column_count = min(max_columns, panel_count)
    row_count = math.ceil(panel_count / column_count)
    bottom = PANEL_BOTTOM + legend_row_count * LEGEND_ROW_HEIGHT
    cell_width = PANEL_LEFT + width + PANEL_RIGHT
    cell_height = bottom + height + PANEL_TOP + (title_line_count - 1) * LEGEND_ROW_HEIGHT
    figure = Figure(figsize=(column_count * cell_width, row_count * cell_height))
    panels = []
    for index in range(panel_count):
        row, column = divmod(index, column_count)
        position = column * cell_width + PANEL_LEFT, (row_count - 1 - row) * cell_height + bottom
        axes = add_axes(figure, *position, width, height)
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.locator_params(nbins=5)
        panels.append(axes)
    return figure, panels


def add_bottom_legend(axes: Axes, column_count: int = 1) -> None:
    """Add a legend in the rows that `create_panels` has reserved under `axes`."""
    height = axes.get_position().height * axes.figure.bbox.height / axes.figure.dpi
    anchor = 0, -PANEL_BOTTOM / height
    axes.legend(
        loc="upper left", bbox_to_anchor=anchor, ncols=column_count, borderaxespad=0, borderpad=0, labelspacing=0.3
    )


def draw_diagonal(axes: Axes) -> None:
    axes.plot([0, 1], [0, 1], "--", color=GRAY, linewidth=0.7)


def draw_line(axes: Axes, x: ArrayLike, y: ArrayLike, **options: Any) -> None:
    """Draw the points in order with `sns.lineplot`. By default it neither aggregates nor bootstraps, which is slow."""
    defaults = {"estimator": None, "errorbar": None, "sort": False, "legend": False, "markeredgecolor": "auto"}
    sns.lineplot(x=np.asarray(x, float), y=np.asarray(y, float), ax=axes, **defaults | options)


def draw_matrix(
    axes: Axes,
    matrix: np.ndarray,
    x_labels: Sequence[str],
    y_labels: Sequence[str],
    annotations: np.ndarray | None = None,
    **options: Any,
) -> None:
    """Draw `matrix` with `sns.heatmap`, with the strings `annotations` in its cells. A color bar needs `cbar_ax`.

    Seaborn would measure every tick label to test for overlaps, so the ticks are set here. It would also draw the
    entire figure, but skips that as long as the figure has no canvas, which is attached when it is encoded.
    """
    options |= {"annot": annotations, "fmt": "", "annot_kws": {"size": SMALL_FONT_SIZE}, "cbar": "cbar_ax" in options}
    sns.heatmap(matrix, xticklabels=False, yticklabels=False, linewidths=0.2, ax=axes, **options)
    axes.set_xticks(np.arange(len(x_labels)) + 0.5, x_labels, rotation=90)
    axes.set_yticks(np.arange(len(y_labels)) + 0.5, y_labels)
    axes.tick_params(length=0, labelcolor=DARK_GRAY)
