"""Training-dynamics scores, accumulated from the logits of each training step."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from deepcurl.errors import DeepCurlError
from deepcurl.training.distributed import gather_batch
from deepcurl.training.external_runs import find_external_run
from deepcurl.training.losses import compute_logit_margins

if TYPE_CHECKING:
    import pandas as pd

# The columns of the state, which has a row per example. Checkpoints store it, so their order is fixed.
EPOCH_COUNT = 0
FORGETTING_COUNT = 1
LAST_INCORRECT_EPOCH = 2  # counted from 1; 0 if the example was never misclassified
CORRECT_COUNT = 3
MARGIN_SUM = 4
PROBABILITY_MEAN = 5
SQUARED_DEVIATION_SUM = 6
LAST_LOSS = 7
FIRST_ERROR_NORM = 8  # followed by the error norms of the next epochs


def _convert_batch(
    ids: Tensor | ArrayLike, logits: Tensor, labels: Tensor | ArrayLike, example_count: int
) -> tuple[Tensor, Tensor]:
    """Return `ids` and `labels` as int64 tensors on the device of `logits`, after validating the ids and the shapes."""
    rows = torch.as_tensor(ids, dtype=torch.long)
    if rows.is_cpu and ((rows < 0) | (rows >= example_count)).any():  # on a GPU this check would synchronize
        raise DeepCurlError(f"Recorder.update needs ids from 0 to {example_count - 1}: indices into the dataset")
    rows = rows.to(logits.device)
    targets = torch.as_tensor(labels, dtype=torch.long, device=logits.device)
    if logits.ndim != 2 or rows.shape != logits.shape[:1] or targets.shape != rows.shape:
        shapes = ", ".join(str(tuple(tensor.shape)) for tensor in (rows, logits, targets))
        raise DeepCurlError(f"Recorder.update needs ids (n,), logits (n, classes) and labels (n,), not {shapes}")
    return rows, targets


class DynamicsAccumulator:
    """The per-example statistics of one process. `Recorder` adds what a user's trainer needs, and has the arguments."""

    def __init__(self, examples: int, max_epochs: int = 320) -> None:
        self._error_norm_count = max(1, math.ceil(max_epochs / 10))
        # The extra last column receives the error norms of all later epochs, and is never read.
        self._state = torch.zeros(examples, FIRST_ERROR_NORM + self._error_norm_count + 1)

    @torch.no_grad()
    def record_batch(self, ids: Tensor | ArrayLike, logits: Tensor, labels: Tensor | ArrayLike) -> None:
        """Record a batch: dataset indices `ids` (B,), `logits` (B, C) and `labels` (B,). A repeated id counts once."""
        rows, targets = _convert_batch(ids, logits, labels, len(self._state))
        self._state = self._state.to(logits.device)
        logits = logits.float()
        margins = compute_logit_margins(logits, targets)
        is_correct = margins > 0
        log_probabilities = logits.log_softmax(1)
        losses = -log_probabilities.gather(1, targets[:, None])[:, 0]
        label_probabilities = (-losses).exp()
        error_norms = log_probabilities.exp().scatter(1, targets[:, None], label_probabilities[:, None] - 1).norm(dim=1)

        state = self._state[rows]
        previous_epochs = state[:, EPOCH_COUNT].clone()
        epochs = previous_epochs + 1
        error_norm_columns = FIRST_ERROR_NORM + previous_epochs.clamp(max=self._error_norm_count).long()
        state.scatter_(1, error_norm_columns[:, None], error_norms[:, None])
        state[:, EPOCH_COUNT] = epochs
        state[:, FORGETTING_COUNT] += (state[:, LAST_INCORRECT_EPOCH] < previous_epochs) & ~is_correct
        state[:, LAST_INCORRECT_EPOCH] = torch.where(is_correct, state[:, LAST_INCORRECT_EPOCH], epochs)
        state[:, CORRECT_COUNT] += is_correct
        state[:, MARGIN_SUM] += margins
        deviations = label_probabilities - state[:, PROBABILITY_MEAN]  # Welford's algorithm
        state[:, PROBABILITY_MEAN] += deviations / epochs
        state[:, SQUARED_DEVIATION_SUM] += deviations * (label_probabilities - state[:, PROBABILITY_MEAN])
        state[:, LAST_LOSS] = losses
        self._state[rows] = state

    def compute_columns(self) -> dict[str, np.ndarray]:
        """Return each score as an array (N,), with NaN for examples that were never presented."""
        state = self._state.cpu().numpy()
        epochs = state[:, EPOCH_COUNT]
        divisors = np.maximum(epochs, 1)
        el2n_offsets = np.minimum(np.ceil(divisors / 10), self._error_norm_count).astype(int) - 1
        was_learned = state[:, CORRECT_COUNT] > 0
        variances = np.maximum(state[:, SQUARED_DEVIATION_SUM], 0) / divisors
        scores = {
            "forgetting": np.where(was_learned, state[:, FORGETTING_COUNT], epochs),  # Toneva et al. 2019
            "learned_epoch": state[:, LAST_INCORRECT_EPOCH],  # Wu et al. 2021
            "aum": state[:, MARGIN_SUM] / divisors,  # Pleiss et al. 2020
            "el2n": state[np.arange(len(state)), FIRST_ERROR_NORM + el2n_offsets],  # Paul et al. 2021
            "variability": np.sqrt(variances),  # Swayamdipta et al. 2020
            "train_loss": state[:, LAST_LOSS],
        }
        return {name: np.where(epochs > 0, values, np.nan) for name, values in scores.items()}

    def state_dict(self) -> dict[str, Any]:
        return {"state": self._state.clone()}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        if saved["state"].shape != self._state.shape:
            raise DeepCurlError("the saved state is from a Recorder with a different number of examples or max_epochs")
        self._state = saved["state"].clone()


