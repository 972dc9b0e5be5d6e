"""Callbacks that record a training run without affecting it, and the accuracy that they measure."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from deepcurl.config.schema import Recipe
from deepcurl.training.datasets import DeviceDataset
from deepcurl.training.device import create_autocast
from deepcurl.training.optimizer import Optimizer, compute_learning_rate
from deepcurl.training.recorder import DynamicsAccumulator
from deepcurl.training.trainer import Batch, predict_logits


class DynamicsCallback(DynamicsAccumulator):
    """Records the training dynamics of every batch."""

    def observe_batch(self, batch: Batch, logits: Tensor) -> None:
        self.record_batch(batch.rows, logits, batch.labels)

    def is_capturable(self, step: int) -> bool:
        return True


class ShuffledGradientControl:
    """Measures chance forgetting (Toneva et al. 2019) in a clone that gets `model`'s gradients, shuffled per tensor."""

    def __init__(self, model: nn.Module, dataset: DeviceDataset, recipe: Recipe, step_count: int, seed: int) -> None:
        self.model, self.recipe, self.step_count, self.seed = model, recipe, step_count, seed
        self.device = dataset.device
        self.clone = copy.deepcopy(model).train()
        self.optimizer = Optimizer(self.clone.parameters(), recipe)
        self.recorder = DynamicsAccumulator(len(dataset), max_epochs=1)

    @torch.no_grad()
    def observe_batch(self, batch: Batch, logits: Tensor) -> None:
        with torch.random.fork_rng(devices=[self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(self.seed + batch.step)
            with create_autocast(self.device, self.recipe.precision):
                self.recorder.record_batch(batch.rows, self.clone(batch.inputs), batch.labels)
            for source, target in zip(self.model.parameters(), self.clone.parameters(), strict=True):
                if source.grad is not None:
                    shuffled = source.grad.flatten()[torch.randperm(source.numel(), device=self.device)]
                    target.grad = torch.empty_like(target).copy_(shuffled.view(target.shape))
        self.optimizer.set_learning_rate(compute_learning_rate(self.recipe, batch.step, self.step_count))
        self.optimizer.apply_gradients()

    def is_capturable(self, step: int) -> bool:
        return False  # each step has its own seed

    def state_dict(self) -> dict[str, Any]:
        return {
            "clone": self.clone.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "recorder": self.recorder.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.clone.load_state_dict(state["clone"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.recorder.load_state_dict(state["recorder"])


def compute_top5_hits(model: nn.Module, dataset: DeviceDataset, rows: np.ndarray, precision: str) -> np.ndarray | None:
    """Return a mask (len(rows), min(5, C)): whether the k-th ranked class is the label. None for non-finite logits."""
    chunks = [logits.topk(min(5, logits.shape[1])) for logits in predict_logits(model, dataset, precision, rows)]
    if not torch.cat([chunk.values for chunk in chunks]).isfinite().all():
        return None
    return (torch.cat([chunk.indices for chunk in chunks]) == dataset.labels[rows][:, None]).cpu().numpy()


def compute_accuracy(model: nn.Module, dataset: DeviceDataset, rows: np.ndarray, precision: str) -> float:
    """Return the top-1 accuracy of `model` on `rows`, in [0, 1], or NaN for non-finite logits."""
    hits = compute_top5_hits(model, dataset, rows, precision)
    return np.nan if hits is None else float(hits[:, 0].mean())


class LearningCurve:
    """Records in `points` the accuracy on `rows` after 10%, 20%, ..., 90% of `step_count` steps."""

    def __init__(
        self, model: nn.Module, dataset: DeviceDataset, rows: np.ndarray, precision: str, step_count: int
    ) -> None:
        self._measure_accuracy = lambda: compute_accuracy(model, dataset, rows, precision)
        self._evaluation_steps = {step_count * decile // 10 for decile in range(1, 10)} - {0}
        self.points: dict[int, float] = {}

    def observe_batch(self, batch: Batch, logits: Tensor) -> None:
        if batch.step in self._evaluation_steps:
            self.points[batch.step] = self._measure_accuracy()

    def is_capturable(self, step: int) -> bool:
        return step not in self._evaluation_steps

    def state_dict(self) -> dict[str, Any]:
        return {"points": self.points}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.points = state["points"]
