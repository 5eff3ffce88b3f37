"""Forecasts of dated tables, against series whose future is known."""

import datetime

import numpy as np
import polars as pl
import pytest

import steepest
from steepest.model_selection.dependence.time_columns import Clock
from steepest.models.history import History

WEEK = np.array([0, 5, 9, 2, -4, -20, 8.0])


def dated(days, **columns):
    dates = [datetime.date(2022, 1, 3) + datetime.timedelta(int(day)) for day in days]
    return pl.DataFrame({"date": dates, **columns})


def forecast(past, y, future, **options):
    history = History(Clock.of(past, "date"), **options)
    history.fit_transform(past, y, None)
    return history.forecasts(history.transform(future)[:, 0])


def test_the_naive_forecasts_repeat_the_last_value_and_the_last_week():
    y = np.random.default_rng(0).normal(size=30)
    past, future = dated(range(30)), dated(range(30, 44))
    np.testing.assert_allclose(forecast(past, y, future, method="last value"), y[-1])
    np.testing.assert_allclose(forecast(past, y, future, method="week"), np.tile(y[-7:], 2))


def test_a_trend_and_a_season_go_on_across_gaps():
    days, later = np.random.default_rng(0).permutation(200)[:160], np.arange(200, 240)
    found = forecast(dated(days), 100 + days + WEEK[days % 7], dated(later))
    np.testing.assert_allclose(found, 100 + later + WEEK[later % 7], atol=2)


def test_each_series_keeps_its_own_level_and_a_new_one_gets_their_mean():
    days, shops = np.arange(120) // 2, ["a", "b"] * 60
    y = np.tile([10.0, 1000], 60) * (1 + WEEK[days % 7] / 100)
    future = dated([63, 63, 68, 63], shop=["a", "b", "b", "new"])
    found = forecast(dated(days, shop=shops), y, future, keys=["shop"])
    np.testing.assert_allclose(found, [10, 1000, 800, 505], rtol=0.02)


def test_a_training_rows_features_hold_no_target_of_its_own_time_or_later():
    past, y = dated(range(200)), np.random.default_rng(0).normal(size=200)
    history = History(Clock.of(past, "date"))
    assert abs(np.corrcoef(history.fit_transform(past, y, None)[20:, 0], y[20:])[0, 1]) < 0.2
    naive = History(Clock.of(past, "date"), method="last value")
    found = naive.forecasts(naive.fit_transform(past, np.arange(200.0), None)[:, 0])
    ahead = (np.arange(200) - found)[20:]
    assert ahead.min() > 0.99 and 25 < ahead.max() < 52


def shops(days, random):
    days, level = np.repeat(days, 3), np.tile([50, 200, 400], len(days))
    promo = random.integers(0, 2, len(days))
    y = level + days / 2 + WEEK[days % 7] + 15 * promo + random.normal(size=len(days)) * 3
    return dated(days, shop=[f"shop {one}" for one in level], promo=promo, y=y)


@pytest.mark.parametrize("options", [{}, {"params": {"max_depth": 2}, "diagnose": False}])
def test_a_saved_model_forecasts_rows_that_have_only_what_is_known_ahead(options, tmp_path):
    random = np.random.default_rng(0)
    result = steepest.train(shops(np.arange(250), random), "y", **options)
    steepest.save(result.model, tmp_path / "m.steepest")
    future = shops(np.arange(250, 300), random)
    model = steepest.load(tmp_path / "m.steepest")
    found = model.predict(future.drop("y"))
    assert np.sqrt(np.mean((found - future["y"].to_numpy()) ** 2)) < 7  # A flat one has 15.
    assert model.predict(future.row(77, named=True)) == pytest.approx(found[77])
    assert not result.diagnosis or "Everything" not in result.diagnosis.skipped


def test_a_counter_that_is_named_as_the_time_is_followed():
    t = np.arange(200)
    rows = pl.DataFrame({"t": t, "y": 2 * t + np.random.default_rng(0).normal(size=200)})
    model = steepest.train(rows, "y", time="t", diagnose=False).model
    assert model.predict({"t": 230}) == pytest.approx([460], abs=5)


def test_a_season_alone_makes_a_series():
    random, days = np.random.default_rng(0), np.arange(140)
    zigzag = np.array([3, -3, 0, 3, 0, -3, 0])  # Neighbouring days are not alike.
    for size, is_series in ((1, True), (0, False)):
        rows = dated(days, y=size * zigzag[days % 7] + random.normal(size=140))
        tried = steepest.train(rows, "y", diagnose=False).to_dict()["leaderboard"]
        names = [one["name"] for one in tried]
        assert ("exponential smoothing" in names) == is_series


@pytest.mark.parametrize("share", [1, 0.2])
def test_an_unfinished_last_day_does_not_drag_the_forecast(share):
    random = np.random.default_rng(0)
    rows, future = shops(np.arange(150), random), shops(np.arange(150, 160), random)
    rows = rows.with_columns(y=rows["y"] * np.r_[np.ones(447), [share] * 3])
    result = steepest.train(rows, "y", diagnose=False)
    assert ("odd-last-period" in [note.code for note in result.notes]) == (share < 1)
    assert abs(np.mean(result.model.predict(future) - future["y"].to_numpy())) < 5


def test_a_new_series_gets_an_interval_that_spans_the_others():
    model = steepest.train(
        shops(np.arange(100), np.random.default_rng(0)), "y", diagnose=False
    ).model
    with pytest.warns(UserWarning, match="never saw"):
        found = steepest.predict(
            model, dated([100, 100], shop=["shop 200", "new"], promo=[0, 0]), interval=0.9
        )
    low, high = found["predicted_y_low"], found["predicted_y_high"]
    assert high[0] - low[0] < 50 and low[1] < 100 and high[1] > 400


def test_a_year_and_its_month_may_be_one_number():
    months = pl.DataFrame({"month": [201811, 201812, 201901]})
    np.testing.assert_allclose(np.diff(Clock.of(months, "month").read(months)), 1 / 12)
