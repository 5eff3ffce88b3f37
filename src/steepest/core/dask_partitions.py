"""Partitions that stay on Dask's workers. This module imports Dask, so import it late.

Dask places the partitions, and computes them again when a worker is lost. Each worker gets one
actor that holds its partitions and their state. A call to an actor bypasses the scheduler's queue,
so a round takes a millisecond or two, where a task takes ten times as long.
"""

import pickle
import re
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle
import dask
import dask.array
import numpy as np
from distributed import Client, Future, KilledWorker, get_worker

from steepest.core.dask_waiting import MEMORY_REMEDY, POLL_SECONDS, ClusterWatch, gather
from steepest.core.errors import SteepestError
from steepest.core.partitions import (
    Partition,
    Partitions,
    Result,
    Rows,
    Traffic,
    apply_step,
    as_rows,
    bind_call,
    common_head,
    is_dask,
    partition_positions,
    summarise,
)
from steepest.core.threads import map_threads, serial_blas, sum_blocks
from steepest.core.workers import current_client

_MAX_TRIES = 5
_SHUFFLE = re.compile("(?i)shuffle|barrier|p2p")


def from_dask(X: Any, y: Any = None, weights: Any = None) -> Partitions:
    """A Dask array or frame, with ``y`` and ``weights`` that are Dask's too or in memory."""
    if X.ndim != 2:
        raise SteepestError(f"X must have rows and columns; this one has {X.ndim} dimension(s).")
    blocks = row_pieces(X)
    vectors = _split_like(X, blocks, y, "y"), _split_like(X, blocks, weights, "sample_weight")
    return from_delayed([dask.delayed(Rows)(*row) for row in zip(blocks, *vectors, strict=True)])


def from_delayed(loaders: Iterable[Any]) -> Partitions:
    """A partition for each ``dask.delayed`` value, or function to run on a worker.

    Each gives X or ``Rows``. With no ``distributed.Client`` open, they are computed here, one at a
    time and again on each pass; after a shuffle, once, into temporary files.
    """
    pieces = [dask.delayed(load)() if not is_dask(load) else load for load in loaders]
    if (client := current_client()) is None:
        if _are_shuffled(pieces):
            return Partitions.from_loaders(_Spill(pieces).loaders())
        return Partitions.from_loaders([partial(piece.compute) for piece in pieces])
    futures = client.compute(pieces)
    summaries = gather(client, client.map(summarise, futures, pure=False))
    head, counts = common_head(summaries), [summary.rows for summary in summaries]
    kept = [future for future, count in zip(futures, counts, strict=True) if count]
    return DaskPartitions(client, kept, counts, head, Traffic(), steps=())


def row_pieces(collection: Any, optimise: bool = True) -> list[Any]:
    """A delayed value for each block of rows, with all its columns. ``optimise`` is for arrays."""
    if isinstance(collection, dask.array.Array):
        if collection.ndim == 2 and collection.numblocks[1] > 1:
            collection = collection.rechunk({1: -1})
        return list(collection.to_delayed(optimize_graph=optimise).ravel())
    pieces = collection.to_delayed()
    # Optimising may merge Parquet files, and not the same ones for X, y and the user's frame.
    # And it would shuffle X and y apart, each into an order of its own.
    if len(pieces) != collection.npartitions or _are_shuffled(pieces):
        pieces = collection.to_delayed(optimize_graph=False)
    return list(pieces)


def _are_shuffled(pieces: Sequence[Any]) -> bool:
    """Whether a shuffle makes any of them, as after a merge or a set_index.

    Dask shows that only in the names of its tasks, which a test holds it to.
    """
    graphs = {id(piece.dask): piece.dask for piece in pieces}.values()
    names = {key[0] if isinstance(key, tuple) else key for graph in graphs for key in graph}
    return any(_SHUFFLE.search(str(name)) for name in names)


