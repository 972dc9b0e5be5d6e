"""Resolve the `student` argument of an evaluation to training settings."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from deepcurl.config.loading import FROZEN_ENSEMBLE_DEFAULTS, load_recipe
from deepcurl.config.parsing import validate_keys
from deepcurl.config.presets import STUDENTS
from deepcurl.config.schema import EMBEDDINGS, PROBABILITIES, TIMM, Ensemble, Recipe, Student, select_fields
from deepcurl.curricula.schedules import BASELINE_SCHEDULE
from deepcurl.data.dataset import PreparedDataset
from deepcurl.errors import DeepCurlError, build_unknown_name_error, prefix_errors
from deepcurl.models.registry import MODELS, hash_model_source
from deepcurl.pipeline.validation import validate_model
from deepcurl.study.embedding_space import select_embedding_ensembles

HEAD, MLP = "head", "mlp"
MIN_HEAD_STEPS = 300
EMBEDDING_MLP_SETTINGS = {"model": MLP, "width": 16, "optimizer": "adamw", "steps": 1000}


@dataclass(frozen=True)
class StudentSpec:
    """A student, which trains on the concatenated embeddings of `backbones`, or on the images if that is empty."""

    settings: Student
    backbones: dict[str, Ensemble]  # by ensemble name; a backbone that the study lacks has its model's name

    @property
    def description(self) -> str:
        settings = self.settings
        if settings.frozen:
            is_precomputed = all(backbone.is_precomputed for backbone in self.backbones.values())
            suffix = "" if is_precomputed else f" of {' and '.join(self.backbones)}"
            return f"a {settings.head} head on the embeddings{suffix}"
        width = "" if settings.timm_name else f" of width {settings.width}"
        return f"{settings.model}{width} on the {'embeddings' if self.backbones else 'images'}"


def resolve_student(
    student: object, overrides: Mapping[str, int | None], ensembles: dict[str, Ensemble], data: PreparedDataset
) -> StudentSpec:
    """Return the student for a study of `data` with `ensembles`. Raise DeepCurlError if it cannot train on that.

    `student` is None, a name, or a mapping of recipe settings whose optional `model` is such a name. The values of
    `overrides` that are not None replace its settings.
    """
    if not isinstance(student, str | Mapping | None):
        raise DeepCurlError(f"`student` must be a name or a dict of settings, not {type(student).__name__}")
    values = dict(student) if isinstance(student, Mapping) else {"model": student}
    validate_keys({key: value for key, value in values.items() if key != "steps"}, [Recipe], "student")
    values |= {key: value for key, value in overrides.items() if value is not None}
    name = values.pop("model", None)
    defaults, backbones = _get_student_defaults(name if name is None else str(name), ensembles, data)
    settings = load_recipe(Student, {"schedule": BASELINE_SCHEDULE} | defaults | values, "student")
    with prefix_errors("student"):
        validate_model(settings)
    if "width" in values and (settings.frozen or settings.timm_name):
        raise DeepCurlError("`width` applies only to a student that is trained from scratch, such as resnet18 or mlp")
    if settings.is_custom and not settings.code:
        settings = replace(settings, code=hash_model_source(settings.model))
    if not settings.frozen and data.summary["size"]:
        backbones = {}
    elif not backbones:
        backbones = {settings.model: load_recipe(Ensemble, vars(select_fields(Recipe, settings)), "student")}
    if "steps" not in defaults | values:
        epochs = ensembles[name].epochs if name in ensembles else FROZEN_ENSEMBLE_DEFAULTS["epochs"]
        steps = epochs * math.ceil(len(data) / settings.batch_size)
        settings = replace(settings, steps=max(steps, MIN_HEAD_STEPS) if settings.frozen else steps)
    return StudentSpec(settings, backbones)


def _get_student_defaults(
    name: str | None, ensembles: dict[str, Ensemble], data: PreparedDataset
) -> tuple[dict[str, Any], dict[str, Ensemble]]:
    """Return the default settings of the student `name`, and the study's ensembles whose embeddings it trains on."""
    has_images = bool(data.summary["size"])
    frozen = {key: ensemble for key, ensemble in select_embedding_ensembles(ensembles).items() if ensemble.frozen}
    if not (has_images or frozen):
        raise DeepCurlError("a student trains on images or embeddings, and the study has only probabilities")
    if name in ensembles and (ensemble := ensembles[name]).model != PROBABILITIES:
        return vars(select_fields(Recipe, ensemble)), {name: ensemble} if ensemble.frozen else {}
    if frozen and name in (None, HEAD):
        return {"model": EMBEDDINGS}, frozen
    if name == HEAD:
        raise DeepCurlError(f"the study has no frozen backbone for a head: name one as the student, as {TIMM}NAME")
    if not has_images:
        if name != MLP:
            raise DeepCurlError(f"the study has no images, so the student is {HEAD!r} or {MLP!r}, not {name!r}")
        return EMBEDDING_MLP_SETTINGS, frozen
    if name and name.startswith(TIMM):
        return {"model": name, "frozen": True}, {}
    if name and name not in MODELS and ":" not in name:
        trainable_names = [key for key, ensemble in ensembles.items() if ensemble.model != PROBABILITIES]
        names = dict.fromkeys([HEAD, *trainable_names, *MODELS, f"{TIMM}NAME", "package.module:function"])
        raise build_unknown_name_error("student", name, names)
    augment = next(iter(ensembles.values())).augment  # the user may have ruled out flips for this data
    return STUDENTS["scratch"] | {"augment": augment} | ({"model": name} if name else {}), {}
