"""Readable names of the score columns."""

import pytest

from deepcurl.report.labels import BUILT_IN_LABELS, get_score_label, get_score_labels, replace_score_columns
from deepcurl.scores.registry import HUMAN_SCORES, MEMBER_SCORES


def test_every_built_in_score_has_a_distinct_label():
    assert {*MEMBER_SCORES, *HUMAN_SCORES} <= BUILT_IN_LABELS.keys()
    assert len(set(BUILT_IN_LABELS.values())) == len(BUILT_IN_LABELS)


@pytest.mark.parametrize(
    ("column", "ensemble_names", "expected"),
    [
        ("prediction_depth_val", ["net"], "Prediction depth (held out)"),
        ("margin", ["dino", "vit"], "dino: Margin"),
        ("vit_aum", ["dino", "vit"], "vit: AUM"),
        ("difficulty", ["dino", "vit"], "Difficulty"),
        ("vit_big_c_score", ["dino", "vit", "vit_big"], "vit_big: C-score"),
        ("vit_c_score", ["dino", "vit", "vit_c"], "vit: C-score"),
        ("vit_logit_norm", ["dino", "vit"], "vit: Logit norm"),
        ("extra_aum", ["net"], "AUM (extra)"),
        ("GraNd_v2", ["net"], "GraNd_v2"),
    ],
)
def test_label_has_the_ensemble_only_if_there_are_several(column, ensemble_names, expected):
    assert get_score_label(column, ensemble_names) == expected


def test_settings_distinguish_custom_scores_from_extra_scores():
    ensembles = {"dino": {"scores": {"logit_norm": {}}}, "vit": {}}
    actual = get_score_labels(["logit_norm", "vit_rating"], ensembles)
    assert actual == {"logit_norm": "dino: Logit norm", "vit_rating": "Vit rating"}


def test_equal_labels_get_their_column_names():
    assert list(get_score_labels(["margin", "Margin"], {"net": {}}).values()) == ["Margin [margin]", "Margin [Margin]"]


def test_subset_rules_and_baselines_keep_their_score():
    rows = replace_score_columns([{"score": name} for name in ("el2n", "coverage", None)], {"net": {}})
    assert [row["score"] for row in rows] == ["EL2N", "coverage", None]
