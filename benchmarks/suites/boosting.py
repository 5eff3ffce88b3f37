"""Boosting against XGBoost, LightGBM and scikit-learn: 100 trees of depth 6, 255 bins.

All four take a step of 0.1, an L2 penalty of 1, and no least size of a leaf beyond a curvature of
0.001, which are the settings that they all have. Quality is RMSE or log loss on held-out rows.
"""

import multiprocessing
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

from benchmarks import lleaves_peer, tree_data
from benchmarks.harness import OURS, THREADS, extra_memory, race, ratio_row
from benchmarks.shapes import Subject, log_loss, rmse, shape_cases
from benchmarks.tree_data import Arrays, synthetic

NAMES = (OURS, "XGBoost", "LightGBM", "scikit-learn")


def estimator(name: str, kind: str, categorical: Sequence[int] = ()):
    """The named library's "Classifier" or "Regressor"."""
    same = {"learning_rate": 0.1, "max_depth": 6}
    own = {"l2_regularization": 1.0, "min_samples_leaf": 1, "early_stopping": False, **same}
    own["categorical_features"] = list(categorical) or None
    theirs = {"n_estimators": 100, "reg_lambda": 1, "min_child_weight": 1e-3, "n_jobs": THREADS}
    if name == OURS:
        from steepest import trees

        return getattr(trees, f"GradientBoosting{kind}")(100, **own)
    if name == "scikit-learn":
        from sklearn import ensemble

        return getattr(ensemble, f"HistGradientBoosting{kind}")(max_leaf_nodes=None, **own)
    if name == "XGBoost":
        import xgboost

        return getattr(xgboost, f"XGB{kind}")(max_bin=255, **same, **theirs)
    import lightgbm

    extra = {"num_leaves": 64, "min_child_samples": 1, "verbose": -1}
    return getattr(lightgbm, f"LGBM{kind}")(**same, **theirs, **extra)


def fitter(name: str, data: Arrays):
    """A function that fits the named library's model."""
    categorical = data.categorical

    def fit():
        model = estimator(name, "Regressor" if data.is_regression else "Classifier", categorical)
        if categorical and name == "XGBoost":
            types = ["c" if i in categorical else "q" for i in range(data.X.shape[1])]
            model.set_params(feature_types=types, enable_categorical=True)
        if categorical and name == "LightGBM":
            return model.fit(data.X, data.y, categorical_feature=categorical)
        return model.fit(data.X, data.y)

    return fit


def subject(name: str, kind: str, *task):
    makers = {library: partial(estimator, library, kind) for library in NAMES}
    return Subject(name, makers, *task, wide=(500, 1000))


def fit_and_predict(work: str, load, rounds: int):
    data = load()
    fits = race({name: fitter(name, data) for name in NAMES}, rounds)
    method = "predict" if data.is_regression else "predict_proba"
    rows = [ratio_row(f"Fit, {work}", fits, data.error)]
    for label, X, calls in (
        (f"{len(data.X_test):,} rows", data.X_test, 1),
        ("one row", data.X_test[:1], 200),
    ):
        predictors = {name: partial(getattr(fits[name].result, method), X) for name in NAMES}
        rows.append(ratio_row(f"… predict {label}", race(predictors, 3, calls)))
    return rows


def real_fit(name: str, data: Arrays, threads: int):
    """150 trees of depth 7. LightGBM and steepest keep 10 rows in a leaf; XGBoost cannot."""
    model = estimator(name, "Regressor" if data.is_regression else "Classifier")
    own = {
        OURS: {"min_samples_leaf": 10},
        "LightGBM": {"min_child_samples": 10, "num_leaves": 128},
        "XGBoost": {"min_child_weight": 10 if data.is_regression else 1},
    }
    model.set_params(n_estimators=150, max_depth=7, n_jobs=threads, **own[name])
    return partial(model.fit, data.X, data.y)


def real_table(work: str, load):
    data = load()
    fits = race(
        {
            name + " alone" * (threads == 1): real_fit(name, data, threads)
            for name in NAMES[:3]
            for threads in (THREADS, 1)
        },
        5,
    )
    gains = {name: fits[f"{name} alone"].seconds / fits[name].seconds for name in NAMES[:3]}
    work = f"{work}, {data.X.shape[0]:,} x {data.X.shape[1]:,}"
    row = ratio_row(work, {name: fits[name] for name in gains}, data.error)
    yield row | {"Gain from threads": "; ".join(f"{name} {x:.2f}" for name, x in gains.items())}


