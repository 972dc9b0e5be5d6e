"""The inputs and stored results of a study's student runs.

A result's file name is a hash of everything that the run depends on, so each distinct run is trained once.
"""

import hashlib
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from deepcurl.config.schema import Student
from deepcurl.config.serialization import to_cache_key_value
from deepcurl.curricula import design
from deepcurl.curricula.design import Entry, HeldOut, Result, Run
from deepcurl.curricula.pacing import compute_fraction_count
from deepcurl.curricula.schedules import build_training_order, get_schedule_spec
from deepcurl.curricula.subset_selection import sample_matched_subset
from deepcurl.data.dataset import load_prepared_dataset
from deepcurl.data.splits import assign_stratified_positions
from deepcurl.errors import DeepCurlError
from deepcurl.paths import StudyPaths
from deepcurl.study.reviewed_dataset import extend_classes, replace_classes
from deepcurl.study.versions import STEP_VERSIONS, TRAINING_VERSION
from deepcurl.utils.files import read_json
from deepcurl.utils.hashing import compute_hash, create_rng
from deepcurl.utils.parquet import read_arrays, read_metadata

VALIDATION_FRACTION = 0.2


class Ranking(NamedTuple):
    """The training rows in the order of one score."""

    rows: np.ndarray  # easiest first, without the dropped rows
    missing_count: int  # the number of rows at the end that have no score
    subset_size: int | None  # the number of rows at the start that a selection rule chose; None for a plain score
    key: str | None  # a hash of the order; None for the source's order


def _hash_array(values: np.ndarray) -> str:
    return hashlib.sha256(values.tobytes()).hexdigest()


