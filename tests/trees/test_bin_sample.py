"""A column that the sample of rows finds constant can still be split on."""

import numpy as np
import pytest
from scipy import sparse

from steepest import trees
from steepest.core.partitions import Partitions, Rows
from steepest.trees import bin_sample

RARE = [[3, 1500], [700, 701], [10, 1999], [900, 1200]]


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr(bin_sample, "_SAMPLE_ROWS", 20)
    monkeypatch.setattr(bin_sample, "_THINNING", 3)
    monkeypatch.setattr(bin_sample, "_BLOCK_ROWS", 7)
    monkeypatch.setattr(bin_sample, "_MAX_EXCEPTIONS", 1)
    assert not np.isin(RARE, bin_sample.sample_of(2000)).any()


def table():
    """Two rows differ among zeros, among sevens, among gaps, and among zeros with gaps."""
    X = np.tile([0, 7, np.nan, 0, 0], (2000, 1))
    X[1::2, 3], X[:, 4], y = np.nan, np.arange(2000) % 3, np.zeros(2000)
    X[np.ravel(RARE), 3] = 0
    for column, rows in enumerate(RARE):
        X[rows, column], y[rows] = -2, 1 + column
    return X, y


def boosting():
    return trees.GradientBoostingRegressor(
        1, learning_rate=1, min_samples_leaf=1, l2_regularization=0, early_stopping=False
    )


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "model",
    [boosting(), trees.DecisionTreeRegressor(), trees.RandomForestRegressor(1, bootstrap=False)],
    ids=["boosting", "tree", "forest"],
)
def test_rare_values_are_learned(model, form):
    X, y = table()
    np.testing.assert_allclose(model.fit(form(X), y).predict(X), y, atol=1e-6)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_only_the_rare_rows_are_added(form):
    X, used = table()[0], np.ones(2000, bool)
    expected = np.union1d(bin_sample.sample_of(2000), RARE)
    np.testing.assert_array_equal(bin_sample.binning_rows(form(X), used).with_rare, expected)
    used[1999] = False
    assert 1999 not in bin_sample.binning_rows(form(X), used).with_rare


@pytest.mark.parametrize("sampled", range(3))
def test_a_rare_value_in_the_sample_does_not_hide_another(sampled):
    X = np.zeros((2000, 1))
    X[bin_sample.sample_of(2000)[sampled]], X[RARE[0]] = -1, 1
    np.testing.assert_allclose(boosting().fit(X, X[:, 0]).predict(X), X[:, 0], atol=1e-6)


def in_two(*data):
    parts = np.split(np.arange(2000), [800])
    return Partitions.from_loaders([lambda part=part: Rows(*data).take(part) for part in parts])


def test_partitions_find_them_too():
    X, y = table()
    np.testing.assert_allclose(boosting().fit(in_two(X, y)).predict(X), y, atol=1e-6)


def test_the_rare_rows_do_not_move_the_start():
    """They are 8 of 2,000 rows, but 8 of the 28 that set the bins."""
    X, y = table()
    model = boosting().set_params(loss="quantile", quantile=0.9)
    assert model.fit(X, y).baseline_ == 0 == model.fit(in_two(X, y)).baseline_


@pytest.mark.parametrize("n_unused", [600, 1980])
def test_rows_without_weight_play_no_part_in_the_sample_of_partitions(n_unused):
    """They have the rare values, and so would make them look common."""
    (X, y), weights = table(), np.ones(2000)
    unused = np.setdiff1d(np.arange(2000), RARE)[-n_unused:]
    X[unused, :4], weights[unused] = 5, 0
    X[:, 4] = np.random.default_rng(0).normal(size=2000)
    y += X[:, 4] / 100
    found = boosting().fit(in_two(X, y, weights)).predict(X)
    np.testing.assert_allclose(found, boosting().fit(X, y, weights).predict(X), atol=1e-9)
    np.testing.assert_allclose(found[RARE], y[RARE], atol=0.05)


def test_nor_does_a_class_without_weight():
    X, y = table()
    y = np.where(y > 0, "rare", "usual")
    unused = np.setdiff1d(np.arange(2000), RARE)[-600:]
    X[unused, :4], y[unused] = 5, "left"
    model = trees.GradientBoostingClassifier(
        20, learning_rate=1, min_samples_leaf=1, class_weight={"left": 0}, early_stopping=False
    )
    expected = model.fit(X, y).predict_proba(X)
    np.testing.assert_allclose(model.fit(in_two(X, y)).predict_proba(X), expected, atol=1e-9)
