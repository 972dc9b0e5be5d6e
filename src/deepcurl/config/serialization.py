"""Convert settings to JSON and back, and to the values that cache keys hash. Standard library only."""

from dataclasses import is_dataclass
from typing import Any, get_args, get_origin, get_type_hints

from deepcurl.config.schema import Settings

BASELINE: dict[str, Any] = {
    "model": "resnet18", "width": 64, "size": None, "pretrained": True, "frozen": False, "head": "linear",
    "precision": "auto", "optimizer": "sgd", "recipe": "one_cycle", "lr": 0.4, "momentum": 0.9, "weight_decay": 0.0005,
    "batch_size": 128, "augment": "auto", "loss": "cross_entropy", "focal_gamma": 2.0, "smoothing": 0.05,
    "cosface": 0.0, "arcface": 0.0, "compile": None, "epochs": 100, "chance_forgetting": False, "pool": 4,
    "input_margin": False, "flipped_view": False, "k": 30, "exact_up_to": 60000, "class_vectors": "mean",
    "knn_engine": "auto",
    "human_class_vectors": False, "members": 10, "holdout": [0.2], "calibration": "nll", "threads": None,
    "schedule": "paced", "order": "easy_first", "pacing": "linear", "a": 0.8, "b": 0.2, "shuffle": True,
    "discrete": False, "buckets": 20, "bucket_epochs": None, "stagnation": None, "keep": 0.7, "weighting": "hard",
    "aging": "linear", "final_age": 20.0, "mu": 1.0, "rho": 0.05, "score": "difficulty", "steps": 20000, "seeds": 3,
    "search_seeds": 1, "image_size": None, "limit": None, "label_noise": 0.0, "group_duplicates": True, "seed": 0,
    "test": None, "human": None, "extra_scores": None, "extra_easy": [], "labels_from": None, "label_column": None,
    "code": None, "shares": [], "margin": 0.01, "against": None, "split": None, "allow_new_classes": False,
    "held_out": False, "scores": {}, "high": "hard", "rows": "held_out", "schedule_code": None,
    "annotations": None,
}  # fmt: skip
"""A key includes only the settings that differ from these values, so none of them may ever change. A default that
changes then outdates exactly what depends on it. A new setting is entered with the value that behaves as before."""


def to_json_value(value: Any, omitted_values: dict[str, Any] | None = None) -> Any:
    """Return `value` as dicts, lists and scalars, without the settings that have the value in `omitted_values`."""
    if isinstance(value, Settings) and omitted_values:
        value = {
            name: item
            for name, item in vars(value).items()
            if name not in omitted_values or omitted_values[name] != item
        }
    if is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {key: to_json_value(item, omitted_values) for key, item in value.items()}
    return [to_json_value(item, omitted_values) for item in value] if isinstance(value, list | tuple) else value


def to_cache_key_value(value: Any) -> Any:
    """Return the JSON value that represents the resolved settings in `value` in cache keys."""
    return to_json_value(value, BASELINE)


def from_json_value(annotation: Any, value: Any) -> Any:
    """Invert `to_json_value`, for a value whose type is `annotation`."""
    origin = get_origin(annotation)
    if isinstance(annotation, type) and is_dataclass(annotation):
        field_types = get_type_hints(annotation)
        return annotation(**{name: from_json_value(field_types[name], item) for name, item in value.items()})
    if origin is dict:
        return {key: from_json_value(get_args(annotation)[1], item) for key, item in value.items()}
    if origin in (list, tuple):
        return origin(from_json_value(get_args(annotation)[0], item) for item in value)
    return value
