"""TreeSHAP against the definition: every subset of the features, by brute force."""

import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import is_classifier

from steepest import SteepestError, trees

pytestmark = pytest.mark.kernels

rng = np.random.default_rng(0)
X = np.column_stack([rng.normal(size=(300, 4)), rng.integers(6, size=300)])
Y = X[:, 0] * X[:, 1] + np.sin(3 * X[:, 0]) + X[:, 4] % 3 + X[:, 2]
X[rng.random(X.shape) < 0.08] = np.nan


def expectation(tree, row, known, node=0):
    """A known feature sends the row its own way, and an unknown one as the training rows went."""
    (code, left), threshold = tree.links[node], tree.thresholds[node]
    if left == node:
        return tree.values[node]
    if code // 2 not in known:
        sides = (
            tree.row_counts[one] * expectation(tree, row, known, one) for one in (left, left + 1)
        )
        return sum(sides) / tree.row_counts[node]
    value = row[code // 2]
    if code // 2 == 4:
        level = 0 if np.isnan(value) else 2 + int(value)
        goes_right = tree.right_levels[tree.level_sets[node], 0] >> level & 1
    else:
        goes_right = code % 2 if np.isnan(value) else value > threshold
    return expectation(tree, row, known, left + int(goes_right))


def brute_force(tree, row):
    subsets = [frozenset(one) for n in range(6) for one in itertools.combinations(range(5), n)]
    worth = {subset: expectation(tree, row, subset) for subset in subsets}
    return np.array(
        [
            sum(
                (worth[one | {j}] - worth[one]) / 5 / math.comb(4, len(one))
                for one in subsets
                if j not in one
            )
            for j in range(5)
        ]
    )


@pytest.mark.parametrize(
    ("model", "classes"),
    [
        (trees.DecisionTreeRegressor(min_samples_leaf=3), 0),
        (trees.DecisionTreeClassifier(max_depth=5), 2),
        (trees.RandomForestClassifier(2, max_depth=6), 3),
        (trees.GradientBoostingRegressor(3, max_depth=4, subsample=0.7), 0),
        (trees.GradientBoostingClassifier(2, max_depth=3), 3),
        (trees.GradientBoostingRegressor(2, min_samples_leaf=999), 0),
    ],
)
def test_values_are_shapleys_and_add_up(model, classes):
    y = np.digitize(Y, [1, 2][: classes - 1]) if classes else Y
    values = model.set_params(categorical_features=[4]).fit(X, y).shap_values(X)
    assert values.shape == X.shape + (3,) * (classes == 3)
    is_boosting, count = hasattr(model, "baseline_"), len(model.trees_.depths)
    for row in (0, 131, int(np.isnan(X).sum(axis=1).argmax())):
        each = [brute_force(model.trees_.select(k, k + 1), X[row]) for k in range(count)]
        by_output = (
            np.reshape(each, (-1, len(model.baseline_), 5)).sum(axis=0).T
            if is_boosting
            else np.mean(each, axis=0)
        )
        assert_allclose(values[row], by_output.squeeze(), atol=1e-12)
    raw = model.predict(X)
    if is_classifier(model):
        raw = getattr(model, "decision_function", model.predict_proba)(X)
    assert_allclose(
        values.sum(axis=1) + model.expected_value_, raw[:, 1] if classes == 2 else raw, atol=1e-12
    )


def test_sparse_rows_and_infinity():
    rows = np.nan_to_num(X)
    model = trees.GradientBoostingRegressor(5).fit(rows, Y)
    assert_allclose(model.shap_values(sparse.csr_array(rows)), model.shap_values(rows))
    with pytest.raises(SteepestError, match="infinity"):
        model.shap_values(np.full((1, 5), np.inf))
