"""One table, saved in the ways that people and programs save it."""

import bz2
import datetime
import gzip
import io
import json

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from steepest import SteepestError
from steepest.core import memory
from steepest.tables import load_table, read_table
from steepest.tables.formats import compression

from .packing import workbook, zipped

ROWS = [
    ("北京市朝阳区", 1234.5, 3, datetime.date(2024, 1, 31)),
    ("上海, 浦东新区", -0.25, 12, datetime.date(2024, 2, 1)),
    ("广州市天河区", 17.0, 7, datetime.date(2023, 12, 5)),
    ("深圳市南山区", 8.75, 40, datetime.date(2024, 3, 20)),
]
NAMES = ["城市", "price", "units", "day"]
TRUE = pl.DataFrame(ROWS, NAMES, orient="row")
CLEAN = TRUE.write_csv()
HEADER, BODY = CLEAN.split("\n", 1)
MESSAGE = "please call me later, about lunch"
RECORDS = [dict(zip(NAMES, row, strict=True)) for row in ROWS]


def parquet():
    buffer = io.BytesIO()
    TRUE.write_parquet(buffer)
    return buffer.getvalue()


FORMS = {
    "clean": CLEAN,
    "tabs": TRUE.write_csv(separator="\t"),
    "pipes": TRUE.write_csv(separator="|"),
    "european": TRUE.write_csv(separator=";", decimal_comma=True, date_format="%d.%m.%Y"),
    "all quoted": TRUE.write_csv(quote_style="always"),
    "spaces after commas": CLEAN.replace(", ", "~").replace(",", ", ").replace("~", ", "),
    "separator hint": "sep=;\n" + TRUE.write_csv(separator=";"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "BOM": CLEAN.encode("utf-8-sig"),
    "GBK": CLEAN.encode("gbk"),
    "UTF-16": TRUE.write_csv(separator="\t").encode("utf-16"),
    "title": "Sales, by city\n\n" + CLEAN,
    "padded title": "Sales,,,\n,,,\n" + CLEAN,
    "export details": "Exported,2024-05-01\nRows,4\n" + CLEAN,
    "group names": "Where,What,,\n" + CLEAN,
    "units": f"{HEADER}\n,EUR,boxes,\n{BODY}",
    "empty rows": f"\n{HEADER}\n\n{BODY}  \n,,,\n",
    "trailing commas": CLEAN.replace("\n", ",,\n"),
    "totals and a source": CLEAN + "合计,1260,62,\n\nSource: our shop\n",
    "unlabelled totals": CLEAN + ",1260,62,\n",
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode(), 3),
    "zip": zipped(CLEAN),
    "JSON Lines with a BOM": TRUE.write_ndjson().encode("utf-8-sig"),
    "JSON array": json.dumps(RECORDS, default=str, indent=1),
    "Parquet": parquet(),
    "xlsx": workbook(
        {"Cover": [["Report"]], "Data": [["Sales"], [], NAMES, *ROWS, ["Total", 1260]]}
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_table(load, form):
    assert_frame_equal(load(FORMS[form]).frame, TRUE)
    assert_frame_equal(load(FORMS[form], load_table(TRUE).schema).frame.head(4), TRUE)


@pytest.mark.parametrize("start", ["", "Sales\n\n"])
@pytest.mark.parametrize("end", ["", ",,,\n\n", "Total,1260000,62000,\n", HEADER])
def test_a_long_file_is_read_alike(saved, start, end):
    path, expected = saved(f"{start}{HEADER}\n{BODY * 1000}{end}"), pl.concat([TRUE] * 1000)
    assert_frame_equal(read_table(path), expected)
    assert_frame_equal(load_table(path).frame, expected)


@pytest.mark.parametrize(
    ("late", "expected"),
    [
        ("0150", 150),
        ("0150\nx,0151", "0151"),
        ("2.5", 2.5),
        ("NA", None),
        ("9007199254740993", 9007199254740993),
    ],
)
def test_late_values_count(saved, late, expected):
    path = saved("a,b\n" + "".join(f"x,{at % 70 + 1}\n" for at in range(3000)) + f"x,{late}\n")
    assert read_table(path)["b"][-1] == expected


@pytest.mark.parametrize("repeats", [1, 4000])
def test_quotes_as_people_type_them(load, repeats):
    body = '5" pipe,1\n"two\nlines",2\n"Big" Joe,3\n7" pipe,4\n"say ""hi""",5\n'
    cells = load("item,n\n" + body * repeats).frame["item"].to_list()
    assert cells == ['5" pipe', "two\nlines", '"Big" Joe', '7" pipe', 'say "hi"'] * repeats


@pytest.mark.parametrize("above", [2, 20_000])
def test_a_ragged_line_is_named_and_no_row_is_dropped(load, above):
    start = "a,b\n" + "1,2\n" * above
    with pytest.raises(SteepestError, match=f"line {above + 2:,} has 3 cells"):
        load(start + "3,4,5\n6,7\n")
    assert load(start + "3\n6,7\n").frame.tail(2).rows() == [(3, None), (6, 7)]


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ("1.5,a\n2.5,b\n3.5,a\n", ["column_1", "column_2"], 3),
        ("?,4,a\n1,5,b\n2,6,a\n", ["column_1", "column_2", "column_3"], 3),
        ("p,x\ne,y\np,x\ne,x\n", ["column_1", "column_2"], 4),
        ("land,2019,2020\nPeru,5,6\nChad,7,3\n", ["land", "2019", "2020"], 2),
        ("0,1,2\n0.5,0.1,7\n0.7,0.2,8\n", ["0", "1", "2"], 2),
        (",a\n0,x\n1,y\n", ["column_1", "a"], 2),
        ("a,b\nr1,1,2\nr2,3,4\n", ["column_1", "a", "b"], 2),
        ("a,a, b \n1,2,3\n", ["a", "a_2", "b"], 1),
        ("weight\n2,5\n3,75\n4\n", ["weight"], 3),
        (" 1.5  2 3\n 2.5 10 4\n", ["column_1", "column_2", "column_3"], 2),
        ("a,b\nunknown,1\n2,3\n4,5\n", ["a", "b"], 3),
        ("sex,n\nTotal,5\nmale,2\nTotal,8\n", ["sex", "n"], 3),
        ("store,2024-01,2024-02\na,5,6\nb,7,3\n", ["store", "2024-01", "2024-02"], 2),
        ("dose,5,10,15,20\na,7,6,9,8\nb,7,3,12,30\n", ["dose", "5", "10", "15", "20"], 2),
        ("refused,4,5,a\n3,5,6,b\n2,4,5,a\n", [f"column_{n}" for n in (1, 2, 3, 4)], 3),
        ("A-12,x\nB-07,y\nC-44,z\n", ["column_1", "column_2"], 3),
        ("code,name\nB-07,y\nC-44,z\n", ["code", "name"], 2),
        (f"ok\t{MESSAGE}\njunk\t{MESSAGE}!\nok\t{MESSAGE}?\n", ["column_1", "column_2"], 3),
        (f"junk\ttext\njunk\t{MESSAGE}!\nok\t{MESSAGE}?\n", ["junk", "text"], 2),
        ("name\nSmith, John\nDoe, Jane\nLee, Ann\n", ["name"], 3),
        ('x\n1\n""\n3\n', ["x"], 3),
        ("400,410,420\n0.5,0.1,0.7\n0.2,0.3,0.1\n", ["400", "410", "420"], 2),
        ("genres\nA|B\nC\nA|B|C\nD\n", ["genres"], 4),
        ("x^2,y\n" + "1.5,2\n" * 200, ["x^2", "y"], 200),
        ("n,grade\n1,poor\n7,good\n3,average\n", ["n", "grade"], 3),
    ],
)
def test_header(load, text, names, rows):
    frame = load(text).frame
    assert (frame.columns, frame.height) == (names, rows)


