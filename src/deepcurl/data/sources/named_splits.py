"""Recognize the split names in a source, and match them to the `split` setting. Standard library only.

A split's type is a key of `SPLIT_PATTERNS`: the split `seg_train` has the type `train`.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from deepcurl.data.tables.labels import compute_label_key

SourceRole = Literal["data", "test"]
"""Whether a source is read as a study's data or as its test set."""

SPLIT_PATTERNS = {
    "train": "train(ing|val)?",
    "test": "test(ing)?",
    "val": "val|valid|validation|validate|dev|eval|evaluation|holdout",
    "other": "pred|predict|predictions?|unlabell?ed|inference",
}
DEFAULT_SPLIT_TYPES: dict[SourceRole, tuple[str, ...]] = {"data": ("train",), "test": ("test", "val")}

ALL_SPLITS = "all"
"""The value of `split` that selects every labeled split."""
LEGACY_ROWS = "(legacy rows)"
"""The internal value of `split` for a study that predates split selection: every row of the files that it read."""
UNASSIGNED = "unassigned"
"""The split of the rows that the source assigns to none."""


def infer_split_type(name: str) -> str | None:
    """Return the split type that `name` contains, or None: `train` for `seg_train`, `TrainingSet` or `train2017`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name)).lower()
    for split_type, pattern in SPLIT_PATTERNS.items():
        if re.search(rf"(?<![a-z])({pattern})(set|data|images?|imgs?|list)?(?![a-z])", words):
            return split_type
    return None


def infer_path_split_type(path: str) -> str | None:
    """Return the split type of the first component of `path` that has one, or None."""
    return next(filter(None, map(infer_split_type, path.split("/"))), None)


def _normalize_name(name: str) -> str:
    return compute_label_key(name).strip(".,;:'\"")


def parse_split_word(name: str) -> str | None:
    """Return the type of a `name` that is only a split word: `Training set`, but not `trainval` or `test tube`."""
    word = re.sub(r"[\s_-]*(set|data|split)$", "", _normalize_name(name))
    return next(
        (
            split_type
            for split_type, pattern in SPLIT_PATTERNS.items()
            if word != "trainval" and re.fullmatch(pattern, word)
        ),
        None,
    )


@dataclass(frozen=True)
class SplitRequest:
    """The role of a source (`role`) and the user's `split` setting (`name`)."""

    role: SourceRole = "data"
    name: str | None = None

    @property
    def selects_all_rows(self) -> bool:
        """Whether every row of the files that are read is selected."""
        return self.selects_all_files or self.name == LEGACY_ROWS

    @property
    def selects_all_files(self) -> bool:
        """Whether the files of every labeled split are read."""
        return self.name is not None and self.name.lower() == ALL_SPLITS

    @property
    def explicit_name(self) -> str | None:
        """`name`, if it names a single split."""
        return None if self.selects_all_rows else self.name

    def match_explicit_name(self, names: Iterable[str]) -> list[str]:
        """Return the `names` that `explicit_name` selects: by spelling, or else by type (`val` for `validation`)."""
        if not (requested_name := self.explicit_name):
            return []
        names, split_type = list(names), parse_split_word(requested_name)
        exact_matches = [
            name
            for name in names
            if compute_label_key(requested_name) in map(compute_label_key, (name, name.rpartition("/")[2]))
        ]
        return exact_matches or [
            name for name in names if split_type and infer_split_type(name.rpartition("/")[2]) == split_type
        ]

    @property
    def default_split_types(self) -> tuple[str, ...]:
        """The types in order of preference. With a `name`, any split can be the starting point of the search."""
        is_named = self.name not in (None, LEGACY_ROWS)
        return ("train", "val", "test") if is_named else DEFAULT_SPLIT_TYPES[self.role]

    def match_names(self, names: Iterable[str]) -> list[str]:
        """Return the `names` that `explicit_name` selects, or else those of the first default type that occurs."""
        names = list(names)
        names_by_type = (
            [name for name in names if infer_split_type(name) == split_type] for split_type in self.default_split_types
        )
        return self.match_explicit_name(names) or next(filter(None, names_by_type), [])


