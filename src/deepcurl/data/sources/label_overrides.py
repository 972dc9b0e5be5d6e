"""Apply `labels_from` to a source that is not a directory: its labels replace those that the source stores."""

from dataclasses import replace
from pathlib import Path

from deepcurl.data.sources.dataset_source import DatasetSource
from deepcurl.data.tables.label_file import read_label_file
from deepcurl.data.tables.labels import parse_label_cells
from deepcurl.data.tables.matching import build_class_lookup
from deepcurl.errors import DeepCurlError


def apply_label_file(source: DatasetSource, path: Path | None) -> DatasetSource:
    """Return `source` with the labels in the table `path`, if any. A row without a label there keeps its own.

    Raise DeepCurlError for a class that a source with declared or numeric classes cannot store.
    """
    if path is None:
        return source
    cells, classes, labels = read_label_file(path, source.ids), source.list_classes(), list(source.labels)
    distinct_cells = list(dict.fromkeys(cells.values()))
    label_by_cell = dict(zip(distinct_cells, parse_label_cells(distinct_cells), strict=True))
    if classes:
        find_class = build_class_lookup(classes)
        for cell in distinct_cells:
            (number,) = parse_label_cells([cell])
            if (index := find_class(cell)) is not None:
                label_by_cell[cell] = classes[index]
            elif source.class_names or not isinstance(classes[0], str | type(number)):
                raise DeepCurlError(f"{path}: the data has no class {cell!r}; its classes are like {classes[0]!r}")
            else:
                label_by_cell[cell] = cell if isinstance(classes[0], str) else number
    for row, cell in cells.items():
        labels[row] = label_by_cell[cell]
    origin = f"{path.name} and {source.label_origin}" if classes else path.name
    return replace(source, labels=labels, label_origin=origin)
