import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from steepest import SteepestError
from steepest.models.formulas import Formula

ROWS = pl.DataFrame(
    {"a": [6.0], "b": [3.0], "a-b": [100.0], "net pay": [8.0], "2020": [5.0], "价格": [4.0]}
)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("a/b", 2),
        ("a - b - 1", 2),
        ("a - (b - 1)", 4),
        ("a-b", 100),
        ("-b ** 2", -9),
        ("(-b)^2", 9),
        ("b ** -1 * a", 2),
        ("net pay / 2", 4),
        ("`2020` * 1e1", 50),
        ("sqrt(价格) + abs(b - a)", 5),
        ("log(a / b)", np.log(2)),
    ],
)
def test_worked_values(text, value):
    assert Formula.parse(text, ROWS.columns).of_frame(ROWS) == pytest.approx([value])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('os')", "no function"),
        ("a.real", "no column"),
        ("a if b else 1", "no column 'if'"),
        ("a[0]", "not a formula"),
        ("a % b", "not a formula"),
        ("log(a, b)", "not a formula"),
        ("a +", "not a formula"),
        ("a * 1e999", "not a formula"),
        ("1 + 2", "needs a column"),
        ("a / 2020", "for the column"),
        ("net_pay", "Did you mean 'net pay'"),
        ("+".join("a" * 500), "at most 200 parts"),
        ("(" * 5000 + "a" + ")" * 5000, "not a formula"),
    ],
    ids=lambda text: text[:20],
)
def test_anything_else_is_refused(text, message):
    with pytest.raises(SteepestError, match=message):
        Formula.parse(text, ROWS.columns)


def test_what_has_no_value_is_missing():
    rows = pl.DataFrame({"a": [1, -1, None, 1, 9], "b": [0, 1, 1, 1, 1]})
    values = Formula.parse("log(a) / b + a ** 0 + a ** 9 ** 9", rows.columns).of_frame(rows)
    np.testing.assert_array_equal(values, [np.nan, np.nan, np.nan, 2, np.nan])


_TEXTS = st.recursive(
    st.sampled_from(["a", "b", "2.5"]),
    lambda parts: st.one_of(
        st.builds("({} {} {})".format, parts, st.sampled_from(["+", "-", "*", "/", "**"]), parts),
        st.builds("{}({})".format, st.sampled_from(["-", "abs"]), parts).map("({})".format),
    ),
    max_leaves=8,
)


@given(_TEXTS)
def test_a_formula_is_written_as_it_is_read_and_computes_what_python_does(text):
    formula = Formula.parse(f"a * {text}", ["a", "b"])
    assert Formula.parse(str(formula), ["a", "b"]) == formula
    with np.errstate(all="ignore"):
        names = {"a": np.float64(6), "b": np.float64(3), "c": np.float64(2.5)}
        expected = eval(f"a * {text}".replace("2.5", "c"), names)
    expected = expected if np.isfinite(expected) else np.nan
    np.testing.assert_allclose(formula.of_frame(ROWS), [expected])
