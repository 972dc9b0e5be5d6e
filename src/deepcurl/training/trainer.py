"""The training loop. Members, heads and students differ only in their `TrainingPlan`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from deepcurl.config.schema import Recipe
from deepcurl.training.checkpoint import Checkpoint
from deepcurl.training.compilation import configure_compilation
from deepcurl.training.cuda_graphs import GraphedFunction
from deepcurl.training.datasets import DeviceDataset
from deepcurl.training.device import copy_to_device, create_autocast
from deepcurl.training.environment import Segment, describe_environment, extend_segments
from deepcurl.training.losses import compute_example_losses
from deepcurl.training.monitor import TrainingMonitor
from deepcurl.training.optimizer import Optimizer, compute_learning_rate
from deepcurl.utils import hardware
from deepcurl.utils.tasks import Task, run_to_completion

CHECK_INTERVAL_STEPS = 25  # for divergence, progress and checkpoints

type MeanLossFunction = Callable[[int, int], float]
"""Returns the mean training loss of the completed steps `start` to `end` − 1."""


class Batch(NamedTuple):
    step: int
    rows: Tensor  # (B,) indices into the dataset
    inputs: Tensor  # (B, ...) after augmentation
    labels: Tensor  # (B,)


class Stateful(Protocol):
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state: dict[str, Any], /) -> Any: ...


class Callback(Stateful, Protocol):
    def observe_batch(self, batch: Batch, logits: Tensor) -> None:
        """Receive each step's `logits` (B, C), after the backward pass and before the optimizer step."""

    def is_capturable(self, step: int) -> bool:
        """Return whether `observe_batch` only updates tensors in place at `step`, identically at all such steps."""


class LossWeighter(Stateful, Protocol):
    def compute_weights(self, step: int, rows: Tensor, losses: Tensor) -> Tensor:
        """Return non-negative weights (B,) for the detached `losses` (B,) of the examples `rows`."""


@dataclass
class TrainingPlan:
    """The batches, loss weights and callbacks of a run.

    `batches` returns an iterator over each step's rows. It must yield the same rows for the same losses, because a
    resumed run replays it from step 0. The keys of `callbacks` are also the keys of their states in a checkpoint.
    """

    steps: int
    batches: Callable[[MeanLossFunction], Iterator[np.ndarray]]
    loss_weighter: LossWeighter | None = None
    sam_radius: float = 0.0  # 0 disables sharpness-aware minimization
    callbacks: dict[str, Callback] = field(default_factory=dict)
    model_count: int = 1  # independent models that are stacked in one module; the loss is the sum of their losses
    steps_per_epoch: int | None = None  # only for the monitor; None if the schedule has no epochs


