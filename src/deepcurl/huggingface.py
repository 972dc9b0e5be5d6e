"""`CurriculumTrainer`: Hugging Face's `Trainer` with a `CurriculumSampler` and a `Recorder`.

This is the only module that imports transformers and accelerate, and no other module imports it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from accelerate.data_loader import DataLoaderShard
from safetensors import safe_open
from torch import Tensor, nn
from torch.utils.data import DataLoader, IterableDataset
from transformers import PreTrainedModel, Trainer, TrainerCallback, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint
from transformers.utils import SAFE_WEIGHTS_NAME

from deepcurl.curricula.sampler import CurriculumSampler
from deepcurl.errors import DeepCurlError, prefix_errors
from deepcurl.training.recorder import Recorder
from deepcurl.utils.files import write_file_atomically

RECORDER_FILE_NAME = "deepcurl_recorder.pt"
_IDS_KEY = "deepcurl_ids"
_LOADER_OPTIONS = (
    "num_workers",
    "pin_memory",
    "persistent_workers",
    "prefetch_factor",
    "multiprocessing_context",
    "worker_init_fn",
)


@dataclass
class _IndexedDataset:
    """Returns the indices of a batch together with its examples."""

    dataset: Any

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitems__(self, indices: list[int]) -> tuple[list[int], list[Any]]:
        if get_examples := getattr(self.dataset, "__getitems__", None):
            return indices, get_examples(indices)
        return indices, [self.dataset[index] for index in indices]


@dataclass
class _IndexCollator:
    """Collates a batch of `_IndexedDataset` with `collate`, and adds its indices as `_IDS_KEY`."""

    collate: Callable[[list[Any]], Mapping[str, Any]]

    def __call__(self, batch: tuple[list[int], list[Any]]) -> dict[str, Any]:
        indices, examples = batch
        return {**self.collate(examples), _IDS_KEY: torch.tensor(indices)}


class _RenamedWeightsLoader(TrainerCallback):
    """Restores the weights that `Trainer` skips when it resumes from `checkpoint`.

    transformers 5.27 saves some models, ViT among them, with the parameter names of earlier releases. `from_pretrained`
    converts those names. `Trainer` only logs a warning, and would continue from the initial weights.
    """

    def __init__(self, checkpoint: Path) -> None:
        self.checkpoint = checkpoint

    def on_train_begin(self, *_: Any, model: nn.Module, **__: Any) -> None:
        weights_path = self.checkpoint / SAFE_WEIGHTS_NAME
        if not isinstance(model, PreTrainedModel) or not weights_path.is_file():
            return
        with safe_open(weights_path, framework="pt") as weights:
            has_renamed_weights = not model.state_dict().keys() >= set(weights.keys())
        if has_renamed_weights:
            model.load_state_dict(type(model).from_pretrained(self.checkpoint, dtype=model.dtype).state_dict())


class CurriculumTrainer(Trainer):
    """A `transformers.Trainer` that trains in the order of `sampler`, and records the training dynamics in `recorder`.

    Args:
        sampler: Yields the batches of the whole run. It replaces `per_device_train_batch_size` and the default of
            `num_train_epochs`. Without it, the order is the Trainer's own.
        recorder: Receives the global batch in every process, and is saved in each checkpoint. Its ids are indices
            into `train_dataset`.
        *arguments, **keywords: Those of `transformers.Trainer`.
    """

    def __init__(
        self,
        *arguments: Any,
        sampler: CurriculumSampler | None = None,
        recorder: Recorder | None = None,
        **keywords: Any,
    ) -> None:
        super().__init__(*arguments, **keywords)
        self.sampler, self.recorder = sampler, recorder
        self._unrecorded_ids: Tensor | None = None
        if sampler is not None and self.args.num_train_epochs == TrainingArguments.num_train_epochs:
            self.args.num_train_epochs = 1
        if recorder is not None:
            recorder.distributed = True

    def get_train_dataloader(self) -> DataLoader:
        default_loader = super().get_train_dataloader()
        if self.sampler is None and self.recorder is None:
            return default_loader
        dataset, collate = default_loader.dataset, default_loader.collate_fn  # these omit the unused columns
        if isinstance(dataset, IterableDataset):
            raise DeepCurlError("CurriculumTrainer needs a train_dataset with indices, not an IterableDataset")
        if self.recorder is not None:
            if self.recorder.example_count != len(dataset):
                raise DeepCurlError(
                    f"the recorder has {self.recorder.example_count:,} examples, but train_dataset has {len(dataset):,}"
                )
            dataset, collate = _IndexedDataset(dataset), _IndexCollator(collate)
        options = {"collate_fn": collate, **{name: getattr(default_loader, name) for name in _LOADER_OPTIONS}}
        if self.sampler is not None:
            return self.accelerator.prepare(DataLoader(dataset, batch_sampler=self.sampler, **options))
        if type(default_loader) is not DataLoaderShard:
            raise DeepCurlError("a recorder without a sampler needs Accelerate's dispatch_batches=False")
        return DataLoaderShard(  # the default batch sampler is already sharded, so it must not be prepared again
            dataset,
            batch_sampler=default_loader.batch_sampler,
            device=default_loader.device,
            rng_types=default_loader.rng_types,
            synchronized_generator=default_loader.synchronized_generator,
            **options,
        )

    def training_step(self, model: nn.Module, inputs: dict[str, Any], *arguments: Any, **keywords: Any) -> Tensor:
        self._unrecorded_ids = inputs.pop(_IDS_KEY, None)
        loss = super().training_step(model, inputs, *arguments, **keywords)
        if self._unrecorded_ids is not None:
            raise DeepCurlError(
                f"the recorder got no logits: {type(self).__name__}.compute_loss must call super().compute_loss. "
                "For a custom loss, you can also pass compute_loss_func"
            )
        return loss

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        ids, self._unrecorded_ids = self._unrecorded_ids, None
        if ids is None or self.recorder is None:
            return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
        label_name = self.label_names[0] if self.label_names else "labels"
        if label_name not in inputs:
            raise DeepCurlError(f"the recorder needs {label_name!r} in each batch, which has only {list(inputs)}")
        labels = inputs[label_name]  # with label smoothing or compute_loss_func, the Trainer removes it from `inputs`
        loss, outputs = super().compute_loss(model, inputs, True, num_items_in_batch)
        self.recorder.update(ids, _get_logits(outputs, has_loss=label_name in inputs), labels)
        return (loss, outputs) if return_outputs else loss

    def save_model(self, output_dir: str | None = None, *arguments: Any, **keywords: Any) -> None:
        super().save_model(output_dir, *arguments, **keywords)
        # A checkpoint starts with this call. The `on_save` event comes after older checkpoints were deleted.
        if self.recorder is not None and self.is_in_train and self.args.should_save and output_dir is not None:
            with write_file_atomically(Path(output_dir) / RECORDER_FILE_NAME) as temporary_path:
                torch.save(self.recorder.state_dict(), temporary_path)

    def train(self, resume_from_checkpoint: str | bool | None = None, *arguments: Any, **keywords: Any) -> Any:
        checkpoint = resume_from_checkpoint
        if checkpoint is True:
            checkpoint = get_last_checkpoint(self.args.output_dir)
        if not checkpoint:
            return super().train(resume_from_checkpoint, *arguments, **keywords)
        if self.recorder is not None:
            _load_recorder(self.recorder, Path(checkpoint) / RECORDER_FILE_NAME)
        if not (self.is_fsdp_enabled or self.is_deepspeed_enabled):  # these restore their own sharded weights
            self.add_callback(_RenamedWeightsLoader(Path(checkpoint)))
        try:
            return super().train(checkpoint, *arguments, **keywords)
        finally:
            self.pop_callback(_RenamedWeightsLoader)


def _get_logits(outputs: Any, has_loss: bool) -> Tensor:
    """Return the logits of a model's `outputs`: a mapping, a tensor, or a tuple whose first item may be the loss."""
    if isinstance(outputs, Tensor):
        return outputs
    if isinstance(outputs, Mapping):
        if "logits" in outputs:
            return outputs["logits"]
    elif len(outputs) > has_loss:
        return outputs[int(has_loss)]
    raise DeepCurlError("the recorder needs a model that returns 'logits', or a tuple (loss, logits)")


def _load_recorder(recorder: Recorder, path: Path) -> None:
    if not path.is_file():
        raise DeepCurlError(f"{path} is missing: resume from a checkpoint that was saved with a recorder, or omit it")
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # the type varies with the corruption, and torch's message suggests weights_only=False
        raise DeepCurlError(f"cannot read {path}, which is corrupt: resume from an earlier checkpoint") from error
    with prefix_errors(str(path)):
        recorder.load_state_dict(state)
