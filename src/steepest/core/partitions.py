"""Rows that need not be one array here: files that are read on each pass, or Dask partitions.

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
_MOST_LOSSES = 10


class Rows(NamedTuple):
    """What a loader returns: an array, sparse matrix or frame, and vectors that go with it."""

    X: Any
    y: Any = None
    weights: Any = None

    def take(self, positions: np.ndarray) -> "Rows":
        return Rows(*(None if part is None else _take(part, positions) for part in self))


class StateLostError(RuntimeError):
    """A partition's state is empty because a worker was lost. Build it again."""


class _State(dict):
    def __missing__(self, key: Any) -> Any:
        raise StateLostError(f"A worker was lost, and {key!r} with it.")


class Partition:
    """Consecutive rows, at least one, as a function sees them where they live.

    ``X``, ``y`` and ``weights`` are read on first use. Unless ``resident``, they are let go after
    each call, so put no view of them in ``state``, which lasts from call to call.
    """

    def __init__(
        self, load: Callable[[], Any], number: int, first_row: int, rows: int, resident: bool
    ) -> None:
        self.number, self.first_row, self.rows, self.resident = number, first_row, rows, resident
        self.state: dict[Any, Any] = _State()
        self._load, self._held = load, dict[Any, Any]()

    @property
    def data(self) -> Rows:
        return self.cached(Rows, self._read)

    X = property(lambda self: self.data.X)
    y = property(lambda self: self.data.y)
    weights = property(lambda self: self.data.weights)

    def cached(self, key: Any, make: Callable[..., Result], *arguments: Any) -> Result:
        """``make(*arguments)``, kept only as long as the rows are. It may hold views of them."""
        if key not in self._held:
            self._held[key] = make(*arguments)
        return self._held[key]

    def derived(self, step: Callable[["Partition"], Any]) -> "Partition":
        def load() -> Any:
            source = Partition(self._load, self.number, self.first_row, self.rows, False)
            return step(self if self.resident else source)

        return Partition(load, self.number, self.first_row, self.rows, self.resident)

    def call(self, function: Callable[..., Result], arguments: tuple) -> Result:
        try:
            return function(self, *arguments)
        finally:
            if not self.resident:
                self._held.clear()

    def _read(self) -> Rows:
        data = as_rows(self._load())
        if data.X.shape[0] != self.rows:
            raise SteepestError(
                f"Partition {self.number} had {self.rows:,} rows and now has {data.X.shape[0]:,}. "
                "The data must not change during a fit."
            )
        return data


class Outline(NamedTuple):
    """What one look at a partition tells."""

    rows: int
    head: Rows  # Its first row, for the columns' names and types.


@dataclass
class Traffic:
    """Passes over the partitions, and the bytes that went to workers and came back."""

    rounds: int = 0
    sent: int = 0
    received: int = 0


class Partitions:
    """The partitions of a table. Empty ones are left out.

    Attributes
    ----------
    rows, features, counts
        The rows in all, the columns of X, and the rows of each partition.
    head
        The first row, as the loader gave it.
    resident
        Whether the rows stay in memory, here or on workers, so that a pass reads no file.
    traffic
        Shared with everything derived from these partitions.
    """

    def __init__(
        self, parts: Sequence[Partition], head: Rows, traffic: Traffic, at_once: int = 1
    ) -> None:
        self._parts, self._at_once, self.head, self.traffic = parts, at_once, head, traffic
        self.counts, self.resident = [part.rows for part in parts], parts[0].resident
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
        """Blocks that are read again on each pass, ``at_once`` at a time.

        A loader returns X or ``Rows``. Giving the ``counts`` of rows saves a pass.
        """
        loaders = list(loaders)
        if counts is None:
            outlines = map_threads(lambda load: outline(load()), loaders, at_once)
            counts, head = [found.rows for found in outlines], common_head(outlines)
        else:
            head = common_head([outline(load()) for load in _first(loaders, counts)])
        parts = [
            Partition(load, *place, resident=False)
            for load, place in zip(itertools.compress(loaders, counts), places(counts), strict=True)
        ]
        return Partitions(parts, head, Traffic(), at_once)

    @property
    def whole(self) -> Partition | None:
        """The only partition, if all rows are in this process's memory."""
        return self._parts[0] if self.resident and len(self._parts) == 1 else None

    def map(
        self, function: Callable[..., Result], *arguments: Any, each: Sequence[Any] | None = None
    ) -> list[Result]:
        """``function(partition, *arguments)`` for every partition, in order.

        ``each`` adds a last argument that differs by partition. When a worker is lost, every
        partition's state is emptied and the call is made again: reading a key that is gone then
        raises ``StateLostError``. A function must not change its arguments.
        """
        self.traffic.rounds += 1
        return map_threads(bound(function, arguments, each), self._parts, self._at_once)

    def sum(
        self, function: Callable[..., Result], *arguments: Any, any_order: bool = False
    ) -> Result:
        """The sum of ``map``'s results in partition order, as in ``sum_blocks``.

        With ``any_order``, as for whole numbers, each worker sends only the sum of its own.
        """
        self.traffic.rounds += 1
        if len(self._parts) == 1:
            return self._parts[0].call(function, arguments)
        return sum_blocks(bound(function, arguments, None), self._parts, self._at_once)

    def derive(self, function: Callable[..., Any] | None = None, *arguments: Any) -> "Partitions":
        """The same rows as ``function(partition, *arguments)`` turns them into X or ``Rows``.

        The result has a state of its own, which goes when it does: start every fit with this.
        ``head`` and ``features`` still describe what was loaded.
        """
        step = partial(apply_step, function, arguments)
        parts = [part.derived(step) for part in self._parts]
        return Partitions(parts, self.head, self.traffic, self._at_once)

    def take(self, positions: np.ndarray) -> Rows:
        """The rows with these numbers, in this order, brought to this process."""
        if whole := self.whole:
            return whole.data.take(positions)
        order = np.argsort(positions, kind="stable")
        ordered = np.asarray(positions)[order]
        each = np.split(ordered, np.searchsorted(ordered, np.cumsum(self.counts)[:-1]))
        found = [rows for rows in self.map(_rows_at, each=each) if rows is not None]
        return Rows(*map(concatenate, zip(*found, strict=True))).take(np.argsort(order))

    def sample(self, count: int, seed: Any = 0) -> Rows:
        """At most ``count`` rows, in random order. How the rows are partitioned plays no part."""
        rng = np.random.default_rng(seed)
        return self.take(rng.choice(self.rows, min(count, self.rows), replace=False))


