"""Logistic regression and least squares against scikit-learn, scikit-learn-intelex and glum.

Peers run at their defaults, with room to converge. The figure in brackets is how far a fit's
penalised cost lies above the lowest that any contender reached, as a share of it.
"""

import functools
import importlib
import warnings

import numpy as np
from scipy import sparse, special
from sklearn import linear_model

from benchmarks.harness import DATA, OURS, duration, extra_memory, race, ratio_row
from benchmarks.shapes import Subject, log_loss, rmse, shape_cases
from benchmarks.suites.cluster import documents
from steepest.linear import LinearRegression, LogisticRegression, logistic_path, ridge_path

ROUNDS = 2


def features(rows, columns, correlated, rng):
    """Independent columns, the peers' easiest case, or ones that share five factors."""
    X = rng.standard_normal((rows, columns))
    if correlated:
        X += rng.standard_normal((rows, 5)) @ rng.standard_normal((5, columns))
    return X


def labels(X, classes, rng):
    scores = X @ rng.standard_normal((X.shape[1], classes))
    scores -= scores.mean(axis=0)
    return (1.5 * scores / scores.std() + rng.gumbel(size=scores.shape)).argmax(axis=1)


def dense_table(rows, columns, classes, correlated):
    rng = np.random.default_rng(0)
    X = features(rows, columns, correlated, rng)
    return X, labels(X, classes, rng)


def one_hot_table(rows, columns, levels):
    """Categories whose levels grow rarer as 1/rank."""
    rng = np.random.default_rng(0)
    shares = 1 / np.arange(1, levels + 1)
    codes = rng.choice(levels, (rows, columns), p=shares / shares.sum())
    cells = (codes + levels * np.arange(columns)).ravel().astype(np.int32)
    starts = np.arange(0, cells.size + 1, columns, dtype=np.int32)
    X = sparse.csr_matrix((np.ones(cells.size), cells, starts), (rows, columns * levels))
    return X, labels(X, 2, rng)


def adult():
    import pandas as pd

    frame = pd.read_csv(DATA / "tabular/adult.data.gz", header=None)
    y = (frame.pop(14) == " >50K").to_numpy(int)
    X = np.ascontiguousarray(pd.get_dummies(frame).to_numpy(float))
    return (X - X.mean(axis=0)) / X.std(axis=0), y


def logistic_cost(model, X, y):
    coef = np.atleast_2d(model.coef_)
    scores = X @ coef.T + model.intercept_
    if len(coef) == 1:
        scores = np.hstack([np.zeros_like(scores), scores])
    return 0.5 * (coef**2).sum() - special.log_softmax(scores, axis=1)[np.arange(len(y)), y].sum()


def logistic(work, make, calls=1, newton=True):
    from glum import GeneralizedLinearRegressor
    from sklearnex.linear_model import LogisticRegression as Intelex

    X, y = make()
    models = {
        OURS: LogisticRegression(),
        "scikit-learn": linear_model.LogisticRegression(max_iter=2000),
        "intelex": Intelex(max_iter=2000),
    }
    if newton:
        models["newton-cholesky"] = linear_model.LogisticRegression(solver="newton-cholesky")
    if newton and y.max() == 1:
        models["glum"] = GeneralizedLinearRegressor(family="binomial", alpha=1 / len(y), l1_ratio=0)
    with warnings.catch_warnings(action="ignore"):
        fits = {name: functools.partial(model.fit, X, y) for name, model in models.items()}
        timings = race(fits, ROUNDS, calls)
    costs = {id(model): logistic_cost(model, X, y) for model in models.values()}
    return [_cost_row(work, timings, costs)]


def regression_table(rows, columns, order="C", dtype=np.float64):
    rng = np.random.default_rng(0)
    X = np.asarray(features(rows, columns, True, rng), dtype, order=order)
    return X, X @ rng.standard_normal(columns) + rng.standard_normal(rows)


def least_squares(work, *table, calls=1):
    from sklearnex.linear_model import LinearRegression as Intelex

    X, y = regression_table(*table)
    models = {
        OURS: LinearRegression(),
        "scikit-learn": linear_model.LinearRegression(),
        "scikit-learn Ridge": linear_model.Ridge(1e-9),
        "intelex": Intelex(),
    }
    fits = {name: functools.partial(model.fit, X, y) for name, model in models.items()}
    timings = race(fits | {"product": lambda: X.T @ X}, ROUNDS, calls)
    product = timings.pop("product").seconds
    row = ratio_row(work, timings, lambda model: np.sqrt(np.mean((model.predict(X) - y) ** 2)))
    return [row | {"Our time / X.T @ X": f"{timings[OURS].seconds / product:.2f}"}]


def sparse_squares(work, make, alpha):
    X, y = make()
    peer = linear_model.Ridge(alpha) if alpha else linear_model.LinearRegression()
    models = {OURS: LinearRegression(alpha), "scikit-learn": peer}
    timings = race({name: functools.partial(model.fit, X, y) for name, model in models.items()})
    costs = {
        id(model): ((model.predict(X) - y) ** 2).sum() + alpha * model.coef_ @ model.coef_
        for model in models.values()
    }
    return [_cost_row(work, timings, costs)]


def _cost_row(work, timings, costs):
    lowest = min(costs.values())
    return ratio_row(work, timings, lambda model: float(f"{costs[id(model)] / lowest - 1:.0e}"))


