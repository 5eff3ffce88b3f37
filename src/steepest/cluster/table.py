"""The rows that k-means fits, in memory or in partitions, cut into parts in one frame."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from steepest.cluster.screening import FRAME_POINTS, Frame, Part, frame_around, split
from steepest.core.errors import SteepestError
from steepest.core.jit.kernels import kernel
from steepest.core.linalg.projection import refuse_non_finite
from steepest.core.partition_inputs import check_total_weight
from steepest.core.partitions import Partition, Partitions, Rows
from steepest.core.threads import sum_blocks


class Cut(NamedTuple):
    """How each partition is cut into parts."""

    frame: Frame
    k: int

    def parts(self, partition: Partition) -> list[Part]:
        return partition.cached(Part, split, partition.X, partition.weights, self.frame, self.k)


class Table:
    """``parts`` are those of all the rows, or ``None`` unless the rows are one array here."""

    def __init__(self, rows: Partitions, k: int, n_jobs: int | None) -> None:
        if whole := rows.whole:
            few = whole.X
        else:
            few = rows.take(np.arange(0, rows.rows, -(-rows.rows // FRAME_POINTS))).X
        self.rows, self.cut = rows, Cut(frame_around(few, few.dtype), k)
        self.parts = self.cut.parts(whole) if whole else None
        self.weight, sums, squares, heaviest = rows.sum(_survey, self.cut, n_jobs)
        check_total_weight(self.weight)
        self.heaviest = max(heaviest)
        spread = squares / self.weight - np.sum((sums / self.weight) ** 2)
        self.mean_variance = float(spread) / rows.features

    def reordered(self, rows: Rows) -> "Table":
        """The same few rows in another order, as one part."""
        table = copy.copy(self)
        table.rows, table.parts = Partitions.of(*rows), [Part(rows.X, rows.weights, self.cut.frame)]
        return table


class Crew:
    """An object for each partition, made as ``kind(parts, first_row, kept, *arguments)``.

    Rows that are read from files get a new one on each pass. It finds in the list ``kept``
    whatever the last one left there.
    """

    def __init__(self, table: Table, kind: Callable[..., Any]) -> None:
        self.table, self.kind, self.has_started = table, kind, False
        self.only: Any = None  # The object itself, when the rows are one array here.
        self.rows = table.rows if table.parts else table.rows.derive()

    def start(self, *arguments: Any) -> None:
        """Make the objects anew; they find what their forerunners kept."""
        if parts := self.table.parts:
            self.only = self.kind(parts, 0, self.only.kept if self.only else [], *arguments)
        else:
            self.rows.map(_start, self.table.cut, self.kind, arguments, not self.has_started)
        self.has_started = True

    def map(self, method: str, *arguments: Any) -> list[Any]:
        if self.only:
            return [getattr(self.only, method)(*arguments)]
        return self.rows.map(_ask, method, *arguments)

    def sum(self, method: str, *arguments: Any) -> Any:
        if self.only:
            return getattr(self.only, method)(*arguments)
        return self.rows.sum(_ask, method, *arguments)


def _start(partition: Partition, cut: Cut, kind: Any, arguments: tuple, is_first: bool) -> None:
    kept = [] if is_first else partition.state["recipe"][2]
    partition.state["recipe"] = cut, kind, kept, arguments
    partition.state.pop("member", None)


def _ask(partition: Partition, method: str, *arguments: Any) -> Any:
    member = partition.state.get("member")
    if member is None:
        cut, kind, kept, settings = partition.state["recipe"]
        member = kind(cut.parts(partition), partition.first_row, kept, *settings)
        if partition.resident:
            partition.state["member"] = member
    return getattr(member, method)(*arguments)


def _survey(
    partition: Partition, cut: Cut, n_jobs: int | None
) -> tuple[float, np.ndarray, float, list[float]]:
    """The weight, the sums about the frame's origin, and the largest weight of a row.

    This pass also stands in for the check on NaN and infinity.
    """
    origin, weights, parts = cut.frame.origin, partition.weights, cut.parts(partition)
    sums, squares = sum_blocks(lambda p: _shifted_sums(p.rows, p.weights, origin), parts, n_jobs)
    if not np.isfinite(squares):
        refuse_non_finite(np.append(origin, [partition.X.min(), partition.X.max()]))
        raise SteepestError("The values of X are too large to square. Scale them down first.")
    if weights is None:
        return partition.rows, sums, squares, [0.0]
    return weights.sum(), sums, squares, [weights.max()]


@kernel(reorder=True)
def _shifted_sums(
    rows: np.ndarray, weights: np.ndarray, origin: np.ndarray
) -> tuple[np.ndarray, float]:
    sums, squares = np.empty(len(origin)), 0.0
    for f in range(len(origin)):
        sums[f] = 0.0
    for i in range(len(rows)):
        weight = weights[i] if len(weights) else 1.0
        for f in range(len(origin)):
            difference = np.float64(rows[i, f] - origin[f])
            sums[f] += weight * difference
            squares += weight * difference * difference
    return sums, squares
