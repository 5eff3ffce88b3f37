"""What every tree estimator promises."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_iris
from sklearn.tree import DecisionTreeClassifier as SklearnTree
from sklearn.utils.estimator_checks import parametrize_with_checks

import steepest
from steepest import SteepestError, trees

ESTIMATORS = [
    trees.GradientBoostingClassifier(20),
    trees.GradientBoostingRegressor(30),
    trees.RandomForestClassifier(10),
    trees.RandomForestRegressor(10),
    trees.DecisionTreeClassifier(),
    trees.DecisionTreeRegressor(),
]
each_estimator = pytest.mark.parametrize("model", ESTIMATORS, ids=lambda e: type(e).__name__)


def output(model, X):
    return model.predict_proba(X) if is_classifier(model) else model.predict(X)


def untidy(model, rows=600, classes=3):
    """Numbers with gaps, and a category in the last column."""
    random = np.random.default_rng(0)
    X = np.column_stack([random.normal(size=(rows, 5)), random.integers(0, 12, rows)])
    y = X[:, 0] + X[:, 1] * X[:, 2] + X[:, 5] % 3 + 0.3 * random.normal(size=rows)
    X[random.random(X.shape) < 0.05] = np.nan
    if is_classifier(model):
        y = np.digitize(y, np.quantile(y, np.arange(1, classes) / classes))
    return clone(model).set_params(categorical_features=[5]), X, y


def as_its_namesake_fails(model):
    """Leaves need a number of rows, and a forest draws rows, whatever those weigh."""
    names = (f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse"))
    return dict.fromkeys(names, "rows are counted") if hasattr(model, "n_estimators") else {}


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=as_its_namesake_fails)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@each_estimator
@pytest.mark.parametrize("classes", [2, 3])
def test_the_model_does_not_depend_on_the_number_of_threads(model, classes):
    model, X, y = untidy(model, 30_000, classes)
    model.set_params(max_depth=7, max_features=0.7)
    if hasattr(model, "subsample"):
        model.set_params(subsample=0.8, colsample_bytree=0.9, n_estimators=5)
    one, *others = (clone(model).set_params(n_jobs=n).fit(X, y) for n in (1, 2, 5))
    for other in others:
        for ours, theirs in zip(one.trees_, other.trees_, strict=True):
            np.testing.assert_array_equal(ours, theirs)


@each_estimator
def test_saved_and_pickled_models_predict_the_same(model, tmp_path):
    model, X, y = untidy(model)
    expected = output(model.fit(X, y), X)
    steepest.save(model, tmp_path / "m.steepest")
    for copy in steepest.load(tmp_path / "m.steepest"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(output(copy, X), expected)


@each_estimator
def test_layout_and_batch_size_change_nothing(model):
    model, X, y = untidy(model)
    X = X.astype(np.float32)
    expected = output(clone(model).fit(X, y), X)
    for form in (np.asfortranarray(X), X.astype(np.float64), sparse.csc_array(X)):
        np.testing.assert_array_equal(output(model.fit(form, y), form), expected)
    singly = np.concatenate([output(model, X[row : row + 1]) for row in range(60)])
    np.testing.assert_array_equal(singly, expected[:60])


@each_estimator
@pytest.mark.parametrize("kind", ["object", "category", "string[pyarrow]", "polars"])
def test_text_columns_are_categories(model, kind):
    def frame(colours):
        columns = {"size": [1.0] * len(colours), "colour": colours}
        if kind == "polars":
            return pl.DataFrame(columns, schema_overrides={"colour": pl.Categorical})
        return pd.DataFrame(columns).astype({"colour": kind, "size": "Int64"})

    colours = ["red", "绿", "blue", None] * 30
    y = np.array([0, 1, 0, 1] * 30)
    model = clone(model).fit(frame(colours), y)
    assert model.is_categorical_.tolist() == [False, True]
    # New rows hold only some of the levels, so their own codes differ from the training rows'.
    assert model.predict(frame([None, "绿", "red"])).round().tolist() == [1, 1, 0]
    assert model.predict(frame([None])).round().tolist() == [1]
    assert np.isfinite(output(model, frame(["never seen"]))).all()


@pytest.mark.parametrize("model", [one for one in ESTIMATORS if "Forest" not in type(one).__name__])
def test_with_no_least_size_of_a_leaf_a_weight_acts_as_repeated_rows(model):
    model, X, y = untidy(model, 120)
    model.set_params(min_samples_leaf=1, max_depth=2, categorical_features=None)
    weights = np.random.default_rng(1).integers(0, 4, len(y))
    weighted = clone(model).fit(X, y, sample_weight=weights)
    repeated = clone(model).fit(X.repeat(weights, axis=0), y.repeat(weights))
    np.testing.assert_allclose(output(weighted, X), output(repeated, X), atol=1e-9)


@each_estimator
def test_infinity_is_refused_and_leaves_no_half_fitted_model(model):
    model, X, y = untidy(model)
    bad = X.copy()
    bad[3, 1] = np.inf
    with pytest.raises(SteepestError, match="infinity"):
        model.fit(X, y).predict(bad)
    with pytest.raises(SteepestError, match="infinity"):
        model.fit(bad, y)
    assert not hasattr(model, "trees_")


@each_estimator
def test_importances_find_the_feature_that_matters(model):
    X = np.random.default_rng(0).normal(size=(500, 4))
    X[:, 3] = 7.0
    importances = clone(model).fit(X, (X[:, 2] > 0).astype(int)).feature_importances_
    assert importances.sum() == pytest.approx(1)
    assert importances[2] > 0.9
    assert importances[3] == 0


@pytest.mark.parametrize(
    ("name", "index", "value"),
    [
        ("links", (0, 0), 10**6),
        ("links", (0, 1), 10**6),
        ("links", (1, 1), 0),
        ("roots", 1, -5),
        ("depths", 0, 10**12),
        ("category_features", 0, 99),
        ("level_sets", 0, 10**6),
        ("right_levels", (0, 0), 1),
        ("thresholds", -1, 0.0),
    ],
)
def test_a_model_file_cannot_send_the_kernel_out_of_bounds(name, index, value, tmp_path):
    model, X, y = untidy(ESTIMATORS[1])
    damaged = getattr(model.fit(X, y).trees_, name).copy()
    damaged[index] = value
    model.trees_ = model.trees_._replace(**{name: damaged})
    steepest.save(model, tmp_path / "m.steepest")
    with pytest.raises(SteepestError, match="damaged"):
        steepest.load(tmp_path / "m.steepest")


def test_a_node_cannot_have_both_a_threshold_and_levels(tmp_path):
    """A row that passed both tests would skip beyond the right child."""
    model, X, y = untidy(ESTIMATORS[1])
    fitted = model.fit(X, y).trees_
    model.trees_ = fitted._replace(thresholds=np.where(fitted.level_sets, 0.0, fitted.thresholds))
    steepest.save(model, tmp_path / "m.steepest")
    with pytest.raises(SteepestError, match="damaged"):
        steepest.load(tmp_path / "m.steepest")


@pytest.mark.parametrize(
    "setting",
    [
        {"max_depth": 0},
        {"learning_rate": -1},
        {"subsample": 1.5},
        {"max_features": "most"},
        {"splitter": "bets"},
        {"categorical_features": [9]},
        {"min_samples_leaf": "3"},
    ],
    ids=str,
)
def test_a_bad_parameter_is_named(setting):
    with pytest.raises(SteepestError, match=next(iter(setting))):
        trees.GradientBoostingRegressor(**setting).fit(np.eye(3), [1, 2, 3])


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
def test_a_date_column_is_named(kind):
    X = kind({"day": np.arange(3).astype("M8[ms]"), "size": [1.0, 2.0, 3.0]})
    with pytest.raises(SteepestError, match="Column 'day' holds Datetime"):
        trees.DecisionTreeRegressor().fit(X, [1, 2, 3])


def test_sizes_and_stages_are_those_of_scikit_learn_and_of_shorter_fits():
    X, y = load_iris(return_X_y=True)
    ours, theirs = trees.DecisionTreeClassifier().fit(X, y), SklearnTree(random_state=0).fit(X, y)
    assert (ours.get_depth(), ours.get_n_leaves()) == (theirs.get_depth(), theirs.get_n_leaves())
    stages = list(trees.GradientBoostingClassifier(5).fit(X, y).staged_predict_proba(X))
    shorter = trees.GradientBoostingClassifier(3).fit(X, y)
    np.testing.assert_allclose(stages[2], shorter.predict_proba(X))
