"""Our estimators beside their namesakes. ``docs/scikit-learn.md`` lists all the differences."""

import inspect
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.model_selection import StratifiedKFold
from sklearn.utils import all_estimators

import steepest
from steepest import SteepestError, cluster, decomposition, linear, neural, trees

THEIRS = dict(all_estimators())
OURS = {
    name: getattr(package, name)
    for package in (cluster, decomposition, linear, neural, trees)
    for name in THEIRS.keys() & {*package.__all__}
}
PAGE = (Path(__file__).parents[1] / "docs" / "scikit-learn.md").read_text(encoding="utf-8")
rng = np.random.default_rng(0)
X = rng.normal(size=(300, 3))
Y = 2 * X[:, 0] + rng.normal(size=300) / 3


def defaults(kind):
    return {name: one.default for name, one in inspect.signature(kind).parameters.items()}


@pytest.mark.skipif(not sklearn.__version__.startswith("1.9."), reason="the list is for 1.9")
@pytest.mark.parametrize("name", sorted(OURS))
def test_the_manual_lists_every_difference(name):
    rows = [line.split("|")[1:-1] for line in PAGE.splitlines() if line.count("|") == 4]
    rows = [row for row in rows if name in re.findall(r"\w+", row[0])]
    refused, changed = (", ".join(filter(None, (row[n].strip() for row in rows))) for n in (1, 2))
    ours, theirs = defaults(OURS[name]), dict(sorted(defaults(THEIRS[name]).items()))
    differing = [key for key in theirs if key in ours and ours[key] != theirs[key]]
    assert rows
    assert {*re.findall(r"\w+", refused)} == theirs.keys() - ours.keys()
    assert changed == ", ".join(f"`{key}={ours[key]!r}` ({theirs[key]!r})" for key in differing)


@pytest.mark.parametrize("name", sorted(OURS))
def test_an_argument_that_we_lack_is_refused_by_name(name):
    for key in {"made_up", *defaults(THEIRS[name])} - defaults(OURS[name]).keys():
        with pytest.raises(TypeError, match=f"^{name} has no argument '{key}'"):
            OURS[name](**{key: 1})


def test_another_librarys_name_gets_ours():
    model = trees.GradientBoostingRegressor()
    for call, message in {
        lambda: trees.GradientBoostingClassifier(reg_lambda=1): "Use l2_regularization",
        lambda: trees.RandomForestRegressor(num_leaves=9): "Use max_leaf_nodes",
        lambda: model.set_params(early_stopping_rounds=9): "Use n_iter_no_change",
        lambda: model.fit(X, Y, eval_set=[(X, Y)]): "X_val and y_val",
        lambda: model.fit(X, Y, verbose=True): "Give it to the constructor",
        lambda: steepest.train(
            pd.DataFrame({"x": X[:, 0], "y": Y}), "y", params={"eta": 1}
        ): "Use learning_rate",
    }.items():
        with pytest.raises(SteepestError, match=message):
            call()


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "name", ["GradientBoostingClassifier", "RandomForestClassifier", "DecisionTreeClassifier"]
)
def test_methods_give_their_namesakes_shapes(name, classes):
    y, size = (
        np.digitize(Y, [0, 1][: classes - 1]),
        {} if "Decision" in name else {"n_estimators": 4},
    )
    ours, theirs = (kinds[name](**size).fit(X, y) for kinds in (OURS, THEIRS))
    assert ours.apply(X).shape == theirs.apply(X).shape
    assert_allclose(np.exp(ours.predict_log_proba(X)), ours.predict_proba(X))


@pytest.mark.parametrize("mean", [3, 300])
def test_whole_weights_scale_the_loss_whatever_their_mean(mean):
    weights = np.random.default_rng(0).integers(1, 2 * mean, 300)
    ours, theirs = (kinds["DecisionTreeRegressor"](min_samples_leaf=9) for kinds in (OURS, THEIRS))
    assert_allclose(ours.fit(X, Y, weights).predict(X), theirs.fit(X, Y, weights).predict(X))


@pytest.mark.parametrize("kind", [neural.MLPClassifier, neural.MLPRegressor])
def test_a_network_learns_from_batches_and_goes_on_after_saving(kind, tmp_path):
    y, first = (Y > 0, {"classes": [False, True]}) if kind is neural.MLPClassifier else (Y, {})
    model = kind((16,)).partial_fit(X[:50], y[:50], **first)
    for start in np.tile(np.arange(0, 300, 50), 30):
        model.partial_fit(X[start : start + 50], y[start : start + 50])
    assert model.score(X, y) > 0.9 and model.n_iter_ == len(model.loss_curve_) == 181
    steepest.save(model, tmp_path / "half.steepest")
    resumed = steepest.load(tmp_path / "half.steepest").partial_fit(X, y)
    assert_array_equal(resumed.coefs_[0], model.partial_fit(X, y).coefs_[0])
    assert model.set_params(warm_start=True, max_iter=1).fit(X, y).score(X, y) > 0.9
    assert model.set_params(warm_start=False).fit(X, y).score(X, y) < 0.9


@pytest.mark.parametrize("method", ["sigmoid", "isotonic", "temperature"])
@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_calibrated_classifier_is_saved(method, is_frozen, tmp_path):
    model = trees.GradientBoostingClassifier(5)
    model = FrozenEstimator(model.fit(X, Y > 0)) if is_frozen else model
    model = CalibratedClassifierCV(model, method=method, cv=StratifiedKFold(3)).fit(X, Y > 0)
    steepest.save(model, tmp_path / "calibrated.steepest")
    loaded = steepest.load(tmp_path / "calibrated.steepest")
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("y", [Y, np.where(Y > 0, "yes", "no")], ids=["number", "classes"])
def test_a_trained_model_works_in_the_inspection_tools(y):
    rows = pd.DataFrame(X, columns=list("abc")).assign(shop=np.resize(list("xyz"), 300))
    model = steepest.train(rows.assign(y=y), "y", model="linear", diagnose=False).model
    found = partial_dependence(model, rows, ["a"], grid_resolution=4)
    predict = model.predict if y is Y else lambda frame: model.predict_proba(frame)[:, 1]
    expected = [predict(rows.assign(a=value)).mean() for value in found["grid_values"][0]]
    assert_allclose(found["average"][0], expected)
    importances = permutation_importance(model, rows, y, n_repeats=2).importances_mean
    assert importances[0] > 10 * abs(importances[1:]).max()