def despite_losses(work: Callable[[], Result]) -> Result:
    """``work()``, begun again whenever the state that it built has been lost."""
    for _ in range(_MOST_LOSSES):
        try:
            return work()
        except StateLostError:
            continue
    raise SteepestError(
        f"Workers were lost {_MOST_LOSSES} times during one fit. They may be short of memory."
    )


def is_dask(X: Any) -> bool:
    return hasattr(type(X), "__dask_graph__")


def is_partitioned(X: Any) -> bool:
    return isinstance(X, Partitions) or is_dask(X)


def as_partitions(X: Any, y: Any = None, weights: Any = None) -> Partitions:
    """``Partitions`` as they are, a Dask array or frame on its workers, or else one partition."""
    if is_dask(X):
        from steepest.core.dask_partitions import from_dask

        return from_dask(X, y, weights)
    if not isinstance(X, Partitions):
        return Partitions.of(X, y, weights)
    if y is not None or weights is not None:
        raise SteepestError(
            "Partitions bring their own y and weights: let the loaders return them."
        )
    return X


def as_rows(loaded: Any) -> Rows:
    return Rows(*loaded) if isinstance(loaded, tuple) else Rows(loaded)


def outline(loaded: Any) -> Outline:
    data = as_rows(loaded)
    if len(shape := data.X.shape) != 2:
        raise SteepestError(f"X must have rows and columns; a partition has the shape {shape}.")
    for name, vector in (("y", data.y), ("sample_weight", data.weights)):
        if vector is not None and len(vector) != shape[0]:
            raise SteepestError(
                f"A partition has {shape[0]:,} rows of X but {len(vector):,} of {name}. "
                "Partition them alike, for instance as columns of one frame."
            )
    return Outline(shape[0], data.take(np.arange(min(shape[0], 1))))


def common_head(outlines: Sequence[Outline]) -> Rows:
    """The first row of all, once the partitions are known to have the same columns."""
    heads = {number: found.head for number, found in enumerate(outlines) if found.rows}
    if not heads:
        raise SteepestError("X has no rows (n_samples=0): every partition is empty.")
    names = {
        n: list(getattr(head.X, "columns", range(head.X.shape[1]))) for n, head in heads.items()
    }
    first = min(heads)
    for number, columns in names.items():
        for here, there in itertools.zip_longest(columns, names[first]):
            if here != there:
                raise SteepestError(
                    f"Partitions {first} and {number} disagree about the column "
                    f"{here if there is None else there!r}. All need the same, in one order."
                )
        for name in ("y", "weights"):
            if (getattr(heads[number], name) is None) != (getattr(heads[first], name) is None):
                raise SteepestError(
                    f"Partitions {first} and {number} disagree: only one of them has {name}."
                )
    return heads[first]


def places(counts: Iterable[int]) -> list[tuple[int, int, int]]:
    """The number, first row and rows of each partition that has any."""
    kept = [int(count) for count in counts if count]
    return list(zip(itertools.count(), itertools.accumulate(kept, initial=0), kept))


def bound(
    function: Callable[..., Result], arguments: tuple, each: Any
) -> Callable[[Partition], Result]:
    if each is None:
        return lambda part: part.call(function, arguments)
    return lambda part: part.call(function, (*arguments, each[part.number]))


def apply_step(function: Callable[..., Any] | None, arguments: tuple, part: Partition) -> Any:
    return part.data if function is None else function(part, *arguments)


def concatenate(pieces: Sequence[Any]) -> Any:
    """Arrays, sparse matrices, frames or series, one under another."""
    if pieces[0] is None or len(pieces) == 1:
        return pieces[0]
    if sparse.issparse(pieces[0]):
        return sparse.vstack(pieces, format="csr")
    if nw.dependencies.is_into_dataframe(pieces[0]):
        return nw.concat([nw.from_native(piece, eager_only=True) for piece in pieces]).to_native()
    return np.concatenate(pieces)


def _first(loaders: list[Callable[[], Any]], counts: Sequence[int]) -> Iterable[Callable[[], Any]]:
    return itertools.islice(itertools.compress(loaders, counts), 1)


def _take(values: Any, positions: np.ndarray) -> Any:
    if hasattr(values, "iloc"):
        return values.iloc[positions]
    return (values.tocsr() if sparse.issparse(values) else values)[positions]


def _rows_at(part: Partition, positions: np.ndarray) -> Rows | None:
    return part.data.take(positions - part.first_row) if len(positions) else None
