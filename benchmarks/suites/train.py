"""Default ``train`` against AutoGluon and CatBoost: RMSE or log loss on rows that none of them saw.

Set AUTOGLUON_PYTHON to the Python of an environment with ``autogluon.tabular`` and its learners.
AutoGluon takes a minute a table; AUTOGLUON_RESULTS names a folder that keeps its results.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import steepest
from benchmarks.harness import OURS, THREADS, duration, extra_memory
from benchmarks.public_tables import PACKAGED, SERIES, SHARED, TABULAR, UNSEEN, Problem, r_tables


def error(problem: Problem, found: np.ndarray, classes) -> float:
    truth = problem.score[problem.target].to_numpy()
    if problem.is_regression:
        return float(np.sqrt(np.mean((np.ravel(found) - truth) ** 2)))
    column = {str(label): position for position, label in enumerate(classes)}
    of_truth = found[np.arange(len(truth)), [column[str(label)] for label in truth]]
    return float(-np.log(np.maximum(of_truth, 1e-15)).mean())


def ours(problem: Problem, diagnose: bool = False) -> tuple[float, float]:
    task = "regression" if problem.is_regression else "classification"
    start = time.perf_counter()
    model = steepest.train(problem.learn, target=problem.target, task=task, diagnose=diagnose).model
    seconds = time.perf_counter() - start
    if problem.is_regression:
        return error(problem, model.predict(problem.score), None), seconds
    return error(problem, model.predict_proba(problem.score), model.classes_), seconds


def catboost(problem: Problem) -> tuple[float, float]:
    import catboost

    X, X_new = (part.drop(columns=problem.target) for part in (problem.learn, problem.score))
    dates = dict.fromkeys(X.select_dtypes("datetime"), "int64")
    X, X_new = X.astype(dates), X_new.astype(dates)
    words = list(X.select_dtypes(exclude=["number", "bool"]))
    X, X_new = (part.fillna(dict.fromkeys(words, "missing")) for part in (X, X_new))
    make = catboost.CatBoostRegressor if problem.is_regression else catboost.CatBoostClassifier
    model = make(cat_features=words, thread_count=THREADS, verbose=0, allow_writing_files=False)
    start = time.perf_counter()
    model.fit(X, problem.learn[problem.target])
    seconds = time.perf_counter() - start
    found = model.predict(X_new) if problem.is_regression else model.predict_proba(X_new)
    return error(problem, found, model.classes_), seconds


def autogluon(problem: Problem, name: str) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(os.environ.get("AUTOGLUON_RESULTS", scratch)) / name
        if not (folder / "summary.json").exists():
            if "AUTOGLUON_PYTHON" not in os.environ:
                return np.nan, np.nan
            folder.mkdir(parents=True, exist_ok=True)
            problem.learn.to_parquet(folder / "learn.parquet")
            problem.score.to_parquet(folder / "score.parquet")
            script = Path(__file__).parents[1] / "autogluon_peer.py"
            task = "regression" if problem.is_regression else "classes"
            arguments = [script, folder, problem.target, task, str(THREADS)]
            subprocess.run([os.environ["AUTOGLUON_PYTHON"], *arguments], check=True)
            shutil.rmtree(folder / "models")
        found = pd.read_parquet(folder / "predictions.parquet")
        seconds = json.loads((folder / "summary.json").read_text())["seconds"]
    return error(problem, found.to_numpy(), found.columns), seconds


def compare(tables: dict):
    for warm_up in ("penguins", "red wine"):
        ours(SHARED[warm_up](1))
    names, rows, results = (OURS, "AutoGluon", "CatBoost"), [], []
    for name, load in tables.items():
        problem = load(0)
        results.append([ours(problem), autogluon(problem, name), catboost(problem)])
        print(name, results[-1], file=sys.stderr)
        rows.append({"Table": f"{name}, {len(problem.learn):,} x {problem.learn.shape[1] - 1}"})
    results.append(np.exp(np.log(results).mean(axis=0)))
    rows.append({"Table": "geometric mean"})
    for row, result in zip(rows, results, strict=True):
        for name, (loss, seconds) in zip(names, result, strict=True):
            row[name] = f"{loss:.4g} in {seconds:.1f} s" if loss > 0 else "not run"
        for name, (loss, _) in zip(names[1:], result[1:], strict=True):
            row[f"Error over {name}'s"] = f"{result[0][0] / loss - 1:+.1%}" if loss > 0 else ""
    return rows


def intervals():
    """The share of a series' last third that lies inside ``interval=0.9``."""
    air = SHARED["air quality"](0)
    series = [("air quality", pd.concat([air.learn, air.score]), air.target, ["when"])]
    for name, frame, target, clock in [*series, *r_tables(SERIES)]:
        when = frame[clock[0]] if clock else pd.Series(frame.index)
        late = (when.rank(pct=True) > 2 / 3).to_numpy()
        model = steepest.train(
            frame[~late], target, time=next(iter(clock), None), diagnose=False
        ).model
        found = steepest.predict(model, frame[late], interval=0.9)
        low, high = (found[f"predicted_{target}_{end}"].to_numpy() for end in ("low", "high"))
        yield {"Series": name, "Covered": f"{frame[late][target].between(low, high).mean():.2f}"}


def _made_up(rows: int, columns: int) -> Problem:
    X = np.random.default_rng(0).normal(size=(rows + 2000, columns))
    y = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 3:8].sum(axis=1) / 2 + X[:, -1] / 2
    frame = pd.DataFrame(X[:, :-1]).add_prefix("x").assign(y=y)
    return Problem(frame[:rows], frame[rows:], "y", True)


def _ready_to_train(rows: int, columns: int):
    ours(_made_up(100, 21), diagnose=True)
    return partial(steepest.train, _made_up(rows, columns + 1).learn, "y")


SIZES = [(200, 20), (2000, 20), (20_000, 20), (200_000, 20), (200, 200), (200, 2000)]


def sizes():
    ours(_made_up(100, 21), diagnose=True)
    for rows, columns in SIZES:
        problem = _made_up(rows, columns + 1)
        (loss, seconds), (_, with_diagnosis) = ours(problem), ours(problem, diagnose=True)
        peer = "{:.3f} in {:.1f} s".format(*catboost(problem)) if columns <= 200 else "not run"
        yield {
            "Table": f"{rows:,} x {columns:,}",
            OURS: f"{loss:.3f} in {seconds:.1f} s",
            "With diagnosis": duration(with_diagnosis),
            "CatBoost": peer,
        }


def memory():
    for rows, columns in SIZES[2:4]:
        extra = extra_memory(_ready_to_train, rows, columns)
        yield {"Table": f"{rows:,} x {columns:,}", "Extra memory": f"{extra:.0f} MB"}


def labels():
    ours(SHARED["penguins"](1), diagnose=True)
    result = steepest.train(TABULAR / "yeast_multilabel.csv.gz", "Class*")
    loss = result.scores["log_loss"].value
    yield {"Table": "yeast, 14 labels", OURS: f"{loss:.4f} in {result.seconds:.1f} s"}


CASES = {
    "shared": partial(compare, SHARED),
    "packaged": partial(compare, PACKAGED),
    "unseen": partial(compare, UNSEEN),
    "intervals": intervals,
    "sizes": sizes,
    "memory": memory,
    "labels": labels,
}
