"""Default ``train`` against its peers: RMSE or log loss on rows that none of them saw.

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
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_union

import steepest
from benchmarks.forecast_peers import peer_forecasts
from benchmarks.harness import OURS, THREADS, duration, extra_memory, race
from benchmarks.public_tables import (
    FORECASTS,
    SEEN_BY_TRAIN,
    SHARED,
    TABULAR,
    TEXT,
    UNSEEN_BY_TRAIN,
    UNSEEN_FORECASTS,
    Problem,
    all_flights,
)


def error(problem: Problem, found: np.ndarray, classes) -> float:
    truth = problem.score[problem.target].to_numpy()
    if problem.is_regression:
        return float(np.sqrt(np.mean((np.ravel(found) - truth) ** 2)))
    column = {str(label): position for position, label in enumerate(classes)}
    of_truth = found[np.arange(len(truth)), [column[str(label)] for label in truth]]
    return float(-np.log(np.maximum(of_truth, 1e-15)).mean())


def ours(problem: Problem, **options) -> tuple[float, float]:
    """All of ``train``: the search, the test score, the refit and the diagnosis."""
    task = "regression" if problem.is_regression else "classification"
    start = time.perf_counter()
    model = steepest.train(problem.learn, problem.target, task=task, **options).model
    seconds = time.perf_counter() - start
    if problem.is_regression:
        return error(problem, model.predict(problem.score), None), seconds
    return error(problem, model.predict_proba(problem.score), model.classes_), seconds


def warm_up() -> None:
    for problem in SHARED["penguins"](1), SHARED["red wine"](1), FORECASTS["beer"](1):
        ours(problem)
    reviews = TEXT["food reviews"](1)
    ours(replace(reviews, learn=reviews.learn[:300]))


def catboost(problem: Problem) -> tuple[float, float]:
    """One fit with its defaults, told which columns are categories and which are prose."""
    import catboost

    X, X_new = (part.drop(columns=problem.target) for part in (problem.learn, problem.score))
    dates = dict.fromkeys(X.select_dtypes("datetime"), "int64")
    X, X_new = X.astype(dates), X_new.astype(dates)
    words = list(X.select_dtypes(exclude=["number", "bool"]))
    X, X_new = (part.astype(dict.fromkeys(words, object)) for part in (X, X_new))
    X, X_new = (part.fillna(dict.fromkeys(words, "missing")) for part in (X, X_new))
    texts = [name for name in words if X[name].astype(str).str.count(" ").median() > 3]
    make = catboost.CatBoostRegressor if problem.is_regression else catboost.CatBoostClassifier
    columns = {"cat_features": [one for one in words if one not in texts], "text_features": texts}
    model = make(**columns, thread_count=THREADS, verbose=0, allow_writing_files=False)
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
    warm_up()
    results = {}
    for name, load in tables.items():
        problem = load(0)
        label = f"{name}, {len(problem.learn):,} x {problem.learn.shape[1] - 1}"
        results[label] = np.array([ours(problem), autogluon(problem, name), catboost(problem)])
        print(label, results[label].ravel(), file=sys.stderr)
    ranked = sorted(results.values(), key=lambda one: one[0, 0] / one[1, 0])
    results["Geometric mean"] = np.exp(np.log(ranked).mean(axis=0))
    results["Without our best table"] = np.exp(np.log(ranked[1:]).mean(axis=0))
    for label, (own, *peers) in results.items():
        cells = dict(zip((OURS, "AutoGluon", "CatBoost"), (own, *peers), strict=True))
        row = {name: "{:.4g} in {:.1f} s".format(*cell) for name, cell in cells.items()}
        ratios = "; ".join(f"{own[0] / peer[0]:.3f}" for peer in peers)
        yield {"Table": label, **row, "Our error over theirs": ratios}


def tuned_tfidf(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Words, characters or both, and C, chosen by three folds."""
    [column] = problem.learn.columns.drop(problem.target)
    common = {"min_df": 2, "sublinear_tf": True}
    words = TfidfVectorizer(ngram_range=(1, 2), **common)
    is_spaced = problem.learn[column].str.count(" ").median() > 3
    letters = TfidfVectorizer(
        analyzer="char_wb", ngram_range=(2, 5) if is_spaced else (1, 3), **common
    )
    searches = []
    for vectorizer in words, letters, make_union(words, letters):
        X = vectorizer.fit_transform(problem.learn[column])
        grid = {"C": [0.3, 1, 3, 10, 30, 100]}
        search = GridSearchCV(LogisticRegression(max_iter=500), grid, scoring="neg_log_loss", cv=3)
        search.fit(X, problem.learn[problem.target])
        searches.append((search, vectorizer.transform(problem.score[column])))
    search, X_new = max(searches, key=lambda pair: pair[0].best_score_)
    return search.predict_proba(X_new), search.classes_


