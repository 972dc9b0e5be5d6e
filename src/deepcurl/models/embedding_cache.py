"""An SQLite cache of each backbone's layer outputs for each image, shared by all runs and studies.

The cache only saves time: whatever cannot be read or verified is computed. Where file locks are local to a node, two
writers can corrupt the database in any way. Each entry's checksum therefore covers its key and its layer widths too.
"""

import hashlib
import json
import math
import os
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import batched

import numpy as np

from deepcurl.errors import DeepCurlError
from deepcurl.paths import get_cache_directory

LayerOutputs = dict[str, np.ndarray]
"""The float16 outputs (N, D) of each layer, by layer name."""

CACHE_SIZE_ENV = "DEEPCURL_CACHE_GB"
DEFAULT_CACHE_GIGABYTES = 4
BATCH_SIZE = 512
LOCK_TIMEOUT_SECONDS = 60
ACCESS_TIME_RESOLUTION_SECONDS = 24 * 3600
"""A run without misses writes only if an entry's recorded access time is older than this."""
UNAVAILABLE_ERROR_CODES = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_READONLY,
}
"""Any other error means that the database is corrupt."""
SELECT_USED_BYTES = """
SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""
SCHEMA = """
PRAGMA auto_vacuum = FULL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS layouts (backbone TEXT PRIMARY KEY, widths TEXT);
CREATE TABLE IF NOT EXISTS uses (id INTEGER PRIMARY KEY, key BLOB UNIQUE, used REAL);
CREATE INDEX IF NOT EXISTS by_age ON uses (used);
CREATE TABLE IF NOT EXISTS entries (id INTEGER PRIMARY KEY, checksum INTEGER, content BLOB);
COMMIT;
"""
SELECT_ENTRY = """
SELECT checksum, CAST(widths AS BLOB), content, used < :expiry FROM uses JOIN entries USING (id), layouts
WHERE key = :key AND backbone = :backbone AND widths IS NOT NULL AND typeof(content) = 'blob'
"""

Transaction = Callable[[sqlite3.Connection], None]


def get_max_cache_bytes() -> float:
    """Return the size limit that `DEEPCURL_CACHE_GB` sets. A limit of 0 disables the cache."""
    setting = os.environ.get(CACHE_SIZE_ENV) or DEFAULT_CACHE_GIGABYTES
    try:
        gigabytes = float(setting)
    except ValueError:
        gigabytes = math.nan
    if not gigabytes >= 0:
        raise DeepCurlError(f"{CACHE_SIZE_ENV} must be a number of gigabytes, not {setting!r}")
    return gigabytes * 2**30


def _compute_checksum(key: bytes, widths: bytes, content: bytes) -> int:
    return zlib.crc32(content, zlib.crc32(key + widths))


class EmbeddingCache:
    """The cache entries of one run.

    `backbone_key` identifies the weights and settings, and `image_keys` are the hashes of the run's images.
    """

    def __init__(self, backbone_key: str, image_keys: Sequence[str]) -> None:
        self._backbone_key, self._image_keys = backbone_key, image_keys
        self._max_bytes, self._start_time = get_max_cache_bytes(), time.time()
        self._path = get_cache_directory() / "embeddings.sqlite"
        self._is_readable = self._is_writable = self._max_bytes > 0
        self._is_access_recorded = False
        self.layer_widths: dict[str, int] = {}

    def _run_transaction(self, begin_statement: str, transaction: Transaction) -> bool:
        """Return False if the database is unavailable. A corrupt one is deleted.

        Each transaction has its own connection, so that the file may be deleted at any moment.
        """
        try:
            if not self._path.exists():
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._path.touch(0o600)  # embeddings reveal the content of the images
            with closing(sqlite3.connect(self._path, timeout=LOCK_TIMEOUT_SECONDS)) as database, database:
                if not database.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
                    database.executescript(SCHEMA)
                database.execute(begin_statement)
                transaction(database)
        except OSError:
            return False
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:  # an error's text may quote corrupt bytes
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in UNAVAILABLE_ERROR_CODES:
                return False
            with suppress(OSError):
                self._path.unlink()
        return True

    def _run_read(self, transaction: Transaction) -> None:
        self._is_readable = self._is_readable and self._run_transaction("BEGIN", transaction)
        self._is_writable &= self._is_readable

    def _run_write(self, transaction: Transaction) -> None:
        self._is_writable = self._is_writable and self._run_transaction("BEGIN IMMEDIATE", transaction)

    def _compute_entry_key(self, image_key: str) -> bytes:
        return hashlib.sha256(f"{self._backbone_key} {image_key}".encode()).digest()[:16]

    def _record_access(self) -> None:
        """Update the access time of all this run's entries, once, so that eviction removes others."""

        def update_times(database: sqlite3.Connection) -> None:
            rows = ((self._start_time, self._compute_entry_key(image_key)) for image_key in self._image_keys)
            database.executemany("UPDATE uses SET used = ? WHERE key = ?", rows)

        if not self._is_access_recorded:
            self._run_write(update_times)
            self._is_access_recorded = True

    def has_all_images(self) -> bool:
        """Return whether every image of the run has an entry. Checksums are not verified."""
        is_complete = False

        def check_keys(database: sqlite3.Connection) -> None:
            nonlocal is_complete
            keys = map(self._compute_entry_key, self._image_keys)
            is_complete = all(database.execute("SELECT 1 FROM uses WHERE key = ?", [key]).fetchall() for key in keys)

        self._run_read(check_keys)
        return is_complete

    def read_entries(self, image_keys: Sequence[str]) -> dict[str, bytes]:
        """Return the content of each image that has a valid entry, and set `layer_widths` if any has."""
        contents, valid_widths, has_expired_time = {}, b"", False
        parameters = {"backbone": self._backbone_key, "expiry": self._start_time - ACCESS_TIME_RESOLUTION_SECONDS}

        def select_entries(database: sqlite3.Connection) -> None:
            nonlocal valid_widths, has_expired_time
            for image_key in image_keys:
                key = self._compute_entry_key(image_key)
                for checksum, widths, content, is_expired in database.execute(SELECT_ENTRY, parameters | {"key": key}):
                    if checksum == _compute_checksum(key, widths, content):
                        contents[image_key], valid_widths = content, widths
                        has_expired_time |= bool(is_expired)

        self._run_read(select_entries)
        if contents:
            self.layer_widths = json.loads(valid_widths)
        if has_expired_time:
            self._record_access()
        return contents

    def write_entries(self, contents: dict[str, bytes]) -> None:
        """Store each image's content, whose layers have the current `layer_widths`, if it fits in the size limit."""
        widths = json.dumps(self.layer_widths)

        def insert_entries(database: sqlite3.Connection) -> None:
            if not self._evict_entries(database, sum(len(content) + 4096 for content in contents.values())):
                return
            database.execute("REPLACE INTO layouts VALUES (?, ?)", [self._backbone_key, widths])
            for image_key, content in contents.items():
                key = self._compute_entry_key(image_key)
                query = "INSERT INTO uses VALUES (NULL, ?, ?) ON CONFLICT (key) DO UPDATE SET used = used RETURNING id"
                for (entry_id,) in database.execute(query, [key, self._start_time]).fetchall():
                    checksum = _compute_checksum(key, widths.encode(), content)
                    database.execute("REPLACE INTO entries VALUES (?, ?, ?)", [entry_id, checksum, content])

        self._record_access()
        self._run_write(insert_entries)

    def _evict_entries(self, database: sqlite3.Connection, required_bytes: int) -> bool:
        """Delete least recently used entries of other runs. Return whether `required_bytes` then fit."""
        while database.execute(SELECT_USED_BYTES).fetchone()[0] + required_bytes > self._max_bytes:
            query = "SELECT id FROM uses WHERE used < ? ORDER BY used LIMIT 64"
            if not (entry_ids := database.execute(query, [self._start_time]).fetchall()):
                return False
            database.executemany("DELETE FROM entries WHERE id = ?", entry_ids)
            if not database.executemany("DELETE FROM uses WHERE id = ?", entry_ids).rowcount:
                raise sqlite3.DatabaseError("the index by_age lists rows that the table uses lacks")
        return True


