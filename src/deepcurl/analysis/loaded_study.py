"""`LoadedStudy`, the result of `deepcurl.load_study`."""

import copy
import warnings
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from deepcurl.analysis.row_selection import resolve_rows
from deepcurl.analysis.scored_results import open_score_tables, wrap_missing_file_errors
from deepcurl.data.dataset import load_prepared_dataset
from deepcurl.errors import DeepCurlError
from deepcurl.paths import StudyPaths
from deepcurl.probes.constants import EMBEDDING_LAYER
from deepcurl.report.summary import build_summary, summarize_study
from deepcurl.study.results_directory import open_scored_study
from deepcurl.utils.files import wrap_corruption_errors
from deepcurl.utils.parquet import read_metadata
lazy from deepcurl.analysis.image_grid import ImageGrid, build_image_grid
lazy from deepcurl.analysis.member_features import MemberFeatures
lazy from deepcurl.analysis.rendering import render_template

DEFAULT_CAPTION_COLUMNS = ("label", "suggested_label", "difficulty")


class LoadedStudy:
    """A read-only view of a scored study. In a notebook it displays its summary.

    Attributes:
        directory: The results directory.
        scores: `scores.parquet` as a DataFrame. Every name in `table_names` is such an attribute.
        table_names: The Parquet tables that the study has.
        summary: The content of `summary.json`, computed from the tables.
        settings: The settings that produced the scores.
        classes: The class names, in the order of the `probabilities` table.
    """

    def __init__(self, results: object) -> None:
        self.directory = open_score_tables(results).directory.absolute()  # a notebook may change its directory
        self._paths = StudyPaths(self.directory)
        self._scores_version = _read_file_version(self._paths.scores)
        self.scores = self.read_table("scores")
        self._scores = self.scores.copy(deep=False)  # unaffected if the caller sorts or edits `scores` in place
        self._settings = read_metadata(self._paths.scores)["settings"]
        self.settings = copy.deepcopy(self._settings)
        self.classes = read_metadata(self._paths.probabilities)["classes"]
        if all(path.is_file() for path in self._paths.data.files):
            try:
                open_scored_study(self.directory)
            except DeepCurlError as error:
                warnings.warn(f"the tables may be outdated: {error}", stacklevel=3)

    @property
    def table_names(self) -> list[str]:
        return [name for name, path in _get_table_paths(self._paths).items() if path.is_file()]

    def read_table(self, name: str) -> pd.DataFrame:
        """Read the table `name`, such as "reliability", from disk.

        Args:
            name: One of `table_names`.

        Returns:
            A new DataFrame on every call.
        """
        if name not in self.table_names:
            raise DeepCurlError(f"{self.directory} has no table {name!r}: choose from {', '.join(self.table_names)}")
        self._validate_unchanged()
        path = _get_table_paths(self._paths)[name]
        read_metadata(path)  # rejects a file that DeepCurl did not write
        with wrap_corruption_errors(path):
            table: pd.DataFrame = pd.read_parquet(path)
        return table

    @cached_property
    def summary(self) -> dict[str, Any]:
        self._validate_unchanged()
        with wrap_missing_file_errors():
            return build_summary(self._paths)

    def list_layers(self, ensemble: str | None = None) -> list[str]:
        """Return the layer names that `read_features` accepts for an ensemble.

        Args:
            ensemble: The ensemble's name. Default: the first.

        Returns:
            The names, starting with the shallowest layer.
        """
        with wrap_missing_file_errors():
            return MemberFeatures(self._open_prepared_study(), self._settings, ensemble, 0).list_layers()

    def read_features(self, ensemble: str | None = None, member: int = 0, layer: str = EMBEDDING_LAYER) -> pd.DataFrame:
        """Return a member's features at one layer. If they were not kept, compute them from its weights.

        Args:
            ensemble: The ensemble's name. Default: the first.
            member: The member's index, from 0.
            layer: One of `list_layers(ensemble)`.

        Returns:
            A row for each row of `scores`, with `id`, `label`, `held_out` (the member did not train on the example)
            and `features`, a float32 vector. `np.stack(frame["features"])` is the (N, D) matrix.
        """
        with wrap_missing_file_errors():
            features = MemberFeatures(self._open_prepared_study(), self._settings, ensemble, member)
            values = features.read_layer(layer)
            is_held_out = features.read_held_out_mask(len(values))
        return self._scores[["id", "label"]].assign(held_out=is_held_out, features=list(values))

    def show_images(self, rows: Any, columns: list[str] | str | None = None, limit: int = 100) -> ImageGrid:
        """Return the images of `rows` with captions, as an object that a notebook displays.

        Args:
            rows: Rows of `scores` as a DataFrame, a boolean mask, a slice of row indices, or one or more ids.
            columns: The columns that follow the id in each caption, from `rows` or else from `scores`.
                Default: `label`, `suggested_label` and `difficulty`.
            limit: The maximum number of images.

        Returns:
            The grid. Its `ids`, `images` and `captions` are in the order of `rows`.
        """
        images = load_prepared_dataset(self._open_prepared_study().data).images
        if not images.size:
            raise DeepCurlError(f"{self.directory} has no images: it was scored from embeddings or probabilities")
        row_indices = resolve_rows(rows, self._scores["id"])
        table = self._scores.iloc[row_indices]
        if isinstance(rows, pd.DataFrame):
            table = table.assign(**{str(name): values.array for name, values in rows.items() if name != "id"})
        names = DEFAULT_CAPTION_COLUMNS if columns is None else [columns] if isinstance(columns, str) else columns
        return build_image_grid(images, row_indices, table, list(names), limit)

    def _validate_unchanged(self) -> None:
        """Raise DeepCurlError if the files on disk may no longer belong to `scores`."""
        if _read_file_version(self._paths.scores) != self._scores_version:
            raise DeepCurlError(f"{self._paths.scores} has changed since it was loaded: call `load_study` again")

    def _open_prepared_study(self) -> StudyPaths:
        self._validate_unchanged()
        return open_scored_study(self.directory)

    @cached_property
    def _summary_lines(self) -> list[str]:
        try:
            self._validate_unchanged()
            with wrap_missing_file_errors():
                return summarize_study(self._paths)
        except DeepCurlError as error:  # displaying an object must not raise
            return [f"Scores of {len(self._scores):,} examples.", f"No summary is available: {error}."]

    def __getattr__(self, name: str) -> pd.DataFrame:
        """Read the table `name` on first use."""
        if name not in _get_table_paths(StudyPaths("")):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        if name not in self.table_names:
            raise _MissingTableError(f"{self.directory} has no {name}.parquet: it has {', '.join(self.table_names)}")
        table = vars(self)[name] = self.read_table(name)
        return table

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self.table_names})

    def __repr__(self) -> str:
        return "\n".join([f"DeepCurl study {self.directory}", *self._summary_lines])

    def _repr_html_(self) -> str:
        lines = [*self._summary_lines, f"Tables: {', '.join(self.table_names)}."]
        return render_template("summary.html", title=f"DeepCurl study {self.directory.name}", lines=lines)


class _MissingTableError(DeepCurlError, AttributeError):
    """It is also an AttributeError, so that `hasattr(study, "verdict")` is false without curricula."""


def _get_table_paths(paths: StudyPaths) -> dict[str, Path]:
    return {path.stem: path for path in paths.list_top_level_paths() if path.suffix == ".parquet"}


def _read_file_version(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_size, path.stat().st_mtime_ns) if path.exists() else None
