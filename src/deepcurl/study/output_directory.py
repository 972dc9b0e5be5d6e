"""Choose and validate the output directory of `deepcurl score`."""

import os
from contextlib import suppress
from itertools import chain, count
from pathlib import Path

from deepcurl.data.sources.built_in import BUILT_IN_DATASETS, IN_MEMORY
from deepcurl.data.sources.directory_tree import scan_directory
from deepcurl.errors import DeepCurlError
from deepcurl.paths import StudyPaths
from deepcurl.utils.files import read_json, write_json
from deepcurl.utils.parquet import read_metadata

RESULTS_DIRECTORY = Path("results")


def record_study_source(paths: StudyPaths, source: str) -> None:
    """Record that the study directory belongs to `source`, so that no other source gets it as its default."""
    write_json(paths.owner, _resolve_source(source))


def _resolve_source(source: str) -> str:
    return source if source in (*BUILT_IN_DATASETS, IN_MEMORY) else str(Path(source).expanduser().resolve())


def _read_study_source(directory: Path) -> str | None:
    """Return the resolved source whose results are in `directory`, or None if there are none."""
    paths = StudyPaths(directory)
    with suppress(OSError, DeepCurlError):
        return str(read_json(paths.owner))
    with suppress(OSError, DeepCurlError):
        return _resolve_source(read_metadata(paths.scores)["settings"]["data"])
    return None


def get_default_output_directory(source: str) -> Path:
    """Return the default directory that already holds the results of `source`, or else the first unused one.

    For `parent/name.ext`, the candidates are `results/name`, `results/parent_name`, `results/name_2` and so on.
    """
    path = Path(_resolve_source(source))
    name = path.name.partition(".")[0] or "study"
    qualified_name = f"{path.parent.name}_{name}"
    for directory in sorted(RESULTS_DIRECTORY.iterdir()) if RESULTS_DIRECTORY.is_dir() else []:
        is_candidate = directory.name in (name, qualified_name) or directory.name.removeprefix(f"{name}_").isdigit()
        if is_candidate and _read_study_source(directory) == str(path):
            return directory
    preferred_names = [name, qualified_name] if path.parent.name else [name]
    numbered_names = (f"{name}_{number}" for number in count(2))
    candidates = (RESULTS_DIRECTORY / candidate for candidate in chain(preferred_names, numbered_names))
    return next(directory for directory in candidates if _read_study_source(directory) is None)


def validate_output_directory(output_directory: Path, source: str) -> None:
    """Raise DeepCurlError if `output_directory` is the directory `source`, or a subdirectory that contains images."""
    directory, root = output_directory.expanduser().resolve(), Path(_resolve_source(source))
    if directory == root:
        raise DeepCurlError(f"{output_directory} is the image directory itself: choose another output directory")
    # The unresolved paths are compared too, since a class directory may be a symlink that leads out of `root`.
    unresolved_root = os.path.abspath(source)  # noqa: PTH100
    is_inside = directory.is_relative_to(root) or output_directory.expanduser().absolute().is_relative_to(
        unresolved_root
    )
    if root.is_dir() and is_inside and directory.is_dir() and scan_directory(directory).images:
        raise DeepCurlError(f"{output_directory} contains images of the data: choose another output directory")
