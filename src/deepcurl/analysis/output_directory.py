"""Validate the directory that a comparison or a prediction is written to."""

import os
from pathlib import Path

from deepcurl.errors import DeepCurlError
from deepcurl.paths import SIGNATURE, ComparisonPaths, PredictionPaths
from deepcurl.utils.files import has_signature
from deepcurl.utils.parquet import has_metadata


def open_output_directory[Paths: (ComparisonPaths, PredictionPaths)](
    directory: object, paths_class: type[Paths]
) -> Paths:
    """Return the files of `paths_class` in `directory`. Raise DeepCurlError if one exists and is the user's."""
    if not isinstance(directory, str | os.PathLike):
        raise DeepCurlError(f"`out` must be the path of a directory, not a {type(directory).__name__}")
    paths = paths_class(Path(directory).expanduser())
    absolute_path: Path = paths.directory.absolute()
    existing_path = next(path for path in (absolute_path, *absolute_path.parents) if path.exists())
    if not existing_path.is_dir():
        raise DeepCurlError(f"{existing_path} is a file, not a directory for the output")
    for path in filter(Path.exists, paths.files):
        if not path.is_file() or not (has_signature(path, SIGNATURE) if path == paths.page else has_metadata(path)):
            raise DeepCurlError(f"DeepCurl did not write {path} and will not replace it: use another directory")
    return paths
