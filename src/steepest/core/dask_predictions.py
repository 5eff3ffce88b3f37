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

    A Dask array or frame gives a lazy Dask array, cut alike. ``Partitions`` give a plain array.
    """

    @functools.wraps(method)
    def on_any_rows(self: Any, X: Any) -> Any:
        if type(X) is np.ndarray or not is_partitioned(X):
            return method(self, X)
        if isinstance(X, Partitions):
            return np.concatenate(X.map(_on_partition, self, method.__name__))
        return _lazily(self, method.__name__, X)

    return on_any_rows  # type: ignore[return-value]


def computed(*values: Any) -> tuple:
    """The values, with those that are Dask's computed, as a metric needs them."""
    return tuple(value.compute() if is_dask(value) else value for value in values)


def _lazily(model: Any, name: str, X: Any) -> Any:
    import dask
    import dask.array

    from steepest.core.dask_partitions import row_pieces

    # One made-up row shows the result's shape and type, and refuses wrong columns at once.
    if isinstance(X, dask.array.Array):
        row, counts = np.zeros((1, *X.shape[1:]), X.dtype), X.chunks[0]
    else:
        row, counts = _made_up_row(X), None
    example = np.asarray(getattr(model, name)(row))
    nothing = example[:0]
    frozen = dask.delayed(copy.deepcopy(model), traverse=False)  # A later fit must not show.
    pieces = row_pieces(X)
    return dask.array.concatenate(
        [
            dask.array.from_delayed(
                dask.delayed(_on_rows)(piece, frozen, name, nothing),
                (count, *example.shape[1:]),
                meta=nothing,
            )
            for piece, count in zip(pieces, counts or [np.nan] * len(pieces), strict=True)
        ]
    )


def _made_up_row(frame: Any) -> Any:
    from dask.dataframe.dispatch import meta_nonempty
    from dask.dataframe.utils import make_meta

    return meta_nonempty(make_meta(frame)).iloc[:1]


def _on_rows(X: Any, model: Any, name: str, nothing: np.ndarray) -> np.ndarray:
    return np.asarray(getattr(model, name)(X)) if X.shape[0] else nothing


def _on_partition(part: Partition, model: Any, name: str) -> np.ndarray:
    return np.asarray(getattr(model, name)(part.X))
