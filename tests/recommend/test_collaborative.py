import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import scipy.special
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import ndcg_score

from steepest import SteepestError
from steepest.recommend import CollaborativeFilter, evaluate, split
from steepest.recommend.dataset import read_dataset
from steepest.recommend.ids import IdMap
from steepest.recommend.interactions import Interactions
from steepest.recommend.metrics import ndcg

pytestmark = pytest.mark.kernels

FILMS = np.array(
    [[5, 5, 0, 0], [5, -1, -1, 0], [-1, 4, 0, -1], [0, 0, 5, 4], [0, 0, 5, -1]], dtype=float
)


def film_ratings():
    items, users = np.nonzero(FILMS >= 0)
    return pl.DataFrame({"user": users, "item": items, "rating": FILMS[items, users]})


def dense(model, frame):
    values = np.full((len(model.user_ids_), len(model.item_ids_)), np.nan)
    at = model.user_ids_.searchsorted(frame["user"]), model.item_ids_.searchsorted(frame["item"])
    values[at] = frame["rating"] if "rating" in frame.columns else 1
    return values


def test_a_new_user_is_predicted_the_mean_of_the_item():
    model = CollaborativeFilter(normalization="plain").fit(film_ratings())
    assert model.predict("Eve", range(5)) == pytest.approx([2.5, 2.5, 2, 2.25, 5 / 3])
    assert model.predict(0, "new film") == pytest.approx([2.5])
    shrunk = CollaborativeFilter().fit(film_ratings().head(4))
    assert shrunk.predict("Eve", 0) == pytest.approx([2.5], abs=0.01)


def test_the_rating_is_a_dot_product_plus_biases():
    model = CollaborativeFilter(n_factors=2, normalization=None).fit(film_ratings())
    model.user_factors_[0], model.user_bias_[0], model.item_factors_[2] = (5, 0), 0, (0.99, 0)
    assert model.predict(0, 2) == pytest.approx([4.95])


def test_defaults_learn_from_a_handful_of_ratings():
    likes, dislikes = CollaborativeFilter().fit(film_ratings()).predict([0, 3], 2)
    assert likes > dislikes + 1.5


@pytest.mark.parametrize("spread", [0.25, 0.5, 1.5])
def test_biases_are_shrunk_by_the_ratio_of_noise_to_their_variance(spread):
    rng = np.random.default_rng(0)
    users, items = np.nonzero(rng.random((3000, 60)) < rng.uniform(0.05, 0.3, (3000, 1)))
    ratings = 100 + rng.normal(0, spread, 3000)[users] + rng.normal(0, 1, len(users))
    model = CollaborativeFilter().fit({"user": users, "item": items, "rating": ratings})
    assert model.bias_shrinkage_ == pytest.approx(1 / spread**2, rel=0.2)


def test_means_of_few_ratings_are_shrunk(world):
    frame = pl.concat([world.train(), pl.DataFrame({"user": [0], "item": [7], "rating": [5.0]})])
    solved, sampled = (CollaborativeFilter(solver=one).fit(frame) for one in ("als", "auto"))
    assert frame["rating"].mean() < solved.predict("new", 7)[0] < 4.5
    assert sampled.predict("new", 7)[0] == pytest.approx(sampled.item_means_.mean(), abs=0.5)


@pytest.mark.parametrize("feedback", ["ratings", "binary", "implicit"])
def test_both_solvers_find_the_minimum_of_the_stated_cost(world, feedback):
    frame, lam = world.train(feedback).filter(pl.col("user") < 40), 3.0
    settings = {"regularization": lam, "confidence": 4.0, "damping": 0, "normalization": "plain"}

    def cost_and_slope(model):
        w, x, y = model.user_factors_, model.item_factors_, dense(model, frame)
        z, seen = w @ x.T + model.user_bias_[:, None] + model.item_means_, ~np.isnan(y)
        y = np.nan_to_num(y)
        if feedback == "binary":
            losses, slopes = (
                seen * (np.logaddexp(0, z) - y * z),
                seen * (scipy.special.expit(z) - y),
            )
        else:
            weights = seen if feedback == "ratings" else 1 + 4.0 * seen
            losses, slopes = 0.5 * weights * (z - y) ** 2, weights * (z - y)
        slope = max(np.abs(slopes @ x + lam * w).max(), np.abs(slopes.T @ w + lam * x).max())
        return losses.sum() + lam / 2 * ((w**2).sum() + (x**2).sum()), slope

    factors = 50 if feedback == "implicit" else 32
    als = CollaborativeFilter(feedback, factors, max_iter=80, **settings).fit(frame)
    descent = CollaborativeFilter(feedback, factors, solver="gradient_descent", **settings).fit(
        frame
    )
    least, slope = cost_and_slope(als)
    assert slope < 0.05
    assert (np.diff(descent.cost_history_) <= 0).all()
    assert descent.cost_history_[-1] == pytest.approx(cost_and_slope(descent)[0], rel=2e-3)
    assert descent.cost_history_[-1] == pytest.approx(least, rel=0.01)


