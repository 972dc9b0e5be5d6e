"""Turn a manifest, which `discovery` has already parsed, into a `DatasetSource`."""

from deepcurl.data.sources.dataset_source import DatasetSource, escape_file_name
from deepcurl.data.sources.named_splits import RowSplits, find_training_splits
from deepcurl.data.sources.source_files import SourceFiles
from deepcurl.data.tables.labels import parse_label_cells


def read_manifest_source(files: SourceFiles) -> DatasetSource:
    """Return a row for each row of `files.manifest`. Its id is its image path."""
    manifest = files.manifest
    assert manifest
    splits = files.assign_splits(manifest.paths, manifest.splits)
    return DatasetSource(
        ids=build_path_ids([escape_file_name(path) for path in manifest.paths], splits),
        labels=[label or None for label in manifest.labels] if manifest.classes else parse_label_cells(manifest.labels),
        image_loader=lambda rows: (files.root / manifest.paths[row] for row in rows),
        label_origin=manifest.label_origin,
        groups=[group or None for group in manifest.groups],
        class_names=manifest.classes,
        splits=splits,
        annotations=manifest.annotations,
    )


def build_path_ids(paths: list[str], splits: RowSplits | None) -> list[str]:
    """Return `paths` as unique ids. A path that is repeated in another split gets a suffix there, as `1.jpg (test)`."""
    if splits is None or len(set(paths)) == len(paths):
        return paths
    split_names, training_splits = splits.get_row_names(len(paths)), find_training_splits(splits.rows)
    ids, seen_paths = list(paths), set()
    for row in sorted(range(len(paths)), key=lambda row: split_names[row] not in training_splits):
        if paths[row] in seen_paths:
            ids[row] = f"{paths[row]} ({split_names[row]})"
        seen_paths.add(paths[row])
    return ids
