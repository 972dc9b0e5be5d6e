"""Redaction of absolute paths from the page, which users may share."""

import os
import re
from pathlib import Path
from urllib.parse import quote

ABSOLUTE_DIRECTORY_PATTERN = re.compile(r"""(?<![^\s'"(=])(?:[A-Za-z]:)?[/\\](?!\s)[^'"\n,;]*[/\\]""")
"""From the root to the last separator before a quote, comma or semicolon: a directory name may contain spaces."""


def redact_directories(message: str) -> str:
    """Return `message` with each absolute path reduced to its file name."""
    return ABSOLUTE_DIRECTORY_PATTERN.sub("", message)


def get_relative_url(directory: Path, page_directory: Path) -> str | None:
    """Return the URL of `directory` relative to `page_directory`, both resolved.

    Return None if their only common ancestor is the file system root, where the URL would contain the absolute path.
    """
    if directory.parts[:2] != page_directory.parts[:2]:
        return None
    return f"{quote(os.fsencode(os.path.relpath(directory, page_directory)))}/"
