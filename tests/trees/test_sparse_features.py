"""Skipping each feature's commonest bin, and sharing subtrees between threads, change no tree."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

from steepest import trees
from steepest.core.errors import SteepestError
from steepest.core.partitions import Partitions, Rows
from steepest.trees import binning
from steepest.trees.binned import bin_rows

pytestmark = pytest.mark.kernels

BOOSTING = trees.GradientBoostingRegressor(4, min_samples_leaf=3)
MODELS = [
    BOOSTING,
    clone(BOOSTING).set_params(colsample_bytree=0.6, subsample=0.7),
    clone(BOOSTING).set_params(max_features=0.5),
    clone(BOOSTING).set_params(max_features=0.1, max_depth=None),
    clone(BOOSTING).set_params(max_leaf_nodes=20, min_child_weight=9.0),
    clone(BOOSTING).set_params(splitter="random", loss="absolute_error"),
    clone(BOOSTING).set_params(monotonic_cst=[1, 0, 0, -1, 1] + [0] * 55),
    clone(BOOSTING).set_params(categorical_features=[2]),
    trees.GradientBoostingClassifier(2),
    trees.DecisionTreeRegressor(),
    trees.DecisionTreeClassifier(criterion="entropy", min_samples_leaf=2),
    trees.RandomForestRegressor(2),
    trees.RandomForestClassifier(2),
]


def mostly_zero(rows, seed=0):
    """Common and rare columns: yes/no, counts of both signs, amounts, gaps, and mostly 1."""
    rng = np.random.default_rng(seed)
    X = rng.integers(-3, 6, (rows, 60)) * (rng.random((rows, 60)) < np.geomspace(0.4, 0.003, 60))
    X = np.where(np.arange(60) % 3 == 0, X != 0, X).astype(np.float64)
    X[:, 0], X[:, 6] = rng.normal(size=rows), 1 - X[:, 6]
    X[:, 7] *= rng.integers(1, 20, rows)
    y = X @ rng.normal(size=60) + rng.normal(size=rows)
    X[:, [4, 50]] = np.where(rng.random((rows, 2)) < 0.01, np.nan, X[:, [4, 50]])
    return X, y


def fitted(model, X, y, **parameters):
    y = np.digitize(y, [-1, 1]) if hasattr(model, "predict_proba") else y
    return clone(model).set_params(**parameters).fit(X, y)


def assert_same_trees(model, other):
    for one, two in zip(model.trees_, other.trees_, strict=True):
        np.testing.assert_array_equal(one, two)


@pytest.mark.parametrize("rows", [150, 6000])
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_the_trees_are_those_of_whole_histograms_on_one_thread(model, rows, monkeypatch):
    X, y = mostly_zero(rows)
    sparse = scipy.sparse.csr_array(X)
    found = [fitted(model, data, y, n_jobs=n) for data, n in ((X, 1), (X, 3), (sparse, 2))]
    monkeypatch.setattr(binning, "_MIN_SPARSE", np.inf)
    plain, shared = (fitted(model, X, y, n_jobs=n) for n in (1, 2))
    for other in (*found, shared):
        assert_same_trees(plain, other)
    np.testing.assert_array_equal(plain.predict(sparse), plain.predict(X))
    if hasattr(plain, "has_missing_"):
        np.testing.assert_array_equal(found[2].has_missing_, np.isnan(X).any(axis=0))


def test_the_table_above_has_sparse_features_with_and_without_a_column():
    X = scipy.sparse.csr_array(mostly_zero(6000)[0])
    bins = binning.find_bins(X, np.ones(6000), np.zeros(60, bool), 255, 1, 1)
    data = bin_rows([X], bins, 1)
    assert data.by_row.shape[1] == 2 and 10 < len(data.by_column) < 50


def test_partitions_grow_the_same_trees():
    X, y = mostly_zero(3000)
    loaders = [lambda at=at: Rows(X[at : at + 1000], y[at : at + 1000]) for at in (0, 1000, 2000)]
    on_parts = clone(BOOSTING).fit(Partitions.from_loaders(loaders, [1000] * 3, 1))
    np.testing.assert_allclose(on_parts.predict(X), fitted(BOOSTING, X, y).predict(X), atol=1e-12)


def test_entries_out_of_order_or_given_twice_are_summed():
    X, y = mostly_zero(400)
    half = scipy.sparse.csr_array(X[:, ::-1] / 2)
    parts = (half.data.repeat(2), 59 - half.indices.repeat(2), 2 * half.indptr)
    assert_same_trees(fitted(BOOSTING, scipy.sparse.csr_array(parts), y), fitted(BOOSTING, X, y))


def test_infinity_in_a_rare_column_is_refused():
    X, y = mostly_zero(3000)
    model = fitted(BOOSTING, X, y, max_depth=1)
    X[5, 59] = np.inf
    with pytest.raises(SteepestError, match="infinity"):
        model.predict(scipy.sparse.csr_array(X))
    with pytest.raises(SteepestError, match="infinity"):
        model.fit(scipy.sparse.csr_array(X), y)


def test_a_wide_sparse_matrix_takes_memory_for_its_entries_only():
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((20_000, 20_000), density=3e-4, rng=rng, format="csr")
    y = X[:, :20].sum(axis=1) > 0
    model = trees.GradientBoostingClassifier(8, min_samples_leaf=1, n_jobs=1)
    clone(model).fit(X[:3000], y[:3000]).predict(X[:3000])  # Compiling takes memory too.
    tracemalloc.start()
    scores = model.fit(X, y).predict_proba(X)[:, 1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 80e6 and roc_auc_score(y, scores) > 0.7
