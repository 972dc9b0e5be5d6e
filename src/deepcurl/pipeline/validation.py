"""Resolve a config, and validate it against the registries of datasets, models, scores and schedules.

This happens once, before any job starts.
"""

import re
from dataclasses import replace
from functools import cache

from deepcurl.config.loading import NAME_PATTERN, load_config
from deepcurl.config.schema import COVERAGE, PROBABILITIES, TIMM, Config, Ensemble, Recipe, Study
from deepcurl.curricula.custom_schedules import resolve_schedule_code
from deepcurl.curricula.design import SUBSET_RULES
from deepcurl.curricula.schedules import get_schedule_spec, validate_schedule_names
from deepcurl.data.sources.built_in import BUILT_IN_DATASETS, IN_MEMORY
from deepcurl.data.sources.discovery import list_precomputed_arrays
from deepcurl.data.splits import get_cycle_length
from deepcurl.errors import DeepCurlError, build_unknown_name_error, prefix_errors
from deepcurl.models.registry import CUSTOM_MODEL_PATTERN, MODELS, hash_model_source
from deepcurl.scores import registry
from deepcurl.scores.custom import resolve_custom_scores


def resolve_config(raw_config: object) -> Config:
    """Return the settings in `raw_config`, the content of a config file, with defaults and the hashes of custom code.

    Raise DeepCurlError, naming the key, if a setting is invalid.
    """
    config = load_config(raw_config, list_precomputed_arrays)
    studies = {name: _resolve_study(study, f"studies.{name}") for name, study in config.studies.items()}
    return replace(config, studies=studies)


def list_model_orders(study: Study) -> list[str]:
    """Return the names that a curriculum can order by without votes or extra scores."""
    prefixes = registry.get_column_prefixes(list(study.ensembles))
    depth_orders = [
        prefixes[name] + registry.DEPTH_ORDER
        for name, ensemble in study.ensembles.items()
        if "layers" in ensemble.artifact_names
    ]
    has_embeddings = any(ensemble.model != PROBABILITIES for ensemble in study.ensembles.values())
    subset_rules = SUBSET_RULES if has_embeddings else [COVERAGE, "ccs"]
    return [*registry.list_model_columns(study.ensembles), *depth_orders, *subset_rules]


def list_curriculum_scores(study: Study) -> list[str]:
    """Return the names that the study's curricula order by."""
    return sorted({student.score for student in study.students if get_schedule_spec(student.schedule).is_ordered})


def _resolve_study(study: Study, location: str) -> Study:
    hash_source = cache(hash_model_source)

    def resolve_model[Settings: Recipe](recipe: Settings) -> Settings:
        validate_model(recipe)
        return replace(recipe, code=hash_source(recipe.model)) if recipe.is_custom and not recipe.code else recipe

    ensembles, curricula = {}, {}
    for name, ensemble in study.ensembles.items():
        with prefix_errors(f"{location}.ensembles.{name}"):
            ensembles[name] = resolve_custom_scores(resolve_model(ensemble))
            _validate_member_count(ensemble)
    for name, curriculum in study.curricula.items():
        with prefix_errors(f"{location}.curricula.{name}"):
            for cell in curriculum.cells:
                validate_schedule_names(cell)
            cells = [resolve_schedule_code(resolve_model(cell)) for cell in curriculum.cells]
            curricula[name] = replace(curriculum, cells=cells)
    study = replace(study, ensembles=ensembles, curricula=curricula)
    with prefix_errors(location):
        _validate_data(study)
        _validate_score_names(study)
    return study


def validate_model(recipe: Recipe) -> None:
    is_external = re.fullmatch(f"{TIMM}{NAME_PATTERN}|{CUSTOM_MODEL_PATTERN}", recipe.model)
    if not (recipe.model in MODELS or recipe.is_precomputed or is_external):
        raise build_unknown_name_error("model", recipe.model, [*MODELS, f"{TIMM}NAME", "package.module:function"])
    if recipe.frozen and recipe.model in MODELS:
        raise DeepCurlError(f"only a timm model or a custom model can be frozen, not {recipe.model}")


def _validate_member_count(ensemble: Ensemble) -> None:
    holdouts = ensemble.holdout
    min_count = max(
        (get_cycle_length(holdout) - 1) * len(holdouts) + index + 1 for index, holdout in enumerate(holdouts)
    )
    if ensemble.members < min_count:
        raise DeepCurlError(f"members must be at least {min_count} to hold every example out, not {ensemble.members}")


def _has_votes(study: Study) -> bool:
    built_in = BUILT_IN_DATASETS.get(study.data)
    return bool(study.human or (built_in and built_in.has_votes))


def _validate_data(study: Study) -> None:
    """Check that the study's data provides what its models and curricula need."""
    array_names = list_precomputed_arrays(study.data)
    if study.second_opinion and not re.fullmatch(f"{TIMM}{NAME_PATTERN}", study.second_opinion):
        raise DeepCurlError(f"second_opinion names a pretrained model as {TIMM}NAME, not {study.second_opinion!r}")
    if study.second_opinion and array_names:
        raise DeepCurlError(f"second_opinion needs images, and {study.data} has none")
    for model in study.models if study.data != IN_MEMORY else []:
        if array_names and model.model not in array_names:
            raise DeepCurlError(f"{study.data} has no images, so a `model` can only be {' or '.join(array_names)}")
        if model.is_precomputed and not array_names:
            raise DeepCurlError(f"`model: {model.model}` needs an .npz of that array and labels, without images")
    if any(student.model == PROBABILITIES for student in study.students):
        raise DeepCurlError("curricula need images or embeddings for their students to train on")
    if study.curricula and not (study.test or study.data in BUILT_IN_DATASETS):
        raise DeepCurlError("curricula need a test set: add `test`")
    if not _has_votes(study) and any(ensemble.human_class_vectors for ensemble in study.ensembles.values()):
        raise DeepCurlError("human_class_vectors needs votes: add `human`")


def _validate_score_names(study: Study) -> None:
    registry.validate_custom_columns(study.ensembles, SUBSET_RULES)
    columns = registry.list_model_columns(study.ensembles)
    if collisions := [column for column in columns if columns.count(column) > 1 or column in registry.HUMAN_SCORES]:
        raise DeepCurlError(f"two columns would be called {collisions[0]!r}: rename an ensemble")
    if study.extra_scores:  # the rule `check` validates the names once that file has been read
        return
    available = [*list_model_orders(study), *(registry.HUMAN_SCORES if _has_votes(study) else [])]
    for score in list_curriculum_scores(study):
        if score not in available:
            raise registry.build_unknown_score_error(score, available)
