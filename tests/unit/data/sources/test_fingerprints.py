"""Source fingerprints change with every file that is read, and with no other."""

import os
import time

import pytest
from helpers.errors import get_error_message

from deepcurl.data.sources.fingerprints import compute_source_fingerprint
from deepcurl.paths import STATE_DIRECTORY_NAME


def modify_content_only(path):
    """Change the content, but not the size or the mtime."""
    stat = path.stat()
    time.sleep(0.02)  # ctime has a coarse resolution
    path.write_bytes(bytes(4) + path.read_bytes()[4:])
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))


@pytest.mark.parametrize(
    ("source", "changed_file"),
    [
        ("photos", "photos/b/1.png"),
        ("list.csv", "photos/b/1.png"),
        ("photos", "photos/b/no_suffix"),
        ("data.npz", "data.npz"),
        ("*.parquet", "1.parquet"),
        ("images-idx3-ubyte", "labels-idx1-ubyte.gz"),
    ],
)
def test_fingerprint_covers_every_file_that_is_read(workspace, source, changed_file):
    workspace.write_images(["a/1.png", "b/1.png", "b/no_suffix"])
    workspace.write_parquet([0], name="0.parquet")
    workspace.write_parquet([0], name="1.parquet")
    workspace.write_file("list.csv", "path,label\nphotos\\b\\1.png,b\ngone.png,a")
    for name in ("data.npz", "images-idx3-ubyte", "labels-idx1-ubyte.gz"):
        workspace.write_file(name, "id,label\n0,a")
    before = compute_source_fingerprint(str(workspace.directory / source))
    modify_content_only(workspace.directory / changed_file)
    assert compute_source_fingerprint(str(workspace.directory / source)) != before


def test_fingerprint_ignores_path_spelling_hidden_files_and_study_output(workspace, monkeypatch):
    root = workspace.write_images(["a/1.png", "b/1.png"])
    before = compute_source_fingerprint(str(root))
    for name in (f"out/{STATE_DIRECTORY_NAME}/lock", "out/correlations.png", "a/.DS_Store"):
        workspace.write_file(f"photos/{name}", "x")
    monkeypatch.chdir(root / "a")
    assert compute_source_fingerprint("../") == before


def test_bare_name_is_built_in_and_relative_path_is_a_directory(workspace, monkeypatch):
    monkeypatch.chdir(workspace.directory)
    before = compute_source_fingerprint("digits")
    assert get_error_message(compute_source_fingerprint, "./digits") == "./digits: no such file or directory"
    workspace.write_images(["a/1.png", "b/1.png"], root="digits")
    assert compute_source_fingerprint("digits") == before
    assert (len(workspace.prepare_dataset("./digits")), len(workspace.prepare_dataset("digits"))) == (2, 1442)
