"""PCA beside scikit-learn, and beside the matrix product that an exact answer needs."""

from functools import partial

import numpy as np

from benchmarks.harness import OURS, duration, race, ratio_row
from benchmarks.suites.cluster import fashion
from steepest.decomposition import PCA


def correlated(rows: int, features: int, signal: float = 1.0) -> np.ndarray:
    """Noise, and 50 directions whose variances fall as 1/rank."""
    rng = np.random.default_rng(0)
    strengths = signal / np.sqrt(np.arange(1, 51, dtype=np.float32))
    X = rng.standard_normal((rows, features), np.float32)
    X += (rng.standard_normal((rows, 50), np.float32) * strengths) @ rng.standard_normal(
        (50, features), np.float32
    )
    return X + 1


def compare(name: str, make, components: int | None):
    import sklearn.decomposition

    table = make()
    for X in (table.astype(np.float64), table):
        contenders = {
            OURS: lambda X=X: PCA(components).fit(X),
            "scikit-learn": lambda X=X: sklearn.decomposition.PCA(components).fit(X),
        }
        if len(X) > X.shape[1]:
            contenders["product"] = lambda X=X: X.T @ X
        timings = race(contenders, rounds=3 if X.size < 3e7 else 2)
        product = timings.pop("product", None)
        row = ratio_row(
            f"{name}, {X.dtype}", timings, lambda model: model.explained_variance_ratio_[:50].sum()
        )
        row["X'X alone"] = duration(product.seconds) if product else ""
        yield row


CASES = {
    "tall": partial(compare, "500k x 50, 10 components", partial(correlated, 500_000, 50), 10),
    "fashion": partial(compare, "Fashion-MNIST, 50 components", fashion, 50),
    "wide": partial(compare, "2k x 20k, 10 components", partial(correlated, 2000, 20_000), 10),
    "noise": partial(compare, "2k x 20k of noise, 10", partial(correlated, 2000, 20_000, 0), 10),
    "small": partial(compare, "1k x 100, 5 components", partial(correlated, 1000, 100), 5),
}
