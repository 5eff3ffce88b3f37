"""The diagnosis as ``train`` and ``predict`` give it."""

import json
import shlex

import numpy as np
import polars as pl
import pytest

import steepest
from steepest.automl import budget, schedule
from steepest.automl.recipes import Recipe, Stage
from steepest.cli.main import main


def run(*arguments):
    with pytest.raises(SystemExit) as ended:
        main([str(argument) for argument in arguments])
    assert ended.value.code in (0, None)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    a, b, c = rng.normal(size=(3, 500))
    return pl.DataFrame({"a": a, "b": b, "c": c, "y": np.abs(a) * 3 + b + rng.normal(size=500) / 3})


def test_the_options_of_a_step_apply_it(table, tmp_path):
    table.write_csv(tmp_path / "rows.csv")

    def train(name, *options):
        run("train", tmp_path / "rows.csv", "--target", "y", "--out", tmp_path / name, *options)
        return json.loads((tmp_path / name / "result.json").read_text())

    first = train("first", "--model", "tree", "--set", "max_depth=1")
    assert first["diagnosis"]["verdict"] == "underfit"
    step = next(step for step in first["diagnosis"]["next_steps"] if step["kind"] == "free")
    second = train("second", *shlex.split(step["how"]), "--no-diagnose")
    assert second["diagnosis"] is None
    gain = first["scores"]["rmse"]["value"] - second["scores"]["rmse"]["value"]
    assert gain == pytest.approx(step["gain"], rel=0.3)
    assert "Underfit" in (tmp_path / "first" / "report.html").read_text()


@pytest.mark.parametrize(
    ("start", "kinds"),
    [
        ("--model linear", {"add", "drop", "switch"}),
        ("--model neural --set hidden_layer_sizes=8, --set n_epochs=3", {"free", "restrain"}),
        ("--model boosting", {"free", "restrain"}),
    ],
)
def test_every_step_runs_as_printed(start, kinds, tmp_path):
    a, b, c = np.random.default_rng(0).uniform(1, 5, (3, 150))
    rows = pl.DataFrame({"net pay": a, "it's-b": b, "$c": c, "y": a / b + np.sin(a * c) / 9})
    rows.write_csv(tmp_path / "rows.csv")

    def train(*options):
        run("train", tmp_path / "rows.csv", "--target", "y", "--out", tmp_path / "run", *options)
        return json.loads((tmp_path / "run" / "result.json").read_text())

    first = train(*start.split())
    steps = first["diagnosis"]["next_steps"]
    assert kinds <= {step["kind"] for step in steps}
    for step in steps:
        # A change of columns goes beside the earlier options, and any other replaces them.
        kept = start.split() if step["kind"] in ("add", "drop") else []
        second = train(*kept, *shlex.split(step["how"]), "--no-diagnose", "--force")
        assert step["params"].get("params") == second["settings"].get("params") or kept
        if step["helped"] and step["gain"] > first["diagnosis"]["errors"]["validation"] / 2:
            assert second["scores"]["rmse"]["value"] < first["scores"]["rmse"]["value"]


def test_train_takes_a_change_of_settings_that_clearly_helps(table, monkeypatch):
    stump = Recipe("stump", "tree", Stage.FIRST, {"max_depth": 1})
    monkeypatch.setattr(schedule, "RECIPES", [stump])
    result = steepest.train(table, "y", model="tree")
    assert "Grow a larger tree" in next(n.message for n in result.notes if n.code == "applied-step")
    assert result.scores["r2"].value > 0.8
    assert not [step for step in result.diagnosis.next_steps if step.kind == "free" and step.helped]


