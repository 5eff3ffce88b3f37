"""The grower against a slow, obvious twin that tries every split of the raw values."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy

from steepest import trees
from steepest.trees.binned import bin_rows
from steepest.trees.binning import find_bins

pytestmark = pytest.mark.kernels


def every_split(column, categorical):
    """Masks of the rows that go left."""
    missing = np.isnan(column)
    if categorical:
        codes = np.where(missing, -1, column)
        levels = np.unique(codes)
        for size in range(1, len(levels)):
            for chosen in itertools.combinations(levels, size):
                yield np.isin(codes, chosen)
    else:
        for value in np.unique(column[~missing]):
            yield column <= value
            yield (column <= value) | missing


def best_gain(X, categorical, gain, min_rows=1):
    masks = (mask for j in range(X.shape[1]) for mask in every_split(X[:, j], j in categorical))
    return max((gain(m) for m in masks if min(m.sum(), (~m).sum()) >= min_rows), default=0.0)


def impurity(y, weights, criterion):
    if criterion == "squared_error":
        return weights @ (y - np.average(y, weights=weights)) ** 2
    shares = np.bincount(y, weights) / weights.sum()
    return weights.sum() * (1 - shares @ shares if criterion == "gini" else entropy(shares, base=2))


def table(seed, rows):
    random = np.random.default_rng(seed)
    X = np.column_stack([random.normal(size=(rows, 2)).round(1), random.integers(0, 4, rows)])
    X[random.random(X.shape) < random.choice([0, 0.2])] = np.nan
    return random, X


@given(
    st.integers(0, 10**6),
    st.integers(4, 150),
    st.sampled_from(
        [("squared_error", 0), ("gini", 2), ("gini", 4), ("entropy", 2), ("entropy", 3)]
    ),
)
def test_every_split_of_a_tree_is_the_best_one(seed, rows, task):
    (random, X), (criterion, classes) = table(seed, rows), task
    y = random.integers(0, classes, rows) if classes else random.normal(size=rows)
    weights = random.uniform(0.1, 3, rows)
    # Ordering the levels is sure to find the best subset only for numbers and for two classes.
    categorical = [2] if classes <= 2 else []
    make = trees.DecisionTreeClassifier if classes else trees.DecisionTreeRegressor
    model = make(criterion=criterion, max_depth=3, categorical_features=categorical)
    tree, leaves = model.fit(X, y, weights).tree_, model.apply(X)

    def check(node):
        if tree.children_left[node] < 0:
            return leaves == node
        left, right = check(tree.children_left[node]), check(tree.children_right[node])
        here = left | right
        y_here, w_here = y[here], weights[here]

        def gain(mask):
            sides = (impurity(y_here[m], w_here[m], criterion) for m in (mask, ~mask))
            return impurity(y_here, w_here, criterion) - sum(sides)

        assert gain(left[here]) == pytest.approx(best_gain(X[here], categorical, gain), abs=1e-7)
        assert tree.gain[node] * w_here.sum() == pytest.approx(gain(left[here]), abs=1e-7)
        expected = impurity(y_here, w_here, criterion) / w_here.sum()
        assert tree.impurity[node] == pytest.approx(expected, abs=1e-7)
        assert tree.n_node_samples[node] == here.sum()
        return here

    assert check(0).all()


def slow_boosting(X, y, rounds, rate, l2, depth, min_rows):
    """Logistic boosting as the textbook has it. Returns the training rows' logits."""
    scores = np.full(len(y), np.log(y.mean() / (1 - y.mean())))

    def grow(rows, g, h, depth):
        def gain(mask):
            sides = sum(g[rows[m]].sum() ** 2 / (h[rows[m]].sum() + l2) for m in (mask, ~mask))
            return sides - g[rows].sum() ** 2 / (h[rows].sum() + l2)

        masks = [m for j in range(X.shape[1]) for m in every_split(X[rows, j], False)]
        masks = [m for m in masks if min(m.sum(), (~m).sum()) >= min_rows]
        if depth and masks and gain(best := max(masks, key=gain)) > 0:
            grow(rows[best], g, h, depth - 1)
            grow(rows[~best], g, h, depth - 1)
        else:
            scores[rows] -= rate * g[rows].sum() / (h[rows].sum() + l2)

    for _ in range(rounds):
        p = 1 / (1 + np.exp(-scores))
        grow(np.arange(len(y)), p - y, p * (1 - p), depth)
    return scores


@pytest.mark.parametrize("seed", range(3))
def test_boosting_matches_the_textbook(seed):
    random, X = table(seed, 1500)
    y = (np.nan_to_num(X[:, 0] * X[:, 1]) + random.normal(size=len(X)) > 0).astype(int)
    model = trees.GradientBoostingClassifier(
        4, learning_rate=0.5, l2_regularization=2, max_depth=3, min_samples_leaf=40
    )
    expected = slow_boosting(X, y, 4, 0.5, 2, 3, 40)
    np.testing.assert_allclose(model.fit(X, y).decision_function(X), expected, atol=1e-9)


@given(st.integers(0, 10**6), st.integers(2, 300), st.sampled_from([0.0, 0.5, 0.95]))
def test_bins_are_ordered_and_all_put_to_use(seed, max_bins, zeros):
    random = np.random.default_rng(seed)
    values = random.standard_cauchy(2000) * (random.random(2000) >= zeros)
    values[:5] = np.nan
    bins = find_bins(values[:, None], np.ones(2000), np.array([False]), max_bins, 1, 1)
    found = bin_rows([values[:, None]], bins, 1).by_row[:, 0]
    assert (found[:5] == 0).all()
    np.testing.assert_array_equal(found[5:], 1 + np.searchsorted(bins.edges, values[5:]))
    possible = min(max_bins, len(np.unique(values[5:])))
    assert possible - 1 <= len(np.unique(found[5:])) <= possible


@pytest.mark.parametrize("max_bins", [255, 5000, 60_000])
def test_a_bin_is_the_number_of_edges_below_the_value(max_bins):
    X = np.random.default_rng(0).normal(size=(30_000, 1))
    X[:4, 0] = 0.0, -0.0, np.nan, 1e308
    bins = find_bins(X, np.ones(len(X), np.int32), np.zeros(1, bool), max_bins, 1, 1)
    bins.edges[np.searchsorted(bins.edges, 0)] = -0.0
    expected = np.where(np.isnan(X), 0, 1 + np.searchsorted(bins.edges, X))
    np.testing.assert_array_equal(bin_rows([X], bins, 1).by_row, expected)


@pytest.mark.parametrize("rows", [3000, 9000, 20_000])
def test_a_full_tree_on_many_bins_parts_every_row(rows):
    X = np.random.default_rng(0).permutation(rows)[:, None].astype(float)
    y = np.sin(X[:, 0] / 500) + np.sin(X[:, 0]) / 9
    np.testing.assert_array_equal(
        trees.DecisionTreeRegressor(max_bins=65_535).fit(X, y).predict(X), y
    )
