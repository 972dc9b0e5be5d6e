"""Write an export: validate the destination, stage it atomically, and dispatch to the writer of the source's format."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from deepcurl.data.export import arrays, class_directories, dataframes, label_files, parquet_shards, tar_shards
from deepcurl.data.export.plan import ExportPlan, ExportResult
from deepcurl.data.sources.source_files import SourceFiles
from deepcurl.errors import DeepCurlError, format_error_line
from deepcurl.utils.files import lock_file, wrap_disk_full_errors

WRITERS_BY_FORMAT = {
    "class_directories": class_directories.write_class_directories,
    "manifest": label_files.write_label_files,
    "parquet": parquet_shards.write_parquet_shards,
    "webdataset": tar_shards.write_tar_shards,
    "npz": arrays.write_npz,
    "idx": arrays.write_idx,
}


def write_dataset(plan: ExportPlan, output_directory: Path) -> ExportResult:
    """Write the rows of `plan` into the empty `output_directory`, in the source's format.

    Raise DeepCurlError if a column, array or companion file cannot be kept consistent with the changes.
    """
    if plan.source_files:
        return WRITERS_BY_FORMAT[plan.source_files.format](plan, plan.source_files, output_directory)
    if isinstance(plan.source.ids[0], str):  # the ids of a DataFrame are its image paths
        return dataframes.write_frame(plan, output_directory)
    return arrays.write_in_memory_data(plan, output_directory)


def validate_destination_unused(destination: Path) -> None:
    """Raise DeepCurlError unless `destination` is absent, or an empty directory other than the working directory."""
    exists = destination.exists(follow_symlinks=False)
    if exists and (destination.is_symlink() or not destination.is_dir() or any(destination.iterdir())):
        raise DeepCurlError(f"{destination} exists, and an export never overwrites: choose a new directory")
    if destination.resolve() == Path.cwd():
        raise DeepCurlError(f"{destination} is the working directory: choose a new directory")


def validate_destination_outside_source(destination: Path, source_path: str, source_files: SourceFiles) -> None:
    """Raise DeepCurlError if `destination` is inside a source directory, where it would become part of the dataset.

    If `source_path` is a single file, `destination` may be next to it.
    """
    paths = [*source_files.file_names, *(source_files.manifest.paths if source_files.manifest else [])]
    subdirectories = {path.rpartition("/")[0] for path in paths if not path.startswith(("/", "../"))} - {""}
    directories = [source_files.root / subdirectory for subdirectory in subdirectories]
    if not Path(source_path).is_file():
        directories.insert(0, source_files.root)
    for directory in directories:
        if destination.resolve().is_relative_to(directory.resolve()):
            raise DeepCurlError(f"{destination} is within the source, {directory}: choose a directory outside it")


@contextmanager
def stage_output_directory(destination: Path) -> Iterator[Path]:
    """Yield an empty hidden directory, and rename it to `destination` if the block succeeds.

    Leftovers of a killed export are removed. A concurrent export, or an I/O or encoding error, raises DeepCurlError.
    """
    destination = destination.resolve()
    work_directory = destination.with_name(f".deepcurl-export-{destination.name}")
    staging_directory = work_directory / "draft"
    try:
        with wrap_disk_full_errors(destination.parent), ExitStack() as stack:
            stack.enter_context(lock_file(work_directory / "lock", wait=False))
            stack.callback(shutil.rmtree, work_directory, ignore_errors=True)
            shutil.rmtree(staging_directory, ignore_errors=True)
            staging_directory.mkdir()
            yield staging_directory
            staging_directory.rename(destination)  # fails unless `destination` is absent or an empty directory
    except BlockingIOError:
        raise DeepCurlError(f"another export is writing {destination}: wait for it to finish") from None
    except UnicodeEncodeError as error:
        text = error.object[error.start : error.end]
        raise DeepCurlError(
            f"a label file's encoding cannot represent {text!r}: save it as UTF-8, and score again"
        ) from error
    except OSError as error:
        file_suffix = f" ({error.filename})" if error.filename else ""
        raise DeepCurlError(f"cannot export to {destination}: {format_error_line(error)}{file_suffix}") from error
