import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, PolynomialFeatures, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import steepest
from steepest.core.errors import SteepestError
from steepest.linear import EngineeredFeatures, LinearRegression, LogisticRegression, MeanNormalizer


@parametrize_with_checks(
    [
        LinearRegression(),
        LinearRegression(alpha=1.0),
        LogisticRegression(),
        MeanNormalizer(),
        EngineeredFeatures(products=[(0, 0)]),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("scaler", [MaxAbsScaler, MeanNormalizer, StandardScaler])
@pytest.mark.parametrize(
    "model", [LinearRegression(1.0), LogisticRegression(threshold=0.3, solver="gd", tol=0.01)]
)
def test_a_pipeline_saves_and_loads(scaler, model, tmp_path):
    X = np.random.default_rng(0).uniform(1, 2, (60, 2))
    features = EngineeredFeatures(ratios=[(0, 1)], logs=[1])
    pipeline = make_pipeline(features, PolynomialFeatures(2), scaler(), model)
    pipeline.fit(X, (X[:, 0] > X[:, 1]).astype(int))
    steepest.save(pipeline, tmp_path / "m.steepest")
    assert_array_equal(steepest.load(tmp_path / "m.steepest").predict(X), pipeline.predict(X))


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
        LogisticRegression(C=0),
        LogisticRegression(threshold=2),
        LogisticRegression(solver="adam", batch_size=0),
    ],
)
def test_bad_settings_are_named(model):
    with pytest.raises(
        SteepestError, match=r"^(alpha|solver|learning_rate|C|threshold|batch_size) "
    ):
        model.fit([[0.0], [1.0]], [0, 1])
