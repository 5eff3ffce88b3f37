import json
from collections import Counter
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

import steepest
from steepest import SteepestError
from steepest.cli.main import main
from steepest.recommend import CollaborativeFilter, TwoStage, TwoTower, evaluate, split

START, CUT = date(2024, 1, 1), date(2024, 11, 1)


def shop():
    """Weekly orders of six staples, which a user swaps for six others on a day of their own."""
    rng, rows = np.random.default_rng(0), []
    for user in range(80):
        staples, swap = rng.permutation(30)[:12] * 2 + user % 2, rng.integers(120, 270)
        for day in range(user % 7, 335, 7):
            basket = (staples[:6] if day < swap else staples[6:])[rng.random(6) < 0.35]
            once = [rng.integers(60, 200)] if rng.random() < 0.3 else []
            rows += [(user, int(item), START + timedelta(day)) for item in (*basket, *once)]
    return pl.DataFrame(rows, ["user", "item", "timestamp"], orient="row")


def fit(frame):
    return CollaborativeFilter("implicit", 8, regularization=5.0, confidence=2.0).fit(frame)


@pytest.fixture(scope="module")
def log():
    return shop()


@pytest.fixture(scope="module")
def past(log):
    return log.filter(pl.col("timestamp") < CUT)


@pytest.fixture(scope="module")
def model(past):
    return fit(past)


def pairs(frame):
    return set(frame["user", "item"].rows())


def test_recency_beats_what_you_bought_most(model, log, past):
    later = log.filter(pl.col("timestamp") >= CUT)
    most = set()
    for (user,), own in past.sort("timestamp", descending=True).group_by("user"):
        most |= {(user, item) for item, _ in Counter(own["item"]).most_common(5)}
    ours, baseline = (len(x & pairs(later)) / 400 for x in (pairs(model.recommend(n=5)), most))
    scores = evaluate(model, later, 5)
    assert scores["model"]["precision"] == pytest.approx(ours)
    assert scores["what you bought most"]["precision"] == pytest.approx(baseline, abs=0.01)
    assert ours > 0.75 > 1.5 * baseline
    # A staple is bought with the chance 0.35 a week, and a period is 25 days.
    assert model.recommend(n=5)["score"].mean() == pytest.approx(1 - 0.65 ** (25 / 7), abs=0.08)


def test_repeats_are_marked_and_explained(model, past):
    lists = model.recommend(n=60, explain=True)
    assert lists.height == len(pairs(lists)) == 80 * 60
    truth = past.group_by("user", "item").agg(n=pl.len(), when=pl.col("timestamp").max())
    for row in lists.join(truth, on=["user", "item"], how="left").iter_rows(named=True):
        assert (row["repeat"], row["occasions"]) == (bool(row["n"]), row["n"] or 0)
        assert (row["last"] and row["last"].date()) == row["when"]
        assert (row["because"] is None) == row["repeat"]


@pytest.mark.parametrize("two_stage", [False, True])
def test_new_only_and_filters(model, past, two_stage):
    ranker = TwoStage(model, 60) if two_stage else model
    new = ranker.recommend(new_only=True)
    assert new.height == 800 and not pairs(new) & pairs(past)
    first = ranker.recommend(3, 4)["item"].to_list()
    assert ranker.recommend(3, 3, exclude=first[:1])["item"].to_list() == first[1:]
    assert ranker.recommend(3, only=first[2:])["item"].to_list() == first[2:]
    assert ranker.recommend("nobody", 2)["fallback", "repeat"].rows() == [(True, False)] * 2


def test_a_list_is_the_same_alone_and_after_loading(model, tmp_path):
    lists = model.recommend()
    assert model.recommend(7)["item"].equals(lists.filter(user=7)["item"])
    steepest.save(model, tmp_path / "m.steepest")
    assert steepest.load(tmp_path / "m.steepest").recommend().equals(lists)
    with pytest.raises(SteepestError, match="incomplete"):
        replace(model.repeats_, new=model.repeats_.repeat)._check_loaded()


