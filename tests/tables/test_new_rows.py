"""Reading rows to predict with the schema of the training file."""

import subprocess
import sys
from datetime import date, datetime

import pandas as pd
import pytest
from polars.testing import assert_frame_equal

from steepest import SteepestError
from steepest.storage.migrations import migrate
from steepest.storage.records import Record
from steepest.tables import Column, Schema, TableEncoder, load_table, read_table, write_table

TRAINING = """id;size;grade;zip;sex;sold;weight
1;7,5;7;020;F;31/01/2024;1 kg
2;8;8;120;M;01/02/2024;2,5 kg
3;9;A;030;F;02/02/2024;3 kg
"""
HEADER = "size,grade,zip,sex,sold,weight\n"
ROW = {"size": 7.0, "grade": "7", "zip": "020", "sex": "M", "sold": date(2024, 2, 1), "weight": 2.0}


@pytest.fixture
def schema(load):
    return load(TRAINING).schema


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "7,7.0,20,M,01/02/2024,2\n",
        HEADER.upper() + "7.0,7,020,m,2024-02-01,2 kg\n",
        "extra,weight,sold,sex,zip,grade,size\nx,2,45323,M,20,7,7\n",
    ],
)
def test_one_row_is_typed_as_in_training(load, schema, text):
    frame = load(text, schema).frame
    assert frame.to_dicts() == [ROW]
    assert frame.schema == load(TRAINING).frame.drop("id").schema


def test_python_rows(schema):
    row = ROW | {"grade": 7.0, "zip": 20}
    for source in (row, [row], pd.DataFrame([row]), pd.DataFrame([row]).iloc[0]):
        assert read_table(source, schema).to_dicts() == [ROW]


def test_empty_columns_keep_their_type(load, schema):
    frame = load(HEADER + ",,,M,,\n", schema).frame
    assert frame.schema == load(TRAINING).frame.drop("id").schema
    assert frame.row(0) == (None, None, None, "M", None, None)


def test_the_training_file_settles_doubts(load, schema):
    assert load("size;sex\n1,234;M\n", schema.select(["size"])).frame.item() == 1.234


def test_digits_that_were_labels_stay_labels_in_a_long_file(load, saved):
    schema = load("version,n\n1.10,1\n1.1,2\nbeta,3\nalpha,4\n").schema
    assert read_table(saved("version,n\n" + "1.10,1\n" * 300), schema)["version"][0] == "1.10"


def test_a_missing_column_is_named(load, schema):
    with pytest.raises(SteepestError, match=r"lacks 'sex'.*'gender'"):
        load(HEADER.replace("sex", "gender") + "7,7,20,M,,2\n", schema)
    assert (
        load_table({"size": [1]}, schema.select(["size", "sex"]), optional=["sex"]).frame.width == 1
    )


@pytest.mark.parametrize("row", ["big,7,20,M,,2", "7,7,20,M,,2 km", "7,7,20,M,soon,2"])
def test_a_column_of_another_kind_is_refused(load, schema, row):
    with pytest.raises(SteepestError, match="held in training"):
        load(HEADER + row, schema)


def test_unseen_categories_are_counted_and_cells_are_echoed(load, schema):
    table = load("sex,note\nX,1.50\nX,\nM.,007\n", schema.select(["sex"]))
    assert table.frame["sex"].to_list() == ["X", "X", "M"]
    assert table.unseen == {"sex": 2}
    assert {note.code for note in table.notes} == {"unseen-category", "respelled-category"}
    assert table.cells.rows() == [("X", "1.50"), ("X", None), ("M.", "007")]


def test_a_word_for_a_gap_is_no_new_category(load, schema):
    table = load("sex,n\nNA,1\nM,2\nnull,3\n", schema.select(["sex"]))
    assert (table.frame["sex"].to_list(), table.unseen) == ([None, "M", None], {})