def leaf_wise(work: str, load):
    """The trees that ``train`` grows: 24 leaves at any depth, on a third of the columns at each
    split. It gives a thread to each candidate, so both run on one.
    """
    data = load()
    kind = "Regressor" if data.is_regression else "Classifier"
    same = {"n_estimators": 300, "learning_rate": 0.05, "n_jobs": 1}
    own = {
        OURS: {"max_depth": None, "max_leaf_nodes": 24, "max_features": 0.35},
        "LightGBM": {"max_depth": -1, "num_leaves": 24, "feature_fraction_bynode": 0.35},
    }
    models = {name: estimator(name, kind).set_params(**same, **own[name]) for name in own}
    fits = race({name: partial(model.fit, data.X, data.y) for name, model in models.items()})
    yield ratio_row(f"Leaf-wise, {work}", fits, data.error)


def sparse_text():
    """One round, as the peers take long."""
    data = tree_data.reviews()
    fits = race({name: real_fit(name, data, THREADS) for name in NAMES[:3]}, 1)
    yield ratio_row(f"TF-IDF, {data.X.shape[0]:,} x {data.X.shape[1]:,}", fits, data.error)
    predictors = {name: partial(fits[name].result.predict_proba, data.X) for name in fits}
    yield ratio_row("… predict", race(predictors))


def against_lleaves(work: str, load):
    """To predict 100,000 rows. lleaves compiles LightGBM's trees, which is not timed."""
    data = load()
    X = np.resize(data.X_test, (100_000, data.X.shape[1])).astype(np.float64)
    ours, theirs = (real_fit(name, data, THREADS)() for name in (OURS, "LightGBM"))
    predict = ours.predict if data.is_regression else ours.predict_proba
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as peer:
        peer.submit(lleaves_peer.prepare, theirs.booster_.model_to_string(), X, THREADS).result()
        contenders = {
            OURS: partial(predict, X),
            "lleaves": lambda: peer.submit(lleaves_peer.predict).result(),
        }
        yield ratio_row(f"Predict, {work}", race(contenders, 5))


def prepare_fit(name: str, rows: int, features: int):
    fitter(name, synthetic(1000, features))()
    return fitter(name, synthetic(rows, features))


def memory():
    return [
        {"Extra memory of a fit, MB": f"{rows:,} x {features}"}
        | {name: f"{extra_memory(prepare_fit, name, rows, features):.0f}" for name in NAMES[:3]}
        for rows, features in ((400_000, 50), (1_000_000, 5))
    ]


CASES = {
    "tall": partial(fit_and_predict, "400k x 50", partial(synthetic, 400_000, 50), 1),
    "flights": partial(fit_and_predict, "flights, 262k x 11", tree_data.flights, 3),
    "wide": partial(fit_and_predict, "20k x 500", partial(synthetic, 20_000, 500), 1),
    "shuttle": partial(fit_and_predict, "shuttle, 46k x 9, 7 classes", tree_data.shuttle, 3),
    "small": partial(fit_and_predict, "2,000 x 20", partial(synthetic, 2000, 20), 5),
    "tiny": partial(fit_and_predict, "200 x 10, numbers", partial(synthetic, 200, 10, True), 5),
    "memory": memory,
    **{f"real-{name}": partial(real_table, name, one) for name, one in tree_data.ONE_HOT.items()},
    **{
        f"unseen-{name}": partial(real_table, name, one)
        for name, one in tree_data.UNSEEN_ONE_HOT.items()
    },
    **{f"leaves-{n}": partial(leaf_wise, n, one) for n, one in tree_data.UNSEEN_ONE_HOT.items()},
    **{f"lleaves-{n}": partial(against_lleaves, n, one) for n, one in tree_data.ONE_HOT.items()},
    "fingerprints": partial(real_table, "fingerprints", tree_data.fingerprints),
    "sparse": sparse_text,
    **shape_cases(subject("boosting-classes", "Classifier", "classes", "predict_proba", log_loss)),
    **shape_cases(subject("boosting-numbers", "Regressor", "numbers", "predict", rmse)),
}
