"""The encodings of a table, and which files in `tables/` are replaced."""

import io
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from deepcurl.paths import StudyPaths
from deepcurl.report.table_files import write_tables
from deepcurl.report.table_formats import Grid, Table, encode_csv, encode_html, encode_latex, escape_latex

TABLE = Table(
    "example",
    "50% of <it>",
    [{"name": "=1+1", "value": -0.1234567890123}, {"name": 'a, "b"', "value": None}],
    Grid(["Name", "Value"], "lr", ["R&D <b>", ["a_1", "−0.12"], "second", ["[x]", "–"]]),
)


def test_csv_has_full_precision_and_no_formula():
    frame = pd.read_csv(io.StringIO(encode_csv(TABLE)))
    assert frame["name"].tolist() == ["'=1+1", 'a, "b"']
    np.testing.assert_array_equal(frame["value"], [-0.1234567890123, np.nan])


def test_latex_is_a_booktabs_tabular():
    assert encode_latex(TABLE).splitlines()[1:] == [
        r"% \caption{50\% of \textless{}it\textgreater{}}",
        r"\begin{tabular}{@{}lr@{}}",
        r"\toprule",
        r"Name & Value \\",
        r"\midrule",
        r"\multicolumn{2}{@{}l@{}}{\emph{R\&D \textless{}b\textgreater{}}} \\",
        r"a\_1 & $-$0.12 \\",
        r"\addlinespace",
        r"\multicolumn{2}{@{}l@{}}{\emph{second}} \\",
        r"{}[x] & -- \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [("\\input{x}", r"\textbackslash{}input\{x\}"), ("a\n\nb\0", "a b"), ("a---b", "a-{}-{}-b"), ("*a", "{}*a")],
)
def test_latex_text_is_literal(text, expected):
    assert escape_latex(text) == expected


def test_random_text_leaves_no_active_latex_character():
    rng = np.random.default_rng(0)
    for _ in range(300):
        source = escape_latex("".join(rng.choice(list("\\{}$&#^_%~ \n-[a1"), 12)))
        remainder = re.sub(r"\\text(backslash|asciitilde|asciicircum)\{\}|\\[{}$&#_%]|\{\}", "", source)
        assert set(remainder) <= set(" -[a1"), source


def test_html_escapes_headings_and_the_caption():
    page = encode_html(TABLE)
    assert "R&amp;D &lt;b&gt;" in page and "50% of &lt;it&gt;" in page


def test_rerun_replaces_and_deletes_only_unedited_files(tmp_path):
    paths = StudyPaths(tmp_path)
    assert write_tables(paths, [TABLE, replace(TABLE, file_stem="stale")]) == []
    for name in ("example.tex", "stale.tex", "new.csv"):
        (paths.tables / name).write_text("mine")
    (paths.tables / "copy.csv").write_bytes((paths.tables / "stale.csv").read_bytes())
    tables = [replace(TABLE, records=[{"name": "updated"}]), replace(TABLE, file_stem="new")]
    for _ in range(2):
        assert write_tables(paths, tables) == [paths.tables / "example.tex", paths.tables / "new.csv"]
        contents = {path.name: path.read_text() for path in paths.tables.iterdir()}
        assert {name for name in contents if name.startswith(("stale", "copy"))} == {"stale.tex", "copy.csv"}
        assert [contents[name] for name in ("example.tex", "stale.tex", "new.csv")] == ["mine"] * 3
        assert contents["example.csv"] == "name\nupdated\n"