class _Spill:
    """Pieces that were computed together into files, which last as long as this object.

    Each run of a shuffle may order the rows anew, and a fit keeps state for each row.
    """

    def __init__(self, pieces: Sequence[Any]) -> None:
        folder = tempfile.mkdtemp(prefix="steepest-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self._files = [Path(folder, str(number)) for number in range(len(pieces))]
        writes = map(dask.delayed(_write_piece), self._files, pieces)
        dask.compute(*writes, optimize_graph=False)

    def loaders(self) -> list[Callable[[], Any]]:
        return [partial(self._read, file) for file in self._files]

    def _read(self, file: Path) -> Any:
        return pickle.loads(file.read_bytes())


def _write_piece(file: Path, piece: Any) -> None:
    file.write_bytes(pickle.dumps(piece))


def _split_like(X: Any, blocks: list[Any], vector: Any, name: str) -> list[Any]:
    """``vector`` in delayed pieces that match the ``blocks`` of ``X``."""
    if vector is None:
        return [None] * len(blocks)
    if is_dask(vector) and not _has_known_chunks(vector):
        if len(pieces := row_pieces(vector)) == len(blocks):
            return pieces  # Their lengths are compared once they have been computed.
        if isinstance(vector, dask.array.Array):
            vector = vector.copy().compute_chunk_sizes()
        else:
            vector = vector.to_dask_array(lengths=True)
    counts = X.chunks[0] if _has_known_chunks(X) else dask.compute(*map(dask.delayed(len), blocks))
    if not is_dask(vector):
        vector = np.asarray(vector) if np.ndim(vector) else np.full(sum(counts), vector)
    if len(vector) != sum(counts):
        raise SteepestError(f"X has {sum(counts):,} rows, but {name} has {len(vector):,}.")
    if is_dask(vector):
        return row_pieces(vector.rechunk({0: counts}))
    return [dask.delayed(piece) for piece in np.split(vector, np.cumsum(counts)[:-1])]


def _has_known_chunks(collection: Any) -> bool:
    return isinstance(collection, dask.array.Array) and not np.isnan(collection.shape[0])


class _WorkerLostError(Exception):
    pass


class DaskPartitions(Partitions):
    """Partitions on workers. ``steps`` are the ``derive`` calls that the workers apply in turn."""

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
        self._partitions = []
        self._actors: dict[str, tuple[Any, list[int]]] = {}

    def map(
        self, function: Callable[..., Result], *arguments: Any, each: Sequence[Any] | None = None
    ) -> list[Result]:
        results: dict[int, Result] = {}
        for numbers, worker_results in self._broadcast(function, arguments, each, subtotal=False):
            results.update(zip(numbers, worker_results, strict=True))
        return [results[number] for number in range(len(results))]

    def sum(
        self, function: Callable[..., Result], *arguments: Any, any_order: bool = False
    ) -> Result:
        if any_order:
            subtotals = self._broadcast(function, arguments, None, subtotal=True)
            return sum_blocks(lambda pair: pair[1], subtotals, 1)
        return sum_blocks(lambda result: result, self.map(function, *arguments), 1)

    def derive(self, function: Callable[..., Any] | None = None, *arguments: Any) -> Partitions:
        steps = (*self._steps, partial(apply_step, function, arguments))
        return DaskPartitions(
            self._client, self._futures, self.counts, self.head, self.traffic, steps
        )

    def _broadcast(
        self,
        function: Callable[..., Any],
        arguments: tuple,
        each: Sequence[Any] | None,
        subtotal: bool,
    ) -> list[tuple[list[int], Any]]:
        """Call every worker. Returns each one's partition numbers and result."""
        request = cloudpickle.dumps((function, arguments, subtotal))
        for _ in range(_MAX_TRIES):
            try:
                self._actors = self._actors or self._start_actors()
                answers = self._exchange(request, each)
                break
            except _WorkerLostError:
                self._actors = {}
        else:
            raise SteepestError(f"A worker was lost in {_MAX_TRIES} tries running. {MEMORY_REMEDY}")
        for _, (error, _) in answers:
            if error is not None:
                raise error
        return [(numbers, result) for numbers, (_, result) in answers]

    def _exchange(self, request: bytes, each: Sequence[Any] | None) -> list[tuple[list[int], Any]]:
        self.traffic.rounds += 1
        pending = []
        for address, (actor, numbers) in self._actors.items():
            own_arguments = pickle.dumps(None if each is None else {n: each[n] for n in numbers})
            self.traffic.sent += len(request) + len(own_arguments)
            try:
                pending.append((address, numbers, actor.run(request, own_arguments)))
            except (RuntimeError, ValueError) as error:  # The actor's worker has gone.
                raise _WorkerLostError from error
        answers = [(numbers, self._await(address, call)) for address, numbers, call in pending]
        self.traffic.received += sum(len(answer) for _, answer in answers)
        return [(numbers, pickle.loads(answer)) for numbers, answer in answers]

    def _await(self, address: str, call: Any, watch: ClusterWatch | None = None) -> Any:
        while True:
            try:
                return call.result(timeout=POLL_SECONDS)
            except TimeoutError:
                if address not in self._client.nthreads():
                    raise _WorkerLostError from None
                if watch:
                    watch.check()
            except MemoryError as error:
                raise SteepestError(
                    f"A Dask worker cannot hold its share of the partitions. {MEMORY_REMEDY}"
                ) from error
            except (OSError, KeyError, KilledWorker, CancelledError) as error:
                raise _WorkerLostError from error  # The function's own errors are returned.

    def _start_actors(self) -> dict[str, tuple[Any, list[int]]]:
        """An actor on each worker that has partitions, once all of them are in memory."""
        client, positions = self._client, partition_positions(self.counts)
        by_worker: dict[str, list[int]] = {}  # Partition numbers.
        holders = client.who_has(self._futures)
        if not all(holders.get(future.key) for future in self._futures):
            gather(client, client.map(type, self._futures, pure=False))
            holders = client.who_has(self._futures)
        for number, future in enumerate(self._futures):
            if not holders.get(future.key):
                raise _WorkerLostError
            address = min(holders[future.key], key=lambda holder: len(by_worker.get(holder, ())))
            by_worker.setdefault(address, []).append(number)
        steps = cloudpickle.dumps(self._steps)
        self.traffic.sent += len(steps) * len(by_worker)
        actors = {
            address: client.submit(
                _PartitionActor,
                steps,
                [positions[number] for number in numbers],
                *[self._futures[number] for number in numbers],
                key=f"steepest-{uuid.uuid4().hex}",
                workers=[address],
                actor=True,
            )
            for address, numbers in by_worker.items()
        }
        watch = ClusterWatch(client)  # A paused worker answers its actor's calls, but starts none.
        return {
            address: (self._await(address, actors[address], watch), by_worker[address])
            for address in actors
        }


class _PartitionActor:
    """One worker's partitions, with their state."""

    def __init__(self, steps: bytes, positions: list[tuple[int, int, int]], *loaded: Any) -> None:
        self.threads = get_worker().state.nthreads
        self.steps = steps  # Applied by the first call, which can return their errors.
        self.partitions = [
            Partition(partial(as_rows, data), *position, resident=True)
            for data, position in zip(loaded, positions, strict=True)
        ]

    def run(self, request: bytes, each: bytes) -> bytes:
        """Returns the pickled pair (error, result), of which one is ``None``."""
        try:
            for step in pickle.loads(self.steps):
                self.partitions = [partition.derived(step) for partition in self.partitions]
            self.steps = pickle.dumps(())
            function, arguments, subtotal = pickle.loads(request)
            work = bind_call(function, arguments, pickle.loads(each))
            run_all = sum_blocks if subtotal else map_threads
            with serial_blas():
                result = run_all(work, self.partitions, self.threads)
            return cloudpickle.dumps((None, result))
        except Exception as error:
            return cloudpickle.dumps((error, None))
