"""The rows of a fit: which are held out, and which make up each step's batch."""

from typing import Any, NamedTuple

import numpy as np

from steepest.neural.kernels.dense import Minibatches


class NetworkData(NamedTuple):
    """``X`` is an array or ``ImageFiles``. Only ``rows`` are used, so a split copies nothing."""

    X: Any
    y: np.ndarray
    sample_weight: np.ndarray | None
    rows: np.ndarray

    @classmethod
    def of(cls, X: Any, y: np.ndarray, sample_weight: np.ndarray | None = None) -> "NetworkData":
        """All rows, except those of weight 0."""
        rows = np.arange(len(y)) if sample_weight is None else np.flatnonzero(sample_weight)
        return cls(X=X, y=y, sample_weight=sample_weight, rows=rows)

    def split(
        self, fraction: float, rng: np.random.Generator
    ) -> tuple["NetworkData", "NetworkData"]:
        """Training and validation rows, stratified by sorting on the target."""
        rows = rng.permutation(self.rows)
        targets = self.y[rows].reshape(len(rows), -1)
        order = np.lexsort(targets[:, :16].T)
        rows, targets = rows[order], targets[order]
        held_out = np.diff(np.floor(np.arange(len(rows) + 1) * fraction + 0.5)) > 0
        if self.y.dtype.kind == "i":  # Every class keeps its first row for training.
            held_out[0] = False
            held_out[1:] &= (targets[1:] == targets[:-1]).all(1)
        train, validation = np.sort(rows[~held_out]), np.sort(rows[held_out])
        return self._replace(rows=train), self._replace(rows=validation)

    def compact(self) -> "NetworkData":
        """The same data without the unused rows."""
        if len(self.rows) == len(self.y):
            return self
        X = self.X[self.rows] if isinstance(self.X, np.ndarray) else self.X.subset(self.rows)
        sample_weight = None if self.sample_weight is None else self.sample_weight[self.rows]
        return NetworkData.of(X, self.y[self.rows], sample_weight)

    def shuffled(self, batch_size: int, rates: np.ndarray, rng: np.random.Generator) -> Minibatches:
        """One epoch, with a step for each learning rate in ``rates``."""
        rows, steps = self.rows, len(rates)
        order = rng.permutation(rows).take(np.arange(steps * batch_size), mode="wrap")
        if self.sample_weight is None:
            row_weights = np.ones(order.shape)
        else:
            row_weights = self.sample_weight[order] / self.sample_weight[rows].mean()
        row_weights[len(rows) :] = 0
        sizes = np.minimum(len(rows) - batch_size * np.arange(steps), batch_size)
        return Minibatches(
            rows=order.reshape(-1, batch_size),
            row_weights=row_weights.reshape(-1, batch_size) / sizes[:, None],
            sizes=sizes,
            seeds=rng.integers(2**32, size=steps, dtype=np.uint32),
            rates=rates,
        )
