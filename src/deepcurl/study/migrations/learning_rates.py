"""Format 1 gave fine-tuned timm models another default learning rate. Models that were trained with it keep it."""

from collections.abc import Callable
from dataclasses import replace

from deepcurl.config.schema import Study


def preserve_trained_settings(settings: Study, v1_settings: Study, has_results: Callable[..., bool]) -> Study:
    """Return `settings` with the ensembles and curricula of `v1_settings` that already have results.

    `has_results(step, *wildcards)` says whether any job of that name has finished under `v1_settings`.
    """
    ensembles = {
        name: v1_ensemble
        if v1_ensemble != settings.ensembles[name] and has_results("train", name)
        else settings.ensembles[name]
        for name, v1_ensemble in v1_settings.ensembles.items()
    }
    has_students = v1_settings.curricula != settings.curricula and has_results("students")
    return replace(settings, ensembles=ensembles, curricula=(v1_settings if has_students else settings).curricula)
