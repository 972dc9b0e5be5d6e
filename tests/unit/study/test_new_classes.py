"""Logits of rows that were relabeled as a new class."""

from types import SimpleNamespace

import numpy as np

from deepcurl.study.new_classes import mask_unlearned_relabels


def test_only_relabels_to_a_class_that_is_too_small_are_masked():
    reviewed = SimpleNamespace(data=SimpleNamespace(labels=np.array([2, 1, 2])), original_labels=np.array([0, 0, 2]))
    logits = mask_unlearned_relabels(np.zeros((3, 3)), reviewed, np.array([False, False, True]))
    assert np.isnan(logits).all(1).tolist() == [True, False, False]
