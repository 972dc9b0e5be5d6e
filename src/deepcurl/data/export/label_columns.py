"""Which columns, arrays and metadata fields depend on the label, and their values after a relabel."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from deepcurl.data.tables.labels import INTEGER_PATTERN, compute_label_key
from deepcurl.errors import DeepCurlError

LABEL_NAME = re.compile(
    r"label(?!l?ed|l?er|l?ing)|class|categor|target|species|breed|diagnos|synset|wnid|one ?hot|ground ?truth"
    r"|\b(y|gt|cls|lbl|tags?|choices?|genus|family)\b"
)
HISTORY_NAME = re.compile(
    r"orig|noisy|predict|pseudo|annotator|backup|legacy|histor|uncorrected|\b(old|prev|previous|prior|earlier|former"
    r"|initial|before|raw|given|source|src|bak|preds?|raters?|workers?|reviewers?|votes?|human|expert|clean|true)\b"
)
"""Names of earlier or independent labels, which an export never changes."""
ENCODING_NAME = re.compile(r"one ?hot|\b(ids?|idx|index|indices|names?|num|number|code|encoded|int|str|text)\b")
NEUTRAL_WORDS = {"", "train", "training", "image", "img", "data", "meta", "metadata", "object", "value", "result"}
MISSING = object()
"""The value of a field in a record that lacks it."""
MIN_AGREEMENT = 0.9
"""The fraction of rows in which a column such as `class_id` must match its class's most frequent value."""
MIN_ROWS_PER_CLASS = 5
"""Below this mean, a column with an unrelated name may be determined by the label by chance."""


@dataclass(frozen=True)
class Relabeling:
    """The label changes of one table or array, by its own row indices."""

    source_labels: Sequence[Any]  # None for a row that has no label or is not a scored example
    new_labels: Mapping[int, Any]
    classes: Sequence[Any]  # the source's classes in their order, then the new ones
    remarks: list[str]  # lines for the export's summary

    @cached_property
    def class_indices(self) -> dict[Any, int]:
        return {label: index for index, label in enumerate(self.classes)}


