"""Trains under Lightning and Hugging Face's Trainer, in one process and in two: `python run_scenarios.py DIRECTORY`.

The libraries are imported once, and the two ranks are forked. Each process writes its results, by scenario, to a pickle
in DIRECTORY. A scenario that raises has its exception as the result.
"""

import gc
import multiprocessing
import os
import pickle
import re
import shutil
import sys
import traceback
import warnings
from datetime import timedelta
from pathlib import Path

import lightning
import numpy as np
import torch
from accelerate import Accelerator, DataLoaderConfiguration
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset
from transformers import Trainer, TrainingArguments
from transformers.models.vit import modeling_vit  # noqa: F401  (for the manual's example, before the fork)

from deepcurl import CurriculumSampler, DeepCurlError, Recorder
from deepcurl.huggingface import RECORDER_FILE_NAME, CurriculumTrainer

EXAMPLE_COUNT, STEPS, GLOBAL_BATCH_SIZE = 40, 20, 8
RNG = np.random.default_rng(0)
DIFFICULTY = RNG.random(EXAMPLE_COUNT)
INPUTS = torch.tensor(RNG.normal(size=(EXAMPLE_COUNT, 5))).float()
LABELS = torch.tensor(RNG.integers(3, size=EXAMPLE_COUNT))
DATASET = TensorDataset(torch.arange(EXAMPLE_COUNT), INPUTS, LABELS)
EXAMPLES = [{"row": row, "inputs": INPUTS[row], "label": int(LABELS[row]), "unused": "text"} for row in range(40)]


def get_world_size():
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def restore_world_size():
    """Set WORLD_SIZE again, which Lightning deletes after `fit`."""
    if get_world_size() > 1:
        os.environ["WORLD_SIZE"] = str(get_world_size())


