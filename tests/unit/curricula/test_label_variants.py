"""The variants of an evaluation, and the heads that train on them."""

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from deepcurl.config.loading import load_recipe
from deepcurl.config.schema import Student
from deepcurl.curricula.label_variants import build_variants, compare_variants
from deepcurl.curricula.variant_training import train_variant_heads


def test_flags_apply_on_top_of_the_decisions():
    variants = build_variants(
        original_labels=np.array([0, 0, 0, 0]),
        reviewed_labels=np.array([0, 1, 0, 0]),
        is_dropped=np.array([False, False, True, False]),
        is_flagged=np.array([False, False, True, True]),
        suggested_labels=np.array([-1, -1, 2, 2]),
    )
    assert {name: labels.tolist() for name, labels in variants.items()} == {
        "original": [0, 0, 0, 0],
        "reviewed": [0, 1, -1, 0],
        "flags_dropped": [0, 1, -1, -1],
        "flags_relabeled": [0, 1, -1, 2],
    }


def test_identical_variants_share_one_test():
    original, reviewed = np.array([0, 0, 1]), np.array([1, -1, 1])
    variants = {"original": original, "copy": original, "reviewed": reviewed, "flags_dropped": reviewed}
    correctness = {
        name: np.tile(np.arange(50) < count, (3, 1)) * 1.0 for name, count in (("original", 30), ("reviewed", 40))
    }
    _, copy, first, second = compare_variants(variants, correctness, np.arange(50))
    assert [copy[key] for key in ("test_accuracy", "gain", "low", "high")] == [0.6, 0, 0, 0]
    assert first | {"variant": "flags_dropped"} == second
    assert (first["p_holm"], first["example_count"], first["relabeled_count"]) == (first["p"], 2, 1)


def test_each_head_is_the_logistic_regression_of_its_own_variant():
    rng, labels = np.random.default_rng(0), np.arange(90) % 3
    embeddings, test_embeddings = (np.eye(3)[labels] + rng.normal(size=(2, 90, 3))).astype(np.float32)
    variants = np.stack([labels, np.where(np.arange(90) < 40, -1, labels), np.where(np.arange(90) < 50, 0, labels)])
    student = load_recipe(Student, {"model": "embeddings", "steps": 100}, "student")
    (all_logits,) = train_variant_heads(
        embeddings, test_embeddings, variants, 3, student, [0], torch.device("cpu"), lambda fraction: None
    )
    for variant, logits in zip(variants, all_logits, strict=True):
        rows = np.flatnonzero(variant >= 0)
        model = LogisticRegression(alpha=student.weight_decay).fit(embeddings[rows], variant[rows])
        difference = torch.tensor(logits).softmax(1).numpy() - model.predict_proba(test_embeddings)
        assert np.abs(difference).max() < 0.02
