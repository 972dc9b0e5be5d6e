"""A grid of captioned images, for notebooks."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from deepcurl.analysis.rendering import render_template
from deepcurl.errors import DeepCurlError, build_unknown_name_error


@dataclass(frozen=True, eq=False, repr=False)
class ImageGrid:
    ids: list[Any]
    images: np.ndarray  # (len(ids), S, S, C) uint8, as the models received them
    captions: list[list[str]]  # the lines under each image
    selected_count: int  # before the limit was applied

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"ImageGrid({len(self):,} of {self.selected_count:,} selected images)"

    def _repr_html_(self) -> str:
        return render_template("image_grid.html", grid=self)


def build_image_grid(
    images: np.ndarray, rows: np.ndarray, table: pd.DataFrame, columns: list[str], limit: int
) -> ImageGrid:
    """Return the first `limit` of `images[rows]`. `table` has a row for each of `rows`, with `id` and `columns`."""
    if isinstance(limit, bool) or not isinstance(limit, int | np.integer) or limit < 1:
        raise DeepCurlError(f"`limit` must be a positive integer, not {limit!r}")
    for name in columns:
        if name not in table:
            raise build_unknown_name_error("column", name, table.columns)
    table = table.head(limit)
    ids = table["id"].tolist()
    captions = [[str(example_id)] for example_id in ids]
    for name in columns:
        for caption, value, is_missing in zip(captions, table[name].tolist(), table[name].isna(), strict=True):
            if not is_missing:
                caption.append(f"{name}: {_format_value(value)}")
    return ImageGrid(ids, np.asarray(images[rows[:limit]]), captions, len(rows))


def _format_value(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return str(int(value)) if value.is_integer() else f"{value:.3g}"  # pandas reads integers with nulls as floats