def test_each_layout_decision_has_an_override(load):
    assert load("a,b\nc,d\n", header=False).frame.height == 2
    assert load("10,20\n1,2\n4,3\n", header=1).frame.columns == ["10", "20"]
    assert load("1,2\n4,3\n", names=["x", "y"]).frame.to_dicts()[0] == {"x": 1, "y": 2}
    assert load("a:b\n1:2\n", delimiter=":").frame.row(0) == (1, 2)
    assert load("名前\n東京\n".encode("shift_jis"), encoding="shift_jis").frame["名前"][0] == "東京"
    assert load(CLEAN + "Total,1260,62,\n", keep_rows=True).frame.height == 5
    book = workbook({"First": [["a", "b"], [1, 2]], "Second": [["c", "d"], [3, 4]]})
    assert (
        load(book, sheet="Second").frame.columns == load(book, sheet=2).frame.columns == ["c", "d"]
    )
    with pytest.raises(SteepestError, match="Did you mean 'Second'"):
        load(book, sheet="Secnd")
    with pytest.raises(SteepestError, match="Did you mean 'price'"):
        load(CLEAN, types={"prize": "category"})


def test_decisions_are_reported(load):
    text = "Report\n" + FORMS["european"] + "Total;1260;62;\n"
    codes = {note.code for note in load(text.encode("gbk")).notes}
    assert codes == {
        "encoding",
        "delimiter",
        "title-rows",
        "total-rows",
        "decimal-comma",
        "date-order",
    }


