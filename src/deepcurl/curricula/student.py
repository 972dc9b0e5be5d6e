"""Train one student under a schedule and an order, and evaluate it."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import nn

from deepcurl.config.schema import Student
from deepcurl.curricula.design import HeldOut, Result
from deepcurl.curricula.schedule_context import ScheduleContext
from deepcurl.curricula.schedules import get_schedule_spec
from deepcurl.curricula.self_paced import SelfPacedWeighter
from deepcurl.training.callbacks import LearningCurve, compute_accuracy, compute_top5_hits
from deepcurl.training.checkpoint import Checkpoint
from deepcurl.training.datasets import DeviceDataset
from deepcurl.training.monitor import TrainingMonitor
from deepcurl.training.trainer import MeanLossFunction, Trainer, TrainingPlan
from deepcurl.utils.hashing import create_rng
from deepcurl.utils.tasks import Task

DIVERGED_RESULT = Result(diverged=True, val_accuracy=None, test_accuracy=None, test_top5=None, curve=[])


def build_training_plan(
    student: Student, order: np.ndarray, labels: np.ndarray, seed: int, device: torch.device
) -> TrainingPlan:
    """Return the plan for `student`'s schedule. `order` (M,) has the training rows, as indices into `labels` (N,)."""
    spec = get_schedule_spec(student.schedule)
    batch_size = min(student.batch_size, len(order))
    # A weighted schedule gets exactly the i.i.d. baseline's batches, and uses `order` only in its weights.
    batch_order = np.sort(order) if spec.is_weighted else order

    def generate_batches(get_mean_loss: MeanLossFunction) -> Iterator[np.ndarray]:
        rng = create_rng(seed, "batches")
        context = ScheduleContext(student, batch_order, labels, student.steps, batch_size, rng, get_mean_loss)
        return spec.generate_batches(context)

    plan = TrainingPlan(student.steps, generate_batches, sam_radius=student.rho if "rho" in spec.setting_names else 0.0)
    if spec.is_weighted:
        rank_penalties = np.zeros(len(labels))
        if spec.is_ordered:
            rank_penalties[order] = np.arange(len(order)) / max(1, len(order) - 1) * student.mu
        plan.loss_weighter = SelfPacedWeighter(
            student, student.steps, torch.tensor(rank_penalties, dtype=torch.float32, device=device)
        )
    return plan


def train_student(
    model: nn.Module,
    training_set: DeviceDataset,
    test_set: DeviceDataset,
    held_out: HeldOut,
    student: Student,
    order: np.ndarray,
    seed: int,
    checkpoint: Checkpoint | None = None,
    progress: Callable[[float], None] | None = None,
    cuda_graphs: bool = False,
    monitor: TrainingMonitor | None = None,
) -> Task[Result]:
    """Train `model` in place on the rows `order` of `training_set`, and evaluate it on `held_out` of `test_set`.

    `seed` determines the batches. `checkpoint`, `progress`, `cuda_graphs` and `monitor` are passed to the `Trainer`.
    """
    plan = build_training_plan(student, order, training_set.labels.cpu().numpy(), seed, training_set.device)
    curve = LearningCurve(model, test_set, held_out.validation, student.precision, student.steps)
    plan.callbacks["curve"] = curve
    trainer = Trainer(model, training_set, student, plan, cuda_graphs)
    yield from trainer.iterate_steps(checkpoint, progress, monitor)
    if trainer.has_diverged:
        return DIVERGED_RESULT
    validation_accuracy = compute_accuracy(model, test_set, held_out.validation, student.precision)
    test_hits = compute_top5_hits(model, test_set, held_out.test, student.precision)
    if np.isnan(validation_accuracy) or test_hits is None:
        return DIVERGED_RESULT
    is_correct = test_hits[:, 0]
    return Result(
        diverged=False,
        val_accuracy=validation_accuracy,
        test_accuracy=float(is_correct.mean()),
        test_top5=float(test_hits.any(1).mean()),
        curve=[*curve.points.items(), (student.steps, validation_accuracy)],
        right=np.packbits(is_correct).tobytes().hex(),
    )
