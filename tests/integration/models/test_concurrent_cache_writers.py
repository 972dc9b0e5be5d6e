"""The embedding cache with several writing processes."""

import os
import subprocess
import sys

import pytest
from helpers.embedding_cache import list_cache_misses

ENDLESS_WRITER = """
import itertools
import numpy as np
from deepcurl.models.embedding_cache import iterate_cached_layers
for start in itertools.count(0, 40):
    keys = [str(number) for number in range(start, start + 50)]
    list(iterate_cached_layers("net", keys, lambda rows: {"a": (start + rows[:, None] + np.arange(2000)).astype("f2")}))
    print(start, flush=True)
"""
# SQLite's VFS `unix-none` takes no locks, which simulates nodes whose file locks are local.
LOCKLESS_WRITER = """
import sqlite3, sys
import numpy as np
from deepcurl.models.embedding_cache import iterate_cached_layers
connect = sqlite3.connect
sqlite3.connect = lambda path, **options: connect(f"file:{path}?vfs=unix-none", uri=True, **options)
rng = np.random.default_rng(int(sys.argv[1]))
print(flush=True)
input()
for _ in range(60):
    numbers = rng.choice(1000, 20)
    expected = (numbers[:, None] + np.arange(2000)).astype("f2")
    (layers,) = iterate_cached_layers("net", list(map(str, numbers)), lambda rows: {"a": expected[rows]})
    assert np.array_equal(layers["a"], expected)
"""


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DEEPCURL_CACHE", str(tmp_path))


def test_writers_without_shared_locks_never_read_a_wrong_value():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", LOCKLESS_WRITER, seed], **pipes) for seed in "12"]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        os.write(writer.stdin.fileno(), b"\n")
    for writer in writers:
        writer.communicate(timeout=300)
    assert [writer.returncode for writer in writers] == [0, 0]
    list_cache_misses(range(1000))  # asserts every value


def test_killed_writers_leave_valid_entries():
    writers = [subprocess.Popen([sys.executable, "-c", ENDLESS_WRITER], stdout=subprocess.PIPE) for _ in range(2)]
    for writer in writers:
        while int(writer.stdout.readline()) < 400:
            pass
    for writer in writers:
        writer.kill()
        writer.communicate()
    assert min(list_cache_misses(range(3000)), default=3000) >= 450
