"""The reliability and member counts of an ensemble of which only some members have finished."""

import numpy as np
import pytest
from scipy.stats import spearmanr

from deepcurl.config.schema import EMBEDDINGS, Ensemble
from deepcurl.data.splits import Split
from deepcurl.scores.aggregation import EnsembleMembers
from deepcurl.scores.inputs import MemberArtifacts, ScoreInputs
from deepcurl.scores.member_counts import count_members
from deepcurl.scores.reliability import apply_spearman_brown
from deepcurl.scores.score_table import compute_scores

ROWS = np.arange(6000)
LABELS = np.zeros(len(ROWS), int)
TRUE_MARGINS = np.random.default_rng(0).normal(size=len(ROWS))
ENSEMBLE = Ensemble(model="probabilities", members=40, calibration="none")


def simulate_member(index, seed, holdouts=ENSEMBLE.holdout):
    """Return a member whose margins are `TRUE_MARGINS` plus noise of the same variance."""
    split = Split.from_member(seed, index, holdouts)
    is_held_out = split.get_held_out_mask(LABELS, ROWS)
    margins = (TRUE_MARGINS + np.random.default_rng([seed, index]).normal(size=len(ROWS)))[is_held_out]
    files = {
        "logits": {"row": ROWS[is_held_out], "logits": np.stack([margins, 0 * margins], 1)},
        "dynamics": {"row": ROWS[~is_held_out]},
    }
    return MemberArtifacts(split, 0.5, False, lambda name, _: files[name])


def score_simulation(indices, seed):
    members = {"net": [simulate_member(index, seed) for index in indices]}
    return compute_scores(ScoreInputs(ROWS, np.array(["a", "b"]), LABELS, None, {"net": ENSEMBLE}, members)).table


@pytest.mark.parametrize(
    "indices",
    [range(0, 40, 5), range(0, 40, 2), range(7), range(12), [*range(10), *range(10, 40, 5)]],
    ids=["one_per_cycle", "half_of_each_cycle", "under_two_cycles", "two_cycles", "two_cycles_and_scattered"],
)
def test_estimate_predicts_the_correlation_with_a_repeat_now_and_with_all_members(indices):
    table = score_simulation(indices, seed=1)
    row, repeat = table.reliability_rows[0], score_simulation(indices, seed=2)
    actual = spearmanr(table.columns["difficulty"], repeat.columns["difficulty"], nan_policy="omit")[0]
    assert row["reliability"] == pytest.approx(actual, abs=0.04)
    # Eight observations with unit signal and noise correlate at 8 / 9, which is a Spearman correlation of 0.880.
    assert apply_spearman_brown(row["reliability"], 40 / row["effective_count"]) == pytest.approx(0.88, abs=0.025)


def test_members_of_one_cycle_give_no_estimate():
    assert score_simulation([0, 1, 3], seed=1).reliability_rows[0]["split_half"] is None


def test_only_the_c_score_counts_the_members_of_other_holdout_fractions():
    ensemble = Ensemble(model=EMBEDDINGS, members=12, holdout=[0.25, 0.5])
    artifacts = [simulate_member(index, 0, ensemble.holdout) for index in (0, 1, 2, 3, 4, 6)]  # one cycle of each
    members = {"net": EnsembleMembers("net", ensemble, artifacts, LABELS)}
    counts = count_members({"empty": ensemble, "net": ensemble}, members)
    summary = {name: (count.total, set(count.by_example), count.unfinished) for name, count in counts.items()}
    assert summary["difficulty"] == summary["net_margin"] == (4, {1}, 2)
    assert summary["net_c_score"] == (6, {2}, 2)
    assert summary["net_aum"] == (4, {3}, 2)
