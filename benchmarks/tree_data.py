"""Tables for the tree benchmarks, as float32 arrays with a fifth of the rows held out."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from benchmarks import public_tables


@dataclass
class Arrays:
    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray
    categorical: list[int] = field(default_factory=list)

    @property
    def is_regression(self) -> bool:
        return self.y.dtype.kind == "f"

    def error(self, model) -> float:
        """RMSE or log loss on the held-out rows."""
        if self.is_regression:
            return float(np.sqrt(np.mean((model.predict(self.X_test) - self.y_test) ** 2)))
        of_truth = model.predict_proba(self.X_test)[np.arange(len(self.y_test)), self.y_test]
        return float(-np.log(np.maximum(of_truth, 1e-15)).mean())


def synthetic(rows: int, features: int, regression: bool = False, classes: int = 2) -> Arrays:
    """A noisy function of twenty features, with a product and a wave. 100,000 rows to test."""
    random = np.random.default_rng(0)
    X = random.standard_normal((rows + min(100_000, 5 * rows), features), dtype=np.float32)
    weights = random.normal(size=min(20, features)) / 2
    signal = X[:, : len(weights)] @ weights + X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2])
    y = signal + random.logistic(size=len(X))
    if not regression:
        y = np.searchsorted(np.quantile(y, np.arange(1, classes) / classes), y)
    return Arrays(X[:rows], y[:rows], X[rows:], y[rows:])


def _shuffled(X: np.ndarray, y: np.ndarray, categorical=()) -> Arrays:
    order = np.random.default_rng(0).permutation(len(y))
    learn, test = np.split(order, [len(y) * 4 // 5])
    return Arrays(X[learn], y[learn], X[test], y[test], list(categorical))


def flights() -> Arrays:
    """Without the aircraft's number, whose 4,000 levels scikit-learn refuses."""
    frame = public_tables.flights().drop(columns="tailnum")
    y = frame.pop("arr_delay").to_numpy(float)
    names = ["carrier", "origin", "dest"]
    frame[names] = frame[names].apply(lambda column: pd.factorize(column)[0])
    return _shuffled(frame.to_numpy(np.float32), y, map(frame.columns.get_loc, names))


def shuttle() -> Arrays:
    frame = pd.read_csv(public_tables.TABULAR / "shuttle_multiclass.csv.gz")
    y = pd.factorize(frame.pop("Class"))[0]
    return _shuffled(frame.to_numpy(np.float32), y)


def coded_table(frame: pd.DataFrame, target: str, drop=()) -> Arrays:
    """For regression, with each category as a code."""
    frame = frame.dropna(subset=target).drop(columns=list(drop))
    y = frame.pop(target).to_numpy(float)
    names = [name for name in frame if frame[name].dtype.kind not in "biuf"]
    frame[names] = frame[names].apply(lambda column: pd.factorize(column, use_na_sentinel=False)[0])
    return _shuffled(frame.to_numpy(np.float32), y, map(frame.columns.get_loc, names))
