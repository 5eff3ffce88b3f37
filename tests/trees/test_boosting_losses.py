"""Boosting on other losses than the default, and the ways to steer a fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import mean_pinball_loss, mean_tweedie_deviance

import steepest
from steepest import SteepestError
from steepest.core.partitions import Partitions, Rows
from steepest.trees import GradientBoostingClassifier, GradientBoostingRegressor

rng = np.random.default_rng(0)
X = rng.normal(size=(4000, 4))
MEAN = np.exp(X[:, 0] / 2 + np.sin(2 * X[:, 1]) / 2)
AMOUNTS, COUNTS = MEAN * rng.gamma(2, 0.5, 4000), rng.poisson(MEAN) * 1.0
WEIGHTS = rng.uniform(0.2, 3, 4000)
LOSSES = ["absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie"]


@pytest.mark.kernels
@pytest.mark.parametrize("level", [0.1, 0.5, 0.95])
@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_a_leaf_takes_the_quantile_of_its_residuals(level, weights):
    model = GradientBoostingRegressor(1, loss="quantile", quantile=level, learning_rate=1)
    steps = model.set_params(max_depth=3).fit(X, AMOUNTS, weights).predict(X) - model.baseline_
    leaves = model.apply(X)[:, 0]
    assert len(set(leaves)) > 4
    for leaf in set(leaves):
        rows = leaves == leaf
        options = {"weights": None if weights is None else weights[rows], "method": "inverted_cdf"}
        low, high = np.quantile(AMOUNTS[rows] - model.baseline_, [level, level + 1e-6], **options)
        assert low - 0.065 * abs(low) <= steps[rows][0] <= high + 0.065 * abs(high)


@pytest.mark.parametrize(
    ("loss", "y", "error"),
    [
        ("poisson", COUNTS, lambda *pair: mean_tweedie_deviance(*pair, power=1)),
        ("gamma", AMOUNTS, lambda *pair: mean_tweedie_deviance(*pair, power=2)),
        ("absolute_error", AMOUNTS, mean_pinball_loss),
    ],
)
def test_it_learns_as_well_as_scikit_learn_and_follows_its_own_loss(loss, y, error):
    same = {"loss": loss, "max_depth": 3, "min_samples_leaf": 20, "early_stopping": False}
    model = GradientBoostingRegressor(**same)
    model.fit(X[:3000], y[:3000], X_val=X[3000:], y_val=y[3000:])
    peer = HistGradientBoostingRegressor(**same).fit(X[:3000], y[:3000])
    ours, theirs = (error(y[3000:], one.predict(X[3000:])) for one in (model, peer))
    assert ours < 1.015 * theirs
    assert -model.validation_score_[-1] == pytest.approx(ours if loss[0] == "a" else ours / 2)


@pytest.mark.parametrize("loss", ["absolute_error", "huber", "quantile", "gamma"])
def test_the_units_of_the_target_do_not_matter(loss):
    model = GradientBoostingRegressor(15, loss=loss, max_depth=3)
    small, large = (model.fit(X, AMOUNTS * unit).predict(X) / unit for unit in (2.0**-30, 2.0**40))
    assert np.median(abs(small / large - 1)) < 1e-6


@pytest.mark.parametrize("loss", ["absolute_error", "huber"])
def test_outliers_do_not_move_a_robust_fit(loss):
    y = np.where(np.arange(4000) % 50 == 0, 1e9, X[:, 0])
    errors = GradientBoostingRegressor(loss=loss, max_depth=3).fit(X, y).predict(X) - X[:, 0]
    assert np.median(abs(errors)) < 0.05


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_the_penalty_does_not_swamp_a_target_in_tiny_units(loss):
    assert GradientBoostingRegressor(50, loss=loss).fit(X, 1e-9 * MEAN).score(X, 1e-9 * MEAN) > 0.95


@pytest.mark.parametrize(("level", "y"), [(0.99, np.minimum(COUNTS, 5)), (0.9, 1.0 * (COUNTS > 3))])
def test_a_quantile_leaves_a_value_that_many_rows_share(level, y):
    predictions = GradientBoostingRegressor(loss="quantile", quantile=level).fit(X, y).predict(X)
    constant = np.full(len(y), np.quantile(y, level))
    assert mean_pinball_loss(y, predictions, alpha=level) < 0.8 * mean_pinball_loss(
        y, constant, alpha=level
    )


def test_one_vast_count_does_not_overflow():
    y = np.where(np.arange(4000) == 7, 1e7, COUNTS)
    model = GradientBoostingRegressor(50, loss="poisson", min_samples_leaf=1, learning_rate=0.5)
    assert model.fit(X, y).predict(X).max() < 2e7


@pytest.mark.parametrize("loss", [*LOSSES, lambda y, raw: (np.tanh(raw - y), 1.0)])
def test_partitions_and_threads_give_the_same_trees(loss):
    model = GradientBoostingRegressor(6, loss=loss, max_depth=10, min_samples_leaf=2)
    model.set_params(monotonic_cst=[1, 0, 0, 0], subsample=0.8)
    cuts = slice(0, 500), slice(500, None)
    loaders = [lambda cut=cut: Rows(X[cut], AMOUNTS[cut], WEIGHTS[cut]) for cut in cuts]
    spread = clone(model).fit(Partitions.from_loaders(loaders))
    assert_allclose(spread.predict(X), model.fit(X, AMOUNTS, WEIGHTS).predict(X), 1e-9)
    many = np.tile(X, (9, 1)), np.tile(AMOUNTS, 9)
    one, three = (model.set_params(n_jobs=n, max_depth=4).fit(*many).predict(X) for n in (1, 3))
    assert_array_equal(one, three)


def poisson(y, raw):
    return np.exp(raw) - y, np.exp(raw), np.exp(raw) - y * raw


def cross_entropy(y, raw):
    p = expit(raw) if raw.ndim == 1 else softmax(raw, axis=1)
    return p - (y if raw.ndim == 1 else y[:, None] == np.arange(3)), p * (1 - p)


def test_a_function_gives_what_the_named_loss_does(tmp_path):
    named, own = (
        GradientBoostingRegressor(10, loss=loss, max_depth=2, early_stopping=True)
        for loss in ("poisson", poisson)
    )
    own.fit(X, COUNTS, WEIGHTS)
    assert_allclose(np.exp(own.predict(X)), named.fit(X, COUNTS, WEIGHTS).predict(X), 1e-6)
    steepest.save(own, tmp_path / "own.steepest")
    assert_array_equal(steepest.load(tmp_path / "own.steepest").predict(X), own.predict(X))
    for y in (COUNTS > 0, COUNTS.clip(max=2)):
        named, own = (
            GradientBoostingClassifier(5, loss=loss, max_depth=2).fit(X, y).predict_proba(X)
            for loss in ("log_loss", cross_entropy)
        )
        assert_allclose(own, named, 1e-6)


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        (
            {"loss": "poisson"},
            COUNTS - 1,
            r"Poisson loss .* negative in [\d,]+ rows \(down to -1\)",
        ),
        ({"loss": "gamma"}, COUNTS, "above 0, but y is 0 .* Tweedie"),
        ({"loss": "tweedie"}, 0 * COUNTS, "0 in every"),
        ({"loss": "mae"}, COUNTS, "absolute_error"),
        ({"quantile": 0.9}, COUNTS, "needs loss='quantile'"),
        ({"loss": "quantile", "quantile": 90}, COUNTS, "quantile must be"),
        ({"loss": lambda y, raw: raw - y}, COUNTS, "gradient and Hessian"),
        ({"loss": lambda y, raw: (raw[1:], 1)}, COUNTS, "of shape"),
        ({"loss": lambda y, raw: (raw * np.nan, 1)}, COUNTS, "NaN"),
        ({"loss": lambda y, raw: (raw - y, 1), "n_iter_no_change": 3}, COUNTS, "the loss itself"),
    ],
)
def test_mistakes_are_named(settings, y, message):
    with pytest.raises(SteepestError, match=message):
        GradientBoostingRegressor(2, **settings).fit(X, y)


def test_patience_turns_early_stopping_on():
    model = GradientBoostingClassifier(500, n_iter_no_change=5).fit(X, COUNTS > 0)
    assert model.n_iter_ == model.validation_score_.argmax() == len(model.validation_score_) - 6


def test_a_callback_sees_each_round_and_can_stop_the_fit(capsys):
    seen = []
    model = GradientBoostingRegressor(verbose=1, max_depth=2)
    model.fit(
        X, MEAN, X_val=X, y_val=MEAN, callback=lambda *pair: seen.append(pair) or pair[0] == 3
    )
    assert seen == list(enumerate(-model.validation_score_))[1:] and model.n_iter_ == 3
    assert capsys.readouterr().out.count("validation loss") == 3
