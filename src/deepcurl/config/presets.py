"""The presets of `deepcurl score`, and how its options modify them."""

from collections.abc import Sequence
from typing import Any

from deepcurl.errors import DeepCurlError, build_unknown_name_error

_FROZEN_ENSEMBLE = {"frozen": True, "members": 10}
_SCRATCH_ENSEMBLE = {"model": "resnet18", "width": 16, "members": 5, "epochs": 20}
_QUICK_ENSEMBLES = {
    "dino": {"model": "timm/vit_small_patch14_dinov2.lvd142m", "size": 112, **_FROZEN_ENSEMBLE},
    "efficientnet": {"model": "timm/tf_efficientnetv2_b0.in1k", "size": 160, **_FROZEN_ENSEMBLE},
}
SECOND_OPINION = "timm/vit_large_patch14_dinov2.lvd142m"

ENSEMBLES: dict[str, dict[str, dict[str, Any]]] = {
    "quick": _QUICK_ENSEMBLES,
    "careful": _QUICK_ENSEMBLES,
    "scratch": {"resnet18": _SCRATCH_ENSEMBLE},
    "thesis": {"resnet18": {"model": "resnet18", "width": 64, "members": 64, "epochs": 100, "recipe": "thesis"}},
}
_SMALL_STUDENT = {"model": "resnet18", "width": 8, "steps": 1000}
_HEAD_STUDENT = {"steps": 500}
STUDENTS: dict[str, dict[str, Any]] = {
    "quick": _SMALL_STUDENT,
    "careful": _SMALL_STUDENT,
    "scratch": _SMALL_STUDENT,
    "thesis": {"steps": 20_000, "recipe": "thesis"},
}
CURRICULUM = {"score": "difficulty", "schedule": "paced", "a": 0.8, "b": 0.4}


def build_study_settings(
    preset: str,
    options: dict[str, Any],
    model: str | None,
    overrides: dict[str, int | None],
    array_names: Sequence[str] = (),
    has_images: bool = False,
) -> dict[str, Any]:
    """Return a study's entry in a config. Values that are None are omitted.

    `options` are study-level keys such as `data`. `model` replaces the preset's models, and `overrides` apply to every
    ensemble. `array_names` are the embeddings or probabilities that come with the data, and `has_images` is whether
    images do too.
    """
    if preset not in ENSEMBLES:
        raise build_unknown_name_error("preset", preset, ENSEMBLES)
    if array_names and preset != "quick" and not (preset == "careful" and has_images):
        raise DeepCurlError(f"the preset {preset!r} runs networks on images: omit it to score {array_names[0]}")
    ensembles = {} if array_names else ENSEMBLES[preset]
    if model:
        template = next(iter(ENSEMBLES[preset].values()))
        if ENSEMBLES[preset] is _QUICK_ENSEMBLES:
            template = _FROZEN_ENSEMBLE if model.startswith("timm/") else _SCRATCH_ENSEMBLE
        name = model.removeprefix("timm/").rpartition(":")[2].partition(".")[0].lstrip("_")
        ensembles = {name or "model": {**template, "model": model}}
    ensembles = ensembles | {name: {"model": name} for name in array_names}
    overrides = {name: value for name, value in overrides.items() if value is not None}
    is_pretrained = any(ensemble["model"].startswith("timm/") for ensemble in ensembles.values())
    if "width" in overrides and (array_names or is_pretrained):
        raise DeepCurlError("a pretrained model has its own width: use the scratch preset, or name another model")
    settings = {name: value for name, value in options.items() if value is not None}
    settings["ensembles"] = {name: {**ensemble, **overrides} for name, ensemble in ensembles.items()}
    if preset == "careful":
        settings["second_opinion"] = SECOND_OPINION
    if "test" in settings:
        student = _HEAD_STUDENT if array_names and not has_images else STUDENTS[preset]
        settings["curricula"] = {"paced": {**CURRICULUM, **student}}
    return settings
