"""``train`` with another loss, an exposure or constraints; and its readable linear model."""

import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import steepest
from steepest import SteepestError
from steepest.cli.main import main

rng = np.random.default_rng(0)
N = 1500
ROWS = pl.DataFrame(
    {
        "income": rng.normal(50_000, 9000, N),
        "age": rng.uniform(20, 70, N),
        "area": rng.choice(["town", "city", "farm"], N, p=[0.5, 0.3, 0.2]),
        "years": rng.uniform(0.1, 2, N),
    }
)
SIGNAL = ((ROWS["age"] - 45) / 25 + 0.5 * (ROWS["area"] == "city")).to_numpy()
CLAIMS = ROWS.with_columns(y=rng.poisson(ROWS["years"].to_numpy() * np.exp(SIGNAL)))
SKEWED = ROWS.with_columns(y=np.exp(SIGNAL + rng.normal(size=N)))


def train(rows, **options):
    return steepest.train(rows, "y", **{"diagnose": False} | options)


@pytest.mark.parametrize(("options", "level"), [({"metric": "mae"}, 0.5), ({"quantile": 0.9}, 0.9)])
def test_it_fits_the_quantile_that_it_is_scored_on(options, level):
    result = train(SKEWED, **options, diagnose=True)
    truth = np.exp(SIGNAL + stats.norm.ppf(level))  # The mean is 1.65 times the median.
    assert np.median(result.model.predict(ROWS) / truth) == pytest.approx(1, abs=0.12)
    assert not result.diagnosis.skipped.keys() - {"Time order", "Repeated sources"}
    assert ("at or below its prediction" in result.report().to_text()) == (level == 0.9)


@pytest.mark.parametrize("model", [None, "linear", "forest"])
def test_predictions_are_proportional_to_the_exposure(model, tmp_path):
    result = train(CLAIMS, exposure="years", model=model)
    saved = steepest.load(result.save(tmp_path / "run") / "model.steepest")
    one, ten = (saved.predict(ROWS.with_columns(years=years)) for years in (1.0, 10.0))
    assert_allclose(ten, 10 * one)
    assert saved.predict(ROWS).sum() == pytest.approx(CLAIMS["y"].sum(), rel=0.05)
    rate, score = CLAIMS["y"].sum() / ROWS["years"].sum(), steepest.evaluate(saved, CLAIMS).scores
    y, guess = CLAIMS["y"].to_numpy(), rate * ROWS["years"].to_numpy()
    deviance = 2 * (stats.poisson.logpmf(y, y) - stats.poisson.logpmf(y, guess)).sum()
    assert score["poisson"].trivial == pytest.approx(deviance / ROWS["years"].sum())
    some = ROWS[:3].with_columns(years=pl.Series([2.0, 0.0, None]))
    said = steepest.predict(saved, some, explain=True, interval=0.8)
    parts = said.select(pl.sum_horizontal("usual_prediction", "^effect_.*$")).to_series()
    assert said["predicted_y"].to_list() == [pytest.approx(parts[0]), 0, None]


@pytest.mark.parametrize("model", [None, "linear", "tree"])
@pytest.mark.parametrize("positive", [None, "no", "yes"])
def test_constraints_hold_for_the_whole_model(model, positive):
    """The truth waves with both columns, and 999 would get an indicator of its own."""
    age = np.where(np.arange(N) % 6 == 0, 999, ROWS["age"].round())
    y = (
        np.sin(age / 5)
        + age % 999 / 30
        + np.sin(ROWS["income"].to_numpy() / 3000)
        + rng.normal(size=N)
    )
    rows = ROWS.with_columns(age=age, y=np.where(y > 1.5, "yes", "no") if positive else y)
    found = train(rows, increasing="age", decreasing="income", positive=positive, model=model).model
    grids = {"age": [*range(100), 998, 999, 1000], "income": range(90_000, 0, -1000)}
    for name, values in grids.items():
        grid = rows[:20].drop(name).join(pl.DataFrame({name: values}), how="cross")
        said = (
            found.predict_proba(grid)[:, int(positive == "yes")]
            if positive
            else found.predict(grid)
        )
        assert np.diff(said.reshape(20, -1)).min() >= -1e-12


def test_coefficients_are_in_the_users_units_with_textbook_intervals(tmp_path, capsys):
    rows = ROWS.with_columns(y=ROWS["income"] / 1000 + 25 * SIGNAL + rng.normal(size=N))
    result = train(rows, model="linear")
    table = pl.DataFrame(result.to_dict()["coefficients"])
    levels = [f"area={level} (against town)" for level in ("city", "farm")]
    assert table["term"].to_list() == ["(intercept)", "income", "age", *levels, "years"]
    dummies = [rows["area"] == level for level in ("city", "farm")]
    design = np.column_stack([np.ones(N), rows["income"], rows["age"], *dummies, rows["years"]])
    coef, squares = np.linalg.lstsq(design, rows["y"].to_numpy())[:2]
    margins = 1.9616 * np.sqrt(squares / (N - 6) * np.linalg.inv(design.T @ design).diagonal())
    assert_allclose(table["coefficient"], coef, 1e-6)
    assert_allclose(table["high"] - table["coefficient"], 1.04 * margins, 0.041)
    assert "area=city (against town)" in result.report().to_html()
    with pytest.raises(SystemExit):
        main(["inspect", str(result.save(tmp_path / "run")), "--json"])
    assert json.loads(capsys.readouterr().out)["coefficients"] == table.to_dicts()


