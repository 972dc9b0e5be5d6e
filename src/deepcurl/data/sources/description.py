"""Describe what was read from a source, for the terminal and the report."""

import unicodedata
from collections import Counter
from collections.abc import Sequence

from deepcurl.config.schema import EMBEDDINGS
lazy from deepcurl.data.sources.dataset_source import DatasetSource


def format_truncated_list(items: Sequence[str], max_count: int = 3) -> str:
    """Join the first `max_count` of `items`, and count the rest: `a, b, c and 2 more`."""
    text = ", ".join(items[:max_count])
    return f"{text} and {len(items) - max_count:,} more" if len(items) > max_count else text


def format_count(count: int, singular: str, plural: str | None = None) -> str:
    """Return `1 row` or `1,200 rows`. `plural` defaults to `singular` with an `s`."""
    return f"1 {singular}" if count == 1 else f"{count:,} {plural or singular + 's'}"


def describe_source(
    source: DatasetSource, example_count: int, class_count: int, skip_reasons: Sequence[str]
) -> list[str]:
    """Return a line on what was read, and lines on the other splits and the merged labels if there are any.

    `skip_reasons` has one element for each file or row that was skipped.
    """
    examples = format_count(example_count, "image" if source.image_loader else "example")
    line = f"Read {examples} in {format_count(class_count, 'class', 'classes')}"
    if selected_splits := source.selected_splits or ([source.split] if source.split else []):
        line += f" from the split {' and '.join(map(repr, selected_splits))}"
    if source.label_origin:
        line += f", labeled by {source.label_origin}"
    if source.unread_paths:
        line += f"; did not read {format_truncated_list([repr(path) for path in source.unread_paths])}"
    if skip_reasons:
        counts = Counter("a broken link" if reason.startswith("a broken link") else reason for reason in skip_reasons)
        reasons = [f"{count:,} × {reason}" for reason, count in counts.most_common()]
        line += f"; skipped {len(skip_reasons):,} ({format_truncated_list(reasons)})"
    return [f"{line}.", *_describe_other_splits(source), *_describe_merged_labels(source)]


def _describe_other_splits(source: DatasetSource) -> list[str]:
    """Return a line on the splits that are not scored, or no line if there are none."""
    unselected_splits = source.get_unselected_splits()
    names = [
        *(f"{name!r} ({format_count(len(rows), 'row')})" for name, rows in unselected_splits.items()),
        *map(repr, source.other_file_splits),
    ]
    if not names:
        return []
    origin = f", named by {source.splits.origin}," if unselected_splits and source.splits else ""
    leak_search = "are searched for leaks, and " if source.image_loader or EMBEDDINGS in source.arrays else ""
    return [
        f"The other splits{origin} {leak_search}are not scored or pruned: {format_truncated_list(names, 6)}. "
        "`--split` selects another, or `all`."
    ]


def _describe_merged_labels(source: DatasetSource) -> list[str]:
    merges = []
    for class_name, spellings in source.merged_labels.items():
        variants = [_format_spelling(spelling, class_name) for spelling in spellings if spelling != class_name]
        merges.append(f"{' and '.join(variants)} into {class_name!r}")
    return [f"Merged labels that differ only in spelling: {format_truncated_list(merges)}."] if merges else []


def _format_spelling(spelling: str, class_name: str) -> str:
    """Quote `spelling`, with escapes if it differs from `class_name` only in its Unicode form."""
    return ascii(spelling) if unicodedata.normalize("NFC", spelling) == class_name else repr(spelling)
