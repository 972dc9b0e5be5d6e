"""Rewrite an .npz with its array names, dtypes and compression. Large arrays are streamed, and nothing is unpickled."""

import math
import re
import shutil
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from deepcurl.config.schema import EMBEDDINGS, PROBABILITIES
from deepcurl.data.export.label_columns import (
    Relabeling,
    compute_dependent_values,
    encode_labels,
    is_history_name,
    is_label_name,
    split_name_words,
)
from deepcurl.data.export.plan import ExportPlan
from deepcurl.data.sources.dataset_source import normalize_value, read_stream_rows
from deepcurl.data.sources.named_splits import infer_split_type
from deepcurl.data.tables.labels import disambiguate_class_names
from deepcurl.errors import DeepCurlError

INPUT_NAMES = ("images", EMBEDDINGS, PROBABILITIES)
INPUT_WORDS = {"x", "y", "images", "labels", "targets", "data", "features", EMBEDDINGS, PROBABILITIES}
INDEX_WORDS = {"idx", "idxs", "ix", "ind", "inds", "index", "indexes", "indices", "rows"}
PERMUTATION_WORDS = {"perm", "permutation", "order", "shuffle", "shuffled", "argsort", "sorted"}
POINTER_WORDS = {"nn", "knn", "neighbor", "neighbors", "neighbour", "neighbours", "pairs", "edge", "edges", "of"}
METADATA_WORDS = {"shape", "size", "mean", "std", "version", "seed", "seeds", "palette", "counts", "epochs"}
GENERIC_WORDS = {"ids", "id", "set", "split", "subset", "fold", "folds", "sample", "samples", "example", "image"}
OTHER_AXIS_NAME = re.compile(r"feature|channel|column|token|vocab|pixel|group|patient|subject|user|video|cluster")
COUNT_WORDS = {"n", "num", "count", "size", "len", "length", "total"}
EXAMPLE_COUNT_NAME = re.compile(r"((n|num|count|len|length|total|samples?|examples?|images?|rows?|dataset size) ?)+")


