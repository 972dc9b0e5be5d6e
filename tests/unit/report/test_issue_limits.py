"""Parsing of `--fail-on`."""

import pytest

from deepcurl.errors import DeepCurlError
from deepcurl.report.issue_limits import parse_issue_limits


@pytest.mark.parametrize(
    ("fail_on", "expected"),
    [
        (None, {}),
        ("leak", {"leak": 0}),
        (["label:5", "quality", "label:20"], {"label": 5, "quality": 0}),
        ({"outlier": 3}, {"outlier": 3}),
    ],
)
def test_limits_default_to_zero_and_the_lowest_applies(fail_on, expected):
    assert parse_issue_limits(fail_on, "fail_on") == expected


@pytest.mark.parametrize("fail_on", ["", "label:", "label:-1", "label:2.5", "leak,label", True, [3], {"label": True}])
def test_malformed_limit_names_the_option(fail_on):
    with pytest.raises(DeepCurlError, match=r"^fail_on takes ISSUE or ISSUE:MAX_COUNT"):
        parse_issue_limits(fail_on, "fail_on")


def test_unknown_issue_gets_a_suggestion():
    with pytest.raises(DeepCurlError, match="unknown --fail-on issue 'leaks': did you mean 'leak'"):
        parse_issue_limits("leaks", "--fail-on")
