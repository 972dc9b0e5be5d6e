"""Removal of absolute directories from ids, messages and URLs."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepcurl.data.tables.matching import build_id_lookup
from deepcurl.data.tables.relative_ids import make_ids_relative
from deepcurl.report.redaction import get_relative_url, redact_directories


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        (["/home/ann/data/cat/1.png", "/home/ann/data/cow/1.png"], ["cat/1.png", "cow/1.png"]),
        (["/home/ann/1.png", "/mnt/a/2.png", "/mnt/b/2.png", "c/3.png"], ["1.png", "a/2.png", "b/2.png", "c/3.png"]),
        (["C:\\Users\\ann\\cat\\1.png", "C:\\Users\\ann\\dog\\1.png"], ["cat\\1.png", "dog\\1.png"]),
        (["file:///home/ann/1.png", "/2.png"], ["1.png", "2.png"]),
        ([7, 8], ["7", "8"]),
    ],
)  # fmt: skip
def test_absolute_ids_lose_their_common_directory(ids, expected):
    assert make_ids_relative(ids) == expected


@given(st.lists(st.from_regex(r"/?([ab]/){0,3}[12]\.png", fullmatch=True), min_size=1, max_size=6, unique=True))
def test_a_relative_id_resolves_to_its_own_row(ids):
    relative_ids = make_ids_relative(ids)
    assert not any(name.startswith("/") for name in relative_ids)
    assert list(map(build_id_lookup(ids), relative_ids)) == list(range(len(ids)))


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("a broken link to /home/Ann Lee/photos/1.png", "a broken link to 1.png"),
        ("Denied: '/srv/a/1.png'; did not read 'val/cat'", "Denied: '1.png'; did not read 'val/cat'"),
        ("classes 'cat / dog / owl' and a/b/c", "classes 'cat / dog / owl' and a/b/c"),
    ],
)  # fmt: skip
def test_messages_keep_only_the_file_name_of_an_absolute_path(message, expected):
    assert redact_directories(message) == expected


def test_a_relative_url_never_passes_through_the_file_system_root():
    assert get_relative_url(Path("/home/ann/my photos"), Path("/home/ann/results/run")) == "../../my%20photos/"
    assert get_relative_url(Path("/home/ann/photos"), Path("/scratch/run")) is None
