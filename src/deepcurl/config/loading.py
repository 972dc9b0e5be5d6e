"""Turn the content of a config file into settings: check keys, types and ranges, apply defaults, and expand grids.

What depends on the registries of models, scores and schedules is checked in `pipeline.validation`.
"""

import itertools
import math
import re
from collections.abc import Callable
from dataclasses import fields
from typing import Any

from deepcurl.config.parsing import parse_mapping, parse_settings, validate_keys
from deepcurl.config.schema import (
    COVERAGE,
    EMBEDDINGS,
    FROZEN_POOL,
    PROBABILITIES,
    TIMM,
    Config,
    Curriculum,
    CustomScore,
    Ensemble,
    Recipe,
    Repeats,
    Student,
    Study,
)
from deepcurl.config.yaml_files import validate_value_nesting
from deepcurl.errors import DeepCurlError, build_unknown_name_error, prefix_errors

NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.-]*"
MAX_CELL_COUNT = 10_000
INHERITED_RECIPE_KEYS = ("augment", "recipe")
INHERITED_MODEL_KEYS = ("model", "width", "size", "code", "pretrained", "frozen")
"""A student takes these from the study's first ensemble, unless it names a `model`."""

FINE_TUNING_DEFAULTS = {"optimizer": "adamw"}
ADAMW_DEFAULTS = {"lr": 1e-3}
THESIS_DEFAULTS = {"lr": 0.1}
HEAD_DEFAULTS = {"lr": 1.0, "weight_decay": 1.6e-3, "batch_size": 256}
FROZEN_ENSEMBLE_DEFAULTS = {"epochs": 15, "pool": FROZEN_POOL, "exact_up_to": 20_000}

ArrayLister = Callable[[str], list[str]]


def load_config(raw_config: object, list_arrays: ArrayLister) -> Config:
    """Return the settings in `raw_config`. Raise DeepCurlError, naming the key, if one is invalid.

    `list_arrays` takes a study's `data`, and returns the names of the arrays that it holds instead of images.
    """
    validate_value_nesting(raw_config, "the config")
    values = parse_mapping(raw_config, "the config")
    validate_keys(values, [Config], "the config")
    studies = {
        name: _load_study(entry, list_arrays, f"studies.{name}")
        for name, entry in _parse_named_entries(values.get("studies"), "studies").items()
    }
    if isinstance(values.get("run"), str):
        values["run"] = [values["run"]]
    config = parse_settings(Config, {**values, "studies": studies}, "config")
    if re.search("[{}]|<[a-z][a-z0-9_]*>", config.results):
        raise DeepCurlError(f"results: Snakemake would read the braces or brackets of {config.results!r} as a pattern")
    with prefix_errors("run"):
        for name in config.run:
            if name not in studies:
                raise build_unknown_name_error("study", name, studies)
    return config


def _parse_named_entries(entries: object, location: str, is_required: bool = True) -> dict[str, dict[str, Any]]:
    """Null entries are omitted, since a second config file has no other way to remove one."""
    named = {str(name): entry for name, entry in parse_mapping(entries or {}, location).items() if entry is not None}
    for name in named:
        if not re.fullmatch(NAME_PATTERN, name):
            raise DeepCurlError(f"{location}: the name {name!r} may contain only letters, digits, '_', '-' and '.'")
    if is_required and not named:
        raise DeepCurlError(f"{location}: at least one is needed")
    return {name: parse_mapping(entry, f"{location}.{name}") for name, entry in named.items()}


def _load_study(values: dict[str, Any], list_arrays: ArrayLister, location: str) -> Study:
    validate_keys(values, [Study], location)
    array_names = list_arrays(str(values.get("data")))
    ensemble_entries = values.get("ensembles") or {name: {"model": name} for name in array_names}
    default_model = {"model": array_names[0]} if array_names else {}
    ensembles = {
        name: _load_ensemble(default_model | entry, f"{location}.ensembles.{name}")
        for name, entry in _parse_named_entries(ensemble_entries, f"{location}.ensembles").items()
    }
    first_ensemble = next(iter(ensembles.values()))
    curriculum_entries = _parse_named_entries(values.get("curricula"), f"{location}.curricula", is_required=False)
    curricula = {
        name: _load_curriculum(entry, first_ensemble, f"{location}.curricula.{name}")
        for name, entry in curriculum_entries.items()
    }
    return parse_settings(Study, {**values, "ensembles": ensembles, "curricula": curricula}, location)