@pytest.mark.parametrize("positive", ["a", "b"])
def test_log_odds_are_those_of_the_positive_class(positive):
    rows = ROWS.with_columns(
        y=np.where(SIGNAL + rng.logistic(size=N) > 0, "a", "b"),
        income=pl.when(pl.int_range(N) % 9 > 0).then("income"),
        area=pl.col("area") == "city",
    )
    result = train(rows, model="linear", positive=positive)
    coef = result.model.predictors[0].coefficients["coefficient"].to_numpy()
    row = rows[1]
    logit = coef @ [1, row["income"][0], 0, row["age"][0], row["area"][0], row["years"][0]]
    assert result.model.predict_proba(row)[0, int(positive == "b")] == pytest.approx(
        1 / (1 + np.exp(-logit)), 1e-4
    )


def test_intervals_allow_for_groups():
    shop = np.arange(N) // 50
    size = rng.normal(size=30)[shop]
    rows = pl.DataFrame({"shop": shop.astype(str), "size": size, "x": SIGNAL})
    rows = rows.with_columns(y=size + SIGNAL + rng.normal(size=30)[shop] + rng.normal(size=N))
    options = {"model": "linear", "params": {"alpha": 0}, "group": "shop"}
    table = train(rows, **options).model.predictors[0].coefficients
    assert 0.2 < (table["high"] - table["coefficient"])[1] < 0.6  # 2 / √30, and not 2 √(2 / 1500).


def test_a_wide_table_gets_the_lasso():
    X = rng.normal(size=(120, 400))
    rows = pl.from_numpy(X).with_columns(y=X[:, :4].sum(axis=1) + rng.normal(size=120) / 2)
    result = train(rows)
    assert "lasso" in result.model.describe()["model"] and result.scores["rmse"].value < 0.9


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (CLAIMS.with_columns(y=pl.col("y") - 1), {"metric": "poisson"}, "'y' is negative in"),
        (CLAIMS, {"metric": "gamma"}, "'y' is 0 in"),
        (CLAIMS.with_columns(pl.col("years").floor()), {"exposure": "years"}, "exposure above 0"),
        (CLAIMS, {"exposure": "area"}, "not a number"),
        (CLAIMS, {"exposure": "years", "metric": "mae"}, "Only a mean"),
        (CLAIMS, {"exposure": "years", "task": "classification"}, "count or an amount"),
        (SKEWED, {"increasing": "area"}, "'area' is a category"),
        (SKEWED, {"increasing": "age", "decreasing": "a*"}, "both increasing and decreasing"),
        (SKEWED, {"increasing": "age", "drop": "age"}, "not among the features"),
        (SKEWED, {"increasing": "age", "model": "neural"}, "cannot be kept"),
        (SKEWED, {"increasing": "age", "params": {"degree": 2}}, "cannot be kept"),
        (ROWS.rename({"area": "y"}), {"increasing": "age"}, "two classes"),
        (SKEWED, {"quantile": 0.9, "model": "forest"}, "Only boosting"),
        (SKEWED, {"quantile": 0.9, "metric": "rmse"}, "its own loss"),
        (SKEWED, {"quantile": 90}, "at most 0.999"),
    ],
)
def test_mistakes_are_named(rows, options, message):
    with pytest.raises(SteepestError, match=message):
        train(rows, **options)


def test_the_report_draws_partial_dependence():
    result = train(
        ROWS.with_columns(y=10 * SIGNAL + rng.normal(size=N)), model="linear", diagnose=True
    )
    age, area = result.diagnosis.drivers[:2]
    assert np.polyfit(age.values, age.predictions, 1)[0] == pytest.approx(0.4, rel=0.02)
    assert area.values == ["town", "city", "farm"]
    assert_allclose(np.diff(area.predictions), [5, -5], atol=0.3)
    assert "Partial dependence" in result.report().to_html()
    json.dumps(result.to_dict())


def test_a_constrained_model_is_set_against_constrained_rivals():
    rows = ROWS.with_columns(
        y=np.sin(ROWS["age"].to_numpy() / 4) + ROWS["years"] + rng.normal(size=N) / 4
    )
    assert (
        train(rows, model="linear", increasing="years", diagnose=True).diagnosis.verdict
        == "underfit"
    )
    bound = train(rows, model="linear", increasing="age", diagnose=True).diagnosis
    assert bound.references["boosting"] > 0.6  # Left free, it reaches the noise of 0.25.
    assert not any(
        "age" in step.action or "degree" in step.action
        for step in bound.next_steps
        if step.kind != "drop"
    )


def test_a_column_of_yes_and_no_takes_a_constraint():
    rows = ROWS.with_columns(owner=np.where(SIGNAL > 0, "yes", "no"), y=SIGNAL + rng.normal(size=N))
    model = train(rows.drop("age"), decreasing="owner", model="tree").model
    no, yes = (model.predict(rows.with_columns(owner=pl.lit(word))) for word in ("no", "yes"))
    assert (yes <= no).all()


def test_an_interval_holds_zero_where_zeros_are_common():
    rows = CLAIMS.with_columns(y=rng.poisson(ROWS["years"].to_numpy() * np.exp(SIGNAL) / 9))
    model = train(rows, exposure="years", model="linear").model
    assert (steepest.predict(model, rows, interval=0.9)["predicted_y_low"] == 0).all()


def test_a_level_without_events_is_not_priced_at_nothing():
    is_rare = np.arange(N) < 12
    rows = CLAIMS.with_columns(
        area=np.where(is_rare, "isle", ROWS["area"]), y=CLAIMS["y"] * ~is_rare
    )
    assert train(rows, exposure="years", model="linear").model.predict(rows[:12]).min() > 1e-3


def test_scores_with_and_without_an_exposure_are_not_compared():
    runs = (
        train(CLAIMS, model="linear", metric="poisson", exposure=name) for name in ("years", None)
    )
    text = " ".join(steepest.compare(*runs).report().to_text(width=200).split())
    assert (
        "different exposures" in text and "for one unit of years" in text and "--test" not in text
    )