class Trainer:
    """Trains `model` in place on `dataset`. `losses` (steps,) holds each step's mean loss.

    With `cuda_graphs`, whole steps on a GPU are replayed as CUDA graphs, which requires a stream of `run_group`.
    """

    def __init__(
        self, model: nn.Module, dataset: DeviceDataset, recipe: Recipe, plan: TrainingPlan, cuda_graphs: bool = False
    ) -> None:
        self.model, self.dataset, self.recipe, self.plan = model, dataset, recipe, plan
        self.device = dataset.device
        self.optimizer = Optimizer(model.parameters(), recipe)
        self.losses = torch.zeros(plan.steps, device=self.device)
        self.step = 0
        self.is_finished = False
        self._forward: Callable[[Tensor], Tensor] = model
        if configure_compilation(recipe, plan.steps, self.device):
            # The compiler's own graphs cover only the two passes, and SAM's second pass would overwrite their outputs.
            uses_compiler_graphs = self.device.type == "cuda" and not cuda_graphs and not plan.sam_radius
            self._forward = torch.compile(
                model, dynamic=False, mode="reduce-overhead" if uses_compiler_graphs else None
            )
        uses_graphs = cuda_graphs and self.device.type == "cuda" and not plan.loss_weighter
        self._graphed_update = GraphedFunction(self._update_model) if uses_graphs else None
        self._pending_check: tuple[Tensor, int, Tensor, torch.cuda.Event] | None = None
        self._segments: list[Segment] = []

    @property
    def has_diverged(self) -> bool:
        return not bool(self.losses.isfinite().all())

    def train_model(
        self, checkpoint: Checkpoint | None = None, progress: Callable[[float], None] | None = None
    ) -> None:
        """Run `iterate_steps` to completion."""
        run_to_completion(self.iterate_steps(checkpoint, progress))

    def iterate_steps(
        self,
        checkpoint: Checkpoint | None = None,
        progress: Callable[[float], None] | None = None,
        monitor: TrainingMonitor | None = None,
    ) -> Task[None]:
        """Train until the last step or a non-finite loss, and yield after each step.

        Training resumes from `checkpoint`, and takes no step if that is finished. `progress` receives the fraction of
        steps done, and `monitor` the losses.
        """
        if checkpoint and (state := checkpoint.load_state()):
            self._restore_state(state)
            del state  # this generator's frame would hold it for the whole run
        if monitor:
            monitor.start_training(self.plan.steps, self.plan.steps_per_epoch, self.losses[: self.step].cpu().numpy())
        if not self.is_finished:
            yield from self._iterate_remaining_steps(checkpoint, progress, monitor)
        if monitor:
            monitor.finish_training(self.losses[: self.step].cpu().numpy(), self._segments)

    def _iterate_remaining_steps(
        self, checkpoint: Checkpoint | None, progress: Callable[[float], None] | None, monitor: TrainingMonitor | None
    ) -> Task[None]:
        self.model.train()
        batches = self.plan.batches(lambda start, end: float(self.losses[start:end].mean()))
        try:
            for rows in islice(batches, self.step, self.plan.steps):
                self.train_step(rows)
                if self.step % CHECK_INTERVAL_STEPS == 0:
                    if self._poll_losses(monitor):
                        break
                    if progress:
                        progress(self.step / self.plan.steps)
                    if checkpoint and checkpoint.is_due():
                        self._record_segment()
                        checkpoint.save_state(self._collect_state())
                        hardware.release_freed_memory()
                yield
        finally:
            if self._graphed_update:
                self._graphed_update.release_graphs()
                self._graphed_update = None  # it refers to this trainer, whose tensors a cycle would keep alive
        self.is_finished = True
        self._record_segment()
        if checkpoint:
            checkpoint.save_state(self._collect_state())

    def train_step(self, rows: np.ndarray) -> None:
        """Take one optimizer step on the examples `rows` (B,). On a GPU the host does not wait for it."""
        update: Callable[[Tensor, Tensor], Tensor] = self._update_model
        if self._graphed_update and all(callback.is_capturable(self.step) for callback in self.plan.callbacks.values()):
            update = self._graphed_update
        self.optimizer.set_learning_rate(compute_learning_rate(self.recipe, self.step, self.plan.steps))
        self.losses[self.step] = update(copy_to_device(rows, self.device), self.dataset.load_rows(rows))
        self.step += 1

    def _update_model(self, rows: Tensor, stored_values: Tensor) -> Tensor:
        """Augment, run the forward and backward passes and the callbacks, and update. Return the mean loss."""
        inputs = self.dataset.transform_batch(stored_values, is_training=True)
        batch = Batch(self.step, rows, inputs, self.dataset.labels[rows])
        logits, losses = self._compute_logits_and_losses(batch)
        weighter = self.plan.loss_weighter
        weights = weighter.compute_weights(self.step, rows, losses.detach()) if weighter else None
        (self.plan.model_count * _compute_weighted_mean(losses, weights)).backward()
        if self.plan.sam_radius:
            with _perturb_parameters(self.model, self.plan.sam_radius):
                _compute_weighted_mean(self._compute_logits_and_losses(batch)[1], weights).backward()
        for callback in self.plan.callbacks.values():
            callback.observe_batch(batch, logits.detach())
        self.optimizer.apply_gradients()
        return losses.detach().mean()

    def _poll_losses(self, monitor: TrainingMonitor | None) -> bool:
        """Pass the losses since the last check to `monitor`, and return whether any loss is not finite.

        On a GPU both are copied asynchronously and read at the next check, so the stream never drains.
        """
        first_step = self.step - CHECK_INTERVAL_STEPS
        is_finite = self.losses.isfinite().all().to("cpu", non_blocking=True)
        losses = self.losses[first_step : self.step].to("cpu", non_blocking=True)
        if self.device.type == "cuda":
            previous_check = self._pending_check
            self._pending_check = is_finite, first_step, losses, torch.cuda.current_stream().record_event()
            if previous_check is None:
                return False
            is_finite, first_step, losses, event = previous_check
            event.synchronize()
        if monitor:
            monitor.observe_losses(first_step, losses.numpy())
        return not is_finite.item()

    def _record_segment(self) -> None:
        """Attribute the steps since the last segment to this process's environment."""
        environment = describe_environment(self.device, self.recipe.precision)
        environment["compiled"] = self._forward is not self.model
        self._segments = extend_segments(self._segments, self.step, environment)

    def _compute_logits_and_losses(self, batch: Batch) -> tuple[Tensor, Tensor]:
        with create_autocast(self.device, self.recipe.precision):
            logits = self._forward(batch.inputs).float()
        return logits, compute_example_losses(logits, batch.labels, self.recipe)

    def _get_components(self) -> dict[str, Stateful]:
        """Return the stateful objects by checkpoint key. A finished run omits those that only further steps need."""
        components: dict[str, Stateful] = {"model": self.model, **self.plan.callbacks}
        if not self.is_finished:
            components["optimizer"] = self.optimizer
            if self.plan.loss_weighter:
                components["weigher"] = self.plan.loss_weighter
        return components

    def _collect_state(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "finished": self.is_finished,
            "losses": self.losses,
            "segments": self._segments,
            "random": torch.get_rng_state(),
            "cuda_random": torch.cuda.get_rng_state() if self.device.type == "cuda" else None,
            **{name: component.state_dict() for name, component in self._get_components().items()},
        }

    def _restore_state(self, state: dict[str, Any]) -> None:
        self.step, self.is_finished = state["step"], state["finished"]
        self.losses.copy_(state["losses"])
        self._segments = extend_segments(state.get("segments", []), self.step, None)  # earlier releases stored none
        torch.set_rng_state(state["random"])
        if self.device.type == "cuda" and state["cuda_random"] is not None:
            torch.cuda.set_rng_state(state["cuda_random"])
        for name, component in self._get_components().items():
            component.load_state_dict(state[name])


