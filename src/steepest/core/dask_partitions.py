"""Partitions that stay on Dask's workers. This module imports Dask, so import it late.

Dask places the partitions, and computes them again when a worker is lost. Each worker gets one
actor that holds its share and their state: a call to an actor passes no scheduler queue, so a round
takes a millisecond or two, where a task takes ten times as long.
"""

import pickle
import uuid
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError
from functools import partial
from typing import Any

import cloudpickle
import dask
import dask.array
import numpy as np
from distributed import Client, Future, KilledWorker, get_worker

from steepest.core.errors import SteepestError
from steepest.core.partitions import (
    Partition,
    Partitions,
    Result,
    Rows,
    Traffic,
    apply_step,
    as_rows,
    bound,
    common_head,
    is_dask,
    outline,
    places,
)
from steepest.core.threads import map_threads, serial_blas, sum_blocks
from steepest.core.workers import current_client

_PATIENCE = 0.5  # Seconds between asking the scheduler whether a silent worker is still there.
_MOST_TRIES = 5


def from_dask(X: Any, y: Any = None, weights: Any = None) -> Partitions:
    """A Dask array or frame, with ``y`` and ``weights`` that are Dask's too or in memory."""
    if X.ndim != 2:
        raise SteepestError(f"X must have rows and columns; this one has {X.ndim} dimension(s).")
    blocks = row_pieces(X)
    beside = [_beside(X, blocks, y, "y"), _beside(X, blocks, weights, "sample_weight")]
    vectors = [[None] * len(blocks) if pieces is None else pieces for pieces in beside]
    return from_delayed([dask.delayed(Rows)(*row) for row in zip(blocks, *vectors, strict=True)])


def from_delayed(loaders: Iterable[Any]) -> Partitions:
    """A partition for each ``dask.delayed`` value, or function to run on a worker.

    Each gives X or ``Rows``. With no ``distributed.Client`` open, they are computed here, one at a
    time and again on each pass.
    """
    pieces = [dask.delayed(load)() if not is_dask(load) else load for load in loaders]
    if (client := current_client()) is None:
        return Partitions.from_loaders([partial(piece.compute) for piece in pieces])
    futures = client.compute(pieces)
    outlines = _gather(client, client.map(outline, futures, pure=False))
    head, counts = common_head(outlines), [found.rows for found in outlines]
    kept = [future for future, count in zip(futures, counts, strict=True) if count]
    return DaskPartitions(client, kept, counts, head, Traffic(), ())


def row_pieces(collection: Any) -> list[Any]:
    """A delayed value for each run of whole rows."""
    if isinstance(collection, dask.array.Array):
        if collection.ndim == 2:
            collection = collection.rechunk({1: -1}) if collection.numblocks[1] > 1 else collection
        return list(collection.to_delayed().ravel())
    pieces = collection.to_delayed()
    # Optimising may merge Parquet files, and not the same ones for X, y and the user's frame.
    if len(pieces) != collection.npartitions:
        pieces = collection.to_delayed(optimize_graph=False)
    return list(pieces)


def _beside(X: Any, blocks: list[Any], vector: Any, name: str) -> list[Any] | None:
    """``vector``, cut where ``X`` is."""
    if vector is None:
        return None
    if is_dask(vector) and not _has_counts(vector):
        if len(pieces := row_pieces(vector)) == len(blocks):
            return pieces  # Their lengths are compared once they have been computed.
        if isinstance(vector, dask.array.Array):
            vector = vector.copy().compute_chunk_sizes()
        else:
            vector = vector.to_dask_array(lengths=True)
    counts = X.chunks[0] if _has_counts(X) else dask.compute(*map(dask.delayed(len), blocks))
    if not is_dask(vector):
        vector = np.asarray(vector) if np.ndim(vector) else np.full(sum(counts), vector)
    if len(vector) != sum(counts):
        raise SteepestError(f"X has {sum(counts):,} rows, but {name} has {len(vector):,}.")
    if is_dask(vector):
        return row_pieces(vector.rechunk({0: counts}))
    return [dask.delayed(piece) for piece in np.split(vector, np.cumsum(counts)[:-1])]


def _has_counts(collection: Any) -> bool:
    return isinstance(collection, dask.array.Array) and not np.isnan(collection.shape[0])


def _gather(client: Client, futures: list[Future]) -> list[Any]:
    try:
        return client.gather(futures)
    except (KilledWorker, CancelledError) as error:
        raise SteepestError(
            f"Dask could not compute a partition ({error}). If workers run out of memory, use "
            "smaller partitions. Data from client.scatter cannot be recovered after a loss."
        ) from error


class _WorkerLostError(Exception):
    pass


