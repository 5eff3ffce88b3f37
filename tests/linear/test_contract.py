import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, PolynomialFeatures, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import steepest
from steepest.core.errors import SteepestError
from steepest.linear import (
    EngineeredFeatures,
    LinearRegression,
    LogisticRegression,
    MeanNormalizer,
    Ridge,
)


@parametrize_with_checks(
    [
        LinearRegression(),
        Ridge(),
        LogisticRegression(),
        MeanNormalizer(),
        EngineeredFeatures(products=[(0, 0)]),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("scaler", [MaxAbsScaler, MeanNormalizer, StandardScaler])
@pytest.mark.parametrize(
    "model", [Ridge(), LogisticRegression(threshold=0.3, solver="gd", tol=0.01)]
)
def test_a_pipeline_saves_and_loads(scaler, model, tmp_path):
    X = np.random.default_rng(0).uniform(1, 2, (60, 2))
    features = EngineeredFeatures(ratios=[(0, 1)], logs=[1])
    pipeline = make_pipeline(features, PolynomialFeatures(2), scaler(), model)
    pipeline.fit(X, (X[:, 0] > X[:, 1]).astype(int))
    steepest.save(pipeline, tmp_path / "m.steepest")
    assert_array_equal(steepest.load(tmp_path / "m.steepest").predict(X), pipeline.predict(X))


@pytest.mark.parametrize("model", [LinearRegression, LogisticRegression])
def test_an_intercept_set_by_hand_saves_and_loads(model, tmp_path):
    X = np.random.default_rng(0).normal(size=(20, 2))
    fitted = model().fit(X, X[:, 0] > 0)
    fitted.intercept_ = 0.5
    steepest.save(fitted, tmp_path / "m.steepest")
    assert_array_equal(steepest.load(tmp_path / "m.steepest").predict(X), fitted.predict(X))


@pytest.mark.parametrize("model", [LinearRegression, LogisticRegression])
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize(("rows", "classes"), [(30, 2), (30, 3), (15_000, 2)])
def test_missing_values_are_refused(model, form, bad, rows, classes):
    X, y = np.random.default_rng(0).normal(size=(rows, 2)), np.arange(rows) % classes
    X[:, 1] = 0
    fitted = model().fit(form(X), y)
    X[5, 1] = bad
    for use in (lambda: model().fit(form(X), y), lambda: fitted.predict(form(X))):
        with pytest.raises(SteepestError, match="NaN"):
            use()


@pytest.mark.parametrize(
    "model",
    [
        LinearRegression(alpha=-1),
        LinearRegression(solver="sgd"),
        LinearRegression(solver="gd", learning_rate="fast"),
        LinearRegression(solver="gd", positive=True),
        LogisticRegression(penalty="l2", l1_ratio=0.5),
        LogisticRegression(l1_ratio=0.5, solver="adam"),
        LogisticRegression(C=0),
        LogisticRegression(threshold=2),
        LogisticRegression(solver="adam", batch_size=0),
    ],
)
def test_bad_settings_are_named(model):
    with pytest.raises(
        SteepestError, match=r"^(alpha|solver|learning_rate|C|threshold|batch_size|penalty)[ =]"
    ):
        model.fit([[0.0], [1.0]], [0, 1])


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("Ridge", {}),
        ("Ridge", {"alpha": 9, "solver": "cholesky", "copy_X": False, "random_state": 1}),
        ("LinearRegression", {"copy_X": True, "n_jobs": -1, "positive": False}),
        ("LogisticRegression", {"solver": "lbfgs", "penalty": "l2", "C": 0.1, "max_iter": 200}),
        ("LogisticRegression", {"solver": "newton-cg", "penalty": None, "warm_start": True}),
        ("LogisticRegression", {"class_weight": "balanced", "l1_ratio": 0, "verbose": 0}),
    ],
)
def test_scikit_learns_arguments_give_its_fit(name, arguments):
    X, y = np.random.default_rng(0).normal(size=(60, 3)), np.arange(60) % 5 // 3
    if unknown := arguments.keys() - getattr(linear_model, name)().get_params().keys():
        pytest.skip(f"this scikit-learn no longer has {unknown}")
    ours, peer = (getattr(m, name)(**arguments).fit(X, y) for m in (steepest.linear, linear_model))
    assert_allclose(ours.coef_, peer.coef_, atol=1e-3)
