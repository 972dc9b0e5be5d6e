"""The score, rank, reliability and diagnostics tables of small trained studies."""

import numpy as np
import pandas as pd
import pytest
from helpers.errors import get_error_message
from helpers.studies import FROZEN, MLP, PAIR, SmallStudy
from helpers.synthetic_data import generate_images, write_npz_dataset
from scipy import stats
from sklearn.metrics import f1_score, roc_auc_score

from deepcurl.data.splits import Split
from deepcurl.scores import registry
from deepcurl.utils import metrics
from deepcurl.utils.parquet import read_arrays, read_metadata, write_table

HELD_OUT_SCORES = [name for name, score in registry.MEMBER_SCORES.items() if score.rows == "held_out"]


def read_member_artifact(study, member, artifact="logits"):
    return read_arrays(getattr(study.paths.get_ensemble("a").get_member(member), artifact))


def stack_held_out_values(study, members, compute_values):
    """Return `compute_values(logits, labels)` as (members, examples), with NaN in each member's training rows."""
    labels = read_arrays(study.paths.data.examples)["label"]
    values = np.full((len(members), len(labels)), np.nan)
    for row, member in zip(values, members, strict=True):
        held_out = read_member_artifact(study, member)
        row[held_out["row"]] = compute_values(held_out["logits"], labels[held_out["row"]])
    return values


def is_prediction_correct(logits, labels):
    return logits.argmax(1) == labels


@pytest.fixture(scope="module")
def noisy_study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("noisy")
    ensemble = {**MLP, **PAIR, "members": 8, "holdout": [0.5, 0.75], "calibration": "none"}
    data = write_npz_dataset(directory / "data.npz", np.arange(120) % 3)
    return SmallStudy(directory, data=data, label_noise=0.2, ensembles={"a": ensemble}).run_members().run_scoring()


def test_the_c_score_averages_within_each_holdout_and_then_across_them(noisy_study):
    accuracies = [
        np.nanmean(stack_held_out_values(noisy_study, members, is_prediction_correct), 0)
        for members in ([0, 2, 4, 6], [1, 3, 5, 7])
    ]
    np.testing.assert_allclose(noisy_study.read_table("scores")["c_score"], np.mean(accuracies, 0), atol=1e-6)


def test_other_scores_standard_errors_and_reliability_use_the_first_holdout(noisy_study):
    def compute_loss(logits, labels):
        return np.log(np.exp(logits.astype(float)).sum(1)) - logits[np.arange(len(labels)), labels]

    losses = stack_held_out_values(noisy_study, [0, 2, 4, 6], compute_loss)
    scores = noisy_study.read_table("scores")
    np.testing.assert_allclose(scores["loss"], np.nanmean(losses, 0), atol=1e-5)
    np.testing.assert_allclose(scores["loss_se"], stats.sem(losses, nan_policy="omit"), atol=1e-5)
    split_half = stats.spearmanr(np.nanmean(losses[:2], 0), np.nanmean(losses[2:], 0)).statistic
    row = noisy_study.read_table("reliability").set_index("score").loc["loss"]
    assert [row["count"], row.split_half, row.reliability] == pytest.approx(
        [4, split_half, 2 * split_half / (1 + split_half)]
    )


def test_scores_are_oriented_so_that_flipped_labels_are_hard(noisy_study):
    scores, detection = noisy_study.read_table("scores"), noisy_study.read_table("detection").set_index("score")
    is_flipped = scores.label != scores.clean_label
    assert detection.auc["margin"] == pytest.approx(roc_auc_score(is_flipped, -scores.margin))
    assert detection.f1["label_issue"] == pytest.approx(f1_score(is_flipped, scores.label_issue))
    weak_detectors = ["prediction_depth_val", "prediction_depth_train", "variability", "el2n", "label_issue"]
    assert (detection.auc.drop(weak_detectors) > 0.8).all()


