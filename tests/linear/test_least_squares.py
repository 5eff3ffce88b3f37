import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model
from sklearn.linear_model import Ridge

from steepest.core.errors import SteepestError
from steepest.linear import LinearRegression, conjugate_gradient, least_squares, ridge_path

pytestmark = pytest.mark.kernels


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
    monkeypatch.setattr(least_squares, "_MAX_DIRECT_SPARSE_COLUMNS", 10)
    found = LinearRegression(alpha, tol=1e-8).fit(sparse.csr_array(X), y, weights)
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


@pytest.mark.parametrize("alpha", [0.0, 0.5])
@pytest.mark.parametrize("shape", [(150, 2100), (1500, 600)])
def test_sparse_columns_of_unequal_size_get_the_least_norm(shape, alpha):
    rng = np.random.default_rng(0)
    X = (rng.random(shape) < 0.02) * rng.uniform(0.3, 5, shape[1])
    X[:, 1], y = 3 * X[:, 0], rng.normal(size=(len(X), 2))
    expected = LinearRegression(alpha).fit(X, y)
    one, three = (LinearRegression(alpha, n_jobs=n).fit(sparse.csr_array(X), y) for n in (1, 3))
    assert_array_equal(one.coef_, three.coef_)
    assert_allclose(one.coef_, expected.coef_, atol=2e-5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("max_columns", [10, 2000])
def test_iteration_misses_no_column_for_its_units(max_columns, monkeypatch):
    rng = np.random.default_rng(0)
    X = (rng.random((2000, 500)) < 0.02) * rng.normal(size=(2000, 500))
    y = X @ rng.normal(size=500) + rng.normal(size=2000)
    monkeypatch.setattr(least_squares, "_MAX_DIRECT_SPARSE_COLUMNS", max_columns)
    monkeypatch.setattr(conjugate_gradient, "_MAX_UNPRECONDITIONED_STEPS", 100)
    scaled = sparse.csr_array(X * np.geomspace(1e-6, 1e6, 500))
    found = LinearRegression().fit(scaled, y).predict(scaled)
    assert_allclose(found, LinearRegression().fit(X, y).predict(X), atol=1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rows", [50, 20_000])
def test_a_float32_total_of_other_columns_is_a_dependency(rows, dtype):
    X, y, _ = table(rows, 3)
    X = np.column_stack([X, X.sum(axis=1)])
    found = LinearRegression().fit(X.astype(np.float32).astype(dtype), y).coef_
    assert_allclose(found, least_norm(X, y), atol=1e-5)


def test_large_counts_that_differ_by_one_are_no_dependency():
    rng = np.random.default_rng(0)
    start, gap = rng.integers(0, 16_000_000, 300), rng.integers(0, 2, 300)
    X = np.column_stack([start, start + gap]).astype(np.float32)
    assert_allclose(LinearRegression().fit(X, gap).coef_, [-1, 1], atol=1e-6)


def test_a_faint_direction_among_dependencies_is_kept():
    rng = np.random.default_rng(0)
    a, faint = rng.normal(size=(2, 400))
    X = np.column_stack([one_hot(400, [4, 6, 3]), a, a + 1e-7 * faint])
    assert_allclose(LinearRegression().fit(X, faint).predict(X), faint, atol=1e-6)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("alpha", [0.0, 30.0])
def test_positive_coefficients_agree_with_scikit_learn(alpha, form):
    X, y, weights = table(80, 6)
    ours = LinearRegression(alpha, positive=True).fit(form(X), y, weights)
    peer = (
        Ridge(alpha, positive=True, tol=1e-10)
        if alpha
        else linear_model.LinearRegression(positive=True)
    )
    peer.fit(X, y, weights)
    assert 0 < np.count_nonzero(ours.coef_) < 6
    assert_allclose([*ours.coef_, ours.intercept_], [*peer.coef_, peer.intercept_], atol=1e-5)
