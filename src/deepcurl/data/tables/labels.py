"""Normalize label values: merge spellings of a class, and detect missing and multiple labels. Standard library only."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

INVISIBLE_CHARACTERS = dict.fromkeys(map(ord, "\0\u200b\u2060\ufeff"))
INTEGRAL_DECIMAL_PATTERN = re.compile(r"(-?\d+)[.,](?!000$)0+")  # excludes 1.000, which may mean 1000
INTEGER_PATTERN = re.compile(r"0|-?[1-9][0-9]{0,17}")
LABEL_SEPARATORS = re.compile(r"[;|,\s]+")


def normalize_label_text(label: str) -> str:
    """Return `label` in Unicode NFC, with single spaces, no invisible characters and no `.0` after an integer."""
    text = " ".join(unicodedata.normalize("NFC", label).translate(INVISIBLE_CHARACTERS).split())
    text = re.sub(r"^−(?=\d)", "-", text)
    return match[1] if (match := INTEGRAL_DECIMAL_PATTERN.fullmatch(text)) else text


def compute_label_key(label: object) -> str:
    """Return a key that is equal for all spellings of a class.

    Case is ignored except in a single letter, since `a` and `A` are often different classes.
    """
    text = normalize_label_text(str(label))
    return text if len(text) == 1 else unicodedata.normalize("NFKC", text).lower()


def parse_label_cells(cells: Sequence[str]) -> list[Any]:
    """Return `cells` as integers if all are integral and have no leading zero, else as strings. Empty is None."""
    normalized = {cell: normalize_label_text(cell) for cell in set(cells)}
    if all(INTEGER_PATTERN.fullmatch(text) for text in normalized.values() if text):
        return [int(normalized[cell]) if normalized[cell] else None for cell in cells]
    return [cell if normalized[cell] else None for cell in cells]


def merge_label_spellings(labels: Sequence[Any]) -> tuple[list[Any], dict[Any, list[Any]]]:
    """Return `labels` with one spelling for each class, and the original spellings of each merged class.

    A class takes its most frequent spelling. A blank label becomes None, and so does −1 unless the only classes are
    −1 and 1.
    """
    spelling_counts: dict[str, Counter[Any]] = defaultdict(Counter)
    for label, count in Counter(labels).items():
        if label is not None and (key := compute_label_key(label)):
            spelling_counts[key][label] = count
    if spelling_counts.keys() != {"-1", "1"}:
        spelling_counts.pop("-1", None)
    class_by_label: dict[Any, Any] = {}
    merged_labels = {}
    for counts in spelling_counts.values():
        class_name = next(iter(counts))
        if len(counts) > 1:
            normalized_counts: Counter[str] = Counter()
            for label, count in counts.items():
                normalized_counts[normalize_label_text(str(label))] += count
            class_name = normalized_counts.most_common(1)[0][0]
            merged_labels[class_name] = list(counts)
        class_by_label |= dict.fromkeys(counts, class_name)
    return [class_by_label.get(label) for label in labels], merged_labels


def find_first_multi_label(labels: Sequence[Any], is_plural_column: bool) -> int | None:
    """Return the index of the first label that lists several classes, or None.

    `cat;dog` is a list if `cat` and `dog` are labels too. `orange juice` passes the same test, so space-separated lists
    need two distinct occurrences, unless `is_plural_column`: the column has a name such as `labels` or `tags`.
    """
    texts = [label for label in dict.fromkeys(labels) if isinstance(label, str)]
    label_keys = {compute_label_key(text) for text in texts}
    definite_lists: list[str] = []
    space_separated: list[str] = []
    for text in texts:
        parts = [part.strip("'\"") for part in LABEL_SEPARATORS.split(text.strip("[] "))]
        if len(parts) < 2 or INTEGRAL_DECIMAL_PATTERN.fullmatch(text):
            continue
        if re.fullmatch(r'(\{"choices": ?)?\[.*,.*\]\}?', text) or (is_plural_column and re.search("[;|]", text)):
            definite_lists.append(text)
        elif all(compute_label_key(part) in label_keys for part in parts):
            if is_plural_column or re.search("[;|,]", text):
                definite_lists.append(text)
            else:
                space_separated.append(text)
    if definite_lists:
        return labels.index(definite_lists[0])
    return labels.index(space_separated[0]) if len(space_separated) > 1 else None


def disambiguate_class_names(class_names: Iterable[Any]) -> list[Any]:
    """Append its index to each class name that is repeated, as `crane` is in ImageNet."""
    names = list(class_names)
    counts = Counter(names)
    return [f"{name} ({index})" if counts[name] > 1 else name for index, name in enumerate(names)]
