"""The expected cost of each job, before any has run. `resources` has the upper bounds that jobs request instead.

The constants in seconds were fitted on one reference processor, and are scaled by `CpuSpeed`. Those for GPUs are
assumptions.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from deepcurl.config.schema import (
    FROZEN_POOL,
    PROBABILITIES,
    Architecture,
    Ensemble,
    Extraction,
    Recipe,
    Student,
    Study,
    Training,
)
from deepcurl.data.splits import Split, get_cycle_length
from deepcurl.issues.constants import MAX_REFINED_ROW_COUNT
from deepcurl.issues.rescoring import get_rescoring_budget
from deepcurl.models.openvino.precision import QUANTIZED_MODELS, select_weight_bits
from deepcurl.paths import get_cache_directory
from deepcurl.pipeline.cost.calibration import CpuSpeed
from deepcurl.pipeline.cost.data_size import DataSize
from deepcurl.pipeline.cost.network_size import NetworkSize, estimate_network_size
from deepcurl.pipeline.definitions import Job
from deepcurl.pipeline.resources import GPU_RUNTIME_MB, MB, DatasetShape
from deepcurl.probes.constants import MAX_HOST_FEATURE_BYTES
from deepcurl.study.embedding_space import select_embedding_ensembles

ASSUMED_GPU_GIGAFLOPS = 30_000
ASSUMED_GPU_MEMORY_SPEEDUP = 500
"""How many times as fast as the reference core a GPU runs the operations that memory limits."""
ASSUMED_GPU_LAYER_SECONDS = 2.5e-4
"""To launch the kernels of one layer in a training step."""
ASSUMED_GPU_STARTUP_SECONDS = 20
BFLOAT16_SPEEDUP = 2
OPENVINO_SPEEDUPS = {7: 1.6, 8: 2.0, 32: 1.0}
"""Over a float32 matrix product, by the bits of a weight."""
THREAD_SCALING_EXPONENT = 0.85
"""A job with T threads runs its parallel work T to this power times as fast."""

CONTROLLER_SECONDS, CONTROLLER_SECONDS_PER_JOB = 3.5, 0.03
WORKER_SECONDS, TABLE_IMPORT_SECONDS, TORCH_IMPORT_SECONDS, TIMM_IMPORT_SECONDS = 0.4, 0.45, 2.6, 4.0
PIXEL_MATCHING_SECONDS = 2e-3
"""To compare one image with its candidate duplicates."""
THUMBNAIL_FEATURE_COUNT = 144
BASE_MB, TORCH_MB = 170, 520
TRAINING_STEPS = ("train", "students")


@dataclass(frozen=True)
class Work:
    """The cost of a job or of a part of it. `+` gives that of two parts in sequence, and `*` of repeated ones."""

    serial_seconds: float = 0
    parallel_seconds: float = 0  # on one core, of the work that threads can share
    gpu_seconds: float = 0
    disk_mb: float = 0  # of the files that remain
    memory_mb: float = 0  # on the host, in addition to the imported libraries

    def __add__(self, other: Work) -> Work:
        return Work(
            self.serial_seconds + other.serial_seconds,
            self.parallel_seconds + other.parallel_seconds,
            self.gpu_seconds + other.gpu_seconds,
            self.disk_mb + other.disk_mb,
            max(self.memory_mb, other.memory_mb),
        )

    def __mul__(self, count: float) -> Work:
        return Work(
            count * self.serial_seconds,
            count * self.parallel_seconds,
            count * self.gpu_seconds,
            count * self.disk_mb,
            self.memory_mb if count else 0,
        )

    def compute_duration(self, threads: int, has_busy_threads: bool = False) -> Duration:
        """With `has_busy_threads`, idle threads spin between short operations, as torch's do in training on a CPU."""
        parallel_seconds = self.parallel_seconds / threads**THREAD_SCALING_EXPONENT
        seconds = self.serial_seconds + self.gpu_seconds + parallel_seconds
        idle_seconds = 0 if has_busy_threads else (threads - 1) * (seconds - parallel_seconds)
        return Duration(seconds, threads * seconds - idle_seconds)


class Duration(NamedTuple):
    seconds: float
    cpu_seconds: float


class StudentWork(NamedTuple):
    student: Student
    fraction: float  # of its steps that remain


