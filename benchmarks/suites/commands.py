"""The table commands against scripts with pandas, scikit-learn and LightGBM (``peer_scripts``).

They are timed as whole processes, as functions in a warm process, and as saved models.
"""

import functools
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import log_loss

import steepest
from benchmarks import peer_scripts
from benchmarks.harness import OURS, Row, Timing, duration, race
from benchmarks.peer_scripts import TARGET

SIZES = (200, 10_000, 100_000)
PEER = "script"
# The same trees as LightGBM's defaults grow.
FIXED = {"n_estimators": 100, "learning_rate": 0.1, "max_leaf_nodes": 31, "max_depth": None}
ONE_MODEL = ["--model", "boosting", "--no-diagnose", *(f"--set={k}={v}" for k, v in FIXED.items())]
_folder = tempfile.TemporaryDirectory()


def customers(rows: int, seed: int = 0) -> pl.DataFrame:
    """15 columns of numbers, two with missing values; 5 of categories; and a yes or no."""
    rng = np.random.default_rng(seed)
    mixing, centres = np.random.default_rng(0).normal(size=(2, 5, 15))
    X = rng.normal(size=(rows, 5)) @ mixing / 2 + rng.normal(size=(rows, 15))
    X += centres[rng.integers(5, size=rows)]
    codes = rng.integers([2, 3, 5, 8, 12], size=(rows, 5))
    log_odds = X[:, 0] + np.sin(X[:, 1]) + X[:, 2] * X[:, 3] / 3 + codes[:, 3] % 3 - X[:, 4] / 2 - 1
    X[:, -2:][rng.random((rows, 2)) < 0.05] = np.nan
    columns = {f"amount_{index}": column.round(3) for index, column in enumerate(X.T)}
    levels = np.array([f"level {letter}" for letter in "abcdefghijkl"])
    columns |= {f"kind_{index}": levels[column] for index, column in enumerate(codes.T)}
    columns[TARGET] = np.where(rng.logistic(size=rows) < log_odds, "yes", "no")
    return pl.DataFrame(columns, nan_to_null=True)


def _path(name: str) -> str:
    return str(Path(_folder.name, name))


@functools.cache
def _file(rows: int) -> str:
    customers(rows).write_csv(path := _path(f"{rows}.csv"))
    return path


def _one_model(file: str):
    return steepest.train(file, TARGET, model="boosting", params=FIXED, diagnose=False)


@functools.cache
def _saved() -> tuple[str, str]:
    """Our model and the script's, with equal trees."""
    steepest.save(_one_model(_file(SIZES[1])).model, _path("model.steepest"))
    peer_scripts.main("train", _file(SIZES[1]), _folder.name)
    return _path("model.steepest"), _path("model.pickle")


def _cell(timings: dict[str, Timing]) -> str:
    ours, theirs = timings[OURS].seconds, timings[PEER].seconds
    return f"{duration(ours)}, {theirs / ours:.2f}x"


def _process(*arguments: str, environment: dict[str, str] | None = None) -> None:
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True, env=environment)


def command(job: str, *options: str) -> Iterator[Row]:
    row = {"Command": job}
    ours, theirs = ([path] for path in _saved()) if job in ("predict", "evaluate") else ([], [])
    out = {"evaluate": [], "predict": ["--force", "--out", _path("rows.csv")]}.get(
        job, ["--force", "--out", _path(job)]
    )
    for rows in SIZES:
        arguments = {
            OURS: ["-m", "steepest", job, *ours, _file(rows), *options, *out],
            PEER: [peer_scripts.__file__, job, _file(rows), _path("peer"), *theirs],
        }
        runs = {name: functools.partial(_process, *argv) for name, argv in arguments.items()}
        row[f"{rows:,} rows"] = _cell(race(runs, rounds=2))
    yield row


