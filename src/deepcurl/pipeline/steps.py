"""The table of steps. Each step is a rule in `workflow/rules/` and a function in `pipeline/jobs/`."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from deepcurl.paths import StudyPaths

JobName = tuple[str, ...]
"""A job's step, followed by a value for each of the step's wildcards."""
OutputLister = Callable[..., list[Path]]
"""Takes the study's paths and a value for each wildcard."""


@dataclass(frozen=True)
class Step:
    function: str  # module:function in `deepcurl.pipeline.jobs`
    description: str  # shown in the progress display
    list_outputs: OutputLister
    wildcards: tuple[str, ...] = ()
    uses_gpu: bool = False
    is_grouped: bool = False  # whether one process runs several of its jobs: see `pipeline.groups`


def _select_study_files(*names: str) -> OutputLister:
    return lambda paths: [getattr(paths, name) for name in names]


def _define_ensemble_step(function: str, description: str, name: str) -> Step:
    def list_outputs(paths: StudyPaths, ensemble: str) -> list[Path]:
        return [getattr(paths.get_ensemble(ensemble), name)]

    return Step(function, description, list_outputs, ("ensemble",), uses_gpu=True)


def _define_member_step(function: str, description: str, *names: str) -> Step:
    def list_outputs(paths: StudyPaths, ensemble: str, member: str) -> list[Path]:
        return [getattr(paths.get_ensemble(ensemble).get_member(member), name) for name in names]

    return Step(function, description, list_outputs, ("ensemble", "member"), uses_gpu=True, is_grouped=True)


STEPS = {
    "prepare": Step("prepare:prepare_dataset", "reading the data", lambda paths: paths.data.files),
    "attach": Step(
        "prepare:prepare_auxiliary_data", "reading votes and test data", _select_study_files("attached", "skipped")
    ),
    "decide": Step("prepare:apply_decisions", "reading decisions", _select_study_files("decided")),
    "check": Step("prepare:validate_curricula", "validating curricula", _select_study_files("checked")),
    "fetch": Step(
        "prepare:fetch_weights",
        "fetching weights",
        lambda paths, name: [paths.get_pretrained_weights(name)],
        ("model",),
    ),
    "train": _define_member_step("ensembles:train_ensemble_member", "training", "weights", "logits", "dynamics"),
    "features": _define_member_step("ensembles:extract_member_features", "extracting features", "features"),
    "probe": _define_member_step("ensembles:probe_member", "probing layers", "neighbours", "cosines"),
    "backbone": _define_ensemble_step("frozen:extract_backbone_features", "running a backbone", "features"),
    "search": _define_ensemble_step("issues:build_knn_graph", "finding neighbors", "neighbours"),
    "survey": Step(
        "issues:detect_image_issues", "detecting duplicates", _select_study_files("survey", "neighbours"), uses_gpu=True
    ),
    "leaks": Step("issues:detect_leaks", "detecting leaks", _select_study_files("leaks", "leak_images"), uses_gpu=True),
    "heads": _define_ensemble_step("frozen:train_heads", "training heads", "heads"),
    "probe_heads": _define_ensemble_step("frozen:probe_heads", "probing layers", "probes"),
    "second_opinion": Step(
        "issues:embed_rescoring_rows", "rescoring candidates", _select_study_files("second_opinion"), uses_gpu=True
    ),
    "scores": Step(
        "scores:write_scores", "scoring", _select_study_files("scores", "probabilities", "members", "reliability")
    ),
    "diagnostics": Step(
        "scores:write_diagnostics",
        "checking calibration",
        _select_study_files("calibration", "calibration_bins", "layers", "detection", "human_confusion"),
    ),
    "ranks": Step("curricula:write_ranks", "ranking", _select_study_files("ranks")),
    "correlations": Step("scores:write_correlations", "correlating scores", _select_study_files("correlations")),
    "students": Step(
        "curricula:train_students",
        "training students",
        lambda paths, phase, batch: [paths.get_student_batch(phase, batch)],
        ("phase", "batch"),
        uses_gpu=True,
        is_grouped=True,
    ),
    "verdict": Step(
        "curricula:write_verdict",
        "comparing curricula",
        _select_study_files("curricula", "curves", "verdict", "shares"),
    ),
    "predict": Step(
        "prediction:predict_unlabeled_rows", "predicting unlabeled rows", _select_study_files("predictions")
    ),
    "heat_map": Step("report:write_heat_map", "drawing the heat map", _select_study_files("heat_map", "heat_map_pdf")),
    "report": Step("report:write_report", "writing the report", _select_study_files("report", "summary", "provenance")),
}
"""By rule name, each after the steps that it reads. Their versions are in `study/versions.py`."""


def ignore_progress(fraction: float) -> None:
    """Discard a progress update."""


def ignore_report(*values: object) -> None:
    """Discard a log line or a status update."""


@dataclass(frozen=True)
class JobContext:
    """What a step's function receives besides its settings. Nothing here changes its results."""

    paths: StudyPaths
    threads: int = 1
    progress: Callable[[float], None] = ignore_progress  # takes the completed fraction, in [0, 1]
    notify: Callable[[str], object] = print  # shows the user one line
    cuda_graphs: bool = False  # the config's value in a group, whose streams the graphs need
    heartbeat_id: str | None = None  # of this process
    log: Callable[[str], None] = ignore_report  # appends a line to the job's log
    report_model: Callable[[str, dict[str, Any] | None], None] = ignore_report  # see `TrainingMonitor`
    report_finished_runs: Callable[[int], None] = ignore_report  # takes the number of a batch's finished students
    shared_values: dict[Hashable, Any] = field(default_factory=dict)

    def get_shared[Value](self, key: Hashable, create: Callable[[], Value]) -> Value:
        """Return the value under `key`, calling `create` once for all jobs of a group."""
        if key not in self.shared_values:
            self.shared_values[key] = create()
        value: Value = self.shared_values[key]
        return value
