"""Generate noisy labels (N,) from known true classes (N,) or from annotator vote counts (N, C)."""

import numpy as np

SIMILAR_CLASSES = np.array([0, 1, 0, 5, 7, 3, 6, 7, 8, 1])
"""CIFAR-10's asymmetric noise: bird to airplane, cat and dog to each other, deer to horse, truck to automobile."""


def add_uniform_noise(true_classes: np.ndarray, flip_rate: float, rng: np.random.Generator) -> np.ndarray:
    class_count, is_flipped = true_classes.max() + 1, rng.random(len(true_classes)) < flip_rate
    other_classes = (true_classes + rng.integers(1, class_count, len(true_classes))) % class_count
    return np.where(is_flipped, other_classes, true_classes)


def add_asymmetric_noise(true_classes: np.ndarray, flip_rate: float, rng: np.random.Generator) -> np.ndarray:
    """Flip `flip_rate` of the labels of the five classes that `SIMILAR_CLASSES` maps to another class."""
    return np.where(rng.random(len(true_classes)) < flip_rate, SIMILAR_CLASSES[true_classes], true_classes)


def sample_vote(counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rng.multinomial(1, counts / counts.sum(1, keepdims=True)).argmax(1)


def sample_worst_vote(
    true_classes: np.ndarray, counts: np.ndarray, vote_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the first wrong vote among `vote_count` sampled votes, or else the true class."""
    labels = true_classes
    for _ in range(vote_count):
        labels = np.where(labels == true_classes, sample_vote(counts, rng), labels)
    return labels
