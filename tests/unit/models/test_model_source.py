import sys

from helpers.errors import get_error_message

from deepcurl.models.registry import hash_model_source
from deepcurl.utils.hashing import compute_hash


def test_hashing_a_submodule_imports_none_of_its_packages(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (directory := tmp_path / "heavy_package" / "nets").mkdir(parents=True)
    (directory.parent / "__init__.py").write_text("raise RuntimeError('imported during planning')")
    (directory / "small.py").write_text("build  =  1  # a comment")
    assert hash_model_source("heavy_package.nets.small:build") == compute_hash("build = 1")
    assert "no module 'heavy_package.other'" in get_error_message(hash_model_source, "heavy_package.other:build")
    assert "heavy_package" not in sys.modules
