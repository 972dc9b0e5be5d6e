"""Format durations for logs and tables."""


def format_seconds(seconds: float) -> str:
    """Return `seconds` in at most two units, such as `42 s`, `7 min`, `3 h 05 min` or `4 days`."""
    minutes = round(seconds / 60)
    if seconds < 100:
        return f"{max(0, round(seconds))} s"
    if minutes < 60:
        return f"{minutes} min"
    return f"{minutes // 60} h {minutes % 60:02d} min" if minutes < 48 * 60 else f"{round(seconds / 86400)} days"
