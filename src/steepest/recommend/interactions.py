"""The user-item interaction matrix, and statistics of its values."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse

from steepest.core.errors import SteepestError
from steepest.core.validation import check_choice
from steepest.tables.schema import Immutable

FEEDBACK_TYPES = ("ratings", "binary", "implicit")
_BINCOUNT_BLOCK = 2**20  # np.bincount copies its input to 64 bits, so it is given blocks.


def _take(array: np.ndarray | None, indices: np.ndarray) -> np.ndarray | None:
    return None if array is None else array[indices]


@dataclass(frozen=True)
class Interactions(Immutable):
    """A CSR matrix with sorted indices, usually (users, items). Its length is its entry count."""

    indptr: np.ndarray  # int64
    indices: np.ndarray  # int32
    n_columns: int
    values: np.ndarray | None = None  # float32; None stands for ones
    timestamps: np.ndarray | None = None  # float64

    @classmethod
    def from_coo(
        cls,
        rows: np.ndarray,
        columns: np.ndarray,
        shape: tuple[int, int],
        feedback: str,
        values: np.ndarray | None = None,
        timestamps: np.ndarray | None = None,
    ) -> Self:
        """Build the matrix from coordinates, merging duplicates as suits the ``feedback``."""
        keys: np.ndarray = rows.astype(np.int32 if shape[0] * shape[1] < 2**31 else np.int64)
        keys *= shape[1]
        keys += columns
        if values is None and timestamps is None:
            keys.sort()
        else:
            order = keys.argsort()
            keys, values, timestamps = keys[order], _take(values, order), _take(timestamps, order)
        if (is_duplicate := keys[1:] == keys[:-1]).any():
            run_starts = np.flatnonzero(np.append(True, ~is_duplicate))
            values = np.ones(len(keys), np.float32) if values is None else values
            values, timestamps = _merge_duplicates(run_starts, feedback, values, timestamps)
            keys = keys[run_starts]
        indptr = keys.searchsorted(np.arange(shape[0] + 1, dtype=keys.dtype) * shape[1])
        keys %= shape[1]
        return cls(
            indptr=indptr,
            indices=keys.astype(np.int32, copy=False),
            n_columns=shape[1],
            values=None if values is None else values.astype(np.float32, copy=False),
            timestamps=timestamps,
        )

    @classmethod
    def one_per_row(cls, columns: np.ndarray, n_columns: int) -> Self:
        return cls(indptr=np.arange(len(columns) + 1), indices=columns, n_columns=n_columns)

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.indptr) - 1, self.n_columns

    @property
    def data(self) -> np.ndarray:
        """``values``, or ones if there are none."""
        return np.ones(len(self), np.float32) if self.values is None else self.values

    @cached_property
    def row_counts(self) -> np.ndarray:
        return np.diff(self.indptr)

    def column_counts(self) -> np.ndarray:
        return self.with_values(None).column_sums()

    def row_slice(self, row: int) -> slice:
        """The entries of one row."""
        return slice(self.indptr[row], self.indptr[row + 1])

    def row_indices(self) -> np.ndarray:
        """The row of each entry."""
        return np.repeat(np.arange(self.shape[0], dtype=np.int32), self.row_counts)

    def row_sums(self) -> np.ndarray:
        return np.bincount(self.row_indices(), self.values, self.shape[0])

    def column_sums(self) -> np.ndarray:
        sums = np.zeros(self.n_columns)
        for start in range(0, len(self), _BINCOUNT_BLOCK):
            block = slice(start, start + _BINCOUNT_BLOCK)
            weights = None if self.values is None else self.values[block]
            sums += np.bincount(self.indices[block], weights, self.n_columns)
        return sums

    def with_values(self, values: np.ndarray | None) -> Self:
        return replace(self, values=None if values is None else np.asarray(values, np.float32))

    def filter(self, mask: np.ndarray) -> Self:
        """The entries where ``mask`` is true, in a matrix of the same shape."""
        entries = np.flatnonzero(mask)
        return self._take_entries(entries.searchsorted(self.indptr), entries)

    def take_rows(self, rows: np.ndarray) -> Self:
        """These rows, in this order. Row -1 is empty."""
        counts = np.where(rows < 0, 0, self.row_counts[rows])
        indptr = np.zeros(len(rows) + 1, np.int64)
        counts.cumsum(out=indptr[1:])
        entries = (self.indptr[rows] - indptr[:-1]).repeat(counts) + np.arange(indptr[-1])
        return self._take_entries(indptr, entries)

    def _take_entries(self, indptr: np.ndarray, entries: np.ndarray) -> Self:
        return replace(
            self,
            indptr=indptr,
            indices=self.indices[entries],
            values=_take(self.values, entries),
            timestamps=_take(self.timestamps, entries),
        )

    def drop_empty_columns(self) -> tuple[Self, np.ndarray]:
        """The matrix without its empty columns, and the original index of each that is left."""
        columns, indices = np.unique(self.indices, return_inverse=True)
        return replace(self, indices=indices.astype(np.int32), n_columns=len(columns)), columns

    def merge(self, later: "Interactions", feedback: str) -> Self:
        """The entries of both matrices, as if all of ``later`` came after these."""
        timestamps = np.zeros(len(self)) if self.timestamps is None else self.timestamps
        newest = np.full(len(later), np.nextafter(timestamps.max(initial=0), np.inf))
        return self.from_coo(
            rows=np.append(self.row_indices(), later.row_indices()),
            columns=np.append(self.indices, later.indices),
            shape=self.shape,
            feedback=feedback,
            values=np.append(self.data, later.data),
            timestamps=np.append(timestamps, newest),
        )

    def to_csr(self, data: np.ndarray | None = None) -> scipy.sparse.csr_array:
        indptr = self.indptr.astype(np.int32)  # SciPy would otherwise copy the indices to int64.
        data = self.data if data is None else data
        return scipy.sparse.csr_array((data, self.indices, indptr), shape=self.shape)

    def transpose(self) -> "Interactions":
        """The transposed matrix, without timestamps."""
        csc = self.to_csr(np.ones(len(self), bool) if self.values is None else None).tocsc()
        return Interactions(
            indptr=csc.indptr.astype(np.int64),
            indices=csc.indices.astype(np.int32, copy=False),
            n_columns=self.shape[0],
            values=None if self.values is None else csc.data,
        )

    def values_at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The value at each (row, column); 0 where there is no entry or the column is -1."""
        if not len(self):
            return np.zeros(columns.shape)
        keys = self.row_indices().astype(np.int64) * self.n_columns + self.indices
        queries = rows.astype(np.int64) * self.n_columns + columns
        entries = np.minimum(keys.searchsorted(queries), len(keys) - 1)
        return np.where((keys[entries] == queries) & (columns >= 0), self.data[entries], 0)

    def _check_loaded(self) -> None:
        indptr, indices = self.indptr, self.indices
        optional = (self.values, np.float32), (self.timestamps, np.float64)
        if not (
            (indptr.dtype, indptr.ndim, indices.dtype, indices.ndim) == (np.int64, 1, np.int32, 1)
            and (indptr[0], indptr[-1]) == (0, len(indices))
            and (indptr[1:] >= indptr[:-1]).all()
            and ((indices >= 0) & (indices < self.n_columns)).all()
            and all(
                array is None or (array.shape, array.dtype) == (indices.shape, dtype)
                for array, dtype in optional
            )
        ):
            raise SteepestError("its interactions are not a sparse matrix")