@dataclass(frozen=True)
class StoredArray:
    """One member of the archive. A member that is not an .npy file has the shape ()."""

    archive: zipfile.ZipFile
    member: zipfile.ZipInfo
    shape: tuple[int, ...] = ()
    is_fortran: bool = False
    dtype: np.dtype = np.dtype(object)

    @property
    def name(self) -> str:
        return self.member.filename.removesuffix(".npy")

    @property
    def words(self) -> set[str]:
        return set(split_name_words(self.name))

    @property
    def is_scalar_column(self) -> bool:
        return self.shape[1:] in ((), (1,))

    def read_array(self) -> np.ndarray:
        with self.archive.open(self.member) as stream:
            return np.asarray(npy.read_array(stream, allow_pickle=False))

    def iterate_rows(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        if self.is_fortran:  # each row is spread over the whole file
            yield from self.read_array()[rows]
            return
        with self.archive.open(self.member) as stream:
            _read_header(stream)
            yield from read_stream_rows(stream, self.shape[1:], self.dtype, rows)


def _read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    return (npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0)(stream)


def list_stored_arrays(archive: zipfile.ZipFile) -> list[StoredArray]:
    arrays = []
    for member in archive.infolist():
        with archive.open(member) as stream:
            arrays.append(
                StoredArray(archive, member, *(_read_header(stream) if member.filename.endswith(".npy") else ()))
            )
    return arrays


def rewrite_npz(source_path: Path, output_path: Path, plan: ExportPlan, rows: Sequence[int]) -> None:
    """Rewrite an archive whose per-example arrays have the source's `rows`, and update those that refer to rows.

    Raise DeepCurlError, with the array's name, if an array cannot be kept consistent.
    """
    with zipfile.ZipFile(source_path) as source, zipfile.ZipFile(output_path, "w") as output:
        editor = ArchiveEditor(source_path.name, list_stored_arrays(source), plan, rows)
        contents = [(array, editor.edit_array(array)) for array in editor.arrays.values()]
        for array, content in contents:
            output.compression = array.member.compress_type
            with output.open(array.member.filename, "w", force_zip64=True) as stream:
                if content is None:
                    with source.open(array.member) as original:
                        shutil.copyfileobj(original, stream)
                elif isinstance(content, np.ndarray):
                    npy.write_array(stream, content, allow_pickle=False)
                else:
                    header = {"descr": npy.dtype_to_descr(array.dtype), "fortran_order": False}
                    shape = (len(editor.retained_rows), *array.shape[1:])
                    npy.write_array_header_1_0(stream, header | {"shape": shape})
                    stream.writelines(row.tobytes() for row in content)


class ArchiveEditor:
    """Edits the `arrays` of one archive, inferring the role of each from its name, shape and values.

    `rows` has the source row of each element along the example axis.
    """

    def __init__(self, file_name: str, arrays: list[StoredArray], plan: ExportPlan, rows: Sequence[int]) -> None:
        self.file_name, self.plan = file_name, plan
        self.relabeling = relabeling = plan.build_relabeling(rows)
        self.retained_rows = retained_rows = np.flatnonzero([row in plan.labels for row in rows])
        self.is_evaluation_only = np.array([row in plan.evaluation_only_rows for row in rows])
        self.arrays = {array.name: array for array in arrays}
        self.row_count = len(relabeling.source_labels)
        self.has_removed_rows = len(retained_rows) < self.row_count or bool(self.is_evaluation_only.any())
        self.new_indices = np.full(self.row_count, -1)
        self.new_indices[retained_rows] = np.arange(len(retained_rows))
        self.class_names: list[Any] = []
        if "classes" in self.arrays:
            self.class_names = disambiguate_class_names(
                map(normalize_value, self.arrays["classes"].read_array().ravel().tolist())
            )
        self.class_count = len(self.class_names or set(relabeling.source_labels) - {None})
        self.added_classes = plan.added_classes
        self.index_arrays = {
            array.name: edited for array in arrays if (edited := self._remap_indices(array)) is not None
        }

    def edit_array(self, array: StoredArray) -> np.ndarray | Iterator[np.ndarray] | None:
        """Return the new array, or an iterator over its rows, or None if it is copied unchanged."""
        if array.name in self.index_arrays:
            return self.index_arrays[array.name]
        if array.name == PROBABILITIES and self.added_classes:
            return self._append_probability_columns(array)
        if array.name in INPUT_NAMES:
            return array.iterate_rows(self.retained_rows)
        if array.name != "labels":
            if infer_split_type(array.name) not in (None, "train") and array.words & INPUT_WORDS:
                self._validate_split_array(array)
                return None
            if self._is_per_class(array):
                return self._edit_class_array(array)
            if array.shape[:1] != (self.row_count,):
                return self._edit_metadata(array)
        if array.dtype.hasobject:
            if self.has_removed_rows or (self.relabeling.new_labels and _is_current_label_name(array.name)):
                raise self._build_error(
                    array, "holds Python objects, which are never unpickled", "save it as str or numbers"
                )
            return None
        return self._edit_example_array(array)

    def _build_error(self, array: StoredArray, problem: str, advice: str = "remove it from the file") -> DeepCurlError:
        return DeepCurlError(f"cannot export the array {array.name!r} of {self.file_name}, which {problem}: {advice}")

    def _append_probability_columns(self, array: StoredArray) -> np.ndarray:
        """Return the retained rows with a column of zeros for each added class, which must follow the other classes."""
        values, classes = array.read_array()[self.retained_rows], self.plan.source.list_classes()
        is_appended = bool(self.class_names) or sorted([*classes, *self.added_classes])[: len(classes)] == classes
        if not is_appended:
            problem = f"has no column for the new class {self.added_classes[0]!r}"
            raise self._build_error(array, problem, "add the column and the class's name in 'classes', and score again")
        return np.pad(values, [(0, 0), (0, len(self.added_classes))])

    def _is_per_class(self, array: StoredArray) -> bool:
        if array.name == "classes":
            return True
        is_ambiguous = self.class_count == self.row_count and not array.words & {"names", "counts"}
        return array.shape[:1] == (self.class_count,) and is_label_name(array.name) and not is_ambiguous

    def _has_index_name(self, array: StoredArray) -> bool:
        """Return whether the name of `array` suggests that it holds row indices or ids."""
        words = array.words
        if words & (INPUT_WORDS | METADATA_WORDS) or OTHER_AXIS_NAME.search(array.name) or self._is_per_class(array):
            return False
        if array.shape[0] == self.row_count:  # `sample_index`, `fold` and `class_idx` are ordinary columns
            is_split_index = infer_split_type(array.name) and words & INDEX_WORDS
            return bool(words & (PERMUTATION_WORDS | POINTER_WORDS) or is_split_index) and not is_label_name(array.name)
        is_generic = all(word in GENERIC_WORDS or word.isdigit() or infer_split_type(word) for word in words)
        is_split_list = infer_split_type(array.name) and array.dtype.kind in "SU"
        return bool(is_generic or is_split_list or words & (INDEX_WORDS | PERMUTATION_WORDS | POINTER_WORDS))

    def _remap_indices(self, array: StoredArray) -> np.ndarray | None:
        """Return `array` renumbered, without the removed rows, or None if it holds no row indices."""
        words, has_row_shape = array.words, array.shape[:1] == (self.row_count,)
        if not (self.has_removed_rows and array.shape and array.dtype.kind in "iufSU" and self._has_index_name(array)):
            return None
        values = array.read_array()
        if not has_row_shape and values.ndim == 1 and (id_array := self._find_id_array(array, values)) is not None:
            return np.asarray(values[np.isin(values, id_array[self.retained_rows])])
        if values.dtype.kind in "SU" or (values.dtype.kind == "f" and (values % 1 != 0).any()):
            return None
        if has_row_shape and not words & POINTER_WORDS and len(np.unique(values)) < values.size:
            return None
        if values.size and not -1 <= values.min() <= values.max() < self.row_count:
            if has_row_shape or not words & INDEX_WORDS:
                return None
            raise self._build_error(array, f"has indices outside the {self.row_count:,} rows")
        if has_row_shape and words & POINTER_WORDS:
            values = values[self.retained_rows]
        is_padding = values < 0
        remapped = np.where(is_padding, -1, self.new_indices[values.astype(np.int64)])
        is_retained = is_padding | (remapped >= 0)
        if self.plan.is_scored_split_name(array.name):
            is_retained &= is_padding | ~self.is_evaluation_only[values.astype(np.int64)]
        if is_retained.all():
            return remapped.astype(values.dtype)
        if words & POINTER_WORDS or values.size != max(values.shape):
            raise self._build_error(array, "refers to removed rows, and cannot lose single elements")
        shape = [-1 if length == values.size else 1 for length in values.shape]
        return np.asarray(remapped[is_retained].astype(values.dtype).reshape(shape if values.size > 1 else -1))

    def _find_id_array(self, array: StoredArray, values: np.ndarray) -> np.ndarray | None:
        """Return the per-example ids that `values` are taken from, as `train_ids` is from `ids`."""
        if values.dtype.kind in "SU" or "ids" in array.words:
            for other in self.arrays.values():
                is_id_array = values.dtype.kind in "SU" or other.words & {"id", "ids"}
                is_comparable = other.shape == (self.row_count,) and other.dtype.kind == values.dtype.kind
                if is_id_array and is_comparable and np.isin(values, ids := other.read_array()).all():
                    return ids
        return None

    def _edit_example_array(self, array: StoredArray) -> np.ndarray | Iterator[np.ndarray]:
        if array.dtype.names:
            values = array.read_array()
            fields = {name: self.relabel_array(f"{array.name}.{name}", values[name]) for name in array.dtype.names}
            dtype = [(name, field.dtype, field.shape[1:]) for name, field in fields.items()]
            return np.asarray(np.rec.fromarrays(list(fields.values()), dtype))[self.retained_rows]
        is_class_matrix = len(array.shape) == 2 and array.shape[1] <= 2 * len(self.relabeling.classes)
        if self.relabeling.new_labels and (array.is_scalar_column or is_class_matrix or is_label_name(array.name)):
            return np.asarray(self.relabel_array(array.name, array.read_array())[self.retained_rows])
        return array.iterate_rows(self.retained_rows)

    def relabel_array(self, name: str, values: np.ndarray) -> np.ndarray:
        """Return a copy of the per-example `values` (N, ...), updated in the relabeled rows if they encode labels."""
        is_scalar_column = values.shape[1:] in ((), (1,))
        cells = values.ravel().tolist() if is_scalar_column else values
        if name == "labels":
            class_names = self.class_names and [*self.class_names, *self.added_classes]
            updates = encode_labels(name, cells, self.relabeling, class_names) if self.relabeling.new_labels else {}
        elif not is_history_name(name) and (one_hot := self._relabel_one_hot(values)) is not None:
            return one_hot
        else:
            updates = compute_dependent_values(name, cells, self.relabeling, self.file_name)
        return _assign_values(values, updates)

    def _relabel_one_hot(self, values: np.ndarray) -> np.ndarray | None:
        """Return one-hot `values` with a column for every new label, or None if no class lacks an example."""
        source_labels, classes = self.relabeling.source_labels, self.relabeling.classes
        if values.ndim != 2 or values.shape[1] < 2 or set(self.relabeling.new_labels.values()) <= set(source_labels):
            return None
        rows = [row for row, label in enumerate(source_labels) if label is not None]
        labels_as_columns = {label: label for label in classes if isinstance(label, int) and label >= 0}
        for columns in (self.relabeling.class_indices, labels_as_columns):
            with suppress(KeyError, IndexError):
                if np.array_equal(values[rows], np.eye(values.shape[1])[[columns[source_labels[row]] for row in rows]]):
                    new_columns = [columns[label] for label in self.relabeling.new_labels.values()]
                    values = np.pad(values, [(0, 0), (0, max(0, max(new_columns) + 1 - values.shape[1]))])
                    values[list(self.relabeling.new_labels)] = np.eye(values.shape[1])[new_columns]
                    return values
        return None

    def _edit_class_array(self, array: StoredArray) -> np.ndarray | None:
        """Return the updated class counts or class names, or None if the per-class `array` does not change."""
        if array.dtype.hasobject:
            values = None
        elif (values := array.read_array()).dtype.kind in "iuf" and array.name != "classes":
            source_labels = self.relabeling.source_labels
            old_counts = _count_classes(source_labels, self.relabeling)[: self.class_count]
            if np.array_equal(values, old_counts) and not is_history_name(array.name):
                labels = [
                    self.relabeling.new_labels.get(row, source_labels[row]) for row in self.retained_rows.tolist()
                ]
                return _count_classes(labels, self.relabeling).astype(values.dtype)
        if not self.added_classes or is_history_name(array.name):
            return None
        if values is not None and values.size == self.class_count:
            names = [normalize_value(value) for value in values.ravel().tolist()]
            if array.name == "classes" or names == list(self.relabeling.classes[: self.class_count]):
                padded = np.resize(values, (self.class_count + len(self.added_classes), *values.shape[1:]))
                return _assign_values(padded, dict(enumerate(self.added_classes, self.class_count)))
        raise self._build_error(array, f"has an entry for each class, but none for {self.added_classes[0]!r}")

    def _validate_split_array(self, array: StoredArray) -> None:
        """Raise DeepCurlError if an array such as `train_labels` is aligned with an index array that loses elements."""
        for name, edited in self.index_arrays.items():
            is_aligned = (
                infer_split_type(name) == infer_split_type(array.name)
                and self.arrays[name].shape[:1] == array.shape[:1]
            )
            if is_aligned and infer_split_type(name) and edited.shape != self.arrays[name].shape:
                raise self._build_error(array, f"has a row for each element of {name!r}")

    def _edit_metadata(self, array: StoredArray) -> np.ndarray | None:
        """Edit an array whose first axis is not the example axis."""
        if array.dtype.kind in "iu" and math.prod(array.shape) == 1:
            return self._edit_count(array)
        if (
            self.relabeling.new_labels
            and infer_split_type(array.name) == "train"
            and _is_current_label_name(array.name)
        ):
            raise self._build_error(array, "holds labels for only some of the rows")
        self._validate_split_array(array)
        if array.shape.count(self.row_count) == 1 and not array.words & METADATA_WORDS and not array.dtype.hasobject:
            if any(self.row_count in self.arrays[name].shape[1:] for name in INPUT_NAMES if name in self.arrays):
                if self.has_removed_rows:
                    raise self._build_error(array, f"has an axis of {self.row_count:,} examples or features")
                return None
            axis = array.shape.index(self.row_count)
            values = self.relabel_array(array.name, np.moveaxis(array.read_array(), axis, 0))
            return np.moveaxis(values[self.retained_rows], 0, axis)
        if self.has_removed_rows and array.dtype.kind in "iu" and len(array.shape) == 1 and array.shape[0] > 4:
            values = array.read_array()
            is_subset = 0 <= values.min() <= values.max() < self.row_count and len(np.unique(values)) == len(values)
            is_unrelated = array.words & METADATA_WORDS or OTHER_AXIS_NAME.search(array.name)
            if is_subset and not is_unrelated:
                raise self._build_error(array, "may hold row indices", "if it does, end its name with `_idx`")
        return None

    def _edit_count(self, array: StoredArray) -> np.ndarray | None:
        """Edit a scalar such as `n_samples`, `n_train` or `num_classes`."""
        value, split_type = array.read_array(), infer_split_type(array.name)
        if array.words & COUNT_WORDS and is_label_name(array.name) and value == self.class_count:
            return np.full_like(value, self.class_count + len(self.added_classes))
        if value == self.row_count and EXAMPLE_COUNT_NAME.fullmatch(" ".join(split_name_words(array.name))):
            return np.full_like(value, len(self.retained_rows))
        if self.has_removed_rows and (split_type or "split" in array.words) and 0 < value <= self.row_count:
            for name, edited in self.index_arrays.items():
                if infer_split_type(name) == split_type and self.arrays[name].shape == (value.item(),):
                    return np.full_like(value, edited.size)
            if not array.words & {"seed", "batch", "epochs", "fold", "folds"}:
                advice = "store the split as an index array, such as `train_idx`"
                raise self._build_error(array, "may be the size or the boundary of a split", advice)
        return None


def _is_current_label_name(name: str) -> bool:
    return is_label_name(name) and not is_history_name(name)


def _count_classes(labels: Any, relabeling: Relabeling) -> np.ndarray:
    indices = [relabeling.class_indices[label] for label in labels if label is not None]
    return np.bincount(indices, minlength=len(relabeling.classes))


def _assign_values(values: np.ndarray, updates: Mapping[int, Any]) -> np.ndarray:
    """Return a copy of `values` with `updates` by row. The dtype widens if a new value does not fit."""
    dtype = values.dtype
    for value in updates.values():
        if dtype.kind in "SU":
            dtype = np.promote_types(dtype, np.array(value).dtype)
        elif dtype.kind in "iu" and isinstance(value, int) and not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
            dtype = np.promote_types(dtype, np.min_scalar_type(value))
    edited = values.astype(dtype)
    for row, value in updates.items():
        edited[row] = value
    return edited