def load_recipe[Settings: Recipe](settings_class: type[Settings], values: dict[str, Any], location: str) -> Settings:
    """Apply the defaults that depend on the model and the optimizer."""
    if values.get("model") in (EMBEDDINGS, PROBABILITIES):
        values = values | {"frozen": True}
    defaults: dict[str, Any] = {}
    if parse_settings(Recipe, {"frozen": values.get("frozen", False)}, location).frozen:
        defaults |= HEAD_DEFAULTS | (FROZEN_ENSEMBLE_DEFAULTS if settings_class is Ensemble else {})
    else:
        defaults |= FINE_TUNING_DEFAULTS if str(values.get("model")).startswith(TIMM) else {}
        defaults |= THESIS_DEFAULTS if values.get("recipe") == "thesis" else {}
    if (defaults | values).get("optimizer") == "adamw":
        defaults |= ADAMW_DEFAULTS
    recipe = parse_settings(settings_class, defaults | values, location)
    if (recipe.cosface or recipe.arcface) and recipe.head != "cosine":
        raise DeepCurlError(f"{location}: cosface and arcface need `head: cosine`")
    return recipe


def _load_ensemble(values: dict[str, Any], location: str) -> Ensemble:
    if "holdout" in values:
        values["holdout"] = _to_list(values["holdout"])
    values["scores"] = _parse_custom_scores(values.get("scores"), f"{location}.scores")
    ensemble = load_recipe(Ensemble, values, location)
    if ensemble.model == PROBABILITIES:  # one member that held every example out, uncalibrated by default
        calibration = ensemble.calibration if values.get("calibration") in ("nll", "brier") else "none"
        return Ensemble(
            model=PROBABILITIES, frozen=True, members=1, holdout=[1.0], calibration=calibration, scores=ensemble.scores
        )
    holdouts = ensemble.holdout
    with prefix_errors(location):
        if not holdouts or len(set(holdouts)) < len(holdouts) or not all(0 < holdout < 1 for holdout in holdouts):
            raise DeepCurlError(f"holdout must be one or more different fractions between 0 and 1, not {holdouts}")
        if ensemble.class_vectors == "momentum" and ensemble.head != "cosine":
            raise DeepCurlError("`class_vectors: momentum` needs `head: cosine`")
        if ensemble.input_margin and ensemble.frozen:
            raise DeepCurlError("input_margin would run a frozen backbone once for each member: use `frozen: false`")
        if ensemble.flipped_view and (ensemble.is_precomputed or not ensemble.frozen):
            raise DeepCurlError("flipped_view needs images and `frozen: true`")
    return ensemble


def _parse_custom_scores(entries: object, location: str) -> dict[str, CustomScore]:
    """Parse a mapping by column name, or a list of functions that name their columns. A null entry is omitted."""
    if isinstance(entries, str | list):
        functions: dict[str, str] = {}
        for function in _to_list(entries):
            if not isinstance(function, str):
                raise DeepCurlError(f"{location}: expected a function name in the list, not {function!r}")
            if (name := function.rpartition(":")[2]) in functions:
                raise DeepCurlError(f"{location}: two functions are named {name!r}: use a mapping of column names")
            functions[name] = function
        entries = functions
    return {
        str(name): parse_settings(
            CustomScore, entry if isinstance(entry, dict) else {"function": entry}, f"{location}.{name}"
        )
        for name, entry in parse_mapping(entries or {}, location).items()
        if entry is not None
    }


def _load_curriculum(values: dict[str, Any], first_ensemble: Ensemble, location: str) -> Curriculum:
    """Expand the lists in `values` into a grid with one student for each cell."""
    validate_keys(values, [Student, Repeats], location)
    values["shares"] = _to_list(values.get("shares", []))
    repeat_values = {field.name: values.pop(field.name) for field in fields(Repeats) if field.name in values}
    repeats = parse_settings(Repeats, repeat_values, location)
    if repeats.shares:
        values = _add_subset_axis(values, repeats.shares, location)
    inherited_keys = INHERITED_RECIPE_KEYS if "model" in values else INHERITED_RECIPE_KEYS + INHERITED_MODEL_KEYS
    inherited = {key: getattr(first_ensemble, key) for key in inherited_keys}
    axes = {key: _to_list(value) for key, value in values.items()}
    if empty_keys := [key for key, axis in axes.items() if not axis]:
        raise DeepCurlError(f"{location}.{empty_keys[0]}: an empty list leaves nothing to run")
    if (cell_count := math.prod(map(len, axes.values()))) > MAX_CELL_COUNT:
        raise DeepCurlError(f"{location}: the grid has {cell_count:,} cells, and the limit is {MAX_CELL_COUNT:,}")
    cells = [
        load_recipe(Student, inherited | dict(zip(axes, combination, strict=True)), location)
        for combination in itertools.product(*axes.values())
    ]
    return Curriculum(cells=cells, **vars(repeats))


def _add_subset_axis(values: dict[str, Any], fractions: list[float], location: str) -> dict[str, Any]:
    """Return `values` with the `prune` schedule at each of `fractions`."""
    if not all(0 < fraction <= 1 for fraction in fractions):
        raise DeepCurlError(f"{location}.shares: each must be above 0 and at most 1, not {fractions}")
    if "keep" in values or values.get("schedule", "prune") not in ("prune", ["prune"]):
        raise DeepCurlError(f"{location}: `shares` replaces `schedule` and `keep`: omit those")
    return {"score": COVERAGE} | values | {"schedule": "prune", "keep": sorted(set(fractions))}


def _to_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