def get_test_split(split: str | None) -> str | None:
    """Return the `split` for a study's test set. The user's setting applies to the data alone."""
    return split if split == LEGACY_ROWS else None


def prefer_split_words(names: Sequence[str]) -> list[str]:
    """Return the `names` that are only a split word, or all if none is: `train` from `train` and `train_dev`."""
    return [name for name in names if parse_split_word(name)] or list(names)


def find_training_splits(names: Iterable[str]) -> list[str]:
    """Return the training splits among `names`. Without one, the unassigned rows are the training split."""
    names = list(names)
    return prefer_split_words(SplitRequest().match_names(names)) or [name for name in names if name == UNASSIGNED]


@dataclass(frozen=True)
class RowSplits:
    """The split membership of a source's rows. Every row is in at least one split."""

    rows: Mapping[str, Sequence[int]]  # ascending row indices by split name
    origin: str  # such as "column 'split'"
    error: str | None = None  # why the membership is invalid; raised only if one split must be selected

    @classmethod
    def from_names(cls, names: Iterable[str | None], origin: str) -> RowSplits:
        """Build from each row's split name. Spellings of one name are merged."""
        rows: dict[str | None, list[int]] = defaultdict(list)
        for row, name in enumerate(names):
            rows[name].append(row)
        spellings: dict[str, str] = {}
        merged: dict[str, list[int]] = defaultdict(list)
        for name, indices in rows.items():
            text = (name or "").strip() or UNASSIGNED
            merged[spellings.setdefault(_normalize_name(text), text)] += indices
        return cls({name: sorted(indices) for name, indices in merged.items()}, origin)

    @classmethod
    def from_indices(cls, indices: Mapping[str, Iterable[int]], row_count: int, origin: str) -> RowSplits:
        """Build from each split's row indices, which may overlap."""
        rows = {name: sorted(set(split_rows)) for name, split_rows in indices.items()}
        rows[UNASSIGNED] = sorted(set(range(row_count)).difference(*rows.values()).union(rows.get(UNASSIGNED, ())))
        return cls({name: split_rows for name, split_rows in rows.items() if split_rows}, origin)

    def get_rows(self, names: Iterable[str]) -> list[int]:
        """Return the ascending rows that are in any of the splits `names`."""
        return sorted({row for name in names for row in self.rows[name]})

    def get_row_names(self, row_count: int) -> list[str]:
        """Return one split name for each row. Of overlapping splits, the first counts."""
        names = [UNASSIGNED] * row_count
        for name, split_rows in reversed(list(self.rows.items())):
            for row in split_rows:
                names[row] = name
        return names


def find_splits_in_paths(paths: Sequence[str], labels: Sequence[object]) -> RowSplits | None:
    """Return the splits that the directories of `paths` name, such as `train/cat/1.png` and `test/cat/2.png`.

    A class can be called `train` or `test tube`, so the training directory must hold several of the `labels`.
    """
    directories = [path.replace("\\", "/").rpartition("/")[0] for path in paths]
    components = {directory: directory.split("/") for directory in set(directories)}
    shared_components = set.intersection(*map(set, components.values())) if components else set()
    split_names = {
        directory: next((part for part in parts if part not in shared_components and infer_split_type(part)), None)
        for directory, parts in components.items()
    }
    split_types = {name and infer_split_type(name) for name in split_names.values()}
    if None in split_types or "train" not in split_types or len(split_types) < 2:
        return None
    splits = RowSplits.from_names(map(split_names.get, directories), "the directories in the paths")
    training_labels = {labels[row] for row in splits.get_rows(find_training_splits(splits.rows))}
    return splits if len(training_labels) > 1 else None
