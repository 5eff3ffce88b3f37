"""Whatever the input, the only failure is our own error, and every way of reading agrees."""

import contextlib
import csv
import io

import numpy as np
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from steepest import SteepestError
from steepest.tables import TableEncoder, load_table, read_table, series

DIGITS = "0 1 7 12 31 99 -200 234 2024 9999999999999999999 ² ٣ ３ 1,234 1.234 0.5 1e308"
WORDS = "NA nan inf true Jan pm Total e E T Z 年 月 ^a$ 2024-01-31 01/02/2024"
PIECES = [*DIGITS.split(), *WORDS.split(), " kg", " 10:30", *".,-+/:%$()'\"|;?* \u00a0\n\r\0\t"]
CELLS = st.lists(st.sampled_from(PIECES), max_size=4).map("".join)


@st.composite
def tables(draw):
    """Columns that draw on few cells, so that many of them get a type."""
    rows = draw(st.integers(1, 12))
    pools = draw(st.lists(st.lists(CELLS, min_size=1, max_size=3), min_size=1, max_size=3))
    return [draw(st.lists(st.sampled_from(pool), min_size=rows, max_size=rows)) for pool in pools]


def outcome(read, *arguments):
    with contextlib.suppress(SteepestError):
        return read(*arguments)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "table.csv"


@settings(max_examples=150)
@given(tables(), tables())
def test_typing_and_encoding_any_cells(columns, others):
    frame, other = (pl.DataFrame(dict(zip("abc", one, strict=False))) for one in (columns, others))
    table = outcome(load_table, frame)
    if table is None:
        return
    assert table.frame.height == frame.height
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(series, "_MAX_PYTHON_ROWS", 0)
        assert_frame_equal(read_table(frame), table.frame)
    assert_frame_equal(read_table(frame, table.schema), table.frame)
    if encoder := outcome(TableEncoder("numeric", table.schema).fit, table.features):
        assert np.isfinite(encoder.transform(table.features)).all()
        outcome(encoder.transform, other)


@settings(max_examples=100)
@given(tables(), st.sampled_from([1, 120]), st.sampled_from(",;\t"))
def test_the_fast_parser_changes_nothing(path, columns, repeats, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(
        [list("abc"[: len(columns)]), *list(zip(*columns, strict=True)) * repeats]
    )
    path.write_bytes(text.getvalue().encode())
    table, frame = outcome(load_table, path), outcome(read_table, path)
    assert (table is None) == (frame is None)
    if table is not None:
        assert_frame_equal(table.frame, frame)


@settings(max_examples=150)
@given(
    st.binary(max_size=60)
    | st.lists(st.sampled_from(PIECES), max_size=40).map(lambda parts: "".join(parts).encode())
)
@example(b'{"a": "\\ud800", "\\ud800": 1e999}')
@example(b"a;b,c\0\n1;2,3;\n")
@example("1,\u00a0\n2,a\n\u00a0,b".encode())
def test_any_bytes(path, content):
    path.write_bytes(content)
    frame = outcome(read_table, path)
    assert frame is None or frame.height > 0


@given(
    st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=9),
    st.sampled_from([",.", ".,", " ,"]),
)
def test_formatted_amounts_come_back_exactly(cents, marks):
    cells = [f"{cent / 100:,.2f}".translate(str.maketrans(",.", marks)) for cent in cents]
    assert read_table({"amount": cells}, keep=[cent / 100 for cent in cents])[
        "amount"
    ].to_list() == [cent / 100 for cent in cents]