def _compute_weighted_mean(losses: Tensor, weights: Tensor | None) -> Tensor:
    """Return sum(weights × losses) / sum(weights), which is 0 if all weights are 0."""
    return losses.mean() if weights is None else (weights * losses).sum() / weights.sum().clamp(min=1e-12)


@contextmanager
@torch.no_grad()
def _perturb_parameters(model: nn.Module, radius: float) -> Iterator[None]:
    """Move the parameters by `radius` along the gradient, and clear it, for SAM's second pass (Foret et al. 2021).

    On exit the parameters and buffers are restored, so only the gradients of that pass remain.
    """
    gradients = {parameter: parameter.grad for parameter in model.parameters() if parameter.grad is not None}
    tensors = [*gradients, *model.buffers()]
    originals = [tensor.clone() for tensor in tensors]
    scale = radius / (torch.stack([gradient.norm() for gradient in gradients.values()]).norm() + 1e-12)
    for parameter, gradient in gradients.items():
        parameter.add_(gradient * scale)
    model.zero_grad()
    yield
    for tensor, original in zip(tensors, originals, strict=True):
        tensor.copy_(original)


@torch.no_grad()
def predict_logits(
    model: nn.Module, dataset: DeviceDataset, precision: str, rows: np.ndarray | None = None
) -> Iterator[Tensor]:
    """Yield float32 logits (B, C) for each chunk of `rows` (default: all), in eval mode and without augmentation."""
    was_training = model.training
    model.eval()
    for chunk_rows in dataset.iterate_chunks(rows):
        with create_autocast(dataset.device, precision):
            logits = model(dataset.load_inputs(chunk_rows))
        yield logits.float()
    model.train(was_training)
