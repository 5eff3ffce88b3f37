import numpy as np
import polars as pl
import pytest

import steepest
from steepest.models.network_inputs import NetworkInputs
from steepest.models.networks import AveragedNetworksClassifier, AveragedNetworksRegressor


def test_inputs_stay_small_whatever_the_values_and_tell_gaps_and_levels_apart():
    random = np.random.default_rng(0)
    X = np.column_stack([random.lognormal(0, 3, 300), np.arange(300) % 3, np.ones(300)])
    X[::10, 0] = np.nan
    inputs = NetworkInputs()
    inputs.fit_transform(X, random.normal(size=300), np.array([False, True, False]), None)
    new = [[1e300, 0, 5], [np.nan, 0, 1], [np.nanmedian(X[:, 0]), 0, 1], [1, 1, 1], [1, 2, 1]]
    made = inputs.transform(np.array(new))
    assert np.abs(made).max() < 4 and len(np.unique(made, axis=0)) == 5
    np.testing.assert_allclose(inputs.transform(X).mean(axis=0), 0, atol=1e-5)


def test_a_run_that_is_advanced_in_steps_is_the_run_of_one_fit():
    X = np.random.default_rng(0).normal(size=(300, 2))
    y = 1000 + 50 * X[:, 0] * X[:, 1]
    whole = AveragedNetworksRegressor((32,), n_epochs=60, batch_size=16).fit(X, y)
    parts = AveragedNetworksRegressor((32,), batch_size=16)
    [run] = parts.start(X, y, None)
    run.advance(20)
    run.advance(40)
    np.testing.assert_array_equal(parts.finish([run]).predict(X), whole.predict(X))
    assert whole.score(X, y) > 0.9


def test_weights_decide_between_rows_that_disagree():
    X, y = np.zeros((400, 1)), np.arange(400) % 2 * 7
    model = AveragedNetworksClassifier((4,), n_epochs=150, l2=0).fit(X, y, 1 + (y == 7) * 3.0)
    assert model.predict_proba(X[:1])[0] == pytest.approx([0.2, 0.8], abs=0.04)
    assert model.predict(X[:1]) == [7]


def test_networks_win_a_smooth_signal_by_default():
    random = np.random.default_rng(0)
    X = random.normal(size=(1500, 8))
    y = np.tanh(2 * X @ random.normal(size=(8, 3))).prod(axis=1) + random.normal(size=1500) / 20
    result = steepest.train(pl.DataFrame(X).with_columns(y=y), "y", diagnose=False)
    board = result.to_dict()["leaderboard"]
    assert sum(one["weight"] for one in board if one["family"] == "neural") > 0.7
