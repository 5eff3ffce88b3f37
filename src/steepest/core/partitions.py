"""Tables in pieces: files that are read on each pass, or partitions on Dask's workers.

An algorithm is a module-level function of one ``Partition`` and small arguments, whose results come
back in partition order. An array in memory is the case of one partition.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import narwhals as nw
import numpy as np
from scipy import sparse

from steepest.core.errors import SteepestError
from steepest.core.threads import map_threads, sum_blocks

Result = TypeVar("Result")


class Rows(NamedTuple):
    """A block of rows, as a loader returns it.

    Parameters
    ----------
    X : array, sparse matrix or frame
        The features, (rows, features).
    y : array or series, default=None
        The targets.
    weights : array or series, default=None
        The sample weights.
    """

    X: Any
    y: Any = None
    weights: Any = None

    def take(self, indices: np.ndarray) -> "Rows":
        return Rows(*(None if values is None else _take(values, indices) for values in self))


class StateLostError(RuntimeError):
    """A partition's state is empty because a worker was lost. Build it again."""


class _PartitionState(dict):
    def __missing__(self, key: Any) -> Any:
        raise StateLostError(f"A worker was lost, and {key!r} with it.")


class Partition:
    """Consecutive rows, at least one, in the process that holds them.

    ``X``, ``y`` and ``weights`` are read on first use. Unless ``resident``, they are released after
    each call. ``state`` lasts from call to call, so it must hold no view of them.
    """

    def __init__(
        self, load: Callable[[], Any], number: int, first_row: int, rows: int, resident: bool
    ) -> None:
        self.number, self.first_row, self.rows, self.resident = number, first_row, rows, resident
        self.state: dict[Any, Any] = _PartitionState()
        self._load, self._cache = load, dict[Any, Any]()

    @property
    def data(self) -> Rows:
        return self.cached(Rows, self._read)

    X = property(lambda self: self.data.X)
    y = property(lambda self: self.data.y)
    weights = property(lambda self: self.data.weights)

    def cached(self, key: Any, compute: Callable[..., Result], *arguments: Any) -> Result:
        """``compute(*arguments)``, kept as long as the rows are, so it may hold views of them."""
        if key not in self._cache:
            self._cache[key] = compute(*arguments)
        return self._cache[key]

    def derived(self, step: Callable[["Partition"], Any]) -> "Partition":
        """A partition with its own state and cache, whose rows are ``step(self)``."""

        def load() -> Any:
            source = Partition(self._load, self.number, self.first_row, self.rows, False)
            return step(self if self.resident else source)

        return Partition(load, self.number, self.first_row, self.rows, self.resident)

    def call(self, function: Callable[..., Result], arguments: tuple) -> Result:
        try:
            return function(self, *arguments)
        finally:
            if not self.resident:
                self._cache.clear()

    def _read(self) -> Rows:
        data = as_rows(self._load())
        if data.X.shape[0] != self.rows:
            raise SteepestError(
                f"Partition {self.number} had {self.rows:,} rows and now has {data.X.shape[0]:,}. "
                "The data must not change during a fit."
            )
        return data


class PartitionSummary(NamedTuple):
    """What is read of each partition before a fit."""

    rows: int
    head: Rows  # Its first row, for the columns' names and types.


@dataclass
class Traffic:
    """Passes over the partitions, and the bytes that went to workers and came back."""

    rounds: int = 0
    sent: int = 0
    received: int = 0