def build_sampler(steps=STEPS):
    return CurriculumSampler(DIFFICULTY, steps, GLOBAL_BATCH_SIZE // get_world_size(), a=0.5, b=0.3)


def build_network():
    torch.manual_seed(0)
    return torch.nn.Linear(5, 3)


def train_reference(accumulation):
    """Train in a plain loop in one process, with the optimizer of the other scenarios."""
    network, recorder, batches = build_network(), Recorder(EXAMPLE_COUNT), list(build_sampler())
    optimizer = torch.optim.SGD(network.parameters(), lr=0.5)
    for step, rows in enumerate(batches, 1):
        logits = network(INPUTS[rows])
        recorder.update(rows, logits, LABELS[rows])
        (cross_entropy(logits, LABELS[rows]) / accumulation).backward()
        if step % accumulation == 0:
            optimizer.step()
            optimizer.zero_grad()
    return {"batches": batches, "scores": recorder.scores()}


# Lightning


class Classifier(lightning.LightningModule):
    def __init__(self, distributed=True):
        super().__init__()
        self.network, self.batches = build_network(), []
        self.recorder = Recorder(EXAMPLE_COUNT, distributed=distributed)

    def training_step(self, batch):
        ids, inputs, labels = batch
        logits = self.network(inputs)
        self.batches.append(ids.tolist())
        self.record_batch(ids, logits, labels)
        return cross_entropy(logits, labels)

    def record_batch(self, *batch):
        self.recorder.update(*batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.5)


class ValidatingClassifier(Classifier):
    def validation_step(self, batch):
        pass

    def val_dataloader(self):
        return DataLoader(DATASET, batch_size=20)

    def train_dataloader(self):
        return DataLoader(DATASET, batch_sampler=build_sampler())


class ReloadingClassifier(Classifier):
    def train_dataloader(self):
        batches = CurriculumSampler(DIFFICULTY, 5, GLOBAL_BATCH_SIZE, seed=self.current_epoch)
        return DataLoader(DATASET, batch_sampler=batches)


class EstimatingClassifier(Classifier):
    def configure_optimizers(self):
        assert self.trainer.estimated_stepping_batches == STEPS
        return super().configure_optimizers()


class EarlyEstimatingClassifier(Classifier):
    def setup(self, stage):
        assert self.trainer.estimated_stepping_batches == STEPS


class GatheringClassifier(Classifier):
    def record_batch(self, *batch):
        gathered = [self.all_gather(tensor).flatten(0, 1) for tensor in batch]
        if self.trainer.is_global_zero:
            self.recorder.update(*gathered)


class UnsavedRecorderClassifier(Classifier):
    def record_batch(self, *batch):
        Recorder(EXAMPLE_COUNT).update(*batch)


def fit_lightning(name, model=None, sampler=None, resume=None, workers=0, checkpoint_interval=1, **options):
    """Fit `model`, saving a checkpoint in the directory `name` every `checkpoint_interval` steps, or each epoch."""
    model = model or Classifier()
    trainer = lightning.Trainer(
        **{"max_epochs": 1, **options},
        accelerator="cpu",
        devices=get_world_size(),
        callbacks=[ModelCheckpoint(name, "{step}", every_n_train_steps=checkpoint_interval, save_top_k=-1)],
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    loader = DataLoader(
        DATASET,
        batch_sampler=sampler or build_sampler(),
        num_workers=workers,
        multiprocessing_context="fork" if workers else None,
    )
    has_own_loader = isinstance(model, ValidatingClassifier | ReloadingClassifier)
    trainer.fit(model, None if has_own_loader else loader, ckpt_path=resume and f"{resume}.ckpt")
    assert trainer.world_size == get_world_size()
    return {"batches": model.batches, "scores": model.recorder.scores()}


def build_loaded_sampler(step):
    sampler = build_sampler()
    sampler.load_state_dict({"step": step})
    return sampler


def list_lightning_scenarios(early_sampler):
    checkpoint = "lightning/step=7"
    common = {
        "lightning": {"sampler": early_sampler},
        "lightning_resumed": {"resume": checkpoint},
        "lightning_resumed_twice": {"resume": "lightning_resumed/step=12"},
        "lightning_workers": {"workers": 1, "accumulate_grad_batches": 2},
        "lightning_workers_resumed": {"workers": 1, "accumulate_grad_batches": 2, "resume": "lightning_workers/step=3"},
        "lightning_estimate_resumed": {"model": EstimatingClassifier(), "workers": 1, "resume": checkpoint},
        "lightning_validation": {"model": ValidatingClassifier(), "val_check_interval": 4},
        "lightning_validation_resumed": {
            "model": ValidatingClassifier(),
            "val_check_interval": 4,
            "resume": "lightning_validation/step=8",
        },
        "lightning_default_epochs": {"max_epochs": None},
        "lightning_max_steps": {"max_epochs": None, "max_steps": 9, "checkpoint_interval": None},
        "lightning_max_steps_resumed": {"max_epochs": None, "max_steps": STEPS, "resume": "lightning_max_steps/step=9"},
    }
    if get_world_size() > 1:
        return common | {
            "lightning_no_injection": {"use_distributed_sampler": False},
            "lightning_gathered": {"model": GatheringClassifier(distributed=False)},
            "lightning_local_recorder": {"model": Classifier(distributed=False)},
        }
    short_epochs = {"max_epochs": -1, "limit_train_batches": 6, "workers": 1}
    reloading = {"max_epochs": 3, "reload_dataloaders_every_n_epochs": 1}
    return common | {
        "lightning_short_epochs": short_epochs,
        "lightning_short_epochs_resumed": short_epochs | {"resume": "lightning_short_epochs/step=8"},
        "lightning_epoch_end_resumed": short_epochs | {"resume": "lightning_short_epochs/step=12"},
        "lightning_reload": reloading | {"model": ReloadingClassifier()},
        "lightning_reload_resumed": reloading | {"model": ReloadingClassifier(), "resume": "lightning_reload/step=7"},
        "lightning_loaded_resumed": {"sampler": build_loaded_sampler(7), "resume": checkpoint},
        "lightning_wrong_state": {"sampler": build_loaded_sampler(9), "resume": checkpoint},
        "lightning_short_sampler": {"sampler": build_sampler(steps=5), "resume": checkpoint},
        "lightning_too_many_steps": {"max_epochs": None, "max_steps": 11, "accumulate_grad_batches": 2},
        "lightning_early_estimate": {"model": EarlyEstimatingClassifier(), "workers": 1, "resume": checkpoint},
        "lightning_unsaved_recorder": {"model": UnsavedRecorderClassifier(), "resume": checkpoint},
    }


# Hugging Face


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.network, self.batches = build_network(), []

    def forward(self, row, inputs, labels=None):
        logits = self.network(inputs)
        if self.training:
            self.batches.append(row.tolist())
        return (logits,) if labels is None else (cross_entropy(logits, labels), logits)


class OwnLoaderTrainer(Trainer):
    """The plain Trainer with the sampler in a user's own DataLoader, which Accelerate prepares."""

    def __init__(self, *arguments, sampler, recorder, **keywords):
        super().__init__(*arguments, **keywords)
        self.sampler, self.recorder = sampler, recorder

    def build_loader(self):
        return DataLoader(self.train_dataset, batch_sampler=self.sampler, collate_fn=self.data_collator)

    def get_train_dataloader(self):
        return self.accelerator.prepare(self.build_loader())


class UnpreparedLoaderTrainer(OwnLoaderTrainer):
    def get_train_dataloader(self):
        return self.build_loader()


class DefaultOrderTrainer(OwnLoaderTrainer):
    get_train_dataloader = Trainer.get_train_dataloader


class OwnRecorderTrainer(OwnLoaderTrainer):
    def compute_loss(self, model, inputs, **_):
        loss, logits = model(**inputs)
        self.recorder.update(inputs["row"], logits, inputs["labels"])
        return loss


class OwnLossTrainer(CurriculumTrainer):
    def compute_loss(self, model, inputs, **_):
        return model(**inputs)[0]


def train_huggingface(name, trainer_class=CurriculumTrainer, resume=None, trainer_options=None, **options):
    """Train a `Model`, saving a checkpoint in the directory `name` after every third optimizer step."""
    arguments = TrainingArguments(
        name,
        **options,
        use_cpu=True,
        per_device_train_batch_size=GLOBAL_BATCH_SIZE // get_world_size(),
        optim="sgd",
        learning_rate=0.5,
        lr_scheduler_type="constant",
        max_grad_norm=0,
        save_steps=3,
        report_to="none",
        disable_tqdm=True,
    )
    model = Model()
    defaults = {"train_dataset": EXAMPLES, "sampler": build_sampler(), "recorder": Recorder(EXAMPLE_COUNT)}
    trainer = trainer_class(model, arguments, eval_dataset=EXAMPLES, **defaults | (trainer_options or {}))
    trainer.train(resume_from_checkpoint=resume)
    return {"batches": model.batches, "scores": trainer.recorder.scores()}


def list_huggingface_scenarios(early_sampler):
    checkpoint = "huggingface/checkpoint-6"
    workers = {
        "gradient_accumulation_steps": 2,
        "dataloader_num_workers": 1,
        "dataloader_multiprocessing_context": "fork",
    }
    own_loader = {"trainer_class": OwnLoaderTrainer, "num_train_epochs": 1}
    shuffled = {"trainer_options": {"sampler": None}}
    common = {
        "huggingface": {"trainer_options": {"sampler": early_sampler}, "eval_strategy": "steps", "eval_steps": 8},
        "huggingface_resumed": {"resume": checkpoint},
        "huggingface_no_skip_resumed": {"resume": checkpoint, "ignore_data_skip": True},
        "huggingface_workers": workers,
        "huggingface_workers_resumed": workers | {"resume": "huggingface_workers/checkpoint-3"},
        "huggingface_own_loader_resumed": own_loader | {"resume": checkpoint},
        "huggingface_unprepared_resumed": own_loader | {"trainer_class": UnpreparedLoaderTrainer, "resume": checkpoint},
        "huggingface_shuffled": shuffled,
        "huggingface_shuffled_resumed": shuffled | {"resume": "huggingface_shuffled/checkpoint-6"},
        "huggingface_default_order": {"trainer_options": {"sampler": None}, "trainer_class": DefaultOrderTrainer},
    }
    if get_world_size() > 1:
        return common | {"huggingface_local_recorder": own_loader | {"trainer_class": OwnRecorderTrainer}}
    custom_loss = {"compute_loss_func": lambda outputs, labels, **_: cross_entropy(outputs[0], labels)}
    return common | {
        "huggingface_custom_loss": {"trainer_options": custom_loss},
        "huggingface_default_epochs": {"trainer_class": OwnLoaderTrainer},
        "huggingface_unsaved_recorder": own_loader | {"trainer_class": OwnRecorderTrainer, "resume": checkpoint},
        "huggingface_own_loss": {"trainer_class": OwnLossTrainer},
        "huggingface_recorder_size": {"trainer_options": {"recorder": Recorder(7)}},
        "huggingface_missing_state": {"resume": "huggingface_default_order/checkpoint-6"},
    }


def resume_last_checkpoint():
    shutil.copytree("huggingface/checkpoint-6", "interrupted/checkpoint-6")
    return train_huggingface("interrupted", resume=True)


def resume_damaged_checkpoint():
    shutil.copytree("huggingface/checkpoint-6", "damaged/checkpoint-6")
    Path("damaged/checkpoint-6", RECORDER_FILE_NAME).write_text("truncated")
    return train_huggingface("damaged", resume=True)


def train_arrow_dataset():
    from datasets import Dataset

    dataset = Dataset.from_list([example | {"inputs": example["inputs"].tolist()} for example in EXAMPLES])
    return train_huggingface("arrow", trainer_options={"train_dataset": dataset})


# Plain loops and the manual


def iterate_accelerate(**options):
    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**options))
    loader = accelerator.prepare(DataLoader(range(EXAMPLE_COUNT), batch_sampler=build_sampler()))
    return {"batches": [batch.tolist() for batch in loader], "length": len(loader)}


