import numpy as np
from scipy.special import log_softmax
from sklearn.metrics import f1_score

from deepcurl.issues.label_errors import estimate_label_errors
from deepcurl.issues.rescoring import blend_logits, get_rescoring_budget, select_rescoring_rows

RNG = np.random.default_rng(0)
TRUE_CLASSES = np.arange(2000) % 4
LABELS = np.where(RNG.random(2000) < 0.05, (TRUE_CLASSES + 1) % 4, TRUE_CLASSES)
LOGITS = log_softmax(2 * (2.8 * np.eye(4)[TRUE_CLASSES] + RNG.normal(size=(2000, 4))), 1).astype(np.float32)
STRONG_EMBEDDINGS = 6 * np.eye(4, 16)[TRUE_CLASSES] + RNG.normal(size=(2000, 16))
NONE_REVIEWED = np.zeros(2000, bool)


def test_budget_is_a_clipped_fraction_of_the_examples():
    assert get_rescoring_budget(10_000, 10) == (1200, 400)
    assert get_rescoring_budget(100_000, 10) == (12_000, 400)
    assert get_rescoring_budget(60, 3) == (30, 24)


def test_candidates_are_unreviewed_and_share_no_group_with_reference_rows():
    groups, is_reviewed = np.arange(2000) // 2, np.arange(2000) < 100
    candidates, references = select_rescoring_rows(LOGITS, LABELS, groups, is_reviewed)
    assert len(candidates) == 240 and candidates.min() >= 100 and np.bincount(LABELS[references]).tolist() == [20] * 4
    assert (
        not set(groups[candidates]) & set(groups[references])
        and (LOGITS[references].argmax(1) == LABELS[references]).all()
    )


def test_stronger_model_raises_f1_and_changes_only_the_candidates():
    candidates, references = select_rescoring_rows(LOGITS, LABELS, np.arange(2000), NONE_REVIEWED)
    rows = np.union1d(candidates, references)
    blended = blend_logits(LOGITS, LABELS, rows, np.isin(rows, candidates), STRONG_EMBEDDINGS[rows])
    assert np.flatnonzero((blended != LOGITS).any(1)).tolist() == candidates.tolist()
    original_f1, blended_f1 = (
        f1_score(LABELS != TRUE_CLASSES, estimate_label_errors(logits, LABELS).flagged) for logits in (LOGITS, blended)
    )
    assert blended_f1 > max(0.9, original_f1 + 0.05)


def test_candidate_without_reference_rows_of_its_class_is_unchanged():
    rows = np.arange(200)
    is_candidate = (LABELS[rows] == 3) | (rows < 20)
    blended = blend_logits(LOGITS, LABELS, rows, is_candidate, STRONG_EMBEDDINGS[rows])
    np.testing.assert_array_equal(blended[LABELS == 3], LOGITS[LABELS == 3])
    assert (blended != LOGITS).any()
