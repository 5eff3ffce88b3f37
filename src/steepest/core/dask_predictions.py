"""Predictions and transforms of Dask collections, which run only when they are computed."""

import copy
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from steepest.core.partitions import Partition, Partitions, is_dask, is_partitioned

Method = TypeVar("Method", bound=Callable[..., Any])


def by_partition(method: Method) -> Method:
    """Let ``method(self, X)``, which gives an array with an entry for each row, take partitions.

    A Dask array or frame gives a lazy Dask array, with the same chunks.
    ``Partitions`` give a plain array.
    """

    @functools.wraps(method)
    def wrapper(self: Any, X: Any) -> Any:
        if type(X) is np.ndarray or not is_partitioned(X):
            return method(self, X)
        if isinstance(X, Partitions):
            return np.concatenate(X.map(_apply_to_partition, self, method.__name__))
        return _lazy_result(self, method.__name__, X)

    return wrapper  # type: ignore[return-value]


def computed(*values: Any) -> tuple:
    """The values, with those that are Dask's computed, as a metric needs them."""
    if not any(map(is_dask, values)):
        return values
    import dask

    from steepest.core.dask_partitions import row_pieces

    # In one graph, so that a shuffle which they share runs once and leaves their rows paired.
    pieces = [row_pieces(value, optimise=False) if is_dask(value) else [] for value in values]
    results = dask.compute(*pieces, optimize_graph=False)
    return tuple(
        np.concatenate(parts) if parts else value
        for value, parts in zip(values, results, strict=True)
    )


def _lazy_result(model: Any, method: str, X: Any) -> Any:
    import dask
    import dask.array

    from steepest.core.dask_partitions import row_pieces

    # One made-up row shows the result's shape and type, and refuses wrong columns at once.
    if isinstance(X, dask.array.Array):
        row, counts = np.zeros((1, *X.shape[1:]), X.dtype), X.chunks[0]
    else:
        row, counts = _example_row(X), None
    example = np.asarray(getattr(model, method)(row))
    empty = example[:0]
    snapshot = dask.delayed(copy.deepcopy(model), traverse=False)  # Safe from a later fit.
    pieces = row_pieces(X)
    return dask.array.concatenate(
        [
            dask.array.from_delayed(
                dask.delayed(_apply_to_block)(piece, snapshot, method, empty),
                (count, *example.shape[1:]),
                meta=empty,
            )
            for piece, count in zip(pieces, counts or [np.nan] * len(pieces), strict=True)
        ]
    )


def _example_row(frame: Any) -> Any:
    from dask.dataframe.dispatch import meta_nonempty
    from dask.dataframe.utils import make_meta

    return meta_nonempty(make_meta(frame)).iloc[:1]


def _apply_to_block(X: Any, model: Any, method: str, empty: np.ndarray) -> np.ndarray:
    return np.asarray(getattr(model, method)(X)) if X.shape[0] else empty


def _apply_to_partition(partition: Partition, model: Any, method: str) -> np.ndarray:
    return np.asarray(getattr(model, method)(partition.X))
