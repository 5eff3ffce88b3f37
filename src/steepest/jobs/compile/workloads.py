"""Small made-up fits that compile what real ones need.

As a program, this is a worker: it reads a workload's name from each line of input, runs it, and
prints the name when it is done.
"""

import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

import steepest
from steepest.jobs.compile.warm_up import load_and_warm_up
from steepest.models.ngrams import Ngrams
from steepest.trees.binning import find_bins
from steepest.trees.ensemble import join_trees
from steepest.trees.grower import GrownTree
from steepest.trees.predictor import sum_trees


class Workload(NamedTuple):
    run: Callable[[], None]
    seconds: int  # Roughly, from an empty cache. It weighs the progress bar.
    commands: tuple[str, ...]  # Those that need it.
    by_default: bool = True  # Whether ``compile`` runs it when no command is named.


def _table(n_columns: int = 4) -> pl.DataFrame:
    """It has over 256 rows, so that a single tree needs its 16-bit bins."""
    return pl.DataFrame(np.random.default_rng(0).normal(size=(300, n_columns)))


def _amounts(table: pl.DataFrame) -> np.ndarray:
    return np.exp(table[:, 0].to_numpy() + np.random.default_rng(1).normal(size=table.height))


def _fit(*estimators: Any, n_columns: int = 4) -> None:
    """An array that a caller gives can be writable or not, and by rows or by columns."""
    table = _table(n_columns)
    amounts = _amounts(table)
    for estimator in estimators:
        is_classifier = hasattr(estimator, "predict_proba")
        for X in (table.to_numpy(order="c", writable=True), table.to_numpy(writable=True)):
            for y in (amounts > 1, np.digitize(amounts, [0.5, 2])) if is_classifier else (amounts,):
                estimator.fit(X, y)
            for method in ("predict", "transform"):
                for rows in (X, X[:1]) if hasattr(estimator, method) else ():
                    getattr(estimator, method)(rows)


def _train(family: str) -> None:
    """The search calls kernels that the plain estimators do not."""
    table = _table()
    amounts = _amounts(table)
    for y in (amounts, amounts > 1, np.array(["a", "b", "c"])[np.digitize(amounts, [0.5, 2])]):
        result = steepest.train(table.with_columns(y=y), "y", model=family, diagnose=False)
        load_and_warm_up(result.model)


def _search_without_grower(n_classes: int) -> None:
    """What a default ``train`` needs, but for growing trees. ``n_classes`` is 0 for numbers."""
    table = _table()
    amounts = _amounts(table)
    y = np.array(["a", "b", "c"])[np.digitize(amounts, [1, 2][: n_classes - 1])]
    for family in ("linear", "neural"):
        rows = table.with_columns(y=y if n_classes else amounts)
        steepest.train(rows, "y", model=family, diagnose=False, n_jobs=1)
    X = table.to_numpy(order="c")
    bins = find_bins(X, np.ones(len(X)), np.zeros(X.shape[1], bool), 2, 1, 1)
    links, counts = np.array([[0, 1], [0, 1], [0, 2]], np.int32), np.ones(3, np.int32)
    thresholds, no_levels = np.array([0, np.inf, np.inf]), np.zeros((0, 4), np.int64)
    stump = GrownTree(links, thresholds, np.zeros((3, 1)), counts, no_levels, 1, np.zeros(4))
    for batch in (X[:2], X):
        sum_trees(join_trees([stump], bins), batch, np.zeros(1), 1)


def _ensembles() -> None:
    trees = steepest.trees
    _fit(trees.GradientBoostingRegressor(), trees.GradientBoostingClassifier())
    _fit(trees.RandomForestRegressor(10), trees.RandomForestClassifier(10))
    trees.GradientBoostingRegressor(1).fit(np.eye(40), np.arange(40))  # One-hot, so in bundles.
    _train("boosting")


def _single_trees() -> None:
    _fit(steepest.trees.DecisionTreeRegressor(), steepest.trees.DecisionTreeClassifier())


def _linear_models() -> None:
    linear = steepest.linear
    _fit(linear.LinearRegression(), linear.Ridge(), linear.Lasso(0.01), linear.PoissonRegressor())
    _fit(linear.LogisticRegression(), linear.Ridge(), n_columns=400)
    _train("linear")
    words = np.random.default_rng(0).integers(10**6, size=(300, 10)).astype(str)
    y = np.arange(len(words)) % 2
    ngrams = Ngrams("text").fit_transform(pl.DataFrame({"text": [*map(" ".join, words)]}), y, None)
    for estimator in (linear.Ridge(), linear.LogisticRegression()):
        estimator.fit(ngrams, y).predict(ngrams)


def _networks() -> None:
    _fit(steepest.neural.MLPRegressor(max_iter=2), steepest.neural.MLPClassifier(max_iter=2))


def _clusters() -> None:
    for n_columns in (4, 20, 100):  # The width decides how rows are assigned to centres.
        _fit(steepest.cluster.KMeans(3), steepest.cluster.KMeans(40), n_columns=n_columns)
        load_and_warm_up(steepest.find_clusters(_table(n_columns), max_k=4).model)


def _components() -> None:
    for n_columns in (4, 100):
        _fit(steepest.decomposition.PCA(1), steepest.decomposition.PCA(), n_columns=n_columns)
        load_and_warm_up(steepest.find_components(_table(n_columns)).model)


def _detectors() -> None:
    for n_columns in (4, 100):
        _fit(steepest.anomaly.GaussianDetector(), n_columns=n_columns)
        load_and_warm_up(steepest.find_anomalies(_table(n_columns)).model)


def _recommenders() -> None:
    users, items, stars = np.random.default_rng(0).integers(1, [60, 60, 6], (1000, 3)).T
    for feedback, values in (("ratings", stars), ("binary", stars % 2), ("implicit", stars)):
        events = pl.DataFrame({"user": users, "item": items, "rating": values})
        model = steepest.train_recommender(events, feedback=feedback).model
        load_and_warm_up(model).similar_items(items[:1])
    wider = steepest.recommend.CollaborativeFilter("implicit", n_factors=128)  # For many items.
    load_and_warm_up(wider.fit(events))
    orders = pl.DataFrame({"user": users, "item": items % 10, "timestamp": np.arange(len(users))})
    load_and_warm_up(steepest.train_recommender(orders).model)  # It has repeats.


# Each has kernels of its own. The longest come first, so that the workers finish together; but
# one that builds on another's kernels comes late enough to find them on disk.
WORKLOADS = {
    "boosting and forests": Workload(_ensembles, 40, ("train", "predict")),
    "single trees": Workload(_single_trees, 28, ()),
    "k-means": Workload(_clusters, 17, ("cluster", "predict")),
    "linear models": Workload(_linear_models, 14, ("train", "predict")),
    "networks": Workload(_networks, 7, ("train", "predict")),
    "recommenders": Workload(_recommenders, 5, ("recommend",)),
    "detectors": Workload(_detectors, 2, ("detect", "predict")),
    "principal components": Workload(_components, 1, ("pca", "predict")),
    # For ``first_train``, by the number of classes. The workloads above cover these kernels.
    **{
        f"search {n}": Workload(partial(_search_without_grower, n), 24, (), by_default=False)
        for n in (0, 2, 3)
    },
}


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # Nothing converges on such data.
    for line in sys.stdin:
        WORKLOADS[line.strip()].run()
        print(line, end="", flush=True)
