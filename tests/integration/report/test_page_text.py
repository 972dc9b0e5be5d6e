"""The text of the page and of the terminal summary."""

import html
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers.report import build_column, update_table
from sklearn.metrics import confusion_matrix

from deepcurl.report.issues import compute_confusion_matrix
from deepcurl.report.page import render_page
from deepcurl.report.study import Study
from deepcurl.report.summary import summarize_study
from deepcurl.study.output_directory import record_study_source
from deepcurl.utils.parquet import read_arrays, read_metadata, write_table

NO_DIFFERENCE = "no detectable difference"


def get_page_text(paths):
    """Return the page's visible text, without its figures."""
    page = render_page(Study(paths, paths.verdict.exists()), {"scores": [], "curricula": []})
    body = page[page.index("<main>") : page.index("</main>")]
    return " ".join(html.unescape(re.sub("<[^>]*>", "", body)).split())


def write_probabilities(paths, probabilities):
    write_table(
        paths.probabilities, {"probabilities": probabilities.astype("float32")}, read_metadata(paths.probabilities)
    )


def test_overview_counts_skipped_overlapping_flipped_and_flagged_examples(full_study):
    text, scores = get_page_text(full_study.paths), full_study.read_table("scores")
    assert "120 images in 3 classes" in text
    assert "1 file or row was skipped. The test set has 30 images, after excluding 2 whose content or group" in text
    assert f"{scores['label_issue'].sum()} flagged label" in text
    assert "injected 12 label flips" in text
    assert "excluded from every score" not in text


def test_annotator_agreement_is_the_spearman_correlation_of_difficulty(full_study):
    scores = full_study.read_table("scores")
    expected = scores["difficulty"].corr(-scores["human_share"], method="spearman")
    assert f"the rank correlation is {expected:.2f} ".replace("-", "−") in get_page_text(full_study.paths)


def test_overview_names_the_failed_members(full_study, copy_study):
    paths = copy_study(full_study)
    update_table(paths.members, status=["diverged", "ok", "collapsed", "diverged"])
    overview = get_page_text(paths).partition("Save decisions.csv")[0]
    assert "3 of 4 models failed and were excluded from every score" in overview
    assert "net members 0, 3 diverged; net member 2 collapsed." in overview


@pytest.mark.parametrize(
    ("wrong_count", "min_wrong_count", "expects_warning"), [(1, 0, False), (6, 0, True), (6, 5, False)]
)
def test_low_accuracy_causes_a_warning_unless_wrong_labels_explain_it(
    minimal_study, copy_study, wrong_count, min_wrong_count, expects_warning
):
    paths = copy_study(minimal_study)
    is_first_class = read_arrays(paths.data.examples)["label"] == 0
    is_first_class[:wrong_count] ^= True
    write_probabilities(paths, np.stack([is_first_class, ~is_first_class], 1))
    metadata = {"wrong_labels": {"estimate": 6, "low": min_wrong_count, "high": 9}}
    update_table(paths.scores, metadata, label_issue=is_first_class, suggested_label=7)
    text = get_page_text(paths)
    assert f"agree with the label of {1 - wrong_count / 20:.1%} of the images" in text
    assert ("Read the flags with caution" in text) == expects_warning
    assert (
        any("may be prediction errors" in line for line in summarize_study(paths, curricula=False)) == expects_warning
    )


def test_a_missing_reliability_is_explained(minimal_study, full_study):
    assert "Not measured: split-half reliability needs at least 4 valid models in net." in get_page_text(
        minimal_study.paths
    )
    assert "reliability needs" not in get_page_text(full_study.paths)


def test_only_a_frozen_backbone_has_the_reliability_caveat(full_study, copy_study):
    paths = copy_study(full_study)
    assert "not the choice of backbone" not in get_page_text(paths)
    metadata = read_metadata(paths.scores)
    metadata["settings"]["ensembles"]["net"]["frozen"] = True
    write_table(paths.scores, pd.read_parquet(paths.scores), metadata)
    assert "not the choice of backbone" in get_page_text(paths)


@pytest.mark.parametrize(
    ("verdicts", "sentence"),
    [
        (["better", "better"], "by +5.0 points (95% interval +2.0 to +8.0), and also beat the same schedule"),
        (["better", NO_DIFFERENCE], "the gain may not come from the order"),
        ([NO_DIFFERENCE, "better"], "1 curriculum made no detectable difference."),
        (["worse", "worse"], "1 curriculum did worse."),
        (["no verdict: fewer than three seeds"] * 2, "For 1 curriculum there is no verdict: fewer than three seeds."),
    ],
)
def test_overview_summarizes_the_significance_tests(full_study, copy_study, verdicts, sentence):
    paths = copy_study(full_study)
    update_table(paths.verdict, verdict=verdicts, gain=0.05, low=0.02, high=0.08)
    text = get_page_text(paths)
    assert sentence in text
    assert ("A curriculum helped" in text) == (verdicts[0] == "better")


