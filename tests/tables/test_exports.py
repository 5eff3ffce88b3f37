"""Files as programs export them and as people type them, each beside the table that it means."""

import io
import json
from datetime import date

import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from steepest import SteepestError
from steepest.tables import load_table

from .packing import workbook, zipped

ROWS = [
    ("Oslo", "red", 1200.5, 3),
    ("New York", "blue", 80.25, 12),
    ("Lima", "red", 17.0, 7),
    ("Cape Town", "blue", 2408.75, 40),
    ("Pune", "red", 310.5, 9),
    ("Kyiv", "blue", 55.5, 21),
]
NAMES = ["city", "team", "price", "units"]
TRUE = pl.DataFrame(ROWS, NAMES, orient="row")
CLEAN = TRUE.write_csv()
HEADER, *LINES = CLEAN.splitlines(keepends=True)
BODY, TOP, BOTTOM = "".join(LINES), "".join(LINES[:3]), "".join(LINES[3:])
PANDAS = TRUE.to_pandas()


def aligned(gap, edge=""):
    lines = [
        f"{row[0]:<10}{gap}{row[1]:<5}{gap}{row[2]:>8}{gap}{row[3]:>5}" for row in [NAMES, *ROWS]
    ]
    return [f"{edge}{line}{edge}\n" for line in lines]


def feather():
    TRUE.write_ipc(buffer := io.BytesIO())
    return buffer.getvalue()


