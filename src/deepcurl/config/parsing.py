"""Validate users' values against the settings classes. Each error is one line that begins with the key's `location`."""

from dataclasses import fields
from functools import cache
from typing import Any, get_args

from pydantic import TypeAdapter, ValidationError

from deepcurl.errors import DeepCurlError, build_unknown_name_error, prefix_errors


def parse_mapping(values: object, location: str) -> dict[Any, Any]:
    """Return a copy of `values`, which must be a dict."""
    if not isinstance(values, dict):
        raise DeepCurlError(f"{location}: expected keys and values, not {values!r}")
    return dict(values)


def validate_keys(values: dict[Any, Any], settings_classes: list[Any], location: str) -> None:
    """Raise DeepCurlError if a key of `values` is a field of none of `settings_classes`."""
    field_names = [field.name for settings_class in settings_classes for field in fields(settings_class)]
    with prefix_errors(location):
        for key in values:
            if key not in field_names:
                raise build_unknown_name_error("key", key, field_names)


def parse_settings[Settings](settings_class: type[Settings], values: dict[str, Any], location: str) -> Settings:
    """Return an instance of `settings_class`. Numbers that YAML left as text, such as 1e-3, are converted."""
    validate_keys(values, [settings_class], location)
    _validate_numbers(settings_class, values, location)
    try:
        settings: Settings = _get_adapter(settings_class).validate_python(values)  # type: ignore[arg-type]
    except ValidationError as errors:
        error = errors.errors()[0]
        message = error["msg"][0].lower() + error["msg"][1:]
        if error["type"] != "missing":
            message += f", not {error['input']!r}"
        raise DeepCurlError(f"{location}.{error['loc'][0]}: {message}") from None
    return settings


def _validate_numbers(settings_class: Any, values: dict[str, Any], location: str) -> None:
    """YAML reads `yes` and `on` as true, which pydantic would accept as the number 1."""
    for name, value in values.items():
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, bool) and name in _list_numeric_fields(settings_class):
                raise DeepCurlError(f"{location}.{name}: input should be a number, not {item}")


@cache
def _list_numeric_fields(settings_class: Any) -> set[str]:
    return {field.name for field in fields(settings_class) if {int, float} & {field.type, *get_args(field.type)}}


@cache
def _get_adapter(settings_class: Any) -> TypeAdapter[Any]:
    return TypeAdapter(settings_class)
