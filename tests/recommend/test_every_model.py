"""What every recommender must do, whatever its feedback."""

import copy
import multiprocessing
import pickle
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import steepest
from steepest import SteepestError
from steepest.recommend import CollaborativeFilter, TwoStage, TwoTower, evaluate

FEEDBACKS = ("ratings", "binary", "implicit")


@pytest.fixture(
    scope="module",
    params=[(kind, one) for kind in (CollaborativeFilter, TwoTower) for one in FEEDBACKS],
    ids=lambda param: f"{param[0].__name__}-{param[1]}",
)
def model(request, world):
    kind, feedback = request.param
    if kind is CollaborativeFilter:
        return kind(feedback).fit(world.train(feedback))
    towers = kind(feedback, 8, hidden_layer_sizes=(16,), learning_rate=0.01, max_iter=8)
    return towers.fit(world.train(feedback), item_features=world.items)


def history_of(model, user, items):
    top = {"ratings": 5}.get(model.feedback, 1)
    return pl.DataFrame({"user": [user] * len(items), "item": items, "rating": [top] * len(items)})


def test_beats_the_baselines(model, world):
    scores = evaluate(model, world.test(model.feedback))
    assert scores["model"]["ndcg"] > 1.5 * scores["most popular"]["ndcg"]
    if model.feedback != "implicit":
        assert scores["model"]["rmse"] < 0.8 * scores["item mean"]["rmse"]


def test_lists_are_ranked_and_unseen(model, world):
    lists = model.recommend([7, 3], n=5)
    assert lists.columns == ["user", "rank", "item", "score", "fallback"]
    assert lists["user"].to_list() == [7] * 5 + [3] * 5
    assert lists["rank"].to_list() == [1, 2, 3, 4, 5] * 2
    assert lists["score"][:5].is_sorted(descending=True)
    assert not lists["fallback"].any()
    assert model.recommend(n=30).join(world.train(), on=["user", "item"]).is_empty()


def test_few_items_left_give_a_shorter_list(model, world):
    seen = world.train().filter(pl.col("user") == 0)["item"]
    listed = model.recommend(0, n=10**9)["item"]
    assert sorted([*listed, *seen]) == model.item_ids_.tolist()
    assert model.recommend(0, only=seen).is_empty()
    assert model.recommend([]).is_empty()


def test_filters(model):
    whole = model.recommend(5, n=200)["item"].to_list()
    assert model.recommend(5, 3, exclude=[whole[0], "nothing"])["item"].to_list() == whole[1:4]
    assert model.recommend(5, only=whole[9:3:-2])["item"].to_list() == whole[5:10:2]
    with pytest.raises(SteepestError, match="no item 'nothing'"):
        model.recommend(5, only=["nothing"])


def test_text_and_numbers_are_the_same_id(model):
    assert model.recommend("1").equals(model.recommend(1))
    assert model.recommend([1.0]).equals(model.recommend(np.array([1], np.uint8)))
    assert model.predict([" 1", "1.0"], "101").tolist() == [*model.predict([1, 1], 101)]
    assert model.predict(["1"], ["101"]) == model.predict([1], [101])


def test_an_unknown_user_gets_the_marked_fallback(model):
    lists = model.recommend(["stranger", 2], n=4)
    assert lists["fallback"].to_list() == [True] * 4 + [False] * 4
    popular = model.item_ids_[np.argsort(-model.items_.popularity, kind="stable")[:4]]
    assert lists["item"].to_list() == [*popular, *model.recommend(2, n=4)["item"]]
    assert np.isfinite(model.predict(["stranger", "stranger", 2], [100, "new", "new"])).all()


def test_a_new_user_is_folded_in_without_retraining(model):
    before, liked = model.recommend(), [101, 104, 107, 110, 113, 116]
    lists = model.recommend("Ada", 8, history=history_of(model, "Ada", liked), explain=True)
    assert not lists["fallback"].any()
    assert (lists["item"] % 3 == 2).sum() >= 7
    assert not {*lists["item"]} & {*liked}
    assert {*lists["because"]} <= {*liked}
    assert model.recommend().equals(before)
    assert model.recommend(history=history_of(model, "Ada", [])).equals(before)


