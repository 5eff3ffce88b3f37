"""``train`` against the guess, against its own validation, and with a leak in question."""

import datetime
import shlex

import numpy as np
import polars as pl
import pytest

import steepest

QUICK = {"model": "linear", "diagnose": False}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def days(numbers, start=datetime.date(2020, 1, 6)):
    return [start + datetime.timedelta(int(number)) for number in numbers]


def test_each_metric_has_its_own_best_constant_after_saving_too(rng, tmp_path):
    rows = pl.DataFrame({"x": rng.random(600), "y": rng.lognormal(size=600)})
    known, new = rows["y"][:400].to_numpy(), rows["y"][400:].to_numpy()
    run = steepest.train(rows[:400], "y", test=rows[400:], **QUICK).save(tmp_path / "run")
    scores = steepest.evaluate(run, rows[400:], metric="quantile:0.9").scores
    best = min(np.maximum(0.9 * (new - one), 0.1 * (one - new)).mean() for one in new)
    assert scores["quantile:0.9"].trivial == pytest.approx(best)
    assert "too few to tell" in str(steepest.evaluate(run, rows[400:401]))
    assert scores["mae"].trivial == pytest.approx(np.abs(new - np.median(known)).mean())
    assert scores["rmse"].trivial == pytest.approx(np.sqrt(np.mean((new - known.mean()) ** 2)))


def test_cost_and_lift_are_those_of_the_test_rows(rng):
    x = rng.normal(size=1500)
    rows = pl.DataFrame({"x": x, "y": 1 * (2 * x + rng.logistic(size=1500) > 2)})
    result = steepest.train(rows[:1000], "y", test=rows[1000:], cost=(1, 9), **QUICK)
    y, said = rows["y"][1000:].to_numpy(), result.model.predict(rows[1000:])
    cost = result.scores["cost"]
    assert cost.value == pytest.approx(np.mean((said > y) + 9 * (said < y)))
    assert cost.trivial == pytest.approx(1 - y.mean())  # Always saying yes is the cheaper.
    top = np.argsort(-result.model.predict_proba(rows[1000:])[:, 1])[:50]
    assert result.to_dict()["lift"] == pytest.approx(y[top].mean() / y.mean())