def record_uneven_batches():
    """Record the logits `INPUTS` in three batches, of which rank 0 has 3, 0 and 10 rows, and rank 1 the others."""
    recorder = Recorder(EXAMPLE_COUNT, distributed=True)
    for split_index in (3, 0, 10):
        rows = torch.arange(10)
        if get_world_size() > 1:
            rows = rows.tensor_split([split_index])[torch.distributed.get_rank()]
        recorder.update(rows, INPUTS[rows] * split_index, LABELS[rows])
    return {"scores": recorder.scores()}


def run_manual():
    """Return `scores` and `resumed_scores` of each example in docs/trainers.md."""
    page = (Path(__file__).parents[3] / "docs/trainers.md").read_text(encoding="utf-8")
    setup, *examples = re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    results = []
    for example in examples:
        restore_world_size()
        namespace = {"__name__": "manual"}
        exec(setup + example, namespace)
        results.append((namespace["scores"], namespace["resumed_scores"]))
    return results


def run_scenarios(directory, rank=0, world_size=1):
    directory.mkdir(exist_ok=True)
    os.chdir(directory)
    if world_size > 1:
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), LOCAL_WORLD_SIZE=str(world_size))
    early_samplers = build_sampler(), build_sampler()  # built before the process group
    if world_size > 1:
        torch.distributed.init_process_group(
            "gloo", f"file://{directory}/store", timedelta(seconds=120), world_size=world_size, rank=rank
        )
    results = {}

    def run_scenario(name, function, /, *arguments, **keywords):
        restore_world_size()
        try:
            with warnings.catch_warnings(record=True) as caught:
                results[name] = function(*arguments, **keywords)
            results[f"{name}_warnings"] = [str(warning.message) for warning in caught]
        except Exception as error:
            results[name] = error if isinstance(error, DeepCurlError) else RuntimeError(traceback.format_exc())
        if world_size > 1:
            torch.distributed.barrier()

    for name, options in list_lightning_scenarios(early_samplers[0]).items():
        run_scenario(name, fit_lightning, name, **options)
    for name, options in list_huggingface_scenarios(early_samplers[1]).items():
        run_scenario(name, train_huggingface, name, **options)
    run_scenario("uneven_batches", record_uneven_batches)
    if world_size > 1:
        run_scenario("accelerate", iterate_accelerate)
        run_scenario("accelerate_dispatch", iterate_accelerate, dispatch_batches=True)
        run_scenario("accelerate_split", iterate_accelerate, split_batches=True)
        run_scenario("manual", run_manual)
        torch.distributed.destroy_process_group()
    else:
        run_scenario("huggingface_last_resumed", resume_last_checkpoint)
        run_scenario("huggingface_damaged_state", resume_damaged_checkpoint)
        run_scenario("huggingface_arrow", train_arrow_dataset)
        run_scenario("reference_1", train_reference, accumulation=1)
        run_scenario("reference_2", train_reference, accumulation=2)
    Path(f"rank_{rank}.pickle").write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    output_directory = Path(sys.argv[1])
    gc.freeze()  # both libraries collect garbage in each run, which would traverse all imported objects
    context = multiprocessing.get_context("fork")
    processes = [context.Process(target=run_scenarios, args=(output_directory / "2", rank, 2)) for rank in range(2)]
    for process in processes:
        process.start()
    run_scenarios(output_directory / "1")
    for process in processes:
        process.join()
    sys.exit(any(process.exitcode for process in processes))
