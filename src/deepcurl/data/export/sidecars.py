"""Match sidecar files, such as `1.json` or `masks/1.png` for `1.jpg`, to their images, and edit their contents."""

import json
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from html import escape, unescape
from typing import Any

from deepcurl.data.export.json_files import format_json
from deepcurl.data.export.plan import ExportPlan
from deepcurl.data.export.table_edits import BoundTable, update_labels
from deepcurl.data.export.tables import RecordTable
from deepcurl.data.export.text_files import decode_text
from deepcurl.data.sources.directory_tree import IMAGE_SUFFIXES
from deepcurl.data.sources.label_files import is_mask_path
from deepcurl.data.sources.named_splits import infer_path_split_type
from deepcurl.data.tables.columns import MASK_WORDS

TEXT_SUFFIXES = (".json", ".xml", ".txt", ".text", ".cls", ".label", ".class", ".caption", ".yaml", ".yml")
SAMPLED_ROWS_PER_CLASS = 50
"""The number of sidecars per class that are read to find the fields that depend on the label."""
XML_FIELD = re.compile(r"<(?P<name>[\w:.-]+)(?:\s[^<>]*)?>\s*(?P<value>[^<>]*[^<>\s])\s*</")
TEXT_FIELD = re.compile(
    r"^[ \t]*(?:(?P<name>\w+)[ \t]*[:=][ \t]*)?(?P<value>\d+(?=(?: [\d.e-]+){4,}\s*$)|[^\r\n]*[^\s])", re.MULTILINE
)
"""The value of `key: value`, the class id of a YOLO box, or else the whole line."""


def find_sidecar_owners(candidates: Iterable[str], images: Iterable[str]) -> dict[str, list[str]]:
    """Return the `images` that each of the `candidates` belongs to, for those that belong to any.

    A sidecar's name starts with its image's stem. Among images of one stem, the closest directory decides.
    """
    images_by_stem, image_directories = defaultdict(list), set()
    for image in images:
        directory, name = posixpath.split(image)
        images_by_stem[posixpath.splitext(name)[0]].append(image)
        image_directories.add(directory)
    owners = {}
    for path in candidates:
        directory, name = posixpath.split(path)
        stems = (name[: match.start()] for match in reversed(list(re.finditer(r"[._-]", name))))
        if not (stem := next((stem for stem in stems if stem in images_by_stem), None)):
            continue
        suffix, matches = name.removeprefix(stem), images_by_stem[stem]
        is_image = bool(IMAGE_SUFFIXES.search(name))
        if re.match(r"[_-]\d", suffix) or (
            is_image and directory in image_directories and not MASK_WORDS.search(suffix)
        ):
            continue  # `1_2.json` belongs to `1_2.jpg`, and `1.png` is a separate image
        if not directory and directory not in image_directories and not suffix.startswith("."):
            continue  # such as `2023-notes.txt`
        if directory in image_directories:
            matches = [image for image in matches if posixpath.dirname(image) == directory]
        if is_image and not (is_mask_path(path) or MASK_WORDS.search(suffix)):  # splits often reuse the same stems
            split_type = infer_path_split_type(directory)
            matches = [image for image in matches if infer_path_split_type(posixpath.dirname(image)) == split_type]
        matches = [image for image in matches if name.startswith(posixpath.basename(image))] or matches
        scores = [len(set(directory.split("/")) & set(posixpath.dirname(image).split("/"))) for image in matches]
        if matches:
            owners[path] = [image for image, score in zip(matches, scores, strict=True) if score == max(scores)]
    return owners


class SidecarDocument:
    """The fields of a JSON, XML or text file, as a record. Raises ValueError if `content` is none of these."""

    def __init__(self, name: str, content: bytes) -> None:
        self._text, self._encoding = decode_text(content)
        self._is_json, self._is_xml = name.lower().endswith("json"), name.lower().endswith("xml")
        self._matches: dict[str, list[re.Match[str]]] = defaultdict(list)
        if self._is_json:
            self.record = json.loads(self._text)
            return
        for match in (XML_FIELD if self._is_xml else TEXT_FIELD).finditer(self._text):
            self._matches[match["name"] or ""].append(match)
        self.record = {key: [self._get_value(match) for match in matches] for key, matches in self._matches.items()}

    def _get_value(self, match: re.Match[str]) -> str:
        return unescape(match["value"]) if self._is_xml else match["value"]

    def encode_record(self, record: Any) -> bytes:
        """Return the file's content with the values of `record`, an edited copy of `self.record`."""
        if self._is_json:
            return format_json(record, self._text).encode(self._encoding)
        text = self._text
        fields = [pair for key, matches in self._matches.items() for pair in zip(matches, record[key], strict=True)]
        for match, value in sorted(fields, key=lambda field: -field[0].start()):
            if value != self._get_value(match):
                new_text = escape(value, quote=False) if self._is_xml else value
                text = text[: match.start("value")] + new_text + text[match.end("value") :]
        return text.encode(self._encoding)


def edit_sidecars(
    suffix: str,
    rows: Sequence[int],
    read_content: Callable[[int], bytes],
    plan: ExportPlan,
    path_rewriters: Mapping[int, Callable[[str], str]],
    label_field: str | None = None,
) -> dict[int, bytes]:
    """Return the new content of each sidecar that changes, among those of `rows` whose names end with `suffix`.

    Fields that depend on the label are updated, and text fields are mapped by the row's `path_rewriters` entry, if any.
    `label_field` is the JSON key that the labels were read from, if any.
    """
    edited_rows = {row for row in rows if row in plan.new_labels or row in path_rewriters}
    if not edited_rows or not f".{suffix}".lower().endswith(TEXT_SUFFIXES):
        return {}
    documents, class_counts = {}, Counter[Any]()
    for row in rows:
        label = plan.source.labels[row]
        class_counts[label] += 1
        if row in edited_rows or class_counts[label] <= SAMPLED_ROWS_PER_CLASS:
            with suppress(ValueError):  # an unparsable file is copied unchanged
                documents[row] = SidecarDocument(suffix, read_content(row))
    table = RecordTable(f"the files *{suffix}", [document.record for document in documents.values()])
    table.example_rows = dict(enumerate(documents))
    label_column = next((column for column in table.columns if column[:1] == (label_field,)), None)
    bound_table = BoundTable(table, suffix, label_column=label_column)
    update_labels([bound_table], plan, allows_unnamed_columns=len(documents) > len(class_counts))
    if path_rewriters:
        _rewrite_path_fields(table, path_rewriters)
    return {
        row: document.encode_record(table.build_record(index))
        for index, (row, document) in enumerate(documents.items())
        if table.updates.get(index)
    }


def _rewrite_path_fields(table: RecordTable, path_rewriters: Mapping[int, Callable[[str], str]]) -> None:
    for column in table.columns:
        for index, value in enumerate(table.read_column(column)):
            rewrite_path = path_rewriters.get(table.example_rows[index])
            if rewrite_path and isinstance(value, str) and (new_value := rewrite_path(value)) != value:
                table.updates[index][column] = new_value