def split_name_words(name: str) -> list[str]:
    """Return the lowercase words of a snake_case, camelCase or dotted `name`. A number is a word."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def is_history_name(name: str) -> bool:
    """Return whether `name` denotes earlier or independent labels, as `original_label` does."""
    return bool(HISTORY_NAME.search(" ".join(split_name_words(name))))


def is_label_name(name: str) -> bool:
    """Return whether `name` denotes a label or an encoding of it, as `class_id` does."""
    return bool(LABEL_NAME.search(" ".join(split_name_words(name))))


class ColumnProfile:
    """The values of one column, counted for each class."""

    def __init__(self, values: Iterable[Any], relabeling: Relabeling, stop_at_conflict: bool = False) -> None:
        """With `stop_at_conflict`, reading ends at the first class that has two values."""
        self.counts: dict[Any, Counter[Any]] = defaultdict(Counter)
        self.values: dict[Any, Any] = {}  # the distinct values, by a hashable key
        self.missing_rows: set[int] = set()
        for row, (label, value) in enumerate(zip(relabeling.source_labels, values, strict=True)):
            if value is MISSING:
                self.missing_rows.add(row)
                continue
            key = value.tobytes() if isinstance(value, np.ndarray) else repr(value)
            self.values.setdefault(key, value)
            if label is not None:
                self.counts[label][key] += 1
                if stop_at_conflict and len(self.counts[label]) > 1:
                    break
        self.row_count = sum(counts.total() for counts in self.counts.values())
        self.modes = {label: self.values[counts.most_common(1)[0][0]] for label, counts in self.counts.items()}
        self.distinct_mode_count = len({counts.most_common(1)[0][0] for counts in self.counts.values()})
        self.agreement = sum(max(counts.values()) for counts in self.counts.values()) / max(self.row_count, 1)

    def get_class_values(self, label: Any) -> list[Any]:
        return [self.values[key] for key in self.counts.get(label, ())]

    def is_subclass_column(self) -> bool:
        """Return whether each value repeats, and occurs in one class only, as with `fine_label`."""
        key_count = sum(map(len, self.counts.values()))
        is_nested = key_count == len({key for counts in self.counts.values() for key in counts})
        return is_nested and 1 < len(self.counts) < key_count <= self.row_count / MIN_ROWS_PER_CLASS


def encode_labels(
    name: str, values: Iterable[Any], relabeling: Relabeling, class_names: Sequence[Any] = ()
) -> dict[int, Any]:
    """Return the new value of the label column `name` for each relabeled row.

    If the file declares `class_names`, an integer is an index into them.
    """
    profile = ColumnProfile(values, relabeling)
    if not profile.modes:
        raise DeepCurlError(f"{name!r} stores none of the labels, which all come from `labels_from`: join them by id")
    template = next(iter(profile.modes.values()))

    def encode_label(label: Any) -> Any:
        if class_names and isinstance(_unwrap_value(template), int | float):
            return _convert_value(class_names.index(label), template, name)
        for value in profile.get_class_values(label):
            if str(_unwrap_value(value)) == str(label):
                return value
        is_text = isinstance(label, str) and isinstance(_unwrap_value(template), str)
        return profile.modes[label] if label in profile.modes and not is_text else _convert_value(label, template, name)

    encoded = {label: encode_label(label) for label in set(relabeling.new_labels.values())}
    return {row: encoded[label] for row, label in relabeling.new_labels.items()}


def compute_dependent_values(
    name: str, values: Iterable[Any], relabeling: Relabeling, file_name: str, ignores_name: bool = False
) -> dict[int, Any]:
    """Return the new value of the column `name` for each relabeled row, or {} if it does not depend on the label.

    With `ignores_name`, as for a column without a header, it depends on the label whenever the label determines it.
    Raise DeepCurlError if the column depends on the label and a new value cannot be derived.
    """
    if not relabeling.new_labels or is_history_name(name):
        return {}
    words = split_name_words(name)
    has_label_name, description = is_label_name(name), f"{name!r} in {file_name}"
    profile = ColumnProfile(values, relabeling, stop_at_conflict=not has_label_name)
    if has_label_name and ENCODING_NAME.search(" ".join(words)) and profile.distinct_mode_count == len(profile.modes):
        is_determined = profile.agreement >= MIN_AGREEMENT
    else:
        is_determined = profile.agreement == 1
    if not is_determined:
        if has_label_name and _is_made_inconsistent(profile, relabeling):
            raise _build_underivable_error(description, "is more specific than the label")
        return {}
    if profile.distinct_mode_count < 2:
        return {}
    is_copy = all(
        compute_label_key(_unwrap_value(value)) == compute_label_key(label) for label, value in profile.modes.items()
    )
    indicated_class, is_generic = _find_indicated_class(words, profile), all(map(_is_generic_word, words))
    if is_copy:  # a verbatim copy under a qualified name, such as `labels_v1`, is a record of earlier labels
        is_dependent = ignores_name or (has_label_name and is_generic) or words[-1:] == ["name"]
    else:
        is_dependent = ignores_name or has_label_name or indicated_class is not None or _is_label_encoding(profile)
        is_dependent |= words[-1:] in (["name"], ["text"]) and is_generic and profile.row_count > len(profile.modes)
    if not is_dependent:
        if profile.row_count >= MIN_ROWS_PER_CLASS * len(profile.modes):
            relabeling.remarks.append(
                f"{description} has one value for each class, and is unchanged in the relabeled rows. "
                "If it should change with the label, add `label` to its name."
            )
        return {}

    def derive_value(label: Any) -> Any:
        template = next(value for other, value in profile.modes.items() if other != indicated_class)
        if label in profile.modes:
            return profile.modes[label]
        if is_copy:
            return _convert_value(label, template, name)
        if indicated_class is not None:
            return template
        if (class_id := _derive_class_id(label, profile, relabeling)) is not None:
            return _convert_value(class_id, template, name)
        raise _build_underivable_error(description, f"depends on the label, and has no value for the class {label!r}")

    new_labels = {row: label for row, label in relabeling.new_labels.items() if row not in profile.missing_rows}
    derived = {label: derive_value(label) for label in set(new_labels.values())}
    return {row: derived[label] for row, label in new_labels.items()}


def _build_underivable_error(description: str, problem: str) -> DeepCurlError:
    return DeepCurlError(
        f"{description} {problem}, so a relabel would leave it wrong: "
        "remove it from the source, or start its name with `original_` to export it unchanged"
    )


def _is_generic_word(word: str) -> bool:
    return word in NEUTRAL_WORDS or bool(LABEL_NAME.search(word) or ENCODING_NAME.search(word))


def _is_made_inconsistent(profile: ColumnProfile, relabeling: Relabeling) -> bool:
    """Return whether the column holds subclasses or soft labels, and some row changes its class."""
    if all(relabeling.source_labels[row] == label for row, label in relabeling.new_labels.items()):
        return False
    if not all(_is_numeric_vector(value) for value in profile.modes.values()):
        return profile.is_subclass_column()
    return all(
        _is_numeric_vector(value) and np.argmax(value) == relabeling.class_indices[label]
        for label in profile.counts
        for value in profile.get_class_values(label)
    )


def _find_indicated_class(words: list[str], profile: ColumnProfile) -> Any:
    """Return the class of which the column is a binary indicator, as `is_cat` is of `cat`, or None."""
    if profile.distinct_mode_count == 2:
        for label, value in profile.modes.items():
            is_named = f" {' '.join(split_name_words(str(label)))} " in f" {' '.join(words)} "
            if is_named and str(value).lower() in ("1", "1.0", "true", "yes"):
                return label
    return None


def _is_label_encoding(profile: ColumnProfile) -> bool:
    """Return whether the values are one-hot vectors, or captions that contain the class name."""
    if all(_is_numeric_vector(value) for value in profile.modes.values()):
        return len({int(np.argmax(value)) for value in profile.modes.values()}) == len(profile.modes) and all(
            len(set(value)) == 2 and np.isclose(np.sum(value), 1, atol=0.01) for value in profile.modes.values()
        )
    return all(
        isinstance(label, str) and isinstance(value, str) and label.lower() in value.lower()
        for label, value in profile.modes.items()
    )


def _is_numeric_vector(value: Any) -> bool:
    if isinstance(value, list):
        return len(value) > 1 and all(isinstance(item, int | float) for item in value)
    return isinstance(value, np.ndarray) and value.ndim == 1 and value.size > 1 and value.dtype.kind in "buif"


def _derive_class_id(label: Any, profile: ColumnProfile, relabeling: Relabeling) -> int | None:
    """Return the id of a class without examples, if the column numbers the classes consecutively."""
    ids = {other: _parse_integer(value) for other, value in profile.modes.items()}
    if None in ids.values() or profile.distinct_mode_count < len(ids):
        return None
    offsets = {(class_id or 0) - relabeling.class_indices[other] for other, class_id in ids.items()}
    if len(offsets) == 1:
        return relabeling.class_indices[label] + offsets.pop()
    used_ids = {class_id for value in profile.values.values() if (class_id := _parse_integer(value)) is not None}
    if max(used_ids) - min(used_ids) + 1 > len(used_ids):
        return None
    return max(used_ids) + 1 + [other for other in relabeling.classes if other not in ids].index(label)


def _parse_integer(value: Any) -> int | None:
    text = str(_unwrap_value(value)).removesuffix(".0")
    return int(text) if INTEGER_PATTERN.fullmatch(text) else None


def _unwrap_value(value: Any) -> Any:
    """Return the scalar in a one-element list, with bytes decoded."""
    if isinstance(value, list) and len(value) == 1:
        return _unwrap_value(value[0])
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value


def _convert_value(value: Any, template: Any, name: str) -> Any:
    """Return `value` in the storage type of `template`, another value of the column `name`."""
    if isinstance(template, list):
        return [_convert_value(value, template[0], name)]
    if isinstance(template, str | bytes):
        return str(value) if isinstance(template, str) else str(value).encode()
    number = _parse_integer(value)
    if number is None or not isinstance(template, int | float) or type(template)(number) != number:
        raise DeepCurlError(f"{name!r} holds values such as {template!r}, and cannot store the class {value!r}")
    return type(template)(number)
