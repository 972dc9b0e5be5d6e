import numpy as np
import pytest
from scipy.special import log_softmax

from deepcurl.issues.new_labels import estimate_new_label_errors
from deepcurl.scores.pooling import Logits

STUDY_LABELS = np.arange(1000) % 4


def simulate_logits(classes, seed):
    return log_softmax(4 * (4 * np.eye(4)[classes] + np.random.default_rng(seed).normal(size=(len(classes), 4))), 1)


def check_labels(true_classes, labels):
    logits = Logits(simulate_logits(STUDY_LABELS, 0), simulate_logits(true_classes, 1))
    return estimate_new_label_errors(logits, STUDY_LABELS, np.arange(1000), labels)


@pytest.mark.parametrize("true_classes", [np.arange(300) % 4, np.zeros(300, int)], ids=["all classes", "one class"])
def test_batch_that_is_noisier_than_the_study_has_its_errors_flagged(true_classes):
    is_flipped = np.arange(300) % 5 == 0
    flagged = check_labels(true_classes, (true_classes + is_flipped * (1 + np.arange(300) % 3)) % 4).flagged
    assert (flagged != is_flipped).sum() <= 5


def test_single_wrong_label_is_flagged_and_an_unlabeled_row_has_no_probability():
    errors = check_labels(np.array([0, 1, 2]), np.array([3, -1, 2]))
    assert errors.flagged.tolist() == [True, False, False]
    assert np.isnan(errors.probability).tolist() == [False, True, False]