def text():
    def our_chances(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
        model = steepest.train(problem.learn, problem.target).model
        return model.predict_proba(problem.score), model.classes_

    warm_up()
    for name, load in TEXT.items():
        problem, row = load(0), {"Table": name}
        for contender, run in ((OURS, our_chances), ("Tuned TF-IDF", tuned_tfidf)):
            start = time.perf_counter()
            chances, classes = run(problem)
            seconds, loss = time.perf_counter() - start, error(problem, chances, classes)
            accuracy = np.mean(classes[chances.argmax(axis=1)] == problem.score[problem.target])
            row[contender] = f"{loss:.3f} ({accuracy:.1%} right) in {seconds:.1f} s"
        yield row


def series(tables: dict):
    warm_up()
    ratios = []
    for name, load in tables.items():
        problem = load(0)
        own, seconds = ours(problem)
        naive, smoothed = (error(problem, found, None) for found in peer_forecasts(problem))
        ratios.append([own / naive, own / smoothed])
        yield _series_row(name, ratios[-1]) | {OURS: f"{own:.4g} in {seconds:.1f} s"}
    yield _series_row("Geometric mean", np.exp(np.log(ratios).mean(axis=0))) | {OURS: ""}


def _series_row(name: str, ratios) -> dict[str, str]:
    return {"Series": name, "Over naive": f"{ratios[0]:.2f}", "Over smoothing": f"{ratios[1]:.2f}"}


def flights():
    import lightgbm

    warm_up()
    problem, start = all_flights(0), time.perf_counter()
    words = problem.learn.select_dtypes(exclude="number")
    levels = {name: pd.CategoricalDtype(words[name].dropna().unique()) for name in words}
    X, X_new = (
        part.drop(columns=problem.target).astype(levels) for part in (problem.learn, problem.score)
    )
    peer = lightgbm.LGBMRegressor(n_estimators=600, num_leaves=127, n_jobs=THREADS, verbose=-1)
    found = peer.fit(X, problem.learn[problem.target]).predict(X_new)
    results = {"LightGBM": (error(problem, found, None), time.perf_counter() - start)}
    results[OURS] = ours(problem)
    yield {name: "{:.2f} in {:.1f} s".format(*result) for name, result in results.items()}


def budgets(name: str):
    warm_up()
    problem = SEEN_BY_TRAIN[name](0)
    yield {"Table": name} | {
        f"{budget or 'No budget'}": "{:.4g} in {:.1f} s".format(*ours(problem, budget=budget))
        for budget in (None, 10, 60, 300)
    }


def one_row():
    for name in ("california", "adult", "ames", "satellite", "house sales"):
        problem = SEEN_BY_TRAIN[name](0)
        model = steepest.train(problem.learn, problem.target, diagnose=False).model
        row = problem.score.drop(columns=problem.target).iloc[0].to_dict()
        timing = race({OURS: partial(model.predict, row)}, rounds=5, calls=200)[OURS]
        yield {"Table": name, "One row, from a dict": duration(timing.seconds)}


def _made_up(rows: int, columns: int) -> Problem:
    X = np.random.default_rng(0).normal(size=(rows + 2000, columns))
    y = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 3:8].sum(axis=1) / 2 + X[:, -1] / 2
    frame = pd.DataFrame(X[:, :-1]).add_prefix("x").assign(y=y)
    return Problem(frame[:rows], frame[rows:], "y", True)


def _ready_to_train(rows: int, columns: int):
    ours(_made_up(100, 21))
    return partial(steepest.train, _made_up(rows, columns + 1).learn, "y")


SIZES = [(200, 20), (2000, 20), (20_000, 20), (200_000, 20), (200, 200), (200, 2000)]


def sizes():
    warm_up()
    for rows, columns in SIZES:
        problem = _made_up(rows, columns + 1)
        peer = "{:.3f} in {:.1f} s".format(*catboost(problem)) if columns <= 200 else "not run"
        own = "{:.3f} in {:.1f} s".format(*ours(problem))
        yield {"Table": f"{rows:,} x {columns:,}", OURS: own, "CatBoost": peer}


def memory():
    for rows, columns in SIZES[2:4]:
        extra = extra_memory(_ready_to_train, rows, columns)
        yield {"Table": f"{rows:,} x {columns:,}", "Extra memory": f"{extra:.0f} MB"}


def labels():
    warm_up()
    result = steepest.train(TABULAR / "yeast_multilabel.csv.gz", "Class*")
    loss = result.scores["log_loss"].value
    yield {"Table": "yeast, 14 labels", OURS: f"{loss:.4f} in {result.seconds:.1f} s"}


CASES = {
    "seen": partial(compare, SEEN_BY_TRAIN),
    "unseen": partial(compare, UNSEEN_BY_TRAIN),
    "text": text,
    "series-seen": partial(series, FORECASTS),
    "series-unseen": partial(series, UNSEEN_FORECASTS),
    "flights": flights,
    **{f"budgets-{name}": partial(budgets, name) for name in ("concrete", "california", "letters")},
    "one-row": one_row,
    "sizes": sizes,
    "memory": memory,
    "labels": labels,
}
