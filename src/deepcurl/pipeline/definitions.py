"""A study's jobs: for each, its inputs and exactly the settings that its result depends on.

The keys of each `arguments` dict are the parameter names of the step's function. They are hashed into stored keys, so
renaming one makes existing studies compute again.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from deepcurl.config.schema import (
    EMBEDDINGS,
    PROBABILITIES,
    Architecture,
    AuxiliaryData,
    DatasetSettings,
    Ensemble,
    Extraction,
    Membership,
    Probing,
    ReadOptions,
    ResizePolicy,
    Study,
    Training,
    select_fields,
)
from deepcurl.curricula.design import list_required_subsets
from deepcurl.data.sources.built_in import BUILT_IN_DATASETS, IN_MEMORY
from deepcurl.data.sources.comparison_sources import compute_comparison_fingerprint, compute_split_fingerprints
from deepcurl.data.sources.discovery import get_test_labels_from
from deepcurl.data.sources.fingerprints import compute_file_fingerprint, compute_source_fingerprint
from deepcurl.data.sources.named_splits import get_test_split
from deepcurl.data.splits import Split
from deepcurl.errors import DeepCurlError, build_unknown_name_error, prefix_errors
from deepcurl.issues.rescoring import get_rescoring_budget
from deepcurl.models.registry import get_input_size
from deepcurl.paths import StudyPaths
from deepcurl.pipeline import resources
from deepcurl.pipeline.batching import StudentBatches
from deepcurl.pipeline.cache import JobSpec, compute_result_key
from deepcurl.pipeline.resources import DatasetShape, ResourceEstimate
from deepcurl.pipeline.steps import STEPS, JobName
from deepcurl.pipeline.validation import list_curriculum_scores, list_model_orders
from deepcurl.scores.registry import HUMAN_SCORES, list_custom_columns, list_model_columns
from deepcurl.study.embedding_space import select_embedding_ensembles
from deepcurl.study.job_state import JobState
from deepcurl.study.migrations import v1
from deepcurl.study.preprocessing import is_decoding_outdated, resolve_split
from deepcurl.study.versions import STEP_VERSIONS
from deepcurl.utils.files import is_complete_file, read_json
lazy from deepcurl.study.new_examples import has_undecoded_rows

PREPARE, ATTACH, DECIDE, CHECK = ("prepare",), ("attach",), ("decide",), ("check",)
SURVEY, LEAKS, SECOND_OPINION = ("survey",), ("leaks",), ("second_opinion",)
SCORES, CORRELATIONS, RANKS = ("scores",), ("correlations",), ("ranks",)


@dataclass(frozen=True)
class JobDefinition:
    estimate_resources: Callable[[DatasetShape], ResourceEstimate]
    inputs: Sequence[JobName]
    arguments: dict[str, Any]
    threads: int = 1
    external_fingerprint: object = None  # what else the result depends on, such as the user's files
    requires_validation: bool = False  # whether it waits for `StudyJobs.prerequisites`
    extra_outputs: Sequence[Path] = ()
    force: bool | None = None  # True or False overrides the job's record
    key_arguments: dict[str, Any] | None = None  # what the key hashes, if not `arguments`


class Job:
    def __init__(self, study: StudyJobs, name: JobName, definition: JobDefinition) -> None:
        self.study, self.name, self.step, self.definition = study, name, name[0], definition
        self.outputs = study.list_outputs(name)
        self.state = JobState(study.paths, "-".join(name))
        key_arguments = definition.arguments if definition.key_arguments is None else definition.key_arguments
        self.spec = JobSpec(
            name=name,
            directory=str(study.paths.directory),
            key=compute_result_key(self.step, key_arguments, definition.external_fingerprint),
            arguments=definition.arguments,
            inputs=tuple(definition.inputs),
            outputs=tuple(map(str, self.outputs)),
            extra_outputs=tuple(map(str, definition.extra_outputs)),
            force=definition.force,
        )


class StudyJobs:
    """Defines the jobs of the study `name`. `_define_<step>` takes a value for each of the step's wildcards.

    On a cluster each job has `cores` of its own. On a workstation concurrent jobs share them, and `gpu_slots` jobs can
    use a GPU at a time.
    """

    def __init__(
        self, name: str, settings: Study, directory: Path, cores: int, is_on_cluster: bool, gpu_slots: int = 0
    ) -> None:
        self.name, self.settings, self.paths = name, settings, StudyPaths(directory)
        self.cores, self.is_on_cluster, self.gpu_slots = cores, is_on_cluster, gpu_slots
        self.is_in_process = False  # set before the first job is defined, if jobs run one at a time in this process
        self.get_job = cache(self._create_job)

    def get_spec(self, name: JobName) -> JobSpec:
        return self.get_job(name).spec

    def list_outputs(self, name: JobName) -> list[Path]:
        return STEPS[name[0]].list_outputs(self.paths, *name[1:])

    def list_job_names(self, step: str) -> list[JobName]:
        """Return the jobs of `step` in a complete run."""
        settings, ensembles = self.settings, self.settings.ensembles
        frozen = {name: ensemble for name, ensemble in ensembles.items() if ensemble.frozen}
        members = [
            (name, index)
            for name, ensemble in ensembles.items()
            if not ensemble.frozen
            for index in range(ensemble.members)
        ]
        match step:
            case "fetch":
                return sorted({(step, model.pretrained_name) for model in settings.models if model.pretrained_name})
            case "train" | "features":
                is_required = step == "train" or settings.keep_features
                return [(step, name, str(index)) for name, index in members if is_required]
            case "probe":  # only the members with the ensemble's first holdout
                return [
                    (step, name, str(index)) for name, index in members if index % len(ensembles[name].holdout) == 0
                ]
            case "backbone":
                return [(step, name) for name, ensemble in frozen.items() if not ensemble.is_precomputed]
            case "heads":
                return [(step, name) for name in frozen]
            case "probe_heads":
                return [(step, name) for name, ensemble in frozen.items() if ensemble.model != PROBABILITIES]
            case "search":
                probed = (name for _, name in self.list_job_names("probe_heads"))
                return [(step, name) for name in dict.fromkeys([*select_embedding_ensembles(ensembles), *probed])]
            case "students":
                return [(step, phase, name) for phase, batches in self.batches.phases.items() for name in batches]
            case "second_opinion":
                return [SECOND_OPINION] if settings.second_opinion else []
            case "verdict":
                return [(step,)] if settings.curricula else []
        return [(step,)]

    def get_shape(self) -> DatasetShape:
        """Return the dataset's shape: as prepared, or before that as far as it is known."""
        if is_complete_file(self.paths.data.summary):
            summary = read_json(self.paths.data.summary)
            return DatasetShape(summary["examples"], len(summary["classes"]), summary["size"], summary["channels"])
        if built_in := BUILT_IN_DATASETS.get(self.settings.data):
            return DatasetShape(built_in.example_count, built_in.class_count, built_in.image_size)
        return DatasetShape()

    @cached_property
    def prerequisites(self) -> list[JobName]:
        """The validations and downloads that must succeed before anything is trained."""
        return [CHECK, DECIDE, *self.list_job_names("fetch")]

    @cached_property
    def batches(self) -> StudentBatches:
        return StudentBatches(self.settings.curricula)

    def _create_job(self, name: JobName) -> Job:
        step, wildcards = name[0], STEPS[name[0]].wildcards
        if "ensemble" in wildcards:
            if name[1] not in self.settings.ensembles:
                raise build_unknown_name_error("ensemble", name[1], self.settings.ensembles)
            if step != "search" and self.settings.ensembles[name[1]].frozen == ("member" in wildcards):
                raise DeepCurlError(
                    f"{step} does not apply to the ensemble {name[1]!r}: the targets of a frozen ensemble are "
                    "features.parquet, heads.json and probes.json in its directory, those of a trained one are in its "
                    "members' directories"
                )
        return Job(self, name, getattr(self, f"_define_{step}")(*name[1:]))

    def _list_jobs(self, *steps: str) -> list[JobName]:
        return [name for step in steps for name in self.list_job_names(step)]

    def _choose_threads(self, job_count: int) -> int:
        """One process per core is faster than threads, so a job gets several only if `job_count` leaves cores idle."""
        if self.is_on_cluster or self.is_in_process:
            return self.cores
        return max(1, self.cores // min(job_count, self.gpu_slots or job_count))

    def _choose_frozen_threads(self, ensemble: Ensemble) -> int:
        return ensemble.threads or self._choose_threads(len(self.list_job_names("heads")) or 1)

    def _compute_fingerprints(self, key: str, compute: Callable[[str], str] = compute_file_fingerprint) -> list[str]:
        """Return the fingerprint of the path in the setting `key` as a list, which is empty if it is not set."""
        with prefix_errors(f"studies.{self.name}.{key}"):
            return [compute(path)] if (path := getattr(self.settings, key)) else []

    # prepare.smk

    def _define_prepare(self) -> JobDefinition:
        settings, paths, source = self.settings, self.paths, select_fields(DatasetSettings, self.settings)
        resize_policy = ResizePolicy(
            largest=max(ResizePolicy.largest, *map(get_input_size, settings.models)),
            copies=settings.group_duplicates and not all(ensemble.frozen for ensemble in settings.ensembles.values()),
        )
        has_current_v1_data = v1.is_prepared_data_current(paths, source)
        read_options = settings.labels_from, settings.label_column, resolve_split(paths, settings.split)
        try:
            fingerprint = self._compute_fingerprints(
                "data", lambda path: compute_source_fingerprint(path, "data", *read_options)
            )
        except DeepCurlError:
            if not has_current_v1_data:  # format 1 read some sources that are rejected now
                raise
            fingerprint = None
        force = None
        if self.is_in_process and settings.data == IN_MEMORY:  # only decoding shows whether it has changed
            force = True
        elif has_current_v1_data:
            force = False
        elif is_decoding_outdated(paths, resize_policy) or (self._has_skipped_rows() and has_undecoded_rows(paths)):
            force = True
        return JobDefinition(
            resources.estimate_decoding,
            [],
            {"source": source, "framing": resize_policy},
            self.cores,
            fingerprint,
            extra_outputs=[
                *paths.unlabeled.files,
                paths.data.index,
                *map(paths.data.get_array_path, (EMBEDDINGS, PROBABILITIES)),
            ],
            force=force,
            # The resize policy follows from the models, and must not outdate the images that members were trained on.
            key_arguments={"source": source},
        )

    def _has_skipped_rows(self) -> bool:
        """Reading the summary first spares most runs the import of pyarrow."""
        return is_complete_file(self.paths.data.summary) and bool(read_json(self.paths.data.summary)["skipped"])

    def _define_attach(self) -> JobDefinition:
        settings, paths, source = self.settings, self.paths, select_fields(ReadOptions, self.settings)
        resolved_source = replace(source, split=resolve_split(paths, settings.split))
        test_options = (
            get_test_labels_from(settings.labels_from),
            settings.label_column,
            get_test_split(resolved_source.split),
        )
        fingerprints = [
            *self._compute_fingerprints("test", lambda path: compute_source_fingerprint(path, "test", *test_options)),
            *self._compute_fingerprints("human"),
            *self._compute_fingerprints("annotations"),
            *self._compute_fingerprints("extra_scores"),
            *self._compute_fingerprints("against", compute_comparison_fingerprint),
            *compute_split_fingerprints(resolved_source),
        ]
        attachments = select_fields(AuxiliaryData, settings)
        return JobDefinition(
            resources.estimate_decoding,
            [PREPARE],
            {"source": source, "attachments": attachments, "needs_test": bool(settings.curricula)},
            self.cores,
            fingerprints,
            extra_outputs=[paths.votes, paths.annotations, paths.extra, *paths.test.files],
        )

    def _define_decide(self) -> JobDefinition:
        settings, source = self.settings, select_fields(ReadOptions, self.settings)
        return JobDefinition(
            resources.estimate_default_resources,
            [PREPARE],
            {"decisions": settings.decisions, "allow_new_classes": settings.allow_new_classes, "source": source},
            external_fingerprint=self._compute_fingerprints("decisions"),
            force=None if self.paths.decisions.exists() else True,  # deleting that file resets the decisions
        )

    def _define_check(self) -> JobDefinition:
        model_orders = list_model_orders(self.settings)
        other_scores = [score for score in list_curriculum_scores(self.settings) if score not in model_orders]
        arguments = {"wanted": other_scores, "ensembles": list(self.settings.ensembles), **self._subset_arguments}
        if self.settings.extra_scores and (custom_columns := list_custom_columns(self.settings.ensembles)):
            arguments["custom_columns"] = custom_columns  # an extra score of the same name gets a prefix
        return JobDefinition(resources.estimate_default_resources, [ATTACH], arguments)

    def _define_fetch(self, model: str) -> JobDefinition:
        estimate = partial(resources.estimate_download, Architecture(model=f"timm/{model}"))
        return JobDefinition(estimate, [], {"model": model})

    # ensembles.smk

    def _define_train(self, name: str, member: str) -> JobDefinition:
        """If an earlier ensemble trains this member identically, the job copies its checkpoint."""
        ensemble, index = self.settings.ensembles[name], int(member)

        def select_training_arguments(ensemble: Ensemble) -> dict[str, Any]:
            split = Split.from_member(self.settings.seed, index, ensemble.holdout)
            return {"training": select_fields(Training, ensemble), "split": split}

        arguments = select_training_arguments(ensemble)
        identical_ensembles = (
            other_name
            for other_name, other in self.settings.ensembles.items()
            if index < other.members and select_training_arguments(other) == arguments
        )
        first_identical = next(identical_ensembles, name)
        checkpoint_source = None if first_identical == name else first_identical
        # The members of a last, partial round share the cores that would otherwise be idle.
        last_round_size = 0 if self.gpu_slots else ensemble.members % self.cores
        is_in_last_round = 0 < ensemble.members - index <= last_round_size
        return JobDefinition(
            partial(resources.estimate_member_training, replace(ensemble, epochs=1) if checkpoint_source else ensemble),
            [PREPARE, ("train", checkpoint_source, member)] if checkpoint_source else [PREPARE],
            {"ensemble": name, **arguments, "deterministic": self.settings.deterministic, "twin": checkpoint_source},
            ensemble.threads or self._choose_threads(last_round_size if is_in_last_round else ensemble.members),
            requires_validation=True,
        )

    def _define_features(self, name: str, member: str) -> JobDefinition:
        ensemble = self.settings.ensembles[name]
        arguments = {"ensemble": name, "member": int(member), **_select_extraction_arguments(ensemble)}
        return JobDefinition(
            partial(resources.estimate_extraction, ensemble),
            [PREPARE, ("train", name, member)],
            arguments,
            ensemble.threads or self._choose_threads(ensemble.members),
            STEP_VERSIONS["backbone"] if ensemble.timm_name else None,  # a frozen backbone has the same layers
            key_arguments=arguments | {"keep": True},  # as in the keys that studies have stored
        )

    def _define_probe(self, name: str, member: str) -> JobDefinition:
        ensemble, features = self.settings.ensembles[name], self._define_features(name, member)
        inputs = list(features.inputs)
        if ensemble.human_class_vectors:
            inputs.append(ATTACH)
        if self.settings.keep_features:
            inputs.append(("features", name, member))
        return JobDefinition(
            partial(resources.estimate_member_probes, ensemble),
            inputs,
            features.arguments | {"probing": select_fields(Probing, ensemble), "keep": self.settings.keep_features},
            features.threads,
            features.external_fingerprint,
        )

    # frozen.smk

    def _define_backbone(self, name: str) -> JobDefinition:
        ensemble = self.settings.ensembles[name]
        if ensemble.is_precomputed:
            raise DeepCurlError(f"the ensemble {name!r} has no backbone: its {ensemble.model} come with the data")
        return JobDefinition(
            partial(resources.estimate_extraction, ensemble),
            [PREPARE],
            {"ensemble": name, **_select_extraction_arguments(replace(ensemble, head=Architecture.head))},
            ensemble.threads or self._choose_threads(self.gpu_slots or 1),
            requires_validation=True,
        )

    def _define_heads(self, name: str) -> JobDefinition:
        ensemble = self.settings.ensembles[name]
        training, membership = select_fields(Training, ensemble), select_fields(Membership, ensemble)
        return JobDefinition(
            partial(resources.estimate_head_training, ensemble),
            [PREPARE, DECIDE, SURVEY] if ensemble.is_precomputed else [PREPARE, DECIDE, SURVEY, ("backbone", name)],
            {"ensemble": name, "training": training, "seed": self.settings.seed, "membership": membership},
            self._choose_frozen_threads(ensemble),
            requires_validation=ensemble.is_precomputed,  # otherwise its backbone has waited
            extra_outputs=self._list_member_files(name, "logits", "dynamics", "features"),
        )

    def _define_probe_heads(self, name: str) -> JobDefinition:
        ensemble = self.settings.ensembles[name]
        inputs = [*self._define_heads(name).inputs, ("heads", name), ("search", name)]
        if ensemble.human_class_vectors:
            inputs.append(ATTACH)
        arguments = {
            "ensemble": name,
            "membership": select_fields(Membership, ensemble),
            "probing": select_fields(Probing, ensemble),
            "architecture": select_fields(Architecture, ensemble),
        }
        return JobDefinition(
            partial(resources.estimate_head_probes, ensemble),
            inputs,
            arguments,
            self._choose_frozen_threads(ensemble),
            extra_outputs=self._list_member_files(name, "neighbours", "cosines"),
        )

    def _list_member_files(self, name: str, *attributes: str) -> list[Path]:
        members = map(self.paths.get_ensemble(name).get_member, range(self.settings.ensembles[name].members))
        return [getattr(member, attribute) for member in members for attribute in attributes]

    # issues.smk

    def _define_search(self, name: str) -> JobDefinition:
        ensemble = self.settings.ensembles[name]
        if ensemble.model == PROBABILITIES:
            raise DeepCurlError(f"the ensemble {name!r} has no embeddings in which to find neighbors")
        inputs: list[JobName] = [PREPARE]
        if not ensemble.is_precomputed:
            inputs.append(("backbone", name) if ensemble.frozen else ("train", name, "0"))
        arguments = {
            "ensemble": name,
            "architecture": select_fields(Architecture, ensemble),
            "holdout": ensemble.holdout[0],
            "k": ensemble.k,
            "exact_up_to": ensemble.exact_up_to,
        }
        if ensemble.knn_engine != "auto":
            arguments["knn_engine"] = ensemble.knn_engine
        estimate = partial(resources.estimate_knn_graph, ensemble)
        return JobDefinition(estimate, inputs, arguments, self._choose_frozen_threads(ensemble))

    def _define_survey(self) -> JobDefinition:
        arguments = {"group_duplicates": self.settings.group_duplicates}
        return self._define_embedding_job(resources.estimate_image_issues, [], arguments)

    def _define_leaks(self) -> JobDefinition:
        ensembles = select_embedding_ensembles(self.settings.ensembles)
        extractions = {name: select_fields(Extraction, ensemble) for name, ensemble in ensembles.items()}
        estimate = partial(resources.estimate_leak_search, self._count_comparison_examples)
        return self._define_embedding_job(estimate, [ATTACH, SURVEY], {"extractions": extractions})

    def _define_embedding_job(
        self,
        estimate: Callable[[list[Ensemble], DatasetShape], ResourceEstimate],
        inputs: list[JobName],
        arguments: dict[str, Any],
    ) -> JobDefinition:
        """Define a job that reads the study's joint embedding space."""
        ensembles = select_embedding_ensembles(self.settings.ensembles)
        architectures = {
            name: select_fields(Architecture, replace(ensemble, head=Architecture.head))
            for name, ensemble in ensembles.items()
        }
        return JobDefinition(
            partial(estimate, list((ensembles or self.settings.ensembles).values())),
            [PREPARE, *(("search", name) for name in ensembles), *inputs],
            {"architectures": architectures, **arguments},
            self.cores,
            list(ensembles),  # a hash of the dict ignores their order
        )

    def _count_comparison_examples(self) -> int:
        """Return the size of the sets that are searched for leaks: as decoded, or before that a guess."""
        settings = self.settings
        if not is_complete_file(self.paths.attached):
            has_sets = settings.test or settings.against or settings.data in BUILT_IN_DATASETS
            return self.get_shape().example_count if has_sets else 0
        set_count = len(read_json(self.paths.attached).get("others", []))
        summaries = (self.paths.get_comparison_set(index).summary for index in range(set_count))
        return sum(read_json(path)["examples"] for path in summaries if is_complete_file(path))

    def _define_second_opinion(self) -> JobDefinition:
        if not (model := self.settings.rescoring_model):
            raise DeepCurlError(f"the study {self.name!r} has no `second_opinion`")

        def estimate_rescoring(shape: DatasetShape) -> ResourceEstimate:
            row_count = sum(get_rescoring_budget(shape.example_count, shape.class_count))
            return resources.estimate_extraction(
                Ensemble(**vars(model), pool=1), shape._replace(example_count=row_count)
            )

        member_counts = {name: ensemble.members for name, ensemble in self.settings.ensembles.items()}
        return JobDefinition(
            estimate_rescoring,
            [PREPARE, DECIDE, SURVEY, *self._list_jobs("heads", "train")],
            {"architecture": model, "members": member_counts},
            self.cores,
            requires_validation=True,
        )

    # scores.smk

    @cached_property
    def _score_inputs(self) -> list[JobName]:
        model_jobs = self._list_jobs("heads", "probe_heads", "train", "probe", "second_opinion")
        return [PREPARE, ATTACH, DECIDE, SURVEY, *model_jobs]

    def _define_scores(self) -> JobDefinition:
        settings = self.settings
        arguments = {
            "source": select_fields(DatasetSettings, settings),
            "attachments": select_fields(AuxiliaryData, settings),
            "ensembles": settings.ensembles,
            "second_opinion": settings.second_opinion,
        }
        return JobDefinition(
            partial(resources.estimate_scoring, list(settings.ensembles.values())),
            [*self._score_inputs, *self._list_jobs("backbone")],
            arguments,
            external_fingerprint=[*list_model_columns(settings.ensembles), *HUMAN_SCORES],  # the columns' order
            extra_outputs=[self.paths.annotators],
        )

    def _define_diagnostics(self) -> JobDefinition:
        return JobDefinition(
            partial(resources.estimate_aggregation, list(self.settings.ensembles.values())),
            [*self._score_inputs, SCORES],
            {"seed": self.settings.seed, "ensembles": self.settings.ensembles},
        )

    def _estimate_table_job(self, shape: DatasetShape) -> ResourceEstimate:
        return resources.estimate_table_job(len(self.settings.ensembles), shape)

    def _define_correlations(self) -> JobDefinition:
        return JobDefinition(self._estimate_table_job, [SCORES], {})

    # curricula.smk

    @cached_property
    def _subset_arguments(self) -> dict[str, Any]:
        return {"subsets": subsets} if (subsets := list_required_subsets(self.settings.curricula)) else {}

    def _define_ranks(self) -> JobDefinition:
        return JobDefinition(self._estimate_table_job, [SCORES], self._subset_arguments)

    def _define_students(self, phase: str, batch: str) -> JobDefinition:
        settings, entries = self.settings, self.batches.phases[phase][batch]
        students = [entry.arm.cells[0] for entry in entries]
        searches = [("students", "search", name) for name in self.batches.list_required_searches(phase, batch)]
        arguments = {"phase": phase, "batch": batch, "entries": entries}
        return JobDefinition(
            partial(resources.estimate_student_training, students),
            [PREPARE, ATTACH, RANKS, LEAKS, *searches],
            arguments | {"seed": settings.seed, "deterministic": settings.deterministic},
            self._choose_threads(len(self.batches.phases[phase])),
            STEP_VERSIONS["backbone"] if any(student.frozen for student in students) else None,
            requires_validation=True,
        )

    def _define_verdict(self) -> JobDefinition:
        settings = self.settings
        if not settings.curricula:
            raise DeepCurlError(f"the study {self.name!r} has no curricula")
        return JobDefinition(
            resources.estimate_default_resources,
            [RANKS, LEAKS, *self.list_job_names("students")],
            {"curricula": settings.curricula, "seed": settings.seed, "deterministic": settings.deterministic},
        )

    # prediction.smk

    def _define_predict(self) -> JobDefinition:
        ensembles = list(self.settings.ensembles.values())
        return JobDefinition(
            partial(resources.estimate_prediction, self.count_unlabeled_rows, ensembles),
            [PREPARE, SCORES],
            {},
            self.cores,
            extra_outputs=[self.paths.prediction_page],
        )

    def count_unlabeled_rows(self) -> int:
        """Return the number of unlabeled rows that `prepare` has decoded."""
        summary_path = self.paths.unlabeled.summary
        return int(read_json(summary_path)["examples"]) if is_complete_file(summary_path) else 0

    # report.smk

    def _define_heat_map(self) -> JobDefinition:
        return JobDefinition(resources.estimate_default_resources, [CORRELATIONS], {})

    def _define_report(self) -> JobDefinition:
        inputs = [
            *self._score_inputs,
            SCORES,
            *self._list_jobs("diagnostics", "correlations", "heat_map", "leaks", "verdict"),
        ]
        return JobDefinition(self._estimate_table_job, inputs, {"curricula": bool(self.settings.curricula)}, self.cores)


def _select_extraction_arguments(ensemble: Ensemble) -> dict[str, Any]:
    return {"architecture": select_fields(Architecture, ensemble), "extraction": select_fields(Extraction, ensemble)}
