"""Our checks, with their shortcut for small arrays, agree with scikit-learn's."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import BaseEstimator
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import validate_data

from steepest import SteepestError
from steepest.core import validation

COLUMNS = {"a": [1.5, 2.0, 3.0], "b": [4, 5, 6]}
ARRAY = np.array([[1.5, 4], [2, 5], [3, 6]])
INPUTS = {
    "array": ARRAY,
    "float32": ARRAY.astype(np.float32),
    "whole": ARRAY.astype(int),
    "nan": np.where(ARRAY == 5, np.nan, ARRAY),
    "long with infinity": np.r_[np.ones((40_000, 2)), [[np.inf, 0]]],
    "sum overflows": np.full((40_000, 2), 1e308),
    "no rows": ARRAY[:0],
    "one column": ARRAY[:, :1],
    "vector": ARRAY[0],
    "pandas": pd.DataFrame(COLUMNS),
    "pandas float32": pd.DataFrame(COLUMNS, dtype="float32"),
    "pandas flags": pd.DataFrame({"a": [1.5, 2, 3], "b": [True, False, True]}),
    "pandas nullable": pd.DataFrame(COLUMNS).astype({"b": "Int64"}),
    "pandas unnamed": pd.DataFrame(ARRAY),
    "pandas reordered": pd.DataFrame(COLUMNS)[["b", "a"]],
    "pandas twins": pd.DataFrame(ARRAY, columns=["a", "a"]),
    "pandas text": pd.DataFrame({"a": ["x", "y", "z"], "b": [4, 5, 6]}),
    "polars": pl.DataFrame(COLUMNS),
    "polars whole": pl.DataFrame(COLUMNS).cast(pl.Int32),
    "polars null": pl.DataFrame({"a": [1.5, 2, 3], "b": [4, None, 6]}),
    "polars renamed": pl.DataFrame(ARRAY, ["a", "c"]),
}


class Model(BaseEstimator):
    def fit(self, X):
        validate_data(self, X)
        return self


def outcome(check, model):
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always", UserWarning)
        try:
            arrays = check(model)
        except Exception as error:
            return type(error)
    arrays = arrays if isinstance(arrays, tuple) else (arrays,)
    noted = {name: np.ravel(value).tolist() for name, value in vars(model).items()}
    user_warnings = [one.category for one in warned if one.category is UserWarning]
    return (
        [
            (one.dtype, one.shape, one.astype(str).tobytes() if one.size < 99 else one.tobytes())
            for one in arrays
        ],
        noted,
        user_warnings,
    )


@pytest.mark.parametrize("name", INPUTS)
@pytest.mark.parametrize("fitted_on", ["array", "pandas"])
@pytest.mark.parametrize("checks", [{}, {"ensure_all_finite": False}])
def test_rows_are_checked_as_scikit_learn_checks_them(name, fitted_on, checks):
    X, theirs = INPUTS[name], {"dtype": validation.FLOATS, **checks}
    for ours, reset in ((validation.check_fit_X, True), (validation.check_predict_X, False)):
        found, expected = (
            outcome(check, Model().fit(INPUTS[fitted_on]))
            for check in (
                lambda model, ours=ours: ours(model, X, **checks),
                lambda model, reset=reset: validate_data(model, X, reset=reset, **theirs),
            )
        )
        assert found == expected


@pytest.mark.parametrize("y_numeric", [False, True])
@pytest.mark.parametrize(
    "y",
    [
        np.array([1, 2, 3]),
        np.array([1, 2]),
        np.array([1, np.nan, 3]),
        np.array(["1", "2", "3"], object),
        pd.Series(["x", None, "y"]),
        pl.Series([True, False, True]),
    ],
)
def test_targets_are_checked_as_scikit_learn_checks_them(y, y_numeric):
    ours = outcome(lambda m: validation.check_fit_X_y(m, ARRAY, y, y_numeric=y_numeric), Model())
    assert ours == outcome(lambda m: validate_data(m, ARRAY, y, y_numeric=y_numeric), Model())


@pytest.mark.parametrize(
    ("frame", "dtype"),
    [
        (pd.DataFrame(COLUMNS, dtype="float32"), np.float32),
        (pd.DataFrame(COLUMNS).astype({"a": "float32", "b": "int16"}), np.float64),
        (pd.DataFrame(COLUMNS, dtype="Float32"), np.float64),
        (pl.DataFrame(COLUMNS).cast(pl.Float32), np.float32),
        (pl.DataFrame(COLUMNS).cast({"a": pl.Float32, "b": pl.Int16}), np.float64),
    ],
)
def test_a_frame_is_float32_only_if_every_column_is(frame, dtype):
    model = Model()
    for check in (validation.check_fit_X, validation.check_predict_X):
        np.testing.assert_array_equal(check(model, frame), ARRAY.astype(dtype), strict=True)


@pytest.mark.parametrize(("nullable", "plain"), [("Int64", np.int64), ("boolean", bool)])
def test_nullable_labels_keep_their_kind(nullable, plain):
    _, y = validation.check_fit_X_y(Model(), ARRAY, pd.Series([1, 0, 1], dtype=nullable))
    np.testing.assert_array_equal(y, np.array([1, 0, 1], plain), strict=True)
    with pytest.raises(ValueError, match="NaN"):
        validation.check_fit_X_y(Model(), ARRAY, pd.Series([1, None, 1], dtype=nullable))


@pytest.mark.parametrize(
    ("y", "plain"),
    [
        (pd.Index([1, 0, 1], dtype="Int64"), np.int64),
        (pd.array([True, False, True]), bool),
        (pd.Series([True, False, True], dtype="category"), bool),
        (pd.Series([1, 0, 1], dtype="Float32"), np.float32),
    ],
)
def test_labels_in_other_pandas_containers_keep_their_kind(y, plain):
    _, labels = validation.check_fit_X_y(Model(), ARRAY, y)
    np.testing.assert_array_equal(labels, np.array([1, 0, 1], plain), strict=True)


def test_text_labels_are_numbered_in_sorted_order():
    y = np.array(["pear", "fig", "pear", "梨"], object)
    classes, codes = validation.encode_classes(y)
    assert (classes.tolist(), codes.tolist()) == (["fig", "pear", "梨"], [1, 0, 1, 2])
    with pytest.raises(SteepestError, match="missing labels"):
        validation.encode_classes(np.array(["fig", None], object))
    with pytest.raises(ValueError, match="continuous"):
        validation.encode_classes(np.array([0.5, 1.0]))


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32])
@pytest.mark.parametrize("labels", [[1, 0, 1], [7, 19, 0, 7], [20, 0, 3]])
def test_numbers_are_encoded_as_by_unique(labels, dtype):
    y = np.array(labels).astype(dtype)
    (classes, codes), expected = validation.encode_classes(y), np.unique(y, return_inverse=True)
    np.testing.assert_array_equal(classes, expected[0], strict=True)
    np.testing.assert_array_equal(codes, expected[1].astype(np.int32), strict=True)


def test_balanced_classes_weigh_the_same_and_an_empty_one_nothing():
    classes, y = np.arange(3), np.array([0, 0, 0, 1, 2, 2])
    factors = validation.class_weight_factors("balanced", classes, np.bincount(y).astype(float))
    assert factors == pytest.approx(compute_class_weight("balanced", classes=classes, y=y))
    assert validation.class_weight_factors("balanced", classes, np.array([3.0, 0, 2]))[1] == 0
    with pytest.raises(SteepestError, match="negative"):
        validation.class_weight_factors({0: -1}, classes, np.ones(3))
