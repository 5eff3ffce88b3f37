import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from steepest.core.errors import SteepestError
from steepest.core.linalg.moments import moments

pytestmark = pytest.mark.kernels

LAYOUTS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "some columns": lambda X: np.hstack([X, X])[:, : X.shape[1]],
    "some rows of columns": lambda X: np.asfortranarray(np.vstack([X, X]))[: len(X)],
    "backwards": lambda X: X[::-1].copy()[::-1],
}


def two_passes(X, weights):
    X = X.astype(np.float64)
    mean = np.average(X, axis=0, weights=weights)
    return mean, (X - mean).T @ ((X - mean) * weights[:, None])


@given(st.integers(1, 700), st.integers(1, 9), st.sampled_from(list(LAYOUTS)), st.booleans())
def test_matches_two_passes(rows, columns, layout, diagonal):
    rng = np.random.default_rng(rows)
    X, y = rng.normal(3, 2, (rows, columns)), rng.normal(size=(rows, 2))
    weights = rng.integers(0, 4, rows) + np.eye(1, rows, rows // 2)[0]
    found = moments(LAYOUTS[layout](X), weights, targets=y, diagonal=diagonal)
    mean, scatter = two_passes(np.hstack([X, y]), weights)
    assert found.weight == pytest.approx(weights.sum())
    assert_allclose(found.mean, mean, atol=1e-12)
    assert_allclose(found.scatter, np.diag(scatter) if diagonal else scatter, atol=1e-9)


@pytest.mark.parametrize("order", "CF")
def test_float32_with_a_large_offset_is_exact_and_not_copied(order):
    rng = np.random.default_rng(0)
    X = np.asarray(10_000 + rng.integers(0, 2, (500_000, 4)), np.float32, order=order)
    X[:, 3] = 0.1
    alone = moments(X, n_jobs=1)
    tracemalloc.start()
    found = moments(X, n_jobs=3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 10
    assert_allclose(found.scatter, two_passes(X, np.ones(len(X)))[1], rtol=1e-9, atol=1e-6)
    assert not found.scatter[3].any()
    assert_array_equal(found.scatter, alone.scatter)


def test_parts_merge_even_when_empty_or_weightless():
    X = np.random.default_rng(1).normal(size=(90, 3))
    nothing = moments(X[:0]) + moments(X + 1e9, np.zeros(90))
    merged = nothing + moments(X[:20]) + nothing + moments(X[20:])
    assert merged.weight == 90
    assert_allclose(merged.about(0.0), X.T @ X)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e200])
def test_values_without_a_square_are_refused(bad):
    X = np.ones((5, 2))
    X[3, 1] = bad
    with pytest.raises(SteepestError, match="NaN, infinity"):
        moments(X)
