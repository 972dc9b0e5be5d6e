"""Align a table's columns for a terminal."""

from collections.abc import Container, Sequence


def format_table(rows: Sequence[Sequence[str]], left_aligned: Container[int] = (0,)) -> list[str]:
    """Return one line per row. Columns are right-aligned, except those whose index is in `left_aligned`."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if index in left_aligned else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]