class Partitions:
    """The partitions of a table, without the empty ones. Create them with ``from_loaders``.

    Attributes
    ----------
    rows : int
        The number of rows in all.
    features : int
        The number of columns of X.
    counts : list of int
        The number of rows in each partition.
    head : Rows
        The first row, as its loader gave it.
    resident : bool
        Whether the rows stay in memory, here or on workers, so that a pass reads no file.
    traffic : Traffic
        Counters, shared with everything derived from these partitions.
    """

    def __init__(
        self, partitions: Sequence[Partition], head: Rows, traffic: Traffic, at_once: int = 1
    ) -> None:
        self._partitions, self._at_once = partitions, at_once
        self.head, self.traffic, self.resident = head, traffic, partitions[0].resident
        self.counts = [partition.rows for partition in partitions]
        self.rows, self.features = sum(self.counts), head.X.shape[-1]

    @staticmethod
    def of(X: Any, y: Any = None, weights: Any = None) -> "Partitions":
        """One partition, in memory."""
        data = Rows(X, y, weights)
        return Partitions([Partition(lambda: data, 0, 0, X.shape[0], True)], data, Traffic())

    @staticmethod
    def from_loaders(
        loaders: Iterable[Callable[[], Any]], counts: Sequence[int] | None = None, at_once: int = 1
    ) -> "Partitions":
        """Partitions that are read again on each pass.

        Parameters
        ----------
        loaders : iterable of functions
            Each takes no argument, and returns X or ``Rows``.
        counts : sequence of int, default=None
            The number of rows of each loader. Giving them saves a pass.
        at_once : int, default=1
            How many partitions are in memory at a time, each on its own thread.
        """
        loaders = list(loaders)
        if counts is None:
            summaries = map_threads(lambda load: summarise(load()), loaders, at_once)
            counts, head = [summary.rows for summary in summaries], common_head(summaries)
        else:
            first_loader = itertools.islice(itertools.compress(loaders, counts), 1)
            head = common_head([summarise(load()) for load in first_loader])
        kept = zip(itertools.compress(loaders, counts), partition_positions(counts), strict=True)
        partitions = [Partition(load, *position, resident=False) for load, position in kept]
        return Partitions(partitions, head, Traffic(), at_once)

    @property
    def whole(self) -> Partition | None:
        """The only partition, if all rows are in this process's memory."""
        return self._partitions[0] if self.resident and len(self._partitions) == 1 else None

    def map(
        self, function: Callable[..., Result], *arguments: Any, each: Sequence[Any] | None = None
    ) -> list[Result]:
        """``function(partition, *arguments)`` for every partition, in order.

        ``each`` adds a last argument that differs by partition. When a worker is lost, every
        partition's state is emptied and the call is made again: reading a key that is gone then
        raises ``StateLostError``. A function must not change its arguments.
        """
        self.traffic.rounds += 1
        return map_threads(bind_call(function, arguments, each), self._partitions, self._at_once)

    def sum(
        self, function: Callable[..., Result], *arguments: Any, any_order: bool = False
    ) -> Result:
        """The sum of ``map``'s results in partition order, as in ``sum_blocks``.

        ``any_order`` is for integers, whose sum is exact: each worker sends only its subtotal.
        """
        self.traffic.rounds += 1
        if len(self._partitions) == 1:
            return self._partitions[0].call(function, arguments)
        return sum_blocks(bind_call(function, arguments, None), self._partitions, self._at_once)

    def derive(self, function: Callable[..., Any] | None = None, *arguments: Any) -> "Partitions":
        """The same partitions, with the rows (X or ``Rows``) ``function(partition, *arguments)``.

        The result has its own state and cache, which are freed with it, so start every fit with
        this. ``head`` and ``features`` still describe the rows as loaded.
        """
        step = partial(apply_step, function, arguments)
        partitions = [partition.derived(step) for partition in self._partitions]
        return Partitions(partitions, self.head, self.traffic, self._at_once)

    def take(self, indices: np.ndarray) -> Rows:
        """The rows at ``indices``, in that order, brought to this process."""
        if whole := self.whole:
            return whole.data.take(indices)
        order = np.argsort(indices, kind="stable")
        ordered = np.asarray(indices)[order]
        each = np.split(ordered, np.searchsorted(ordered, np.cumsum(self.counts)[:-1]))
        pieces = [rows for rows in self.map(_rows_at, each=each) if rows is not None]
        return Rows(*map(_concatenate, zip(*pieces, strict=True))).take(np.argsort(order))

    def sample(self, count: int, seed: Any = 0) -> Rows:
        """At most ``count`` rows, in random order. How the rows are partitioned plays no part."""
        rng = np.random.default_rng(seed)
        return self.take(rng.choice(self.rows, min(count, self.rows), replace=False))


