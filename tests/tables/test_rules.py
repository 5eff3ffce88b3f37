"""The reader's four rules, as properties of seeded tables with a column of each kind."""

import datetime
import functools
import warnings

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

import steepest
from steepest.linear import LinearRegression
from steepest.model_selection.splits import plan_split
from steepest.models.target import read_target
from steepest.tables import load_table, read_table, write_table

ROWS = 300
NAMES = [
    "salary_per_month",
    "units_shipped",
    "price_index",
    "reynolds_number",
    "votes_no",
    "class_size",
    "order",
    "day",
    "birth_date",
    "zip_code",
    "label_count",
    "sales_to_date",
    "金额",
    "Menge",
    "z",
    "key",
    "type",
]
SLIPS = ["45,30", "4.5", "007", "12E3", "13/13/2024", "02/25/2024", "-999", "99999", "n/a", "oops"]
SLIPS += ["", "5%", "<3", "2 kg", "TRUE", "Total", "a", "OSLO", "2024-01-31T10:00:00+08:00"]


@functools.cache
def table_of_text():
    rng = np.random.default_rng(0)
    days = [datetime.date(2023, 1, 1) + datetime.timedelta(day) for day in range(ROWS)]
    columns = {
        "day": [f"{day:%d/%m/%Y}" for day in days],
        "pay": [f"{value:,}" for value in rng.integers(20_000, 1_300_000, ROWS)],
        "amount": rng.integers(31_000, 46_000, ROWS),
        "size": rng.normal(50, 9, ROWS).round(3),
        "rate": [f"{value:.1f}%" for value in rng.uniform(1, 30, ROWS)],
        "mass": [f"{value:.2f} kg" for value in rng.uniform(1, 9, ROWS)],
        "town": rng.choice(["Oslo", "Lima", "None", "Average"], ROWS),
        "code": rng.choice(["0150", "0200", "1207"], ROWS),
        "allele": rng.choice(["A", "a"], ROWS),
        "visits": rng.poisson(4, ROWS),
        "y": (np.cumsum(rng.normal(size=ROWS)) + rng.normal(size=ROWS)).round(2),
    }
    return pl.DataFrame(columns).cast(pl.String)


@given(st.permutations(NAMES))
def test_names_change_no_kind_task_or_split(names):
    def decisions(cells):
        table = load_table(cells)
        *_, visits, y = cells.columns
        plan = plan_split(table.frame.drop(y), table.frame[y].to_numpy(), "regression")
        kinds = [(column.kind, column.holds) for column in table.schema]
        return kinds, read_target(table, visits).task, plan.kind, table.frame.rows()

    cells = table_of_text()
    # Amounts of this size may as well be a spreadsheet's days, and there a name may decide.
    renamed = dict(zip(cells.drop("amount").columns, names, strict=False))
    assert decisions(cells.rename(renamed)) == decisions(cells)
    assert decisions(cells)[1:3] == ("regression", "time")


@pytest.mark.parametrize("slip", SLIPS)
def test_one_changed_cell_changes_no_other(slip):
    cells = table_of_text()
    table, rng = load_table(cells), np.random.default_rng(0)
    for column in cells:
        row = int(rng.integers(ROWS))
        changed = cells.with_columns(column.clone().scatter(row, slip))
        others = np.arange(ROWS) != row
        for schema in (None, table.schema):
            try:
                frame = read_table(changed, schema)
            except steepest.SteepestError as error:  # A cell with two readings may be refused.
                assert f"{column.name!r} is ambiguous" in str(error)
                assert column.name == "rate" or "%" in slip
            else:
                assert_frame_equal(
                    frame.filter(others), table.frame.filter(others), check_dtypes=False
                )


@pytest.fixture(scope="module")
def model():
    return steepest.train(table_of_text(), "y", model="linear", diagnose=False, time=False).model


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("rules")


@given(
    st.lists(st.integers(0, ROWS - 1), min_size=1, max_size=30),
    st.sampled_from([".csv", ".tsv", ".csv.gz", ".xlsx", ".parquet", ".jsonl"]),
)
def test_any_rows_in_any_format_get_the_same_predictions(model, folder, rows, suffix):
    cells, expected = table_of_text()[rows], model.predict(table_of_text())[rows]
    write_table(cells, path := folder / f"new{suffix}")
    cells.write_csv(folder / "for_pandas.csv")
    for source in (path, cells, cells.to_dicts(), pd.read_csv(folder / "for_pandas.csv")):
        assert_allclose(model.predict(source), expected, rtol=1e-9)


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_streamed_read_predicts_what_a_whole_one_does(model, tmp_path, suffix):
    # Sorted and with the month first, so that whole blocks hold nothing but ambiguous dates.
    rows = np.sort(np.random.default_rng(0).integers(0, 31, 9000))
    expected = model.predict(table_of_text())[rows]
    cells = table_of_text()[rows].with_columns(pl.col("day").str.replace("(..)/(..)", "$2/$1"))
    cells = pl.concat([cells[:4000], cells.clear(1), cells[4000:]])
    write_table(cells, path := tmp_path / f"new{suffix}")
    steepest.predict_to_file(model, path, tmp_path / "out.parquet", memory="1MB")
    for predicted in (model.predict(path), pl.read_parquet(tmp_path / "out.parquet")[:, -1]):
        assert_allclose(np.delete(predicted, 4000), expected, rtol=1e-9)


ODD_CELLS = ["12E3", "1.10", "1.1", "007", "1234567890123456789", "NA", "-999", "1,5", "Total", "5"]


@given(
    st.lists(st.sampled_from(ODD_CELLS), min_size=1, max_size=8),
    st.sampled_from([".csv", ".xlsx", ".parquet", ".jsonl"]),
)
def test_predict_writes_the_cells_back_unchanged(model, folder, extra, suffix):
    cells = table_of_text().head(len(extra)).with_columns(extra=pl.Series(extra))
    cells.write_csv(folder / "in.csv")
    with warnings.catch_warnings(action="error"):
        steepest.predict_to_file(
            model, folder / "in.csv", out := folder / f"out{suffix}", force=True
        )
    if suffix == ".xlsx":
        written = [tuple(map(as_shown, row)) for row in openpyxl.load_workbook(out).active][1:]
    else:
        read = {".parquet": pl.read_parquet, ".jsonl": pl.read_ndjson}.get(suffix)
        written = (read(out) if read else pl.read_csv(out, infer_schema=False)).rows()
    assert [row[:-1] for row in written] == cells.rows()


def as_shown(cell):
    if isinstance(cell.value, str) or cell.number_format == "General":
        return str(cell.value)
    return f"{cell.value:.{len(cell.number_format) - 2}f}"


def test_seconds_since_1970_order_the_split_under_any_name():
    y = table_of_text()["y"].cast(pl.Float64).to_numpy()
    frame = pl.DataFrame({"z": 1_700_000_000 + 3600 * np.arange(ROWS), "x": np.arange(ROWS) % 7})
    assert plan_split(frame, y, "regression").column_for("time") == "z"


def test_an_index_of_dates_orders_the_split():
    rows = read_table(table_of_text()).select("day", "size", "visits", "y").to_pandas()
    rows = rows.sample(frac=1, random_state=0).set_index("day")
    trained = steepest.train(rows, "y", model="linear", diagnose=False)
    assert trained.to_dict()["split"]["kind"] == "time"
    diagnosis = steepest.diagnose(LinearRegression(), rows.drop(columns="y"), rows["y"])
    assert diagnosis.validation.startswith("forward in time by 'day'")
