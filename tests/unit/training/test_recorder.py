"""The training-dynamics scores of `deepcurl.Recorder`."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from aum import AUMCalculator
from helpers.errors import get_error_message
from hypothesis import given
from hypothesis import strategies as st

from deepcurl import Recorder


def generate_logits_and_labels(epoch_count=25, example_count=12):
    """Return random logits (epochs, N, 4) and labels (N,)."""
    rng = np.random.default_rng(0)
    logits = torch.tensor(rng.normal(size=(epoch_count, example_count, 4))).float()
    return logits, torch.tensor(rng.integers(4, size=example_count))


def record_epochs(logits, labels, recorder=None):
    recorder = recorder or Recorder(len(labels))
    for epoch_logits in logits:
        for ids in torch.randperm(len(labels)).split(5):
            recorder.update(ids, epoch_logits[ids], labels[ids])
    return recorder


def test_aum_matches_the_aum_package(tmp_path):
    logits, labels = generate_logits_and_labels()
    reference = AUMCalculator(str(tmp_path))
    for epoch_logits in logits:
        records = reference.update(epoch_logits, labels, list(range(12)))
    expected = [record.aum for record in records.values()]
    np.testing.assert_allclose(record_epochs(logits, labels).scores().aum, expected, atol=1e-5)


@pytest.mark.parametrize(("max_epochs", "el2n_epoch"), [(320, 2), (25, 2), (10, 0)])
def test_el2n_is_taken_at_a_tenth_of_the_epochs_and_variability_over_all(max_epochs, el2n_epoch):
    logits, labels = generate_logits_and_labels()
    scores = record_epochs(logits, labels, Recorder(12, max_epochs)).scores()
    probabilities = logits.softmax(2).numpy()
    np.testing.assert_allclose(scores.el2n, np.linalg.norm(probabilities[el2n_epoch] - np.eye(4)[labels], axis=1), 1e-5)
    np.testing.assert_allclose(scores.variability, probabilities[:, np.arange(12), labels].std(0), 1e-4)


@given(st.text("10", min_size=1, max_size=12))
def test_forgetting_and_learned_epoch_match_the_sequence_of_correct_predictions(correctness):
    recorder = Recorder(1)
    for digit in correctness:
        recorder.update([0], torch.tensor([[1.0 if digit == "1" else -1.0, 0]]), [0])
    scores = recorder.compute_columns()
    assert scores["forgetting"][0] == (correctness.count("10") if "1" in correctness else len(correctness))
    assert scores["learned_epoch"][0] == len(correctness.rstrip("1"))


def test_an_unseen_example_has_no_scores_and_a_repeated_one_counts_once():
    recorder = Recorder(2)
    logits = torch.tensor([[0.0, 2.0]] * 2, dtype=torch.bfloat16, requires_grad=True)
    recorder.update(np.array([1, 1]), logits, [0, 0])
    scores = recorder.scores().set_index("id")
    assert scores.loc[0].isna().all()
    assert scores.loc[1, ["forgetting", "aum"]].tolist() == [1, -2]


def test_a_restored_recorder_matches_an_uninterrupted_one(tmp_path):
    logits, labels = generate_logits_and_labels()
    torch.save(record_epochs(logits[:9], labels).state_dict(), tmp_path / "state.pt")
    resumed = Recorder(12)
    resumed.load_state_dict(torch.load(tmp_path / "state.pt"))
    expected = record_epochs(logits, labels).scores()
    pd.testing.assert_frame_equal(record_epochs(logits[9:], labels, resumed).scores(), expected)
    assert "different number of examples" in get_error_message(Recorder(5).load_state_dict, resumed.state_dict())


@pytest.mark.parametrize(
    ("ids", "labels", "expected_message"),
    [
        ([0, 3], [0, 0], "from 0 to 2"),
        ([-1, 0], [0, 0], "from 0 to 2"),
        ([0], [0, 0], "(1,)"),
        ([0, 1], np.eye(2), "(2, 2)"),
    ],
)
def test_invalid_ids_and_shapes_are_rejected(ids, labels, expected_message):
    assert expected_message in get_error_message(Recorder(3).update, ids, torch.zeros(2, 2), labels)


def build_parent_module(recorder):
    return torch.nn.ModuleDict({"network": torch.nn.Linear(2, 2), "recorder": recorder})


@pytest.mark.parametrize("copy_module", [copy.copy, copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module))])
def test_a_parent_module_saves_and_restores_the_recorder_in_float32(copy_module):
    recorder = record_epochs(*generate_logits_and_labels())
    expected = recorder.scores()
    state = build_parent_module(recorder).half().state_dict()
    restored = copy_module(build_parent_module(Recorder(12)))
    restored.load_state_dict(state)
    pd.testing.assert_frame_equal(restored.recorder.scores(), expected, check_exact=True)
    assert list(state) == ["network.weight", "network.bias", "recorder.state"]


def test_a_parent_module_loads_weights_that_were_saved_without_a_recorder():
    weights = torch.nn.ModuleDict({"network": torch.nn.Linear(2, 2)}).state_dict()
    module = build_parent_module(Recorder(3))
    module.load_state_dict(weights)
    assert module.network.weight.equal(weights["network.weight"]) and module.recorder.scores().aum.isna().all()