def test_files_with_no_header_go_by_position(load):
    schema = load("39, Private, <=50K\n50, ?, >50K\n38, Private, <=50K\n").schema
    test = "|junk line\n25, Private, <=50K.\n44, ?, >50K.\n"
    assert load(test, schema).frame.rows() == [(25, "Private", "<=50K"), (44, None, ">50K")]
    inputs = schema.select(["column_1", "column_2"])
    assert_frame_equal(load(test, inputs).frame, load("25, Private\n44, ?\n", inputs).frame)
    with pytest.raises(SteepestError, match="`names`"):
        load("25\n44\n", inputs)


FORKED = """
import faulthandler, os, sys
import numpy as np, polars as pl
from steepest.tables import TableEncoder, load_table, read_table

rows = 2500
columns = {
    "price": [f"${at},000.50" for at in range(1, 101)] * 25,
    "sensor": np.resize([1.5, 2.5, 7.25, np.nan, -999], rows),
    "count": ["1", " 2", "NA", "7", "40"] * 500,
    "town": [" a", "b", "?", None, "c"] * 500,
    "when": [f"2024-01-{at % 28 + 1:02} 10:{at % 60:02}:00" for at in range(rows)],
    "day": ["31/01/2024", "01/02/2023", None, "NA", "05/06/2024"] * 500,
    "zoned": ["2024-01-31T10:00:00+02:00", "2024-02-01T10:00:00Z"] * 1250,
    "clock": ["7:30", "18:00"] * 1250,
    "flag": ["true", "false"] * 1250,
    "words": [f"it broke after {at} days" for at in range(rows)],
}
frame = pl.DataFrame(columns)
open(sys.argv[1], "w").write(frame.write_csv() + ",,,\\n\\n")
encoder = TableEncoder("numeric").fit(sys.argv[1])
expected, typed = encoder.transform(frame), load_table(frame).features
first = frame.row(0, named=True)
if os.fork() == 0:
    faulthandler.dump_traceback_later(90, exit=True)
    assert np.array_equal(encoder.transform(first), expected[:1])
    for source in (frame, typed, sys.argv[1]):
        assert np.array_equal(encoder.transform(source), expected)
    assert load_table(typed.row(0, named=True), encoder.schema_, echo=False).frame.height == 1
    assert read_table(frame).height == rows
    os._exit(0)
sys.exit(os.wait()[1] != 0)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot fork")
def test_a_forked_process_encodes_new_rows_and_never_hangs(tmp_path):
    run = subprocess.run(
        [sys.executable, "-c", FORKED, tmp_path / "rows.csv"], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("repeats", [1, 600])
@pytest.mark.parametrize(
    "rows", ["Average,1,2", "Total,3,3", "*Smith,1,", ",,\nb,1,1", "Source: us,,", "a,2,2\n,,\nb,,"]
)
def test_each_new_row_keeps_its_place(load, rows, repeats):
    schema = load("name,x,y\na,1,2\nb,2,5\n").schema
    text = "name,x,y\n" + "a,1,1\nb,2,2\n" * repeats + rows
    expected = [line.split(",")[0] or None for line in text.splitlines()[1:]]
    assert load(text, schema).frame["name"].to_list() == expected
    padded = load(text.replace("\nb", "\n\nb") + "\n,,\n,,\n", schema)
    assert padded.frame["name"].to_list() == expected
    assert "empty-rows" in [note.code for note in padded.notes]


def test_a_blank_line_is_a_row_of_one_column(load):
    assert load("x\n1\n\n3\n", load("x\n1\n2\n").schema).frame["x"].to_list() == [1, None, 3]


@pytest.mark.parametrize(
    ("training", "cell", "value"),
    [
        (["1%", "30%"], 12, 0.12),
        (["1%", "30%"], "0.12", 0.12),
        (["1%", "30%"], "90%", 0.9),
        (["1", "30"], "12%", 12),
        (["0.01", "0.3"], "12%", 0.12),
        (["0%", "100%"], 0.8, "both readings"),
        (["1%", "30%"], 5000, "neither reading"),
        (["1 kg", "3.5 kg"], "500 g", 0.5),
    ],
)
def test_a_new_number_is_put_on_the_scale_of_training(training, cell, value):
    schema = load_table({"x": training}).schema
    if isinstance(value, str):
        with pytest.raises(SteepestError, match=f"'x' is ambiguous.*{value}"):
            read_table({"x": cell}, schema)
    else:
        assert read_table({"x": cell}, schema).item() == value


def test_typed_percentages_read_back_as_they_are():
    table = load_table({"x": ["-5%", "0%", "2%", "3.5%", "5%"]})
    assert_frame_equal(read_table(table.frame, table.schema), table.frame)


@pytest.mark.parametrize("zone", ["+08:00", "Asia/Singapore"])
def test_an_offset_does_not_move_a_local_time(zone):
    schema = load_table({"at": ["2024-01-31 09:00", "2024-02-01 17:30"]}).schema
    times = pd.DataFrame({"at": pd.to_datetime(["2024-05-01 15:00"]).tz_localize(zone)})
    for source in (times, times.astype(str), times.to_dict("records")):
        table = load_table(source, schema, echo=False)
        assert table.frame.item() == datetime(2024, 5, 1, 15)
        assert [note.code for note in table.notes] == ["time-zone"]


def test_the_gap_that_pandas_makes_of_a_level(saved):
    path = saved("garage,n\nNone,1\nSingle,2\nDouble,3\n")
    table, encoder = load_table(path), TableEncoder("numeric").fit(path)
    for rows in (pd.read_csv(path), pd.concat([pd.read_csv(path)] * 400)):
        assert_frame_equal(read_table(rows, table.schema).head(3), table.frame)
        assert (encoder.transform(rows)[:3] == encoder.transform(path)).all()
    path = saved("garage,n\nNone,1\nSingle,2\n,3\n")
    schema = load_table(path).schema
    assert not load_table(path, schema).notes
    assert [note.code for note in load_table(pd.read_csv(path), schema).notes] == ["lost-level"]


def test_a_code_in_another_case_is_another_code():
    schema = load_table({"allele": ["A", "B"], "town": ["Oslo", "Lima"]}).schema
    assert read_table({"allele": "a", "town": "OSLO"}, schema).row(0) == ("a", "Oslo")


def test_a_duration_is_the_same_in_every_form(tmp_path):
    waits = pd.DataFrame({"wait": pd.to_timedelta([30, 5.5], "h"), "n": [1, 5]})
    table = load_table(waits)
    write_table(table.cells, tmp_path / "a.csv")
    assert "30:00:00" in (tmp_path / "a.csv").read_text()
    for source in (waits.to_dict("records"), tmp_path / "a.csv"):
        assert read_table(source, table.schema)["wait"].to_list() == [108_000, 19_800]


def test_the_range_of_training_tells_a_mark_from_a_group(load):
    small, large = (load(f"x;n\n0,5;1\n{top};2\n").schema for top in ("2,5", "2.000,5"))
    assert load("x,n\n1.234,1\n", small).frame["x"].item() == 1.234
    assert load("x,n\n1.234,1\n", large).frame["x"].item() == 1234
    assert load("x;n\n1,234;1\n", load("x,n\n0.5,1\n2.5,2\n").schema).frame["x"].item() == 1.234


def test_one_cell_does_not_overturn_training(load):
    schema = load("day,x\n31/01/2022,1.5\n01/06/2022,60.5\n").schema
    table = load('day,x\n01/06/2022,1.500\n06/25/2022,"2,5"\n', schema)
    assert table.frame.rows() == [(date(2022, 6, 1), 1.5), (date(2022, 6, 25), 2.5)]
    assert [note.code for note in table.notes] == ["stray-cells"] * 2


def test_a_column_of_an_earlier_format_converts_nothing():
    fields = {"name": "x", "kind": "number", "holds": "float", "unit": "kg"}
    migrate([record := Record("Column", fields)], 2)
    rows = {"x": ["1 kg", "2 KG", "3", "500 g", "<2 kg"]}
    schema = Schema((Column(**record.state),))
    assert read_table(rows, schema)["x"].to_list() == [1, 2, 3, None, None]


def test_other_columns_settle_one_that_training_left_open(load):
    schema = load("n,x\n2101,1.5\n7,2.5\n").schema
    assert load('n,x\n"2,101",1.5\n', schema).frame["n"].item() == 2101