def test_a_known_history_gives_the_known_user(model, world):
    own = world.train(model.feedback).filter(pl.col("user") == 4).with_columns(user=pl.lit("twin"))
    twin = model.predict("twin", model.item_ids_, history=own)
    np.testing.assert_allclose(twin, model.predict(4, model.item_ids_), atol=0.03)


def test_new_interactions_join_the_stored_ones(model, world):
    first = model.recommend(4, 1)["item"][0]
    listed = model.recommend(4, 200, history=history_of(model, 4, [first]))["item"]
    assert {*listed} == {*model.recommend(4, 200)["item"]} - {first}


def test_ranking_by_rating_follows_predict(model):
    lists = model.recommend([1, 2], by="rating")
    predicted = model.predict(lists["user"], lists["item"])
    np.testing.assert_allclose(lists["score"], predicted, rtol=1e-4, atol=1e-5)


def test_similar_items_have_the_least_squared_distance(model):
    similar = model.similar_items([100], n=6)
    distances = ((model.item_vectors_ - model.item_vectors_[0]) ** 2).sum(axis=1)
    np.testing.assert_allclose(similar["distance"], np.sort(distances)[1:7], atol=1e-4)
    assert 100 not in similar["similar"]
    assert (similar["similar"] % 3 == 1).sum() >= 5
    with pytest.raises(SteepestError, match="no item '999'"):
        model.similar_items([100, 999])


def test_saved_and_loaded(model, tmp_path):
    lists = model.recommend(explain=True)
    steepest.save(model, tmp_path / "m.steepest")
    history = history_of(model, "Ada", [100, 103])
    for twin in (steepest.load(tmp_path / "m.steepest"), pickle.loads(pickle.dumps(model))):
        assert twin.recommend(explain=True).equals(lists)
        assert twin.recommend(history=history).equals(model.recommend(history=history))


def test_a_file_whose_parts_do_not_fit_is_refused(model, tmp_path):
    broken, items = copy.copy(model), model.items_
    short = items.implicit.take(np.arange(5))
    broken.items_ = type(items)(items.ids, items.popularity, short, items.rating)
    steepest.save(broken, tmp_path / "m.steepest")
    with pytest.raises(SteepestError, match="do not fit"):
        steepest.load(tmp_path / "m.steepest")


def test_enough_candidates_give_the_exact_lists(model):
    staged = TwoStage(model, 20, sources=["index"]).recommend(range(20), 5)
    assert staged["item"].equals(model.recommend(range(20), 5)["item"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"user": ["a", None, "c"]}, "user id is missing in row 2"),
        ({"item": [1.0, 2.0, np.nan]}, "item id is missing in row 3"),
        ({"item": ["a", " ", "c"]}, "item id is missing in row 2"),
        ({"rating": ["1", "great", "0"]}, "'great' in row 2. Ratings must be numbers"),
        ({"rating": [1, None, 0]}, "nothing in row 2"),
        ({"rating": [1.0, 0.0, np.inf]}, "'inf' in row 3"),
    ],
)
def test_bad_rows_are_named(model, change, message):
    frame = pl.DataFrame({"user": [1, 2, 3], "item": [1, 2, 3], "rating": [1, 0, 1]} | change)
    with pytest.raises(SteepestError, match=message):
        clone(model).fit(frame)


def test_bad_requests(model):
    with pytest.raises(NotFittedError):
        clone(model).recommend(1)
    with pytest.raises(SteepestError, match="lacks 'user', 'item'"):
        clone(model).fit(pl.DataFrame({"userId": [1], "movieId": [1]}))
    with pytest.raises(SteepestError, match="2 users and 3 items"):
        model.predict([1, 2], [100, 101, 102])
    with pytest.raises(SteepestError, match="n must be"):
        model.recommend(1, n=0)


