"""Read the user's `annotations` file: a table with a row for each label that an annotator gave to an example."""

from pathlib import Path

from deepcurl.data.source_index import SourceIndex
from deepcurl.data.tables.annotator_rows import ANNOTATOR_COLUMNS, RowAnnotations, collect_annotations
from deepcurl.data.tables.columns import LABEL_COLUMNS, PATH_COLUMNS
from deepcurl.data.tables.image_lookup import ImageLookup, parse_server_path
from deepcurl.data.tables.manifests import find_path_column
from deepcurl.data.tables.matching import match_column
from deepcurl.data.tables.table_file import TABLE_SUFFIXES, TableFile, normalize_path, read_table_file
from deepcurl.data.tables.votes import VOTE_COLUMNS, validate_vote_column
from deepcurl.errors import DeepCurlError

ANNOTATION_COLUMNS = {
    "id": ("id", *PATH_COLUMNS),
    "annotator": ANNOTATOR_COLUMNS,
    "label": ("vote", "label", *VOTE_COLUMNS, *LABEL_COLUMNS),
}


def read_annotations(path: Path, index: SourceIndex) -> list[RowAnnotations]:
    """Return the annotations of each row of `index`, with the class names spelled as in `index.classes`.

    Raise DeepCurlError, with the line number, for an unknown id or class, or for two labels of one annotator.
    """
    if path.suffix.lower() not in TABLE_SUFFIXES:
        raise DeepCurlError(f"{path}: annotations must be a table file, such as a CSV of 'id', 'annotator' and 'label'")
    if not path.stat().st_size:
        raise DeepCurlError(f"{path} is empty: it needs the columns 'id', 'annotator' and 'label'")
    table = read_table_file(path, ANNOTATION_COLUMNS)
    id_column, annotator_column, label_column = map(table.find_column, ANNOTATION_COLUMNS.values())
    assert id_column and annotator_column and label_column
    if isinstance(index.ids[0], str):
        if table.find_column(["annotation_id"]):  # Label Studio's `id` is the task id
            id_column = find_path_column(table) or id_column
        _resolve_server_paths(table, id_column, index.ids)
    source_rows = match_column(table, id_column, range(len(table.rows)), index.ids, "id")
    labels = table.get_column(label_column)
    labeled_rows = [row for row, label in enumerate(labels) if label]
    if not labeled_rows:
        raise DeepCurlError(f"{path} has no annotations: the column {label_column!r} is empty")
    class_indices = match_column(table, label_column, labeled_rows, index.classes, "label")
    if label_column != table.find_column(["vote"]):
        other_columns = table.list_other_columns(id_column, annotator_column, label_column)
        validate_vote_column(table, label_column, other_columns, index, source_rows[labeled_rows], class_indices)
    for row, class_index in zip(labeled_rows, class_indices.tolist(), strict=True):
        labels[row] = str(index.classes[class_index])
    annotations = collect_annotations(table, id_column, annotator_column, source_rows.tolist(), labels)
    return [annotations.get(row, {}) for row in range(len(index.ids))]


def _resolve_server_paths(table: TableFile, id_column: str, ids: list[str]) -> None:
    """Replace each absolute path or URL in `id_column` with the one of `ids` that it refers to, if there is one."""
    lookup, column_index = ImageLookup(table.path.parent, lambda: ids), table.header.index(id_column)
    server_paths = {cell for cell in set(table.get_column(id_column)).difference(ids) if parse_server_path(cell)}
    matches = {cell: lookup.find_upload_matches(normalize_path(cell)) for cell in server_paths}
    for row in table.rows:
        if len(matches.get(row[column_index], ())) == 1:
            (row[column_index],) = matches[row[column_index]]
