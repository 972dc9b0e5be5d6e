"""What is stale, for every runner and every step.

A result's key is a hash of its step's version, its resolved settings and its inputs. A job's record, stored with the
results, holds the keys of its last successful run. The job runs again when they differ.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from deepcurl.config.schema import Training
from deepcurl.config.serialization import to_cache_key_value
from deepcurl.data.dataset import PreparedDataset
from deepcurl.data.splits import Split
from deepcurl.paths import StudyPaths
from deepcurl.pipeline.steps import JobName
from deepcurl.study.job_state import JobState
from deepcurl.study.versions import STEP_VERSIONS
from deepcurl.utils.files import is_truncated, link_or_copy_file
from deepcurl.utils.hashing import compute_hash
from deepcurl.utils.parquet import has_key


def compute_result_key(step: str, *inputs: Any) -> str:
    """Return the key of what `step` computes from `inputs`, which are settings or JSON values."""
    return compute_hash(STEP_VERSIONS[step], *map(to_cache_key_value, inputs))


def compute_member_key(data: PreparedDataset, training: Training, split: Split, deterministic: bool) -> str:
    """Return the key that a trained member's checkpoint and logits carry."""
    return compute_result_key("train", data.fingerprint, training, split, deterministic)


def load_or_compute_result(path: Path, key: str, write_result: Callable[[Path], None]) -> None:
    """Provide the Parquet file `path`, calling `write_result` only if no file with `key` in its metadata exists.

    The result is written under a hidden name and linked to `path`, because Snakemake deletes a job's declared outputs
    before it runs. An expensive result thus survives a change to an input that is not part of `key`, such as a label.
    """
    cached_path = path.with_name(f".{path.name}")
    if not has_key(cached_path, key):
        write_result(cached_path)
    link_or_copy_file(cached_path, path)


@dataclass(frozen=True)
class JobSpec:
    """All that a process needs to decide whether a job must run, and to run it. It is serializable as JSON."""

    name: JobName
    directory: str  # the study's
    key: str
    arguments: dict[str, Any] = field(default_factory=dict)  # of the step's function
    inputs: tuple[JobName, ...] = ()
    outputs: tuple[str, ...] = ()
    extra_outputs: tuple[str, ...] = ()  # optional or undeclared files
    force: bool | None = None  # True or False overrides the record

    @property
    def step(self) -> str:
        return self.name[0]

    @property
    def state(self) -> JobState:
        return JobState(StudyPaths(self.directory), "-".join(self.name))

    @property
    def input_record_names(self) -> list[str]:
        return ["-".join(name) for name in self.inputs]

    def is_outdated(self) -> bool:
        """Return whether the record differs from the job's key or its inputs' records, or an output is truncated."""
        is_stale = self.state.is_stale(self.key, self.input_record_names) if self.force is None else self.force
        return is_stale or any(is_truncated(Path(path)) for path in (*self.outputs, *self.extra_outputs))

    def has_outputs(self) -> bool:
        return all(Path(path).exists() for path in self.outputs)

    def needs_run(self) -> bool:
        """Return whether the job must run now, given that its inputs have run."""
        return self.is_outdated() or not self.has_outputs()


class StalenessSnapshot:
    """Predicts which jobs a run will execute. Each answer is computed once, so it does not change while jobs finish.

    The jobs of a step for which `is_forced` is true count as outdated.
    """

    def __init__(
        self, get_spec: Callable[[JobName], JobSpec], is_forced: Callable[[str], bool] = lambda step: False
    ) -> None:
        self._get_spec, self._is_forced = get_spec, is_forced
        self.is_outdated = cache(self._is_outdated)
        self.is_stale = cache(self._is_stale)

    def _is_outdated(self, name: JobName) -> bool:
        return self._is_forced(name[0]) or self._get_spec(name).is_outdated()

    def _is_stale(self, name: JobName) -> bool:
        """Whether the job or one upstream of it is outdated. Decoding the data again may change what is trained on."""
        spec = self._get_spec(name)
        return (
            self.is_outdated(name)
            or (spec.step == "prepare" and not spec.has_outputs())
            or any(map(self.is_stale, spec.inputs))
        )

    def is_pending(self, name: JobName) -> bool:
        return self.is_stale(name) or not self._get_spec(name).has_outputs()
