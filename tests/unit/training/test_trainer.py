"""The training loop: batches, checkpoints, callbacks, SAM and divergence."""

import copy
import math

import numpy as np
import pytest
import torch
from helpers.training import CPU, StepRecorder, build_vector_trainer
from torch.nn import functional

from deepcurl.config.schema import Training
from deepcurl.curricula.schedules import SCHEDULES
from deepcurl.data.dataset import PreparedDataset
from deepcurl.models.network import Network
from deepcurl.training.callbacks import LearningCurve, ShuffledGradientControl
from deepcurl.training.checkpoint import Checkpoint
from deepcurl.training.datasets import DeviceImageDataset
from deepcurl.training.member import build_seeded_model, train_member
from deepcurl.training.trainer import Trainer
from deepcurl.utils.tasks import run_to_completion

ORDER = np.random.default_rng(0).permutation(48)
SCHEDULE_VARIANTS = [
    {"schedule": "paced", "shuffle": False},
    {"schedule": "baby_step", "a": 9, "buckets": 6, "stagnation": 0.02},
    {"schedule": "one_pass", "a": 9, "buckets": 6, "stagnation": 0.0},
    {"schedule": "self_paced", "weighting": "mixture", "aging": "geometric", "final_age": 2},
]


class SimulatedInterrupt(Exception):
    pass


def interrupt_at_second_check(fraction):
    if fraction > 0.6:
        raise SimulatedInterrupt


@pytest.fixture
def checkpoint(tmp_path, monkeypatch):
    monkeypatch.setenv("DEEPCURL_CHECKPOINT_SECONDS", "0")
    return Checkpoint(tmp_path / "checkpoint.pt", "key")


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def train_small_member(checkpoint=None, progress=None, **settings):
    """Train for 60 steps on augmented noise, holding out rows 0 to 5. Return the network, dataset and outputs."""
    images, labels = np.random.default_rng(0).integers(256, size=(30, 8, 8, 1), dtype=np.uint8), np.arange(30) % 2
    summary = {"size": 8, "channels": 1, "mean": [0.5], "std": [0.3], "classes": [0, 1], "flip": True}
    training = Training(model="mlp", width=1, epochs=15, batch_size=6, lr=0.02, **settings)
    network = build_seeded_model(lambda: Network(training, summary), 0, CPU)
    dataset = DeviceImageDataset(PreparedDataset(images, None, labels, labels, None, None, summary), 8, "auto", CPU)
    task = train_member(network, dataset, np.arange(30) < 6, training, 0, checkpoint, progress)
    return network, dataset, run_to_completion(task)


def test_a_member_trains_on_each_training_row_once_per_epoch_and_on_no_held_out_row(monkeypatch):
    trained_rows, train_step = [], Trainer.train_step

    def record_rows(trainer, rows):
        trained_rows.extend(rows)
        train_step(trainer, rows)

    monkeypatch.setattr(Trainer, "train_step", record_rows)
    network, dataset, outputs = train_small_member(precision="float32")
    assert (np.sort(np.reshape(trained_rows, (15, 24))) == np.arange(6, 30)).all()
    logits = network.eval()(dataset.load_inputs(np.arange(30))).detach()
    np.testing.assert_allclose(outputs.logits, logits[:6], atol=1e-5)
    losses = functional.cross_entropy(logits, dataset.labels, reduction="none")
    np.testing.assert_allclose(outputs.dynamics["train_loss"], losses[6:], atol=1e-5)


@pytest.mark.parametrize("settings", [{"chance_forgetting": True}, {"optimizer": "adamw", "head": "cosine"}])
def test_a_resumed_member_is_bit_identical_to_an_uninterrupted_one(checkpoint, settings):
    expected_network, _, expected_outputs = train_small_member(**settings)
    with pytest.raises(SimulatedInterrupt):
        train_small_member(checkpoint, interrupt_at_second_check, **settings)
    for remaining_check_count in (1, 0):  # the second call finds a finished checkpoint, and takes no step
        fractions = []
        network, _, outputs = train_small_member(checkpoint, fractions.append, **settings)
        assert len(fractions) == remaining_check_count
        assert_identical(network.state_dict(), expected_network.state_dict())
        np.testing.assert_equal(vars(outputs), vars(expected_outputs))