PIPES, RULE = aligned(" | ", "|"), "+" + "-" * 11 + "+-------+----------+------+\n"
MONEY = TRUE.with_columns(price=pl.Series([f"${row[2]:,.2f}" for row in ROWS])).write_csv()
FORMS = {
    "dashes for units": f"{HEADER},,-,-\n{BODY}",
    "questions and ids": HEADER + "Where?,Which?,How much?,How many?\n{a},{b},{c},{d}\n" + BODY,
    "many comments": "".join(f"# note {at}, of many; see above\n" for at in range(150)) + CLEAN,
    "a source with commas": CLEAN + "Source: the shop, 2024\n",
    "a long source": CLEAN + "\nFigures are, as ever, rough, late, and partial, too\n",
    "a signature": CLEAN + "\nPrepared by Ann\nConfidential\n",
    "a sentence": CLEAN + "All prices are in dollars and include tax,,,\n",
    "statistics": CLEAN + "Mean,,678.75,15.33\nMax,,2408.75,40\nCount,,6,6\n",
    "a summary apart": CLEAN + "\nSummary,,,\nCount,6,,\nExported:,2024-01-31,,\n",
    "a worded total": CLEAN + "Total sales,,4072.5,92\n",
    "formatted sums": MONEY + ',,"$4,072.50",92\n',
    "subtotals": f"{HEADER}{TOP}Subtotal,,1297.75,22\n{BOTTOM}Subtotal,,2774.75,70\n",
    "group totals": f"{HEADER}{TOP}North Total,,1297.75,22\n{BOTTOM}Grand Total,,4072.5,92\n",
    "a total on top": f"{HEADER}Total,,4072.5,92\n{BODY}",
    "a small table below": CLEAN + "\nBy team\nteam,cities,sum,most\nred,3,1528,9\n",
    "joined files": f"\ufeff{HEADER}{TOP}\ufeff{HEADER}{BOTTOM}",
    "double spaced": CLEAN.replace("\n", "\n\n"),
    "aligned": "".join(aligned("  ")),
    "aligned with tabs": TRUE.write_csv(separator="\t").replace("Oslo\t", "Oslo\t\t"),
    "closely aligned": "".join(aligned(" ")),
    "NumPy's header": "# " + TRUE.write_csv(separator=" "),
    "a comment within": f"{HEADER}{TOP}# measured again\n{BOTTOM}",
    "Chinese commas": CLEAN.replace(",", "，"),
    "double colons": CLEAN.replace(",", "::"),
    "spaces and quotes": TRUE.write_csv(separator=" "),
    "Markdown": PIPES[0] + "|:--|---|--:|--:|\n" + "".join(PIPES[1:]),
    "MySQL": RULE + PIPES[0] + RULE + "".join(PIPES[1:]) + RULE + "6 rows in set\n",
    "psql": "".join([aligned("|")[0], RULE[1:-2] + "\n", *aligned("|")[1:], "(6 rows)\n"]),
    "forced text": CLEAN.replace("Oslo", '="Oslo"').replace("80.25", '"=""80.25"""'),
    **{f"JSON {orient}": PANDAS.to_json(orient=orient) for orient in ("columns", "index", "split")},
    "JSON table": PANDAS.to_json(orient="table", index=False),
    "JSON lists": json.dumps(TRUE.to_dict(as_series=False)),
    "JSON answer": json.dumps({"ok": True, "result": {"page": 1, "items": TRUE.to_dicts()}}),
    "JSON cells": json.dumps({"range": "A1:D7", "values": [NAMES, *ROWS]}),
    "Feather": feather(),
    "zipped with a readme": zipped(CLEAN, {"README.txt": "About"}),
    "a cover sheet": workbook(
        {"About": [["Author", "Ann"], ["Year", 2024]], "Data": [NAMES, *ROWS]}
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_export_gives_the_same_table(load, form):
    assert_frame_equal(load(FORMS[form]).frame, TRUE)
    new = load(FORMS[form], load_table(TRUE).schema).frame  # Totals stay among new rows.
    assert_frame_equal(
        new.filter(pl.col("city").is_in(TRUE["city"].to_list())), TRUE, check_dtypes=False
    )


@pytest.mark.parametrize(
    "last",
    [
        "Max,red,5,1",
        "Total Recall,red,5,1",
        "*NSYNC,red,5,1",
        "Rome,,,",
        "\nRome,,5,",
        "Note,red,,",
    ],
)
def test_a_last_row_of_data_stays(load, last):
    assert load(CLEAN + last).frame.height == 7


def test_a_sparse_last_row_is_no_total(load):
    assert (
        load(
            "name,a,b\nx,1,1\n" + "".join(f"p{at},0,0\n" for at in range(9)) + "z,1,1\n"
        ).frame.height
        == 11
    )


def test_a_first_row_of_data_stays(load):
    assert (
        load(f"{HEADER}Rome,red,refused,refused\n{BODY * 5}Bern,red,refused,3\n").frame.height == 32
    )
    assert load(f"{HEADER}Rome,green,absent,sick\n{BODY * 5}").frame.height == 31
    assert load(f"{HEADER}NA,NA,NA,NA\n{BODY}").frame.height == 7


@pytest.mark.parametrize(("total", "height"), [(3, 10), (4, 15)])
def test_a_category_named_total_goes_only_if_it_adds_up(load, total, height):
    rows = (f"M,{at},1\nF,{at},2\nTotal,{at},{total}\n" for at in range(2000, 2005))
    assert load("sex,year,n\n" + "".join(rows)).frame.height == height


@pytest.mark.parametrize("cell", ["New York", "2024-01-31 10:00", "12 kg", "it broke after 3 days"])
def test_one_column_is_not_split_at_its_spaces(load, cell):
    for name in ("place", "the place"):
        assert load(f"{name}\n" + f"{cell}\n" * 5).frame.shape == (5, 1)


@pytest.mark.parametrize(
    ("header", "names"),
    [
        (
            "id,Before,,After,\n,mean,sd,mean,sd",
            ["id", "Before mean", "Before sd", "After mean", "After sd"],
        ),
        (
            ",Before,,After,\nid,mean,sd,mean,sd",
            ["id", "Before mean", "Before sd", "After mean", "After sd"],
        ),
        (",a,a,b,c\n,min,max,sum,sum\nid,,,,", ["id", "a min", "a max", "b", "c"]),
        ("Report,,,,\nid,a,a,,b", ["id", "a", "a_2", "column_4", "b"]),
    ],
)
def test_names_in_several_rows(load, header, names):
    text = header + "\n" + "".join(f"p{at},{at}.5,2,{at * at},7\n" for at in range(8))
    table = load(text)
    assert (table.frame.columns, table.frame.height) == (names, 8)
    assert_frame_equal(load(text, table.schema).frame, table.frame)


@pytest.mark.parametrize("name", ['""', "Unnamed: 0", "...1"])
def test_an_index_with_gaps_is_no_feature(load, name):
    text = f"{name},a,b\n" + "".join(
        f'"{3 * at + at % 2}",{at % 5}.5,{at % 3}\n' for at in range(9)
    )
    assert load(text).schema.features == ["a", "b"]


def test_a_printed_frame(load):
    frame = load(pd.DataFrame({"kind": ["a", "b", "a"], "x": [1.5, 2.5, 10]}).to_string()).frame
    assert frame.rows() == [(0, "a", 1.5), (1, "b", 2.5), (2, "a", 10)]


def test_aligned_cells_may_be_empty_or_hold_spaces(load):
    text = "          mpg cyl  disp\nMazda RX4  21   6 160.0\nValiant    18     225.0\n"
    text += "Fiat 128   32   4  78.7\n"
    assert load(text).frame.rows()[:2] == [("Mazda RX4", 21, 6, 160), ("Valiant", 18, None, 225)]
    text = '18.0   8   130.0\t"a car"\n15.0   8   ?\t"a van"\n16.0   4   95.0\t"a car"\n'
    assert load(text).frame.row(1) == (15, 8, None, "a van")


def test_quotes_escaped_with_a_backslash(load):
    assert load('a,b\n"say \\"hi\\", ok",1\nx,2\n').frame.row(0) == ('say "hi", ok', 1)
    assert load('a,b\n"C:\\temp\\",1\n"D:\\",2\n').frame.row(0) == ("C:\\temp\\", 1)


def test_lines_are_counted_past_cells_with_line_breaks(load):
    table = load("note,n\n" + '"two\nlines",1\nx,\n' * 5000 + "x\ny,2\n")
    assert table.frame.tail(4).rows() == [("two\nlines", 1), ("x", None), ("x", None), ("y", 2)]
    assert table.notes[0].message.startswith("Line 15,002 has")


def test_a_bank_statement(load):
    text = (
        "Account:;DE12 3456\nPeriod:;01.01.2024 - 31.03.2024\nBalance:;1.000,00 EUR\n\n"
        "Date;Payee;Amount;Balance;\n"
        "02.01.2024;Baker, Ltd;3,50 DR;996,50;\n15.01.2024;Work;2.100,00 CR;3.096,50;\n"
        "01.02.2024;Rent;900,00 DR;2.196,50;\n\nClosing balance;;;2.196,50;\n"
    )
    assert load(text.encode("cp1252")).frame.rows() == [
        (date(2024, 1, 2), "Baker, Ltd", -3.5, 996.5),
        (date(2024, 1, 15), "Work", 2100, 3096.5),
        (date(2024, 2, 1), "Rent", -900, 2196.5),
    ]


@pytest.mark.parametrize("repeats", [2, 400])
@pytest.mark.parametrize("line", ["Rome,17.5,3", "Rome,red\n1900.5,4", "red,80.25,12"])
def test_a_short_line_whose_cells_have_moved_is_refused(load, repeats, line):
    text = f"{HEADER}{BODY * repeats}{line}\n{BODY}"
    with pytest.raises(
        SteepestError, match=f"line {6 * repeats + 2 + line.count(chr(10)):,} has too few cells"
    ):
        load(text)
    assert load(text, keep_rows=True).frame.height == text.count("\n") - 1


@pytest.mark.parametrize("repeats", [2, 400])
def test_a_line_that_lacks_its_last_cells_is_reported(load, repeats):
    table = load(f"{HEADER}{BODY * repeats}Oslo,red,5\r\nLima,red,7,\r\n{BODY}")
    assert table.frame.row(6 * repeats) == ("Oslo", "red", 5, None)
    assert table.notes[0].message.startswith(f"Line {6 * repeats + 2:,} has too few")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN + "\nteam,cities,sum,most\n" + "red,3,1528,9\n" * 20, "a second table"),
        (zipped(CLEAN, {"more.csv": CLEAN}), "several files"),
        (b"$FL2@(#) IBM SPSS" + bytes(99), "SPSS"),
        (workbook({"Data": [NAMES, *ROWS]}, stray=(1_048_575, 16_383)), "stray cells"),
        ("a,b\n“x, y”,1\nz,2\nw,3\n", "line 2 has 3 cells"),
        ("name,price\na,1,200\nb,1,950\n", "line 2 has 3 cells"),
        ("a,b,c\n1,2,3\n4;5;6\n7,8,9\n2,2,1\n", "line 3 has too few"),
    ],
    ids=["two tables", "two files", "SPSS", "a far cell", "curly", "thousands", "mixed"],
)
def test_what_is_ambiguous_or_foreign_gets_its_cause(load, content, cause):
    with pytest.raises(SteepestError, match=cause):
        load(content)
