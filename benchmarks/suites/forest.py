"""Forests of 50 fully grown trees, and single trees, against scikit-learn and its Intel extension.

Quality is the share of held-out rows that are wrong, or RMSE.
"""

import importlib
from functools import partial

from benchmarks import tree_data
from benchmarks.harness import OURS, THREADS, extra_memory, race, ratio_row
from benchmarks.shapes import Subject, error_rate, rmse, shape_cases
from benchmarks.tree_data import Arrays, synthetic

NAMES = (OURS, "intelex", "scikit-learn")


def estimator(name: str, kind: str):
    """The named library's ``kind``, such as "RandomForestRegressor"."""
    is_forest = kind.startswith("RandomForest")
    theirs = f"sklearn{'ex' * (name == 'intelex')}.{'ensemble' if is_forest else 'tree'}"
    make = getattr(importlib.import_module("steepest.trees" if name == OURS else theirs), kind)
    return make(50, n_jobs=THREADS, random_state=0) if is_forest else make(random_state=0)


def fitter(name: str, data: Arrays, family: str = "RandomForest"):
    kind = family + ("Regressor" if data.is_regression else "Classifier")
    return lambda: estimator(name, kind).fit(data.X, data.y)


def subject(name: str, kind: str):
    is_forest = kind.startswith("RandomForest")
    makers = {library: partial(estimator, library, kind) for library in NAMES}
    if not is_forest:
        del makers["intelex"]
    target, quality = ("numbers", rmse) if kind.endswith("Regressor") else ("classes", error_rate)
    slow = ("scikit-learn",) if is_forest else ()
    return Subject(name, makers, target, "predict", quality, (8000, 24), (300, 1000), slow)


def error(data: Arrays, model) -> float:
    return data.error(model) if data.is_regression else 1 - model.score(data.X_test, data.y_test)


def forest(work: str, load, rounds: int):
    data = load()
    fits = race({name: fitter(name, data) for name in NAMES}, rounds)
    rows = [ratio_row(f"Forest, {work}", fits, partial(error, data))]
    for label, X, calls in (
        (f"{len(data.X_test):,} rows", data.X_test, 1),
        ("one row", data.X_test[:1], 20),
    ):
        predictors = {name: partial(fits[name].result.predict, X) for name in NAMES}
        rows.append(ratio_row(f"… predict {label}", race(predictors, 3, calls)))
    return rows


def single_tree(work: str, load, rounds: int):
    data = load()
    fits = {name: fitter(name, data, "DecisionTree") for name in (OURS, "scikit-learn")}
    return [ratio_row(f"Single tree, {work}", race(fits, rounds), partial(error, data))]


def prepare_fit(name: str):
    fitter(name, synthetic(1000, 50))()
    return fitter(name, synthetic(100_000, 50))


def memory():
    sizes = {name: f"{extra_memory(prepare_fit, name):.0f}" for name in NAMES[:2]}
    return [{"Extra memory of a fit, MB": "Forest, 100k x 50"} | sizes]


CASES = {
    "large": partial(forest, "100k x 50", partial(synthetic, 100_000, 50), 1),
    "small": partial(forest, "5k x 20", partial(synthetic, 5000, 20), 3),
    "numbers": partial(forest, "5k x 20, numbers", partial(synthetic, 5000, 20, True), 2),
    "shuttle": partial(forest, "shuttle, 7 classes", tree_data.shuttle, 3),
    "tree-large": partial(single_tree, "100k x 50", partial(synthetic, 100_000, 50), 1),
    "tree-small": partial(single_tree, "5k x 20, numbers", partial(synthetic, 5000, 20, True), 3),
    "memory": memory,
    **shape_cases(subject("forest-classes", "RandomForestClassifier")),
    **shape_cases(subject("forest-numbers", "RandomForestRegressor")),
    **shape_cases(subject("tree-classes", "DecisionTreeClassifier")),
    **shape_cases(subject("tree-numbers", "DecisionTreeRegressor")),
}