def test_each_series_is_guessed_from_its_own_last_season(rng, tmp_path):
    month, shop = np.divmod(np.arange(72 * 6), 6)
    sales = rng.uniform(0, 100, (12, 6))[month % 12, shop] + 200 * shop + rng.normal(size=432)
    dates = [datetime.date(2015 + one // 12, one % 12 + 1, 1) for one in month]
    rows = pl.DataFrame({"when": dates, "shop": np.array(list("abcdef"))[shop], "y": sales})
    result = steepest.train(rows[:288], "y", time="when", test=rows[288:], **QUICK)
    expected = np.sqrt(np.mean((sales[288:] - np.tile(sales[216:288], 2)) ** 2))
    assert result.scores["rmse"].trivial == pytest.approx(expected)
    assert result.to_dict()["verdict"] == "worse-than-guessing"
    assert "Over time" in result.report().to_html()
    again = steepest.evaluate(result.save(tmp_path / "run"), rows[288:].reverse())
    assert again.scores["rmse"].trivial == pytest.approx(expected)


def test_the_last_value_is_the_one_known_when_the_test_period_began(rng):
    y = np.arange(200.0) + rng.random(200) / 10
    result = steepest.train({"when": days(range(200)), "x": rng.random(200), "y": y}, "y", **QUICK)
    assert result.scores["mae"].trivial == pytest.approx(np.abs(y[160:] - y[159]).mean())


@pytest.mark.parametrize(
    ("slope", "noise", "verdict"),
    [(3, 1, "good"), (3, 2.5, "does-not-hold"), (-3, 1, "worse-than-guessing")],
)
def test_the_test_rows_can_overrule_a_good_fit(rng, slope, noise, verdict):
    x, z, is_late = rng.normal(size=1500), rng.normal(size=1500), np.arange(1500) >= 1200
    y = np.where(is_late, slope, 3) * x + np.where(is_late, noise, 1) * rng.normal(size=1500)
    rows = {"day": days(range(1500)), "x": x, "z": z + 3 * is_late, "y": y}
    result = steepest.train(rows, "y", time="day", model="linear")
    assert (result.diagnosis.verdict, result.diagnosis.fit) == (verdict, "good")
    assert (result.report().summary[0].tone == "good") == (verdict == "good")
    assert ("other values of 'z'" in result.report().to_text(width=999)) == (verdict != "good")


def test_noise_is_never_good(rng):
    X, y = rng.normal(size=(800, 4)), rng.normal(size=800)
    result = steepest.train(pl.DataFrame(X).with_columns(y=y), "y", model="linear")
    assert result.diagnosis.verdict == "no-better-than-guessing"
    assert steepest.diagnose(steepest.linear.Ridge(), X, y).verdict == "no-better-than-guessing"


def test_a_leak_withholds_the_verdict_until_it_is_answered(rng):
    X = rng.normal(size=(1000, 3))
    y = X.sum(axis=1) + rng.normal(size=1000)
    rows = pl.DataFrame(X).with_columns(paid=y + 0.2 * rng.normal(size=1000), y=y)
    diagnosis = steepest.train(rows, "y", model="linear").diagnosis
    assert diagnosis.verdict == "possible-leak"
    for answer in ("how", "if_known"):
        option, columns = shlex.split(diagnosis.findings[0].evidence[answer])
        answered = steepest.train(rows, "y", model="linear", **{option[2:]: columns})
        assert answered.diagnosis.verdict == "good"


def test_no_better_model_is_not_claimed_above_a_step_that_helps(rng):
    a, b = rng.uniform(1, 10, (2, 600))
    rows = {"a": a, "b": b, "c": rng.random(600), "y": a / b + 0.02 * rng.normal(size=600)}
    diagnosis = steepest.train(rows, "y", model="forest", params={"max_features": 0.7}).diagnosis
    assert diagnosis.next_steps[0].gain > 0.5 * diagnosis.errors.validation
    assert diagnosis.verdict == "underfit"
    assert "no better model" not in str(diagnosis).lower()


def test_a_model_has_one_validation_score(rng):
    x = rng.normal(size=12_000)
    rows = {"x": x, "z": rng.random(12_000), "y": x + rng.logistic(size=12_000) > 2}
    result = steepest.train(rows, "y", model="linear", metric="f1")
    listed = [entry["score"] for entry in result.to_dict()["leaderboard"]]
    assert pytest.approx(1 - result.diagnosis.errors.validation) in listed


def test_errors_that_grow_through_the_test_period_do_not_hold(rng):
    t, x = np.arange(600), rng.normal(size=600)
    y = 6 * x + np.maximum(t - 480, 0) / 20 + rng.normal(size=600)
    result = steepest.train({"day": days(t), "x": x, "y": y}, "y", time="day", **QUICK)
    assert result.to_dict()["verdict"] == "does-not-hold"


def test_a_series_own_name_is_no_leak(rng):
    week, shop = np.divmod(np.arange(600), 10)
    rows = pl.DataFrame(rng.normal(size=(600, 3))).with_columns(
        week=pl.Series(days(7 * week)),
        q=np.array(list("abcdefghij"))[shop],
        y=50.0 * rng.permutation(10)[shop] + rng.normal(size=600),
    )
    findings = steepest.train(rows, "y", time="week", model="linear").diagnosis.findings
    assert "target-leak" not in [finding.code for finding in findings]


def test_new_shops_are_named_as_what_shifted(rng):
    shop, x = rng.integers(6, size=1200), rng.normal(size=1200)
    shop[1000::6] = 6
    y = 9 * x + np.array([0, 1, 2, 3, 4, 5, 12])[shop] + rng.normal(size=1200)
    rows = pl.DataFrame({"x": x, "shop": np.array(list("abcdefg"))[shop], "y": y})
    result = steepest.train(rows[:1000], "y", test=rows[1000:], **QUICK)
    assert "17% of the test rows have a new 'shop'" in result.targets[0].verdict.reason
