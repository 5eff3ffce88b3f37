"""A few rows go round the reader and the column encoders, and must come out the same."""

from datetime import UTC, date, datetime, time, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

from steepest import SteepestError
from steepest.tables import TableEncoder, load_table
from steepest.tables.few_rows import plain_rows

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
GAPS = pl.DataFrame([one.clone().scatter([at, 30], None) for at, one in enumerate(FULL)])


@pytest.mark.parametrize("style", ["trees", "numeric"])
@pytest.mark.parametrize("training", [FULL, GAPS, FULL.tail(60)], ids=["full", "gaps", "part"])
def test_each_row_is_encoded_as_in_its_table(style, training):
    schema = load_table(FULL if training is not GAPS else GAPS).schema
    encoder = TableEncoder(style, schema, max_levels=5).fit(training)
    expected = encoder.transform(GAPS)
    for at, row in enumerate(GAPS.head(40).iter_rows(named=True)):
        assert plain_rows(row, schema)
        assert_allclose(encoder.transform(row), expected[at : at + 1], rtol=0, atol=1e-15)


@pytest.mark.parametrize("training", [FULL, GAPS], ids=["full", "gaps"])
@pytest.mark.parametrize("rows", [GAPS[0], GAPS[11], GAPS[1:11], FULL[:, ::-1][36]])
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
