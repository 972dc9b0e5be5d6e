"""Parsing of table files as spreadsheets and scripts save them."""

import csv
import io
import math

import openpyxl
import pytest
from helpers.errors import get_error_message
from hypothesis import given, settings
from hypothesis import strategies as st

from deepcurl.data.tables.table_file import read_table_file

REQUIRED_COLUMNS = {"id": ["id"], "true_label": ["true_label"]}


def read_columns(path):
    table = read_table_file(path, REQUIRED_COLUMNS)
    return [table.get_column(table.find_column(accepted_names)) for accepted_names in REQUIRED_COLUMNS.values()]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffid,true_label\r\n1,NA\r\n2,007\r\n",
        "id,true_label\r1,NA\r2,007",
        "sep=;\nID ; True Label\n1 ; NA\n2;007\n",
        'My 5" export, 2024\t\t\n\n"true-label"\t"id"\t\nNA\t1\t\n\t\t\n007\t2\t\n',
        ",id,true_label,notes\n0,1,NA,fine\n,id,true_label,notes\n1,2,007\n",
    ],
)
def test_spreadsheet_csv_variants_give_the_same_cells(workspace, text):
    assert read_columns(workspace.write_file("x.csv", text)) == [["1", "2"], ["NA", "007"]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("label", ["Bär", "frégate", "“Œuf” – 5 €"])
def test_encoding_is_detected_from_a_late_non_ascii_character(workspace, encoding, label):
    text = "id;true_label\r\n" + "1;a\r\n" * 50_000 + f"2;{label}\r\n"
    assert read_columns(workspace.write_file("x.csv", text.encode(encoding)))[1][-1] == label


def test_workbook_is_read_from_the_only_worksheet_with_the_columns(workspace):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes"])
    worksheet = workbook.create_sheet("labels")
    for row in (["My labels"], [], ["ID", "True label"], [1, "Bär"], [], [2.0, 0.5]):
        worksheet.append(row)
    workbook.save(path := workspace.directory / "x.xlsx")
    assert read_columns(path) == [["1", "2"], ["Bär", "0.5"]]
    assert read_table_file(path, REQUIRED_COLUMNS).line_numbers == [4, 6]
    workbook.copy_worksheet(worksheet)
    workbook.save(path)
    assert "save one as a separate file" in get_error_message(read_columns, path)


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (bytes(range(8)) * 20, "is not text"),
        ("id,name\n1,a", "needs a header row that names 'id' and 'true_label'"),
        ("id,true_label,ID\n1,a,2", "more than one column called 'id'"),
        ("id,true_label\n,\n", "no rows"),
        ("title\nid,true_label\n1,a\n2,b,c", "line 4: more cells than the header names"),
        ('id,true_label\n1,"a\n2,b', "line 2: unexpected end of data"),
    ],
)
def test_malformed_file_is_rejected_with_its_cause(workspace, content, expected_message):
    assert expected_message in get_error_message(read_columns, workspace.write_file("x.csv", content))


def parse_numbers(workspace, delimiter, cells):
    text = "\n".join(f'id{delimiter}"{cell}"' for cell in ["x", *cells])
    return read_table_file(workspace.write_file("x.csv", text), {"id": ["id"]}).parse_numbers("x")


@pytest.mark.parametrize(
    ("delimiter", "cells", "expected"),
    [
        (";", ["0,5", "1,234", "−2", "1,5E-03"], [0.5, 1.234, -2, 0.0015]),
        (",", ["1.234", "", "NA"], [1.234, math.nan, math.nan]),
        (";", ["1.234", "0.125"], [1.234, 0.125]),
    ],
)
def test_numbers_accept_either_decimal_separator(workspace, delimiter, cells, expected):
    assert parse_numbers(workspace, delimiter, cells) == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize(
    ("delimiter", "cells", "expected_message"),
    [
        (",", ["7", "1,234"], "line 3: '1,234' in column 'x' may be a decimal or have a thousands separator"),
        (";", ["1.234", "7"], "thousands separator"),
        (";", ["1.5", "2,5"], "mixes ',' and '.'"),
        (",", ["1", "high"], "line 3: 'high' in column 'x' is not a finite number"),
        (",", ["1e999"], "not a finite number"),
    ],
)
def test_ambiguous_or_invalid_number_is_rejected(workspace, delimiter, cells, expected_message):
    assert expected_message in get_error_message(parse_numbers, workspace, delimiter, cells)


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.lists(st.text('aé0,;|\t"\n ').map(str.strip), min_size=1), st.sampled_from(",;\t"))
def test_any_text_round_trips_through_csv(tmp_path_factory, labels, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([REQUIRED_COLUMNS, *enumerate(labels)])
    path = tmp_path_factory.getbasetemp() / "saved.csv"
    path.write_bytes(text.getvalue().encode())
    assert read_columns(path)[1] == labels
