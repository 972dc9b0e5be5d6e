"""The apostrophe that keeps a spreadsheet from evaluating a cell. Standard library only."""

FORMULA_PREFIXES = tuple("=+-@\t\r")


def add_formula_guard(cell: str) -> str:
    """Prepend an apostrophe if a spreadsheet would evaluate `cell`."""
    return f"'{cell}" if cell.startswith(FORMULA_PREFIXES) else cell


def remove_formula_guard(cell: str) -> str:
    """Remove the apostrophe that keeps a spreadsheet from evaluating `cell`."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_PREFIXES) else cell
