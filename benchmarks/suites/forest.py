"""Forests of 50 fully grown trees, and single trees, against scikit-learn and its Intel extension.

Quality is the share of held-out rows that are wrong, or RMSE.
"""

from functools import partial

from benchmarks import tree_data
from benchmarks.harness import OURS, THREADS, extra_memory, race, ratio_row
from benchmarks.tree_data import Arrays, synthetic

NAMES = (OURS, "intelex", "scikit-learn")


def fitter(name: str, data: Arrays):
    if name == OURS:
        from steepest import trees as library
    elif name == "intelex":
        from sklearnex import ensemble as library
    else:
        from sklearn import ensemble as library
    make = getattr(library, "RandomForest" + ("Regressor" if data.is_regression else "Classifier"))
    return lambda: make(50, n_jobs=THREADS, random_state=0).fit(data.X, data.y)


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
    from sklearn import tree

    from steepest import trees

    data = load()
    name = "DecisionTree" + ("Regressor" if data.is_regression else "Classifier")
    fits = {
        label: partial(getattr(library, name)(random_state=0).fit, data.X, data.y)
        for label, library in ((OURS, trees), ("scikit-learn", tree))
    }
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
}
