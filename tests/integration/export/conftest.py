import pytest
from helpers.export_workspace import ExportWorkspace


@pytest.fixture
def workspace(tmp_path):
    return ExportWorkspace(tmp_path)