def test_ranks_start_at_the_easiest_and_break_ties_at_random(noisy_study):
    scores, ranks = noisy_study.read_table("scores"), noisy_study.read_table("ranks")
    assert sorted(ranks.margin) == list(range(120))
    assert scores.margin[np.argsort(ranks.margin)].is_monotonic_decreasing
    assert scores.loss[np.argsort(ranks.loss)].is_monotonic_increasing
    depths = scores.prediction_depth_train + scores.prediction_depth_val
    assert depths[np.argsort(ranks.depth_2d)].is_monotonic_increasing
    assert not ranks.c_score[scores.c_score == 1].is_monotonic_increasing


def test_the_layer_profile_is_the_held_out_accuracy_of_each_probe(noisy_study):
    labels = read_arrays(noisy_study.paths.data.examples)["label"]
    is_correct = [
        (read_member_artifact(noisy_study, member, "neighbours")["prediction"] == labels[:, None])[
            read_member_artifact(noisy_study, member)["row"]
        ]
        for member in (0, 2, 4, 6)
    ]
    profile = noisy_study.read_table("layers").query("group == 'all'")
    assert profile.layer.tolist() == ["input", "dense1", "dense2", "dense3", "softmax"]
    np.testing.assert_allclose(profile.accuracy, np.concatenate(is_correct).mean(0))


@pytest.mark.parametrize("model", [MLP, FROZEN], ids=["trained", "frozen"])
def test_no_held_out_observation_depends_on_held_out_labels(tmp_path, model):
    """Held-out labels change while the splits stay fixed. An output that trained or voted on them would change."""
    study = SmallStudy(tmp_path, ensembles={"a": {**model, **PAIR}}).run_members()
    held_out = read_member_artifact(study, 0)["row"]
    before = [
        read_member_artifact(study, member, artifact)
        for member in (0, 1)
        for artifact in ("logits", "cosines", "neighbours")
    ]

    other_study = SmallStudy(tmp_path / "other", ensembles={"a": {**model, **PAIR}}).run_validation()
    rows = read_arrays(other_study.paths.data.examples)
    labels = rows["label"]
    changed_rows = held_out[metrics.split_two_folds(len(held_out))[0]]  # the other fold determines their temperature
    changed_labels = np.where(np.isin(np.arange(60), changed_rows), (labels + 1) % 3, labels)
    write_table(other_study.paths.data.examples, {**rows, "label": changed_labels})
    with pytest.MonkeyPatch.context() as patch:
        original = Split.get_held_out_mask
        patch.setattr(Split, "get_held_out_mask", lambda split, _, groups: original(split, labels, groups))
        other_study.run_members()
    after = [
        read_member_artifact(other_study, member, artifact)
        for member in (0, 1)
        for artifact in ("logits", "cosines", "neighbours")
    ]
    assert (before[0]["logits"] == after[0]["logits"]).all()
    assert (before[1]["cosines"] == after[1]["cosines"]).all()
    assert (before[2]["prediction"][changed_rows] == after[2]["prediction"][changed_rows]).all()
    assert (before[2]["label_share"][changed_rows] != after[2]["label_share"][changed_rows]).any()
    assert (before[3]["logits"] != after[3]["logits"]).any()  # the member that does train on them


def rewrite_logits(study, member, transform, **metadata):
    path = study.paths.get_ensemble("a").get_member(member).logits
    columns = read_arrays(path)
    write_table(path, {**columns, "logits": transform(columns["logits"])}, {**read_metadata(path), **metadata})


