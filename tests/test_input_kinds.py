"""Every estimator gives one answer for the same numbers, in whatever container they come.

The tables are large enough for the vector paths, and of sizes that fill no vector exactly.
"""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.utils import get_tags

from steepest import linear, neural, trees
from steepest.anomaly import GaussianDetector
from steepest.cluster import KMeans
from steepest.decomposition import PCA

pytestmark = [
    pytest.mark.kernels,
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]

rng = np.random.default_rng(0)
# Half the cells are zero, and float32 holds the others exactly.
X = np.round(rng.normal(size=(1031, 19)) * 64) / 64 * (rng.random((1031, 19)) < 0.5)
X[:, :3] += 8 * np.eye(3)[rng.integers(3, size=len(X))]
Y = X[:, 0] / 4 - X[:, 3] + X[:, 4] * X[:, 5] + rng.normal(size=len(X))
CLASSES = np.digitize(Y, [0, 1.5])
NAMES = [f"x{column}" for column in range(X.shape[1])]


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


KINDS = {
    "float32": lambda: X.astype(np.float32),
    "by column": lambda: np.asfortranarray(X),
    "strided": lambda: np.repeat(X, 2, axis=1)[:, ::2],
    "read-only": lambda: read_only(X),
    "pandas": lambda: pd.DataFrame(X, columns=NAMES),
    "polars float32": lambda: pl.from_numpy(X.astype(np.float32), NAMES),
    "sparse rows": lambda: sparse.csr_array(X),
    "sparse float32 columns": lambda: sparse.csc_matrix(X.astype(np.float32)),
}
# With the tolerance of each. Trees add whole numbers, and so must not differ at all.
ESTIMATORS = [
    (trees.DecisionTreeClassifier(max_depth=5, random_state=0), 0),
    (trees.DecisionTreeRegressor(max_depth=5, random_state=0), 0),
    (trees.RandomForestClassifier(9, max_depth=4, random_state=0), 0),
    (trees.RandomForestRegressor(9, max_depth=4, random_state=0), 0),
    (trees.GradientBoostingClassifier(12, max_depth=3, random_state=0), 0),
    (trees.GradientBoostingRegressor(12, max_depth=3, random_state=0), 0),
    (linear.Ridge(), 1e-4),
    (linear.LogisticRegression(tol=1e-9), 1e-3),
    (neural.MLPClassifier((13,), max_iter=3, random_state=0), 1e-3),
    (neural.MLPRegressor((13, 7), max_iter=3, random_state=0), 1e-3),
    (KMeans(37, init=X[:37], n_init=1, max_iter=4), 1e-3),
    (PCA(2), 1e-3),
    (GaussianDetector("full", random_state=0), 1e-2),
]


def answers(estimator, rows):
    model = clone(estimator).fit(rows, CLASSES if is_classifier(estimator) else Y)
    uses = ["transform", "score_samples", "predict_proba", "predict"]
    return getattr(model, next(use for use in uses if hasattr(model, use)))(rows)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("estimator", "tolerance"), ESTIMATORS, ids=[type(one).__name__ for one, _ in ESTIMATORS]
)
def test_the_container_changes_nothing(estimator, tolerance, kind):
    if "sparse" in kind and not get_tags(estimator).input_tags.sparse:
        with pytest.raises((TypeError, ValueError), match=r"(?i)sparse"):
            answers(estimator, KINDS[kind]())
        return
    found = answers(estimator, KINDS[kind]())
    np.testing.assert_allclose(found, answers(estimator, X), rtol=0, atol=tolerance)
