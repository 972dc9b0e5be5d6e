"""Compare every registered score with a hand calculation."""

from math import e, log, sqrt

import numpy as np
import pytest
import torch

from deepcurl.data.splits import Split
from deepcurl.paths import MemberPaths
from deepcurl.scores import formulas, registry
from deepcurl.scores.inputs import MemberArtifacts
from deepcurl.scores.member import Member
from deepcurl.training.recorder import Recorder
from deepcurl.utils.parquet import read_arrays, write_table

nan = np.nan
LABELS = np.array([0, 0, 1, 0, 2, 0])  # rows 0, 2 and 4 are held out
# The label's probability in four epochs, of two classes, for the training rows 1, 3 and 5.
HISTORY = np.array([[0.8, 0.2, 0.8, 0.8], [0.2, 0.2, 0.2, 0.2], [0.8, 0.2, 0.8, 0.2]])

EXPECTED_MEMBER_SCORES = {
    "prediction_depth_val": [0, 3, 2],
    "prediction_depth_train": [1, 3, 0],
    "c_score": [1, 0, 1],
    "confidence": [0.6, 0.25, 0.8],
    "loss": [-log(0.6), log(4), -log(0.8)],
    "margin": [log(2), -log(2), log(8)],
    "neighbour_margin": [log(101), -log(2), 0],
    "angular_gap": [0.7, -0.4, nan],
    "angular_gap_human": [0.1, 0.3, -1],
    "input_margin": [log(2) / 2, -2 * log(2), nan],
    "forgetting": [1, 4, 2],
    "chance_forgetting": [3, 0, 1],
    "learned_epoch": [2, 4, 4],
    "train_loss": [-log(0.8), log(5), log(5)],
    "aum": [log(4) / 2, -log(4), 0],
    "el2n": [0.2 * sqrt(2), 0.8 * sqrt(2), 0.2 * sqrt(2)],
    "variability": [sqrt(0.0675), 0, 0.3],
}
# Each fold has two correct rows, so the smoothed target is 7/8 and the fitted margin ln 7, for any raw margin.
EXPECTED_CALIBRATED_SCORES = {
    "angular_gap_calibrated": log(7) / 30,
    "margin": log(7),
    "confidence": 7 / 8,
    "loss": log(8 / 7),
}
EXPECTED_HUMAN_SCORES = {
    "human_share": [0.6, 0, nan],
    "human_loss": [-log(0.6), log(200), nan],
    "human_margin": [0.3, -0.75, nan],
    "human_confidence": [0.6, 0.75, nan],
    "human_reaction_time": [900, 1500, nan],
}


def build_artifacts(paths):
    return MemberArtifacts(
        Split.from_member(0, 0, [0.5]), 1, False, lambda artifact, names: read_arrays(getattr(paths, artifact), names)
    )


@pytest.fixture(scope="module")
def member(tmp_path_factory):
    paths = MemberPaths(tmp_path_factory.mktemp("member"))
    logits = np.log([[6, 3, 1], [2, 1, 1], [e, e, 8 * e]])
    write_table(paths.logits, {"row": [0, 2, 4], "logits": logits})
    recorder = Recorder(3)
    for epoch in HISTORY.T:
        recorder.update([0, 1, 2], torch.tensor(np.log([epoch, 1 - epoch]).T), [0, 0, 0])
    write_table(paths.dynamics, {"row": [1, 3, 5], **recorder.compute_columns(), "chance_forgetting": [3, 0, 1]})
    predictions = np.array([[0, 0, 0, 0], [1, 0, 0, 0], [1, 1, 1, 0], [0, 0, 2, 0], [2, 1, 2, 2], [1, 1, 1, 1]])
    fractions = np.full((2, 6, 4), 0.123)
    fractions[:, ::2, 2] = [[1, 0.24, 0.5], [0, 0.49, 0.5]]
    write_table(paths.neighbours, {"prediction": predictions, "broad_shares": np.asarray(fractions)[:, :, -2].T})
    geometry = {
        "cosines": np.array([[0.9, 0.2, nan], [0.5, 0.1, nan], [0.3, 0.3, nan]]),  # no training example of class 2
        "human_cosines": np.array([[0.5, 0.4, 0], [0, 0.3, -0.2], [0.5, 0, -0.5]]),
        "gradient_norm": [2, 0.5, 0],
    }
    write_table(paths.cosines, geometry)
    return Member(build_artifacts(paths), LABELS, "none")


def test_every_registered_score_has_an_expected_value():
    assert set(registry.MEMBER_SCORES) == {*EXPECTED_MEMBER_SCORES, *EXPECTED_CALIBRATED_SCORES}
    assert set(registry.HUMAN_SCORES) == set(EXPECTED_HUMAN_SCORES)


@pytest.mark.parametrize("name", EXPECTED_MEMBER_SCORES)
def test_member_score_matches_a_hand_calculation(member, name):
    values = registry.MEMBER_SCORES[name].compute_values(member)
    np.testing.assert_allclose(values.astype(float), EXPECTED_MEMBER_SCORES[name], atol=1e-5)


@pytest.mark.parametrize("name", EXPECTED_CALIBRATED_SCORES)
def test_calibrated_score_matches_a_hand_calculation(tmp_path, name):
    paths = MemberPaths(tmp_path)
    write_table(paths.logits, {"row": np.arange(4), "logits": np.tile([9.0, 1.0], (4, 1))})
    write_table(paths.dynamics, {"row": [4, 5]})
    write_table(paths.cosines, {"cosines": np.tile([0.5, 0.1], (4, 1))})
    member = Member(build_artifacts(paths), np.zeros(6, int), "nll")
    np.testing.assert_allclose(
        registry.MEMBER_SCORES[name].compute_values(member), EXPECTED_CALIBRATED_SCORES[name], rtol=1e-3
    )


@pytest.mark.parametrize("name", EXPECTED_HUMAN_SCORES)
def test_human_score_matches_a_hand_calculation(name):
    fractions = formulas.compute_vote_fractions(np.array([[6, 3, 1], [3, 0, 1], [0, 0, 0]]))
    votes = registry.Votes(fractions, np.array([0, 1, 2]), np.array([900, 1500, nan]))
    np.testing.assert_allclose(registry.HUMAN_SCORES[name].compute_values(votes), EXPECTED_HUMAN_SCORES[name])


def test_depth_groups_are_the_quadrants_around_the_middle_probe():
    groups = formulas.assign_depth_groups(np.array([5, 0, 5.1, 10, nan]), np.array([5, 6, 0, 10, 1]), probe_count=11)
    assert groups.tolist() == ["easy", "ambiguous without its label", "looks like another class", "ambiguous", None]


def test_extra_score_is_prefixed_until_its_name_is_unique():
    columns = registry.name_extra_columns(["mine", "margin", "extra_margin", "b_aum_se", "label"], ["a", "b"])
    assert list(columns.values()) == ["mine", "extra_extra_margin", "extra_margin", "extra_b_aum_se", "extra_label"]
    assert registry.name_extra_columns(["aum"], ["a", "extra"]) == {"aum": "extra_extra_aum"}
