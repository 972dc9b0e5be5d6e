"""Example ids without their absolute directories, as the report shows them and writes them to `decisions.csv`."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from deepcurl.utils.hashing import compute_hash

TOP_LEVEL_DIRECTORY = re.compile(r"(?:file:)?(?:[A-Za-z]:)?[/\\]+(?:[^/\\]+[/\\])?")
FILE_NAME = re.compile(r"[^/\\]*\Z")


def make_ids_relative(ids: Sequence[Any]) -> list[str]:
    """Return `ids` as strings, with each absolute path made relative. Distinct ids stay distinct.

    The paths under one top-level directory are stripped of their deepest common directory. If that makes two ids
    equal, every shortened id is prefixed with a hash of its stripped directory.
    """
    names = [str(name) for name in ids]
    indices_by_directory = defaultdict(list)
    for index, name in enumerate(names):
        if match := TOP_LEVEL_DIRECTORY.match(name):
            indices_by_directory[match[0]].append(index)
    roots: dict[int, str] = {}
    for indices in indices_by_directory.values():
        roots |= dict.fromkeys(indices, _find_common_directory([names[index] for index in indices]))
    if not roots:
        return names
    relative_ids = [name.removeprefix(roots.get(index, "")).lstrip("/\\") for index, name in enumerate(names)]
    if len(set(relative_ids)) < len(set(names)):
        for index, root in roots.items():
            relative_ids[index] = f"{compute_hash(root)[:8]}/{names[index].removeprefix(root)}"
    return relative_ids


def _find_common_directory(paths: list[str]) -> str:
    """Return a literal prefix of every path. `os.path.commonpath` would normalize it, and ignores backslashes."""
    prefix, last_path = min(paths), max(paths)
    while not last_path.startswith(prefix):
        prefix = prefix[:-1]
    return FILE_NAME.sub("", prefix)