class DaskPartitions(Partitions):
    def __init__(
        self,
        client: Client,
        futures: list[Future],
        counts: list[int],
        head: Rows,
        traffic: Traffic,
        steps: tuple,
    ) -> None:
        self._client, self._futures, self._steps = client, futures, steps
        self.counts, self.resident = [count for count in counts if count], True
        self.head, self.traffic = head, traffic
        self.rows, self.features = sum(self.counts), head.X.shape[1]
        self._parts = []
        self._shelves: dict[str, tuple[Any, list[int]]] = {}

    def map(
        self, function: Callable[..., Result], *arguments: Any, each: Sequence[Any] | None = None
    ) -> list[Result]:
        results: dict[int, Result] = {}
        for numbers, found in self._round(function, arguments, each, add=False):
            results.update(zip(numbers, found, strict=True))
        return [results[number] for number in range(len(results))]

    def sum(
        self, function: Callable[..., Result], *arguments: Any, any_order: bool = False
    ) -> Result:
        if any_order:
            return sum_blocks(lambda pair: pair[1], self._round(function, arguments, None, True), 1)
        return sum_blocks(lambda result: result, self.map(function, *arguments), 1)

    def derive(self, function: Callable[..., Any] | None = None, *arguments: Any) -> Partitions:
        steps = (*self._steps, partial(apply_step, function, arguments))
        return DaskPartitions(
            self._client, self._futures, self.counts, self.head, self.traffic, steps
        )

    def _round(
        self, function: Callable[..., Any], arguments: tuple, each: Any, add: bool
    ) -> list[tuple[list[int], Any]]:
        """Each worker's partition numbers, and its answer."""
        request = cloudpickle.dumps((function, arguments, add))
        for _ in range(_MOST_TRIES):
            try:
                self._shelves = self._shelves or self._new_shelves()
                answers = self._exchange(request, each)
                break
            except _WorkerLostError:
                self._shelves = {}
        else:
            raise SteepestError(
                f"A worker was lost in each of {_MOST_TRIES} tries at one step. The workers may be "
                "short of memory: add some, or give each more."
            )
        for _, (error, _) in answers:
            if error is not None:
                raise error
        return [(numbers, result) for numbers, (_, result) in answers]

    def _exchange(self, request: bytes, each: Any) -> list[tuple[list[int], Any]]:
        self.traffic.rounds += 1
        pending = []
        for address, (shelf, numbers) in self._shelves.items():
            own = pickle.dumps(None if each is None else {n: each[n] for n in numbers})
            self.traffic.sent += len(request) + len(own)
            try:
                pending.append((address, numbers, shelf.run(request, own)))
            except RuntimeError as error:  # How an actor says that its worker has gone.
                raise _WorkerLostError from error
        answers = [(numbers, self._await(address, call)) for address, numbers, call in pending]
        self.traffic.received += sum(len(answer) for _, answer in answers)
        return [(numbers, pickle.loads(answer)) for numbers, answer in answers]

    def _await(self, address: str, call: Any) -> Any:
        while True:
            try:
                return call.result(timeout=_PATIENCE)
            except TimeoutError:
                if address not in self._client.nthreads():
                    raise _WorkerLostError from None
            except (OSError, KeyError, KilledWorker, CancelledError) as error:
                raise _WorkerLostError from error  # Our function's own errors come as values.

    def _new_shelves(self) -> dict[str, tuple[Any, list[int]]]:
        """An actor on each worker that has partitions, once all of them are in memory."""
        client, shares, where = self._client, dict[str, list[int]](), places(self.counts)
        holders = client.who_has(self._futures)
        if not all(holders.get(future.key) for future in self._futures):
            _gather(client, client.map(type, self._futures, pure=False))
            holders = client.who_has(self._futures)
        for number, future in enumerate(self._futures):
            if not holders.get(future.key):
                raise _WorkerLostError
            address = min(holders[future.key], key=lambda holder: len(shares.get(holder, ())))
            shares.setdefault(address, []).append(number)
        steps = cloudpickle.dumps(self._steps)
        self.traffic.sent += len(steps) * len(shares)
        made = {
            address: client.submit(
                _Shelf,
                steps,
                [where[number] for number in numbers],
                *[self._futures[number] for number in numbers],
                key=f"steepest-{uuid.uuid4().hex}",
                workers=[address],
                actor=True,
            )
            for address, numbers in shares.items()
        }
        return {address: (self._await(address, made[address]), shares[address]) for address in made}


class _Shelf:
    """One worker's partitions."""

    def __init__(self, steps: bytes, where: list[tuple[int, int, int]], *loaded: Any) -> None:
        self.threads = get_worker().state.nthreads
        self.steps, self.parts = (
            steps,
            [
                Partition(partial(as_rows, data), *place, resident=True)
                for data, place in zip(loaded, where, strict=True)
            ],
        )

    def run(self, request: bytes, each: bytes) -> bytes:
        try:
            for step in pickle.loads(self.steps):
                self.parts = [part.derived(step) for part in self.parts]
            self.steps = pickle.dumps(())
            function, arguments, add = pickle.loads(request)
            work = bound(function, arguments, pickle.loads(each))
            with serial_blas():
                result = (sum_blocks if add else map_threads)(work, self.parts, self.threads)
            return cloudpickle.dumps((None, result))
        except Exception as error:
            return cloudpickle.dumps((error, None))
