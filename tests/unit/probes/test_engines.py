"""Selection of the k-NN engine."""

import importlib.util
import warnings

import numpy as np
import pytest
import torch  # noqa: F401  # the selection depends on whether torch is imported
from helpers.errors import get_error_message

from deepcurl.probes.knn import engines
from deepcurl.probes.knn.neighbors import find_nearest_neighbors
from deepcurl.utils import hardware


@pytest.mark.parametrize(
    ("setting", "faiss_build", "gpus", "allow_worker", "expected"),
    [
        ("auto", "cpu", [], False, "faiss"),
        ("auto", None, [], False, "torch"),
        ("auto", "cpu", ["0"], True, "torch"),
        ("auto", "gpu", ["0"], True, "faiss"),
        ("auto", "gpu", ["0"], False, "torch"),
        ("torch", "cpu", [], False, "torch"),
        ("faiss", "cpu", ["0"], False, "faiss"),
    ],
)
def test_faiss_is_selected_if_it_is_installed_for_the_device(
    setting, faiss_build, gpus, allow_worker, expected, monkeypatch
):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: faiss_build)
    monkeypatch.setattr(engines, "_is_faiss_gpu_available", lambda: faiss_build == "gpu")
    monkeypatch.setattr(hardware, "list_usable_gpus", lambda: gpus)
    assert engines.select_engine(setting, allow_worker) == expected


def test_an_engine_that_is_not_installed_is_an_error(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert "`knn_engine: faiss` requires" in get_error_message(engines.select_engine, "faiss")


@pytest.mark.parametrize("has_faiss_gpu", [False, True])
def test_a_search_on_a_gpu_machine_warns_if_faiss_cpu_was_installed_over_faiss_gpu(
    tmp_path, monkeypatch, has_faiss_gpu
):
    if has_faiss_gpu:
        (tmp_path / "faiss_gpu-1.15.1.dist-info").mkdir()
        (tmp_path / "faiss_gpu-1.15.1.dist-info/METADATA").write_text("Name: faiss-gpu\nVersion: 1.15.1\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(hardware, "list_usable_gpus", lambda: ["0"])
    with warnings.catch_warnings(record=True, action="always") as caught:
        neighbors = find_nearest_neighbors(np.array([[1, 0], [1, 0.1], [0, 1]], np.float32), np.arange(3), 1, 10)
    assert neighbors.rows.ravel().tolist() == [1, 0, 1]
    assert any("pip uninstall -y faiss-cpu faiss-gpu" in str(warning.message) for warning in caught) == has_faiss_gpu
