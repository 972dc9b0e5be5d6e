"""Held-out predictions of an independent classifier on synthetic embeddings."""

from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import PredefinedSplit, cross_val_predict


def simulate_logits(scenario, seed=0):
    """Return cross-validated log-probabilities, the labels, the groups and the true classes."""
    dataset, true_classes = scenario.draw_dataset(seed)
    embeddings, labels, groups = dataset.values()
    model, folds = LinearDiscriminantAnalysis(), PredefinedSplit(groups % 5)
    return (
        cross_val_predict(model, embeddings, labels, cv=folds, method="predict_log_proba"),
        labels,
        groups,
        true_classes,
    )