def test_damping_may_be_an_integer():
    as_int, as_float = (CollaborativeFilter(damping=d).fit(film_ratings()) for d in (1, 1.0))
    assert as_int.recommend().equals(as_float.recommend())


def test_descent_explains_a_rate_that_is_too_high():
    with pytest.raises(SteepestError, match="learning_rate=10"):
        CollaborativeFilter(solver="gradient_descent", learning_rate=10).fit(film_ratings())


def test_given_features_leave_a_ridge_regression_for_each_user(world):
    from sklearn.linear_model import Ridge

    model = CollaborativeFilter(regularization=2.0, normalization="plain", max_iter=40)
    model.fit(world.train(), item_features=world.items)
    x, y = model.item_factors_, dense(model, world.train())[5] - model.item_means_
    ridge = Ridge(2.0).fit(x[~np.isnan(y)], y[~np.isnan(y)])
    assert x.shape == (99, 6)  # Minutes, and five genres.
    assert {*x[:, 1:].ravel()} == {0, 1}
    np.testing.assert_allclose(model.user_factors_[5], ridge.coef_, atol=2e-3)
    assert model.predict(5, 197) > model.predict(5, 198) + 1


def test_any_scale_and_any_ids_give_the_same_model(world):
    frame, test = world.train(), world.test()
    expected = CollaborativeFilter(n_jobs=1).fit(frame).predict(test["user"], test["item"])
    other = frame.reverse().to_pandas().astype({"user": str, "item": "category"})
    same = CollaborativeFilter(n_jobs=3).fit(other)
    np.testing.assert_array_equal(same.predict(test["user"], test["item"]), expected)
    scaled = CollaborativeFilter().fit(frame.with_columns(rating=pl.col("rating") * 250 - 900))
    predicted = scaled.predict(test["user"], test["item"])
    np.testing.assert_allclose((predicted + 900) / 250, expected, atol=0.01)


def test_ratings_may_come_as_y_and_text_ids_untidy():
    frame = film_ratings().with_columns(pl.col("user").cast(pl.String) + "th")
    expected = CollaborativeFilter().fit(frame).predict(["0th", "3th", "new"], 2)
    model = CollaborativeFilter().fit(frame.drop("rating"), frame["rating"].to_pandas())
    np.testing.assert_array_equal(model.predict(["0th", " 3th ", "other"], 2), expected)
    with pytest.raises(SteepestError, match="missing in row 2"):
        model.predict(["0th", " "], 2)


def test_threads_do_not_change_a_large_fit():
    matrix = scipy.sparse.random_array((5000, 300), density=0.04, rng=0)
    settings = {"regularization": 1.0, "confidence": 5.0, "max_iter": 2}
    one, four = (CollaborativeFilter("implicit", n_jobs=n, **settings).fit(matrix) for n in (1, 4))
    np.testing.assert_array_equal(one.user_factors_, four.user_factors_)


def test_less_noise_gets_less_regularisation():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(120, 3)) @ rng.normal(size=(3, 80))
    users, items = np.nonzero(rng.random(truth.shape) < 0.4)
    clean = pl.DataFrame({"user": users, "item": items, "rating": truth[users, items]})
    noisy = clean.with_columns(rating=pl.col("rating") + rng.normal(0, 2, len(users)))
    models = [CollaborativeFilter().fit(frame) for frame in (clean, noisy)]
    assert models[0].regularization_ < models[1].regularization_ / 5
    # Who rated what says nothing here, so the lists must follow the ratings.
    lists = models[0].recommend(n=5)
    assert truth[lists["user"], lists["item"]].mean() > 1.3 * truth.std()


@pytest.mark.parametrize("feedback", ["ratings", "binary", "implicit"])
@pytest.mark.parametrize("value", [0, 1])
@pytest.mark.parametrize("shape", [(1, 1), (1, 60), (60, 1), (10, 10)])
def test_degenerate_tables_stay_finite(feedback, value, shape):
    users, items = np.nonzero(np.ones(shape))
    frame = pl.DataFrame({"user": users, "item": items}).with_columns(rating=value)
    model = CollaborativeFilter(feedback).fit(frame)
    assert np.isfinite(model.predict([0, "new"], 0)).all()
    assert model.recommend([0, "new"], 1)["user"].to_list() == ["new"]


