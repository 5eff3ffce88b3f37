"""The rows of a fit: which are held out, and which make up each step's batch."""

from typing import Any, NamedTuple

import numpy as np


class Examples(NamedTuple):
    """``X`` is an array, or has ``shape``, ``dtype`` and indexing by rows. Only ``rows`` count."""

    X: Any
    y: np.ndarray
    weights: np.ndarray | None
    rows: np.ndarray

    @classmethod
    def of(cls, X: Any, y: np.ndarray, weights: np.ndarray | None = None) -> "Examples":
        return cls(X, y, weights, np.arange(len(y)) if weights is None else np.flatnonzero(weights))

    def split(self, fraction: float, rng: np.random.Generator) -> tuple["Examples", "Examples"]:
        """Rows to train on, and rows held out evenly from every class or range of the target."""
        rows = rng.permutation(self.rows)
        targets = self.y[rows].reshape(len(rows), -1)
        order = np.lexsort(targets[:, :16].T)
        rows, targets = rows[order], targets[order]
        held = np.diff(np.floor(np.arange(len(rows) + 1) * fraction + 0.5)) > 0
        if self.y.dtype.kind == "i":  # Every class keeps a row to learn from.
            held[0] = False
            held[1:] &= (targets[1:] == targets[:-1]).all(1)
        train, validation = np.sort(rows[~held]), np.sort(rows[held])
        return self._replace(rows=train), self._replace(rows=validation)

    def alone(self) -> "Examples":
        """Only the rows that count."""
        if len(self.rows) == len(self.y):
            return self
        X = self.X[self.rows] if isinstance(self.X, np.ndarray) else self.X.subset(self.rows)
        weights = None if self.weights is None else self.weights[self.rows]
        return Examples.of(X, self.y[self.rows], weights)


class Steps(NamedTuple):
    """A line for each step. Its batch is the first ``sizes`` of ``rows``; the rest have share 0."""

    rows: np.ndarray
    shares: np.ndarray  # Each row's share of the batch's loss.
    sizes: np.ndarray
    seeds: np.ndarray
    rates: np.ndarray

    @classmethod
    def shuffled(
        cls, examples: Examples, batch_size: int, rates: np.ndarray, rng: np.random.Generator
    ) -> "Steps":
        """One epoch, which has as many steps as ``rates``."""
        _, _, weights, rows = examples
        order = rng.permutation(rows).take(np.arange(len(rates) * batch_size), mode="wrap")
        shares = np.ones(order.shape) if weights is None else weights[order] / weights[rows].mean()
        shares[len(rows) :] = 0
        sizes = np.minimum(len(rows) - batch_size * np.arange(len(rates)), batch_size)
        shares = shares.reshape(-1, batch_size) / sizes[:, None]
        seeds = rng.integers(2**32, size=len(rates), dtype=np.uint32)
        return cls(order.reshape(-1, batch_size), shares, sizes, seeds, rates)