def test_workbook_cells_keep_their_values(load):
    rows = [["tiny", "code", "at"], *[[1.234567890123e-11, "0150", datetime.time(7, 30)]] * 2]
    assert load(workbook({"Data": rows})).frame.row(0) == tuple(rows[1])


@pytest.mark.parametrize("repeats", [1, 600])
def test_json_records_may_differ(load, repeats):
    text = '{"a": 1, "b": {"c": "x"}, "d": ["p", "q"]}\n{"a": "2.5"}\n' * repeats
    assert load(text).frame.head(2).to_dicts() == [
        {"a": 1.0, "b.c": "x", "d": "p|q"},
        {"a": 2.5, "b.c": None, "d": None},
    ]


BAD = {
    "empty": (b"", "is empty"),
    "blank": (b"\xef\xbb\xbf \r\n", "is empty"),
    "header only": (b"a,b\n", "no rows"),
    "picture": (b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 4, "binary"),
    "zeros": (bytes(500), "binary"),
    "web page": (b"<!DOCTYPE html>\n<p>Not found", "web page"),
    "cut gzip": (FORMS["gzip"][:-20], "cut short"),
    "cut xlsx": (FORMS["xlsx"][:-200], "damaged"),
    "damaged Parquet": (FORMS["Parquet"][:40] + b"PAR1", "damaged Parquet"),
    "bad JSON": (b'{"a": 1}\n{"a": }\n', "line 2"),
    "deep JSON": (b'{"a":' * 100_000, "nested"),
    "too wide": (b"a," * 100_001, "limit is 100,000"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_file_gets_its_cause(load, case):
    content, cause = BAD[case]
    with pytest.raises(SteepestError, match=f"table.csv.*{cause}"):
        load(content)


def test_a_bad_path_gets_its_cause(saved, tmp_path):
    saved(CLEAN, "sales[1].csv")
    assert read_table(tmp_path / "sales[1].csv").height == 4
    with pytest.raises(SteepestError, match=r"no such file. Did you mean 'sales\[1\].csv'"):
        read_table(tmp_path / "sales.csv")
    (tmp_path / "empty").mkdir()
    with pytest.raises(SteepestError, match="a folder with no CSV"):
        read_table(tmp_path / "empty")


def test_the_size_limit_applies_once_unpacked(load, monkeypatch):
    monkeypatch.setattr(memory, "max_file_bytes", lambda: 100_000)
    for packed in (gzip.compress(b"1,2\n" * 50_000), zipped("1,2\n" * 50_000)):
        with pytest.raises(SteepestError, match="memory"):
            load(packed)


def test_a_file_read_in_chunks_is_whole(load, monkeypatch):
    monkeypatch.setattr(compression, "_CHUNK_BYTES", 7)
    assert_frame_equal(load(CLEAN).frame, TRUE)


def test_a_json_key_may_change_its_shape(load):
    frame = load('{"a": 1}\n{"a": {"b": 2}}\n{"a": [3]}\n').frame
    assert frame.to_dict(as_series=False) == {"a": [1, None, 3], "a.b": [None, 2, None]}