def _merge_duplicates(
    run_starts: np.ndarray, feedback: str, values: np.ndarray, timestamps: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """One value and timestamp for each run of duplicates.

    Binary feedback takes the maximum, implicit feedback the sum, and ratings the mean of the
    latest (of all, without timestamps).
    """
    latest = None if timestamps is None else np.maximum.reduceat(timestamps, run_starts)
    if feedback != "ratings":
        reduction = np.maximum if feedback == "binary" else np.add
        return reduction.reduceat(values, run_starts), latest
    weights = np.ones(len(values))
    if latest is not None:
        weights *= timestamps == latest.repeat(np.diff(run_starts, append=len(values)))
    sums = np.add.reduceat(weights * values, run_starts)
    return sums / np.add.reduceat(weights, run_starts), latest


@dataclass(frozen=True)
class FeedbackScale:
    """The type of feedback, and statistics of its values in the training data."""

    feedback: str
    min: float = 1.0
    max: float = 1.0
    mean: float = 1.0
    std: float = 1.0  # 1 if all values are equal
    # The values whose preference is 0 and 1. For implicit feedback, 0 and the median amount.
    zero_preference: float = 0.0
    unit_preference: float = 1.0

    @classmethod
    def fit(cls, interactions: Interactions, feedback: str) -> Self:
        values = interactions.values
        if values is None:
            return cls(feedback)
        low, high = float(values.min()), float(values.max())
        sample = values[:: len(values) // 100_000 + 1]
        zero, unit = 0.0, 1.0
        if feedback == "binary":
            low, high = 0.0, 1.0
        elif feedback == "implicit" and sample.any():
            unit = float(np.median(sample[sample > 0]))
        elif feedback == "ratings":
            zero, unit = np.quantile(sample, [0.005, 0.995]).tolist()
            if zero == unit:
                zero, unit = (low, high) if low < high else (high - max(1, abs(high)), high)
        return cls(
            feedback=feedback,
            min=low,
            max=high,
            mean=float(values.mean(dtype=np.float64)),
            std=float(values.std(dtype=np.float64)) or 1.0,
            zero_preference=zero,
            unit_preference=unit,
        )

    @property
    def score_unit(self) -> float:
        """The scale of a model's raw scores: the ratings' standard deviation, or 1 for logits."""
        return self.std if self.feedback == "ratings" else 1.0

    def smoothed_means(self, sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """A pseudo-count at the global mean fills empty groups, and keeps rates off 0 and 1."""
        pseudo_count = (counts == 0) | (self.feedback == "binary")
        return (sums + pseudo_count * self.mean) / (counts + pseudo_count)

    def is_liked(self, values: np.ndarray) -> np.ndarray:
        return values >= np.float32(self.mean) if self.feedback == "ratings" else values > 0

    def preferences(self, interactions: Interactions) -> Interactions:
        """Any feedback as implicit feedback: 0 for none, 1 for a top rating or a median amount."""
        values = interactions.values
        if values is None:
            return interactions
        if self.feedback == "implicit":  # Repeats have diminishing returns.
            return interactions.with_values(np.log2(1 + values / self.unit_preference))
        span = self.unit_preference - self.zero_preference
        return interactions.with_values(np.clip((values - self.zero_preference) / span, 0, 1))

    def _check_loaded(self) -> None:
        check_choice("feedback", self.feedback, FEEDBACK_TYPES)
        if not self.std > 0:
            raise SteepestError("its ratings have no scale")
