"""A source's own structure: totals, merged cells, quotes, arrays and tables with a log."""

import datetime
import io
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.io
import scipy.sparse
import xlsxwriter
from polars.testing import assert_frame_equal

from steepest import SteepestError
from steepest.tables import load_table, read_table
from steepest.tables.streaming.stream import open_stream

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(30, 3)), RNG.integers(0, 2, 30)


def test_a_name_alone_makes_no_total(load):
    tests = ["Glucose", "Protein total", "Subtotal gastrectomy", "Average", "Total"] * 60
    rows = pl.DataFrame({"test": tests, "panel": ["A", None, None] * 100})
    text = rows.with_columns(value=RNG.integers(50, 60, 300)).write_csv()
    assert load(text).frame.height == 300


@pytest.mark.parametrize("n_rows", [10, 50, 1000])
def test_a_level_called_average_is_no_mean(load, n_rows):
    for seed in range(10):
        stars = np.random.default_rng(seed).integers(1, 6, n_rows)
        words = np.array(["", "Poor", "Fair", "Average", "Good", "Excellent"])[stars]
        assert load(pl.DataFrame({"word": words, "n": stars}).write_csv()).frame.height == n_rows


@pytest.mark.parametrize(
    "last", ["Total,,110", "Average,,27.5", "Total,,110\nMean,,27.5\nMax,,44\nCount,,4"]
)
def test_totals_below_rows_that_look_like_statistics(load, last):
    frame = load(f"shop,member,sales\na,Y,10\nb,N,25\nMax,Y,31\nSD,N,44\n{last}\n").frame
    assert frame["sales"].to_list() == [10, 25, 31, 44]


def test_a_last_row_of_sums_needs_no_known_word(load):
    assert load("a,n\n" + "x,7\ny,9\n" * 5 + "Итого,80\n").frame.height == 10


@pytest.mark.parametrize("cell", ["Via Roma, 7\nMilano", "Food, 5\nService, 3\nWould return"])
@pytest.mark.parametrize("n_rows", [3, 3000])
def test_a_cell_of_several_lines_stays_one(load, cell, n_rows):
    rows = pl.DataFrame({"text": [cell, "plain"] * n_rows, "n": [4, 5] * n_rows})
    assert_frame_equal(load(rows.write_csv()).frame, rows)


def test_long_ids_in_json_lines_survive_a_fraction(load):
    lines = [f'{{"id": {10**18 + at}}}\n' for at in range(2000)]
    assert load("".join(lines) + '{"id": 1.5}\n').frame["id"].n_unique() == 2001


def test_a_total_that_does_not_add_up_stays_and_is_reported(load):
    table = load("shop,sales\na,10\nb,20\nc,40\nTotal,75\n")
    assert (table.frame.height, table.notes[0].code) == (4, "kept-total")


def test_totals_that_span_blocks_are_dropped_as_in_a_whole_read(saved):
    sales, lines = RNG.integers(1, 999, (6, 3000)), ["shop,sales,twice"]
    for region in sales:
        lines += [f"shop {value % 7},{value},{2 * value}" for value in region]
        lines += [f"Subtotal,{region.sum()},{2 * region.sum()}"]
    path = saved("\n".join([*lines, f"Total,{sales.sum()},{2 * sales.sum()}\n"]))
    stream = open_stream(path, memory="1MB")
    blocks = stream.blocks(stream.sample(0).schema)
    assert len(blocks) > 6
    for frame in (read_table(path), pl.concat(block.read().frame for block in blocks)):
        assert frame["sales"].to_list() == sales.ravel().tolist()


@pytest.mark.parametrize("delimiter", ["\t", ","])
@pytest.mark.parametrize("n_rows", [60, 6000])
def test_stray_quotes_swallow_no_rows(load, delimiter, n_rows):
    names = [f"plain shelf {at}" for at in range(n_rows)]
    names[-50], names[-10] = '"Oak look shelf', 'shelf board 24"'
    lines = (f"{at % 7}{delimiter}{name}\n" for at, name in enumerate(names))
    assert load(f"stock{delimiter}name\n" + "".join(lines)).frame["name"].to_list() == names


