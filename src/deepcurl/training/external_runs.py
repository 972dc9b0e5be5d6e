"""The Lightning or Hugging Face training run that is calling a `CurriculumSampler` or a `Recorder`.

Neither library tells a batch sampler that a run was resumed, and a user who omits a callback would get no error. So
the trainer is looked up on the call stack, and read through its public attributes. This module imports neither library.
"""

from typing import Any

from deepcurl.errors import DeepCurlError
from deepcurl.utils.call_stack import get_loaded_classes, iterate_method_calls

LIGHTNING_MODULES = ("lightning.pytorch", "pytorch_lightning")


class LightningRun:
    """A call of Lightning's `Trainer.fit`.

    `is_estimating` is true inside `Trainer.estimated_stepping_batches`, which starts the DataLoader before Lightning
    restores its counters.
    """

    skips_trained_batches = False
    recorder_advice = "make the Recorder an attribute of the LightningModule"

    def __init__(self, trainer: Any, is_estimating: bool) -> None:
        self.trainer, self.is_estimating = trainer, is_estimating
        self.checkpoint_path = trainer.ckpt_path
        self.is_resumed = self.checkpoint_path is not None
        # Without `distributed_sampler_kwargs`, the strategy has one process.
        shard = trainer.distributed_sampler_kwargs or {"rank": 0, "num_replicas": 1}
        self.rank, self.world_size = shard["rank"], shard["num_replicas"]

    def get_loader(self) -> Any:
        return self.trainer.train_dataloader

    def count_trained_batches(self) -> int:
        """Return the batches that were trained on, excluding prefetched ones. Reloaded DataLoaders count per epoch."""
        if self.is_estimating and self.is_resumed:
            # Lightning has already unpickled this file, with the user's `weights_only`.
            checkpoint = self.trainer.strategy.checkpoint_io.load_checkpoint(self.checkpoint_path, weights_only=False)
            progress = checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"]
        else:
            progress = self.trainer.fit_loop.epoch_loop.batch_progress.state_dict()
        if self.trainer.reload_dataloaders_every_n_epochs:
            return 0 if progress["is_last_batch"] else progress["current"]["processed"]
        return progress["total"]["processed"]

    def check_batch_count(self, batch_count: int) -> None:
        """Raise a DeepCurlError if `max_steps` needs more than `batch_count` batches."""
        trainer = self.trainer
        # With manual optimization, a batch may take any number of optimizer steps.
        if trainer.lightning_module.automatic_optimization and not trainer.reload_dataloaders_every_n_epochs:
            _check_step_count(trainer.max_steps, trainer.accumulate_grad_batches, batch_count, "max_epochs=1")

    def check_start_step(self) -> None:
        """Raise a DeepCurlError if the checkpoint was opened after the DataLoader's workers had started."""
        if self.is_estimating and self.trainer.ckpt_path != self.checkpoint_path:
            raise DeepCurlError(
                "cannot resume CurriculumSampler: trainer.estimated_stepping_batches started the DataLoader before "
                "Lightning opened ckpt_path. Compute the step count from the sampler's steps instead"
            )

    def stop_training(self) -> None:
        self.trainer.should_stop = True


class HuggingFaceRun:
    """A call of `transformers.Trainer.train`."""

    recorder_advice = "pass the Recorder to deepcurl.huggingface.CurriculumTrainer"

    def __init__(self, trainer: Any, is_resumed: bool) -> None:
        self.trainer, self.is_resumed = trainer, is_resumed
        self.skips_trained_batches = not trainer.args.ignore_data_skip
        # The consecutive ranks of a tensor-parallel or context-parallel group share one batch.
        group_size = getattr(getattr(trainer.accelerator, "parallelism_config", None), "non_data_parallel_size", 1)
        self.rank, self.world_size = trainer.args.process_index // group_size, trainer.args.world_size // group_size

    def get_loader(self) -> Any:
        return self.trainer.callback_handler.train_dataloader

    def count_trained_batches(self) -> int:
        """Return the batches that were trained on. If the last optimizer step had fewer, it counts as a full one."""
        return self.trainer.state.global_step * self.trainer.args.gradient_accumulation_steps

    def check_batch_count(self, batch_count: int) -> None:
        """Raise a DeepCurlError if `max_steps` or `num_train_epochs` needs more than `batch_count` batches."""
        accumulation = self.trainer.args.gradient_accumulation_steps
        _check_step_count(self.trainer.state.max_steps, accumulation, batch_count, "num_train_epochs=1")

    def check_start_step(self) -> None:
        """Do nothing: this trainer restores its state before it starts the DataLoader."""

    def stop_training(self) -> None:
        self.trainer.control.should_training_stop = True


ExternalRun = LightningRun | HuggingFaceRun


def _check_step_count(step_count: int, accumulation: int, batch_count: int, single_epoch_argument: str) -> None:
    """Raise a DeepCurlError if `step_count` optimizer steps of `accumulation` batches each exceed `batch_count`."""
    if (step_count - 1) * accumulation >= batch_count:
        raise DeepCurlError(
            f"the Trainer is set to {step_count:,} optimizer steps, or {step_count * accumulation:,} batches, but "
            f"CurriculumSampler yields {batch_count:,} for the whole run: pass {single_epoch_argument} without "
            "max_steps, or increase the sampler's steps"
        )


def find_external_run(include_hooks: bool) -> ExternalRun | None:
    """Return the training run on the call stack, or None. Validation and prediction do not count.

    With `include_hooks` false, the result is also None if the caller is a user's module or callback, not the trainer.
    """
    lightning_trainers = get_loaded_classes(LIGHTNING_MODULES, ["Trainer"])
    trainer_classes = lightning_trainers + get_loaded_classes(["transformers.trainer"], ["Trainer"])
    hook_classes: tuple[type, ...] = ()
    if trainer_classes and not include_hooks:
        hook_classes = get_loaded_classes(LIGHTNING_MODULES, ["LightningModule", "LightningDataModule", "Callback"])
        hook_classes += get_loaded_classes(["transformers.trainer_callback"], ["TrainerCallback"])
    for instance, method_name, variables in iterate_method_calls(trainer_classes + hook_classes):
        if issubclass(type(instance), lightning_trainers):
            is_estimating = method_name == "estimated_stepping_batches"
            return LightningRun(instance, is_estimating) if instance.training else None
        if isinstance(instance, hook_classes) or method_name in ("evaluate", "predict"):
            return None
        if "resume_from_checkpoint" in variables:  # the parameter of `train`
            return HuggingFaceRun(instance, is_resumed=bool(variables["resume_from_checkpoint"]))
    return None
