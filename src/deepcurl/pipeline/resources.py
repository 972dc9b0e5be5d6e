"""Rough resource estimates for each job, from the dataset's shape: for Slurm's requests and for the user."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from deepcurl.config.schema import Architecture, Ensemble, Extraction, Student, select_fields
from deepcurl.issues.constants import MAX_REFINED_ROW_COUNT
from deepcurl.models.openvino.precision import select_weight_bits
from deepcurl.models.registry import estimate_model_cost
from deepcurl.probes.constants import MAX_HOST_FEATURE_BYTES
from deepcurl.utils import hardware

MB = 2**20
GPU_GIGAFLOPS = 5000  # well under a current GPU's, so that time limits hold on old ones
SEARCH_GIGAFLOPS_PER_CORE = 70
TORCH_PROCESS_MB, BASE_PROCESS_MB = 1500, 700  # after the imports, with and without torch
GPU_RUNTIME_MB = 2500
TYPICAL_PROBE_COUNT = 12
TYPICAL_SCORE_COUNT = 18
TYPICAL_EMBEDDING_SIZE = 2048


class DatasetShape(NamedTuple):
    """The defaults, CIFAR-100's shape, stand for a dataset that has not been read."""

    example_count: int = 50_000
    class_count: int = 100
    image_size: int = 32
    channel_count: int = 3

    @property
    def image_mb(self) -> float:
        return self.example_count * self.image_size**2 * self.channel_count / MB

    @property
    def logits_mb(self) -> float:
        """The size of an (examples, classes) array in float32."""
        return self.example_count * self.class_count * 4 / MB


class ResourceEstimate(NamedTuple):
    memory_mb: float = BASE_PROCESS_MB
    seconds: float = 1  # on one core, for the work that does not move to a GPU
    network_gigaflops: float = 0
    search_gigaflops: float = 0
    disk_mb: float = 0  # of the files that remain
    model_mb: float = 0  # on the device, for each model in training
    weight_bits: int | None = None  # of a network that runs on OpenVINO

    def compute_seconds(self, on_gpu: bool, threads: int = 1) -> float:
        """Return the wall time on a GPU, or on `threads` cores."""
        if on_gpu:
            return self.seconds + (self.network_gigaflops + self.search_gigaflops) / GPU_GIGAFLOPS
        has_bfloat16 = hardware.has_cpu_bfloat16()
        rate_by_bits = {7: 160, 8: 380 if has_bfloat16 else 230}
        network_rate = rate_by_bits.get(self.weight_bits or 0, 270 if has_bfloat16 else 90)
        search_seconds = self.search_gigaflops / SEARCH_GIGAFLOPS_PER_CORE
        return (self.seconds + self.network_gigaflops / network_rate + search_seconds) / threads


def combine_estimates(estimates: Iterable[ResourceEstimate]) -> ResourceEstimate:
    """Return the estimate for jobs that run one after another."""
    parts = list(estimates)
    totals = {
        name: sum(getattr(part, name) for part in parts)
        for name in ("seconds", "network_gigaflops", "search_gigaflops", "disk_mb")
    }
    peaks = {name: max(getattr(part, name) for part in parts) for name in ("memory_mb", "model_mb")}
    return parts[0]._replace(**totals, **peaks)


def estimate_default_resources(shape: DatasetShape) -> ResourceEstimate:
    return ResourceEstimate(BASE_PROCESS_MB + shape.example_count / 1000, 0.3 + shape.example_count / 50_000)


def estimate_decoding(shape: DatasetShape) -> ResourceEstimate:
    return ResourceEstimate(1500 + shape.example_count / 500, 1 + shape.image_mb / 20, disk_mb=shape.image_mb)


def estimate_download(architecture: Architecture, shape: DatasetShape) -> ResourceEstimate:
    model = estimate_model_cost(architecture, shape.image_size)
    return ResourceEstimate(TORCH_PROCESS_MB, 1, disk_mb=model.weight_megabytes)


def _estimate_training(recipe: Ensemble | Student, shape: DatasetShape, presentation_count: float) -> ResourceEstimate:
    model = estimate_model_cost(recipe, shape.image_size)
    # Narrow networks are bound by memory, hence the activations' term. A head trains on cached embeddings.
    gigaflops = 0 if recipe.frozen else 3 * model.gigaflops + 0.005 * model.activation_megabytes
    model_mb = 6 * model.weight_megabytes + 1.5 * recipe.batch_size * model.activation_megabytes
    seconds = 0.5 + 0.004 * presentation_count / recipe.batch_size
    memory_mb = TORCH_PROCESS_MB + shape.image_mb + model_mb
    return ResourceEstimate(memory_mb, seconds, presentation_count * gigaflops, model_mb=model_mb)


def _estimate_member_outputs_mb(ensemble: Ensemble, shape: DatasetShape) -> float:
    return 2 * ensemble.holdout[0] * shape.logits_mb + shape.example_count * (50 + 12 * TYPICAL_PROBE_COUNT) / MB


