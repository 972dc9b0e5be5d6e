"""The lines without a fingerprint that a study has read, with the example and the time that each was given.

A line that is still in its file on the next read is the same decision, even if the file was saved again since. So is
each line of a file that has exactly the lines that another file had when it was read.
"""

import json
from collections import defaultdict
from pathlib import Path

from deepcurl.data.decisions.file_format import DecisionLine
from deepcurl.data.decisions.records import COLUMNS, Decision, deserialize_decision, serialize_decision
from deepcurl.utils.files import is_complete_file
from deepcurl.utils.hashing import compute_hash
from deepcurl.utils.parquet import read_rows, write_rows

LineKey = tuple[str, ...]
LEGACY_FILE = ""
"""The file name of the lines of a migrated store, which did not record it. They count for the next file read."""
REVISION_SEPARATOR = "\0"
"""Separates a file's name from a hash of the lines that it had before it was edited. No path contains it."""
MAX_REVISIONS = 20


def get_line_key(line: DecisionLine) -> LineKey:
    optional_cells = (str(value) for value in (line.decided_at, line.fingerprint) if value is not None)
    return line.id, line.action, line.label, *optional_cells


class LineLog:
    """`lines_by_file` has the lines of each file when it was last read, and the last `MAX_REVISIONS` replaced ones."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lines_by_file: dict[str, dict[LineKey, Decision]] = defaultdict(dict)
        for row in read_rows(path) if is_complete_file(path) else []:
            self.lines_by_file[row["file"]][tuple(json.loads(row["line"]))] = deserialize_decision(row)

    def get_previous_lines(self, file: str) -> dict[LineKey, Decision]:
        return self.lines_by_file.get(file) or self.lines_by_file.get(LEGACY_FILE, {})

    def find_copied_lines(self, file: str, keys: set[LineKey]) -> dict[LineKey, Decision]:
        """Return the lines of the last file read that had exactly the lines `keys`, if there is one.

        The revisions of `file` itself are excluded: editing a file back to its earlier lines is a new decision.
        """
        for name, lines in reversed(self.lines_by_file.items()):
            if lines.keys() == keys and not name.startswith(file + REVISION_SEPARATOR):
                return lines
        return {}

    def set_lines(self, file: str, lines: dict[LineKey, Decision]) -> None:
        for name in (LEGACY_FILE, file):
            if (replaced := self.lines_by_file.pop(name, None)) and replaced.keys() != lines.keys():
                revision = file + REVISION_SEPARATOR + compute_hash(sorted(replaced))
                self.lines_by_file.pop(revision, None)
                self.lines_by_file[revision] = replaced
        self.lines_by_file[file] = lines
        for name in [name for name in self.lines_by_file if REVISION_SEPARATOR in name][:-MAX_REVISIONS]:
            del self.lines_by_file[name]

    def save_lines(self) -> None:
        rows = [
            {"file": file, "line": json.dumps(key), **serialize_decision(decision)}
            for file, lines in self.lines_by_file.items()
            for key, decision in lines.items()
        ]
        if rows:
            write_rows(self.path, rows, dict.fromkeys(["file", "line", *COLUMNS], str))
        else:
            self.path.unlink(missing_ok=True)