def count_training_steps(training: Training, split: Split, shape: DatasetShape) -> int:
    return training.epochs * max(1, math.ceil(round(shape.example_count * (1 - split.holdout)) / training.batch_size))


def estimate_controller_seconds(job_count: int, speed: CpuSpeed) -> float:
    """Return the CPU seconds of the command and of Snakemake, in a run of `job_count` jobs."""
    return (CONTROLLER_SECONDS + CONTROLLER_SECONDS_PER_JOB * job_count) / speed.interpreter_speed


class CostModel:
    """The jobs of the study `settings`, on data of `size`. `_estimate_<step>` takes a value for each wildcard."""

    def __init__(self, settings: Study, size: DataSize, speed: CpuSpeed, on_gpu: bool) -> None:
        self._settings, self._size, self._speed, self.on_gpu = settings, size, speed, on_gpu
        self._shape, self._example_count = size.shape, size.shape.example_count
        self._embedding_ensembles = list(select_embedding_ensembles(settings.ensembles).values())
        self._member_count = sum(ensemble.members for ensemble in settings.ensembles.values())

    def estimate_job(self, job: Job, fraction: float = 1) -> Work:
        """Return the cost of `job` without its process's start. `fraction` of a `train` or `backbone` job remains."""
        match job.step:
            case "train":
                return self._estimate_train(job.spec.arguments["training"], job.spec.arguments["split"], fraction)
            case "backbone":
                return self._estimate_backbone(job.name[1], fraction)
            case "students":
                entries = job.spec.arguments["entries"]
                return self.estimate_students(StudentWork(entry.arm.cells[0], fraction) for entry in entries)
            case "decide" | "check":
                return self._run_python(2e-6 * self._example_count)
        work: Work = getattr(self, f"_estimate_{job.step}")(*job.name[1:])
        return work

    def estimate_students(self, runs: Iterable[StudentWork]) -> Work:
        work, test_count = self._run_python(0.05), self._size.test_count
        for student, fraction in runs:
            batch_size = min(student.batch_size, self._example_count)
            if student.frozen:
                step = self._train_head_step(self._get_network(student).embedding_size, batch_size, 1)
                evaluation = self._run_python(0.05)
            else:
                step = self._train_network_step(student, batch_size) * (2 if student.schedule == "sam" else 1)
                # A fifth of the test set validates ten times, and the rest tests once.
                evaluation = self._run_network(student, (1 + 1.8 * fraction) * test_count)
            work += step * (fraction * student.steps) + evaluation + self._build_network(student)
            work += Work(disk_mb=(2000 + test_count / 4) / MB)
        return work

    def estimate_startup(self, job: Job) -> Work:
        """Return the cost of starting the process whose first job is `job`, with its imports."""
        models = self.list_models(job)
        seconds = WORKER_SECONDS + (0 if job.step in ("check", "fetch") else TABLE_IMPORT_SECONDS)
        if not models:
            return self._run_python(seconds) + Work(memory_mb=BASE_MB)
        has_timm = any(model.timm_name and (job.step != "heads") for model in models)
        work = self._run_python(seconds + TORCH_IMPORT_SECONDS + has_timm * TIMM_IMPORT_SECONDS)
        memory_mb = BASE_MB + TORCH_MB + self.on_gpu * GPU_RUNTIME_MB
        return work + Work(gpu_seconds=self.on_gpu * ASSUMED_GPU_STARTUP_SECONDS, memory_mb=memory_mb)

    def estimate_student_embeddings(self, student: Student) -> Work:
        """Return the cost of embedding the data and the test set for frozen students, which they share."""
        if student.is_precomputed or not student.frozen:
            return Work()
        identity = student.model, student.size
        if any((ensemble.model, ensemble.size) == identity for ensemble in self._embedding_ensembles):
            return Work()  # `backbone` and `leaks` have filled the embedding cache
        return self._embed_images(student, Extraction(pool=FROZEN_POOL), self._example_count + self._size.test_count)

    def list_models(self, job: Job) -> list[Architecture]:
        """Return the models that `job` runs with torch."""
        settings = self._settings
        match job.step:
            case "train" | "features" | "probe" | "backbone" | "heads" | "search":
                ensemble = settings.ensembles[job.name[1]]
                is_skipped = ensemble.frozen if job.step == "search" else ensemble.model == PROBABILITIES
                return [] if is_skipped else [ensemble]
            case "students":
                return [entry.arm.cells[0] for entry in job.spec.arguments["entries"]]
            case "second_opinion" if settings.rescoring_model:
                return [settings.rescoring_model]
            case "leaks" if self._size.comparison_count:
                return list(self._list_backbones())
            case "predict" if self._size.unlabeled_count:
                return [ensemble for ensemble in settings.ensembles.values() if not ensemble.is_precomputed]
        return []

    def is_model_known(self, architecture: Architecture) -> bool:
        return self._get_network(architecture).is_known

    # Operations

    def _get_network(self, architecture: Architecture, pool: int | None = 1) -> NetworkSize:
        return estimate_network_size(architecture, self._shape, self._size.embedding_size, pool)

    def _list_backbones(self) -> list[Ensemble]:
        return [ensemble for ensemble in self._embedding_ensembles if ensemble.frozen and not ensemble.is_precomputed]

    def _run_python(self, reference_seconds: float) -> Work:
        return Work(reference_seconds / self._speed.interpreter_speed)

    def _run_threads(self, reference_seconds: float) -> Work:
        return Work(parallel_seconds=reference_seconds / self._speed.interpreter_speed)

    def _run_kernels(self, gigaflops: float, memory_seconds: float, speedup: float = 1) -> Work:
        """`memory_seconds` are the reference's, for the operations that memory limits. `speedup` applies to a CPU."""
        if self.on_gpu:
            return Work(gpu_seconds=gigaflops / ASSUMED_GPU_GIGAFLOPS + memory_seconds / ASSUMED_GPU_MEMORY_SPEEDUP)
        work = self._run_threads(memory_seconds / math.sqrt(speedup))
        return work + Work(parallel_seconds=gigaflops / self._speed.gigaflops / speedup)

    def _get_precision_speedup(self, architecture: Architecture) -> float:
        return BFLOAT16_SPEEDUP if self._speed.has_bfloat16 and architecture.precision == "auto" else 1

    def _get_image_mb(self, image_count: float) -> float:
        return image_count * self._shape.image_size**2 * self._shape.channel_count / MB

    def _build_network(self, architecture: Architecture) -> Work:
        network = self._get_network(architecture)
        return self._run_python(0.01 if architecture.frozen else 0.002 * network.layer_count + 0.01 * network.weight_mb)

    def _train_network_step(self, recipe: Recipe, batch_size: float) -> Work:
        network, speedup = self._get_network(recipe), self._get_precision_speedup(recipe)
        if self.on_gpu:
            overhead = Work(gpu_seconds=ASSUMED_GPU_LAYER_SECONDS * (3 + network.layer_count))
        else:
            overhead = self._run_python(0.001 * (3 + network.layer_count))
        # Winograd's algorithm saves a part of the built-in models' float32 multiplications.
        pass_count = 2.5 if speedup == 1 and not (recipe.timm_name or recipe.is_custom or self.on_gpu) else 3
        image_seconds = 0.002 * network.activation_mb + 0.032 * self._get_image_mb(1)
        kernels = self._run_kernels(
            pass_count * batch_size * network.gigaflops,
            batch_size * image_seconds + 0.0015 * network.weight_mb,
            speedup,
        )
        model_mb = 0 if self.on_gpu else 5 * network.weight_mb + 1.5 * batch_size * network.activation_mb
        return overhead + kernels + Work(memory_mb=model_mb + self._shape.image_mb)

    def _run_network(self, architecture: Architecture, image_count: float) -> Work:
        network, speedup = self._get_network(architecture), self._get_precision_speedup(architecture)
        has_winograd = speedup == 1 and not (architecture.timm_name or architecture.is_custom)
        image_seconds = 6.5e-4 * network.activation_mb + 0.022 * self._get_image_mb(1)
        image = self._run_kernels((0.7 if has_winograd else 1.1) * network.gigaflops, image_seconds, speedup)
        image += Work() if self.on_gpu else self._run_python(3e-6 * network.layer_count)
        return image * image_count + Work(memory_mb=self._shape.image_mb + 2 * network.weight_mb + 100)

    def _embed_images(self, architecture: Architecture, extraction: Extraction, image_count: float) -> Work:
        """Run a frozen backbone, on OpenVINO where the job would."""
        network, pass_count = self._get_network(architecture), 1 + extraction.flipped_view
        weight_bits = None if self.on_gpu else select_weight_bits(architecture, extraction)
        loading = self._run_python(0.5 + 0.01 * network.weight_mb)
        if not weight_bits:
            return loading + self._run_network(architecture, pass_count * image_count)
        image = self._run_kernels(network.gigaflops, 3e-4 * network.activation_mb, OPENVINO_SPEEDUPS[weight_bits])
        memory_mb = 300 + 4 * network.weight_mb + self._get_image_mb(image_count)
        return loading + image * (pass_count * image_count) + Work(memory_mb=memory_mb)

    def _convert_backbone(self, architecture: Architecture, extraction: Extraction) -> Work:
        """The presets' models count as converted if the shared cache has as many models as the study uses."""
        converted_count = len(list((get_cache_directory() / "converted").glob("*.blob")))
        backbone_count = len(self._list_backbones()) + bool(self._settings.second_opinion)
        is_converted = converted_count >= backbone_count and architecture.pretrained_name in QUANTIZED_MODELS
        if self.on_gpu or is_converted or not select_weight_bits(architecture, extraction):
            return Work()
        return self._run_python(4 + 0.04 * self._get_network(architecture).weight_mb)

    def _train_head_step(self, embedding_size: int, batch_size: float, head_count: int) -> Work:
        output_count = head_count * self._shape.class_count
        kernels = self._run_kernels(
            4e-9 * batch_size * embedding_size * output_count,
            batch_size * (4e-8 * output_count + 1e-9 * embedding_size),
        )
        return self._run_python(0.0022) + kernels

    def _search_neighbors(
        self, query_count: float, row_count: float, feature_count: float, exact_up_to: int, search_count: int = 1
    ) -> Work:
        """`search_count` searches, whose vectors have `feature_count` dimensions in total."""
        is_exact = self.on_gpu or row_count <= exact_up_to
        pair_count = query_count * (row_count if is_exact else min(row_count, 60 * math.sqrt(row_count)))
        work = self._run_kernels(2e-9 * pair_count * feature_count, 2e-9 * pair_count * search_count)
        work += self._run_threads(query_count * (1e-5 * search_count + 1e-8 * feature_count))
        return work + Work(memory_mb=row_count * (10 * feature_count / math.sqrt(search_count) + 2000) / MB)

    def _match_pixels(self, query_count: float) -> Work:
        search = self._search_neighbors(query_count, self._example_count, THUMBNAIL_FEATURE_COUNT, 20_000)
        return search + self._run_threads(
            PIXEL_MATCHING_SECONDS * query_count * min(max(self._shape.image_size / 40, 1), 4)
        )

    def _decode_images(self, image_count: float) -> Work:
        row_mb = (100 + 4 * self._size.embedding_size) / MB
        disk_mb = self._get_image_mb(image_count) + image_count * row_mb
        decoding = Work(parallel_seconds=image_count * self._size.decoding_seconds, disk_mb=disk_mb, memory_mb=disk_mb)
        return decoding + self._run_python(0.15 + 3e-5 * image_count + 0.01 * disk_mb)

    def _write_member_outputs(self, holdout: float) -> Work:
        row_bytes = 30 * (1 - holdout) + holdout * (8 + 4 * self._shape.class_count)
        return self._run_python(0.03 + 3e-6 * self._example_count) + Work(disk_mb=self._example_count * row_bytes / MB)

    def _write_votes(self, ensemble: Ensemble, layer_count: int) -> Work:
        row_bytes = 12 + 6 * layer_count + 4 * ensemble.holdout[0] * self._shape.class_count
        work = self._run_threads(0.015 + 1.5e-7 * ensemble.k * layer_count * self._example_count)
        return work + Work(disk_mb=self._example_count * row_bytes / MB)

    def _process_table(self, fixed_seconds: float, row_seconds: float, row_bytes: float = 0) -> Work:
        """A job that reads and writes tables with a row for each example."""
        memory_mb = 50 + 2 * self._shape.logits_mb + self._example_count * 600 * len(self._settings.ensembles) / MB
        work = self._run_python(fixed_seconds + row_seconds * self._example_count)
        return work + Work(disk_mb=self._example_count * row_bytes / MB, memory_mb=memory_mb)

    # Steps

    def _estimate_prepare(self) -> Work:
        is_trained = not all(ensemble.frozen for ensemble in self._settings.ensembles.values())
        has_matching = is_trained and self._settings.group_duplicates
        return self._decode_images(self._example_count) + self._match_pixels(self._example_count) * has_matching

    def _estimate_attach(self) -> Work:
        return self._decode_images(self._size.test_count + self._size.comparison_count)

    def _estimate_fetch(self, model: str) -> Work:
        return self._run_python(0.2) + Work(disk_mb=self._get_network(Architecture(model=f"timm/{model}")).weight_mb)

    def _estimate_train(self, training: Training, split: Split, fraction: float) -> Work:
        step_count = count_training_steps(training, split, self._shape)
        batch_size = self._example_count * (1 - split.holdout) * training.epochs / step_count
        step = self._train_network_step(training, batch_size) * (1.5 if training.chance_forgetting else 1)
        work = self._build_network(training) + step * (fraction * step_count)
        work += self._run_network(training, self._example_count) + self._write_member_outputs(split.holdout)
        return work + Work(disk_mb=self._get_network(training).weight_mb + 20 * self._example_count / MB)

    def _extract_member_features(self, ensemble: Ensemble, pass_count: int) -> Work:
        image_count = self._example_count * (pass_count + 4 * ensemble.input_margin)
        return self._build_network(ensemble) + self._run_network(ensemble, image_count)

    def _get_features_mb(self, ensemble: Ensemble) -> float:
        return 2 * self._example_count * self._get_network(ensemble, ensemble.pool).feature_count / MB

    def _write_features(self, ensemble: Ensemble) -> Work:
        features_mb = self._get_features_mb(ensemble)
        return self._run_python(0.02 * features_mb) + Work(disk_mb=features_mb)

    def _estimate_features(self, name: str, member: str) -> Work:
        ensemble = self._settings.ensembles[name]
        return self._extract_member_features(ensemble, 1) + self._write_features(ensemble)

    def _estimate_probe(self, name: str, member: str) -> Work:
        ensemble, count = self._settings.ensembles[name], self._example_count
        network, features_mb = self._get_network(ensemble, ensemble.pool), self._get_features_mb(ensemble)
        work = self._write_votes(ensemble, network.probe_count) + self._search_neighbors(
            count, count * (1 - ensemble.holdout[0]), network.feature_count, ensemble.exact_up_to, network.probe_count
        )
        if self._settings.keep_features:
            return work
        budget_mb = MAX_HOST_FEATURE_BYTES / MB
        pass_count = 1 if self.on_gpu else min(network.probe_count, math.ceil(features_mb / budget_mb))
        work += self._extract_member_features(ensemble, pass_count)
        return work + Work(memory_mb=work.memory_mb + min(features_mb, budget_mb))

    def _estimate_backbone(self, name: str, fraction: float) -> Work:
        ensemble = self._settings.ensembles[name]
        work = self._embed_images(ensemble, ensemble, fraction * self._example_count) + self._write_features(ensemble)
        return work + self._convert_backbone(ensemble, ensemble) * (fraction == 1)

    def _estimate_search(self, name: str) -> Work:
        ensemble, count = self._settings.ensembles[name], self._example_count
        work = self._search_neighbors(count, count, self._get_network(ensemble).embedding_size, ensemble.exact_up_to)
        work += self._run_python(0.1) + Work(disk_mb=count * 12.5 * ensemble.k / (1 - ensemble.holdout[0]) / MB)
        return work if ensemble.frozen else work + self._extract_member_features(ensemble, 1)

    def _estimate_heads(self, name: str) -> Work:
        ensemble, count = self._settings.ensembles[name], self._example_count
        holdout = ensemble.holdout[0]
        work = self._write_member_outputs(holdout) * ensemble.members
        if ensemble.model == PROBABILITIES:
            return work
        # The heads of one cycle train together, up to 256 outputs.
        head_count = min(get_cycle_length(holdout), max(1, 256 // self._shape.class_count))
        head_count = 1 if ensemble.chance_forgetting else head_count
        steps_per_epoch = math.ceil(count * (1 - holdout) / ensemble.batch_size)
        embedding_size = self._get_network(ensemble).embedding_size
        step = self._train_head_step(embedding_size, count / steps_per_epoch, head_count)
        work += step * (math.ceil(ensemble.members / head_count) * ensemble.epochs * steps_per_epoch)
        softmax_mb = 0 if ensemble.is_precomputed else ensemble.members * self._shape.logits_mb / 2
        return work + Work(disk_mb=softmax_mb, memory_mb=6 * count * embedding_size / MB + self._shape.logits_mb)

    def _estimate_probe_heads(self, name: str) -> Work:
        ensemble, count = self._settings.ensembles[name], self._example_count
        network, member_count = self._get_network(ensemble, ensemble.pool), ensemble.members / len(ensemble.holdout)
        work = self._write_votes(ensemble, network.probe_count) * member_count
        if ensemble.is_precomputed:
            return work
        layer_feature_count = network.feature_count - network.embedding_size
        work += self._search_neighbors(count, count, layer_feature_count, ensemble.exact_up_to, network.probe_count - 2)
        training_count = count * (1 - ensemble.holdout[0])
        softmax = self._search_neighbors(count, training_count, self._shape.class_count, ensemble.exact_up_to)
        return work + softmax * member_count

    def _estimate_survey(self) -> Work:
        work = self._process_table(0.05, 4e-5 * len(self._embedding_ensembles), 180)
        return work + self._match_pixels(self._example_count) * bool(self._shape.image_size)

    def _estimate_leaks(self) -> Work:
        count = self._size.comparison_count
        if not count:
            return self._run_python(0.05)
        work = self._process_table(0.2, 1e-4) + self._match_pixels(count) * bool(self._shape.image_size)
        frozen_ensembles = [ensemble for ensemble in self._embedding_ensembles if ensemble.frozen]
        embedding_size = sum(self._get_network(ensemble).embedding_size for ensemble in frozen_ensembles)
        work += self._search_neighbors(count, self._example_count, embedding_size, 20_000)
        return sum((self._embed_images(ensemble, ensemble, count) for ensemble in self._list_backbones()), work)

    def _estimate_second_opinion(self) -> Work:
        model, extraction = self._settings.rescoring_model, Extraction(pool=1)
        assert model
        image_count = min(self._example_count, sum(get_rescoring_budget(self._example_count, self._shape.class_count)))
        return self._convert_backbone(model, extraction) + self._embed_images(model, extraction, image_count)

    def _estimate_scores(self) -> Work:
        ensemble_count, class_count = len(self._settings.ensembles), self._shape.class_count
        row_seconds = 1e-4 + self._member_count * (8e-6 + 2.5e-7 * class_count)
        work = self._process_table(0.1 + 0.02 * self._member_count, row_seconds, 100 * ensemble_count + 4 * class_count)
        if self._example_count > MAX_REFINED_ROW_COUNT or not any(entry.frozen for entry in self._embedding_ensembles):
            return work
        gigaflops = (self._example_count + 3000) * 0.01 * min(1, self._example_count / 1000) ** 2  # of the kernel ridge
        return work + Work(parallel_seconds=gigaflops / self._speed.gigaflops)

    def _estimate_diagnostics(self) -> Work:
        row_seconds = self._member_count * (2e-6 + 1e-7 * self._shape.class_count)
        return self._process_table(0.4 + 0.01 * self._member_count, row_seconds)

    def _estimate_predict(self) -> Work:
        count = self._size.unlabeled_count
        if not count:
            return self._run_python(0.05)
        work = self._process_table(1, 1e-4) + self._match_pixels(count) * bool(self._shape.image_size)
        for ensemble in self._settings.ensembles.values():
            if not ensemble.frozen:
                work += (self._build_network(ensemble) + self._run_network(ensemble, count)) * ensemble.members
        return sum((self._embed_images(ensemble, ensemble, count) for ensemble in self._list_backbones()), work)

    def _estimate_correlations(self) -> Work:
        ensemble_count = len(self._settings.ensembles)
        return self._process_table(1.1 + ensemble_count * 7e-5 * min(self._example_count, 10_000), 1e-5)

    def _estimate_ranks(self) -> Work:
        return self._process_table(0.02, 3e-6, 60 * len(self._settings.ensembles))

    def _estimate_verdict(self) -> Work:
        return self._process_table(0.3 + 0.01 * len(self._settings.students), 0)

    def _estimate_heat_map(self) -> Work:
        return self._process_table(2.2, 0)

    def _estimate_report(self) -> Work:
        thumbnail_count = min(self._example_count, 2000) if self._shape.image_size else 0
        work = self._process_table(3.5 + 2 * bool(self._settings.curricula) + 5e-4 * thumbnail_count, 6e-5, 70)
        return work + Work(disk_mb=1 + thumbnail_count / 1000)
