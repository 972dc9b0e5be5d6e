"""Count the members behind each score: overall, and for each example."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from deepcurl.config.schema import Ensemble
from deepcurl.scores import registry
from deepcurl.scores.aggregation import EnsembleMembers, list_independent_ensembles
from deepcurl.scores.inputs import ArtifactName


@dataclass(frozen=True)
class MemberCounts:
    """The members behind one score."""

    total: int
    by_example: np.ndarray  # (N,) how many of them held the example out or, for a training score, trained on it
    unfinished: int  # the configured members with the first holdout fraction that have yet to finish


def count_members(ensembles: dict[str, Ensemble], members: Mapping[str, EnsembleMembers]) -> dict[str, MemberCounts]:
    """Return the counts of `difficulty` and of each member score, by column. `members` may lack some `ensembles`."""

    @cache
    def count_rows(name: str, artifact_name: ArtifactName, all_holdouts: bool) -> MemberCounts:
        settings, statuses = ensembles[name], members[name].statuses
        artifacts = members[name].valid if all_holdouts else members[name].primary
        by_example = np.zeros(len(members[name].labels), np.int32)
        for member in artifacts:
            by_example[member.read_columns(artifact_name, ["row"])["row"]] += 1
        primary_indices = set(range(0, settings.members, len(settings.holdout)))
        return MemberCounts(
            len(artifacts), by_example, len(primary_indices - {entry.split.member for entry in statuses})
        )

    independent_names = list_independent_ensembles(ensembles, {name: len(members[name].statuses) for name in members})
    components = [count_rows(name, "logits", False) for name in independent_names]
    counts = {
        registry.DIFFICULTY.name: MemberCounts(
            sum(component.total for component in components),
            np.sum([component.by_example for component in components], 0, np.int32),
            sum(component.unfinished for component in components),
        )
    }
    prefixes = registry.get_column_prefixes(list(ensembles))
    for name in members:
        for score in registry.get_member_scores(ensembles[name]).values():
            artifact_name = "logits" if score.rows == "held_out" else "dynamics"
            counts[prefixes[name] + score.name] = count_rows(name, artifact_name, score.all_holdouts)
    return counts
