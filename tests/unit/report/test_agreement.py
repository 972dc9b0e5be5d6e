"""The choice of the most and least agreeing scores, and the scores' base names and directions."""

import pytest

from deepcurl.report import agreement
from deepcurl.report.agreement import summarize_agreement
from deepcurl.report.study import describe_scores

SOURCES = {
    "difficulty": "all",
    **dict.fromkeys(["confidence", "loss", "neighbour_margin", "aum", "forgetting"], "ensemble my"),
    **dict.fromkeys(["variability", "chance_forgetting", "my_variability", "entropy"], "ensemble my"),
    **dict.fromkeys(["wide_aum", "wide_loss", "wide_entropy"], "ensemble wide"),
    **dict.fromkeys(["wide_variability", "wide_depth_variability"], "ensemble wide"),
    **dict.fromkeys(["log_loss", "color_variability"], "extra"),
}
SCORES = describe_scores({name: {"high": "hard", "source": source} for name, source in SOURCES.items()}, ["my", "wide"])


def build_pair(score_a, score_b, spearman, example_count=100):
    return {"score_a": score_a, "score_b": score_b, "spearman": spearman, "n": example_count}


HIGHEST, LOWEST = build_pair("loss", "aum", 0.8), build_pair("loss", "forgetting", 0.3)


def test_only_the_built_in_variability_loses_its_direction():
    assert {name for name, score in SCORES.items() if score["high"] == "neither"} == {"variability", "wide_variability"}


@pytest.mark.parametrize(
    "excluded_pairs",
    [
        [build_pair("confidence", "loss", 0.95)],
        [build_pair("confidence", "wide_loss", 0.95)],
        [build_pair("difficulty", "neighbour_margin", 0.95)],
        [build_pair("aum", "wide_aum", 0.95), build_pair("entropy", "wide_entropy", 0.1)],
        [build_pair("loss", "log_loss", 1.0), build_pair("confidence", "log_loss", 0.95)],
        [build_pair("loss", "log_loss", -1.0)],
        [build_pair("loss", "variability", 0.0), build_pair("loss", "chance_forgetting", 0.0)],
        [build_pair("loss", "entropy", 0.95, example_count=4)],
        [build_pair("loss", "entropy", None)],
    ],
)
def test_trivial_and_unreliable_pairs_are_not_the_extremes(excluded_pairs):
    summary = summarize_agreement([*excluded_pairs, LOWEST, HIGHEST], SCORES)
    assert summary.extremes == (HIGHEST, LOWEST) and not summary.is_by_construction


def test_a_custom_score_can_be_an_extreme():
    pair = build_pair("aum", "my_variability", -0.4)
    assert summarize_agreement([HIGHEST, pair, LOWEST], SCORES).extremes == (HIGHEST, pair)


def test_a_study_with_only_trivial_pairs_reports_them_as_such():
    pairs = [build_pair("confidence", "loss", 1.0), build_pair("difficulty", "loss", 0.9)]
    summary = summarize_agreement(pairs, SCORES)
    assert summary.extremes == tuple(pairs) and summary.is_by_construction


def test_the_same_score_of_two_ensembles_is_summarized_separately():
    pairs = [build_pair("aum", "wide_aum", 0.7), build_pair("loss", "wide_loss", 0.5)]
    assert summarize_agreement([HIGHEST, *pairs, LOWEST], SCORES).across_ensembles == tuple(pairs)


def test_matrix_is_symmetric_and_limited(monkeypatch):
    monkeypatch.setattr(agreement, "MAX_MATRIX_SCORES", 3)
    summary = summarize_agreement(
        [build_pair("difficulty", "loss", 0.9), build_pair("confidence", "loss", None)], SCORES
    )
    assert summary.matrix == {"difficulty": [1, None, 0.9], "confidence": [None] * 3, "loss": [0.9, None, 1]}
    assert summary.omitted_score_count == len(SOURCES) - 3