def estimate_member_training(ensemble: Ensemble, shape: DatasetShape) -> ResourceEstimate:
    training = _estimate_training(ensemble, shape, ensemble.epochs * shape.example_count * (1 - min(ensemble.holdout)))
    weights_mb = estimate_model_cost(ensemble, shape.image_size).weight_megabytes
    return training._replace(
        memory_mb=training.memory_mb + 5 * max(ensemble.holdout) * shape.logits_mb + shape.example_count / 2000,
        disk_mb=weights_mb + _estimate_member_outputs_mb(ensemble, shape),
    )


def _estimate_feature_count(ensemble: Ensemble, shape: DatasetShape) -> float:
    """Return the number of features of one example, summed over the layers."""
    side = min(ensemble.pool or 12, 12)  # without pooling, the layers with many channels have small maps
    return estimate_model_cost(ensemble, shape.image_size).feature_channels * side**2 + shape.class_count


def estimate_extraction(ensemble: Ensemble, shape: DatasetShape) -> ResourceEstimate:
    model = estimate_model_cost(ensemble, shape.image_size)
    pass_count = 1 + ensemble.flipped_view + 6 * ensemble.input_margin
    memory_mb = TORCH_PROCESS_MB + shape.image_mb + 3 * model.weight_megabytes + 64 * model.activation_megabytes + 400
    disk_mb = shape.example_count * _estimate_feature_count(ensemble, shape) * 2 / MB
    weight_bits = select_weight_bits(select_fields(Architecture, ensemble), select_fields(Extraction, ensemble))
    conversion_seconds = model.weight_megabytes / 50 if weight_bits else 0
    return ResourceEstimate(
        memory_mb,
        4 + disk_mb / 100 + conversion_seconds,
        shape.example_count * model.gigaflops * pass_count,
        disk_mb=disk_mb,
        weight_bits=weight_bits,
    )


def estimate_knn_graph(ensemble: Ensemble, shape: DatasetShape) -> ResourceEstimate:
    """A trained ensemble's first member must also compute the embeddings."""
    single_member = replace(ensemble, members=1, pool=1)
    if ensemble.frozen:
        return estimate_head_probes(single_member, shape)._replace(seconds=0.2)
    return estimate_member_probes(single_member, shape)


def estimate_image_issues(ensembles: list[Ensemble], shape: DatasetShape) -> ResourceEstimate:
    image_views_mb = shape.example_count * 10_000 / MB * bool(shape.image_size)  # with their features and comparisons
    return ResourceEstimate(
        len(ensembles) * estimate_knn_graph(ensembles[0], shape).memory_mb + image_views_mb,
        0.5 + shape.example_count * (0.001 + 0.005 * min(1, shape.image_size / 160) if shape.image_size else 0.0001),
    )


def estimate_leak_search(
    count_comparison_examples: Callable[[], int], ensembles: list[Ensemble], shape: DatasetShape
) -> ResourceEstimate:
    """Each frozen backbone must also embed the comparison sets."""
    comparison_count = count_comparison_examples()
    extractions = [
        estimate_extraction(ensemble, shape._replace(example_count=comparison_count))
        for ensemble in ensembles
        if comparison_count and ensemble.frozen and not ensemble.is_precomputed
    ]
    matching = estimate_image_issues(ensembles, shape._replace(example_count=shape.example_count + comparison_count))
    return ResourceEstimate(
        max(estimate.memory_mb for estimate in (matching, *extractions)),
        (matching.seconds if comparison_count else 0) + sum(estimate.seconds for estimate in extractions),
        sum(estimate.network_gigaflops for estimate in extractions),
        weight_bits=extractions[0].weight_bits if extractions else None,
    )


def estimate_prediction(
    count_unlabeled_rows: Callable[[], int], ensembles: list[Ensemble], shape: DatasetShape
) -> ResourceEstimate:
    """The unlabeled rows are searched as a comparison set is, and each trained member runs on them."""
    if not (row_count := count_unlabeled_rows()):
        return estimate_default_resources(shape)
    pass_shapes = [
        (ensemble, shape._replace(example_count=row_count * ensemble.members))
        for ensemble in ensembles
        if not ensemble.frozen
    ]
    passes = [estimate_extraction(ensemble, pass_shape) for ensemble, pass_shape in pass_shapes]
    search = estimate_leak_search(lambda: row_count, ensembles, shape)
    memory_mb = TORCH_PROCESS_MB + search.memory_mb + 2 * _estimate_embeddings_mb(shape)
    return combine_estimates([search, *passes])._replace(memory_mb=memory_mb, disk_mb=0)


