"""Count the errors of a detector against the ground truth of `injection.write_set`."""

from collections import Counter
from collections.abc import Iterable
from itertools import combinations

import pandas as pd

Detections = dict[str, list]
"""By detector: the pairs of ids for `duplicates`, and the flagged ids for `low_quality` and `outliers`."""
DETECTORS = ("duplicates", "low_quality", "outliers")


def list_pairs(groups: Iterable[Iterable[str]]) -> list[tuple[str, str]]:
    """Return each unordered pair of ids within `groups` once."""
    return sorted({pair for group in groups for pair in combinations(sorted(group), 2)})


def count_pair_errors(truth: pd.DataFrame, pairs: list, has_repeated_shots: bool) -> Counter[str]:
    """Count `found`, `missed`, `false` and `ignored` pairs.

    Two low-quality images are ignored, since blank ones are identical. With `has_repeated_shots`, so are two unmodified
    images or their duplicates.
    """
    true_pairs, detected_pairs = set(list_pairs(truth.groupby("content_row").groups.values())), set(list_pairs(pairs))
    roles = truth.role.replace("duplicate", "unmodified").to_dict()
    ignored_roles = {"low_quality", "unmodified"} if has_repeated_shots else {"low_quality"}
    other_pairs = detected_pairs - true_pairs
    ignored_count = sum(
        roles[first] == roles[second] and roles[first] in ignored_roles for first, second in other_pairs
    )
    return Counter(
        found=len(true_pairs & detected_pairs),
        missed=len(true_pairs - detected_pairs),
        false=len(other_pairs) - ignored_count,
        ignored=ignored_count,
    )


def count_flag_errors(truth: pd.DataFrame, flagged_ids: list[str], role: str) -> Counter[str]:
    """Count the images of `role` that are `found` and `missed`, the `negative` images, and their `false` flags.

    For outliers, low-quality images are ignored: a blank image is unlike the others, too.
    """
    is_flagged, is_positive = truth.index.isin(flagged_ids), (truth.role == role).to_numpy()
    is_negative = ~is_positive & (truth.role != "low_quality").to_numpy()
    masks = {
        "found": is_positive & is_flagged,
        "missed": is_positive & ~is_flagged,
        "false": is_negative & is_flagged,
        "negative": is_negative,
    }
    return Counter({name: int(mask.sum()) for name, mask in masks.items()})


def count_errors(truth: pd.DataFrame, detector: str, detected: list, has_repeated_shots: bool) -> Counter[str]:
    if detector == "duplicates":
        return count_pair_errors(truth, detected, has_repeated_shots)
    return count_flag_errors(truth, detected, "outlier" if detector == "outliers" else "low_quality")


def format_counts(counts: Counter[str]) -> str:
    found, false, positive_count = counts["found"], counts["false"], counts["found"] + counts["missed"]
    parts = [
        f"recall {found / max(positive_count, 1):.3f} ({found} of {positive_count})",
        f"precision {found / (found + false):.3f}" if found + false else "no flags",
        f"{false} false" + (f" ({false / counts['negative']:.2%})" if counts["negative"] else ""),
    ]
    return ", ".join(parts + [f"{counts['ignored']} ignored"] * bool(counts["ignored"]))


def format_comparison(counts_by_tool: dict[str, Counter[str]]) -> str:
    """Compare DeepCurl's errors, which are misses and false flags together, with those of the best peer."""
    errors = {tool: counts["missed"] + counts["false"] for tool, counts in counts_by_tool.items()}
    own_errors = errors.pop("DeepCurl")
    if not errors:
        return f"{own_errors} errors"
    best_peer = min(errors, key=errors.__getitem__)
    ratio = f", a ratio of {own_errors / errors[best_peer]:.2f}" if errors[best_peer] else ""
    return f"{own_errors} errors against {errors[best_peer]} of {best_peer}{ratio}"