class StudentStore:
    """Resolves a `Run` to its training rows and its result file.

    `data` is the training set with the labels after review, `is_retained` (N,) is false for its dropped rows, and
    `test` is the prepared test set.
    """

    def __init__(self, paths: StudyPaths, seed: int, deterministic: bool) -> None:
        self.paths, self.seed, self.deterministic = paths, seed, deterministic
        self.test, prepared = load_prepared_dataset(paths.test), load_prepared_dataset(paths.data)
        scores = read_arrays(paths.scores, ["label", "decision"])
        label_names = scores["label"].tolist()
        classes = extend_classes(prepared.summary["classes"], label_names)
        class_indices = {name: index for index, name in enumerate(classes)}
        labels = np.array([class_indices[name] for name in label_names])
        self.data = replace_classes(replace(prepared, labels=labels), classes)
        self.is_retained = scores.get("decision", np.full(len(prepared), None)) != "drop"
        reviewed_labels = np.where(self.is_retained, labels, -1)
        self._decisions_key = _hash_array(reviewed_labels) if (reviewed_labels != prepared.labels).any() else None
        self._rankings: dict[str | None, Ranking] = {}

    @cached_property
    def is_leaked(self) -> np.ndarray:
        """A mask of the test rows that are near-duplicates of training examples."""
        return read_test_leak_mask(self.paths)

    @cached_property
    def held_out(self) -> HeldOut:
        """The validation rows, a stratified `VALIDATION_FRACTION` of the test set, and the rest. Both omit leaks."""
        positions = assign_stratified_positions(self.test.labels, self.test.groups, create_rng(self.seed, "validation"))
        is_validation = positions < VALIDATION_FRACTION
        rows = HeldOut(
            np.flatnonzero(is_validation & ~self.is_leaked), np.flatnonzero(~is_validation & ~self.is_leaked)
        )
        if not all(map(len, rows)):
            problem = f"the test set has too few groups to hold out {VALIDATION_FRACTION:.0%} for validation"
            if self.is_leaked.any():
                problem += f", after excluding its {self.is_leaked.sum():,} duplicates of training examples"
            raise DeepCurlError(problem)
        return rows

    @cached_property
    def _ranks_metadata(self) -> dict[str, Any]:
        return read_metadata(self.paths.ranks)

    def _get_ranking(self, student: Student) -> Ranking:
        column_name = design.get_effective_settings(student)["score"]
        subset = design.get_cell_subset(student)
        # A subset is absent from the metadata if a user's score has the name of its rule.
        if subset and subset.name in self._ranks_metadata.get("subsets", {}):
            column_name = subset.name
        if column_name not in self._rankings:
            self._rankings[column_name] = self._read_ranking(column_name)
        return self._rankings[column_name]

    def _read_ranking(self, column_name: str | None) -> Ranking:
        """Return the order in a column of `paths.ranks`, or the source's order if `column_name` is None."""
        if not column_name:
            return Ranking(np.flatnonzero(self.is_retained), 0, None, None)
        rows = np.argsort(read_arrays(self.paths.ranks, [column_name])[column_name])
        missing_count = self._ranks_metadata["missing"][column_name]
        subset_sizes = self._ranks_metadata.get("subsets", {})
        key_parts = [_hash_array(rows), missing_count]
        if column_name in subset_sizes:
            key_parts.append(subset_sizes[column_name])
        return Ranking(
            rows=rows[self.is_retained[rows]],
            missing_count=int(self.is_retained[rows[len(rows) - missing_count :]].sum()),
            subset_size=subset_sizes.get(column_name),
            key=compute_hash(*key_parts),
        )

    def get_training_rows(self, run: Run) -> tuple[Student, np.ndarray]:
        """Return the settings to train `run` with, and its rows of `data` in curriculum order.

        A random order differs for each seed. A student of a selection rule's subset, or of the matching random subset,
        trains i.i.d. on only those rows, even if they are fewer than a batch.
        """
        student, rng = run.student, create_rng(self.seed, "order", run.seed)
        rows, missing_count, subset_size, _ = self._get_ranking(student)
        order = student.order if get_schedule_spec(student.schedule).is_ordered else "easy_first"
        if subset_size is None or student.schedule != "prune":
            return student, build_training_order(rows, missing_count, order, rng)
        if order == "random":
            subset_rows = sample_matched_subset(rows[:subset_size], np.sort(rows), self.data.labels, rng)
        else:
            subset_rows = build_training_order(rows, missing_count, order, rng)[:subset_size]
        return design.get_iid_baseline(student), subset_rows

    def count_training_examples(self, run: Run) -> int:
        """Return the number of distinct examples that `run` may train on."""
        student, rows = self.get_training_rows(run)
        if student.schedule == "prune":
            return compute_fraction_count(len(rows), student.keep, student.batch_size)
        return len(rows)

    def select_run(self, entry: Entry) -> Run:
        """Return the run of the best cell of `entry`'s arm, whose search runs must be finished."""
        search_runs = (run for runs in entry.arm.get_search_runs().values() for run in runs)
        best_cell = entry.arm.select_best_cell({run: self.read_result(run)["val_accuracy"] for run in search_runs})
        return Run(design.canonicalize_cell(best_cell), entry.seed)

    def get_result_path(self, run: Run) -> Path:
        """Return the JSON file of the result of `run`. Any change to the hashed values retrains existing students."""
        inputs: list[object] = [self.data.fingerprint, self.test.fingerprint, self._get_ranking(run.student).key]
        if self._decisions_key:
            inputs.append(self._decisions_key)
        if run.student.frozen:  # it trains on a backbone's embeddings
            inputs.append(STEP_VERSIONS["backbone"])
        if self.is_leaked.any():
            inputs.append(_hash_array(self.is_leaked))
        key = compute_hash(TRAINING_VERSION, inputs, to_cache_key_value(run), self.seed, self.deterministic)
        return self.paths.get_student_result(key)

    def read_result(self, run: Run) -> Result:
        """Return the stored result of `run`. Raise DeepCurlError if its file is missing."""
        path = self.get_result_path(run)
        if not path.exists():
            raise DeepCurlError(
                f"{path} is missing: delete the directories `search` and `final` in {self.paths.students}, "
                "and run again"
            )
        result: Result = read_json(path)["result"]
        return result


def read_test_leak_mask(paths: StudyPaths) -> np.ndarray:
    """Return a mask of the prepared test rows that `paths.leaks` lists, which students are not evaluated on.

    Exact duplicates of the data, and members of its groups, were already removed when the test set was prepared.
    """
    leaks = read_arrays(paths.leaks, ["part", "test_id"])
    leaked_ids = set(leaks["test_id"][leaks["part"] == "test"])
    test_ids = read_arrays(paths.test.examples, ["id"])["id"]
    return np.array([str(test_id) in leaked_ids for test_id in test_ids], bool)
