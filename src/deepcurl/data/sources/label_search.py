"""Search a directory of images for the table file that holds their labels. Standard library only."""

import os
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath

from deepcurl.data.sources import label_files
from deepcurl.data.sources.directory_layout import LABELS_FROM_DIRECTORIES, DirectoryLayout
from deepcurl.data.sources.directory_tree import DirectoryTree
from deepcurl.data.sources.named_splits import (
    LEGACY_ROWS,
    SplitRequest,
    find_training_splits,
    infer_split_type,
    prefer_split_words,
)
from deepcurl.data.tables import columns
from deepcurl.data.tables.labels import compute_label_key
from deepcurl.data.tables.manifests import Manifest, concatenate_manifests, prefix_paths, read_manifest
from deepcurl.data.tables.table_file import TABLE_SUFFIXES, MissingColumnsError
from deepcurl.errors import DeepCurlError

CONVENTIONAL_STEMS = ("metadata", "_classes")
"""The names of the label files of Hugging Face and Roboflow."""


class UnmatchedTableError(MissingColumnsError):
    """The table has paths and labels, but none of its paths is an image in the directory."""


def has_conventional_name(file_name: str) -> bool:
    """Return whether the stem of `file_name` is in `CONVENTIONAL_STEMS` or names a split, as in `train.csv`."""
    stem = PurePosixPath(file_name).stem
    return stem.lower() in CONVENTIONAL_STEMS or infer_split_type(stem) is not None


