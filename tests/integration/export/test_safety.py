"""An export never modifies existing files, is atomic, and contains only the data that was scored."""

import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers.errors import get_error_message

import deepcurl
from deepcurl.utils.files import lock_file

SELF_KILLING_EXPORT_SCRIPT = """
import os, shutil, signal, sys, deepcurl
copy = shutil.copyfile
shutil.copyfile = lambda *paths: (copy(*paths), os.kill(os.getpid(), signal.SIGKILL))
deepcurl.export(*sys.argv[1:])
"""


@pytest.fixture
def scored_images(workspace):
    """The bytes of three images by id, of which `workspace` has a study."""
    images = workspace.write_images("cat/1.png", "cat/2.png", "dog/1.png")
    workspace.create_study("photos")
    return images


def test_an_export_neither_overwrites_files_nor_writes_into_the_source(workspace, scored_images):
    workspace.write_file("existing/file.txt", "content")
    (workspace.directory / "link").symlink_to(workspace.directory / "photos/cat")
    files_before = workspace.read_files(workspace.directory)
    for name in ("existing", "existing/file.txt", "photos", "link"):
        assert "never overwrites" in get_error_message(workspace.run_export, workspace.directory / name)
    for name in ("photos/clean", "photos/cat/a/b", "link/clean"):
        assert "within the source" in get_error_message(workspace.run_export, workspace.directory / name)
    assert "cannot export" in get_error_message(workspace.run_export, workspace.directory / "existing/file.txt/below")
    assert workspace.read_files(workspace.directory) == files_before
    workspace.destination.mkdir()
    workspace.run_export()
    assert workspace.read_exported_images() == scored_images
    assert not (workspace.destination / "cat/1.png").samefile(workspace.directory / "photos/cat/1.png")


def test_a_killed_export_leaves_no_destination_and_the_next_removes_its_staging_directory(workspace, scored_images):
    command = [sys.executable, "-c", SELF_KILLING_EXPORT_SCRIPT, workspace.paths.directory, workspace.destination]
    assert subprocess.run(command).returncode == -signal.SIGKILL
    (work_directory,) = workspace.directory.glob(".*")
    assert list(work_directory.rglob("*.png"))
    assert not workspace.destination.exists()
    with lock_file(work_directory / "lock"):
        assert "another export" in get_error_message(workspace.run_export)
    workspace.run_export()
    assert workspace.read_exported_images() == scored_images
    assert not work_directory.exists()


def test_a_full_disk_is_reported_and_leaves_no_files(workspace, scored_images, monkeypatch):
    def raise_disk_full(*paths):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(shutil, "copyfile", raise_disk_full)
    assert "no space" in get_error_message(workspace.run_export)
    assert sorted(path.name for path in workspace.directory.iterdir()) == ["photos", "results"]


@pytest.mark.parametrize(
    ("modify_source", "expected_message"),
    [
        (lambda workspace: workspace.write_file("photos/cat/2.png"), "'cat/2.png' has different content"),
        (lambda workspace: workspace.write_file("photos/dog/9.png"), "'dog/9.png' is new"),
        (lambda workspace: (workspace.directory / "photos/cat/1.png").unlink(), "'cat/1.png' is missing"),
        (lambda workspace: shutil.rmtree(workspace.directory / "photos"), "photos: no such file or directory"),
    ],
)
def test_a_changed_source_directory_is_detected(workspace, scored_images, modify_source, expected_message):
    modify_source(workspace)
    assert expected_message in get_error_message(workspace.run_export)
    assert not workspace.destination.exists()


def test_a_source_that_was_only_touched_is_unchanged(workspace, scored_images):
    os.utime(workspace.directory / "photos/cat/1.png", (0, 0))
    assert workspace.run_export().examples == 3


def test_changed_rows_of_a_single_file_source_are_detected(workspace):
    images = [workspace.generate_png() for _ in range(3)]
    pq.write_table(pa.table({"img": images, "label": [0, 1, 1]}), path := workspace.directory / "set.parquet")
    workspace.create_study("set.parquet")
    pq.write_table(pa.table({"img": images, "label": [0, 1, 0]}), path)
    assert "(2 has a different label)" in get_error_message(workspace.run_export)
    pq.write_table(pa.table({"img": [images[0], images[2], images[1]], "label": [0, 1, 1]}), path)
    assert "(1 has different content, 2 has different content)" in get_error_message(workspace.run_export)

    np.savez(path := workspace.directory / "set.npz", embeddings=np.eye(3), labels=[0, 1, 1])
    workspace.create_study("set.npz")
    np.savez(path, embeddings=np.eye(3)[[0, 2, 1]], labels=[0, 1, 1])
    assert "(1 has different content, 2 has different content)" in get_error_message(workspace.run_export)


def test_a_study_with_a_limit_exports_its_sample_and_lists_the_other_rows(workspace):
    workspace.write_images(*(f"{name}/{number}.png" for name in "ab" for number in range(4)))
    assert workspace.create_study("photos", limit=4).run_export().examples == len(workspace.read_exported_images()) == 4
    assert [row[-1] for row in workspace.read_changes()] == ["outside `limit`"] * 4


def test_the_change_list_escapes_formulas(workspace):
    workspace.write_images("=a/1.png", "=a/2.png", "@b/1.png")
    workspace.create_study("photos", relabel={"=a/2.png": "@b"}).run_export()
    assert workspace.read_changes() == [("'=a/2.png", "relabelled", "'=a", "'@b", "'@b/2.png", "a decision")]


def test_invalid_empty_or_stale_results_raise_an_error(workspace, scored_images):
    assert "not a results directory" in get_error_message(
        deepcurl.export, workspace.directory / "photos", workspace.destination
    )
    assert "did you mean 'pretrained'" in get_error_message(
        deepcurl.export, workspace.paths.directory, workspace.destination, student="pretrain"
    )
    stale_scores = workspace.paths.scores.read_bytes()
    assert "nothing to export" in get_error_message(workspace.create_study("photos", drop=scored_images).run_export)
    workspace.write_file("photos/cat/1.png")
    workspace.create_study("photos").paths.scores.write_bytes(stale_scores)
    assert "did not reach its scores" in get_error_message(workspace.run_export)
