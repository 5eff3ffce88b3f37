import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss

from steepest.core.errors import SteepestError
from steepest.linear import (
    DivergenceError,
    LinearRegression,
    LogisticRegression,
    gradient_descent,
    plot_boundary,
    sweep_learning_rates,
)

pytestmark = pytest.mark.filterwarnings("error")


def bowl(x):
    return np.sum((x - 3) ** 2), 2 * (x - 3)


def test_all_parameters_step_together():
    def function(p):
        return p[0] ** 2 + p[0] * p[1] + p[1] ** 2, [2 * p[0] + p[1], p[0] + 2 * p[1]]

    run = gradient_descent(function, [1, 2], 0.1, max_iter=1)
    assert_allclose(run.path, [[1, 2], [0.6, 1.5]])
    assert_allclose(run.costs, [7, 3.51])
    assert run.status == "max_iter"


def test_stops_at_the_first_small_change():
    run = gradient_descent(bowl, 0.0, 0.25, tol=0.01)
    assert_allclose(run.costs, 9 / 4.0 ** np.arange(7))
    assert run.status == "converged"


def test_adam_matches_worked_steps_and_converges():
    run = gradient_descent(bowl, np.zeros((2, 2)), 0.1, method="adam")
    second = 0.1 + 0.1 * (0.09 * 6 + 0.1 * 5.8) / 0.19 / ((0.999 * 36 + 5.8**2) / 1.999) ** 0.5
    assert_allclose(run.path[:3, 0, 0], [0, 0.1, second])
    assert_allclose(run.x, 3, atol=1e-3)


@pytest.mark.parametrize(
    ("function", "rate", "method"),
    [
        (bowl, 1.0, "gd"),
        (bowl, 1.001, "gd"),
        (bowl, 1e200, "gd"),
        (lambda x: (float(x) ** 4, 4 * float(x) ** 3), 10.0, "gd"),
        (lambda x: (np.log(np.cosh(x)), np.tanh(x)), 5.0, "gd"),
        (lambda x: (x - np.log(x), 1 - 1 / x), 9.0, "gd"),
        (lambda x, rows: bowl(x), 1.5, "minibatch"),
        (lambda x: (np.exp(x) - x, np.exp(x) - 1), 1000.0, "adam"),
    ],
)
def test_a_rate_that_is_too_large_is_named(function, rate, method):
    rows = 64 if method == "minibatch" else None
    with pytest.raises(DivergenceError) as caught:
        gradient_descent(function, 2.0, rate, method=method, n_rows=rows)
    assert f"learning rate {rate:g} is too large" in str(caught.value)
    assert np.isfinite(caught.value.costs).all()


@pytest.mark.parametrize("rate", [0.3, 0.5, 0.9, 0.99])
def test_a_falling_cost_is_never_called_divergent(rate):
    assert gradient_descent(bowl, 0.0, rate, tol=0, max_iter=2000).x == pytest.approx(3)


def test_noisy_batches_at_the_minimum_are_not_called_divergent():
    values = np.random.default_rng(0).normal(size=200)

    def function(x, rows):
        return np.mean((x - values[rows]) ** 2), 2 * np.mean(x - values[rows])

    run = gradient_descent(
        function, values.mean(), 0.05, method="minibatch", n_rows=200, max_iter=80
    )
    assert_allclose(run.costs, values.var(), rtol=0.05)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: 1.0, "two things"),
        (lambda x: (1.0, [1, 2, 3]), "shape"),
        (lambda x: (np.nan, x), "at the start"),
    ],
)
def test_a_faulty_function_is_explained(function, message):
    with pytest.raises(SteepestError, match=message):
        gradient_descent(function, [0, 0])


def test_a_sweep_marks_divergence_and_finds_the_quickest_rate():
    sweep = sweep_learning_rates(bowl, 0.0, [0.001, 0.1, 0.4, 3.0])
    assert [run.status for run in sweep.runs] == ["max_iter", "converged", "converged", "diverged"]
    assert sweep.best.learning_rate == 0.4
    assert sweep.plot().legend()[-1][0] == "3 (diverges)"
    assert len(sweep.plot().figure().axes[0].lines) == 4