def test_stray_quotes_around_an_irregular_line_are_refused(load):
    lines = [f"{at},shelf {at}\n" for at in range(60)]
    lines[5], lines[45] = '5,"Oak shelf, cut short\n', '45,board 24"\n'
    with pytest.raises(SteepestError, match="line 7 has 3 cells"):
        load("stock,name\n" + "".join(lines))


def test_a_very_long_cell(load):
    essay = ("word, and more " * 100 + "\n") * 200 + "end"
    rows = pl.DataFrame({"text": ["short", essay, *["short"] * 300], "n": np.arange(302) / 2})
    assert_frame_equal(load(rows.write_csv()).frame, rows)


def test_utf8_that_is_rich_in_symbols(load):
    assert load("a,b\n😀😀,§¶\n").frame.row(0) == ("😀😀", "§¶")


def sheet_bytes(fill):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer) as book:
        fill(book.add_worksheet(), book)
    return buffer.getvalue()


def test_merged_cells_hold_for_all_that_they_cover(load):
    def fill(sheet, book):
        sheet.merge_range("A1:C1", "Sales report")
        sheet.write_row("A2", ["region", "shop", "sales"])
        sheet.merge_range("A3:A4", "North")
        sheet.merge_range("A5:A6", "South")
        sheet.write_column("B3", ["a", "b", "c", "d"])
        sheet.write_column("C3", [5, 7, 1, 4])
        sheet.merge_range("A8:C8", "Prepared by Ann")

    frame = load(sheet_bytes(fill)).frame
    assert frame["region"].to_list() == ["North", "North", "South", "South"]


def test_a_merged_header_may_have_years_under_it(load):
    def fill(sheet, book):
        sheet.merge_range("A1:A2", "region")
        sheet.merge_range("B1:C1", "Sales")
        for row, cells in enumerate([[None, 2023, 2024], ["a", 5, 6], ["b", 7, 3]], 1):
            sheet.write_row(row, 0, cells)

    frame = load(sheet_bytes(fill)).frame
    assert (frame.columns, frame.height) == (["region", "Sales 2023", "Sales 2024"], 2)


@pytest.mark.parametrize("shown", ["[h]:mm", "h:mm"])
def test_excel_durations_are_seconds(load, shown):
    def fill(sheet, book):
        sheet.write("A1", "worked")
        sheet.write_column("A2", [5 / 24, 30 / 24, 47 / 24], book.add_format({"num_format": shown}))

    assert load(sheet_bytes(fill)).frame["worked"].to_list() == [18_000, 108_000, 169_200]


def test_real_times_of_1900_are_no_durations(load):
    times = [datetime.datetime(1900, 6, 15, 10), datetime.datetime(1901, 1, 2, 8)]

    def fill(sheet, book):
        sheet.write("A1", "observed")
        sheet.write_column("A2", times, book.add_format({"num_format": "yyyy-mm-dd hh:mm"}))

    assert load(sheet_bytes(fill)).frame["observed"].to_list() == times


def test_a_newer_excel_error_is_a_gap(load):
    def fill(sheet, book):
        sheet.write_column("A1", ["a", 1, 2])
        sheet.write_column("B1", ["b", 3])
        sheet.write_formula("B3", "=1/0", None, "#DIV/0!")

    original, buffer = zipfile.ZipFile(io.BytesIO(sheet_bytes(fill))), io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as changed:
        for name in original.namelist():
            changed.writestr(name, original.read(name).replace(b"#DIV/0!", b"#SPILL!"))
    assert load(buffer.getvalue()).frame.rows() == [(1, 3), (2, None)]


def test_parquet_with_a_fixed_offset(tmp_path):
    times = pd.to_datetime(["2024-01-01T03:00:00+05:30", "2024-01-02T04:00:00+05:30"])
    pd.DataFrame({"at": times}).to_parquet(tmp_path / "a.parquet")
    first = datetime.datetime(2023, 12, 31, 21, 30, tzinfo=datetime.UTC)
    assert read_table(tmp_path / "a.parquet")["at"][0] == first


