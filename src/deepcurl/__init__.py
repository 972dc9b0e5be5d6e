"""DeepCurl measures how hard each example of an image dataset is, and whether training in that order helps."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from deepcurl.api import (
        compare_studies,
        evaluate_cleaning,
        export,
        load_study,
        predict_labels,
        score,
        select,
        write_snapshot,
    )
    from deepcurl.curricula.sampler import CurriculumSampler
    from deepcurl.errors import DeepCurlError, IssueLimitError
    from deepcurl.training.recorder import Recorder

__all__ = [
    "CurriculumSampler",
    "DeepCurlError",
    "IssueLimitError",
    "Recorder",
    "compare_studies",
    "evaluate_cleaning",
    "export",
    "load_study",
    "predict_labels",
    "score",
    "select",
    "write_snapshot",
]

_MODULE_BY_NAME = {
    "CurriculumSampler": "curricula.sampler",
    "DeepCurlError": "errors",
    "IssueLimitError": "errors",
    "Recorder": "training.recorder",
    "compare_studies": "api",
    "evaluate_cleaning": "api",
    "export": "api",
    "load_study": "api",
    "predict_labels": "api",
    "score": "api",
    "select": "api",
    "write_snapshot": "api",
}


def __getattr__(name: str) -> Any:
    # Imported on first use: every job imports this package, and most need neither torch nor pandas.
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'deepcurl' has no attribute {name!r}")
    return getattr(import_module(f"deepcurl.{_MODULE_BY_NAME[name]}"), name)
