import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from deepcurl.data.splits import Split, get_cycle_length

HOLDOUTS = st.sampled_from([0.1, 0.2, 0.25, 0.3, 1 / 3, 0.5, 0.7, 0.9])
CLASS_SIZES = st.lists(st.integers(1, 40), min_size=2, max_size=5)
SEEDS = st.integers(0, 1000)


def get_cycle_masks(seed, holdout, labels, groups, cycle=0):
    """Return the held-out masks (cycle length, N) of the members of one cycle."""
    length = get_cycle_length(holdout)
    members = range(cycle * length, (cycle + 1) * length)
    return np.array(
        [Split.from_member(seed, member, [holdout]).get_held_out_mask(labels, groups) for member in members]
    )


def test_cycle_length_is_the_reciprocal_of_the_holdout_rounded_up():
    assert [get_cycle_length(holdout) for holdout in (0.1, 0.2, 0.3, 1 / 3, 0.5, 0.9, 1 / 49)] == [
        10,
        5,
        4,
        3,
        2,
        2,
        49,
    ]


@given(CLASS_SIZES, HOLDOUTS, SEEDS, st.integers(0, 3))
def test_a_cycle_holds_out_every_example_in_stratified_folds(sizes, holdout, seed, cycle):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    masks = get_cycle_masks(seed, holdout, labels, np.arange(len(labels)), cycle)
    are_folds_disjoint = np.isclose(len(masks) * holdout, 1)
    assert set(masks.sum(0)) <= ({1} if are_folds_disjoint else {1, 2})
    for label, size in enumerate(sizes):
        assert (np.abs(masks[:, labels == label].sum(1) - holdout * size) < 1).all()


@given(st.integers(2, 30), HOLDOUTS, SEEDS)
def test_a_group_is_never_divided_even_with_mixed_labels(group_count, holdout, seed):
    rng = np.random.default_rng(seed)
    labels, groups = rng.integers(3, size=80), rng.integers(group_count, size=80)
    masks = get_cycle_masks(seed, holdout, labels, groups)
    assert masks.any(0).all()
    for group in set(groups):
        group_masks = masks[:, groups == group]
        assert (group_masks == group_masks[:, :1]).all()


def test_single_example_classes_are_distributed_evenly_over_the_folds():
    assert get_cycle_masks(0, 0.2, np.arange(20), np.arange(20)).sum(1).tolist() == [4] * 5


def test_a_split_depends_on_the_seed_and_cycle_but_not_on_evaluation_order():
    labels_and_groups = np.arange(100) % 2, np.arange(100)
    member_mask = Split.from_member(3, 7, [0.2]).get_held_out_mask(*labels_and_groups)
    first_cycle, second_cycle = (
        get_cycle_masks(3, 0.2, *labels_and_groups),
        get_cycle_masks(3, 0.2, *labels_and_groups, cycle=1),
    )
    assert (second_cycle[2] == member_mask).all()
    assert (first_cycle != second_cycle).any(1).all()
    assert (first_cycle != get_cycle_masks(4, 0.2, *labels_and_groups)).any(1).all()


def test_holdouts_are_assigned_to_members_round_robin():
    splits = [Split.from_member(0, member, [0.5, 0.25]) for member in range(6)]
    assert [split.holdout for split in splits] == [0.5, 0.25] * 3
    assert [split.cycle for split in splits] == [0, 0, 0, 0, 1, 0]
