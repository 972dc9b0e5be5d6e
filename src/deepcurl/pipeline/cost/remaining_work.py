"""How much of a scheduled job's work remains, given the checkpoints, student results and features that it reuses."""

import pickletools
import zipfile
from collections.abc import Collection
from contextlib import suppress
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from deepcurl.curricula.design import Entry, Run, canonicalize_cell, get_effective_settings
from deepcurl.errors import DeepCurlError
from deepcurl.models.embedding_cache import get_max_cache_bytes
from deepcurl.pipeline.cache import compute_result_key
from deepcurl.pipeline.cost.data_size import DataSize, read_prepared_size
from deepcurl.pipeline.cost.model import StudentWork, count_training_steps
from deepcurl.pipeline.definitions import DECIDE, RANKS, Job, StudyJobs
from deepcurl.pipeline.groups import MEMBER_STEPS
from deepcurl.pipeline.steps import JobName
from deepcurl.utils.files import is_complete_file, read_json
lazy from deepcurl.study.student_store import StudentStore

MODEL_STEPS = ("train", "probe", "heads", "probe_heads", "second_opinion")
CHECKPOINT_HEADER_OPCODE_COUNT = 40


def read_checkpoint_fraction(path: Path, key: str, step_count: int) -> float:
    """Return the fraction of `step_count` steps that remains after the checkpoint at `path`, if that has `key`.

    The checkpoint is a zip archive whose pickle begins with `key`, `step` and `finished`. Only those opcodes are
    parsed, since importing torch takes seconds.
    """
    with suppress(OSError, ValueError, TypeError, KeyError, StopIteration, zipfile.BadZipFile):
        with zipfile.ZipFile(path) as archive:
            name = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
            with archive.open(name) as file:
                opcodes = list(islice(pickletools.genops(file), CHECKPOINT_HEADER_OPCODE_COUNT))
        literals: list[Any] = [
            {"NEWTRUE": True, "NEWFALSE": False}.get(opcode.name, argument)
            for opcode, argument, _ in opcodes
            if opcode.name.startswith(("BINUNICODE", "SHORT_BINUNICODE", "BININT", "NEWTRUE", "NEWFALSE"))
        ]
        state = {name: literals[literals.index(name) + 1] for name in ("key", "step", "finished")}
        if state["key"] == key:
            return 0.0 if state["finished"] else max(0.0, 1 - int(state["step"]) / step_count)
    return 1.0


class RemainingWork:
    """The state of `study` before its `pending` jobs run on data of `size`. Uncertain reuse counts as none."""

    def __init__(self, study: StudyJobs, pending: Collection[JobName], size: DataSize) -> None:
        self._study, self._pending, self._size = study, pending, size
        self.is_data_current = size.is_unchanged
        self._counted_runs: set[Run] = set()
        self._get_result_path = cache(self._find_result_path)

    def is_skipped(self, job: Job) -> bool:
        """Return whether the group of the `features` or `probe` job, unless it is forced, will find it up to date."""
        member_inputs = (self._study.get_spec(name) for name in job.spec.inputs if name[0] in MEMBER_STEPS)
        return (
            self.is_data_current and not job.spec.needs_run() and not any(spec.is_outdated() for spec in member_inputs)
        )

    def get_training_fraction(self, job: Job) -> float:
        """Return the fraction of its steps that the `train` job has to take."""
        arguments = job.spec.arguments
        if arguments["twin"]:
            return 0.0
        if not self.is_data_current:
            return 1.0
        training, split = arguments["training"], arguments["split"]
        key = compute_result_key("train", self._fingerprint, training, split, arguments["deterministic"])
        checkpoint = self._study.paths.get_ensemble(arguments["ensemble"]).get_member(split.member).checkpoint
        return read_checkpoint_fraction(checkpoint, key, count_training_steps(training, split, self._size.shape))

    def get_backbone_fraction(self, job: Job) -> float:
        """Return the fraction of the images that the `backbone` job has to embed: after a run, the added ones."""
        prepared, shape = read_prepared_size(self._study), self._size.shape
        has_features = is_complete_file(self._study.paths.get_ensemble(job.name[1]).cached_features)
        if not (prepared and has_features and job.state.read_record().get("key") == job.spec.key):
            return 1.0
        if self.is_data_current:  # the features may be those of earlier data, whose size is unknown
            return float(job.spec.is_outdated())
        if prepared.shape.image_size != shape.image_size or not get_max_cache_bytes():
            return 1.0
        return max(0.0, 1 - prepared.shape.example_count / shape.example_count)

    def list_student_work(self, job: Job) -> list[StudentWork]:
        """Return the runs that the `students` job has to train. A run that an earlier call returned is omitted."""
        work = []
        for entry in job.spec.arguments["entries"]:
            run = self._resolve_run(entry)
            if run is None:
                work.append(StudentWork(entry.arm.cells[0], 1.0))
            elif run not in self._counted_runs:
                self._counted_runs.add(run)
                path = self._get_result_path(run)
                if path is None:
                    work.append(StudentWork(run.student, 1.0))
                elif not is_complete_file(path):
                    fraction = read_checkpoint_fraction(path.with_suffix(".pt"), path.stem, run.student.steps)
                    work.append(StudentWork(run.student, fraction))
        return work

    def _has_current_key(self, name: JobName) -> bool:
        job = self._study.get_job(name)
        return not job.spec.force and job.state.read_record().get("key") == job.spec.key

    @cached_property
    def _fingerprint(self) -> list[object]:
        summary = read_json(self._study.paths.data.summary)
        return [summary["hash"], summary["flip"]]

    @cached_property
    def _are_ranks_current(self) -> bool:
        """Whether the stored ranks will stay, because no model behind the scores changes."""
        if any(name[0] in MODEL_STEPS and self._study.get_spec(name).is_outdated() for name in self._pending):
            return False
        # After a run that stopped at new scores, the stored ranks are those of the earlier scores.
        ranks = self._study.get_spec(RANKS)
        return not ranks.state.is_stale(ranks.state.read_record().get("key", ""), ranks.input_record_names)

    @cached_property
    def _store(self) -> StudentStore | None:
        """The store of the existing student results, or None if there are none or if the labels will change."""
        paths, settings = self._study.paths, self._study.settings
        has_new_decisions = DECIDE in self._pending and settings.decisions and not self._has_current_key(DECIDE)
        if self.is_data_current and not has_new_decisions and any(paths.students.glob("runs/*")):
            with suppress(DeepCurlError, OSError, KeyError, ValueError):  # an interrupted run has deleted an input
                return StudentStore(paths, settings.seed, settings.deterministic)
        return None

    def _find_result_path(self, run: Run) -> Path | None:
        """Return the file of the result of `run`, or None if its name depends on a pending job."""
        if self._store and (self._are_ranks_current or not get_effective_settings(run.student)["score"]):
            with suppress(DeepCurlError, OSError, KeyError, ValueError):  # such as an order that is not yet ranked
                return self._store.get_result_path(run)
        return None

    def _resolve_run(self, entry: Entry) -> Run | None:
        """Return the run that `entry` trains, or None until its grid search has finished."""
        accuracies = {}
        for runs in entry.arm.get_search_runs().values():
            for run in runs:
                path = self._get_result_path(run)
                if not (path and is_complete_file(path)):
                    return None
                accuracies[run] = read_json(path)["result"]["val_accuracy"]
        return Run(canonicalize_cell(entry.arm.select_best_cell(accuracies)), entry.seed)