def test_a_history_counts_as_occasions(model, past):
    own = past.filter(user=5)
    twin = model.recommend("twin", 6, history=own.with_columns(user=pl.lit("twin")))
    assert {*twin["item"]} == {*model.recommend(5, 6)["item"]}
    item = model.recommend(5, 1, new_only=True)["item"][0]
    undated = model.recommend(5, only=[item], history={"user": [5], "item": [item]})
    assert undated["repeat"].to_list() == [True]


@pytest.mark.parametrize(
    "time",
    [
        pl.col("timestamp").cast(pl.Datetime("ns")),
        pl.col("timestamp").dt.epoch("ms"),
        pl.col("timestamp").dt.ordinal_day(),
        pl.col("timestamp").cast(pl.String),
    ],
)
def test_the_unit_of_time_does_not_matter(model, past, time):
    lists = fit(past.with_columns(time)).recommend(n=5)
    assert len(pairs(lists) & pairs(model.recommend(n=5))) >= 396


def test_wrong_and_missing_dates_are_harmless(model, past):
    stray = pl.DataFrame(
        {"user": 0, "item": 0, "timestamp": [date(1900, 1, 1), date(2090, 1, 1), None]}
    )
    lists = fit(pl.concat([past, stray], how="vertical_relaxed")).recommend(n=6)
    assert len(pairs(lists) & pairs(model.recommend(n=6))) >= 0.95 * 480


def test_logs_without_repeats_list_only_new_items(past):
    once = past.unique(["user", "item"], keep="first", maintain_order=True)
    same_order, untimed = pl.concat([once, once]), past.drop("timestamp")
    model = fit(past)
    for frame in (once, same_order, untimed):
        lists = model.fit(frame).recommend()
        assert not hasattr(model, "repeats_") and not pairs(lists) & pairs(once)
        assert lists.equals(fit(frame["user", "item"]).recommend(new_only=True))
    parts = split(same_order, "implicit")
    assert not pairs(parts.train) & pairs(parts.test)


def test_a_shop_where_nobody_tries_anything_new():
    weeks = [(user, user % 9 + i, week) for user in range(40) for i in (0, 1) for week in range(20)]
    model = fit(pl.DataFrame(weeks, ["user", "item", "timestamp"], orient="row"))
    lists = model.recommend(n=3)
    assert lists["repeat"].to_list() == [True, True, False] * 40
    assert (lists["score"] - lists["repeat"]).abs().max() < 0.05


def test_the_split_is_forward_in_time_and_keeps_every_event(log):
    parts = split(log, "implicit")
    assert (parts.kind, parts.train.height + parts.test.height) == ("time", log.height)
    assert parts.train["timestamp"].max() < parts.test["timestamp"].min()


def test_two_towers_keep_their_repeats_when_extended(past):
    pytest.importorskip("jax")
    features = pl.DataFrame({"item": range(200), "size": np.arange(200) % 2})
    model = TwoTower("implicit", 4, hidden_layer_sizes=(8,), max_iter=1)
    before = model.fit(past, item_features=features).recommend(n=3)
    model.extend(item_features={"item": [-1], "size": [1]})  # It moves every other item's index.
    assert before["repeat"].all() and pairs(model.recommend(n=3)) == pairs(before)


def test_the_commands(log, tmp_path, capsys):
    def run(*arguments):
        with pytest.raises(SystemExit, match="0"):
            main(["recommend", *map(str, arguments), "--json"])
        return json.loads(capsys.readouterr().out)

    log.with_columns(label_text=pl.format("Thing {}", "item")).write_csv(tmp_path / "lines.csv")
    result = run("fit", tmp_path / "lines.csv", "--out", out := tmp_path / "out")
    baseline = result["methods"]["what you bought most"]["precision"]
    assert result["repeats"] and result["scores"]["precision"]["trivial"] == baseline
    assert "Its lists beat &#34;what you bought most" in (out / "report.html").read_text()
    best = run("user", out, 3)["recommendations"][0]
    days = log.filter(user=3, item=best["item"])["timestamp"]
    assert best["title"] == f"Thing {best['item']}"
    assert best["reason"] == f"you chose this {len(days)} times, last on {days.max()}"
    assert not any(row["repeat"] for row in run("user", out, 3, "--new-only")["recommendations"])