@dataclass
class LabelSearch:
    """The search for labels in the directory `root`. File names are relative to `root`."""

    root: Path
    tree: DirectoryTree
    layout: DirectoryLayout
    request: SplitRequest
    label_column: str | None = None
    unused_manifests: dict[str, Manifest] = field(default_factory=dict)
    """Filled by `find_label_table` with the tables that list images, but do not override the class directories."""

    def __post_init__(self) -> None:
        self.has_classes = label_files.has_class_directories(self.layout)
        self.data_files = label_files.list_data_files(self.tree, self.layout)
        self.table_paths = [path for path in self.data_files if path.suffix.lower() in TABLE_SUFFIXES]

    def find_label_table(self) -> tuple[list[str], Manifest] | None:
        """Return the files that label the images and their manifest, or None if the directories are the classes.

        Raise DeepCurlError if a plausible label file cannot be used, or if several give different labels.
        """
        missing_column_errors: list[DeepCurlError] = []
        for tier in self._list_candidate_tiers():
            manifests = {}
            tier_errors: list[DeepCurlError] = []
            for names in tier:
                try:
                    manifest = self._read_labels(names)
                except DeepCurlError as error:
                    if not self._is_label_file(names[0], error):
                        continue
                    if isinstance(error, MissingColumnsError):
                        missing_column_errors.append(error)
                    else:
                        tier_errors.append(error)
                    continue
                if not self.has_classes or self.label_column or self._has_priority_over_directories(names[0], manifest):
                    manifests[names] = manifest
                else:
                    self.unused_manifests[names[0]] = manifest
            if manifests:
                return self._select_manifest(manifests)
            if tier_errors:
                raise self._suggest_directories(tier_errors[0])
        if not self.layout.ambiguous_splits and (errors := [*self._list_format_errors(), *missing_column_errors]):
            raise self._suggest_directories(errors[0])
        return None

    def read_manifest_file(self, name: str, *, requires_labels: bool = True) -> Manifest:
        """Read the table `name`, with paths relative to `root`. Raise UnmatchedTableError if none of them exists."""
        directory = PurePosixPath(name).parent
        has_images = any(image.startswith(f"{directory}/") for image in self.tree.images)
        if not has_images or label_files.METADATA_DIRECTORY.fullmatch(directory.name):
            directory = next(filter(self._is_above_classes, [directory, *directory.parents]))
        prefix = "".join(f"{part}/" for part in directory.parts)

        def list_images() -> list[str]:
            return [image.removeprefix(prefix) for image in self.tree.images if image.startswith(prefix)]

        path = self.root / name
        arguments = [self.root, "--split", self.request.name] if self.request.explicit_name else [self.root]
        manifest = read_manifest(
            path, self.root / prefix, list_images, self.label_column, arguments, requires_labels=requires_labels
        )
        manifest = prefix_paths(manifest, prefix)
        if not any(map(self._is_file, manifest.paths)):
            raise UnmatchedTableError(f"{path} names none of the images in {self.root}, such as {manifest.paths[0]!r}")
        return manifest

    def _is_file(self, name: str) -> bool:
        return os.path.isfile(self.root / name)  # noqa: PTH113 (never raises)

    def _is_above_classes(self, directory: PurePosixPath) -> bool:
        """Return whether `directory` is the class root or one of its ancestors."""
        return PurePosixPath(self.layout.class_root).is_relative_to(directory)

    def _select_manifest(self, manifests: dict[tuple[str, ...], Manifest]) -> tuple[list[str], Manifest]:
        """Return the first of `manifests` if they agree. Guessed label columns count only if there are no others."""
        manifests = {names: manifest for names, manifest in manifests.items() if not manifest.is_guessed} or manifests
        labelings = {frozenset(zip(manifest.paths, manifest.labels, strict=True)) for manifest in manifests.values()}
        if len(labelings) > 1:
            commands = [self._build_command_arguments(names[0]) for names in manifests]
            raise columns.build_ambiguity_error(f"{self.root} has several label files", commands)
        names, manifest = next(iter(manifests.items()))
        return list(names), manifest

    def _read_labels(self, names: tuple[str, ...]) -> Manifest:
        """Read the tables `names` as one manifest. If it spans several split directories, keep the selected one."""
        manifest, layout = concatenate_manifests(list(map(self.read_manifest_file, names))), self.layout
        if not layout.split or infer_split_type(PurePosixPath(names[0]).stem):
            return manifest
        other_directories = tuple(f"{name}/" for name in layout.unread_paths)
        if not any(path.startswith(other_directories) for path in manifest.paths):
            return manifest
        rows = [row for row, path in enumerate(manifest.paths) if path.startswith(f"{layout.split}/")]
        if manifest.splits and self.request.name != LEGACY_ROWS:  # a split column has priority over the directories
            split_names = manifest.splits.rows
            selected_splits = self.request.match_explicit_name(split_names) or find_training_splits(split_names)
            if not set(manifest.splits.get_rows(selected_splits)) <= set(rows):
                return manifest if self.request.role == "data" else manifest.take_rows(rows)
        if not rows:
            raise MissingColumnsError(f"{self.root / names[0]} has no row for the split {layout.split!r}")
        return manifest.take_rows(rows)

    def _list_candidate_tiers(self) -> list[list[tuple[str, ...]]]:
        """Return the candidate label files in tiers of decreasing priority. A candidate is one or more files."""
        paths = [path for path in self.table_paths if not label_files.has_derived_name(path.name)]
        split_stems = [path.stem for path in paths if infer_split_type(path.stem)]
        has_named_split = self.request.name not in (None, LEGACY_ROWS)
        if self.layout.split and has_named_split:
            directory_type = infer_split_type(self.layout.split.rpartition("/")[2])
            stem_groups = [[stem for stem in split_stems if infer_split_type(stem) == directory_type]]
        else:
            stem_groups = [self.request.match_explicit_name(split_stems)]
            for split_type in self.request.default_split_types:
                stem_groups.append([stem for stem in split_stems if infer_split_type(stem) == split_type])
        tiers = [[path for path in paths if path.stem in stems] for stems in map(prefer_split_words, stem_groups)]
        tiers += [[path for path in paths if path.stem in stems] for stems in stem_groups]
        tiers.append([path for path in paths if path.stem.lower() in CONVENTIONAL_STEMS])
        if has_named_split and not self.layout.split:  # a file for all splits precedes the file of another split
            tiers.insert(1, [path for path in paths if not infer_split_type(path.stem)])
        other_paths = [path for path in paths if not has_conventional_name(path.name)]
        tiers += [[path for path in other_paths if self._is_above_classes(path.parent)], other_paths]
        if not self.layout.split and not self.has_classes:
            tiers.append(paths)
        if not self.has_classes:
            tiers.append([path for path in self.table_paths if path not in paths])
        seen_paths: set[PurePosixPath] = set()
        candidate_tiers: list[list[tuple[str, ...]]] = []
        for tier in tiers:
            candidate_tiers.append([(str(path),) for path in tier if path not in seen_paths])
            seen_paths.update(tier)
        return [*candidate_tiers, self._list_per_directory_tables()]

    def _list_per_directory_tables(self) -> list[tuple[str, ...]]:
        """Return one candidate if each image directory has its own `metadata.csv` or `labels.csv`, or else none."""
        directories = {PurePosixPath(self.layout.class_root, name) for name in self.layout.classes}
        paths = [
            PurePosixPath(name) for name in self.tree.other_files if name[name.rfind(".") :].lower() in TABLE_SUFFIXES
        ]
        tables = {
            path.parent: str(path)
            for path in paths
            if path.parent in directories
            and (path.stem.lower() in CONVENTIONAL_STEMS or label_files.has_label_name(path.name))
        }
        return [tuple(tables.values())] if tables and len(tables) == len(directories) else []

    def _is_label_file(self, name: str, error: DeepCurlError) -> bool:
        """Return whether the table `name`, which raised `error`, is intended to hold the labels."""
        path = self.root / name
        is_document = path.suffix.lower() in label_files.DOCUMENT_SUFFIXES
        if isinstance(error, UnmatchedTableError) and not self.has_classes:
            return has_conventional_name(name) or not is_document
        if isinstance(error, MissingColumnsError):
            if has_conventional_name(name) and (not self.has_classes or not path.stat().st_size):
                return True
            return label_files.is_plausible_label_file(path, self.tree.images, check_content=is_document)
        if not self.has_classes or (not is_document and (has_conventional_name(name) or self.label_column)):
            return True
        return label_files.is_plausible_label_file(path, self.tree.images, check_content=True)

    def _list_format_errors(self) -> list[DeepCurlError]:
        """Return an error for each plausible label file whose format is not a table file."""
        paths = [self.root / name for name in self.data_files if name not in self.table_paths]
        is_plausible = partial(label_files.is_plausible_label_file, images=self.tree.images, check_content=True)
        errors = []
        parquet_paths = [
            path
            for path in paths
            if path.suffix.lower() == ".parquet"
            and (not self.has_classes or has_conventional_name(path.name) or is_plausible(path))
        ]
        if parquet_paths:
            parquet_paths.sort(key=lambda path: infer_split_type(path.stem) != "train")
            commands = [[path] for path in parquet_paths]
            errors.append(columns.build_ambiguity_error(f"{parquet_paths[0]} may hold the labels", commands))
        for path in filter(is_plausible, paths):
            problem = f"{path} may hold the labels, but {path.suffix} is not a supported format of label files"
            errors.append(DeepCurlError(f"{problem}: save it as a CSV of 'path' and 'label'"))
        return errors

    def _suggest_directories(self, error: DeepCurlError) -> DeepCurlError:
        """Return `error` with the command that uses the class directories instead, if there are any."""
        if not self.has_classes:
            return error
        command = columns.format_command([self.root / self.layout.class_root, "--labels-from", LABELS_FROM_DIRECTORIES])
        return DeepCurlError(f"{error}; to take the directory names as labels instead, run {command}")

    def _build_command_arguments(self, name: str) -> list[object]:
        """Return the arguments of the command that takes its labels from the table `name`."""
        if self._is_above_classes(PurePosixPath(name).parent):
            return [self.root / name]
        return [self.root, "--labels-from", self.root / name]

    def _has_priority_over_directories(self, name: str, manifest: Manifest) -> bool:
        """Return whether the table `name`, and not the class directories, gives the labels.

        Raise DeepCurlError if they disagree and either could be intended.
        """
        layout, is_conventional = self.layout, has_conventional_name(name)
        has_header = manifest.tables[0].table_file.has_header
        if self.request.name == LEGACY_ROWS and not has_header:
            return False
        label_keys = {label: compute_label_key(label) for label in set(manifest.labels)}
        labeled_rows = [(path, label) for path, label in zip(manifest.paths, manifest.labels, strict=True) if label]
        directories = [path.removeprefix(layout.class_root).partition("/")[0] for path, _ in labeled_rows]
        if columns.is_same_partition(directories, [label_keys[label] for _, label in labeled_rows]):
            # The table may still add groups, or select a split from a directory such as `images` that holds all splits.
            if any(manifest.groups) and (is_conventional or self.request.name != LEGACY_ROWS):
                return is_conventional or len(manifest.paths) >= self._count_images()
            is_split_table = infer_split_type(PurePosixPath(name).stem) and has_header
            return bool(is_split_table and layout.class_root and not layout.split)
        has_shared_classes = not set(label_keys.values()).isdisjoint(map(compute_label_key, layout.classes))
        has_most_images = 2 * len(manifest.paths) > self._count_images() and not manifest.is_guessed
        is_likely_labels = is_conventional or label_files.has_label_name(name) or has_most_images
        if not is_likely_labels and (has_shared_classes or manifest.is_guessed):
            return False  # votes, scores or a subset
        if is_conventional and not has_shared_classes and not manifest.is_guessed:
            return True
        commands = [
            self._build_command_arguments(name),
            [self.root / layout.class_root, "--labels-from", LABELS_FROM_DIRECTORIES],
        ]
        problem = f"the directories of {self.root} and {manifest.label_origin} give different labels"
        raise columns.build_ambiguity_error(problem, commands)

    def _count_images(self) -> int:
        return sum(image.startswith(self.layout.class_root) for image in self.tree.images)
