import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits, make_friedman1
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import train_test_split

from steepest import SteepestError
from steepest.trees import GradientBoostingClassifier, GradientBoostingRegressor

pytestmark = pytest.mark.kernels

SAME = {"max_depth": 4, "min_samples_leaf": 10, "l2_regularization": 1.0, "early_stopping": False}


@pytest.mark.parametrize("leaves", [None, 7])
def test_regression_matches_scikit_learn_where_the_bins_are_the_same(leaves):
    X, y = make_friedman1(3000, noise=1, random_state=0)
    X, weights = X.round(2), np.random.default_rng(0).uniform(1, 2, len(y))
    ours = GradientBoostingRegressor(20, max_leaf_nodes=leaves, **SAME).fit(X, y, weights)
    theirs = HistGradientBoostingRegressor(max_iter=20, max_leaf_nodes=leaves, **SAME)
    np.testing.assert_allclose(ours.predict(X), theirs.fit(X, y, weights).predict(X), atol=1e-4)


def test_many_classes_are_as_good_as_scikit_learn():
    X, X_new, y, y_new = train_test_split(*load_digits(return_X_y=True), random_state=0)
    ours = GradientBoostingClassifier(15, **SAME).fit(X, y)
    theirs = HistGradientBoostingClassifier(max_iter=15, **SAME).fit(X, y)
    losses = [log_loss(y_new, model.predict_proba(X_new)) for model in (ours, theirs)]
    assert losses[0] == pytest.approx(losses[1], rel=0.03)


def test_a_wild_target_does_not_blur_the_small_ones():
    random = np.random.default_rng(0)
    X = random.integers(0, 2, (20_000, 2)).astype(float)
    X[:, 0] = np.arange(len(X)) < 20
    y = 1e9 * X[:, 0] + 0.01 * X[:, 1]
    model = GradientBoostingRegressor(5, learning_rate=1, l2_regularization=0, min_samples_leaf=1)
    np.testing.assert_allclose(model.fit(X, y).predict(X[20:]), y[20:], atol=1e-6)


def test_a_class_of_one_row_in_ten_thousand_is_learned():
    X = np.random.default_rng(0).integers(0, 100, (100_000, 2)).astype(float)
    rare = (X == 7).all(axis=1)
    y = np.where(rare, 2, X[:, 0] > 50)
    model = GradientBoostingClassifier(60, min_samples_leaf=2, min_child_weight=0).fit(X, y)
    np.testing.assert_array_equal(model.predict(X), y)


def test_early_stopping_keeps_the_best_round_even_when_rounds_run_out():
    X, X_val, y, y_val = train_test_split(
        *make_friedman1(400, noise=5, random_state=0), random_state=0
    )
    for patience in (5, 1000):
        model = GradientBoostingRegressor(80, learning_rate=0.3, n_iter_no_change=patience)
        model.fit(X, y, X_val=X_val, y_val=y_val)
        losses = -model.validation_score_
        assert model.n_iter_ == losses.argmin() < 40
        assert len(losses) - 1 == min(80, model.n_iter_ + patience)
        staged = [mean_squared_error(y_val, found) / 2 for found in model.staged_predict(X_val)]
        np.testing.assert_allclose(staged, losses[1 : model.n_iter_ + 1])


@pytest.mark.parametrize("classes", [2, 3])
def test_validation_loss_is_that_of_the_predictions(classes):
    random = np.random.default_rng(0)
    X = np.column_stack([random.normal(size=900), random.zipf(1.3, 900) % 400])
    y = (X[:, 1] + (X[:, 0] > 0)).astype(int) % classes + 1
    X[random.random(X.shape) < 0.1] = np.nan
    weights = random.uniform(0, 2, 300)
    model = GradientBoostingClassifier(
        20, subsample=0.5, categorical_features=[1], splitter="random"
    )
    model.fit(X[300:], y[300:], X_val=X[:300], y_val=y[:300], sample_weight_val=weights)
    expected = log_loss(y[:300], model.predict_proba(X[:300]), sample_weight=weights)
    assert -model.validation_score_[model.n_iter_] == pytest.approx(expected)


def test_early_stopping_rows_are_stratified_and_spare_a_lone_row():
    y = np.repeat([1, 2, 6], [300, 300, 1])
    X = y[:, None] + np.random.default_rng(0).normal(scale=0.1, size=(len(y), 1))
    model = GradientBoostingClassifier(early_stopping=True, validation_fraction=0.3).fit(X, y)
    assert model.classes_.tolist() == [1, 2, 6]
    np.testing.assert_allclose(np.exp(model.baseline_), [210 / 421, 210 / 421, 1 / 421], atol=2e-3)


def test_thousands_of_levels():
    random = np.random.default_rng(0)
    levels = random.zipf(1.2, 30_000) % 5000
    y = random.normal(size=5000)[levels]
    model = GradientBoostingRegressor(categorical_features=[0]).fit(levels[:, None] * 1e6, y)
    common = np.bincount(levels)[levels] >= 20
    assert mean_squared_error(y[common], model.predict(levels[common, None] * 1e6)) < 0.01
    rare = np.flatnonzero(np.bincount(levels) == 1)[0] * 1e6
    assert model.predict([[rare]]) == model.predict([[-1.0]])


def test_the_scale_of_small_weights_does_not_matter():
    X, y = make_friedman1(300, random_state=0)
    weighted = GradientBoostingRegressor().fit(X, y, np.full(300, 1 / 300))
    np.testing.assert_allclose(
        weighted.predict(X), GradientBoostingRegressor().fit(X, y).predict(X)
    )


def test_balanced_class_weights_even_the_odds():
    y = np.arange(1000) < 50
    model = GradientBoostingClassifier(class_weight="balanced").fit(np.zeros((1000, 1)), y)
    np.testing.assert_allclose(model.predict_proba([[0.0]]), [[0.5, 0.5]])


def test_each_tree_uses_only_its_share_of_the_features():
    X, y = make_friedman1(500, random_state=0)
    trees = GradientBoostingRegressor(30, colsample_bytree=0.2).fit(X, y).trees_
    used = [trees.select(n, n + 1) for n in range(30)]
    features = [set(tree.links[np.isfinite(tree.thresholds), 0] // 2) for tree in used]
    assert max(map(len, features)) == 2
    assert len(set.union(*features)) == 10


def test_validation_rows_need_their_targets():
    with pytest.raises(SteepestError, match="y_val"):
        GradientBoostingRegressor().fit(np.eye(3), [1, 2, 3], X_val=np.eye(3))


@pytest.mark.parametrize("colour", [["red", "blue"], [0, 1]])
def test_validation_rows_can_be_a_frame(colour):
    X, y = pd.DataFrame({"colour": colour * 50}), ["yes", "no"] * 50
    model = GradientBoostingClassifier().fit(X, y, X_val=X[1:2], y_val=y[1:2])
    assert model.validation_score_[model.n_iter_] == pytest.approx(
        np.log(model.predict_proba(X)[1, 0])
    )
