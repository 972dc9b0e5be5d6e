"""Number formatting for the page and the terminal."""

MISSING_VALUE = "–"


def format_count(count: int, singular: str, plural: str | None = None) -> str:
    """Return `count` with its noun, such as "1 image" or "1,200 images". `plural` defaults to `singular` + "s"."""
    noun = singular if count == 1 else plural or f"{singular}s"
    return f"{count:,} {noun}"


def _format_number(value: float | None, format_spec: str) -> str:
    """Format `value` with a typographic minus sign."""
    return MISSING_VALUE if value is None else format(value, format_spec).replace("-", "−")


def format_integer(value: float | None) -> str:
    return _format_number(value, ",.0f")


def format_decimal(value: float | None, digits: int = 2) -> str:
    return _format_number(value, f".{digits}f")


def format_percent(fraction: float | None) -> str:
    return _format_number(fraction, ".1%")


def format_points(difference: float | None) -> str:
    """Format a `difference` between two fractions as signed percentage points."""
    return _format_number(None if difference is None else 100 * difference, "+.1f")
