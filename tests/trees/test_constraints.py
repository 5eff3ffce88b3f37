"""Monotonic constraints, pruning and warm starts."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble, tree
from sklearn.base import clone, is_classifier

from steepest import SteepestError, trees
from steepest.core.partitions import Partitions, Rows

rng = np.random.default_rng(0)
X = np.column_stack([rng.normal(size=(600, 3)).round(2), rng.integers(9, size=600)])
Y = np.exp(
    np.sin(3 * X[:, 0])
    + X[:, 0] / 2
    + X[:, 1] * X[:, 2] / 3
    + X[:, 3] % 2
    + rng.normal(size=600) / 3
)
CONSTRAINED = [
    *(
        trees.GradientBoostingRegressor(12, loss=loss, learning_rate=0.7)
        for loss in ("squared_error", "quantile", "huber", "tweedie")
    ),
    trees.GradientBoostingClassifier(12, max_leaf_nodes=9, splitter="random", subsample=0.7),
    trees.RandomForestRegressor(5),
    trees.RandomForestClassifier(5, class_weight="balanced_subsample"),
    trees.DecisionTreeRegressor(ccp_alpha=1e-3),
    trees.DecisionTreeClassifier(),
]


def output(model, rows):
    return model.predict_proba(rows)[:, 1] if is_classifier(model) else model.predict(rows)


@pytest.mark.kernels
@given(
    st.sampled_from(CONSTRAINED), st.tuples(*[st.sampled_from([1, -1, 0])] * 3), st.integers(0, 99)
)
def test_no_constraint_is_ever_violated(model, directions, seed):
    random = np.random.default_rng(seed)
    rows = np.where(random.random(X.shape) < 0.1, np.nan, X)
    model = clone(model).set_params(monotonic_cst=[*directions, 0], categorical_features=[3])
    model.fit(rows, np.median(Y) < Y if is_classifier(model) else Y, random.random(600))
    for feature in np.flatnonzero(directions):
        grid = np.repeat(rows[:25], 120, axis=0)
        grid[:, feature] = np.tile(np.linspace(-3, 3, 120), 25)
        assert (np.diff(output(model, grid).reshape(25, 120)) * directions[feature] >= 0).all()


def test_a_constrained_tree_is_scikit_learns():
    """Its booster has the same rule: bounds at the midpoint, and the gain of the clipped values."""
    same = {
        "max_depth": 3,
        "min_samples_leaf": 9,
        "monotonic_cst": [1, -1, 0, 0],
        "learning_rate": 1,
    }
    rows, same = X.round(1), same | {"l2_regularization": 0}
    ours = trees.GradientBoostingRegressor(1, **same).fit(rows, Y)
    theirs = ensemble.HistGradientBoostingRegressor(max_iter=1, **same).fit(rows, Y)
    assert_allclose(ours.predict(rows), theirs.predict(rows), 1e-5)


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        ({"monotonic_cst": {"shop": 1}}, Y > 2, "'shop', a category"),
        ({"monotonic_cst": {"prize": 1}}, Y > 2, "Did you mean 'price'"),
        ({"monotonic_cst": [1]}, Y > 2, "each of the 2 features"),
        ({"monotonic_cst": [2, 0]}, Y > 2, "-1, 0 or 1"),
        ({"monotonic_cst": [1, 0]}, X[:, 3], "two classes; y has 9"),
        ({"monotonic_cst": [1, 0], "criterion": "entropy"}, Y > 2, "gini"),
    ],
)
def test_a_constraint_that_cannot_be_kept_is_refused(settings, y, message):
    frame = pd.DataFrame({"price": X[:, 0], "shop": X[:, 3].astype(str)})
    with pytest.raises(SteepestError, match=message):
        trees.DecisionTreeClassifier(**settings).fit(frame, y)


@pytest.mark.parametrize(
    ("name", "settings", "y"),
    [
        ("DecisionTreeRegressor", {}, Y),
        ("DecisionTreeClassifier", {}, Y > 2),
        ("DecisionTreeClassifier", {"criterion": "entropy"}, np.digitize(Y, [1, 3])),
    ],
)
def test_pruning_is_scikit_learns(name, settings, y):
    weights = np.random.default_rng(1).uniform(0.5, 2, 600)  # They leave no ties between splits.
    ours, theirs = (getattr(one, name)(min_samples_leaf=15, **settings) for one in (trees, tree))
    path, expected = (one.cost_complexity_pruning_path(X, y, weights) for one in (ours, theirs))
    assert_allclose(path.ccp_alphas, expected.ccp_alphas, 1e-6, 1e-12)
    assert_allclose(path.impurities, expected.impurities, 1e-6)
    for alpha in path.ccp_alphas[1::4]:
        ours.set_params(ccp_alpha=alpha).fit(X, y, weights)
        theirs.set_params(ccp_alpha=alpha * (1 + 1e-6)).fit(X, y, weights)
        assert (ours.get_n_leaves(), ours.get_depth()) == (
            theirs.get_n_leaves(),
            theirs.get_depth(),
        )
        assert_allclose(output(ours, X), output(theirs, X))
        assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-9)


def test_pruning_keeps_each_split_on_a_category():
    whole = trees.DecisionTreeRegressor(categorical_features=[3]).fit(X, Y)
    pruned = clone(whole).set_params(ccp_alpha=0.02).fit(X, Y)
    leaves = pruned.apply(X)
    assert 5 < pruned.get_n_leaves() < whole.get_n_leaves() / 5
    assert_allclose(pruned.predict(X), np.bincount(leaves, Y)[leaves] / np.bincount(leaves)[leaves])


@pytest.mark.parametrize(
    "model",
    [
        trees.GradientBoostingRegressor(subsample=0.8, loss="poisson"),
        trees.GradientBoostingClassifier(max_features=0.5),
        trees.RandomForestRegressor(max_depth=4, oob_score=True),
    ],
)
def test_a_warm_start_gives_the_model_of_one_fit(model):
    y = np.digitize(Y, [1, 3]) if is_classifier(model) else Y
    whole = model.set_params(n_estimators=9, categorical_features=[3]).fit(X, y)
    parts = clone(model).set_params(n_estimators=4, warm_start=True).fit(X, y)
    spread = Partitions.from_loaders([lambda: Rows(X[:99], y[:99]), lambda: Rows(X[99:], y[99:])])
    parts.set_params(n_estimators=7).fit(*([spread] if hasattr(model, "loss") else [X, y]))
    parts.set_params(n_estimators=9).fit(X, y).fit(X, y)
    assert_allclose(output(parts, X), output(whole, X), 1e-9)
    assert_allclose(parts.feature_importances_, whole.feature_importances_)
    with pytest.raises(SteepestError, match="at least the 9"):
        parts.set_params(n_estimators=8).fit(X, y)
    assert_allclose(output(parts, X), output(whole, X), 1e-9)


def test_a_warm_start_on_other_rows_keeps_the_earlier_trees_and_their_levels():
    frame = pd.DataFrame({"price": X[:, 0], "shop": X[:, 3].astype(str)})
    model = trees.GradientBoostingRegressor(5, warm_start=True).fit(frame, Y)
    before, some = model.predict(frame), X[:, 3] > 3
    model.set_params(n_estimators=30).fit(frame[some], Y[some])
    assert_array_equal(list(model.staged_predict(frame))[4].round(9), before.round(9))
    assert abs(model.predict(frame) - Y)[some].mean() < 0.8 * abs(before - Y)[some].mean()


def test_a_warm_start_cannot_add_a_constraint():
    model = trees.RandomForestRegressor(2, warm_start=True, monotonic_cst=[1, 0, 0, 0]).fit(X, Y)
    model.set_params(n_estimators=3).fit(X, Y)
    with pytest.raises(SteepestError, match="cannot add a monotonic_cst"):
        model.set_params(n_estimators=4, monotonic_cst=[1, 1, 0, 0]).fit(X, Y)


def test_a_forest_draws_rows_by_their_weights():
    ours, theirs = (
        one.RandomForestClassifier(class_weight={True: 20, False: 1}).fit(X[::2], Y[::2] > 5)
        for one in (trees, ensemble)
    )
    assert output(ours, X[1::2]).mean() == pytest.approx(output(theirs, X[1::2]).mean(), rel=0.1)


def test_balanced_subsample_evens_out_each_trees_classes():
    model = trees.RandomForestClassifier(9, class_weight="balanced_subsample", max_depth=2)
    trees_ = model.fit(X, Y > 5).trees_
    assert_allclose(trees_.values[trees_.roots[:-1]], 0.5)