@pytest.mark.parametrize(
    ("status", "fill_value", "metadata"),
    [("diverged", np.nan, {"diverged": True}), ("collapsed", 0, {"accuracy": 1 / 3})],
)
def test_failed_member_is_reported_and_excluded_from_the_scores(tmp_path, status, fill_value, metadata):
    data = write_npz_dataset(tmp_path / "data.npz", np.arange(120) % 3)
    study = SmallStudy(tmp_path, data=data, ensembles={"a": {**MLP, **PAIR}}).run_members()
    rewrite_logits(study, 0, lambda logits: np.full_like(logits, fill_value), **metadata)
    scores = study.run_scoring().read_table("scores")
    assert read_metadata(study.paths.scores)["left_out"] == [f"a member 0 {status}"]
    assert study.read_table("members").status.tolist() == [status, "ok"]
    # The missing values show which rows each score uses: member 1 trained on the rows that member 0 held out.
    trained_on = scores.id.isin(read_member_artifact(study, 0)["row"])
    for name in registry.get_member_scores(study.jobs.settings.ensembles["a"]):
        assert (scores[name].isna() == (trained_on if name in HELD_OUT_SCORES else ~trained_on)).all(), name
    assert scores[trained_on][["difficulty", "suggested_label"]].isna().all(axis=None)
    assert scores.label_issue.dtype == bool and not scores.label_issue[trained_on].any()
    assert study.read_table("ranks").margin[trained_on].min() == 60
    study.run_job("correlations")
    assert study.list_nan_columns() == []


@pytest.mark.parametrize("model", [MLP, {**MLP, "head": "cosine", "class_vectors": "momentum"}, FROZEN])
def test_fully_diverged_ensemble_raises_an_error_that_names_it(tmp_path, model):
    study = SmallStudy(tmp_path, ensembles={"wild": {**model, **PAIR, "lr": 1e30}}).run_members()
    assert "'wild' diverged" in get_error_message(study.run_scoring)
    assert study.list_nan_columns() == []


@pytest.mark.parametrize("model", [MLP, FROZEN], ids=["trained", "frozen"])
def test_a_class_of_one_image_is_never_predicted_has_no_angular_gap_and_is_not_flagged(tmp_path, model):
    data = write_npz_dataset(tmp_path / "data.npz", np.array([0, 1] * 20 + [2, 2, 3]))
    ensemble = {**model, "members": 5, "calibration": "classwise"}
    study = SmallStudy(tmp_path, data=data, ensembles={"a": ensemble}).run_members().run_scoring()
    scores = study.read_table("scores")
    singleton = scores.iloc[-1]
    assert singleton.c_score == 0 and singleton.margin < 0 and not singleton.label_issue
    assert scores.angular_gap.isna().tolist() == scores.angular_gap_calibrated.isna().tolist() == [False] * 42 + [True]
    assert scores.margin_se.isna().all() and scores.aum_se.notna().all()
    assert study.read_table("reliability").reliability.isna().all()  # one cycle has no halves
    assert study.list_nan_columns() == []


def test_identical_images_are_held_out_together(tmp_path):
    labels = np.arange(30) % 3
    data = write_npz_dataset(
        tmp_path / "data.npz", np.tile(labels, 2), images=np.tile(generate_images(labels), (2, 1, 1, 1))
    )
    study = SmallStudy(tmp_path, data=data, ensembles={"a": {**MLP, **PAIR}}).run_validation()
    study.run_job("train", "a", "0")
    originals, duplicates = np.split(read_member_artifact(study, 0)["row"], 2)
    assert (duplicates == originals + 30).all()


@pytest.fixture(scope="module")
def annotated_study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("annotated")
    labels = np.arange(60)[::-1] % 3
    votes = np.zeros((60, 3), int)
    votes[np.arange(60), labels], votes[np.arange(60), (labels + 1) % 3] = 120 - np.arange(60), np.arange(60)
    votes[0] = 0
    np.save(directory / "votes.npy", votes)
    extra = pd.DataFrame({"id": range(60), "margin": range(60), "extra_margin": range(0, -60, -1), "flat": 1})
    extra.to_csv(directory / "extra.csv", index=False)
    study = SmallStudy(
        directory,
        data=write_npz_dataset(directory / "data.npz", labels),
        label_noise=0.2,
        human=str(directory / "votes.npy"),
        extra_scores=str(directory / "extra.csv"),
        extra_easy=["extra_margin"],
        ensembles={"a": {**MLP, **PAIR, "human_class_vectors": True}, "b": {**MLP, **PAIR}},
    )
    study.run_members().run_scoring().run_job("correlations")
    return study


