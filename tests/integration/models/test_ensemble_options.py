"""Every architecture and training option, in a small study."""

import numpy as np
import pytest
import torch
from helpers.studies import FROZEN, MLP, PAIR, SmallStudy
from helpers.synthetic_data import write_npz_dataset
from helpers.training import CPU
from sklearn.metrics.pairwise import cosine_similarity

from deepcurl.data import dataset
from deepcurl.pipeline.jobs.networks import build_network
from deepcurl.scores import registry
from deepcurl.study import feature_store
from deepcurl.utils.parquet import read_arrays, read_metadata

CONVNET = {"width": 2, "epochs": 1, "lr": 0.01}
FINE_TUNED = {**FROZEN, "frozen": False, "epochs": 1}
VIT = {"model": "timm/test_vit"}
COSINE = {**MLP, "head": "cosine"}

# The ensemble's settings, the images' channel count, and the probe count, which includes the input and the softmax.
ARCHITECTURES = {
    "resnet18": ({**CONVNET, "model": "resnet18", "pool": None, "chance_forgetting": True}, 3, 11),
    "resnet50": ({**CONVNET, "model": "resnet50"}, 1, 19),
    "vgg16": ({**CONVNET, "model": "vgg16", "input_margin": True}, 3, 15),
    "mlp": ({**MLP, "size": 4, "precision": "float32"}, 3, 5),
    "fine-tuned convnet": (FINE_TUNED, 1, 8),
    "fine-tuned transformer": ({**FINE_TUNED, **VIT, "input_margin": True}, 3, 8),
    "frozen convnet": ({**FROZEN, "flipped_view": True, "chance_forgetting": True}, 3, 8),
    "frozen transformer": ({**FROZEN, **VIT, "head": "cosine", "class_vectors": "momentum"}, 1, 8),
}
RECIPES = {
    "cosface": {**COSINE, "cosface": 0.2, "calibration": "classwise"},
    "arcface": {**COSINE, "arcface": 0.3, "class_vectors": "momentum", "calibration": "none"},
    "focal": {**MLP, "loss": "focal", "calibration": "brier"},
    "smoothing": {**MLP, "loss": "label_smoothing", "class_vectors": "easiest"},
    "adamw": {**MLP, "optimizer": "adamw", "lr": 0.02, "recipe": "thesis"},
}


def train_ensemble(directory, settings, channels=1):
    """Return a study of 72 images whose ensemble `a`, with `settings`, is trained and probed."""
    data_path = write_npz_dataset(directory / "data.npz", np.arange(72) % 3, channels)
    return SmallStudy(directory, data=data_path, ensembles={"a": {**PAIR, **settings}}).run_members()


def get_first_member(study):
    return study.paths.get_ensemble("a").get_member(0)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_an_architecture_yields_every_score_for_every_example(tmp_path, name):
    settings, channels, probe_count = ARCHITECTURES[name]
    study = train_ensemble(tmp_path, settings, channels).run_scoring()
    assert len(read_metadata(get_first_member(study).neighbours)["layers"]) == probe_count
    scores = study.read_table("scores")
    assert np.isfinite(scores[registry.list_model_columns(study.jobs.settings.ensembles)]).all(axis=None)
    assert scores.prediction_depth_val.between(0, probe_count - 1).all() and scores.margin.nunique() > 5
    assert study.list_nan_columns() == []


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_learns_the_classes(tmp_path, name):
    study = train_ensemble(tmp_path, {**RECIPES[name], "epochs": 8}).run_scoring()
    scores = study.read_table("scores")
    assert scores.c_score.mean() > 0.9 and (scores.angular_gap > 0).mean() > 0.9
    assert study.read_table("calibration").method.tolist() == ["none", "nll", "brier", "classwise"]


@pytest.mark.parametrize(("pool", "feature_count"), [(None, 2 * 8 * 8), (2, 2 * 2 * 2)])
def test_pool_determines_the_feature_count(tmp_path, pool, feature_count):
    study = train_ensemble(tmp_path, {**CONVNET, "model": "resnet18", "pool": pool})
    assert feature_store.read_layer(get_first_member(study).features, "stem").shape == (72, feature_count)


@pytest.mark.parametrize("method", ["mean", "easiest", "momentum"])
def test_cosines_use_the_configured_class_vectors(tmp_path, method):
    member = get_first_member(train_ensemble(tmp_path, {**COSINE, "class_vectors": method}))
    embeddings = feature_store.read_layer(member.features, "embedding").astype(float)
    if method == "momentum":
        class_vectors = torch.load(member.weights)["model"]["head.class_vectors"]
    else:
        dynamics = read_arrays(member.dynamics)
        rows = dynamics["row"][np.argsort(-dynamics["aum"])]
        max_count = 10 if method == "easiest" else None
        class_vectors = [embeddings[rows[rows % 3 == label][:max_count]].mean(0) for label in range(3)]
    actual = read_arrays(member.cosines)
    expected = cosine_similarity(embeddings[actual["row"]], class_vectors)
    np.testing.assert_allclose(actual["cosines"], expected, atol=1e-4)


def test_the_input_margin_matches_finite_differences(tmp_path):
    study = train_ensemble(tmp_path, {**MLP, "input_margin": True, "precision": "float32"}).run_scoring()
    member, data = get_first_member(study), dataset.load_prepared_dataset(study.paths.data)
    network = build_network(study.paths, study.jobs.settings.ensembles["a"], data, 0, CPU).eval()
    network.load_state_dict(torch.load(member.weights)["model"])
    network.double()
    network.head.forward = lambda embedding: torch.nn.Linear.forward(network.head, embedding)  # stays in float64
    perturbations = 1e-7 * torch.cat([torch.zeros(1, 64), torch.eye(64)]).double().view(65, 1, 8, 8)
    for row in read_arrays(member.logits)["row"][:5]:
        logits = network(torch.tensor(data.images[row] / 255).view(1, 1, 8, 8) + perturbations).detach().numpy()
        margins = logits[:, data.labels[row]] - np.delete(logits, data.labels[row], 1).max(1)
        expected = margins[0] / np.linalg.norm((margins[1:] - margins[0]) / 1e-7)
        assert study.read_table("scores").input_margin[row] == pytest.approx(expected, rel=1e-3)
