"""Find the results of a study that are finished and current, without a lock and without the user's source files.

A job's record is deleted before the job writes, and written after its outputs. So its outputs are consistent for as
long as the record and the files stay the same, which `FinishedWork.has_changed` checks after they have been read.
"""

import json
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from itertools import product
from pathlib import Path
from typing import Any, Literal

lazy import yaml

from deepcurl.config.schema import PROBABILITIES, DatasetSettings, Study, Training, select_fields
from deepcurl.config.serialization import from_json_value
from deepcurl.data.dataset import load_prepared_dataset
from deepcurl.data.splits import Split
from deepcurl.errors import DeepCurlError, wrap_parse_errors
from deepcurl.paths import StudyPaths
from deepcurl.pipeline.cache import compute_member_key
from deepcurl.pipeline.definitions import ATTACH, DECIDE, PREPARE, SCORES, StudyJobs
from deepcurl.pipeline.steps import JobName
from deepcurl.study.job_state import JobState
from deepcurl.study.results_directory import read_study_settings
from deepcurl.study.snapshot_store import SNAPSHOT_KEY
from deepcurl.utils.files import is_complete_file, read_json
from deepcurl.utils.parquet import has_key, has_metadata, read_metadata
lazy from deepcurl.config.yaml_files import validate_file_nesting
lazy from deepcurl.pipeline.plan import Plan

MemberState = Literal["finished", "unprobed", "outdated", "damaged", "pending"]
FileVersion = tuple[int, int, int] | None


def _get_file_version(path: Path) -> FileVersion:
    """Return the inode, size and modification time of `path`, or None if it does not exist."""
    with suppress(FileNotFoundError, NotADirectoryError):
        stat = path.stat()
        return stat.st_ino, stat.st_size, stat.st_mtime_ns
    return None


def _select_score_settings(settings: Study) -> list[Any]:
    """Return the settings that the scores depend on. The order of the ensembles determines the column names."""
    return [StudyJobs("study", settings, Path(), 1, False).get_spec(SCORES).arguments, list(settings.ensembles)]


