"""Validation and invocation of per-member scores that are named as `package.module:function`."""

import sys
from pathlib import Path

import numpy as np
import pytest
from helpers.errors import get_error_message

from deepcurl.config.schema import CustomScore, Ensemble
from deepcurl.data.splits import Split
from deepcurl.scores import registry
from deepcurl.scores.custom import compute_custom_score, resolve_custom_scores
from deepcurl.scores.inputs import MemberArtifacts
from deepcurl.scores.member import Member

SOURCE = "def score(member):\n    return member.logits[:, 0]\n"


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    sys.modules.pop("user_scores", None)


@pytest.fixture
def member():
    """Three held-out rows and two training rows."""
    artifacts = {
        "logits": {"row": np.array([0, 2, 4]), "logits": np.array([[1.0, 0], [2, 0], [3, 0]])},
        "dynamics": {"row": np.array([1, 3])},
    }
    stored = MemberArtifacts(Split.from_member(0, 0, [0.5]), 1, False, lambda artifact, _: artifacts[artifact])
    return Member(stored, np.array([0, 1, 0, 0, 1]), "none")


def resolve_score(source, function="user_scores:score", name="custom", model="mlp", **options):
    Path("user_scores.py").write_text(source)
    ensemble = Ensemble(model=model, scores={name: CustomScore(function=function, **options)})
    return resolve_custom_scores(ensemble).scores[name]


def test_code_hash_changes_with_the_code_but_not_with_comments():
    code = resolve_score(SOURCE).code
    assert resolve_score(f"# A comment.\n\n{SOURCE}").code == code
    assert resolve_score(SOURCE.replace("0", "1")).code != code


def test_explicit_code_replaces_the_hash():
    assert resolve_score(SOURCE, code="v2").code == "v2"


def test_resolution_imports_neither_the_module_nor_its_packages():
    Path("user_package/namespace").mkdir(parents=True)
    Path("user_package/__init__.py").write_text("raise RuntimeError")
    Path("user_package/namespace/scores.py").write_text(f"{SOURCE}raise RuntimeError")
    assert resolve_score("", "user_package.namespace.scores:score").code
    assert "user_package" not in sys.modules


@pytest.mark.parametrize(
    "source",
    ["score = print", "from other import score", "from other import *", "if True:\n    def score(member): ..."],
)
def test_function_may_be_assigned_imported_or_conditional(source):
    assert resolve_score(source).code


@pytest.mark.parametrize(
    ("source", "options", "expected"),
    [
        (SOURCE, {"function": "absent_module:score"}, "cannot find the module 'absent_module'"),
        (SOURCE, {"function": "user_scores.child:score"}, "cannot find the module 'user_scores.child'"),
        (SOURCE, {"function": "user_scores:member"}, "has no function 'member'"),
        ("print(score)", {}, "has no function 'score'"),
        ("def score(:", {}, "user_scores.py as Python"),
        (SOURCE, {"function": "user_scores.score"}, "package.module:function"),
        (SOURCE, {"name": "two words"}, "only letters, digits"),
        (SOURCE, {"model": "probabilities", "rows": "training"}, "has no training rows"),
    ],
)
def test_invalid_score_is_rejected(source, options, expected):
    assert expected in get_error_message(resolve_score, source, **options)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["margin"], "margin"),
        (["input_margin"], "input_margin"),  # reserved although this ensemble does not compute it
        (["label_issue"], "label_issue"),
        (["depth_2d"], "depth_2d"),
        (["b_loss"], "b_loss"),
        (["entropy", "entropy_se"], "entropy_se"),
        (["coverage"], "coverage"),
    ],
)
def test_column_name_collision_is_rejected(names, expected):
    ensembles = {"a": Ensemble(scores=dict.fromkeys(names, CustomScore(function="m:f"))), "b": Ensemble()}
    assert repr(expected) in get_error_message(registry.validate_custom_columns, ensembles, ["coverage"])


@pytest.mark.parametrize(
    ("expression", "rows", "expected"),
    [
        ("member.logits[:, 0]", "held_out", [1, 2, 3]),
        ("member.labels == 0", "held_out", [1, 1, 0]),
        ("member.all_labels[member.training].tolist()", "training", [1, 0]),
    ],
)
def test_result_is_converted_to_floats(member, expression, rows, expected):
    values = compute_custom_score(resolve_score(f"score = lambda member: {expression}", rows=rows), member)
    assert values.dtype == np.float64 and values.tolist() == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("score = lambda member: member.logits", "shape (3,), one value for each row of `member.held_out`"),
        ("score = lambda member: member.training", "not shape (2,)"),
        ("score = lambda member: 1.0", "not shape ()"),
        ("score = lambda member: None", "not NoneType"),
        ("score = lambda member: ['a', 'b', 'c']", "not an array of <U1"),
        ("score = lambda member: [[1], [2, 3], []]", "ValueError"),
        ("def score(member):\n    raise ValueError('first\\nsecond')", "member 0: ValueError: first second"),
        ("import absent_module\nscore = None", "ModuleNotFoundError"),
        ("import sys\nscore = lambda member: sys.exit(0)", "SystemExit"),
        ("score = 3", "not callable"),
    ],
)
def test_failure_is_a_one_line_error_that_names_the_function(member, source, expected):
    message = get_error_message(compute_custom_score, resolve_score(source), member)
    assert "user_scores:score" in message and expected in message


def test_in_place_edit_does_not_change_the_member(member):
    expected = member.log_probabilities.copy()
    source = "def score(member):\n    member.log_probabilities[:] = member.held_out[:, None] = 0\n    return [1, 2, 3]"
    compute_custom_score(resolve_score(source), member)
    np.testing.assert_array_equal(member.log_probabilities, expected)
    assert member.held_out.tolist() == [0, 2, 4]
