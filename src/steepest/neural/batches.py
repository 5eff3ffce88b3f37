"""Rows gathered into batches on the host, a few megabytes at a time.

The compiled step sees only these fixed shapes. So it is compiled once for any number of rows, and
the rows may come from files, or exceed a GPU's memory.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from steepest.core.vectors import aligned_zeros

CHUNK_BYTES = 4_000_000
MOST_STEPS = 1024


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


class Batch(NamedTuple):
    x: Any
    y: Any
    shares: Any  # Each row's share of the batch's loss.
    seed: Any


class Batcher:
    """Shuffles the examples for each epoch. A short last batch is filled with rows of share 0."""

    def __init__(self, examples: Examples, batch_size: int) -> None:
        self.examples, self.batch_size = examples, batch_size
        self.steps = -(-len(examples.rows) // batch_size)
        X = examples.X
        batch_bytes = batch_size * math.prod(X.shape[1:]) * np.dtype(X.dtype).itemsize
        self.capacity = min(max(CHUNK_BYTES // batch_bytes, 1), MOST_STEPS)
        # One is filled while the other is in use.
        self._chunks = [self._empty_chunk(), self._empty_chunk()]

    def _empty_chunk(self) -> Batch:
        def aligned(dtype: Any, *shape: int) -> np.ndarray:  # XLA then reads it without a copy.
            size = self.capacity * math.prod(shape)
            memory = aligned_zeros(-(-size * np.dtype(dtype).itemsize // 4))
            return memory.view(dtype)[:size].reshape(self.capacity, *shape)

        X, y, size = self.examples.X, self.examples.y, self.batch_size
        return Batch(
            aligned(X.dtype, size, *X.shape[1:]),
            aligned(y.dtype, size, *y.shape[1:]),
            aligned(np.float32, size),
            aligned(np.uint32),
        )

    def sizes(self) -> np.ndarray:
        """The number of real rows in each batch."""
        left = len(self.examples.rows) - self.batch_size * np.arange(self.steps)
        return np.minimum(left, self.batch_size)

    def epoch(self, rng: np.random.Generator) -> Iterator[tuple[Batch, int]]:
        """Stacked batches, and how many are filled. Each is overwritten by the next but one."""
        X, y, weights, rows = self.examples
        order = np.resize(rng.permutation(rows), (self.steps, self.batch_size))
        shares = np.ones(order.shape) if weights is None else weights[order] / weights[rows].mean()
        shares.ravel()[len(rows) :] = 0
        shares /= self.sizes()[:, None]
        seeds = rng.integers(2**32, size=self.steps, dtype=np.uint32)
        for first in range(0, self.steps, self.capacity):
            steps = slice(first, first + self.capacity)
            chunk, count = self._chunks[0], len(order[steps])
            self._chunks.reverse()
            for source, target in ((X, chunk.x), (y, chunk.y)):
                source.take(order[steps], axis=0, out=target[:count], mode="clip")
            chunk.shares[:count], chunk.seed[:count] = shares[steps], seeds[steps]
            yield chunk, count