def iterate_cached_layers(
    backbone_key: str, image_keys: Sequence[str], compute_layers: Callable[[np.ndarray], LayerOutputs]
) -> Iterator[LayerOutputs]:
    """Yield the layer outputs for consecutive batches of `image_keys`.

    `compute_layers` receives the indices into `image_keys` of a batch's cache misses, and its result is cached.
    """
    cache = EmbeddingCache(backbone_key, image_keys)
    for rows in batched(range(len(image_keys)), BATCH_SIZE):
        keys = [image_keys[row] for row in rows]
        contents = cache.read_entries(keys)
        if missing_rows := {key: row for row, key in zip(rows, keys, strict=True) if key not in contents}:
            layers = compute_layers(np.array(list(missing_rows.values())))
            cache.layer_widths = {name: values.shape[1] for name, values in layers.items()}
            matrix = np.hstack(list(layers.values()))
            new_contents = {key: values.tobytes() for key, values in zip(missing_rows, matrix, strict=True)}
            cache.write_entries(new_contents)
            contents |= new_contents
        matrix = np.frombuffer(b"".join(contents[key] for key in keys), np.float16).reshape(len(keys), -1)
        boundaries = np.cumsum(list(cache.layer_widths.values()))[:-1]
        yield dict(zip(cache.layer_widths, np.split(matrix, boundaries, 1), strict=True))
