"""The limits of `--fail-on`: parsed before a run, and enforced after it has written its results."""

import re
from collections.abc import Iterable, Mapping, Sequence

from deepcurl.errors import DeepCurlError, IssueLimitError, build_unknown_name_error
from deepcurl.paths import StudyPaths
lazy from deepcurl.report.formatting import format_count
lazy from deepcurl.report.queue import ISSUE_NAMES
lazy from deepcurl.report.summary import build_summary

type IssueLimits = dict[str, int]
"""The largest acceptable count, by issue type."""
type FailOn = str | Sequence[str] | Mapping[str, int] | None


def parse_issue_limits(fail_on: FailOn, option_name: str) -> IssueLimits:
    """Parse entries of the form ISSUE[:MAX_COUNT], or a mapping of issue types to counts. Errors name `option_name`.

    MAX_COUNT defaults to 0. Of several limits for one issue type, the lowest applies.
    """
    if fail_on is None:
        return {}
    entries: Iterable[object] = [fail_on]
    if isinstance(fail_on, Mapping):
        entries = [f"{issue_type}:{max_count}" for issue_type, max_count in fail_on.items()]
    elif isinstance(fail_on, list | tuple | set | frozenset):
        entries = fail_on
    limits: IssueLimits = {}
    for entry in entries:
        if not isinstance(entry, str) or not (match := re.fullmatch(r"(\w+)(?::([0-9]{1,18}))?", entry)):
            raise DeepCurlError(
                f"{option_name} takes ISSUE or ISSUE:MAX_COUNT with a non-negative integer, "
                f"such as 'leak' or 'label:20', not {entry!r}"
            )
        issue_type, max_count = match[1], int(match[2] or 0)
        if issue_type not in ISSUE_NAMES:
            raise build_unknown_name_error(f"{option_name} issue", issue_type, ISSUE_NAMES)
        limits[issue_type] = min(max_count, limits.get(issue_type, max_count))
    return limits


def enforce_issue_limits(studies: Mapping[str, StudyPaths], limits: IssueLimits) -> None:
    """Check the scored `studies` against `limits`. Messages name a study by its key, unless that is empty.

    Raise IssueLimitError if a count exceeds its limit, and otherwise DeepCurlError if a study could not have detected
    one of the issue types.
    """
    violations, omissions = [], []
    for name, paths in studies.items() if limits else []:
        summary, location = build_summary(paths), f" in {name}" if name else ""
        for issue_type, max_count in limits.items():
            if (count := summary["issue_counts"][issue_type]) > max_count:
                issues = format_count(count, *ISSUE_NAMES[issue_type])
                violations.append(f"{issues}{location}, above the limit of {max_count:,}")
            elif reason := summary["unchecked_issues"].get(issue_type):
                omissions.append(f"cannot check the limit on {issue_type!r}{location}: {reason}")
    if violations:
        raise IssueLimitError("; ".join([*violations, *omissions]))
    if omissions:
        raise DeepCurlError("; ".join(omissions))