def test_a_gain_by_sam_is_not_credited_to_curricula(full_study, copy_study):
    paths = copy_study(full_study)
    update_table(paths.verdict, schedule="sam", verdict="better")
    assert "no curriculum was tested" in get_page_text(paths)


def test_curriculum_section_states_its_method(full_study):
    text = get_page_text(full_study.paths)
    for phrase in ("selected on validation data in 4 runs", "Validation labels were clean", "intervals are over seeds"):
        assert phrase in text


def test_diverged_runs_are_marked(full_study, copy_study):
    paths = copy_study(full_study)
    null_columns = dict.fromkeys(("test_accuracy", "test_low", "test_high", "gain", "low", "high", "p_holm"))
    update_table(paths.verdict, verdict="no verdict: a final run diverged", **null_columns)
    update_table(paths.curricula, diverged=lambda runs: (runs["arm"] == 1) & (runs["seed"] == 2))
    text = get_page_text(paths)
    assert "1 run of 13 diverged" in text
    assert text.count("final2 diverged") == 1


def test_overview_has_the_estimate_issue_counts_and_confused_classes(issue_study):
    text = get_page_text(issue_study.paths).partition("Save decisions.csv")[0]
    for phrase in (
        "photos: about 4 labels are probably wrong", "between 2 and 7", "4 flagged labels",
        "2 conflicting duplicates", "1 leak 1 of 9 in test", "1 outlier", "1 low-quality image 1 dark",
        "1 near-duplicate",
        "Of the 4 flags, cat has 2, dog has 1 and owl has 1.", "confuse cat with owl (2 images)",
        "expect about 3 of the 4 flags to be wrong labels",
    ):  # fmt: skip
        assert phrase in text


def test_confusion_matrix_matches_scikit_learn(full_study):
    scores, actual = full_study.read_table("scores"), compute_confusion_matrix(Study(full_study.paths, curricula=False))
    classes = np.array(read_metadata(full_study.paths.probabilities)["classes"])
    predicted = classes[np.stack(full_study.read_table("probabilities")["probabilities"]).argmax(1)]
    np.testing.assert_array_equal(actual.counts, confusion_matrix(scores["label"], predicted))


def test_confusion_matrix_of_many_classes_has_the_most_confused(build_large_study):
    paths = build_large_study(example_count=400, class_count=40, score_count=0)
    labels = read_arrays(paths.data.examples)["label"]
    write_probabilities(paths, np.eye(40)[np.where(labels == 31, 17, labels)])
    actual = compute_confusion_matrix(Study(paths, curricula=False))
    assert actual.pairs == [(31, 17, 10)] and actual.classes[:2] == [31, 17]
    assert actual.counts.shape == (12, 12) and actual.counts[:2, :2].tolist() == [[0, 10], [0, 10]]


def test_summary_lists_every_issue_type_and_needs_no_prepared_directory(issue_study, copy_study):
    paths = copy_study(issue_study)
    lines = summarize_study(paths, curricula=False)
    assert lines[2:-3] == [
        "Wrong labels: about 4 (2 to 7).",
        "Flagged labels: 4 (6.7%); expect about 3 to be wrong.",
        "Most flags: 2 in 'cat', 1 in 'dog', 1 in 'owl'.",
        "Most confused: 'cat' with 'owl' (2), 'cat' with 'dog' (1), 'dog' with 'owl' (1).",
        "Also found: 2 conflicting duplicates; 1 leak (1 of 9 in test); 1 outlier; 1 low-quality image (1 dark); "
        "1 near-duplicate.",
    ]
    assert "`decisions: decisions.csv`" in lines[-3]
    shutil.rmtree(paths.prepared)
    assert summarize_study(paths, curricula=False) == lines
    record_study_source(paths, "photos")
    assert "`--decisions decisions.csv`" in summarize_study(paths, curricula=False)[-3]


