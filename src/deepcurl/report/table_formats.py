"""A result table, and its encodings as CSV, LaTeX and HTML. Text in a cell is never interpreted."""

import csv
import html
import io
import re
from dataclasses import dataclass

from deepcurl.data.tables.formula_guard import add_formula_guard
from deepcurl.paths import SIGNATURE
from deepcurl.utils.parquet import Row

LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "`": r"\textasciigrave{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': "''", "−": "$-$", "–": "--"}
)
HTML_STYLE = (
    "body{font:14px system-ui,sans-serif;margin:1rem}table{border-collapse:collapse;border-block:2px solid}"
    "th,td{padding:.2rem .5rem;white-space:nowrap;text-align:left}thead{border-bottom:1px solid}.r{text-align:right}"
)


@dataclass(frozen=True)
class Grid:
    """Formatted cells. A row that is a single string is a heading across all columns."""

    headers: list[str]
    alignments: str  # "l" or "r" for each column
    rows: list[list[str] | str]


@dataclass(frozen=True)
class Table:
    file_stem: str
    caption: str
    records: list[Row]  # unrounded, for the CSV file; at least one
    grid: Grid
    page_grids: list[Grid] | None = None  # the parts of `grid` for LaTeX, if it may be wider than a page


def encode_csv(table: Table) -> str:
    """Return the records with full precision. A missing value is an empty cell."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(table.records[0])
    for record in table.records:
        writer.writerow(add_formula_guard(value) if isinstance(value, str) else value for value in record.values())
    return buffer.getvalue()


def escape_latex(text: str) -> str:
    """Return LaTeX source that typesets `text` on one line, also as the first cell of a row."""
    words = "".join(character if character.isprintable() else " " for character in text).split()
    source = re.sub("-(?=-)", "-\0", " ".join(words)).translate(LATEX_ESCAPES)
    return re.sub(r"\0|^(?=[\[*(])", "{}", source)  # a ligature, or an option of the preceding `\\` or rule


def encode_latex(table: Table) -> str:
    """Return a `tabular` environment for each page grid. It needs only the package booktabs."""
    tabulars = "\\par\\medskip\n".join(map(_format_tabular, table.page_grids or [table.grid]))
    return (
        f"% {SIGNATURE}. Requires \\usepackage{{booktabs}}.\n% \\caption{{{escape_latex(table.caption)}}}\n{tabulars}"
    )


def _format_tabular(grid: Grid) -> str:
    def format_row(row: list[str] | str) -> str:
        if isinstance(row, str):
            return rf"\multicolumn{{{len(grid.headers)}}}{{@{{}}l@{{}}}}{{\emph{{{escape_latex(row)}}}}} \\"
        return " & ".join(map(escape_latex, row)) + r" \\"

    lines = [rf"\begin{{tabular}}{{@{{}}{grid.alignments}@{{}}}}", r"\toprule", format_row(grid.headers), r"\midrule"]
    for index, row in enumerate(grid.rows):
        if index and isinstance(row, str) and not isinstance(grid.rows[index - 1], str):
            lines.append(r"\addlinespace")
        lines.append(format_row(row))
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def encode_html(table: Table) -> str:
    """Return a page with the table, which `snakemake --report` can display."""
    grid, caption = table.grid, html.escape(table.caption)

    def format_row(row: list[str] | str, tag: str = "td") -> str:
        if isinstance(row, str):
            return f'<tr><td colspan="{len(grid.headers)}"><i>{html.escape(row)}</i></td></tr>'
        cells = zip(grid.alignments, map(html.escape, row), strict=True)
        return f"<tr>{''.join(f'<{tag} class="{alignment}">{text}</{tag}>' for alignment, text in cells)}</tr>"

    lines = [
        f'<!doctype html>\n<!-- {SIGNATURE} -->\n<html lang="en"><meta charset="utf-8">',
        f"<title>{table.file_stem}</title><style>{HTML_STYLE}</style>\n<p>{caption}</p>",
        f"<table><thead>{format_row(grid.headers, 'th')}</thead><tbody>",
        *map(format_row, grid.rows),
        "</tbody></table></html>\n",
    ]
    return "\n".join(lines)
