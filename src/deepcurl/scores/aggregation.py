"""Average per-member scores over an ensemble, and combine the ensembles into `difficulty`.

Means and standard errors are accumulated online, so only one member is in memory at a time.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from deepcurl.config.schema import Ensemble, Training, select_fields
from deepcurl.data.splits import get_cycle_length
from deepcurl.errors import DeepCurlError
from deepcurl.scores.inputs import MemberArtifacts
from deepcurl.scores.member import Member
from deepcurl.scores.member_status import VALID_STATUS, compute_member_statuses
from deepcurl.scores.registry import MemberScore, get_member_scores
from deepcurl.utils.ranking import compute_average_ranks

DIFFICULTY_COMPONENTS = ("margin", "neighbour_margin")
MIN_PAIRED_EXAMPLE_COUNT = 30  # below this, a correlation between per-example halves is mostly noise


class RunningMean:
    """A mean and standard error for each example, by Welford's algorithm. Without an observation the mean is NaN."""

    def __init__(self, example_count: int) -> None:
        self._count = np.zeros(example_count, np.int32)
        self._mean = np.zeros(example_count)
        self._squared_deviations = np.zeros(example_count)

    def add_observations(self, rows: np.ndarray, values: np.ndarray) -> None:
        """Add one of `values` (R,) to each of the distinct `rows` (R,). Non-finite values are skipped."""
        is_observed = np.isfinite(values)
        rows, values = rows[is_observed], values[is_observed]
        self._count[rows] += 1
        delta = values - self._mean[rows]
        self._mean[rows] += delta / self._count[rows]
        self._squared_deviations[rows] += delta * (values - self._mean[rows])

    @property
    def count(self) -> np.ndarray:
        """The number of observations (N,) of each example."""
        return self._count

    @property
    def mean(self) -> np.ndarray:
        # Rounding to float32 makes equal fractions tie exactly, whatever the order of the observations.
        return np.where(self._count > 0, self._mean, np.nan).astype(np.float32)

    @property
    def standard_error(self) -> np.ndarray:
        count = np.where(self._count > 1, self._count, np.nan)
        return np.asarray(np.sqrt(self._squared_deviations / (count - 1) / count), np.float32)


def _compute_nanmean(arrays: list[np.ndarray]) -> np.ndarray:
    """Return the elementwise mean of `arrays`, ignoring NaN. Unlike `np.nanmean`, do not warn where all are NaN."""
    counts = np.isfinite(np.asarray(arrays)).sum(0)
    return np.asarray(np.nansum(arrays, 0) / np.where(counts > 0, counts, np.nan))


def combine_strata(strata: list[RunningMean]) -> tuple[np.ndarray, np.ndarray]:
    """Return the unweighted mean (N,) of the means of `strata`, and its standard error (N,)."""
    variance = np.sum([np.square(stratum.standard_error) for stratum in strata], 0)
    return _compute_nanmean([stratum.mean for stratum in strata]).astype(np.float32), np.sqrt(variance) / len(strata)


