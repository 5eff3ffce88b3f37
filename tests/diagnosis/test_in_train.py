"""The diagnosis as ``train`` and ``predict`` give it."""

import json
import shlex

import numpy as np
import polars as pl
import pytest

import steepest
from steepest.cli.main import main


def run(*arguments):
    with pytest.raises(SystemExit) as ended:
        main([str(argument) for argument in arguments])
    assert ended.value.code in (0, None)


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    a, b, c = random.normal(size=(3, 500))
    return pl.DataFrame(
        {"a": a, "b": b, "c": c, "y": np.abs(a) * 3 + b + random.normal(size=500) / 3}
    )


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


def test_test_rows_take_no_part_and_a_copy_is_left_out(table):
    table = table.with_columns(y_cents=pl.col("y") * 100)
    one, other = (
        steepest.train(table[:300], "y", test=test, model="tree", params={"max_depth": 4})
        for test in (table[300:], table[300:].with_columns(-pl.col("y")))
    )
    assert one.diagnosis.to_dict() == other.diagnosis.to_dict()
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