def test_values_that_do_not_suit_the_feedback():
    with pytest.raises(SteepestError, match="Binary feedback is 1"):
        CollaborativeFilter("binary").fit(film_ratings())
    with pytest.raises(SteepestError, match="counts from 0"):
        CollaborativeFilter("implicit").fit(film_ratings().with_columns(rating=-1))


@pytest.mark.parametrize(
    ("feedback", "values", "times", "merged"),
    [
        ("ratings", [1, 4, 4], None, 3),
        ("ratings", [1, 4, 2], ["2024-01-13", "2024-03-01", "2024-02-01"], 4),
        ("binary", [0, 1, 0], None, 1),
        ("implicit", [1, 2, 4], None, 7),
    ],
)
def test_repeated_pairs_are_merged(feedback, values, times, merged):
    frame = pd.DataFrame({"user": [1, "1", 1.0], "item": "a", "rating": values})
    dataset = read_dataset(frame.assign(timestamp=times) if times else frame, feedback)
    assert dataset.interactions.values.tolist() == [merged]


def test_no_pair_is_on_both_sides_of_a_split(world):
    parts = split(pl.concat([world.train()] * 3))
    assert parts.kind == "random"
    assert parts.train.height + parts.test.height == world.train().height
    assert parts.train.join(parts.test, on=["user", "item"]).is_empty()


def test_a_split_by_time_never_trains_on_the_future(world):
    frame = world.train().with_columns(timestamp=pl.int_range(pl.len()) // 7)
    parts = split(frame)
    assert parts.kind == "time"
    assert parts.train["timestamp"].max() < parts.history["timestamp"].min()
    assert parts.train["timestamp"].max() < parts.test["timestamp"].min()
    pairs = parts.history.join(parts.test, on="user")
    assert (pairs["timestamp"] <= pairs["timestamp_right"]).all()
    assert split(frame.with_columns(timestamp=5)).kind == "random"


def test_scores_match_a_plain_computation(world):
    train, test = world.train(), world.test()
    model = CollaborativeFilter().fit(train)
    scores, lists = evaluate(model, test), model.recommend(test["user"].unique())
    hits = lists.join(test, on=["user", "item"]).group_by("user").len("hits")
    per_user = test.group_by("user").len().join(hits, on="user", how="left").fill_null(0)
    assert scores["model"]["recall"] == pytest.approx((per_user["hits"] / per_user["len"]).mean())
    assert scores["model"]["coverage"] == lists["item"].n_unique() / 90
    errors = test["rating"] - train["rating"].mean()
    assert scores["mean"]["rmse"] == pytest.approx((errors**2).mean() ** 0.5)


def test_ndcg_matches_scikit_learn():
    rng = np.random.default_rng(0)
    gains, scores = rng.integers(3, size=(20, 15)), rng.random((20, 15))
    matrix = Interactions.from_coo(*np.nonzero(gains), gains.shape, "ratings", gains[gains > 0])
    ours = ndcg(np.argsort(-scores)[:, :5], matrix).mean()
    assert ours == pytest.approx(ndcg_score(gains, scores, k=5))


@given(
    st.lists(st.integers(-(2**70), 2**70) | st.integers(0, 9) | st.sampled_from(["007", "7", "é"]))
)
def test_ids_come_back_as_they_went_in(column):
    ids, codes = IdMap.factorize(column, "user")
    assert [str(one) for one in ids.values[codes]] == [str(one) for one in column]
    assert ids.lookup([str(one) for one in column], "user").tolist() == codes.tolist()


def test_quality_on_movielens(shared_data):
    frame = pl.read_csv(shared_data / "ratings/ml-latest-small/ratings.csv.gz")
    parts = split(frame.select("rating", user="userId", item="movieId"))
    scores = evaluate(CollaborativeFilter().fit(parts.train), parts.test)
    assert scores["model"]["rmse"] < 0.841  # myFM's
    assert scores["model"]["ndcg"] > 1.7 * scores["most popular"]["ndcg"]


def test_n_factors_may_be_a_numpy_integer():
    frame = pl.DataFrame({"user": [1, 1, 2, 2], "item": [1, 2, 2, 3], "rating": [5, 3, 4, 1]})
    plain, from_grid = (CollaborativeFilter(n_factors=k).fit(frame) for k in (3, np.int64(3)))
    np.testing.assert_array_equal(from_grid.item_factors_, plain.item_factors_)