def test_dropped_images_count_as_decided_and_not_as_unchecked(issue_study, copy_study):
    paths = copy_study(issue_study)
    update_table(paths.scores, decision=build_column({31: "drop", 11: "drop", 32: "keep"}))
    write_probabilities(paths, np.where(np.arange(60)[:, None] == 31, np.nan, np.eye(3)[np.arange(60) // 20]))
    lines = summarize_study(paths, curricula=False)
    assert lines[:2] == ["Scored 58 images in 3 classes.", "Decided so far: 1 kept, 2 dropped."]
    assert "Found no outliers, no low-quality images, no near-duplicates." in lines
    assert f"deepcurl export {paths.directory} DEST" in lines[-3]


def test_unscored_examples_are_reported_as_unchecked(minimal_study, copy_study):
    paths = copy_study(minimal_study)
    write_probabilities(paths, np.where(np.arange(20)[:, None] < 16, np.nan, np.eye(2)[np.arange(20) % 2]))
    write_table(
        paths.scores,
        pd.read_parquet(paths.scores).assign(label_issue=False),
        {**read_metadata(paths.scores), "too_small": [], "wrong_labels": {"estimate": 0, "low": 0, "high": 2}},
    )
    lines = summarize_study(paths, curricula=False)
    assert lines[0].startswith("Scored only 4 of 20 images: 16 have no difficulty")
    assert "Flagged labels: 0 of the 4 that could be checked (0.0%)." in lines
    assert "Only 4 of the 20 labels could be checked" in get_page_text(paths)


def test_a_class_that_is_too_small_is_named(minimal_study, copy_study):
    paths = copy_study(minimal_study)
    write_table(paths.scores, pd.read_parquet(paths.scores), {**read_metadata(paths.scores), "too_small": [7]})
    assert "Classes too small to check: '7'." in summarize_study(paths, curricula=False)
    assert "1 class is too small to check: 7." in get_page_text(paths)


def test_the_summary_gives_both_contrasts_of_a_curriculum(full_study, copy_study):
    paths = copy_study(full_study)
    update_table(paths.verdict, verdict=["better", NO_DIFFERENCE], gain=[0.05, 0.01], low=[0.02, -0.01], high=0.08)
    (line,) = [line for line in summarize_study(paths, curricula=True) if line.startswith("Curriculum")]
    assert line.endswith(
        f"against i.i.d.: better (+5.0 points, +2.0 to +8.0); against the random order: {NO_DIFFERENCE} "
        "(+1.0 points, -1.0 to +8.0)."
    )


@pytest.mark.parametrize(
    ("flagged_rows", "estimate", "expected"),
    [
        ([5, 25, 45, 6], 9.4, "3 of the 4 flags to be wrong labels. The unflagged labels account for about 6 more."),
        ([5, 25, 45], 2.9, "3 of the 3 flags to be wrong labels. The unflagged labels account for hardly any."),
        ([45], 4.0, "the one flag has a probability of 80%. The unflagged labels account for about 3 more."),
        ([], 0.4, "No single probability is high enough for a flag."),
    ],
)
def test_overview_divides_the_estimate_between_flags_and_other_labels(
    issue_study, copy_study, flagged_rows, estimate, expected
):
    paths = copy_study(issue_study)
    metadata = {"wrong_labels": {"estimate": estimate, "low": 0, "high": 12}}
    update_table(paths.scores, metadata, label_issue=np.isin(np.arange(60), flagged_rows))
    assert expected in get_page_text(paths)


def test_flags_are_not_explained_without_an_estimate(issue_study, copy_study):
    paths = copy_study(issue_study)
    update_table(paths.scores, {"wrong_labels": {"estimate": None, "low": 0, "high": 60}}, label_issue=False)
    assert "The estimate is the sum" not in get_page_text(paths)


def test_a_negative_verdict_is_stated_with_its_gain_in_the_overview_and_above_the_table(full_study, copy_study):
    paths = copy_study(full_study)
    update_table(paths.verdict, verdict=NO_DIFFERENCE, gain=[-0.01, 0.2], low=-0.03, high=0.01)
    text = get_page_text(paths)
    assert text.count("No curriculum was shown to beat shuffled training.") == 2
    assert text.count("changed the test accuracy by −1.0 points (95% interval −3.0 to +1.0).") == 2


def test_agreement_sentence_skips_a_pair_that_agrees_by_construction(minimal_study, copy_study):
    paths = copy_study(minimal_study)
    pairs = pd.read_parquet(paths.correlations)
    values = {("confidence", "loss"): 0.98, ("margin", "aum"): 0.8, ("c_score", "el2n"): -0.2}
    update_table(
        paths.correlations, spearman=[values.get(pair, 0.5) for pair in zip(pairs.score_a, pairs.score_b, strict=True)]
    )
    assert (
        "margin and aum agree most on which images are hard (rank correlation 0.80), "
        "and c_score and el2n agree least (−0.20)."
    ) in get_page_text(paths)
    update_table(paths.correlations, spearman=None)
    assert "No two scores can be compared" in get_page_text(paths)