def prepared_fit(order):
    X, y = regression_table(500_000, 50, order)
    LinearRegression().fit(X[:1000], y[:1000])
    return lambda: LinearRegression().fit(X, y)


def memory():
    return [
        {"Least squares, X of 200 MB": f"{order} order", "Extra MB": f"{used:.1f}"}
        for order in "CF"
        for used in [extra_memory(prepared_fit, order)]
    ]


def paths():
    alphas = np.geomspace(1e3, 1e-2, 20)
    rows = []
    for work, path, (X, y) in (
        ("Linear, 500k x 50", ridge_path, regression_table(500_000, 50)),
        ("Logistic, 500k x 50", logistic_path, dense_table(500_000, 50, 2, True)),
        ("Logistic, 5k x 20", logistic_path, dense_table(5000, 20, 2, True)),
        ("Logistic, 20k x 50, 10 classes", logistic_path, dense_table(20_000, 50, 10, True)),
    ):
        runs = {"one": [1.0], "all": alphas}
        timings = race({name: functools.partial(path, X, y, runs[name]) for name in runs}, ROUNDS)
        one, every = timings["one"].seconds, timings["all"].seconds
        cells = {"One fit": duration(one), "20 λ": duration(every), "Ratio": f"{every / one:.1f}"}
        rows.append({"Path": work} | cells)
    return rows


def _peer(library, kind, **options):
    return lambda: getattr(importlib.import_module(f"{library}.linear_model"), kind)(**options)


def _shapes(name, target, method, quality, ours, tall, wide):
    """``tall`` and ``wide`` are the peers, each with its best solver for such a table."""
    tall, wide = (
        shape_cases(Subject(name, {OURS: ours, **peers}, target, method, quality))
        for peers in (tall, wide)
    )
    return tall | {case: run for case, run in wide.items() if case.endswith("wide")}


def _squares_shapes(name, alpha):
    # Ridge with a faint penalty is many times faster than scikit-learn's LinearRegression.
    wide = {"scikit-learn": _peer("sklearn", "Ridge", alpha=alpha or 1e-9)}
    intelex = _peer("sklearnex", "Ridge" if alpha else "LinearRegression")
    ours = functools.partial(LinearRegression, alpha)
    return _shapes(name, "numbers", "predict", rmse, ours, wide | {"intelex": intelex}, wide)


def _logistic_shapes():
    theirs = functools.partial(_peer, kind="LogisticRegression", max_iter=2000)
    wide = {"scikit-learn": theirs("sklearn"), "intelex": theirs("sklearnex")}
    tall = wide | {"scikit-learn": theirs("sklearn", solver="newton-cholesky")}
    return _shapes("logistic", "classes", "predict_proba", log_loss, LogisticRegression, tall, wide)


def _logistic_case(work, make, *shape, **options):
    return functools.partial(logistic, work, functools.partial(make, *shape), **options)


CASES = {
    "logistic-large-independent": _logistic_case(
        "500k x 50, independent", dense_table, 500_000, 50, 2, False
    ),
    "logistic-large-correlated": _logistic_case(
        "500k x 50, correlated", dense_table, 500_000, 50, 2, True
    ),
    "logistic-small-independent": _logistic_case(
        "5k x 20, independent", dense_table, 5000, 20, 2, False, calls=5
    ),
    "logistic-small-correlated": _logistic_case(
        "5k x 20, correlated", dense_table, 5000, 20, 2, True, calls=5
    ),
    "logistic-classes-independent": _logistic_case(
        "100k x 50, 10 classes, independent", dense_table, 100_000, 50, 10, False, newton=False
    ),
    "logistic-classes-correlated": _logistic_case(
        "40k x 50, 10 classes, correlated", dense_table, 40_000, 50, 10, True, newton=False
    ),
    "logistic-sparse-narrow": _logistic_case(
        "200k x 300, sparse one-hot", one_hot_table, 200_000, 10, 30
    ),
    "logistic-sparse-wide": _logistic_case(
        "200k x 10,000, sparse one-hot", one_hot_table, 200_000, 20, 500, newton=False
    ),
    "logistic-wide": _logistic_case(
        "500 x 20,000, independent", dense_table, 500, 20_000, 2, False, newton=False
    ),
    "logistic-square": _logistic_case(
        "200 x 300, independent", dense_table, 200, 300, 2, False, newton=False, calls=5
    ),
    "logistic-adult": _logistic_case("Adult, 32,561 x 108, z-scored", adult),
    "squares-large": functools.partial(least_squares, "500k x 50", 500_000, 50),
    "squares-float32": functools.partial(
        least_squares, "500k x 50, float32", 500_000, 50, "C", np.float32
    ),
    "squares-small": functools.partial(least_squares, "5k x 20", 5000, 20, calls=20),
    **{
        f"squares-sparse-{levels}": functools.partial(
            sparse_squares,
            f"100k x {10 * levels:,}, sparse one-hot",
            functools.partial(one_hot_table, 100_000, 10, levels),
            0.0,
        )
        for levels in (30, 500)
    },
    "squares-text": functools.partial(sparse_squares, "Ridge, TF-IDF 20k x 40k", documents, 1.0),
    "memory": memory,
    "paths": paths,
    **_squares_shapes("squares", 0.0),
    **_squares_shapes("ridge", 1.0),
    **_logistic_shapes(),
}
