import re
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers.training import build_vector_trainer
from hypothesis import given
from hypothesis import strategies as st

from deepcurl.training import monitor as monitor_module
from deepcurl.training.checkpoint import Checkpoint
from deepcurl.training.monitor import TrainingMonitor
from deepcurl.utils import hardware
from deepcurl.utils.tasks import run_to_completion

NO_LOSSES = np.zeros(0)


def create_monitor():
    """Return a monitor, and the lists of its log lines and progress reports."""
    lines, reports = [], []
    return TrainingMonitor("model", lines.append, lambda _, report: reports.append(report)), lines, reports


def parse_losses(lines):
    return [float(match[1]) for line in lines if (match := re.search(r"loss ([\d.]+)", line))]


@given(st.integers(1, 12), st.integers(1, 60), st.data())
def test_each_epoch_is_logged_once_with_its_mean_loss_wherever_training_resumes(epoch_count, steps_per_epoch, data):
    losses = np.random.default_rng(0).random(epoch_count * steps_per_epoch).astype(np.float32)
    restored_step = 25 * data.draw(st.integers(0, len(losses) // 25))
    monitor, lines, _ = create_monitor()
    monitor.start_training(len(losses), steps_per_epoch, losses[:restored_step])
    for start in range(restored_step, len(losses) - 24, 25):
        monitor.observe_losses(start, losses[start : start + 25])
    monitor.finish_training(losses, [])
    assert re.findall(r"epoch (\d+)/", "".join(lines)) == [str(epoch + 1) for epoch in range(epoch_count)]
    np.testing.assert_allclose(parse_losses(lines), losses.reshape(epoch_count, -1).mean(1), atol=1e-4)


def test_time_left_excludes_the_first_steps_once_there_are_later_ones(monkeypatch):
    times = iter([0, 100, 105])  # the first 25 steps include compilation
    monkeypatch.setattr(monitor_module, "time", SimpleNamespace(monotonic=lambda: next(times)))
    monitor, _, reports = create_monitor()
    monitor.start_training(200, 20, NO_LOSSES)
    monitor.observe_losses(0, np.full(25, 2.0))
    monitor.observe_losses(25, np.full(25, 0.5))
    assert [report["seconds_left"] for report in reports] == pytest.approx([None, 175 * 4, 150 * 0.2])
    assert reports[-1] == {
        "step": 50, "step_count": 200, "epoch": 3, "epoch_count": 10, "loss": 0.5, "seconds_left": pytest.approx(30)
    }  # fmt: skip


def test_divergence_is_logged_and_its_loss_is_not_reported():
    monitor, lines, reports = create_monitor()
    monitor.start_training(100, None, NO_LOSSES)
    monitor.finish_training(np.array([1, 2, np.inf, np.nan]), [])
    assert lines[-1] == "model: diverged: the loss is not finite at step 3"
    assert reports[-2]["loss"] is None


def build_trainer():
    return build_vector_trainer(np.arange(12), steps=100, batch_size=4)


def test_monitor_logs_a_student_at_regular_steps_and_changes_no_value():
    (expected := build_trainer()).train_model()
    actual = build_trainer()
    monitor, lines, reports = create_monitor()
    run_to_completion(actual.iterate_steps(monitor=monitor))
    torch.testing.assert_close(actual.model.state_dict(), expected.model.state_dict(), rtol=0, atol=0)
    np.testing.assert_allclose(parse_losses(lines), expected.losses.view(20, 5).mean(1), atol=1e-4)
    assert reports[2]["loss"] == pytest.approx(float(expected.losses[25:50].mean()))


def test_on_a_gpu_losses_are_read_one_check_later_after_their_event(monkeypatch):
    """The tensors stay on the CPU. Only the order of the waits and reads is the GPU's."""
    trainer, calls = build_trainer(), []
    trainer.device, trainer.losses = torch.device("cuda"), torch.arange(100.0)

    def record_event():
        step = trainer.step
        return SimpleNamespace(synchronize=lambda: calls.append(("wait", step)))

    monkeypatch.setattr(torch.cuda, "current_stream", lambda: SimpleNamespace(record_event=record_event))
    monitor = SimpleNamespace(observe_losses=lambda first_step, losses: calls.append((first_step, losses[-1])))
    for trainer.step in (25, 50, 75):
        assert not trainer._poll_losses(monitor)
    assert calls == [("wait", 25), (0, 24), ("wait", 50), (25, 49)]


@pytest.mark.parametrize("has_stored_segments", [True, False])
def test_each_machine_keeps_the_steps_that_it_trained(tmp_path, monkeypatch, has_stored_segments):
    monkeypatch.setenv("DEEPCURL_CHECKPOINT_SECONDS", "0")
    checkpoint = Checkpoint(tmp_path / "checkpoint.pt", "key")

    def train_on(processor, step_count):
        monkeypatch.setattr(hardware, "describe_processor", lambda: processor)
        monitor = create_monitor()[0]
        list(zip(range(step_count), build_trainer().iterate_steps(checkpoint, monitor=monitor), strict=False))
        return [
            (
                segment["first_step"],
                segment["last_step"],
                segment["environment"] and segment["environment"]["processor"],
            )
            for segment in monitor.segments
        ]

    train_on("first", 60)
    if not has_stored_segments:  # as in the checkpoint of an earlier release
        checkpoint.save_state({name: value for name, value in checkpoint.load_state().items() if name != "segments"})
    expected = [(1, 50, "first" if has_stored_segments else None), (51, 100, "second")]
    assert train_on("second", 1000) == expected
    assert train_on("third", 1000) == expected  # it finds the finished checkpoint
