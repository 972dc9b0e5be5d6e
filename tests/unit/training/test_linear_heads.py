"""Heads that train together as one wide layer."""

import numpy as np
import pytest
from helpers.training import CPU
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from deepcurl.config.schema import Training
from deepcurl.data.splits import Split
from deepcurl.training.datasets import DeviceDataset
from deepcurl.training.linear_heads import HeadGroup, get_head_group


def test_each_head_of_a_group_matches_scikit_learn_on_its_training_rows():
    rng = np.random.default_rng(0)
    labels = np.arange(90) % 3
    embeddings = (np.eye(3, 5)[labels] + rng.normal(size=(90, 5))).astype(np.float32)
    is_held_out = rng.random((90, 3)) < [0.2, 0.5, 0.7]
    training = Training(epochs=400, batch_size=90, lr=0.5, weight_decay=0.05)
    heads = HeadGroup(DeviceDataset(embeddings, labels, CPU), is_held_out, 3, training, seed=0).train_heads(
        lambda _: None
    )
    inputs = np.column_stack([embeddings, np.ones(90)])  # a head's weight decay also applies to its bias
    for mask, (_, outputs) in zip(is_held_out.T, heads, strict=True):
        reference = LogisticRegression(alpha=0.05 * (~mask).sum(), fit_intercept=False, tol=1e-8)
        expected = reference.fit(inputs[~mask], labels[~mask]).decision_function(inputs[mask])
        assert outputs.logits == pytest.approx(expected, abs=1e-3)
        assert len(outputs.dynamics["aum"]) == (~mask).sum()


@given(st.integers(0, 60), st.sampled_from([[0.2], [0.5, 0.1], [0.3, 0.2, 0.9]]), st.sampled_from([2, 100, 1000]))
def test_a_head_group_lies_in_one_cycle_and_is_the_same_for_all_its_splits(member, holdouts, class_count):
    split = Split.from_member(0, member, holdouts)
    group = get_head_group(split, len(holdouts), class_count, Training())
    assert split in group
    for other_split in group:
        assert other_split == Split.from_member(0, other_split.member, holdouts) and other_split.cycle == split.cycle
        assert get_head_group(other_split, len(holdouts), class_count, Training()) == group
