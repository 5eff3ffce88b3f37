"""Putting every split to many rows at once gives exactly what walking each row gives."""

import numpy as np
import pytest
from scipy import sparse

from steepest import SteepestError, trees
from steepest.trees import simd_predictor
from steepest.trees.predictor import sum_trees

pytestmark = pytest.mark.kernels


def table(dtype):
    random = np.random.default_rng(0)
    X = random.normal(size=(333, 5))
    X[:, 0] = 1 + random.integers(8, size=333) * 2.0**-23  # Neighbours in float32.
    y = np.digitize((X[:, 0] - 1) * 2**21 + X[:, 1], [0.5, 1.5])
    X[:200, 1:][random.random((200, 4)) < 0.1] = np.nan
    return X.astype(dtype), y


def predict(model, X, monkeypatch, by_vectors):
    monkeypatch.setattr(simd_predictor, "is_faster", lambda *_: by_vectors)
    return getattr(model, "predict_proba", model.predict)(X)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "model",
    [
        trees.GradientBoostingClassifier(5, min_samples_leaf=1),
        trees.GradientBoostingRegressor(5, max_depth=None, max_leaf_nodes=128, min_samples_leaf=1),
        trees.GradientBoostingRegressor(2, min_samples_leaf=999),
        trees.RandomForestClassifier(4, max_depth=6),
    ],
    ids=["classes", "most leaves", "no splits", "class shares"],
)
def test_predictions_equal_the_walks(model, dtype, monkeypatch):
    X, y = table(dtype)
    model.fit(X, y)
    expected = predict(model, X, monkeypatch, False)
    np.testing.assert_array_equal(predict(model, X, monkeypatch, True), expected)
    X[-1, -1] = -np.inf
    with pytest.raises(SteepestError, match="infinity"):
        predict(model, X, monkeypatch, True)


@pytest.mark.parametrize("n_levels", [6, 7, 254])
def test_splits_on_categories_equal_the_walks(n_levels, monkeypatch):
    """With the bins of gaps and of unseen levels, 6 levels fill one plane and 254 fill all."""
    random = np.random.default_rng(0)
    codes = np.arange(1500) % n_levels
    X = np.column_stack([random.integers(3, size=1500), random.normal(size=1500), codes])
    y = random.normal(size=n_levels)[codes] + X[:, 0] * X[:, 1]
    X[random.random(X.shape) < 0.05] = np.nan
    model = trees.GradientBoostingRegressor(8, categorical_features=[0, 2], min_samples_leaf=2)
    assert len(model.fit(X, y).trees_.right_levels) > 20
    X[:50, 2] = 999
    expected = predict(model, X, monkeypatch, False)
    np.testing.assert_array_equal(predict(model, X, monkeypatch, True), expected)


def test_a_tree_whose_nodes_overflow_a_byte_is_walked():
    X = np.arange(300.0)[:, None]
    model = trees.DecisionTreeRegressor(max_leaf_nodes=129).fit(X, X[:, 0] ** 8)
    assert not simd_predictor.is_faster(model.trees_, X)


def test_sparse_rows_can_take_the_vector_path():
    X = sparse.random_array((500, 20), density=0.3, format="csr", rng=0)
    model = trees.GradientBoostingRegressor(40, max_depth=3).fit(X, X.sum(axis=1))
    expected = model.predict(X.toarray())
    assert simd_predictor.is_faster(model.trees_, X)
    np.testing.assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize("leaves", [86, 87])
def test_a_feature_is_ranked_while_its_thresholds_fit_in_a_byte(leaves, monkeypatch):
    """Three trees, each on other rows, have 255 or 258 thresholds in all."""
    x = np.arange(3.0 * leaves)
    parts = [trees.DecisionTreeRegressor().fit(x[k::3, None], x[k::3]).trees_ for k in range(3)]
    joined, X = parts[0].followed_by(parts[1]).followed_by(parts[2]), np.append(x, np.nan)[:, None]
    assert (simd_predictor.ranked_splits(joined, 1) is None) == (leaves == 87)
    found = []
    for by_vectors in (False, True):
        monkeypatch.setattr(simd_predictor, "is_faster", lambda *_, use=by_vectors: use)
        found.append(sum_trees(joined, X, np.zeros(1), 1))
    np.testing.assert_array_equal(*found)
