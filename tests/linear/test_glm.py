"""Sparse and generalised linear models, against scikit-learn, SciPy and the textbook."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, sparse, special
from sklearn import linear_model
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

from steepest import SteepestError, linear
from steepest.core.partitions import Partitions, Rows

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

SHAPES = {
    "tall": (400, 8, 1),
    "wide": (50, 300, 1),
    "many": (900, 90, 1),
    "sparse": (150, 400, 0.05),
}


def table(shape, seed=0):
    """Correlated columns of which five matter, counts that follow them, and weights."""
    rng, (rows, columns, density) = np.random.default_rng(seed), SHAPES[shape]
    X = (rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))) * (
        rng.random((rows, columns)) < density
    )
    y = rng.poisson(np.exp(0.3 * X[:, :5] @ [1, -1, 1, -1, 1])) * 1.0
    return sparse.csc_array(X) if density < 1 else X + 2, y, rng.uniform(0, 2, rows)


def in_blocks(X, y, weights):
    X, cuts = X.tocsr() if sparse.issparse(X) else X, (slice(0, 20), slice(20, None))
    return Partitions.from_loaders(
        [lambda cut=cut: Rows(X[cut], y[cut], weights[cut]) for cut in cuts]
    )


@parametrize_with_checks(
    [
        linear.Lasso(),
        linear.ElasticNet(),
        linear.PoissonRegressor(),
        linear.GammaRegressor(),
        linear.TweedieRegressor(),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("Lasso", {}),
        ("Lasso", {"positive": True, "fit_intercept": False}),
        ("ElasticNet", {"l1_ratio": 0.2}),
        ("PoissonRegressor", {}),
        ("GammaRegressor", {"fit_intercept": False}),
        ("TweedieRegressor", {"power": 1.5}),
        ("TweedieRegressor", {"power": 0, "link": "log"}),
    ],
)
def test_the_fit_is_scikit_learns(name, settings, shape):
    X, y, weights = table(shape)
    y, settings = y + 0.5, settings | {"alpha": 0.005 if shape == "sparse" else 0.1}
    ours = getattr(linear, name)(**settings, tol=1e-6, max_iter=1000).fit(X, y, weights)
    theirs = getattr(linear_model, name)(**settings, tol=1e-9, max_iter=50_000).fit(X, y, weights)
    assert_allclose(ours.predict(X), theirs.predict(X), 2e-3, 2e-3)
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y), abs=1e-3)
    assert_allclose(
        clone(ours).fit(in_blocks(X, y, weights)).predict(X), ours.predict(X), 1e-3, 1e-3
    )


@given(
    st.sampled_from(list(SHAPES)),
    st.sampled_from(["squared", "poisson", "two classes", "three classes"]),
    st.sampled_from([0.0, 0.3, 1.0]),
    st.booleans(),
    st.integers(0, 99),
)
def test_no_coefficient_can_lower_the_objective(shape, loss, l1_ratio, has_signs, seed):
    """The conditions of Karush, Kuhn and Tucker, from a gradient that is worked out here."""
    (X, y, weights), alpha = table(shape, seed), 0.01
    signs = np.resize([1, -1, 0], X.shape[1]) * (has_signs and loss != "three classes")
    same = {"l1_ratio": l1_ratio, "monotonic_cst": signs, "tol": 1e-7, "max_iter": 1000}
    if "classes" in loss:
        y = y.clip(max=1 if loss == "two classes" else 2)
        model = linear.LogisticRegression(1 / alpha / weights.sum(), **same).fit(X, y, weights)
        residuals = (model.predict_proba(X) - (y[:, None] == model.classes_))[
            :, -len(model.coef_) :
        ]
    else:
        model = linear.TweedieRegressor(power=int(loss == "poisson"), alpha=alpha, **same)
        residuals = (model.fit(X, y, weights).predict(X) - y)[:, None]
    residuals *= weights[:, None] / weights.sum()
    coef = np.atleast_2d(model.coef_)
    gradient = (X.T @ residuals).T + alpha * (1 - l1_ratio) * coef
    pull = np.where(gradient * signs > 0, 0, abs(gradient)) - alpha * l1_ratio
    violations = np.where(coef == 0, pull, abs(gradient + alpha * l1_ratio * np.sign(coef)))
    assert (coef * signs >= 0).all()
    assert max(violations.max(), abs(residuals.sum(axis=0)).max()) < 2e-5


@pytest.mark.parametrize("shape", SHAPES)
def test_a_path_holds_the_single_fits_in_the_order_given(shape):
    X, y, weights = table(shape)
    alphas = [0.02, 0.5, 0.004]
    path = linear.elastic_net_path(X, y, alphas, l1_ratio=0.7, sample_weight=weights, tol=1e-7)
    for alpha, coef, intercept in zip(alphas, path.coef, path.intercept, strict=True):
        model = linear.ElasticNet(alpha, l1_ratio=0.7, tol=1e-7).fit(X, y, weights)
        assert_allclose(X @ coef + intercept, model.predict(X), atol=1e-4)


@pytest.mark.parametrize(
    "model", [linear.Lasso(0.05), linear.PoissonRegressor(alpha=0.05, l1_ratio=1)]
)
def test_offsets_constant_columns_and_single_precision_are_harmless(model):
    X, y, _ = table("tall")
    X = X.round(2)
    odd = np.column_stack([X + 1e4, np.full(400, 7.0)]).astype(np.float32)
    assert_allclose(clone(model).fit(odd, y).coef_, [*model.fit(X, y).coef_, 0], atol=1e-3)


@pytest.mark.parametrize("scale", [1e-8, 1e9])
def test_the_units_of_the_target_move_only_the_intercept(scale):
    X, y, _ = table("tall")
    model = linear.TweedieRegressor(power=1.5, alpha=0)
    assert_allclose(clone(model).fit(X, y * scale).coef_, model.fit(X, y).coef_, atol=1e-5)


@pytest.mark.parametrize(
    "model",
    [linear.LogisticRegression(), linear.LogisticRegression(l1_ratio=1), linear.PoissonRegressor()],
)
def test_a_warm_start_goes_on_from_the_last_fit(model, capsys):
    X, y, _ = table("tall")
    X, y = X + 1e4, y.clip(max=1)
    best = clone(model).fit(X, y)
    with pytest.warns(ConvergenceWarning):
        model.set_params(warm_start=True, max_iter=1, verbose=1).fit(X, y)
    assert capsys.readouterr().out.startswith("Step 1, cost")
    with pytest.warns(ConvergenceWarning):
        for _ in range(12):
            model.fit(X, y)
    assert_allclose(model.coef_, best.coef_, atol=1e-4)


def test_least_squares_has_the_textbook_standard_errors():
    X, y, weights = table("tall")
    model, design = linear.LinearRegression().fit(X, y, weights), np.c_[X, np.ones(400)]
    residuals, bread = y - model.predict(X), np.linalg.inv(design.T * weights @ design)
    expected = np.sqrt(weights @ residuals**2 / (400 - 9) * bread.diagonal())
    assert_allclose(np.append(*model.standard_errors(X, y, weights)), expected)
    assert_allclose(np.append(*model.standard_errors(in_blocks(X, y, weights))), expected)
    sums = (design * (weights * residuals)[:, None]).reshape(40, 10, 9).sum(axis=1)
    robust = np.sqrt((bread @ sums.T @ sums @ bread).diagonal() * 40 / 39 * 399 / 391)
    assert_allclose(model.contrast_errors(np.eye(9), X, y, weights, np.arange(400) // 10), robust)


@pytest.mark.parametrize(
    ("model", "mean"),
    [
        (linear.PoissonRegressor(alpha=0), np.exp),
        (linear.LogisticRegression(np.inf), special.expit),
    ],
)
def test_standard_errors_come_from_the_curvature_of_the_likelihood(model, mean):
    X, y, _ = table("tall")
    y, design = y.clip(max=1), np.c_[X, np.ones(400)]
    best = np.append(model.fit(X, y).coef_, model.intercept_)
    hessian = optimize.approx_fprime(best, lambda w: design.T @ (mean(design @ w) - y))
    expected = np.sqrt(np.linalg.inv(hessian).diagonal())
    assert_allclose(np.append(*model.standard_errors(X, y)), expected, 1e-4)


def test_dependent_columns_have_no_standard_error():
    X, y, _ = table("tall")
    twice = np.c_[X, X[:, 0]]
    errors = linear.LinearRegression().fit(twice, y).standard_errors(twice, y).coef
    expected = linear.LinearRegression().fit(X, y).standard_errors(X, y).coef
    assert_allclose(errors, [np.nan, *expected[1:], np.nan])


def test_mistakes_are_named():
    X, y, _ = table("tall")
    for call, message in {
        lambda: linear.PoissonRegressor().fit(X, y - 1): "negative in",
        lambda: linear.GammaRegressor().fit(X, y): "is 0 in",
        lambda: linear.PoissonRegressor().fit(X, 0 * y): "not above 0",
        lambda: linear.TweedieRegressor(power=0.5).fit(X, y): "between 0 and 1",
        lambda: linear.TweedieRegressor(power=1, link="identity").fit(X, y): "link=",
        lambda: linear.Lasso(selection="random").fit(X, y): "selection",
        lambda: linear.Lasso().fit(X * [np.nan, *[1] * 7], y): "NaN",
        lambda: linear.Ridge().fit(X, y).standard_errors(X, y): "no penalty",
        lambda: linear.LinearRegression().fit(X, y).standard_errors(X[:, 1:], y): "columns",
    }.items():
        with pytest.raises(SteepestError, match=message):
            call()


@pytest.mark.parametrize("precompute", [False, True])
def test_a_weak_lasso_on_more_columns_than_rows_does_not_stall(precompute):
    """Its limit is the exact fit with the least Σ|w|, which is a linear programme."""
    X, y, _ = table("wide")
    X, y = X * np.geomspace(1, 1e4, 300), 100 * y
    centred = X - X.mean(axis=0)
    least = optimize.linprog(np.ones(600), A_eq=np.c_[centred, -centred], b_eq=y - y.mean()).fun
    coef = linear.Lasso(1e-3, precompute=precompute).fit(X, y).coef_
    assert abs(coef).sum() == pytest.approx(least, rel=1e-3)


def test_a_weak_lasso_of_several_classes_takes_few_steps():
    assert linear.LogisticRegression(100, l1_ratio=1).fit(*load_iris(return_X_y=True)).n_iter_ < 40