def _estimate_layer_search(ensemble: Ensemble, shape: DatasetShape, member_count: int) -> ResourceEstimate:
    example_count, feature_count = shape.example_count, _estimate_feature_count(ensemble, shape)
    candidate_count = example_count if example_count <= ensemble.exact_up_to else 60 * math.sqrt(example_count)
    widest_layer_mb = example_count * max(feature_count / (2 if ensemble.frozen else 3.5), shape.class_count) * 4 / MB
    neighbors_mb = example_count * (ensemble.k * 60 + member_count * TYPICAL_PROBE_COUNT * 12) / MB
    return ResourceEstimate(
        BASE_PROCESS_MB + 2.5 * widest_layer_mb + neighbors_mb + 5 * ensemble.holdout[0] * shape.logits_mb,
        1 + member_count * example_count * ensemble.k / 1e6,
        search_gigaflops=2e-9 * example_count * candidate_count * feature_count,
    )


def estimate_member_probes(ensemble: Ensemble, shape: DatasetShape) -> ResourceEstimate:
    extraction, search = estimate_extraction(ensemble, shape), _estimate_layer_search(ensemble, shape, 1)
    budget_mb = MAX_HOST_FEATURE_BYTES / MB
    return search._replace(
        memory_mb=search.memory_mb - BASE_PROCESS_MB + extraction.memory_mb + min(extraction.disk_mb, budget_mb),
        network_gigaflops=extraction.network_gigaflops * math.ceil(extraction.disk_mb / budget_mb),
    )


def _estimate_embeddings_mb(shape: DatasetShape) -> float:
    return shape.example_count * TYPICAL_EMBEDDING_SIZE * 6 / MB


def estimate_head_training(ensemble: Ensemble, shape: DatasetShape) -> ResourceEstimate:
    presentation_count = ensemble.members * ensemble.epochs * shape.example_count
    return ResourceEstimate(
        TORCH_PROCESS_MB + _estimate_embeddings_mb(shape) + 5 * max(ensemble.holdout) * shape.logits_mb,
        1 + 0.001 * presentation_count / ensemble.batch_size,
        search_gigaflops=presentation_count * 4e-6 * shape.class_count,
        disk_mb=ensemble.members * (_estimate_member_outputs_mb(ensemble, shape) + shape.logits_mb / 2),
    )


def estimate_head_probes(ensemble: Ensemble, shape: DatasetShape) -> ResourceEstimate:
    search = _estimate_layer_search(ensemble, shape, ensemble.members)
    if ensemble.is_precomputed:  # the embedding is the only layer
        scale = TYPICAL_EMBEDDING_SIZE / _estimate_feature_count(ensemble, shape)
        search = search._replace(search_gigaflops=search.search_gigaflops * scale)
    return search._replace(memory_mb=search.memory_mb + _estimate_embeddings_mb(shape))


def estimate_aggregation(ensembles: list[Ensemble], shape: DatasetShape) -> ResourceEstimate:
    """For the steps that read every member, one at a time, beside one (examples, classes) array."""
    holdout = max(ensemble.holdout[0] for ensemble in ensembles)
    value_count = shape.example_count * TYPICAL_SCORE_COUNT
    table_mb = value_count * (80 + 40 * len(ensembles)) / MB
    member_count = sum(ensemble.members for ensemble in ensembles)
    return ResourceEstimate(
        BASE_PROCESS_MB + 500 + (1.5 + 7 * holdout) * shape.logits_mb + table_mb,
        0.5 + member_count * (shape.example_count / 100_000 + shape.logits_mb / 100),
        disk_mb=shape.logits_mb + value_count * 12 * len(ensembles) / MB,
    )


def estimate_scoring(ensembles: list[Ensemble], shape: DatasetShape) -> ResourceEstimate:
    """`estimate_aggregation`, plus the refinement of the logits on the embeddings of the frozen `ensembles`."""
    estimate, frozen_count = estimate_aggregation(ensembles, shape), sum(ensemble.frozen for ensemble in ensembles)
    if not frozen_count or shape.example_count > MAX_REFINED_ROW_COUNT:
        return estimate
    refinement_mb = frozen_count * _estimate_embeddings_mb(shape) + shape.logits_mb
    return estimate._replace(memory_mb=estimate.memory_mb + refinement_mb)


def estimate_table_job(ensemble_count: int, shape: DatasetShape) -> ResourceEstimate:
    """For the steps that hold the table of scores."""
    return ResourceEstimate(
        BASE_PROCESS_MB + 500 + shape.example_count * TYPICAL_SCORE_COUNT * (40 + 40 * ensemble_count) / MB,
        1 + ensemble_count * (0.5 + shape.example_count / 20_000),
    )


def estimate_student_training(students: Iterable[Student], shape: DatasetShape) -> ResourceEstimate:
    total = combine_estimates(
        _estimate_training(student, shape, student.steps * student.batch_size * (2 if student.schedule == "sam" else 1))
        for student in students
    )
    return total._replace(memory_mb=total.memory_mb + shape.image_mb)  # the test set
