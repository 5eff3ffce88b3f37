import csv
import zipfile
from datetime import date, datetime
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from steepest import SteepestError
from steepest.tables import load_table, read_table, write_table
from steepest.tables.formats import writing

FRAME = pl.DataFrame(
    {
        "城市": ["北京", 'a "b", c', None],
        "change": [-1.5, 1e-12, None],
        "code": ["0150", "0200", "1000"],
        "day": [date(2024, 1, 31), None, date(2024, 2, 1)],
        "at": [datetime(2024, 1, 31, 9, 30), None, datetime(2024, 2, 1)],
        "long": [2**60 + 1, -4, 5],
        "ok": [True, False, None],
    }
)
RISKY = pl.DataFrame({"=name": ["=1+1", "@SUM(A1)", "-2+3", " +cmd", "-5", "-1,5", "-3%", "-"]})


@pytest.mark.parametrize("suffix", [".csv", ".TSV", ".csv.gz", ".xlsx", ".parquet", ".jsonl"])
def test_what_is_written_reads_back(tmp_path, suffix):
    write_table(FRAME, tmp_path / f"out{suffix}")
    assert_frame_equal(read_table(tmp_path / f"out{suffix}"), FRAME, check_exact=True)


def test_csv_opens_right_in_a_spreadsheet(tmp_path):
    path = tmp_path / "out.csv"
    write_table(FRAME, path)
    assert path.read_bytes().startswith("\ufeff城市".encode())
    assert "北京,-1.5,0150,2024-01-31,2024-01-31 09:30:00," in path.read_text("utf-8")
    write_table(RISKY, path)
    cells = [row[0] for row in csv.reader(path.read_text("utf-8-sig").splitlines())]
    assert cells == ["'=name", "'=1+1", "'@SUM(A1)", "'-2+3", "' +cmd", "-5", "-1,5", "-3%", "-"]


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx"])
@pytest.mark.parametrize("repeats", [1, 500])
def test_text_that_was_kept_from_running_reads_back(tmp_path, suffix, repeats):
    cells = ["=1+1", "'=1+1", "\t=A1", "@x", "+1 555 123 4567", '="a"', "＝1", "'tis", "-5", "a"]
    frame = pl.DataFrame(
        {"=a": cells * repeats, "'=a": ["x"] * 10 * repeats, "@b": np.arange(10 * repeats) % 7}
    )
    write_table(frame, path := tmp_path / f"out{suffix}")
    assert_frame_equal(load_table(path).cells.cast(pl.String), frame.cast(pl.String))


def test_a_workbook_has_no_formula_and_true_numbers(tmp_path):
    write_table(RISKY.with_columns(echoed=pl.lit("-7.5")), tmp_path / "out.xlsx")
    sheet = zipfile.ZipFile(tmp_path / "out.xlsx").read("xl/worksheets/sheet1.xml").decode()
    assert "<f>" not in sheet
    assert openpyxl.load_workbook(tmp_path / "out.xlsx").active["A2"].value == "=1+1"
    assert "<v>-7.5</v>" in sheet


def test_refusals(tmp_path):
    with pytest.raises(SteepestError, match=r"\.csv"):
        write_table(FRAME, tmp_path / "out.doc")
    with pytest.raises(SteepestError, match="worksheet holds"):
        write_table(pl.DataFrame({"a": ["x" * 40_000]}), tmp_path / "out.xlsx")
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet", ".jsonl"])
def test_a_full_disk_loses_nothing(tmp_path, monkeypatch, suffix):
    path = tmp_path / f"out{suffix}"
    path.write_text("earlier")
    monkeypatch.setattr("secrets.token_hex", lambda size: "full")
    (tmp_path / f".full{suffix}").symlink_to("/dev/full")
    with pytest.raises(SteepestError, match="No space left"):
        writing.write_table(FRAME, path)
    assert path.read_text() == "earlier"


def test_added_numbers_follow_the_decimal_mark_of_the_source(tmp_path, load):
    table = load("kg;n\n2,6;1\n-200;2\nNA;3\n")
    rows = table.cells.drop("n").with_columns(predicted=pl.Series([2.75, -0.5, 1.0]))
    write_table(rows, tmp_path / "out.csv", table.decimal)
    lines = (tmp_path / "out.csv").read_text("utf-8-sig").splitlines()
    assert lines == ["kg;predicted", "2,6;2,75", "-200;-0,5", "NA;1,0"]
    write_table(rows, tmp_path / "out.xlsx", table.decimal)
    sheet = zipfile.ZipFile(tmp_path / "out.xlsx").read("xl/worksheets/sheet1.xml").decode()
    assert "<v>2.6</v>" in sheet
    assert "<v>-200</v>" in sheet


@pytest.mark.parametrize(
    ("text", "decimal"),
    [
        ("kg;n\n1,234;1\n", ","),
        ("kg;n\n2;1\n", ","),
        ('kg,n\n"2,5",1\n', ","),
        ("kg;n\n2.5;1\n", "."),
        ("kg,n\n2,1\n", "."),
        ('kg,n\n"1,234.5",1\n', "."),
    ],
)
def test_new_rows_have_their_own_decimal_mark(load, text, decimal):
    assert load(text, load("kg;n\n2,6;1\n3;2\n").schema).decimal == decimal


def test_a_workbook_shows_each_cell_as_it_was_written(tmp_path):
    cells = {
        "sku": ["12E3", "45E10"],
        "version": ["1.10", "1.1"],
        "price": ["12.50", "3.25"],
        "a": ["{=1+1}", "http://example.com"],
        "A": ["7", "NA"],
    }
    write_table(pl.DataFrame(cells), tmp_path / "out.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert [*sheet.values] == [
        tuple(cells),
        ("12E3", "1.10", 12.5, "{=1+1}", 7),
        ("45E10", "1.1", 3.25, "http://example.com", "NA"),
    ]
    assert (sheet["C2"].number_format, sheet["D2"].data_type) == ("0.00", "s")
