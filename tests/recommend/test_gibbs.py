import copy

import numpy as np
import polars as pl
import pytest

import steepest
from steepest import SteepestError
from steepest.recommend import CollaborativeFilter, gibbs
from steepest.recommend.dataset import read_dataset
from steepest.recommend.embeddings import USERS
from steepest.recommend.gibbs import GibbsSampler
from steepest.recommend.interactions import FeedbackScale

pytestmark = pytest.mark.kernels
NOISE = 0.5


@pytest.fixture(scope="module")
def planted():
    """Ratings of rank 3 with known noise, over two blocks of the solver, and the true matrix."""
    rng = np.random.default_rng(0)
    tastes = rng.normal([1, 0, 0], [1, 0.6, 0.3], (700, 3))
    truth = 10 + rng.normal(0, 0.5, (700, 1)) + tastes @ rng.normal(size=(3, 200))
    users, items = np.nonzero(rng.random(truth.shape) < 0.16)
    ratings = truth[users, items] + rng.normal(0, NOISE, len(users))
    return pl.DataFrame({"user": users, "item": items, "rating": ratings}), truth


@pytest.fixture(scope="module")
def model(planted):
    return CollaborativeFilter(n_jobs=1).fit(planted[0])


@pytest.mark.parametrize(("cg_steps", "tolerance"), [(10, 0.03), (gibbs._CG_STEPS, 0.08)])
def test_draws_follow_the_posterior_of_a_row(monkeypatch, cg_steps, tolerance):
    """With the items fixed, a user's posterior is that of Bayesian linear regression."""
    monkeypatch.setattr(gibbs, "_CG_STEPS", cg_steps)
    rng, n_users, noise = np.random.default_rng(0), 4000, 0.3
    y = rng.normal(size=6)
    users, items = np.nonzero(np.ones((n_users, 6)))
    ratings = read_dataset({"user": users, "item": items, "rating": y[items]}, "ratings")
    sampler = GibbsSampler(ratings.interactions, FeedbackScale("ratings", mean=0.0), 4, rng, 1)
    sampler._draw_variance = lambda deviations: np.full(deviations.shape[1], 0.5, np.float32)
    w, x = sampler.chain.factors
    x[:, :4] = rng.normal(size=(6, 4))
    for _ in range(30):
        sampler._draw_side(USERS, np.zeros(n_users, np.float32), noise)
    design, target = x[:, :6].astype(float), y - x[:, 6]
    covariance = np.linalg.inv(design.T @ design / noise + np.eye(6) / 0.5)
    np.testing.assert_allclose(w[:, :6].mean(0), covariance @ design.T @ target / noise, atol=0.04)
    np.testing.assert_allclose(np.cov(w[:, :6].T), covariance, atol=tolerance)


def test_sampling_is_nearer_the_truth_than_tuned_least_squares(planted, model):
    frame, truth = planted
    users, items = np.nonzero(np.ones(truth.shape))
    sampled, solved = (
        np.std(one.predict(users, items) - truth.ravel())
        for one in (model, CollaborativeFilter(solver="als").fit(frame))
    )
    assert sampled < 0.9 * solved
    assert sampled < 0.6 * NOISE


def test_a_user_minimises_the_expected_cost(planted, model):
    own = planted[0].filter(pl.col("user") == 3)
    x = np.column_stack([model.item_factors_[own["item"]], np.ones(own.height)])
    penalties = model.regularization_ + own.height * model.item_variance_
    hessian = x.T @ x + np.diag([*penalties, model.bias_shrinkage_])
    expected = np.linalg.solve(hessian, x.T @ (own["rating"] - model.item_means_[own["item"]]))
    np.testing.assert_allclose([*model.user_factors_[3], model.user_bias_[3]], expected, atol=1e-3)
    twin = model.predict("twin", own["item"], history=own.with_columns(user=pl.lit("twin")))
    np.testing.assert_allclose(twin, model.predict(3, own["item"]), atol=1e-3)


def test_threads_do_not_change_the_chain(planted, model):
    other = CollaborativeFilter(n_jobs=3).fit(planted[0])
    np.testing.assert_array_equal(other.user_factors_, model.user_factors_)


@pytest.mark.parametrize(
    "given", [{"solver": "als"}, {"regularization": 2.0}, {"normalization": "plain"}]
)
def test_settings_that_ask_for_least_squares(world, model, given):
    refitted = copy.copy(model).set_params(**given).fit(world.train().head(300))
    assert not hasattr(refitted, "item_variance_")


def test_a_refit_to_implicit_feedback_keeps_nothing_of_the_ratings(world, model):
    refitted = copy.copy(model).set_params(feedback="implicit")
    refitted.fit(world.train().head(300).select("user", "item"))
    assert not {"item_variance_", "bias_shrinkage_"} & set(vars(refitted))


def test_a_variance_of_the_wrong_length_is_refused(model, tmp_path):
    broken = copy.copy(model)
    broken.item_variance_ = np.ones(99)
    steepest.save(broken, tmp_path / "m.steepest")
    with pytest.raises(SteepestError, match="do not fit"):
        steepest.load(tmp_path / "m.steepest")
