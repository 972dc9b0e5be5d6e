"""Write a study's tables to `tables/`, without replacing a file that the user has written or edited.

A CSV file has no room for a signature, so a manifest in the state directory has the hashes of the files written.
"""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from deepcurl.paths import StudyPaths
from deepcurl.report.table_formats import Table, encode_csv, encode_html, encode_latex
from deepcurl.utils.files import is_complete_file, read_json, write_file_atomically, write_json

ENCODERS = {".csv": encode_csv, ".tex": encode_latex, ".html": encode_html}
MANIFEST_NAME = "tables.json"


def write_tables(paths: StudyPaths, tables: Iterable[Table]) -> list[Path]:
    """Write `tables` in each format, and delete the unedited files of other tables. Return the paths skipped."""
    manifest_path = paths.state / MANIFEST_NAME
    contents = {
        table.file_stem + suffix: encode_table(table).encode()
        for table in tables
        for suffix, encode_table in ENCODERS.items()
    }
    new_entries = [_build_entry(name, content) for name, content in contents.items()]
    known_entries = {*new_entries, *(read_json(manifest_path) if is_complete_file(manifest_path) else [])}
    write_json(manifest_path, sorted(known_entries))  # an interrupted run leaves both old and new files
    for path in list(paths.tables.glob("*")):
        if path.suffix in ENCODERS and path.is_file() and _build_entry(path.name, path.read_bytes()) in known_entries:
            path.unlink()
    skipped_paths = []
    for name, content in contents.items():
        if (path := paths.tables / name).exists(follow_symlinks=False):
            skipped_paths.append(path)
            continue
        with write_file_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)
    write_json(manifest_path, new_entries)
    return skipped_paths


def _build_entry(file_name: str, content: bytes) -> str:
    return f"{file_name} {hashlib.sha256(content).hexdigest()}"
