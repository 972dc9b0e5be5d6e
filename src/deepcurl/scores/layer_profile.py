"""The accuracy and confidence of the k-NN probes by layer, for each depth group."""

from typing import Any

import numpy as np

from deepcurl.scores.aggregation import EnsembleMembers
from deepcurl.scores.formulas import DEPTH_GROUPS


def compute_layer_profile(members: EnsembleMembers, depth_groups: np.ndarray) -> list[dict[str, Any]]:
    """Return a row for each layer and each non-empty value of `depth_groups` (N,), and for the group `all`.

    `accuracy` and `confidence`, the label's fraction of the k-NN votes, are means over `n` held-out observations.
    """
    layers = members.primary[0].layers
    masks = {"all": np.ones(len(depth_groups), bool), **{group: depth_groups == group for group in DEPTH_GROUPS}}
    totals = {group: np.zeros((3, len(layers))) for group in masks}
    for member in members.load_members(members.primary):
        for group, mask in masks.items():
            rows = member.held_out[mask[member.held_out]]
            is_correct = member.neighbors["prediction"][rows] == members.labels[rows, None]
            totals[group] += [
                np.full(len(layers), len(rows)),
                is_correct.sum(0),
                member.neighbors["label_share"][rows].sum(0),
            ]
    return [
        {
            "group": group,
            "depth": depth,
            "layer": layer,
            "n": int(count),
            "accuracy": correct_count / count,
            "confidence": confidence_sum / count,
        }
        for group, total in totals.items()
        for depth, (layer, count, correct_count, confidence_sum) in enumerate(zip(layers, *total, strict=True))
        if count
    ]