class EnsembleMembers:
    """The members of one ensemble.

    `valid` excludes the members that diverged or collapsed. `primary` has the valid members that use the first
    `holdout` fraction; if there is none, the constructor raises `DeepCurlError`.
    """

    def __init__(
        self,
        name: str,
        settings: Ensemble,
        artifacts: list[MemberArtifacts],
        labels: np.ndarray,
        groups: np.ndarray | None = None,
    ) -> None:
        self.settings, self.labels = settings, labels
        self.statuses = compute_member_statuses(artifacts, labels, groups)
        self.valid = [
            member for member, status in zip(artifacts, self.statuses, strict=True) if status.status == VALID_STATUS
        ]
        self.primary = [member for member in self.valid if member.split.holdout == settings.holdout[0]]
        if not self.primary:
            raise DeepCurlError(f"every member of the ensemble {name!r} diverged: lower its `lr`")

    @property
    def cycle_length(self) -> int:
        """The number of primary members that together hold out every example."""
        return get_cycle_length(self.settings.holdout[0])

    def load_members(self, artifacts: list[MemberArtifacts], calibration: str = "none") -> Iterator[Member]:
        """Yield a `Member` for each of `artifacts`, one at a time."""
        return (Member(member, self.labels, calibration) for member in artifacts)

    def list_split_half_cycles(self) -> list[int]:
        """Return an even number of the complete cycles of `primary`. They alternate between the two split halves."""
        complete_cycles = self._list_complete_cycles()
        return complete_cycles[: len(complete_cycles) // 2 * 2]

    def _list_complete_cycles(self) -> list[int]:
        member_counts = Counter(member.split.cycle for member in self.primary)
        return [cycle for cycle, count in member_counts.items() if count == self.cycle_length]

    @property
    def is_split_by_example(self) -> bool:
        """Whether members are missing, and the others are not two or more complete cycles and at most one partial one.

        Parallel jobs finish members of many cycles before they complete any cycle.
        """
        complete_count = len(self._list_complete_cycles())
        partial_count = len({member.split.cycle for member in self.primary}) - complete_count
        return len(self.statuses) < self.settings.members and (complete_count < 2 or partial_count > 1)


@dataclass(frozen=True)
class SplitHalves:
    """One score's means (N,) over two disjoint sets of observations, and the sizes that Spearman-Brown relates.

    A size is a number of members in complete cycles, or the number that would have the same mean error variance.
    """

    means: tuple[np.ndarray, np.ndarray]
    half_size: float
    total_size: float


def _build_example_halves(first: RunningMean, second: RunningMean, member_count: int) -> SplitHalves | None:
    """Return the halves among which `member_count` members' observations of each example alternated.

    The error variance of a mean is proportional to 1 / count, so the effective count is the harmonic mean.
    """
    is_paired, counts = second.count > 0, first.count + second.count
    if is_paired.sum() < MIN_PAIRED_EXAMPLE_COUNT:
        return None
    members_per_observation = member_count / counts.mean()
    half_counts = np.concatenate([first.count[is_paired], second.count[is_paired]])
    return SplitHalves(
        (np.where(is_paired, first.mean, np.nan), second.mean),
        half_size=float(members_per_observation / np.mean(1 / half_counts)),
        total_size=float(members_per_observation / np.mean(1 / counts[counts > 0])),
    )


@dataclass
class EnsembleScores:
    """The per-example results (N,) of one ensemble. The dictionaries are keyed by score name."""

    means: dict[str, np.ndarray]
    standard_errors: dict[str, np.ndarray]
    split_halves: dict[str, SplitHalves]  # without the scores that have too few observations
    predicted_classes: np.ndarray  # by the last member that held the example out


def list_independent_ensembles(ensembles: dict[str, Ensemble], member_counts: Mapping[str, int]) -> list[str]:
    """Return one name from each set of `ensembles` that train identical members: the largest, or else the first.

    `member_counts` has the size of each ensemble to consider.
    """

    def get_training_identity(ensemble: Ensemble) -> tuple[object, ...]:
        return select_fields(Training, ensemble), ensemble.holdout[0], ensemble.flipped_view

    largest_first = sorted(member_counts, key=lambda name: -member_counts[name] // len(ensembles[name].holdout))
    representatives = {get_training_identity(ensembles[name]): name for name in reversed(largest_first)}
    return [name for name in ensembles if name in representatives.values()]


class PredictionAccumulator:
    """Calibrated held-out predictions, averaged within each ensemble and then across ensembles."""

    def __init__(self, example_count: int, class_count: int) -> None:
        self._probabilities = np.zeros((example_count, class_count), np.float32)
        self._log_probabilities = np.zeros((example_count, class_count), np.float32)
        self._weights = np.zeros((example_count, 1), np.float32)

    def add_member(self, rows: np.ndarray, log_probabilities: np.ndarray, held_out_counts: np.ndarray) -> None:
        """Add `log_probabilities` (H, C) to `rows` (H,), which their ensemble holds out `held_out_counts` times."""
        self._probabilities[rows] += np.exp(log_probabilities) / held_out_counts
        self._log_probabilities[rows] += log_probabilities / held_out_counts
        self._weights[rows] += 1 / held_out_counts

    def compute_means(self, dropped_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean probabilities and mean log-probabilities (N, C). This normalizes in place: call it once.

        Rows in `dropped_mask` (N,) and rows without a prediction are NaN. In the mean of log-probabilities, one
        confident model can outweigh an uncertain one.
        """
        is_missing = dropped_mask | (self._weights[:, 0] == 0)
        totals = self._probabilities.sum(1, keepdims=True)
        totals[is_missing] = self._weights[is_missing] = np.nan
        self._probabilities /= totals
        self._log_probabilities /= self._weights
        return self._probabilities, self._log_probabilities


def aggregate_members(
    members: EnsembleMembers,
    predictions: PredictionAccumulator | None,
    relabeled_mask: np.ndarray,
    dropped_mask: np.ndarray,
) -> EnsembleScores:
    """Average each score of the ensemble over its valid `members`, and add the primary members to `predictions`.

    Rows in `dropped_mask` (N,) are NaN. A trained member is not retrained after a decision, so its scores that
    recorded the original label are also NaN in `relabeled_mask` (N,).
    """
    example_count, holdouts = len(members.labels), members.settings.holdout
    stale_label_mask = dropped_mask if members.settings.frozen else dropped_mask | relabeled_mask
    scores = get_member_scores(members.settings)
    strata = {
        name: {holdout: RunningMean(example_count) for holdout in (holdouts if score.all_holdouts else holdouts[:1])}
        for name, score in scores.items()
    }
    cycles, is_split_by_example = members.list_split_half_cycles(), members.is_split_by_example
    halved_names = scores if cycles or is_split_by_example else ()
    halves = {name: (RunningMean(example_count), RunningMean(example_count)) for name in halved_names}
    held_out_counts = np.zeros(example_count, np.float32)
    for member in members.load_members(members.primary):
        held_out_counts[member.held_out] += 1

    def compute_observations(score: MemberScore, member: Member) -> tuple[np.ndarray, np.ndarray]:
        rows = score.get_rows(member)
        is_excluded = (stale_label_mask if score.uses_recorded_labels else dropped_mask)[rows]
        return rows, np.where(is_excluded, np.nan, score.compute_values(member))

    predicted_classes = np.full(example_count, -1)
    for member in members.load_members(members.valid, members.settings.calibration):
        split = member.split
        is_primary = split.holdout == holdouts[0]
        for name, score in scores.items():
            if split.holdout in strata[name]:
                rows, values = compute_observations(score, member)
                strata[name][split.holdout].add_observations(rows, values)
                if is_primary and is_split_by_example:
                    first, second = halves[name]
                    is_first = first.count[rows] == second.count[rows]
                    first.add_observations(rows[is_first], values[is_first])
                    second.add_observations(rows[~is_first], values[~is_first])
                elif is_primary and split.cycle in cycles:
                    halves[name][cycles.index(split.cycle) % 2].add_observations(rows, values)
        predicted_classes[member.held_out] = member.logits.argmax(1)
        if is_primary and predictions:
            predictions.add_member(member.held_out, member.log_probabilities, held_out_counts[member.held_out, None])

    def build_split_halves(first: RunningMean, second: RunningMean) -> SplitHalves | None:
        if is_split_by_example:
            return _build_example_halves(first, second, len(members.primary))
        return SplitHalves((first.mean, second.mean), len(cycles) // 2 * members.cycle_length, len(members.primary))

    combined = {name: combine_strata(list(by_holdout.values())) for name, by_holdout in strata.items()}
    return EnsembleScores(
        means={name: mean for name, (mean, _) in combined.items()},
        standard_errors={name: standard_error for name, (_, standard_error) in combined.items()},
        split_halves={name: result for name, pair in halves.items() if (result := build_split_halves(*pair))},
        predicted_classes=predicted_classes,
    )


def _standardize_values(values: np.ndarray) -> np.ndarray:
    finite = values[np.isfinite(values)].astype(np.float64)
    return (values - finite.mean()) / (finite.std() or 1) if len(finite) else values


def compute_difficulty(ensemble_means: list[dict[str, np.ndarray]]) -> np.ndarray:
    """Return the recommended score (N,), a percentile in [0, 1] where higher is harder.

    It ranks the negated mean of the standardized `DIFFICULTY_COMPONENTS` of each of `ensemble_means`, and is NaN where
    all of those are. It has no fitted weights and uses no annotator votes.
    """
    # An ensemble without k-NN probes contributes `margin` twice, so that all ensembles have equal weight.
    margins = [means.get(name, means["margin"]) for means in ensemble_means for name in DIFFICULTY_COMPONENTS]
    ranks = compute_average_ranks(-_compute_nanmean([_standardize_values(values) for values in margins]))
    return ranks / max(1, np.isfinite(ranks).sum() - 1)
