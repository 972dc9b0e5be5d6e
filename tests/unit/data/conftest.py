import pytest
from helpers.dataset_workspace import DatasetWorkspace


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.setenv("DEEPCURL_CACHE", str(tmp_path / "cache"))
    return DatasetWorkspace(tmp_path)
