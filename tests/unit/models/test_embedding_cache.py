"""The embedding cache: reuse, eviction, corruption and locking."""

import sqlite3
import time
from contextlib import closing

import numpy as np
import pytest
from helpers.embedding_cache import list_cache_misses

from deepcurl.models import embedding_cache


@pytest.fixture
def database_path(tmp_path, monkeypatch):
    monkeypatch.setenv("DEEPCURL_CACHE", str(tmp_path))
    return tmp_path / "embeddings.sqlite"


def test_each_image_is_computed_once_for_each_backbone(database_path):
    assert list_cache_misses([1, 2, 1]) == [1, 2]
    assert list_cache_misses([3, 2, 1]) == [3]
    assert list_cache_misses([1], "other") == [1]
    assert database_path.stat().st_mode & 0o077 == 0


def test_the_size_limit_evicts_the_least_recently_used_entries(database_path, monkeypatch):
    monkeypatch.setenv("DEEPCURL_CACHE_GB", str(2 / 1024))
    list_cache_misses(range(20))
    for start in range(100, 1000, 100):
        list_cache_misses([*range(20), *range(start, start + 100)])
        assert database_path.stat().st_size <= 2 * 2**20
    assert list_cache_misses(range(20)) == [] and list_cache_misses(range(100, 110))
    assert list_cache_misses(range(2000, 3000)) and database_path.stat().st_size <= 2 * 2**20


@pytest.mark.parametrize(
    "corrupt_content", [lambda content: content[:5000], lambda content: b"junk" * 2000, lambda _: b""]
)
def test_a_corrupt_database_is_recreated(database_path, corrupt_content):
    list_cache_misses(range(9))
    database_path.write_bytes(corrupt_content(database_path.read_bytes()))
    assert list_cache_misses(range(9)) == list(range(9))
    assert list_cache_misses(range(9)) == []


def execute_sql(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


@pytest.mark.parametrize(
    "corruption",
    [
        "UPDATE entries SET content = zeroblob(4000)",
        "UPDATE entries SET content = NULL",
        "UPDATE entries SET content = CAST(x'ff' AS TEXT)",
        "UPDATE entries SET id = id + 10; UPDATE entries SET id = 13 - id",  # each image has the other's entry
        """UPDATE layouts SET widths = '{"a": 1000, "b": 1000}'""",
        "UPDATE layouts SET widths = CAST(x'ff' AS TEXT)",
        "DROP TABLE entries",
    ],
)
def test_corrupt_entries_are_computed_and_stored_again(database_path, corruption):
    list_cache_misses([5, 6])
    execute_sql(database_path, corruption)
    assert list_cache_misses([5, 6]) == [5, 6]
    assert list_cache_misses([5, 6]) == []


def test_random_corruption_causes_no_wrong_value_and_no_error(database_path, monkeypatch):
    monkeypatch.setenv("DEEPCURL_CACHE_GB", str(0.3 / 1024))  # so that entries are evicted too
    list_cache_misses(range(30))
    pages, rng = np.fromfile(database_path, np.uint8).reshape(-1, 4096), np.random.default_rng(0)
    for _ in range(60):
        corrupt_pages = pages.copy()
        corrupt_pages[rng.integers(1, len(pages))] = pages[rng.integers(len(pages))]
        corrupt_pages[rng.integers(8, size=4), rng.integers(-300, 20, size=4)] = rng.integers(256, size=4)
        corrupt_pages.tofile(database_path)
        assert set(list_cache_misses(range(20, 50))) >= set(range(30, 50))


def test_cache_hits_write_nothing_and_do_not_wait_for_a_writer(database_path, monkeypatch):
    list_cache_misses(range(600))
    content = database_path.read_bytes()
    assert list_cache_misses(range(600)) == [] and database_path.read_bytes() == content
    monkeypatch.setattr(embedding_cache, "LOCK_TIMEOUT_SECONDS", 0)
    execute_sql(database_path, "UPDATE uses SET used = 0")
    with closing(sqlite3.connect(database_path)) as writer:
        writer.execute("BEGIN IMMEDIATE")
        assert list_cache_misses([1000, *range(600)]) == [1000]


def test_a_read_only_cache_serves_its_entries(database_path, monkeypatch):
    list_cache_misses(range(600))
    execute_sql(database_path, "UPDATE uses SET used = 0")
    connect = sqlite3.connect  # permissions would not stop root
    monkeypatch.setattr(
        sqlite3, "connect", lambda path, **options: connect(f"file:{path}?mode=ro", uri=True, **options)
    )
    assert list_cache_misses([1000, *range(600)]) == list_cache_misses([1000, *range(600)]) == [1000]


def test_a_hit_updates_an_access_time_that_is_older_than_a_day(database_path):
    list_cache_misses([1, 2])
    execute_sql(database_path, "UPDATE uses SET used = used - 25 * 3600")
    assert list_cache_misses([2]) == []
    with closing(sqlite3.connect(database_path)) as database:
        ages = [(time.time() - used) / 3600 for (used,) in database.execute("SELECT used FROM uses ORDER BY id")]
    assert ages == pytest.approx([25, 0], abs=0.5)


def test_everything_is_computed_if_the_cache_directory_is_unusable(database_path, monkeypatch):
    database_path.write_text("a file, not a directory")
    monkeypatch.setenv("DEEPCURL_CACHE", str(database_path / "subdirectory"))
    assert list_cache_misses([1]) == list_cache_misses([1]) == [1]
