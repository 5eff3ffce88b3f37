import numpy as np
import polars as pl
import pytest

import steepest
from steepest import SteepestError
from steepest.recommend import CollaborativeFilter, TwoStage
from steepest.recommend.side_features import SideFeatures


@pytest.fixture(scope="module")
def model(world):
    return CollaborativeFilter("implicit").fit(world.train("implicit"))


def test_each_source_gives_its_own_candidates(model, world):
    def candidates(source):
        stage = TwoStage(model, 8, sources=[source], categories=genres)
        return {*stage.recommend(1, 8)["item"]}

    genres = world.items.select("item", pl.col("genres").str.split("|").list.first())
    seen = world.train().filter(pl.col("user") == 1)["item"]
    popular = model.recommend("stranger", 100, exclude=seen)["item"]
    assert candidates("popular") == {*popular[:8]}
    assert {*popular.filter(popular % 3 == 1)[:2]} <= candidates("categories")
    assert candidates("neighbours") <= {*model.similar_items(seen, 8)["similar"]} - {*seen}


def test_neighbours_are_those_of_the_latest_items(world):
    frame = world.train("implicit").with_columns(timestamp=0)
    early, late = range(100, 130, 3), range(101, 131, 3)
    times = [1] * 10 + [2] * 10
    turned = pl.DataFrame({"user": 500, "item": [*early, *late], "timestamp": times})
    model = CollaborativeFilter("implicit").fit(pl.concat([frame, turned], how="vertical_relaxed"))
    assert (TwoStage(model, 6, sources="neighbours").recommend(500, 6)["item"] % 3 == 2).all()


def test_lists_are_full_unseen_and_filtered(model, world):
    stage = TwoStage(model, 12, categories=world.items.select("item", "genres"))
    for filters in ({}, {"exclude": range(100, 150)}, {"only": range(120, 128)}):
        lists, exact = stage.recommend(**filters), model.recommend(n=90, **filters)
        assert lists.height == exact.filter(pl.col("rank") <= 10).height
        both = lists.unique(["user", "item"]).join(exact, on=["user", "item"])
        assert both.height == lists.height
        np.testing.assert_allclose(both["score"], both["score_right"], atol=1e-5)
    with pytest.raises(SteepestError, match="needs a table"):
        TwoStage(model, sources=["categories"])


def test_the_experiment_trades_quality_for_candidates(model, world):
    experiment = TwoStage(model).experiment(world.test("implicit"), [10, 30, 80], users=30)
    table = experiment.table
    assert table["candidates"].to_list() == [10, 30, 80, 90]
    assert table["exact_share"].is_sorted()
    assert table["exact_share"][0] < table["exact_share"][-1] == 1
    assert len(experiment.plot("ndcg").axes[0].texts) == 4


def test_the_approximate_index_finds_the_exact_top_ten(tmp_path):
    pytest.importorskip("faiss")
    rng = np.random.default_rng(0)
    users = rng.integers(600, size=30_000)
    frame = pl.DataFrame({"user": users, "item": rng.integers(250, size=30_000) * 20 + users % 20})
    model = CollaborativeFilter("implicit", 50, regularization=3.0, confidence=5.0, max_iter=3)
    stage = TwoStage(model.fit(frame), 100, approximate=True)
    exact = model.recommend()
    assert stage.cells_ < len(stage.ranking_quantizer_.centroids) / 2
    assert stage.recommend().join(exact, on=["user", "item"]).height > 0.95 * exact.height
    steepest.save(stage, tmp_path / "m.steepest")
    loaded = steepest.load(tmp_path / "m.steepest")
    assert "_ranking_ivf" not in vars(loaded)  # Loading indexes nothing.
    assert "ranking_index" not in vars(loaded.items_)
    assert loaded.recommend().equals(stage.recommend())
    stage.ranking_quantizer_.assignments[0] = 30_000
    steepest.save(stage, tmp_path / "m.steepest")
    with pytest.raises(SteepestError, match="does not fit"):
        steepest.load(tmp_path / "m.steepest")
    near = TwoStage(model, 30, sources="neighbours", approximate=True).recommend(range(20))
    assert (near["item"] % 20 == near["user"] % 20).mean() > 0.9


@pytest.mark.parametrize(
    "table",
    [
        {"item": [1, 2, 3], "kinds": ["a|b", "b| a", "b"]},
        {"item": [1, 2, 3], "kinds": [["a", "b"], ["b", "a"], ["b"]]},
        {"item": [1, 1, 2, 2, 3], "kinds": ["a", "b", "b", "a", "b"]},
    ],
)
def test_lists_in_any_form_are_the_same_features(table):
    features = SideFeatures.read(pl.DataFrame(table), "item")
    assert features.fit_encoder().transform(features, features.ids).tolist() == [
        [1, 1],
        [1, 1],
        [1, 0],
    ]