def test_an_unknown_item_gets_the_mean_of_the_user(model, world):
    mean = world.train().filter(pl.col("user") == 3)["rating"].mean()
    if model.feedback == "ratings":
        assert model.predict(3, "new") == pytest.approx([mean])
    else:
        assert 0 <= model.predict(3, "new")[0] < 1


def test_towers_score_items_that_nobody_rated(world):
    settings = {"hidden_layer_sizes": (16,), "learning_rate": 0.01, "max_iter": 8}
    tastes = pl.DataFrame({"user": range(153), "taste": ["abc"[u % 3] for u in range(153)]})
    model = TwoTower("ratings", 8, **settings).fit(
        world.train(), item_features=world.items.head(96), user_features=tastes.head(151)
    )
    before = model.recommend(range(9), only=range(100, 196))
    model.extend(item_features=world.items, user_features=tastes)
    assert model.recommend(range(9), only=range(100, 196))["item"].equals(before["item"])
    users, items = (grid.ravel() for grid in np.meshgrid(range(150), range(190, 199)))
    truth = 2 + 2.2 * (users % 3 == items % 3)
    errors = model.predict(users, items) - truth
    assert np.mean(errors**2) < 0.35 * np.mean((model.predict(users, "new") - truth) ** 2)
    for by in ("blend", "rating"):
        mixed, rated = (
            model.recommend(range(30), 5, by=by, unrated=2, exclude=[190]),
            model.recommend(range(30), 3, by=by, only=range(100, 190)),
        )
        assert mixed.filter(pl.col("rank") <= 3).equals(rated)
        last = mixed.filter(pl.col("rank") > 3)
        assert (last["item"] > 190).sum() == 60
        assert (last["item"] % 3 == last["user"] % 3).mean() > 0.8
    assert model.recommend(0, 3, unrated=2, only=[190, *range(100, 150)])["item"][2] == 190
    lists = model.recommend([150, 151, 152], 5)  # Known by their features alone.
    assert not lists["fallback"].any()
    assert (lists["item"] % 3 == lists["user"] % 3).mean() > 0.8


def test_negatives_from_the_batch_are_corrected_for_popularity():
    """With one kind of user, the best logits are the items' log shares, and not all equal."""
    import jax

    from steepest.recommend.tower_training import in_batch_softmax_loss

    shares = np.array([0.5, 0.3, 0.2], np.float32)
    items, ones = np.repeat(np.arange(3), [5, 3, 2]), np.ones(10, np.float32)

    @jax.jit
    @jax.grad
    def slope(logits):
        batch = ones[:, None] * logits[items]
        return in_batch_softmax_loss(batch, np.log(shares)[items], ones, ones)

    np.testing.assert_allclose(slope(np.log(shares)), 0, atol=1e-6)
    assert slope(np.zeros(3, np.float32))[0] < -0.05


def _list_in_child(model, pipe):
    pipe.send(model.recommend(["3", "x"], history=history_of(model, "x", [100]))["item"].to_list())


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_lists_in_a_forked_child(world):
    model, context = CollaborativeFilter().fit(world.train()), multiprocessing.get_context("fork")
    mine, theirs = context.Pipe()
    _list_in_child(model, theirs)
    expected = mine.recv()
    context.Process(target=_list_in_child, args=(model, theirs), daemon=True).start()
    assert mine.poll(120)
    assert mine.recv() == expected


def test_fitting_towers_names_the_missing_extra(world, monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    with pytest.raises(ImportError, match="TwoTower needs the 'neural' extra"):
        TwoTower().fit(world.train())


def test_the_package_needs_no_extra():
    code = "import sys; sys.modules.update(jax=None, faiss=None); import steepest.recommend"
    subprocess.run([sys.executable, "-c", f"{code}, steepest.storage"], check=True)
