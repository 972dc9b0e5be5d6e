from helpers.errors import get_error_message
from helpers.studies import FROZEN, PAIR, SmallStudy

from deepcurl.utils.parquet import read_arrays


def test_second_opinion_changes_error_probabilities_but_not_difficulty(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "deepcurl.config.schema.Architecture.pretrained_name", None
    )  # random weights, so nothing is downloaded
    settings = {"ensembles": {"e": {**FROZEN, **PAIR}}, "label_noise": 0.1}
    baseline = SmallStudy(tmp_path, **settings).run_job("scores").read_table("scores")
    study = SmallStudy(tmp_path, **settings, second_opinion="timm/test_vit", second_opinion_size=32).run_job("scores")
    assert read_arrays(study.paths.second_opinion)["suspect"].sum() == 30
    assert study.read_table("scores").difficulty.equals(baseline.difficulty)
    assert not study.read_table("scores").label_error_probability.equals(baseline.label_error_probability)
    assert "timm/NAME" in get_error_message(SmallStudy, tmp_path, **settings, second_opinion="resnet18")
