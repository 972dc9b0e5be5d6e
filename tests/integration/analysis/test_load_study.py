import base64
import html
import io
import re
import shutil
from dataclasses import replace

import nbformat
import numpy as np
import pandas as pd
import pytest
import torch
from helpers.errors import get_error_message
from helpers.report import SPECIAL_CLASS_NAMES
from helpers.studies import MLP, PAIR, SmallStudy
from jupyter_client import AsyncKernelManager
from nbclient import NotebookClient
from PIL import Image

import deepcurl
from deepcurl.paths import StudyPaths
from deepcurl.study.results_directory import write_study_settings


@pytest.fixture
def copied_paths(first_study, tmp_path):
    return StudyPaths(shutil.copytree(first_study.paths.directory, tmp_path / "copy"))


def read_files(directory):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in directory.rglob("*")}


def read_matrix(study, *arguments):
    return np.stack(study.read_features(*arguments)["features"])


def test_tables_and_summary_do_not_need_the_prepared_data(copied_paths):
    shutil.rmtree(copied_paths.prepared)
    study = deepcurl.load_study(copied_paths.directory)
    pd.testing.assert_frame_equal(study.scores, pd.read_parquet(copied_paths.scores))
    pd.testing.assert_frame_equal(study.members, pd.read_parquet(copied_paths.members))
    assert (study.summary["example_count"], study.summary["issue_counts"]["duplicate"]) == (60, 1)
    assert "Scored 60 images in 3 classes." in repr(study)
    assert not hasattr(study, "verdict")
    assert "choose from skipped, scores" in get_error_message(study.read_table, "verdict")
    assert "it has no prepared/data" in get_error_message(study.read_features)


@pytest.mark.parametrize("ensemble", ["net", "frozen"])
def test_computed_features_equal_the_kept_ones_and_change_nothing(first_study, copied_paths, ensemble):
    ensemble_paths = copied_paths.get_ensemble(ensemble)
    member = ensemble_paths.get_member(1)
    kept = pd.read_parquet(member.features)
    if ensemble == "frozen":
        kept = pd.read_parquet(ensemble_paths.features).assign(softmax=kept["softmax"])
    (ensemble_paths if ensemble == "frozen" else member).features.unlink()
    files = read_files(copied_paths.directory)
    torch_state = torch.get_rng_state().tolist(), torch.get_num_threads()
    for study in map(deepcurl.load_study, (first_study.paths.directory, copied_paths.directory)):
        layers = study.list_layers(ensemble)
        assert layers == list(kept.columns[1:])
        for layer in (layers[1], "embedding", "softmax"):
            np.testing.assert_array_equal(read_matrix(study, ensemble, 1, layer), np.stack(kept[layer]))
        message = get_error_message(study.read_features, ensemble, 1, "block9")
        assert message == f"unknown layer 'block9': choose from {', '.join(layers)}"
    frame = study.read_features(ensemble, 1)
    pd.testing.assert_frame_equal(frame[["id", "label"]], study.scores[["id", "label"]])
    assert frame["id"][frame["held_out"]].tolist() == pd.read_parquet(member.logits)["id"].tolist()
    assert (torch.get_rng_state().tolist(), torch.get_num_threads()) == torch_state
    assert read_files(copied_paths.directory) == files


def test_kept_features_need_no_weights(copied_paths):
    study, member = deepcurl.load_study(copied_paths.directory), copied_paths.get_ensemble("net").get_member(0)
    member.weights.unlink()
    member.checkpoint.unlink()
    assert read_matrix(study).shape == (60, 16)
    member.features.unlink()
    assert f"{member.weights} is missing" in get_error_message(study.read_features)


def test_features_and_objects_from_before_a_retraining_are_not_used(tmp_path):
    first_run = SmallStudy(tmp_path, ensembles={"net": MLP | PAIR}).run_job("scores")
    outdated_study = deepcurl.load_study(first_run.paths.directory)
    SmallStudy(tmp_path, ensembles={"net": MLP | PAIR | {"epochs": 1}}, keep_features=False).run_job("scores")
    assert "call `load_study` again" in get_error_message(outdated_study.read_features)
    member = first_run.paths.get_ensemble("net").get_member(0)
    frame = deepcurl.load_study(first_run.paths.directory).read_features(layer="softmax")
    expected = torch.tensor(np.stack(pd.read_parquet(member.logits)["logits"])).softmax(1)
    assert member.features.exists()
    np.testing.assert_allclose(np.stack(frame["features"][frame["held_out"]]), expected, atol=0.01)


def test_features_are_rejected_after_an_unfinished_run_with_other_settings(first_study, copied_paths):
    write_study_settings(copied_paths, replace(first_study.jobs.settings, seed=5))
    study = deepcurl.load_study(copied_paths.directory)
    assert "did not reach its scores" in get_error_message(study.read_features)