def function(job: str) -> Iterator[Row]:
    ours, theirs = steepest.load(_saved()[0]), pickle.loads(Path(_saved()[1]).read_bytes())
    ours_by_name = {
        "train": _one_model,
        "predict": lambda file: steepest.predict(ours, file),
        "evaluate": lambda file: steepest.evaluate(ours, file),
        "cluster": lambda file: steepest.find_clusters(file, 5, restarts=10, drop=TARGET).rows,
        "pca": lambda file: steepest.find_components(file, 3, drop=TARGET).rows,
        "detect": lambda file: steepest.find_anomalies(file, drop=TARGET).rows,
    }
    row, models = {"Function": job}, [theirs] * (job in ("predict", "evaluate"))
    for rows in SIZES:
        runs = {
            OURS: functools.partial(ours_by_name[job], _file(rows)),
            PEER: functools.partial(getattr(peer_scripts, job), _file(rows), *models),
        }
        timings = race(runs)
        row[f"{rows:,} rows"] = _cell(timings)
        if job == "train":
            new = customers(20_000, seed=1).to_pandas()
            fitted = (timings[OURS].result.model, timings[PEER].result[0])
            losses = (f"{log_loss(new[TARGET], model.predict_proba(new)):.3f}" for model in fitted)
            row[f"{rows:,} rows"] += f" (log loss {' against '.join(losses)})"
    yield row


def saved_model() -> Iterator[Row]:
    """The script's pipeline takes only pandas, so it turns a dict into that first."""
    import pandas as pd

    our_path, their_path = _saved()[0], Path(_saved()[1])
    ours, theirs = steepest.load(our_path), pickle.loads(their_path.read_bytes())
    row = customers(1, seed=1).drop(TARGET)
    frame, record = row.to_pandas(), row.row(0, named=True)
    operations = {
        "One row, pandas": (lambda: ours.predict(frame), lambda: theirs.predict(frame)),
        "One row, Polars": (lambda: ours.predict(row), lambda: theirs.predict(frame)),
        "One row, dict": (
            lambda: ours.predict(record),
            lambda: theirs.predict(pd.DataFrame([record])),
        ),
        "Save": (
            lambda: steepest.save(ours, our_path),
            lambda: their_path.write_bytes(pickle.dumps(theirs)),
        ),
        "Load": (lambda: steepest.load(our_path), lambda: pickle.loads(their_path.read_bytes())),
    }
    yield {
        name: _cell(race(dict(zip((OURS, PEER), runs, strict=True)), calls=20))
        for name, runs in operations.items()
    }


def start_up() -> Iterator[Row]:
    runs = {"python -c pass": ["-c", "pass"], "steepest --help": ["-m", "steepest", "--help"]}
    timings = race({name: functools.partial(_process, *argv) for name, argv in runs.items()}, 9)
    row = {name: duration(timing.seconds) for name, timing in timings.items()}
    bank = Path(__file__).resolve().parents[2] / "examples/bank-additional.csv.gz"
    argv = (
        "-m",
        "steepest",
        "train",
        str(bank),
        "--target=y",
        "--force",
        f"--out={_path('bank')}",
    )
    no_cache = os.environ | {"NUMBA_CACHE_DIR": _path("kernels")}
    training = race({OURS: functools.partial(_process, *argv, environment=no_cache)})[OURS]
    yield row | {"First train": duration(training.first), "Later": duration(training.seconds)}


_UNLABELLED = ("--drop", TARGET)
CASES = {
    "command-train": lambda: command("train", "--target", TARGET, *ONE_MODEL),
    "command-predict": lambda: command("predict"),
    "command-evaluate": lambda: command("evaluate"),
    "command-cluster": lambda: command("cluster", "--k=5", "--restarts=10", *_UNLABELLED),
    "command-pca": lambda: command("pca", "--components=3", *_UNLABELLED),
    "command-detect": lambda: command("detect", *_UNLABELLED),
    **{
        f"function-{job}": functools.partial(function, job)
        for job in ("train", "predict", "evaluate", "cluster", "pca", "detect")
    },
    "saved": saved_model,
    "start-up": start_up,
}
