import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import Ridge

from steepest.core.errors import SteepestError
from steepest.linear import LinearRegression, least_squares, ridge_path


def table(rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(1, 2, (rows, columns))
    return X, X @ rng.normal(size=columns) + rng.normal(3, 1, rows), rng.uniform(0.1, 3, rows)


def one_hot(rows, levels, seed=0):
    rng = np.random.default_rng(seed)
    return np.hstack([np.eye(count)[rng.integers(0, count, rows)] for count in levels])


def least_norm(X, y):
    return np.linalg.lstsq(X - X.mean(axis=0), y - y.mean(), rcond=1e-11)[0]


def test_a_line_through_two_points():
    model = LinearRegression().fit([[1.0], [2.0]], [300, 500])
    assert (model.coef_[0], model.intercept_) == pytest.approx((200, 100))


@given(
    st.sampled_from([(60, 1), (60, 7), (9, 20), (30, 130)]),
    st.sampled_from([1e-3, 1.0, 300.0]),
    st.sampled_from([np.array, np.asfortranarray, sparse.csr_array, sparse.csc_matrix]),
    st.booleans(),
    st.booleans(),
)
def test_agrees_with_ridge(shape, alpha, form, weighted, fit_intercept):
    X, y, weights = table(*shape)
    weights = weights if weighted else None
    ours = LinearRegression(alpha, fit_intercept=fit_intercept).fit(form(X), y, weights)
    peer = Ridge(alpha, fit_intercept=fit_intercept, solver="svd").fit(X, y, weights)
    assert_allclose(ours.coef_, peer.coef_, atol=1e-7)
    assert_allclose(ours.predict(form(X)), peer.predict(X), atol=1e-7)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize(
    "X",
    [
        one_hot(300, [3, 5, 8]),
        table(50, 3)[0] @ [[1, 0, 0, 1000, 1], [0, 1, 0, 0, 1], [0, 0, 1, 0, 0]],
        table(8, 30)[0],
        table(20, 150)[0],
        np.repeat(table(10, 150)[0], 2, axis=0),
        np.ones((5, 2)),
    ],
    ids=["one-hot", "twins", "wide", "wider", "wide with twin rows", "constant"],
)
def test_singular_problems_get_the_least_norm(X, form):
    y = np.random.default_rng(1).normal(size=len(X))
    assert_allclose(LinearRegression().fit(form(X), y).coef_, least_norm(X, y), atol=1e-8)


def test_ill_conditioned_powers_are_fitted_as_well_as_in_an_orthogonal_basis():
    x = np.random.default_rng(0).uniform(1, 3, 20_000)
    y = np.sin(6 * x)
    X = x[:, None] ** np.arange(1, 11)
    truth = np.polynomial.Chebyshev.fit(x, y, 10)(x)
    assert_allclose(LinearRegression().fit(X, y).predict(X), truth, atol=1e-6)


@pytest.mark.parametrize("twin", [False, True])
def test_units_do_not_matter(twin):
    X, y, _ = table(200, 4)
    X = np.hstack([X, X[:, 3:]]) if twin else X
    scaled = X * [1e-9, 1, 1e4, 1e9, 1e8][: X.shape[1]]
    expected = LinearRegression().fit(X, y).predict(X)
    assert_allclose(LinearRegression().fit(scaled, y).predict(scaled), expected, atol=1e-8)


@pytest.mark.parametrize("order", "CF")
def test_float32_far_from_zero_is_as_accurate_as_float64_and_not_copied(order):
    rng = np.random.default_rng(0)
    bits = rng.integers(0, 2, (500_000, 12)).astype(float)
    y = bits @ np.arange(12) + rng.normal(size=len(bits))
    X = np.asarray(bits + 10_000, np.float32, order=order)
    alone = LinearRegression(n_jobs=1).fit(X, y)
    tracemalloc.start()
    model = LinearRegression(n_jobs=3).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 10
    assert_array_equal(model.coef_, alone.coef_)
    assert_allclose(model.coef_, least_norm(bits, y), atol=1e-9)
    assert_allclose(model.predict(X), (bits - bits.mean(0)) @ model.coef_ + y.mean(), atol=1e-7)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_constant_and_far_off_columns_are_harmless(form):
    X, y, _ = table(100, 3)
    jittery = np.where(np.arange(100) % 2, 0.3, 0.1 + 0.2)
    more = np.column_stack([X + np.array([0, 0, 1e9]), np.full(100, 7.1), jittery, np.zeros(100)])
    found = LinearRegression().fit(form(more), y).coef_
    assert_allclose(found, [*LinearRegression().fit(X, y).coef_, 0, 0, 0], atol=1e-6)


def test_targets_in_columns_give_the_same_fits():
    X, y, _ = table(40, 3)
    flat = LinearRegression().fit(X, y)
    assert_allclose(LinearRegression().fit(X, y[:, None]).coef_, [flat.coef_])
    both = LinearRegression().fit(X, np.column_stack([y, -2 * y]))
    assert_allclose(both.predict(X), flat.predict(X)[:, None] * [1, -2])


@pytest.mark.parametrize("alpha", [0.0, 2.0])
def test_wide_sparse_input_is_solved_by_iteration(alpha, monkeypatch):
    X, (_, y, weights) = one_hot(400, [5, 40, 9]), table(400, 1)
    expected = LinearRegression(alpha).fit(X, y, weights)
    monkeypatch.setattr(least_squares, "_MOST_SPARSE_COLUMNS", 10)
    found = LinearRegression(alpha).fit(sparse.csr_array(X), y, weights)
    assert_allclose(found.coef_, expected.coef_, atol=1e-6)
    assert found.intercept_ == pytest.approx(expected.intercept_)


def test_a_path_holds_each_single_fit():
    X, (_, y, weights) = one_hot(200, [4, 6]), table(200, 1)
    alphas = [1.0, 0.0, 1e-10, 50.0]
    path = ridge_path(X, y, alphas, sample_weight=weights)
    for alpha, coef, intercept in zip(alphas, *path, strict=True):
        peer = Ridge(max(alpha, 1e-6), solver="svd").fit(X, y, weights)
        assert_allclose([*coef, intercept], [*peer.coef_, peer.intercept_], atol=1e-6)
    with pytest.raises(SteepestError, match="alphas"):
        ridge_path(X, y, [1.0, -1.0])
