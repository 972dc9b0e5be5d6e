"""Export array sources: an .npz file, IDX file pairs, or data that was passed in memory."""

import gzip
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from deepcurl.data.export.companions import find_companions, write_companions
from deepcurl.data.export.file_names import create_empty_file
from deepcurl.data.export.npz import rewrite_npz
from deepcurl.data.export.output_tree import OutputTree
from deepcurl.data.export.plan import ExportPlan, ExportResult
from deepcurl.data.sources.readers import idx
from deepcurl.data.sources.source_files import SourceFiles
from deepcurl.errors import DeepCurlError

NPZ_FILE_NAME = "data.npz"


def write_npz(plan: ExportPlan, source_files: SourceFiles, output_directory: Path) -> ExportResult:
    """Write the source's .npz under its own name, with every array consistent with `plan`."""
    file_name = source_files.file_names[0]
    output_path = create_empty_file(output_directory, file_name)
    rewrite_npz(source_files.paths[0], output_path, plan, range(len(plan.raw_labels)))
    return ExportResult(file_name)


def write_idx(plan: ExportPlan, source_files: SourceFiles, output_directory: Path) -> ExportResult:
    """Write each pair of IDX files (images, labels) that retains a row, with its names and compression."""
    for label in plan.added_classes:
        if label not in range(256):
            raise DeepCurlError(
                f"{source_files.paths[1]} stores labels from 0 to 255, and cannot store the class {label!r}"
            )
    tree, file_names = OutputTree(source_files.root, output_directory, {}), source_files.file_names
    retained_rows, start = np.array(list(plan.labels)), 0
    for images_name, labels_name in zip(file_names[::2], file_names[1::2], strict=True):
        with idx.open_idx_file(source_files.root / images_name, 3) as (_, shape):
            rows = retained_rows[(retained_rows >= start) & (retained_rows < start + shape[0])]
        start += shape[0]
        if len(rows):
            images: Any = plan.source.load_images(rows)
            _write_idx_file(tree.create_file(images_name), (len(rows), *shape[1:]), images)
            labels = np.array([plan.labels[row] for row in rows.tolist()], np.uint8)
            _write_idx_file(tree.create_file(labels_name), labels.shape, [labels])
    companions, stems = find_companions(plan, tree), {name.removesuffix(".gz") for name in file_names}
    # The compressed or uncompressed duplicate of a pair would still hold the source's rows.
    companions.dataset_files = [path for path in companions.dataset_files if path.removesuffix(".gz") not in stems]
    write_companions(plan, tree, companions)
    return tree.build_result()


def _write_idx_file(path: Path, shape: tuple[int, ...], rows: Iterable[np.ndarray]) -> None:
    """Write the uint8 `rows` of an array of `shape`, compressed if `path` ends with .gz."""
    with gzip.open(path, "wb", 6) if path.suffix == ".gz" else path.open("wb") as file:
        file.write(idx.UINT8_MAGIC + struct.pack(f">B{len(shape)}I", len(shape), *shape))
        file.writelines(row.tobytes() for row in rows)


def write_in_memory_data(plan: ExportPlan, output_directory: Path) -> ExportResult:
    """Write an .npz of the ids, the labels, and every array that the study stores in full."""
    source, rows = plan.source, np.array(list(plan.labels))
    missing_label = "" if isinstance(source.list_classes()[0], str) else -1
    labels = np.array([missing_label if label is None else label for label in plan.labels.values()])
    arrays: dict[str, Any] = {"ids": np.array(source.ids)[rows], "labels": labels}
    arrays |= {name: values[rows] for name, values in source.arrays.items()}
    if source.image_loader:
        arrays["images"] = np.array(list(source.load_images(rows)))
    if source.groups and any(source.groups):
        arrays["groups"] = np.array([source.groups[row] or "" for row in plan.labels])
    if source.splits:
        arrays["split"] = np.array(source.splits.get_row_names(len(source.ids)))[rows]
    np.savez(create_empty_file(output_directory, NPZ_FILE_NAME), **arrays)
    if not (source.image_loader or source.arrays):
        plan.remarks.append("The data was passed in memory, so use the array `ids` to select its rows.")
    return ExportResult(NPZ_FILE_NAME)