class Recorder(nn.Module):
    """Accumulates per-example statistics from a training loop's forward passes, on the device of the logits.

    Each presentation of an example counts as one of its epochs. As an attribute of a `torch.nn.Module`, such as a
    `LightningModule`, the recorder is part of that module's `state_dict`, and so of its checkpoints.

    Args:
        examples: The size of the dataset.
        max_epochs: EL2N is taken at 10% of an example's epochs, and no later than 10% of `max_epochs`.
        distributed: Whether `update` gathers the batches of all processes of torch's process group. Every process
            must then call it equally often, and has the scores of all examples.
    """

    def __init__(self, examples: int, max_epochs: int = 320, *, distributed: bool = False) -> None:
        super().__init__()
        self.example_count, self.distributed = examples, distributed
        # Not a buffer, which DistributedDataParallel would broadcast at each step and `half()` would round.
        self._accumulator = DynamicsAccumulator(examples, max_epochs)
        self._is_restored = self._is_validated = False
        self.register_load_state_dict_pre_hook(Recorder._load_from_parent)

    @torch.no_grad()
    def update(self, ids: Tensor | ArrayLike, logits: Tensor, labels: Tensor | ArrayLike) -> None:
        """Record a batch: dataset indices `ids` (B,), `logits` (B, C) and `labels` (B,). A repeated id counts once."""
        if not self._is_validated:
            self._validate_external_run(torch.as_tensor(ids).numel())
            self._is_validated = True
        if self.distributed:
            rows, targets = _convert_batch(ids, logits, labels, self.example_count)
            ids, logits, labels = gather_batch(rows, logits, targets)
        self._accumulator.record_batch(ids, logits, labels)

    def _validate_external_run(self, row_count: int) -> None:
        """Raise a DeepCurlError if a calling trainer's other processes or earlier steps would go unrecorded."""
        run = find_external_run(include_hooks=True)
        if run is None:
            return
        if run.world_size > 1 and not self.distributed:
            batch_size = getattr(getattr(run.get_loader(), "batch_sampler", None), "batch_size", None)
            if batch_size is not None and row_count <= batch_size:  # a batch that the user has gathered is larger
                raise DeepCurlError(
                    f"Recorder.update got the batch of 1 of {run.world_size} processes: pass distributed=True to "
                    "Recorder, and call update in every process"
                )
        if run.is_resumed and not self._is_restored:
            raise DeepCurlError(
                f"training was resumed, but the Recorder was not restored: {run.recorder_advice} from the first step. "
                "To record only the remaining steps, call recorder.load_state_dict(recorder.state_dict())"
            )

    def compute_columns(self) -> dict[str, np.ndarray]:
        """Return each score as an array (N,), with NaN for examples that were never presented."""
        return self._accumulator.compute_columns()

    def scores(self) -> "pd.DataFrame":
        """Return a row per example: `id`, `forgetting`, `learned_epoch`, `aum`, `el2n`, `variability`, `train_loss`."""
        import pandas as pd

        return pd.DataFrame({"id": np.arange(self.example_count), **self.compute_columns()})

    def state_dict(  # type: ignore[override]
        self, *, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """Return a copy of the accumulated statistics, for a checkpoint. The arguments are those of torch's modules."""
        destination = {} if destination is None else destination
        destination[f"{prefix}state"] = self._accumulator.state_dict()["state"]
        return destination

    def load_state_dict(self, saved: dict[str, Any]) -> None:  # type: ignore[override]
        """Restore the `state_dict` of a Recorder with the same `examples` and `max_epochs`."""
        self._accumulator.load_state_dict(saved)
        self._is_restored = True

    def _load_from_parent(self, saved: dict[str, Any], prefix: str, *_: Any) -> None:
        """Take the state from a parent module's `load_state_dict`. Weights without it load too."""
        if f"{prefix}state" in saved:
            self.load_state_dict({"state": saved.pop(f"{prefix}state")})
