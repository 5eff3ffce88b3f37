"""PCA beside scikit-learn and its Intel extension, and the product that an exact answer needs."""

import importlib
from functools import partial

import numpy as np

from benchmarks.harness import OURS, duration, race, ratio_row
from benchmarks.shapes import Subject, shape_cases
from benchmarks.suites.cluster import documents, fashion

LIBRARIES = {OURS: "steepest", "scikit-learn": "sklearn", "intelex": "sklearnex"}


def correlated(rows: int, features: int, signal: float = 1.0) -> np.ndarray:
    """Noise, and 50 directions whose variances fall as 1/rank."""
    rng = np.random.default_rng(0)
    strengths = signal / np.sqrt(np.arange(1, 51, dtype=np.float32))
    X = rng.standard_normal((rows, features), np.float32)
    X += (rng.standard_normal((rows, 50), np.float32) * strengths) @ rng.standard_normal(
        (50, features), np.float32
    )
    return X + 1


def estimator(library: str, components: float | None):
    return importlib.import_module(f"{LIBRARIES[library]}.decomposition").PCA(components)


def unexplained(model, X, _) -> float:
    X = np.asarray(X)
    return float(np.mean((X - model.inverse_transform(model.transform(X))) ** 2))


def subject(name: str, components: float) -> Subject:
    makers = {library: partial(estimator, library, components) for library in LIBRARIES}
    return Subject(name, makers, None, "transform", unexplained)


def compare(name: str, make, components: int | None):
    table = make()
    for X in (table.astype(np.float64), table):
        contenders = {
            library: lambda X=X, library=library: estimator(library, components).fit(X)
            for library in LIBRARIES
        }
        if len(X) > X.shape[1]:
            contenders["product"] = lambda X=X: X.T @ X
        else:
            del contenders["intelex"]  # It takes a full SVD.
        timings = race(contenders, rounds=3 if X.size < 3e7 else 1, calls=20 if X.size < 1e6 else 1)
        product = timings.pop("product", None)
        row = ratio_row(
            f"{name}, {X.dtype}", timings, lambda model: model.explained_variance_ratio_[:50].sum()
        )
        row["X'X alone"] = duration(product.seconds) if product else ""
        yield row


def text():
    X = documents()[0]
    fits = {name: partial(estimator(name, 20).fit, X) for name in (OURS, "scikit-learn")}
    timings = race(fits, 1)
    yield ratio_row(
        "TF-IDF 20k x 40k, 20", timings, lambda model: model.explained_variance_ratio_.sum()
    )


CASES = {
    "text": text,
    "tall": partial(compare, "500k x 50, 10 components", partial(correlated, 500_000, 50), 10),
    "fashion": partial(compare, "Fashion-MNIST, 50 components", fashion, 50),
    "wide": partial(compare, "2k x 20k, 10 components", partial(correlated, 2000, 20_000), 10),
    "noise": partial(compare, "2k x 20k of noise, 10", partial(correlated, 2000, 20_000, 0), 10),
    "small": partial(compare, "1k x 100, 5 components", partial(correlated, 1000, 100), 5),
    **shape_cases(subject("pca", 5)),
}