def is_dask(X: Any) -> bool:
    return hasattr(type(X), "__dask_graph__")


def is_partitioned(X: Any) -> bool:
    return isinstance(X, Partitions) or is_dask(X)


def as_partitions(X: Any, y: Any = None, weights: Any = None) -> Partitions:
    """``Partitions`` as they are, or else rows in memory as one partition."""
    if not isinstance(X, Partitions):
        return Partitions.of(X, y, weights)
    if y is not None or weights is not None:
        raise SteepestError(
            "Partitions bring their own y and weights: let the loaders return them."
        )
    return X


def as_rows(loaded: Any) -> Rows:
    return Rows(*loaded) if isinstance(loaded, tuple) else Rows(loaded)


def summarise(loaded: Any) -> PartitionSummary:
    """Check the shapes of what a loader returned, and keep its size and first row."""
    data = as_rows(loaded)
    if len(shape := data.X.shape) != 2:
        raise SteepestError(f"X must have rows and columns; a partition has the shape {shape}.")
    for name, vector in (("y", data.y), ("sample_weight", data.weights)):
        if vector is not None and len(vector) != shape[0]:
            raise SteepestError(
                f"A partition has {shape[0]:,} rows of X but {len(vector):,} of {name}. "
                "Partition them alike, for instance as columns of one frame."
            )
    return PartitionSummary(shape[0], data.take(np.arange(min(shape[0], 1))))


def common_head(summaries: Sequence[PartitionSummary]) -> Rows:
    """The table's first row. Refuses partitions whose columns differ."""
    heads = {number: summary.head for number, summary in enumerate(summaries) if summary.rows}
    if not heads:
        raise SteepestError("X has no rows (n_samples=0): every partition is empty.")
    names = {
        n: list(getattr(head.X, "columns", range(head.X.shape[1]))) for n, head in heads.items()
    }
    first = min(heads)
    for number, columns in names.items():
        for name, expected in itertools.zip_longest(columns, names[first]):
            if name != expected:
                raise SteepestError(
                    f"Partitions {first} and {number} disagree about the column "
                    f"{name if expected is None else expected!r}. All need the same, in one order."
                )
        for field in ("y", "weights"):
            if (getattr(heads[number], field) is None) != (getattr(heads[first], field) is None):
                raise SteepestError(
                    f"Partitions {first} and {number} disagree: only one of them has {field}."
                )
    return heads[first]


def partition_positions(counts: Iterable[int]) -> list[tuple[int, int, int]]:
    """The number, first row and row count of each partition that is not empty."""
    kept = [int(count) for count in counts if count]
    return list(zip(itertools.count(), itertools.accumulate(kept, initial=0), kept))


def bind_call(
    function: Callable[..., Result], arguments: tuple, each: Sequence[Any] | None
) -> Callable[[Partition], Result]:
    if each is None:
        return lambda partition: partition.call(function, arguments)
    return lambda partition: partition.call(function, (*arguments, each[partition.number]))


def apply_step(function: Callable[..., Any] | None, arguments: tuple, partition: Partition) -> Any:
    return partition.data if function is None else function(partition, *arguments)


def _concatenate(pieces: Sequence[Any]) -> Any:
    """Arrays, sparse matrices, frames or series, one under another."""
    if pieces[0] is None or len(pieces) == 1:
        return pieces[0]
    if sparse.issparse(pieces[0]):
        return sparse.vstack(pieces, format="csr")
    if nw.dependencies.is_into_dataframe(pieces[0]):
        return nw.concat([nw.from_native(piece, eager_only=True) for piece in pieces]).to_native()
    return np.concatenate(pieces)


def _take(values: Any, indices: np.ndarray) -> Any:
    if hasattr(values, "iloc"):
        return values.iloc[indices]
    return (values.tocsr() if sparse.issparse(values) else values)[indices]


def _rows_at(partition: Partition, indices: np.ndarray) -> Rows | None:
    return partition.data.take(indices - partition.first_row) if len(indices) else None
