import json

import numpy as np
import polars as pl
import pytest

import steepest
from steepest import SteepestError
from steepest.cli.main import main

QUICK = {"model": "linear", "diagnose": False}


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    a, b, c = rng.normal(size=(3, 1000))
    y = a + b + rng.normal(size=1000)
    return pl.DataFrame({"a": a, "b": b, "c": c, "y": y, "high": y > 1})


def train(rows, **options):
    return steepest.train(rows.drop("high"), "y", **QUICK, **options)


def test_the_paired_interval_is_the_textbook_one(rows):
    runs = [train(rows, metric="mse", drop=drop) for drop in ("b", None)]
    squares = [
        (one["actual"] - one["outputs"].list.first()).to_numpy() ** 2
        for one in (run.test_rows() for run in runs)
    ]
    gains = squares[0] - squares[1]
    comparison = steepest.compare(*runs)
    gain = comparison.targets[0].runs[1].gains["mse"]
    assert gain.value == pytest.approx(runs[0].scores["mse"].value - runs[1].scores["mse"].value)
    assert gain.high - gain.low == pytest.approx(2 * 1.96 * gains.std() / 200**0.5, rel=0.15)
    assert comparison.to_dict()["differences"]["columns not in all"] == [[], ["b"]]
    assert "run 2 is better than run 1" in str(comparison)
    assert "not clearly different" in str(steepest.compare(runs[1], train(rows, drop="c")))


def test_each_run_decides_by_its_own_threshold(rows):
    runs = [steepest.train(rows, "high", drop="y", threshold=p, **QUICK) for p in (0.6, 0.1)]
    gains = steepest.compare(runs).targets[0].runs[1].gains
    assert gains["recall"].value == pytest.approx(
        runs[1].scores["recall"].value - runs[0].scores["recall"].value
    )
    assert gains["recall"].low > 0 == gains["log_loss"].value


def test_other_test_rows_are_not_paired(rows):
    for other in (train(rows, seed=1), train(rows.with_columns(pl.col("y") * 2))):
        run = steepest.compare(train(rows), other).targets[0].runs[1]
        assert (run.gains, run.not_paired) == ({}, "the test rows differ")


def test_the_command_reads_folders_even_those_without_test_rows(rows, tmp_path, capsys):
    for drop in "abc":
        train(rows, drop=drop).save(tmp_path / drop)
    (tmp_path / "b" / "test-rows.parquet").unlink()
    with pytest.raises(SystemExit):
        main(["compare", str(tmp_path / "a"), str(tmp_path / "[bc]"), "--json"])
    _, unpaired, paired = json.loads(capsys.readouterr().out)["runs"]
    assert "did not keep" in unpaired["not_paired"]
    assert paired["gains"]["rmse"]["low"] > 0 and paired["paired_rows"] == 200


def test_mistakes_name_their_cause(rows, tmp_path):
    run = train(rows).save(tmp_path / "run")
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken" / "result.json").write_text("{")
    others = {
        "two runs or more": [],
        "no result.json": [tmp_path],
        "cannot be read": [tmp_path / "broken"],
        "no target in common": [steepest.train(rows, "a", **QUICK)],
        "not from train": [steepest.find_components(rows).save(tmp_path / "pca")],
    }
    for message, more in others.items():
        with pytest.raises(SteepestError, match=message):
            steepest.compare(run, *more)