def test_precomputed_arrays_are_returned_unchanged(tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(60) % 3
    arrays = {"embeddings": rng.normal(size=(60, 5)), "probabilities": rng.dirichlet(np.ones(3), 60)}
    np.savez(tmp_path / "arrays.npz", labels=labels, **arrays)
    paths = SmallStudy(tmp_path, data=str(tmp_path / "arrays.npz")).run_job("scores").paths
    study = deepcurl.load_study(paths.directory)
    np.testing.assert_array_equal(read_matrix(study, "embeddings", 2), arrays["embeddings"].astype(np.float32))
    np.testing.assert_allclose(read_matrix(study, "probabilities", 0, "softmax"), arrays["probabilities"], 1e-6)
    assert study.read_features("embeddings", 2)["held_out"].sum() == 12
    assert study.read_features("probabilities", 0, "softmax")["held_out"].all()
    assert "has no images" in get_error_message(study.show_images, [0])


def test_unknown_names_list_the_valid_ones(first_study):
    study = deepcurl.load_study(first_study.paths.directory)
    assert get_error_message(study.read_features, "nett") == "unknown ensemble 'nett': choose from net, frozen"
    for member in (4, -1, "0", True):
        assert get_error_message(study.read_features, "net", member).endswith("of 'net': choose from 0 to 3")
    assert "did you mean 'loss'" in get_error_message(study.show_images, slice(2), "los")
    assert "positive integer" in get_error_message(study.show_images, slice(2), limit=0)


def test_missing_unfinished_and_damaged_directories_are_rejected(copied_paths, tmp_path):
    assert "does not exist" in get_error_message(deepcurl.load_study, tmp_path / "missing")
    copied_paths.snapshot.mkdir()
    shutil.copy(copied_paths.scores, copied_paths.snapshot)
    assert "is a snapshot" in get_error_message(deepcurl.load_study, copied_paths.snapshot)
    copied_paths.scores.write_bytes(copied_paths.scores.read_bytes()[:100])
    assert "scores.parquet is corrupt" in get_error_message(deepcurl.load_study, copied_paths.directory)
    pd.DataFrame({"id": [1]}).to_parquet(copied_paths.scores)
    assert "DeepCurl did not write" in get_error_message(deepcurl.load_study, copied_paths.directory)
    copied_paths.scores.unlink()
    assert "not a finished study" in get_error_message(deepcurl.load_study, copied_paths.directory)


@pytest.mark.parametrize("name", ["8079d76_cropped", "b1149ff_finished"])
def test_studies_of_earlier_releases_give_their_members_predictions(extract_released_study, name):
    directory = extract_released_study(name)
    study = deepcurl.load_study(directory)
    assert study.summary["class_count"] == study.scores["label"].nunique()
    frame = study.read_features("net", 1, "softmax")
    logits = np.stack(pd.read_parquet(directory / "ensembles/net/member_1/logits.parquet")["logits"])
    np.testing.assert_allclose(
        np.stack(frame["features"][frame["held_out"]]), torch.tensor(logits).softmax(1), atol=1e-3
    )


def test_captions_follow_the_selected_rows_after_scores_are_sorted(first_study, source_images):
    study = deepcurl.load_study(first_study.paths.directory)
    study.scores = study.scores.sort_index(ascending=False)
    grid = study.show_images(study.scores[:5].assign(note=[0.12345, None, 3, 4, 5]), "note", limit=2)
    np.testing.assert_array_equal(grid.images, source_images[0][[59, 58]])
    assert grid.captions == [[study.scores["id"][59], "note: 0.123"], [study.scores["id"][58]]]
    assert "The first 2 of 5 images" in grid._repr_html_()


def test_a_kernel_displays_the_summary_and_the_images_with_escaped_captions(first_study, source_images, tmp_path):
    sources = [
        f"import deepcurl\nstudy = deepcurl.load_study({str(first_study.paths.directory)!r})\nstudy",
        "study.show_images(study.scores.iloc[[2, 0, 1]], 'label')",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in sources])
    manager = AsyncKernelManager(transport="ipc", ip=str(tmp_path / "kernel"))
    NotebookClient(notebook, km=manager, timeout=200).execute(cleanup_kc=True)
    summary, grid = (cell.outputs[-1].data["text/html"] for cell in notebook.cells)
    assert "Scored 60 images in 3 classes." in summary
    assert "<script" not in summary + grid
    captions = [html.unescape(text) for text in re.findall("<code[^>]*>([^<]*)</code>", grid)]
    assert captions[:2] == ["<img src=x onerror=window.ran=1> 2.png", f"label: {SPECIAL_CLASS_NAMES[2]}"]
    images = [Image.open(io.BytesIO(base64.b64decode(text))) for text in re.findall('base64,([^"]*)', grid)]
    np.testing.assert_array_equal(np.stack(images), source_images[0][[2, 0, 1]])