@pytest.mark.parametrize(
    ("log", "name"), [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg")]
)
def test_a_table_with_a_log_is_refused_by_name(tmp_path, log, name):
    for path in (tmp_path / log, tmp_path / "year=2024/part-0.parquet"):
        path.parent.mkdir()
        pl.DataFrame({"a": [1, 2]}).write_parquet(path)
    for source in (tmp_path, tmp_path / "year=2024", tmp_path / "*/*.parquet"):
        with pytest.raises(SteepestError, match=name):
            read_table(source)


def test_numpy_and_matlab_arrays_are_one_table(tmp_path):
    np.save(tmp_path / "a.npy", X)
    assert (read_table(tmp_path / "a.npy").to_numpy() == X).all()
    arrays = {"X": X, "y": Y, "Xval": X[:7], "yval": Y[:7]}
    np.savez_compressed(tmp_path / "a.npz", **arrays)
    scipy.io.savemat(tmp_path / "a.mat", arrays | {"X": scipy.sparse.csc_matrix(X)})
    for path in (tmp_path / "a.npz", tmp_path / "a.mat"):
        table = load_table(path)
        assert table.frame.columns == ["X_1", "X_2", "X_3", "y"]
        assert (table.frame.to_numpy() == np.c_[X, Y]).all()
        assert "'Xval', 'yval'" in table.notes[0].message
        assert read_table(path, sheet="Xval,yval").shape == (7, 4)
        assert read_table(path, table.schema, sheet="Xval,yval").columns == table.frame.columns
    inputs = table.schema.select(["X_1", "X_2", "X_3"])
    assert (read_table(tmp_path / "a.npy", inputs).to_numpy() == X).all()


def test_arrays_that_are_no_table_get_the_cause(tmp_path):
    np.savez(tmp_path / "a.npz", a=X, b=X[:5])
    with pytest.raises(SteepestError, match=r"a \(30, 3\), b \(5, 3\).*`sheet`"):
        read_table(tmp_path / "a.npz")
    np.save(tmp_path / "a.npy", np.array([{}, {}]))
    with pytest.raises(SteepestError, match=r"NumPy.*pickle"):
        read_table(tmp_path / "a.npy")


def test_libsvm(load):
    table = load("+1 1:0.5 3:2\n-1 2:1.5\n+1 1:0.25 2:1 3:4\n")
    assert table.frame.columns == ["column_1", "feature_1", "feature_2", "feature_3"]
    assert table.frame.rows() == [(1, 0.5, 0, 2), (-1, 0, 1.5, 0), (1, 0.25, 1, 4)]
    assert load("1 2:7\n", table.schema).frame.rows() == [(1, 0, 7, 0)]
    assert load("a b\n1 10:30\n2 11:45\n").frame.row(0) == (1, datetime.time(10, 30))


def test_arff(load):
    text = "% Sales\n@RELATION r\n@attribute 'the size' numeric\n@attribute town {Köln,Oslo}\n"
    text += "@attribute grade {1,2}\n@data\n1.5,Köln,1\n?,Oslo,2\n2,?,1\n"
    frame = load(text).frame
    assert frame.columns == ["the size", "town", "grade"]
    assert frame.rows() == [(1.5, "Köln", "1"), (None, "Oslo", "2"), (2, None, "1")]


@pytest.mark.parametrize("delimiter", ["\t", ",", ";"])
@pytest.mark.parametrize("has_header", [True, False])
def test_the_delimiter_is_found_among_long_texts(load, delimiter, has_header):
    texts = ["it was fine, or so; I think. " * (150 + 7 * at) + "end" for at in range(12)]
    rows = pl.DataFrame({"review": texts, "stars": [4, 1, 5] * 4})
    text = rows.write_csv(separator=delimiter, include_header=has_header)
    assert load(text).frame.rows() == rows.rows()
