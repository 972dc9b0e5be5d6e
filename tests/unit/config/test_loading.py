import json
from dataclasses import fields

import pytest
from helpers.errors import get_error_message

from deepcurl.config.schema import Config, Ensemble, Repeats, Student, Study
from deepcurl.config.serialization import from_json_value, to_cache_key_value, to_json_value
from deepcurl.config.yaml_files import validate_config_file
from deepcurl.pipeline.validation import resolve_config


def build_config(ensemble=None, curriculum=None, **study):
    curricula = {} if curriculum is None else {"c": curriculum}
    return {"studies": {"s": {"data": "digits", "ensembles": {"e": ensemble or {}}, "curricula": curricula, **study}}}


def load_study(*arguments, **settings):
    return resolve_config(build_config(*arguments, **settings)).studies["s"]


@pytest.mark.parametrize(
    ("raw_config", "message"),
    [
        ({**build_config(), "result": "x"}, "the config: unknown key 'result': did you mean 'results'?"),
        (build_config(label_nose=0.1), "studies.s: unknown key 'label_nose': did you mean 'label_noise'?"),
        (build_config({"epoch": 3}), "studies.s.ensembles.e: unknown key 'epoch': did you mean 'epochs'?"),
        (build_config({}, {"seed": 3}), "studies.s.curricula.c: unknown key 'seed': did you mean 'seeds'?"),
        (build_config({"model": "resnet19"}), "unknown model 'resnet19': did you mean 'resnet18'?"),
        (build_config({}, {"schedule": "babystep"}), "did you mean 'baby_step'?"),
        (build_config({}, {"pacing": ["root", "quadratic"]}), "did you mean 'quad'?"),
        (build_config({}, {"score": "cscore"}), "unknown score 'cscore': did you mean 'c_score'?"),
        (build_config({}, {"score": "input_margin"}), "unknown score 'input_margin'"),
        (build_config({}, {"score": "human_share"}), "'human_share' needs votes"),
        (build_config({}, {}, data="photos"), "curricula need a test set"),
        ({**build_config(), "run": "z"}, "run: unknown study 'z'"),
        ({**build_config(), "results": "{x}"}, "braces"),
        (None, "expected keys and values"),
        ({"studies": {}}, "studies: at least one is needed"),
        ({"studies": {"s": {"data": "digits"}}}, "studies.s.ensembles: at least one is needed"),
        ({"studies": {"s": {"ensembles": {"e": {}}}}}, "studies.s.data: field required"),
        (build_config(ensembles=["resnet18"]), "studies.s.ensembles: expected keys and values"),
        (build_config(ensembles={"../e": {}}), "the name '../e'"),
        (build_config(ensembles={"e": {}, "train": {}}), "two columns would be called 'train_loss'"),
        (build_config(label_noise=1), "label_noise: input should be less than 1, not 1"),
        (build_config({"epochs": 0}), "e.epochs: input should be greater than or equal to 1, not 0"),
        (build_config({"epochs": 2.5}), "e.epochs: "),
        (build_config({"lr": float("nan")}), "e.lr: "),
        (build_config({"model": ["mlp"]}), "e.model: "),
        (build_config({"frozen": "perhaps"}), "e.frozen: "),
        (build_config({"holdout": 1}), "holdout must be"),
        (build_config({"holdout": [0.2, 0.2]}), "holdout must be"),
        (build_config({"holdout": []}), "holdout must be"),
        (build_config({"members": 4, "holdout": 0.2}), "members must be at least 5"),
        (build_config({"members": 9, "holdout": [0.5, 0.2]}), "members must be at least 10"),
        (build_config({"frozen": True}), "only a timm model or a custom model can be frozen"),
        (build_config({"arcface": 0.2}), "need `head: cosine`"),
        (build_config({"class_vectors": "momentum"}), "needs `head: cosine`"),
        (build_config({"human_class_vectors": True}), "needs votes"),
        (build_config({"flipped_view": True}), "and `frozen: true`"),
        (build_config({"model": "timm/resnet18", "frozen": True, "input_margin": True}), "input_margin"),
        (build_config({}, {"b": [0.2, 1.5]}), "c.b: input should be less than or equal to 1, not 1.5"),
        (build_config({}, {"a": []}), "c.a: an empty list"),
        (build_config({}, {"a": list(range(200)), "steps": list(range(1, 201))}), "40,000 cells"),
        (build_config({"epochs": True}), "e.epochs: input should be a number, not True"),
        (build_config({"pool": True}), "e.pool: input should be a number, not True"),
        (build_config({"holdout": [0.2, False]}), "e.holdout: input should be a number, not False"),
        (build_config({}, {"a": [0.5, True]}), "c.a: input should be a number, not True"),
        (build_config(seed=False), "s.seed: input should be a number, not False"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_setting_error_is_one_line_that_names_its_cause(raw_config, message):
    assert message in get_error_message(resolve_config, raw_config)


def test_numbers_that_yaml_leaves_as_text_are_converted():
    assert load_study({"lr": "1e-3"}).ensembles["e"].lr == 0.001


def test_null_entry_is_removed():
    assert list(load_study(ensembles={"gone": None, "kept": {}}).ensembles) == ["kept"]


def test_lists_span_a_grid():
    curriculum = load_study({}, {"a": [0.2, 0.8], "lr": [0.1, 0.3], "seeds": 5}).curricula["c"]
    assert [(cell.a, cell.lr) for cell in curriculum.cells] == [(0.2, 0.1), (0.2, 0.3), (0.8, 0.1), (0.8, 0.3)]
    assert curriculum.seeds == 5


def test_student_takes_the_first_ensembles_model_unless_it_names_one():
    ensemble = {"model": "timm/resnet18", "frozen": True, "size": 64}
    (same,), (other,) = (load_study(ensemble, cell).curricula["c"].cells for cell in ({}, {"model": "mlp"}))
    assert (same.model, same.frozen, same.size) == ("timm/resnet18", True, 64)
    assert (other.model, other.frozen, other.size) == ("mlp", False, None)


def test_scores_of_later_ensembles_and_unread_files_may_order_a_curriculum():
    cells = load_study({}, {"score": ["b_aum", "b_depth_2d"]}, ensembles={"a": {}, "b": {}}).curricula["c"].cells
    assert [cell.score for cell in cells] == ["b_aum", "b_depth_2d"]
    assert load_study({}, {"score": "mine"}, extra_scores="mine.csv").curricula["c"].cells[0].score == "mine"


def test_settings_survive_json_and_keys_hold_only_what_differs_from_the_baseline():
    settings = resolve_config(build_config({"holdout": [0.5, 0.25], "pool": None}, {"a": [0, 0.5], "bucket_epochs": 2}))
    assert from_json_value(Config, json.loads(json.dumps(to_json_value(settings)))) == settings
    assert to_cache_key_value(Ensemble(k=7)) == {"k": 7}


@pytest.mark.parametrize(("optimizer", "learning_rate"), [({"optimizer": "sgd"}, 0.1), ({}, 0.001)])
def test_timm_model_under_the_thesis_recipe_has_the_documented_rate(optimizer, learning_rate):
    study = load_study({"model": "timm/resnet18", "recipe": "thesis", **optimizer}, optimizer)
    assert study.ensembles["e"].lr == study.curricula["c"].cells[0].lr == learning_rate


@pytest.mark.parametrize("settings_class", [Config, Study, Ensemble, Student, Repeats])
def test_every_integer_setting_has_an_upper_limit(settings_class):
    assert not [
        entry.name for entry in fields(settings_class) if entry.type in (int, int | None) and "le" not in entry.metadata
    ]


def test_size_past_its_limit_is_rejected():
    assert "image_size: input should be less than or equal to 4096" in get_error_message(load_study, image_size=10**6)


def test_repeated_key_is_rejected_but_one_that_overrides_a_merge_is_not(tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text("a: &a {lr: 1}\nb:\n  <<: *a\n  lr: 2\n")
    validate_config_file(path)
    path.write_text(path.read_text() + "  epochs: 1\n  lr: 3\n")
    assert get_error_message(validate_config_file, path).endswith("line 6: the key 'lr' is also on line 4")