def test_test_rows_take_no_part_and_a_copy_is_left_out(table):
    table = table.with_columns(y_cents=pl.col("y") * 100)
    one, other = (
        steepest.train(table[:300], "y", test=test, model="tree", params={"max_depth": 4})
        for test in (table[300:], table[300:].with_columns(-pl.col("y")))
    )
    judged = {"verdict": None, "reason": None}
    assert one.diagnosis.to_dict() | judged == other.diagnosis.to_dict() | judged
    assert other.diagnosis.verdict == "worse-than-guessing" != one.diagnosis.verdict
    assert [it.columns for it in one.diagnosis.findings if it.code == "target-leak"] == [
        ["y_cents"]
    ]
    assert "y_cents" not in one.model.schema
    assert "copy of the target" in one.report().to_text()


def test_explained_effects_add_up_to_the_prediction(examples, tmp_path):
    file = examples / "penguins.csv"
    steepest.train(file, "species", model="linear", diagnose=False).save(tmp_path / "run")
    run("predict", tmp_path / "run", file, "--explain", "--out", tmp_path / "out.csv")
    rows = pl.read_csv(tmp_path / "out.csv")
    total = rows.select(pl.sum_horizontal("usual_prediction", "^effect_.*$")).to_series()
    likeliest = rows.select(pl.max_horizontal("^probability_.*$")).to_series()
    assert total.to_numpy() == pytest.approx(likeliest.to_numpy())
    assert rows["main_reasons"].str.contains("bill_length_mm = ").mean() > 0.5


def test_a_repeated_patient_does_not_flatter_the_score():
    rng = np.random.default_rng(0)
    patient = rng.permutation(400) % 80
    y = rng.normal(size=80)[patient] + rng.normal(size=400) / 10
    rows = pl.DataFrame({"patient_id": patient, "x": rng.random(400), "y": y})
    options = {"model": "tree", "params": {"max_depth": 12}, "diagnose": False}
    guessed = steepest.train(rows, "y", **options)
    assert guessed.scores["r2"].value < 0.1 and guessed.model.schema.names == ["x"]
    assert "--no-group" in guessed.report().to_text()
    for known in ({"group": False}, {"test": rows[:50]}, {"features": ["patient_id", "x"]}):
        assert "patient_id" in steepest.train(rows, "y", **options, **known).model.schema


def test_intervals_widen_as_a_drifting_series_goes_on(tmp_path):
    rng = np.random.default_rng(1)
    x, level = rng.normal(size=900), rng.normal(size=900).cumsum() / 5
    rows = pl.DataFrame({"t": range(900), "x": x, "y": 3 * x + level + rng.normal(size=900)})
    model = steepest.train(rows[:600], "y", time="t", model="linear", diagnose=False).model
    steepest.save(model, tmp_path / "m.steepest")
    found = steepest.predict(tmp_path / "m.steepest", rows[600:], interval=0.9)
    low, high = found["predicted_y_low"], found["predicted_y_high"]
    assert found["y"].is_between(low, high).mean() > 0.85
    assert (high - low)[-50:].mean() > 1.5 * (high - low)[:50].mean()


def test_one_wild_value_cannot_send_a_weak_model_anywhere():
    rng = np.random.default_rng(0)
    x = rng.normal(size=60)
    rows = pl.DataFrame({"x": x, "y": rng.poisson(np.exp(1 + x / 3))})
    model = steepest.train(rows, "y", task="regression", diagnose=False).model
    low, high = np.sort(model.predict(pl.DataFrame({"x": [-1e4, 1e4]})))
    assert low >= 0 and high <= 1.25 * rows["y"].max()


def test_a_search_that_ran_out_of_time_is_not_called_good(monkeypatch):
    rng = np.random.default_rng(0)
    monkeypatch.setattr(budget.Budget, "spare", lambda *_: -1.0)
    x = rng.normal(size=1000)
    rows = {"x": x, "y": x + np.sin(3 * x) + rng.normal(size=1000) / 10}
    diagnosis = steepest.train(rows, "y", budget=1000).diagnosis
    assert diagnosis.verdict == "unclear" and "budget ran out" in diagnosis.reason