@pytest.mark.parametrize("settings", [*({"schedule": name} for name in SCHEDULES), *SCHEDULE_VARIANTS], ids=str)
def test_a_resumed_student_is_bit_identical_to_an_uninterrupted_one(checkpoint, settings):
    def build_trainer():
        trainer = build_vector_trainer(ORDER, steps=70, batch_size=4, **settings)
        trainer.plan.callbacks["curve"] = LearningCurve(trainer.model, trainer.dataset, ORDER, "float32", 70)
        return trainer

    expected = build_trainer()
    expected.train_model()
    with pytest.raises(SimulatedInterrupt):
        build_trainer().train_model(checkpoint, interrupt_at_second_check)
    assert checkpoint.load_state()["step"] == 25
    resumed = build_trainer()
    resumed.train_model(checkpoint)
    assert_identical([resumed.model.state_dict(), resumed.losses], [expected.model.state_dict(), expected.losses])
    assert resumed.plan.callbacks["curve"].points == expected.plan.callbacks["curve"].points


def test_a_checkpoint_with_another_key_is_ignored(checkpoint):
    checkpoint.save_state({"step": 25})
    assert checkpoint.load_state()["step"] == 25
    assert Checkpoint(checkpoint.path, "other").load_state() is None


def test_the_shuffled_gradient_control_does_not_affect_the_member_and_forgets_more():
    expected_network, _, expected_outputs = train_small_member()
    network, _, outputs = train_small_member(chance_forgetting=True)
    assert_identical(network.state_dict(), expected_network.state_dict())
    assert outputs.dynamics.pop("chance_forgetting").mean() > expected_outputs.dynamics["forgetting"].mean()
    np.testing.assert_equal(outputs.dynamics, expected_outputs.dynamics)


def test_the_shuffled_gradient_control_applies_a_permutation_of_the_model_update():
    trainer = build_vector_trainer(ORDER, steps=1, weight_decay=0)
    initial_weight = trainer.model[0].weight.detach().clone()
    control = ShuffledGradientControl(trainer.model, trainer.dataset, trainer.recipe, 1, 0)
    trainer.plan.callbacks["chance"] = control
    trainer.train_model()
    update, clone_update = ((model[0].weight - initial_weight).flatten() for model in (trainer.model, control.clone))
    torch.testing.assert_close(update.sort().values, clone_update.sort().values, atol=1e-6, rtol=0)
    assert not torch.allclose(update, clone_update, atol=1e-4)


def test_sam_applies_the_gradient_at_the_perturbed_parameters():
    trainer = build_vector_trainer(
        ORDER, schedule="sam", rho=0.3, steps=1, lr=0.5, weight_decay=0, optimizer="sgd", recipe="thesis"
    )
    trainer.model[2].p = 0  # no dropout
    expected, perturbed = copy.deepcopy(trainer.model), copy.deepcopy(trainer.model)
    inputs, labels = torch.tensor(trainer.dataset.values), trainer.dataset.labels
    gradients = torch.autograd.grad(functional.cross_entropy(expected(inputs), labels), expected.parameters())
    gradient_norm = math.sqrt(sum(gradient.square().sum() for gradient in gradients))
    for parameter, gradient in zip(perturbed.parameters(), gradients, strict=True):
        parameter.data += 0.3 * gradient / gradient_norm
    gradients = torch.autograd.grad(functional.cross_entropy(perturbed(inputs), labels), perturbed.parameters())
    for parameter, gradient in zip(expected.parameters(), gradients, strict=True):
        parameter.data -= 0.5 * gradient
    trainer.train_model()
    torch.testing.assert_close(trainer.model.state_dict(), expected.state_dict())  # batch norm counts only one pass


def test_a_diverging_run_stops_early():
    trainer = build_vector_trainer(ORDER, steps=500, lr=1e30)
    recorder = trainer.plan.callbacks["recorder"] = StepRecorder()
    trainer.train_model()
    assert trainer.has_diverged and len(recorder.rows) < 100
