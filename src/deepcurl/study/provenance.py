"""Write `provenance.json`: what a reader needs to repeat a study, without host names, user names or directories."""

import hashlib
import json
import platform
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from deepcurl.config.schema import PROBABILITIES, Study
from deepcurl.config.serialization import from_json_value, to_json_value
from deepcurl.data.splits import Split
from deepcurl.paths import SIGNATURE, PreparedPaths, StudyPaths
from deepcurl.study.results_directory import read_study_settings
from deepcurl.study.training_records import read_training_records
from deepcurl.study.versions import STEP_VERSIONS
from deepcurl.utils.files import read_json, write_json
from deepcurl.utils.parquet import read_metadata
lazy from deepcurl.curricula.design import list_phase_entries
lazy from deepcurl.study.student_store import StudentStore

FORMAT_VERSION = 1
TABLE_SETTINGS = ("labels_from", "human", "annotations", "extra_scores", "decisions")
PATH_SETTINGS = ("data", "test", "against", *TABLE_SETTINGS)
UNRECORDED_NOTE = (
    "{count} of the {total} models were computed, wholly or in part, by an earlier release that did not record its "
    "hardware. Their `environment` is null."
)

type Model = dict[str, Any]


def write_provenance(paths: StudyPaths) -> None:
    """Write `paths.provenance` for a study whose scores, and whose students if it has curricula, are finished."""
    metadata = read_metadata(paths.scores)
    settings = read_study_settings(paths) or from_json_value(Study, metadata["settings"])
    backbones = list(_list_backbones(paths, settings))
    models = [*backbones, *_list_members(paths, settings), *_list_students(paths, settings)]
    unrecorded_count = sum(None in _list_environments(model) for model in models)
    provenance = {
        "signature": SIGNATURE,
        "format": FORMAT_VERSION,
        "notes": [UNRECORDED_NOTE.format(count=unrecorded_count, total=len(models))] if unrecorded_count else [],
        "data_hash": metadata["data_hash"],
        "data": _describe_dataset(paths.data),
        "test_data": _describe_dataset(paths.test) if settings.curricula else None,
        "input_files": _hash_input_files(settings),
        "pretrained_weights": _hash_pretrained_weights(paths, settings, backbones),
        "python": platform.python_version(),
        "versions": metadata["versions"],
        "step_versions": STEP_VERSIONS,
        "environments": _count_environments(models),
        "config": to_json_value(settings) | {name: _redact_path(getattr(settings, name)) for name in PATH_SETTINGS},
        "models": models,
    }
    write_json(paths.provenance, provenance)


def _redact_path(value: str | None) -> str | None:
    """Return only the last component of a path that leaves the working directory, since it may name a user."""
    if value and (Path(value).is_absolute() or value.startswith("~") or ".." in Path(value).parts):
        return Path(value).name
    return value


def _describe_dataset(paths: PreparedPaths) -> dict[str, Any]:
    summary = read_json(paths.summary)
    return {
        "hash": summary["hash"],
        "example_count": summary["examples"],
        "class_count": len(summary["classes"]),
        "image_size": summary["size"],
        "array_hashes": summary.get("arrays", {}),
    }


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hash_input_files(settings: Study) -> dict[str, str]:
    """Return the SHA-256 of the user's tables, by setting. The datasets have their own hashes."""
    files = {name: Path(value).expanduser() for name in TABLE_SETTINGS if (value := getattr(settings, name))}
    return {name: _hash_file(path) for name, path in files.items() if path.is_file()}


def _hash_pretrained_weights(paths: StudyPaths, settings: Study, backbones: list[Model]) -> dict[str, str | None]:
    """Return the SHA-256 by timm name, or None for weights that were deleted before they were hashed."""
    hashes = {settings.ensembles[model["ensemble"]].pretrained_name: model["weights_hash"] for model in backbones}
    names = sorted({model.pretrained_name for model in settings.models if model.pretrained_name})
    files = {name: paths.get_pretrained_weights(name) for name in names}
    return {name: hashes.get(name) or (_hash_file(path) if path.exists() else None) for name, path in files.items()}


def _read_entry(paths: StudyPaths, job_name: tuple[str, ...], result_path: Path) -> Any:
    """Return what the job stored when it computed the Parquet file `result_path`, or None."""
    key = read_metadata(result_path).get("key") if result_path.exists() else None
    return read_training_records(paths, job_name).get(key or "")


def _list_backbones(paths: StudyPaths, settings: Study) -> Iterator[Model]:
    for name, ensemble in settings.ensembles.items():
        if ensemble.frozen and not ensemble.is_precomputed:
            entry = _read_entry(paths, ("backbone", name), paths.get_ensemble(name).features)
            yield {"step": "backbone", "ensemble": name, **(entry or {"weights_hash": None, "environment": None})}


def _list_members(paths: StudyPaths, settings: Study) -> Iterator[Model]:
    for name, ensemble in settings.ensembles.items():
        for index in range(0 if ensemble.model == PROBABILITIES else ensemble.members):
            job_name = ("heads", name) if ensemble.frozen else ("train", name, str(index))
            split = Split.from_member(settings.seed, index, ensemble.holdout)
            segments = _read_entry(paths, job_name, paths.get_ensemble(name).get_member(index).logits)
            model = {"step": job_name[0], "ensemble": name, "member": index, "holdout": split.holdout}
            # The heads of a cycle train as one layer, with the seed of the first.
            yield model | ({} if ensemble.frozen else {"seed": split.model_seed}) | _format_segments(segments)


def _list_students(paths: StudyPaths, settings: Study) -> Iterator[Model]:
    """Yield each distinct run of the current curricula. The directory may also have runs of earlier settings."""
    if not settings.curricula:
        return
    store = StudentStore(paths, settings.seed, settings.deterministic)
    phase_by_run = {
        store.select_run(entry): phase
        for phase, entries in list_phase_entries(settings.curricula).items()
        for entry in entries
    }
    for run, phase in phase_by_run.items():
        stored = read_json(path := store.get_result_path(run))
        model = {"step": "students", "phase": phase, "result": str(path.relative_to(paths.directory))}
        yield (
            model | {"seed": run.seed, "settings": stored["run"]["student"]} | _format_segments(stored.get("segments"))
        )


def _format_segments(segments: list[dict[str, Any]] | None) -> Model:
    return {"segments": segments or [{"first_step": 1, "last_step": None, "environment": None}]}


def _list_environments(model: Model) -> list[dict[str, Any] | None]:
    return [segment["environment"] for segment in model.get("segments", [model])]


def _count_environments(models: list[Model]) -> list[dict[str, Any]]:
    """Return each distinct environment with the number of models that it computed, the most used first."""
    counts = Counter(
        text for model in models for text in dict.fromkeys(map(json.dumps, filter(None, _list_environments(model))))
    )
    return [json.loads(text) | {"model_count": count} for text, count in counts.most_common()]
