import copy

import numpy as np
import polars as pl
import pytest
import scipy.sparse

import steepest
from steepest import SteepestError
from steepest.recommend import CollaborativeFilter, autoencoder, evaluate, split
from steepest.recommend.tuning import choose_autoencoder_weight

pytestmark = pytest.mark.kernels


def scores(model):
    return model.user_factors_ @ model.item_factors_.T


def full_matrix(shape):
    """Every row and column has an entry."""
    x = np.random.default_rng(0).random(shape) < 0.2
    x[0] = x[:, 0] = True
    return x.astype(float)


def fit(x, weight, **settings):
    given = {"regularization": 3.0, "confidence": 2.0}
    model = CollaborativeFilter("implicit", 8, **given, **settings)
    return model.fit(scipy.sparse.csr_array(x), autoencoder_weight=weight)


@pytest.mark.parametrize("shape", [(30, 80), (200, 70)])
def test_scores_blend_ridge_regression_with_the_factors(shape):
    x = full_matrix(shape)
    counts = x.sum(axis=1)
    weights = counts**-0.5 / np.average(counts**-0.5, weights=counts)
    gram = x.T @ (weights[:, None] * x)
    penalty = 1.5 * (np.sqrt(x.sum() / shape[0]) + np.sqrt(x.sum() / shape[1])) ** 2
    ridge = x @ np.linalg.solve(gram + penalty * np.eye(shape[1]), gram)
    expected = 0.7 * ridge + 0.3 * scores(fit(x, 0))
    np.testing.assert_allclose(scores(fit(x, 0.7)), expected, atol=1e-3)


def test_a_lower_rank_keeps_data_of_that_rank_on_any_threads(monkeypatch):
    x = np.tile(full_matrix((60, 150)), (3, 1))
    exact = scores(fit(x, 1))
    monkeypatch.setattr(autoencoder, "_MAX_RANK", 100)
    monkeypatch.setattr(autoencoder, "_MIN_RANK", 100)
    one, three = (fit(x, 1, n_jobs=n) for n in (1, 3))
    assert one.item_factors_.shape[1] == 8 + 100
    np.testing.assert_allclose(scores(one), exact, atol=5e-3)
    np.testing.assert_array_equal(one.item_factors_, three.item_factors_)


def test_a_saved_blend_folds_in_users(world, tmp_path):
    train = world.train("implicit")
    model = CollaborativeFilter("implicit").fit(train, autoencoder_weight=0.6)
    steepest.save(model, tmp_path / "m.steepest")
    own = train.filter(pl.col("user") == 4).with_columns(user=pl.lit("twin"))
    twin = steepest.load(tmp_path / "m.steepest").predict("twin", model.item_ids_, history=own)
    np.testing.assert_allclose(twin, model.predict(4, model.item_ids_), atol=0.01)
    broken = copy.copy(model)
    del broken.autoencoder_weight_
    steepest.save(broken, tmp_path / "broken.steepest")
    with pytest.raises(SteepestError, match="do not fit"):
        steepest.load(tmp_path / "broken.steepest")


def test_more_bundles_than_factors_bring_in_the_autoencoder():
    rng = np.random.default_rng(0)
    bundles = (rng.random((500, 200)) < 0.1).repeat(2, axis=1)
    users, items = np.nonzero(bundles & (rng.random(bundles.shape) < 0.95))
    train, test, *_ = split(pl.DataFrame({"user": users, "item": items}), "implicit")
    blended, alone = (CollaborativeFilter("implicit", k).fit(train) for k in (None, 64))
    assert alone.item_factors_.shape[1] == 64
    assert evaluate(blended, test)["model"]["ndcg"] > 1.2 * evaluate(alone, test)["model"]["ndcg"]


@pytest.mark.parametrize(("peak", "chosen"), [(0, 0), (0.68, 0.7), (1, 0.95)])
def test_the_weight_nearest_the_best_is_chosen(peak, chosen):
    def score(odds):
        return np.array([2 - abs(odds / (1 + odds) - peak)])

    assert choose_autoencoder_weight(score) == chosen


def test_large_data_gets_none(world, monkeypatch):
    monkeypatch.setattr(autoencoder, "_MAX_FLOATS", 1000)
    train = world.train("implicit")
    assert CollaborativeFilter("implicit").fit(train).item_factors_.shape[1] == 64
    with pytest.raises(SteepestError, match="Leave out `autoencoder_weight`"):
        CollaborativeFilter("implicit").fit(train, autoencoder_weight=0.5)


@pytest.mark.parametrize("value", [0, 1])
@pytest.mark.parametrize("shape", [(1, 1), (1, 60), (60, 1), (20, 10)])
def test_degenerate_tables_stay_finite(shape, value):
    users, items = np.nonzero(np.ones(shape))
    frame = pl.DataFrame({"user": users, "item": items}).with_columns(rating=value)
    model = CollaborativeFilter("implicit").fit(frame, autoencoder_weight=1)
    assert ((scores(model) > -1e-3) & (scores(model) <= value + 1e-3)).all()
