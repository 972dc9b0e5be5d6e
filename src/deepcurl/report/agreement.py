"""The correlations between scores, arranged for the page: the most and least agreeing pairs, and the heat map."""

from collections.abc import Mapping
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

from deepcurl.utils.parquet import Row

SCORE_FAMILIES = {
    "held-out logits": {"difficulty", "c_score", "confidence", "loss", "margin", "input_margin"},
    "neighbor votes": {"difficulty", "neighbour_margin"},
    "prediction depth": {"prediction_depth_val", "prediction_depth_train"},
    "class cosines": {"angular_gap", "angular_gap_calibrated", "angular_gap_human"},
    "training logits": {"train_loss", "aum", "el2n"},
    "training correctness": {"forgetting", "learned_epoch"},
    "annotator votes": {"human_share", "human_loss", "human_margin", "human_confidence"},
}
"""The scores of a family are functions of the same measurement, so they agree by construction."""
CONTROL_SCORE = "chance_forgetting"  # comes from shuffled gradients, so it is not expected to agree
MIN_EQUIVALENT_CORRELATION = 0.99  # from this absolute value, one score counts as a monotonic transform of the other
MIN_PAIR_EXAMPLES = 30  # with fewer examples in common, a pair may be extreme by chance
MAX_MATRIX_SCORES = 64


class ExtremePairs(NamedTuple):
    """The rows of `correlations.parquet` with the highest and the lowest `spearman`. They may be the same row."""

    highest: Row
    lowest: Row


@dataclass
class AgreementSummary:
    extremes: ExtremePairs | None  # None if no correlation is defined
    is_by_construction: bool  # every pair is trivial, so `extremes` are trivial pairs too
    across_ensembles: ExtremePairs | None  # of the pairs that are the same score in two ensembles
    matrix: dict[str, list[float | None]]  # the heat map's rows by score; None where a correlation is undefined
    omitted_score_count: int  # beyond `MAX_MATRIX_SCORES`


def summarize_agreement(pairs: list[Row], scores: Mapping[str, Row]) -> AgreementSummary:
    """Summarize `pairs`, the rows of `correlations.parquet`. `scores` is `Study.scores`.

    A pair is trivial if it is the same score of two ensembles, a monotonic transform, or within one of
    `SCORE_FAMILIES`. A score that does not order examples from easy to hard is only in `matrix`.
    """
    base_names = {
        name: score["base_name"]
        for name, score in scores.items()
        if score["high"] != "neither" and score["base_name"] != CONTROL_SCORE
    }
    candidates = [pair for pair in pairs if pair["spearman"] is not None and base_names.keys() >= {*_get_names(pair)}]
    candidates = [pair for pair in candidates if pair["n"] >= MIN_PAIR_EXAMPLES] or candidates
    families = _assign_families(candidates, base_names)
    informative_pairs = [pair for pair in candidates if families[pair["score_a"]].isdisjoint(families[pair["score_b"]])]
    same_score_pairs = [pair for pair in candidates if base_names[pair["score_a"]] == base_names[pair["score_b"]]]
    names = list(scores)[:MAX_MATRIX_SCORES]
    return AgreementSummary(
        extremes=_find_extreme_pairs(informative_pairs or candidates),
        is_by_construction=not informative_pairs,
        across_ensembles=_find_extreme_pairs(same_score_pairs),
        matrix=_build_matrix(pairs, names),
        omitted_score_count=len(scores) - len(names),
    )


def _get_names(pair: Row) -> tuple[str, str]:
    return pair["score_a"], pair["score_b"]


def _assign_families(pairs: list[Row], base_names: dict[str, str]) -> dict[str, set[str]]:
    """Return the families of each score. A score outside `SCORE_FAMILIES` is a family with its base name.

    A monotonic transform of a score joins that score's families.
    """
    own_families = {
        name: {family for family, members in SCORE_FAMILIES.items() if base_name in members} or {base_name}
        for name, base_name in base_names.items()
    }
    families = {name: set(values) for name, values in own_families.items()}
    for pair in pairs:
        if abs(pair["spearman"]) >= MIN_EQUIVALENT_CORRELATION:
            first, second = _get_names(pair)
            families[first] |= own_families[second]
            families[second] |= own_families[first]
    return families


def _find_extreme_pairs(pairs: list[Row]) -> ExtremePairs | None:
    ordered = sorted(pairs, key=itemgetter("spearman"), reverse=True)
    return ExtremePairs(ordered[0], ordered[-1]) if ordered else None


def _build_matrix(pairs: list[Row], names: list[str]) -> dict[str, list[float | None]]:
    values: dict[frozenset[str], float] = {}
    for pair in pairs:
        if pair["spearman"] is not None:
            values[frozenset(_get_names(pair))] = pair["spearman"]
            values |= {frozenset([name]): 1 for name in _get_names(pair)}
    return {row: [values.get(frozenset([row, column])) for column in names] for row in names}
