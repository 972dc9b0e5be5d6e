"""Resolve the ways in which a user names rows of `scores.parquet`."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from deepcurl.errors import DeepCurlError


def resolve_rows(selection: Any, ids: pd.Series) -> np.ndarray:
    """Return the row indices that `selection` names, in its order. `ids` is the study's `id` column.

    `selection` is a DataFrame or a single row with `id`, a boolean mask, a slice, the index of some rows of the scores,
    or one or more ids.
    """
    if isinstance(selection, slice):
        return np.arange(len(ids))[selection]
    if isinstance(selection, pd.DataFrame):
        selection = selection["id"] if "id" in selection else selection.index
    elif isinstance(selection, pd.Series) and not pd.api.types.is_numeric_dtype(selection.index):
        selection = selection.get("id", selection)  # a single row, as from `scores.iloc[0]`
    if isinstance(selection, pd.Index) and selection.name != "id" and selection.dtype.kind in "iu":
        return _find_positions(selection, ids.index, "row index")
    if hasattr(selection, "tolist") and not isinstance(selection, pd.Series):  # an array or a tensor
        selection = selection.tolist()
    if isinstance(selection, str) or not isinstance(selection, Iterable):
        selection = [selection]
    values = selection if isinstance(selection, pd.Series) else pd.Series(list(selection), dtype=object)
    if pd.api.types.infer_dtype(values) != "boolean":
        return _find_positions(pd.Index(values.map(str)), pd.Index(ids.map(str)), "id")
    if not isinstance(selection, pd.Series) and len(values) != len(ids):
        raise DeepCurlError(f"the mask has {len(values):,} values, but the study has {len(ids):,} rows")
    # The index of a Series names its rows, even after sorting or filtering.
    return resolve_rows(values.index[values.isin([True])], ids)


def _find_positions(keys: pd.Index, valid_keys: pd.Index, category: str) -> np.ndarray:
    positions = np.asarray(valid_keys.get_indexer(keys))
    if len(unknown_keys := keys[positions < 0].tolist()):
        raise DeepCurlError(
            f"the study has no {category} {unknown_keys[0]!r:.200}; its first is {valid_keys[:1].tolist()[0]!r}"
        )
    return positions
