"""Tables and models whose faults are known by construction, for judging the diagnosis."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn import ensemble, linear_model, neighbors, neural_network, svm, tree
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from steepest import linear, trees

# Each gives a signal from standard normal columns. ``w`` holds weights that vary with the seed.
SIGNALS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "plane": lambda x, w: x[:, :8] @ w[: min(8, x.shape[1])],
    "bumps": lambda x, w: (
        w[0] * x[:, 0] * x[:, 1] + 1.5 * w[1] * np.sin(2 * x[:, 2]) + x[:, 3:5] @ w[3:5] * 0.7
    ),
    "bends": lambda x, w: (
        np.tanh(2 * x[:, :2]) @ w[:2] + np.abs(x[:, 2:4]) @ w[2:4] * 1.5 + 0.5 * x[:, 4]
    ),
    "rings": lambda x, w: np.hypot(x[:, 0], x[:, 1] * abs(w[0])),
    "cubic": lambda x, w: x[:, 0] ** 3 * 0.3 * w[0] - x[:, 0] * w[0] + x[:, 1] * w[1] * 0.5,
    "steps": lambda x, w: np.where(x[:, 0] > 0, w[0] * (x[:, 1] > 0.3), 2 + w[1] * (x[:, 2] > 0)),
}


@dataclass
class DataGenerator:
    """Draws rows. ``noise`` is relative to the signal; for classes it blurs the boundary."""

    signal: str
    columns: int
    noise: float
    classes: bool = False
    flipped: float = 0.0

    def draw(self, rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """The first rows of a seed are for the diagnosis, and later ones are fresh."""
        rng = np.random.default_rng(seed)
        weights = rng.uniform(0.6, 1.4, 8) * rng.choice([-1, 1], 8)
        X = rng.normal(size=(rows, self.columns))
        signal = SIGNALS[self.signal](X, weights)
        signal = (signal - signal.mean()) / signal.std()
        if not self.classes:
            return X, signal + self.noise * rng.normal(size=rows)
        y = rng.random(rows) < expit(signal / self.noise)
        return X, (y ^ (rng.random(rows) < self.flipped)).astype(int)


@dataclass
class VerdictCase:
    verdict: str
    name: str
    generator: DataGenerator
    model: Any


def _polynomial(degree: int) -> Any:
    steps = PolynomialFeatures(degree), StandardScaler(), linear_model.Ridge(1e-3)
    return make_pipeline(*steps)


def _network(width: int, alpha: float) -> Any:
    return neural_network.MLPClassifier((width,), solver="lbfgs", alpha=alpha, max_iter=60)


def verdict_cases() -> list[VerdictCase]:
    from xgboost import XGBRegressor

    plane, bumps, bends = (
        DataGenerator("plane", 10, 0.4),
        DataGenerator("bumps", 8, 0.3),
        DataGenerator("bends", 8, 0.4),
    )
    noisy, wide = DataGenerator("bends", 8, 1.0), DataGenerator("plane", 300, 1.0)
    rings, halves = DataGenerator("rings", 2, 0.2, True), DataGenerator("plane", 10, 0.25, True)
    blurred, flipped = (
        DataGenerator("rings", 2, 0.6, True),
        DataGenerator("plane", 8, 0.2, True, 0.2),
    )
    cubic, knn = DataGenerator("cubic", 2, 0.5), neighbors.KNeighborsClassifier
    planted = {
        "underfit": [
            ("ridge on bumps", bumps, linear_model.Ridge()),
            ("logistic on rings", rings, linear.LogisticRegression()),
            ("huge penalty", plane, linear.LinearRegression(alpha=1e4)),
            ("tiny C", halves, linear_model.LogisticRegression(C=1e-4)),
            ("shallow tree", bends, tree.DecisionTreeRegressor(max_depth=2)),
            ("forest of stumps", halves, trees.RandomForestClassifier(40, max_depth=1)),
            ("five rounds", bends, trees.GradientBoostingRegressor(5)),
            ("200 neighbours", DataGenerator("rings", 4, 0.2, True), knn(200)),
            ("linear SVC on rings", rings, svm.SVC(kernel="linear")),
            ("one hidden unit", rings, _network(1, 1e-4)),
            ("line on a cubic", cubic, _polynomial(1)),
        ],
        "overfit": [
            ("full tree", noisy, tree.DecisionTreeRegressor()),
            ("full tree, classes", flipped, trees.DecisionTreeClassifier()),
            ("one neighbour", blurred, knn(1)),
            ("300 columns", wide, linear_model.LinearRegression()),
            (
                "300 columns, classes",
                DataGenerator("plane", 300, 0.5, True),
                linear.LogisticRegression(),
            ),
            ("degree 5", DataGenerator("plane", 5, 0.7), _polynomial(5)),
            ("narrow kernel", flipped, svm.SVC(gamma=5.0, C=100.0)),
            ("hasty boosting", noisy, trees.GradientBoostingRegressor(60, learning_rate=0.8)),
            ("deep XGBoost", noisy, XGBRegressor(n_estimators=15, learning_rate=0.9, max_depth=8)),
            ("free network", flipped, _network(48, 1e-6)),
        ],
        "good": [
            ("ridge on a plane", plane, linear_model.Ridge()),
            ("mostly noise", DataGenerator("plane", 10, 3.0), linear.LinearRegression()),
            ("logistic", halves, linear.LogisticRegression()),
            ("flipped labels", flipped, linear_model.LogisticRegression()),
            ("forest", bends, trees.RandomForestRegressor(40)),
            ("forest, flipped labels", flipped, trees.RandomForestClassifier(60)),
            ("scikit-learn's forest", halves, ensemble.RandomForestClassifier(30)),
            ("boosting", bends, trees.GradientBoostingRegressor(max_depth=3)),
            ("XGBoost", bumps, XGBRegressor(n_estimators=250, learning_rate=0.1, max_depth=4)),
            ("SVC on rings", blurred, svm.SVC()),
            ("ten neighbours", cubic, neighbors.KNeighborsRegressor(10)),
            ("cubic on a cubic", cubic, _polynomial(3)),
            (
                "tree on steps",
                DataGenerator("steps", 6, 0.5),
                tree.DecisionTreeRegressor(max_depth=3),
            ),
            ("small network", blurred, _network(8, 0.1)),
        ],
    }
    return [VerdictCase(verdict, *case) for verdict, cases in planted.items() for case in cases]


def clean_table(rows: int, seed: int) -> tuple[pd.DataFrame, np.ndarray, Any]:
    """A table with no flaw, and a model that suits it. The seed picks the shape and the task."""
    rng = np.random.default_rng([seed, 1])
    signal, classes = ("plane", "bends", "bumps")[seed % 3], seed % 2 == 1
    columns = int(rng.integers(8, 16))
    X, y = DataGenerator(signal, columns, rng.uniform(0.25, 0.6), classes).draw(rows, seed)
    frame = pd.DataFrame(X).add_prefix("x")
    frame["region"] = pd.Categorical(rng.choice(list("ABCDEF"), rows))
    if signal == "plane":
        from steepest.tables import TableEncoder

        learner = linear.LogisticRegression() if classes else linear.LinearRegression()
        return frame, y, make_pipeline(TableEncoder(style="numeric"), learner)
    kind = trees.GradientBoostingClassifier if classes else trees.GradientBoostingRegressor
    return frame, y, kind(max_depth=4)


def with_leak(frame: pd.DataFrame, y: np.ndarray, seed: int) -> pd.DataFrame:
    """The table with a column ``leak`` that follows from the target, in one of four ways."""
    rng = np.random.default_rng([seed, 2])
    noise, variant = rng.normal(size=len(y)), seed // 6 % 4
    if y.dtype.kind == "f":
        blurred = y + rng.uniform(0.05, 0.25) * y.std() * noise
        bands = np.searchsorted(np.quantile(y, np.arange(1, 8) / 8), y)
        grades = pd.Categorical(rng.permutation(list("abcdefgh"))[bands])
        partly = np.where(rng.random(len(y)) < 0.15, np.nan, y)
        return frame.assign(leak=[blurred, np.exp(blurred), grades, partly][variant])
    mostly = y ^ (rng.random(len(y)) < rng.uniform(0.01, 0.05))
    status = pd.Categorical(np.where(mostly, "closed", rng.choice(["open", "new"], len(y))))
    only_after = np.where(mostly, np.exp(noise), np.nan)
    return frame.assign(leak=[y + 0.25 * noise, mostly, status, only_after][variant])


def with_weak_segment(frame: pd.DataFrame, y: np.ndarray, seed: int) -> tuple[np.ndarray, Any]:
    """A target that is far noisier in 8 to 17% of the rows, and which rows those are."""
    rng = np.random.default_rng([seed, 3])
    first, second = (
        frame[f"x{index}"] for index in rng.choice(frame.shape[1] - 1, 2, replace=False)
    )
    rules = [
        frame["region"] == "C",
        first > 1.2,
        (first > 0.4) & (second < -0.4),
        (frame["region"] == "A") & (first > 0),
    ]
    inside = rules[seed // 6 % 4].to_numpy()
    if y.dtype.kind == "f":
        return y + inside * 1.5 * rng.normal(size=len(y)), inside
    return np.where(inside, rng.integers(2, size=len(y)), y), inside
