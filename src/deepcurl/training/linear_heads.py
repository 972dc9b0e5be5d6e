"""Train linear or cosine heads on frozen embeddings.

Training a single head is dominated by Python overhead, so the heads of one k-fold cycle are trained as one wide layer
on the same batches. Each head has its own loss, in which its held-out rows have weight 0. No head therefore learns
from its held-out rows or from another head.
"""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from deepcurl.config.schema import Training
from deepcurl.data.splits import Split, get_cycle_length
from deepcurl.models.heads import HEADS
from deepcurl.training.datasets import DeviceDataset
from deepcurl.training.device import copy_to_device
from deepcurl.training.head_weights import HeadWeights
from deepcurl.training.member import (
    build_seeded_model,
    collect_member_outputs,
    count_steps_per_epoch,
    iterate_epoch_batches,
    train_with_dynamics,
)
from deepcurl.training.member_outputs import MemberOutputs
from deepcurl.training.monitor import TrainingMonitor
from deepcurl.training.trainer import MeanLossFunction, TrainingPlan
from deepcurl.utils.tasks import run_to_completion

MAX_OUTPUT_COUNT = 256
"""The maximum outputs of a layer that several heads share. Beyond it, Python overhead no longer dominates."""


def build_head(head_type: str, input_count: int, output_count: int, seed: int, device: torch.device) -> nn.Module:
    """Return an untrained `linear` or `cosine` head on `device`."""
    head: nn.Module = build_seeded_model(lambda: HEADS[head_type](input_count, output_count), seed, device)
    if head_type == "linear":  # the problem is convex, so random initialization would only add noise
        for parameter in head.parameters():
            nn.init.zeros_(parameter)
    return head


def get_head_weights(head: nn.Module) -> HeadWeights:
    """Return the parameters of a `linear` or `cosine` head, on the host."""
    return HeadWeights(**{name: values.detach().cpu().numpy() for name, values in head.named_parameters()})


def get_head_group(split: Split, holdout_count: int, class_count: int, training: Training) -> tuple[Split, ...]:
    """Return the splits whose heads train together with that of `split`, which is among them.

    `holdout_count` is the length of the ensemble's `holdout` list. The result does not depend on the number of
    members, so it may contain splits that the ensemble does not have.
    """
    cycle_length = get_cycle_length(split.holdout)
    # `chance_forgetting` shuffles gradients within a tensor, which would mix those of different heads.
    group_size = 1 if training.chance_forgetting else max(1, MAX_OUTPUT_COUNT // class_count)
    first_position = split.position - split.position % cycle_length % group_size
    positions = range(first_position, min(first_position + group_size, (split.cycle + 1) * cycle_length))
    return tuple(
        replace(split, position=position, member=split.member + (position - split.position) * holdout_count)
        for position in positions
    )


class _RepeatedDataset(DeviceDataset):
    """A view of `dataset` with one row per example and head: row `example × head_count + head`.

    A batch must contain all rows of an example consecutively. Each example's values are loaded once.
    """

    def __init__(self, dataset: DeviceDataset, head_count: int) -> None:
        vars(self).update(vars(dataset), labels=dataset.labels.repeat_interleave(head_count))
        self.head_count = head_count

    def load_rows(self, rows: np.ndarray) -> Tensor:
        return super().load_rows(rows[:: self.head_count] // self.head_count)


class _StackedHeads(nn.Module):
    """Reshapes the logits of a wide layer from (B, heads × classes) to (B × heads, classes)."""

    def __init__(self, head: nn.Module, class_count: int) -> None:
        super().__init__()
        self.head, self.class_count = head, class_count

    def forward(self, embeddings: Tensor) -> Tensor:
        return torch.reshape(self.head(embeddings), (-1, self.class_count))


@dataclass
class _TrainingRowWeighter:
    """Gives each head's training rows in a batch equal weights that sum to 1, and its held-out rows 0. Stateless."""

    is_training_row: Tensor  # (N, heads) bool

    def compute_weights(self, step: int, rows: Tensor, losses: Tensor) -> Tensor:
        mask = self.is_training_row.view(-1)[rows].view(-1, self.is_training_row.shape[1])
        return (mask / mask.sum(0).clamp(min=1)).view(-1)

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


class HeadGroup:
    """Heads on the embeddings `dataset` (N, D), one for each column of the mask `is_held_out` (N, heads).

    The constructor initializes the weights, which uses torch's global generator. `train` may then run in
    another thread.
    """

    def __init__(
        self, dataset: DeviceDataset, is_held_out: np.ndarray, class_count: int, training: Training, seed: int
    ) -> None:
        self.dataset = dataset
        self.is_held_out = is_held_out
        self.class_count = class_count
        self.head_count = is_held_out.shape[1]
        self.training = training
        self.seed = seed
        output_count = class_count * self.head_count
        self._wide_head = build_head(training.head, dataset.values.shape[1], output_count, seed, dataset.device)

    def train_heads(
        self, progress: Callable[[float], None], monitor: TrainingMonitor | None = None
    ) -> list[tuple[nn.Module, MemberOutputs]]:
        """Train all heads, and return each with its outputs. `progress` receives the fraction of steps done."""
        head_count = self.head_count
        steps_per_epoch = math.ceil(
            np.mean([count_steps_per_epoch(mask, self.training) for mask in self.is_held_out.T])
        )
        training_rows = np.flatnonzero(~self.is_held_out.all(1))

        def generate_batches(get_mean_loss: MeanLossFunction) -> Iterator[np.ndarray]:
            for rows in iterate_epoch_batches(training_rows, steps_per_epoch, self.seed):
                yield (rows[:, None] * head_count + np.arange(head_count)).ravel()

        weighter = _TrainingRowWeighter(copy_to_device(~self.is_held_out, self.dataset.device))
        plan = TrainingPlan(self.training.epochs * steps_per_epoch, generate_batches, weighter, model_count=head_count)
        model, dataset = _StackedHeads(self._wide_head, self.class_count), _RepeatedDataset(self.dataset, head_count)
        dynamics, has_diverged = run_to_completion(
            train_with_dynamics(model, dataset, self.training, plan, self.seed, progress=progress, monitor=monitor)
        )
        results = []
        for index, is_held_out in enumerate(self.is_held_out.T):
            head = self._extract_head(index)
            head_dynamics = {name: values[index::head_count] for name, values in dynamics.items()}
            outputs = collect_member_outputs(
                head, self.dataset, is_held_out, self.training, head_dynamics, has_diverged
            )
            results.append((head, outputs))
        return results

    def _extract_head(self, index: int) -> nn.Module:
        head = copy.deepcopy(self._wide_head)
        for tensor in (*head.parameters(), *head.buffers()):
            tensor.data = tensor.data[index * self.class_count : (index + 1) * self.class_count].clone()
        return head
