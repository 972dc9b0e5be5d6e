"""Read the score columns of a study's `scores.parquet`."""

from pathlib import Path

import numpy as np

from deepcurl.utils.parquet import read_arrays, read_metadata
from deepcurl.utils.ranking import orient_scores


def read_hardness(path: Path) -> dict[str, np.ndarray]:
    """Return each column of `path` that has a direction, as (N,) float64 oriented so that higher is harder."""
    directions = {
        name: metadata["high"] for name, metadata in read_metadata(path)["columns"].items() if metadata["high"]
    }
    columns = read_arrays(path, list(directions))
    return {name: orient_scores(values, directions[name]) for name, values in columns.items()}
