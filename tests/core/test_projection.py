import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from steepest.core.linalg.gram import CentredWideMatrix
from steepest.core.linalg.moments import moments
from steepest.core.linalg.projection import project
from steepest.core.linalg.sparse_rows import SparseRows

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("rows", "columns", "outputs"), [(9, 3, 2), (30_011, 7, 1), (303, 901, 40)]
)
def test_rows_far_from_zero_are_projected_with_all_their_digits(
    dtype, order, rows, columns, outputs
):
    rng = np.random.default_rng(0)
    X = np.asarray(1e4 + rng.normal(size=(rows, columns)), dtype, order=order)
    origin, matrix = np.full(columns, 1e4 + 0.1), rng.normal(size=(outputs, columns)).astype(dtype)
    found = project(X, matrix, origin=origin, n_jobs=3)
    assert found.dtype == dtype
    assert_allclose(found, (X - origin) @ matrix.T, atol=2e-4 if dtype == np.float32 else 1e-11)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("outputs", [1, 3])
def test_one_row_matches_a_batch_and_the_batch_is_not_copied(dtype, order, outputs):
    rng = np.random.default_rng(0)
    X = np.asarray(1e4 + rng.normal(size=(20_011, 100)), dtype, order=order)
    weights = rng.normal(size=(outputs, 100))
    one_row = project(X[-1:], weights)
    tracemalloc.start()
    batch = project(X, weights, n_jobs=3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4
    assert_allclose(batch, X.astype(np.float64) @ weights.T, atol=1e-8)
    assert_allclose(one_row, batch[-1:], atol=1e-8)


@pytest.mark.parametrize("shape", [(5, 9), (301, 2300)])
def test_wide_rows_match_a_centred_copy(shape):
    rng = np.random.default_rng(0)
    X, matrix = rng.normal(3, 1, shape), rng.normal(size=(2, shape[0]))
    wide = CentredWideMatrix(X, X.mean(axis=0), rng.random(shape[1]), 2)
    C = (X - wide.mean) * wide.factors
    assert_allclose(wide.gram(), C @ C.T, atol=1e-10)
    assert_allclose(wide.left_multiply(matrix), matrix @ C, atol=1e-10)


@pytest.mark.parametrize("repeats", [False, True])
def test_sparse_cells_may_be_unsorted_or_repeated(repeats):
    rng = np.random.default_rng(0)
    columns = np.concatenate([rng.choice(9, 4, replace=repeats) for _ in range(50)])
    X = sparse.csr_array((rng.normal(size=200), columns.copy(), np.arange(0, 201, 4)), (50, 9))
    dense, matrix, weights = X.toarray(), rng.normal(size=(9, 11)), rng.random(50)
    rows, truth = SparseRows(X, False, 1), moments(dense, weights)
    assert_allclose(rows.times(matrix), dense @ matrix, atol=1e-12)
    assert_allclose(rows.moments(weights).scatter, truth.scatter, atol=1e-12)
    assert_allclose(
        rows.scatter_times(matrix[:, 0], truth.mean, weights), truth.scatter @ matrix[:, 0]
    )
    assert (X.indices == columns).all()
