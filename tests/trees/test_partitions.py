"""Boosting on partitions gives the model that boosting in memory gives."""

import functools
import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from steepest import SteepestError
from steepest.core import worker_state
from steepest.core.partitions import Partitions, Rows
from steepest.trees import GradientBoostingClassifier, GradientBoostingRegressor

pytestmark = pytest.mark.kernels

CUTS = [0, 7, 7, 1200, 3000]


def table(classes):
    """The first rows lack a class and a category."""
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(3000, 4)), columns=list("abcd"))
    X["kind"] = random.choice(list("pqrst"), 3000)
    y = (X.a * X.b + (X.kind == "q") + 0.3 * random.normal(size=3000)).to_numpy(copy=True)
    X.loc[random.random(3000) < 0.1, "a"] = np.nan
    X.loc[:1200, "kind"] = X.kind[:1201].replace("p", "t")
    if classes:
        y = np.digitize(y, np.quantile(y, np.arange(1, classes) / classes)) + 1
        y[:7] = 2
    return X, y


def in_partitions(X, y, weights=None):
    def load(rows):
        return Rows(X[rows], y[rows], None if weights is None else weights[rows])

    return Partitions.from_loaders(
        functools.partial(load, slice(*cut)) for cut in itertools.pairwise(CUTS)
    )


def make(classes, **settings):
    return (GradientBoostingClassifier if classes else GradientBoostingRegressor)(8, **settings)


def scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


@pytest.mark.parametrize("classes", [0, 2, 3])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"max_depth": None, "max_leaf_nodes": 20},
        {"subsample": 0.7, "colsample_bytree": 0.8, "max_features": 0.25, "splitter": "random"},
        {"min_samples_leaf": 2000},
    ],
    ids=str,
)
def test_the_same_model_as_in_memory(classes, settings):
    (X, y), model = table(classes), make(classes, **settings)
    whole, parted = clone(model).fit(X, y), clone(model).fit(in_partitions(X, y))
    np.testing.assert_allclose(scores(parted, X), scores(whole, X), atol=1e-12)
    np.testing.assert_allclose(parted.feature_importances_, whole.feature_importances_)


@pytest.mark.parametrize("scale", [1, 1e-3])
def test_weights_and_validation_rows(scale):
    (X, y), model = table(3), make(3, class_weight="balanced", learning_rate=1.0)
    weights = scale * np.random.default_rng(1).integers(0, 4, len(y))
    weights[:7] = 0
    validation = {"X_val": X[:500].assign(b=0.0), "y_val": y[:500]}
    whole = clone(model).fit(X, y, weights, **validation)
    parted = clone(model).fit(in_partitions(X, y, weights), **validation)
    np.testing.assert_allclose(parted.validation_score_, whole.validation_score_, rtol=1e-7)
    assert parted.n_iter_ == whole.n_iter_ < 8


def test_early_stopping_holds_rows_out_of_each_partition():
    X, _ = table(0)
    noise = np.random.default_rng(5).normal(size=len(X))
    model = GradientBoostingRegressor(500, early_stopping=True).fit(in_partitions(X, noise))
    assert len(model.validation_score_) < 60


def test_a_level_of_a_tree_costs_one_round_trip():
    rows = in_partitions(*table(0))
    make(0, max_depth=5).fit(rows)
    assert rows.traffic.rounds <= 5 + 8 * (5 + 1)


@pytest.mark.parametrize("call", [1, 5, 8, 30, 101])
def test_state_that_is_lost_is_built_again(call, monkeypatch):
    (X, y), model = table(3), make(3, subsample=0.8, max_depth=3)
    validation = {"X_val": X[:500], "y_val": y[:500]}
    whole = clone(model).fit(X, y, **validation)
    calls, real = itertools.count(1), worker_state._call

    def forgetful(part, *arguments):
        if next(calls) == call:
            part.state.clear()
        return real(part, *arguments)

    monkeypatch.setattr(worker_state, "_call", forgetful)
    model.fit(in_partitions(X, y), **validation)
    assert next(calls) > call
    np.testing.assert_allclose(scores(model, X), scores(whole, X), atol=1e-12)
    np.testing.assert_allclose(model.validation_score_, whole.validation_score_)


def test_trees_too_large_to_plan_are_refused():
    X, y = np.random.default_rng(0).random((3000, 1000)), np.arange(3000.0)
    with pytest.raises(SteepestError, match="Lower max_depth"):
        make(0, max_depth=None, min_samples_leaf=1).fit(in_partitions(X, y))
