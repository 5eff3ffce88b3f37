"""The fast path for a few rows must give what the reader and the batch encoders give."""

import functools
from datetime import UTC, date, datetime, time, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

from steepest import SteepestError
from steepest.tables import TableEncoder, load_table
from steepest.tables.few_rows import typed_rows

ROWS = range(120)
START = datetime(1968, 1, 1, 0, 0, 0, 250)
COLUMNS = {
    "x": [-999.0 if at % 9 == 0 else at / 7 for at in ROWS],
    "count": [999 if at % 4 == 0 else at % 23 for at in ROWS],
    "ok": [at % 3 == 0 for at in ROWS],
    "pair": ["ab"[at % 2] for at in ROWS],
    "town": [f"t{at % 11 if at > 9 else 20 + at}" for at in ROWS],
    "day": [date(1968, 1, 1) + timedelta(20 * at) for at in ROWS],
    "at": [START + timedelta(hours=173.3 * at) for at in ROWS],
    "zoned": [START.replace(tzinfo=UTC) + timedelta(hours=17 * at) for at in ROWS],
    "clock": [time(at % 24, at % 60) for at in ROWS],
    "note": [f"item {at} was {'late' if at % 3 else 'fine'}" for at in ROWS],
}
FULL = pl.DataFrame(COLUMNS)
SPARSE = pl.DataFrame([one.clone().scatter([at, 30], None) for at, one in enumerate(FULL)])


@pytest.mark.parametrize("style", ["trees", "numeric"])
@pytest.mark.parametrize("training", [FULL, SPARSE, FULL.tail(60)], ids=["full", "gaps", "part"])
def test_each_row_is_encoded_as_in_its_table(style, training):
    schema = load_table(FULL if training is not SPARSE else SPARSE).schema
    encoder = TableEncoder(style, schema, max_levels=5).fit(training)
    expected = encoder.transform(SPARSE)
    for at, row in enumerate(SPARSE.head(40).iter_rows(named=True)):
        assert typed_rows(row, schema)
        assert_allclose(encoder.transform(row), expected[at : at + 1], rtol=0, atol=1e-15)


@pytest.mark.parametrize("training", [FULL, SPARSE], ids=["full", "gaps"])
@pytest.mark.parametrize("rows", [SPARSE[0], SPARSE[11], SPARSE[1:11], FULL[:, ::-1][36]])
def test_every_source_gives_the_table_that_the_reader_gives(training, rows):
    schema = load_table(training).schema
    expected = load_table(rows, schema)
    for source in (rows, rows.to_dicts(), rows.to_dict(as_series=False), rows.to_pandas()):
        table = load_table(source, schema, echo=False)
        assert_frame_equal(table.frame, expected.frame)
        assert_frame_equal(table.features, expected.features)
        assert (table.notes, table.marked) == (expected.notes, expected.marked)


@pytest.mark.parametrize(
    "change",
    [
        {"x": np.float32(2.5), "count": np.int64(3), "ok": np.True_},
        {"x": 2, "count": 3.0, "day": "2024-01-31", "at": "2024-01-31T10:00:00"},
        {"x": float("nan"), "town": "?", "day": pd.Timestamp("2024-01-31 23:00")},
        {"x": "2,5", "count": 3.5, "town": "T1", "day": "31 Jan 2024"},
        {"x": "-1.234", "count": "007", "clock": "23:59:01", "at": "2024-01-31 10:00:00.25"},
        {"x": "-999", "count": "2.5", "zoned": "2024-01-31T01:00:00.123456+05:30"},
        {"zoned": "2024-01-31T10:00:00Z"},
        {"at": "2024-01-31T10:00:00-02:00"},
        {"town": "new", "count": 10**30},
        {"day": pd.NaT},
        {"note": " padded "},
    ],
)
def test_other_values_are_read_alike(change):
    schema, row = load_table(FULL).schema, FULL.row(5, named=True) | change
    quick, slow = load_table(row, schema, echo=False), load_table(row, schema)
    assert_frame_equal(quick.features, slow.features)
    assert quick.notes == slow.notes


def test_one_row_is_refused_like_many():
    encoder = TableEncoder().fit(FULL)
    for change, cause in (({"x": np.inf}, "infinite"), ({"day": "2024-02-31"}, "held in training")):
        with pytest.raises(SteepestError, match=cause):
            encoder.transform(FULL.row(5, named=True) | change)


TIMESTAMPS = st.datetimes(datetime(1900, 1, 1), datetime(2200, 1, 1))
VALUES = {
    "x": st.floats(-1e300, 1e300) | st.sampled_from([-999.0, np.nan]) | st.integers(-999, 999),
    "count": st.integers(-(2**53), 2**53) | st.sampled_from([999, 999.0, 3.0]),
    "ok": st.booleans(),
    "pair": st.sampled_from(["a", "b", "?", " "]),
    "town": st.sampled_from(["t0", "t0 ", "t5", "t10", "t20", "NULL"]),
    "day": TIMESTAMPS.map(datetime.date) | TIMESTAMPS.map(lambda value: f"{value:%Y-%m-%d}"),
    "at": TIMESTAMPS | TIMESTAMPS.map(lambda value: f"{value:%Y-%m-%dT%H:%M:%S}"),
    "zoned": TIMESTAMPS.map(lambda value: value.replace(tzinfo=UTC)),
    "clock": st.times(),
    "note": st.lists(st.sampled_from(["item", "LATE", "fine", "7", "é", "很好", "?", " "])).map(
        " ".join
    ),
}
RECORDS = st.fixed_dictionaries({name: values | st.none() for name, values in VALUES.items()})


@functools.cache
def fitted(style, with_nulls, first_row):
    training = SPARSE if with_nulls else FULL
    return TableEncoder(style, load_table(training).schema, max_levels=5).fit(training[first_row:])


@settings(max_examples=150, derandomize=True)
@given(
    st.builds(
        fitted, st.sampled_from(["trees", "numeric"]), st.booleans(), st.sampled_from([0, 60])
    ),
    st.lists(RECORDS, min_size=1, max_size=3),
)
def test_any_few_rows_come_out_as_in_a_batch(encoder, rows):
    schema, batch = encoder.schema_, rows * 13
    assert typed_rows(rows, schema) and not typed_rows(batch, schema)
    fast, slow = load_table(rows, schema, echo=False), load_table(rows, schema)
    assert_frame_equal(fast.frame, slow.frame, check_exact=True)
    assert_frame_equal(fast.features, slow.features, check_exact=True)
    assert (fast.notes, fast.marked) == (slow.notes, slow.marked)
    expected = encoder.transform(batch)[: len(rows)]
    for source in (rows, fast.features):
        assert_allclose(encoder.transform(source), expected, rtol=1e-12, atol=1e-12)