class FinishedWork:
    """The finished jobs and members of the study in `paths`, under `settings`. Each answer is computed once.

    `is_inferred` says that the study did not store `settings`, since an earlier release wrote it.
    """

    def __init__(self, paths: StudyPaths, settings: Study, is_inferred: bool) -> None:
        self.paths, self.settings, self._is_inferred = paths, settings, is_inferred
        self._jobs = StudyJobs(paths.directory.name, settings, paths.directory, cores=1, is_on_cluster=False)
        self._file_versions: dict[Path, FileVersion] = {}
        self.is_job_current = cache(self._is_job_current)
        if not (self.is_job_current(PREPARE) and self._was_prepared_with_settings()):
            raise DeepCurlError(f"no member has finished in {paths.directory}: its latest run has not read the data")
        for path in (paths.data.summary, paths.data.examples, paths.data.images):
            if not self.watch_files(path):
                raise DeepCurlError(f"{path} is missing or truncated: run the study again")
        with wrap_parse_errors(paths.data.directory, "a prepared dataset"):
            self._data = load_prepared_dataset(paths.data)
        self.member_states = {
            name: [self._get_member_state(name, index) for index in range(ensemble.members)]
            for name, ensemble in settings.ensembles.items()
        }

    def list_members(self, ensemble: str, state: MemberState = "finished") -> list[int]:
        """Return the indices of the members of `ensemble` that are in `state`."""
        return [index for index, other in enumerate(self.member_states[ensemble]) if other == state]

    def count_members(self, state: MemberState = "finished") -> int:
        return sum(states.count(state) for states in self.member_states.values())

    @property
    def is_complete(self) -> bool:
        """Whether every member has finished, and the final tables were computed from exactly these members."""
        member_count = sum(ensemble.members for ensemble in self.settings.ensembles.values())
        return (
            self.count_members() == member_count and self._has_final_scores and self.watch_files(self.paths.reliability)
        )

    def watch_files(self, *files: Path) -> bool:
        """Return whether all `files` are complete. If they are, `has_changed` covers them from now on."""
        versions = {path: _get_file_version(path) for path in files}
        if are_complete := all(map(is_complete_file, files)):
            self._file_versions = versions | self._file_versions
        return are_complete

    def has_changed(self) -> bool:
        """Return whether a watched file or the record of a current job has since been replaced or deleted."""
        return any(_get_file_version(path) != version for path, version in self._file_versions.items())

    def _get_job_state(self, name: JobName) -> JobState:
        return JobState(self.paths, "-".join(name))

    def _is_job_current(self, name: JobName) -> bool:
        """Whether the job and all jobs upstream of it have finished with these settings and inputs."""
        state = self._get_job_state(name)
        version, key = _get_file_version(state.record), state.read_record().get("key")
        if not key:
            return False
        if name in (PREPARE, ATTACH, DECIDE):  # their keys hash the user's files
            is_current = name == PREPARE or not state.is_stale(key, ["prepare"])
        elif self._is_inferred and name[0] != "train" and self._has_final_scores:
            is_current = True  # its key may have an earlier version of its step, or settings that were not recorded
        else:
            spec = self._jobs.get_spec(name)
            is_current = not state.is_stale(spec.key, spec.input_record_names) and all(
                map(self.is_job_current, spec.inputs)
            )
        if is_current:
            self._file_versions.setdefault(state.record, version)
        return is_current

    def _was_prepared_with_settings(self) -> bool:
        """Return False if the job's log shows other settings, as it does while a run's `prepare` job is queued."""
        state = self._get_job_state(PREPARE)
        with suppress(OSError, ValueError, LookupError, TypeError), state.log.open(encoding="utf-8") as log:
            source = from_json_value(DatasetSettings, json.loads(log.readline())["arguments"]["source"])
            return self._is_inferred or source == select_fields(DatasetSettings, self.settings)
        return True

    @cached_property
    def _has_final_scores(self) -> bool:
        """Whether some release computed `scores.parquet` from these settings and from the current job records."""
        spec, path = self._jobs.get_spec(SCORES), self.paths.scores
        key = spec.state.read_record().get("key")
        if not key or spec.state.is_stale(key, spec.input_record_names):
            return False
        if not (self.watch_files(spec.state.record, path) and has_metadata(path)):
            return False
        metadata = read_metadata(path)
        return (
            SNAPSHOT_KEY not in metadata
            and metadata.get("data_hash") == self._data.summary["hash"]
            and _select_score_settings(_read_scored_settings(self.paths)) == _select_score_settings(self.settings)
        )

    def _get_member_state(self, name: str, index: int) -> MemberState:
        ensemble, paths = self.settings.ensembles[name], self.paths.get_ensemble(name)
        member = paths.get_member(index)
        training_job, probing_job = (
            (("heads", name), ("probe_heads", name))
            if ensemble.frozen
            else (("train", name, str(index)), ("probe", name, str(index)))
        )
        if not self.is_job_current(training_job):
            return (
                "outdated" if self._get_job_state(training_job).read_record() and member.logits.exists() else "pending"
            )
        if not member.logits.exists():
            return "pending"
        if not (
            self.watch_files(member.logits, member.dynamics, *[paths.heads] * ensemble.frozen)
            and has_metadata(member.logits)
        ):
            return "damaged"
        if not has_key(member.logits, self._get_member_key(name, index)):
            return "outdated"
        if ensemble.model == PROBABILITIES or index % len(ensemble.holdout):  # such a member is never probed
            return "finished"
        if not (self.is_job_current(probing_job) and member.neighbours.exists() and member.cosines.exists()):
            return "unprobed"
        return "finished" if self.watch_files(member.neighbours, member.cosines) else "damaged"

    def _get_member_key(self, name: str, index: int) -> str:
        """Return the key that the member's logits must carry."""
        ensemble = self.settings.ensembles[name]
        if ensemble.frozen:
            return str(read_json(self.paths.get_ensemble(name).heads)[index])
        split = Split.from_member(self.settings.seed, index, ensemble.holdout)
        return compute_member_key(self._data, select_fields(Training, ensemble), split, self.settings.deterministic)


def find_finished_work(paths: StudyPaths) -> FinishedWork:
    """Return the finished work under the settings of the latest run. Raise DeepCurlError if they are unknown."""
    if not paths.state.is_dir():
        raise DeepCurlError(f"{paths.state} is missing, so there is no record of which members have finished")
    with wrap_parse_errors(paths.settings, "a study's settings"):
        settings = read_study_settings(paths)
    if settings:
        return FinishedWork(paths, settings, is_inferred=False)
    settings = _read_scored_settings(paths) if paths.scores.exists() else _read_project_settings(paths)
    candidates = (  # these two settings enter the members' keys, but not the metadata of `scores.parquet`
        FinishedWork(paths, replace(settings, deterministic=deterministic, keep_features=keep_features), True)
        for deterministic, keep_features in product((False, True), repeat=2)
    )
    return max(candidates, key=lambda work: (work.count_members(), work.count_members("unprobed")))


def _read_scored_settings(paths: StudyPaths) -> Study:
    with wrap_parse_errors(paths.scores, "a table of scores"):
        settings: Study = from_json_value(Study, read_metadata(paths.scores)["settings"])
    return settings


def _read_project_settings(paths: StudyPaths) -> Study:
    """Return the study's entry in the `config.yaml` beside its results or in the working directory.

    The keys of the jobs show whether the members were trained with it, so another config gives no wrong scores.
    """
    directory = paths.directory.resolve()
    for path in (directory.parent.parent / "config.yaml", Path("config.yaml")):
        with suppress(OSError, yaml.YAMLError, DeepCurlError, LookupError, TypeError):
            validate_file_nesting(path)
            config = {"studies": {directory.name: yaml.safe_load(path.read_bytes())["studies"][directory.name]}}
            return Plan(config, cores=1, study_directory=directory).studies[directory.name].settings
    raise DeepCurlError(
        f"the settings of {paths.directory} are unknown: it has neither {paths.settings.relative_to(paths.directory)} "
        f"nor {paths.scores.name}. Start its run again, which stores them"
    )
