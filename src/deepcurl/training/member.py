"""Train one ensemble member on its split, and collect its outputs."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from deepcurl.config.schema import Training
from deepcurl.errors import DeepCurlError
from deepcurl.models.heads import CosineHead
from deepcurl.training.callbacks import DynamicsCallback, ShuffledGradientControl
from deepcurl.training.checkpoint import Checkpoint
from deepcurl.training.datasets import DeviceDataset
from deepcurl.training.member_outputs import MemberOutputs
from deepcurl.training.monitor import TrainingMonitor
from deepcurl.training.trainer import Trainer, TrainingPlan, predict_logits
from deepcurl.utils.hashing import create_rng
from deepcurl.utils.tasks import Task


def build_seeded_model[Model: nn.Module](build_model: Callable[[], Model], seed: int, device: torch.device) -> Model:
    """Return `build_model()` on `device`, in channels-last layout, in which convolutions are fastest.

    `seed` seeds torch's global generators, and so also the augmentation and dropout that follow.
    """
    torch.manual_seed(seed)
    return build_model().to(device).to(memory_format=torch.channels_last)


def iterate_epoch_batches(rows: np.ndarray, steps_per_epoch: int, seed: int) -> Iterator[np.ndarray]:
    """Yield batches indefinitely, each epoch a new permutation of `rows` in `steps_per_epoch` batches.

    Batch sizes differ by at most 1, since a small last batch would distort batch norm.
    """
    rng = create_rng(seed, "epochs")
    while True:
        yield from np.array_split(rng.permutation(rows), steps_per_epoch)


def count_steps_per_epoch(is_held_out: np.ndarray, training: Training) -> int:
    """Return the number of batches, each of at least 2 rows, for the rows outside the mask `is_held_out` (N,)."""
    training_count = int((~is_held_out).sum())
    if training_count < 2 or not is_held_out.any():
        raise DeepCurlError(
            f"a split trains on {training_count} and holds out {is_held_out.sum()} examples: "
            "there are too few images or groups"
        )
    return min(math.ceil(training_count / training.batch_size), training_count // 2)


def train_member(
    model: nn.Module,
    dataset: DeviceDataset,
    is_held_out: np.ndarray,
    training: Training,
    seed: int,
    checkpoint: Checkpoint | None = None,
    progress: Callable[[float], None] | None = None,
    cuda_graphs: bool = False,
    monitor: TrainingMonitor | None = None,
) -> Task[MemberOutputs]:
    """Train `model` in place on the rows of `dataset` outside the mask `is_held_out` (N,), and return its outputs.

    `seed` determines the batches. `checkpoint`, `progress`, `cuda_graphs` and `monitor` are passed to the `Trainer`.
    """
    training_rows, steps_per_epoch = np.flatnonzero(~is_held_out), count_steps_per_epoch(is_held_out, training)
    plan = TrainingPlan(
        training.epochs * steps_per_epoch, lambda _: iterate_epoch_batches(training_rows, steps_per_epoch, seed)
    )
    dynamics, has_diverged = yield from train_with_dynamics(
        model, dataset, training, plan, seed, checkpoint, progress, cuda_graphs, monitor
    )
    return collect_member_outputs(model, dataset, is_held_out, training, dynamics, has_diverged)


def train_with_dynamics(
    model: nn.Module,
    dataset: DeviceDataset,
    training: Training,
    plan: TrainingPlan,
    seed: int,
    checkpoint: Checkpoint | None = None,
    progress: Callable[[float], None] | None = None,
    cuda_graphs: bool = False,
    monitor: TrainingMonitor | None = None,
) -> Task[tuple[dict[str, np.ndarray], bool]]:
    """Train `model` by `plan`. Return the training-dynamics scores, each (N,), and whether the loss diverged."""
    recorder = plan.callbacks["dynamics"] = DynamicsCallback(len(dataset), training.epochs)
    control = None
    if training.chance_forgetting:
        control = plan.callbacks["chance"] = ShuffledGradientControl(model, dataset, training, plan.steps, seed)
    plan.steps_per_epoch = plan.steps // training.epochs
    trainer = Trainer(model, dataset, training, plan, cuda_graphs)
    yield from trainer.iterate_steps(checkpoint, progress, monitor)
    dynamics = recorder.compute_columns()
    if control:
        dynamics["chance_forgetting"] = control.recorder.compute_columns()["forgetting"]
    return dynamics, trainer.has_diverged


def collect_member_outputs(
    model: nn.Module,
    dataset: DeviceDataset,
    is_held_out: np.ndarray,
    training: Training,
    dynamics: dict[str, np.ndarray],
    has_diverged: bool,
) -> MemberOutputs:
    """Return the trained `model`'s held-out logits, and the `dynamics` (each (N,)) of its training rows.

    `train_loss` is replaced by the final model's cross-entropy without augmentation.
    """
    training_rows, held_out_rows = np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out)
    dynamics = {name: values[training_rows] for name, values in dynamics.items()}
    training_logits = predict_logits(model, dataset, training.precision, training_rows)
    losses = [
        functional.cross_entropy(logits, dataset.labels[rows], reduction="none")
        for logits, rows in zip(training_logits, dataset.iterate_chunks(training_rows), strict=True)
    ]
    dynamics["train_loss"] = torch.cat(losses).cpu().numpy()
    held_out_chunks = predict_logits(model, dataset, training.precision, held_out_rows)
    held_out_logits = torch.cat([logits.cpu() for logits in held_out_chunks]).numpy()
    is_finite = np.isfinite(held_out_logits).all() and np.isfinite(dynamics["train_loss"]).all()
    cosine_head = next((module for module in model.modules() if isinstance(module, CosineHead)), None)
    class_vectors = None if cosine_head is None else cosine_head.class_vectors.tolist()
    return MemberOutputs(
        held_out_rows, held_out_logits, training_rows, dynamics, has_diverged or not is_finite, class_vectors
    )
