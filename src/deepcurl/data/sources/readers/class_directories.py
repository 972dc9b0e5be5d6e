"""Read a directory that has a subdirectory of images for each class."""

from deepcurl.data.sources.dataset_source import DatasetSource, escape_file_name
from deepcurl.data.sources.source_files import SourceFiles


def read_class_directories(files: SourceFiles) -> DatasetSource:
    """Return a row for each image. Its id is its path, and its label is the first directory below the class root."""
    class_paths = [name.removeprefix(files.get_class_root(name)) for name in files.file_names]
    return DatasetSource(
        ids=[escape_file_name(name) for name in files.file_names],
        labels=[escape_file_name(path.partition("/")[0]) if "/" in path else None for path in class_paths],
        image_loader=lambda rows: (files.root / files.file_names[row] for row in rows),
        label_origin="the directory names",
        is_ordered=False,
        unclassified_rows={row for row, path in enumerate(class_paths) if "/" not in path},
        splits=files.assign_splits(files.file_names),
    )
