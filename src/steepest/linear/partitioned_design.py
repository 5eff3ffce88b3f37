"""The training rows as the solvers see them: a design for each partition, all with one shift."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from steepest.core.partitions import Partition, Partitions, Result
from steepest.linear.design import DenseDesign, Design, design_of

_MOST_SAMPLE_CELLS = 2**22


@dataclass
class Shard:
    """One partition's rows. A solver may note in ``last`` what it could also compute again."""

    design: Design
    y: np.ndarray
    weights: np.ndarray | None
    last: Any = None

    def every(self, step: int, start: int) -> "Shard":
        if start >= len(self.y):  # No row is left, and one without weight adds nothing.
            return Shard(self.design.every(len(self.y)), self.y[:1], np.zeros(1))
        weights = None if self.weights is None else self.weights[start::step].copy()
        return Shard(self.design.every(step, start), self.y[start::step].copy(), weights)


class Shards:
    """``partitions`` have been checked, and serve this fit alone."""

    def __init__(self, partitions: Partitions, may_shift: bool, n_jobs: int | None) -> None:
        self.partitions, self.n_jobs, self.step = partitions, n_jobs, 1
        self.rows, self.columns = partitions.rows, partitions.features
        self.whole: Shard | None = None
        if (part := partitions.whole) is not None:
            X, y, weights = part.data
            self.whole = Shard(design_of(X, may_shift, n_jobs), y, weights)
            self.shift = self.whole.design.shift
        elif may_shift and not sparse.issparse(partitions.head.X):
            self.shift = partitions.map(_first_shift)[0]
        else:
            self.shift = np.zeros(self.columns)

    def sum(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """The sum of ``function(shard, *arguments)``."""
        if self.whole:
            return function(self.whole, *arguments)
        shift = self.shift if self.shift.any() else None
        return self.partitions.sum(_on_shard, shift, self.step, self.n_jobs, function, *arguments)

    def refuse_nan(self) -> None:
        self.sum(_checked_weight)

    def every(self, step: int) -> "Shards":
        """Every ``step``-th row, with the same shift; fewer, if they must be read from files."""
        few = object.__new__(Shards)
        vars(few).update(vars(self), step=self.step * step, rows=-(-self.rows // step))
        if self.whole:
            few.whole = self.whole.every(step, 0)
        elif not self.partitions.resident:
            step = max(step, self.rows * self.columns // _MOST_SAMPLE_CELLS)
            X, y, weights = self.partitions.take(np.arange(0, self.rows, step))
            few.whole, few.rows = Shard(_shifted(X, self.shift, self.n_jobs), y, weights), len(y)
        return few


def _checked_weight(shard: Shard) -> float:
    return shard.design.moments(None, diagonal=True).weight


def _first_shift(part: Partition) -> Any:
    """A column that is far from zero for its spread in all rows is so in the first ones too."""
    return None if part.number else DenseDesign(part.X, True, 1).shift


def _shifted(X: Any, shift: np.ndarray | None, n_jobs: int | None) -> Design:
    design = design_of(X, False, n_jobs)
    if shift is not None and isinstance(design, DenseDesign):
        design.shift_by(shift)
    return design


def _on_shard(
    part: Partition,
    shift: np.ndarray | None,
    step: int,
    n_jobs: int | None,
    function: Callable[..., Result],
    *arguments: Any,
) -> Result:
    shard = part.cached(1, lambda: Shard(_shifted(part.X, shift, n_jobs), part.y, part.weights))
    return function(part.cached(step, shard.every, step, -part.first_row % step), *arguments)
