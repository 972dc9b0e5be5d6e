"""Atomic writes, detection of truncated files, and file locks that are released when their process exits."""

import errno
import fcntl
import json
import math
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from deepcurl.errors import DeepCurlError

FILE_HEADERS = {
    ".parquet": b"PAR1",
    ".png": b"\x89PNG",
    ".pdf": b"%PDF",
    ".html": b"<!doctype html>",
    ".json": b'{\n "signature"',
}
FILE_TRAILERS = {".parquet": b"\0PAR1", ".png": b"IEND", ".pdf": b"%%EOF", ".html": b"</html>", ".pt": b"PK\5\6"}
TRAILER_SEARCH_BYTES = 32
SIGNATURE_SEARCH_BYTES = 1024


@contextmanager
def write_file_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write. If the block succeeds, flush that file to disk and rename it to `path`.

    The temporary name is fixed, so a rerun overwrites what a killed job left. Each file has one writer at a time:
    the holder of its job's lock.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".draft-{path.name}")
    temporary_path.unlink(missing_ok=True)
    try:
        yield temporary_path
        with temporary_path.open("rb") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    """Write `value` to `path` atomically."""
    with write_file_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(value, indent=1), encoding="utf-8")


def read_json(path: Path) -> Any:
    """Return the value in `path`. Raise DeepCurlError if the file is not valid JSON."""
    with wrap_corruption_errors(path):
        return json.loads(path.read_text(encoding="utf-8"))


@contextmanager
def wrap_corruption_errors(path: Path) -> Iterator[None]:
    """Convert a parse error in the study file `path`, as after a full disk or an interrupted copy, to DeepCurlError."""
    try:
        yield
    except (ValueError, EOFError) as error:
        raise DeepCurlError(f"{path.resolve()} is corrupt or truncated: delete it, and run again") from error


def is_complete_file(path: Path) -> bool:
    """Return whether `path` exists and has the size or the trailer that its format requires.

    The suffix gives the format. A readable file of an unknown format counts as complete.
    """
    try:
        size = path.stat().st_size
        with path.open("rb") as file:
            if path.suffix == ".json":
                json.load(file)
            elif path.suffix == ".npy":
                from numpy.lib import format as npy

                npy.read_magic(file)
                shape, _, dtype = npy.read_array_header_1_0(file)
                return size == file.tell() + math.prod(shape) * dtype.itemsize
            elif path.suffix == ".safetensors":
                header_size = int.from_bytes(file.read(8), "little")
                header = json.loads(file.read(min(size, header_size)))
                return size == file.tell() + max(tensor.get("data_offsets", [0])[-1] for tensor in header.values())
            elif path.suffix in FILE_TRAILERS:
                file.seek(max(0, size - TRAILER_SEARCH_BYTES))
                return FILE_TRAILERS[path.suffix] in file.read()
    except (OSError, ValueError):
        return False
    return True


def is_truncated(path: Path) -> bool:
    """Return whether `path` exists but is incomplete."""
    return path.exists() and not is_complete_file(path)


def has_signature(path: Path, signature: str) -> bool:
    """Return whether `signature` occurs in the first `SIGNATURE_SEARCH_BYTES` of `path`."""
    with path.open("rb") as file:
        return signature.encode() in file.read(SIGNATURE_SEARCH_BYTES)


def is_truncated_before_signature(path: Path) -> bool:
    """Return whether `path` starts like a study file of its format, but may have lost its signature by truncation.

    A Parquet file is signed in its footer, so any truncation removes the signature.
    """
    with path.open("rb") as file:
        prefix = file.read(SIGNATURE_SEARCH_BYTES)
    has_header = path.suffix in FILE_HEADERS and prefix.startswith(FILE_HEADERS[path.suffix][: len(prefix)])
    can_lack_signature = path.suffix == ".parquet" or len(prefix) < SIGNATURE_SEARCH_BYTES
    return has_header and can_lack_signature and not is_complete_file(path)


def link_or_copy_file(source: Path, destination: Path) -> None:
    """Make `destination` a hard link to `source`, or a copy if the file system has no hard links."""
    with write_file_atomically(destination) as temporary_path:
        try:
            temporary_path.hardlink_to(source.resolve())
        except OSError:
            shutil.copyfile(source, temporary_path)


@contextmanager
def lock_file(path: Path, wait: bool = True) -> Iterator[None]:
    """Hold an exclusive `flock` on `path`. If `wait` is false and the lock is held, raise BlockingIOError."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            raise DeepCurlError(
                f"the file system of {path.resolve()} does not support locks: choose another `results` directory"
            ) from None
        yield


def build_disk_full_error(directory: Path) -> DeepCurlError:
    return DeepCurlError(f"no space is left for {directory.resolve()}: free disk space, and run the same command again")


@contextmanager
def wrap_disk_full_errors(directory: Path) -> Iterator[None]:
    """Convert an exception caused by a full disk or quota to a DeepCurlError that names `directory`.

    Libraries wrap the OSError in their own exceptions, so the whole exception chain is searched.
    """
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause and getattr(cause, "errno", None) not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            cause = cause.__context__
        if not cause:
            raise
        raise build_disk_full_error(directory) from error
