"""The study settings that each preset of `deepcurl score` produces."""

import pytest

from deepcurl import DeepCurlError
from deepcurl.config import presets
from deepcurl.pipeline.validation import resolve_config


def load_preset(preset, model=None, source=None, **overrides):
    settings = presets.build_study_settings(preset, {"data": "photos", **(source or {})}, model, overrides)
    return resolve_config({"studies": {"s": settings}}).studies["s"]


def test_quick_is_frozen_and_scratch_needs_no_download():
    assert [ensemble.frozen for ensemble in load_preset("quick").ensembles.values()] == [True, True]
    assert [ensemble.pretrained_name for ensemble in load_preset("scratch").ensembles.values()] == [None]


def test_thesis_preset_is_the_published_recipe():
    (ensemble,) = load_preset("thesis").ensembles.values()
    assert (ensemble.model, ensemble.width, ensemble.members) == ("resnet18", 64, 64)
    assert (ensemble.epochs, ensemble.batch_size) == (100, 128)
    assert (ensemble.recipe, ensemble.optimizer) == ("thesis", "sgd")
    assert (ensemble.lr, ensemble.momentum, ensemble.weight_decay) == (0.1, 0.9, 5e-4)


@pytest.mark.parametrize(
    ("preset", "model", "frozen"),
    [("quick", "timm/resnet18.a1_in1k", True), ("quick", "vgg16", False), ("scratch", "timm/resnet18.a1_in1k", False)],
)
def test_a_named_model_replaces_the_presets_ensembles(preset, model, frozen):
    (ensemble,) = load_preset(preset, model, members=15, epochs=None).ensembles.values()
    assert (ensemble.model, ensemble.frozen, ensemble.members) == (model, frozen, 15)


def test_a_test_set_adds_a_curriculum_with_a_student_trained_from_scratch():
    assert not load_preset("quick", source={"test": None}).curricula
    (cell,) = load_preset("quick", source={"test": "test_photos"}).curricula["paced"].cells
    assert (cell.score, cell.model, cell.frozen) == ("difficulty", "resnet18", False)


def test_a_width_for_pretrained_models_is_rejected():
    with pytest.raises(DeepCurlError, match="own width"):
        load_preset("quick", width=8)
