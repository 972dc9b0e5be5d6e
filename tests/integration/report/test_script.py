"""Runs the JavaScript tests in `script/`."""

import shutil
import subprocess
from pathlib import Path

import pytest


@pytest.mark.skipif(not shutil.which("node"), reason="Node.js is not on the PATH")
def test_javascript_tests_pass_under_node():
    files = sorted((Path(__file__).parent / "script").glob("*.test.js"))
    result = subprocess.run(["node", "--test", "--test-isolation=none", *files], capture_output=True, text=True)
    assert files and result.returncode == 0, result.stdout + result.stderr