def test_score_that_uses_the_votes_has_no_correlation_with_human_scores(annotated_study):
    pairs = annotated_study.read_table("correlations").set_index(["score_a", "score_b"]).spearman
    assert np.isnan(pairs["angular_gap_human", "human_share"]) and pairs.notna()["angular_gap", "human_share"]


def test_human_scores_use_the_clean_label_and_are_null_without_votes(annotated_study):
    scores = annotated_study.read_table("scores")
    np.testing.assert_allclose(scores.human_share, [np.nan, *(1 - np.arange(1, 60) / 120)])
    assert scores.angular_gap_human.notna().all() and "b_angular_gap_human" not in scores
    voters = annotated_study.read_table("reliability").set_index("score").loc["human_share"]
    assert (voters.observers, voters["count"]) == ("voters", 120) and 0.7 < voters.split_half < voters.reliability < 1
    confusion = annotated_study.read_table("human_confusion").set_index(["label", "vote"])
    assert len(confusion) == 6 and confusion.votes["2", "0"] == sum(range(0, 60, 3))


def test_extra_scores_keep_their_values_and_directions(annotated_study):
    scores = annotated_study.read_table("scores")
    assert scores.extra_extra_margin.tolist() == (-scores.extra_margin).tolist() == list(range(60))
    pairs = annotated_study.read_table("correlations").set_index(["score_a", "score_b"])
    assert pairs.loc["human_share", "extra_margin"].tolist() == pytest.approx([1, 1, 1, 59])
    assert pairs.spearman["margin", "b_margin"] == pytest.approx(stats.spearmanr(scores.margin, scores.b_margin)[0])


def test_a_constant_score_has_null_correlations(annotated_study):
    constant_pairs = annotated_study.read_table("correlations").query("score_b == 'flat'")
    assert len(constant_pairs) > 30 and constant_pairs[["spearman", "low", "high"]].isna().all(axis=None)
    assert annotated_study.list_nan_columns() == []


def test_ensemble_with_the_same_members_as_another_counts_once(tmp_path):
    first, second = {**MLP, **PAIR}, {**MLP, **PAIR, "width": 3}
    baseline = SmallStudy(tmp_path / "baseline", ensembles={"a": first, "b": second}).run_members().run_scoring()
    repeated = SmallStudy(tmp_path / "repeated", ensembles={"a": first, "repeat": {**first, "k": 3}, "b": second})
    repeated.run_members().run_scoring()
    pd.testing.assert_series_equal(repeated.read_table("scores").difficulty, baseline.read_table("scores").difficulty)
    pd.testing.assert_frame_equal(repeated.read_table("probabilities"), baseline.read_table("probabilities"))


@pytest.mark.parametrize(("names", "order"), [(None, [0, 1, 2]), (["owl", "cat", "dog"], ["owl", "cat", "dog"])])
def test_probability_columns_are_sorted_unless_the_source_defines_the_class_order(tmp_path, names, order):
    labels = (2 - np.arange(60)) % 3
    np.savez(
        tmp_path / "data.npz", images=generate_images(labels), labels=labels, **({"classes": names} if names else {})
    )
    study = SmallStudy(tmp_path, data=str(tmp_path / "data.npz"), ensembles={"a": {**MLP, **PAIR, "epochs": 20}})
    study.run_members().run_scoring()
    assert read_metadata(study.paths.probabilities)["classes"] == order
    assert (read_arrays(study.paths.probabilities)["probabilities"].argmax(1) == labels).mean() > 0.8