def unscaled_table():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(400, 3))
    y = z @ [1, -1, 0.5] + rng.normal(size=400)
    return z * np.array([0.1, 1, 500]) + np.array([0, 30, 2000]), y, rng.uniform(0.5, 2, 400)


@pytest.mark.parametrize(("solver", "atol"), [("gd", 1e-3), ("minibatch", 0.03), ("adam", 0.03)])
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_descent_reaches_the_exact_fit_on_unscaled_features(solver, atol, form):
    X, y, weights = unscaled_table()
    model = LinearRegression(2.0, solver=solver).fit(form(X), y, weights)
    assert_allclose(
        model.predict(X), LinearRegression(2.0).fit(X, y, weights).predict(X), atol=atol
    )
    squares = weights @ (model.predict(X) - y) ** 2 + 2.0 * model.coef_ @ model.coef_
    assert model.cost_history_[-1] == pytest.approx(squares / (2 * weights.sum()), rel=atol)
    for labels in (y > 0, np.digitize(y, [-1, 1])):
        model = LogisticRegression(0.5, solver=solver).fit(form(X), labels, weights)
        exact = LogisticRegression(0.5).fit(X, labels, weights)
        assert_allclose(model.predict_proba(X), exact.predict_proba(X), atol=atol)
        cost = log_loss(labels, model.predict_proba(X), sample_weight=weights)
        cost += (model.coef_**2).sum() / weights.sum()
        assert model.cost_history_[-1] == pytest.approx(cost, rel=atol)


def test_a_given_rate_acts_on_the_features_as_they_are():
    X, y = [[1.0], [2.0]], [300.0, 500.0]
    with pytest.warns(ConvergenceWarning, match="still falling"):
        model = LinearRegression(solver="gd", learning_rate=0.01, max_iter=1).fit(X, y)
    assert (model.coef_[0], model.intercept_) == pytest.approx((6.5, 4.0))
    assert model.cost_history_[0] == 85_000
    with pytest.raises(DivergenceError, match=r"0\.8 is too large"):
        LinearRegression(solver="gd", learning_rate=0.8).fit(X, y)


def test_the_cost_history_and_path_are_drawn():
    X, y, _ = unscaled_table()
    X = X[:40, :1]
    model = LinearRegression(solver="gd").fit(X, y[:40])
    assert_array_equal(model.plot_cost().figure().axes[0].lines[0].get_ydata(), model.cost_history_)
    axes = model.plot_path(X, y[:40]).figure().axes[0]
    assert_allclose(axes.lines[0].get_xydata()[-1], [model.coef_[0], model.intercept_])
    assert len(axes.collections[0].levels) > 5
    model.set_params(solver="auto").fit(X, y[:40])
    for draw in (model.plot_cost, lambda: model.plot_path(X, y[:40])):
        with pytest.raises(SteepestError, match="solver='gd'"):
            draw()
    run = gradient_descent(bowl, [0, 1], 0.1)
    assert_array_equal(run.plot_path(bowl).figure().axes[0].lines[0].get_xydata(), run.path)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_the_boundary_follows_the_threshold(frame):
    X, y, _ = unscaled_table()
    X = frame({"a": X[:, 0], "b": X[:, 1]})
    model = LogisticRegression(threshold=0.8).fit(X, np.where(y > 0, "yes", "no"))
    chart = plot_boundary(model, X, np.where(y > 0, "yes", "no"))
    (w1, w2), b = model.coef_[0], model.intercept_[0]
    logits = w1 * chart.grid_x + w2 * chart.grid_y[:, None] + b
    assert_array_equal(chart.regions == "yes", logits > np.log(4))
    assert (chart.x_label, chart.y_label) == ("a", "b")
