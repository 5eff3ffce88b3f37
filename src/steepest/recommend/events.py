"""Who met which item, with what value and when: a sparse matrix with a row for each user."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse

from steepest.core.errors import SteepestError
from steepest.tables.schema import Frozen

FEEDBACKS = ("ratings", "binary", "implicit")


def _picked(array: np.ndarray | None, which: np.ndarray) -> np.ndarray | None:
    return None if array is None else array[which]


@dataclass(frozen=True)
class Events(Frozen):
    """CSR form: row r has the events from ``starts[r]`` to ``starts[r + 1]``, by rising column."""

    starts: np.ndarray  # int64
    others: np.ndarray  # int32 columns
    columns: int
    values: np.ndarray | None = None  # float32; None stands for ones
    times: np.ndarray | None = None  # float64

    @classmethod
    def merged(
        cls,
        rows: np.ndarray,
        others: np.ndarray,
        shape: tuple[int, int],
        feedback: str,
        values: np.ndarray | None = None,
        times: np.ndarray | None = None,
    ) -> "Events":
        """One event for each pair. Of repeats, a rating is the latest (without times, the mean),
        binary feedback is 1 if any was, and implicit feedback adds up.
        """
        keys: np.ndarray = rows.astype(np.int32 if shape[0] * shape[1] < 2**31 else np.int64)
        keys *= shape[1]
        keys += others
        if values is None and times is None:
            keys.sort()
        else:
            order = keys.argsort()
            keys, values, times = keys[order], _picked(values, order), _picked(times, order)
        if (repeats := keys[1:] == keys[:-1]).any():
            firsts = np.flatnonzero(np.append(True, ~repeats))
            values = np.ones(len(keys), np.float32) if values is None else values
            values, times = _combined(firsts, feedback, values, times)
            keys = keys[firsts]
        starts = keys.searchsorted(np.arange(shape[0] + 1, dtype=keys.dtype) * shape[1])
        keys %= shape[1]
        values = None if values is None else values.astype(np.float32, copy=False)
        return cls(starts, keys.astype(np.int32, copy=False), shape[1], values, times)

    def __len__(self) -> int:
        return len(self.others)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.starts) - 1, self.columns

    @cached_property
    def counts(self) -> np.ndarray:
        return np.diff(self.starts)

    @property
    def amounts(self) -> np.ndarray:
        return np.ones(len(self), np.float32) if self.values is None else self.values

    def owners(self) -> np.ndarray:
        """Each event's row."""
        return np.repeat(np.arange(self.shape[0], dtype=np.int32), self.counts)

    def row_sums(self) -> np.ndarray:
        return np.bincount(self.owners(), self.values, self.shape[0])

    def column_sums(self) -> np.ndarray:
        sums = np.zeros(self.columns)
        for start in range(0, len(self), 2**20):  # bincount copies its input into wider types.
            part = slice(start, start + 2**20)
            weights = None if self.values is None else self.values[part]
            sums += np.bincount(self.others[part], weights, self.columns)
        return sums

    def with_values(self, values: np.ndarray | None) -> "Events":
        return replace(self, values=None if values is None else np.asarray(values, np.float32))

    def kept(self, mask: np.ndarray) -> "Events":
        """The events that ``mask`` marks, in a matrix of the same shape."""
        at = np.flatnonzero(mask)
        return self._taken(at.searchsorted(self.starts), at)

    def of_rows(self, rows: np.ndarray) -> "Events":
        """These rows, in this order. Row -1 is empty."""
        counts = np.where(rows < 0, 0, self.counts[rows])
        starts = np.zeros(len(rows) + 1, np.int64)
        counts.cumsum(out=starts[1:])
        at = (self.starts[rows] - starts[:-1]).repeat(counts) + np.arange(starts[-1])
        return self._taken(starts, at)

    def followed_by(self, later: "Events", feedback: str) -> "Events":
        """Both sets of events, merged as if all of ``later`` came after these."""
        times = np.zeros(len(self)) if self.times is None else self.times
        newest = np.full(len(later), np.nextafter(times.max(initial=0), np.inf))
        return Events.merged(
            np.append(self.owners(), later.owners()),
            np.append(self.others, later.others),
            self.shape,
            feedback,
            np.append(self.amounts, later.amounts),
            np.append(times, newest),
        )

    def _taken(self, starts: np.ndarray, at: np.ndarray) -> "Events":
        values, times = _picked(self.values, at), _picked(self.times, at)
        return Events(starts, self.others[at], self.columns, values, times)

    def matrix(self, values: np.ndarray | None = None) -> scipy.sparse.csr_array:
        starts = self.starts.astype(np.int32)  # SciPy would otherwise widen the columns.
        values = self.amounts if values is None else values
        return scipy.sparse.csr_array((values, self.others, starts), shape=self.shape)

    def transposed(self) -> "Events":
        """A row for each column, without the times."""
        stand_in = np.ones(len(self), bool) if self.values is None else None
        turned = self.matrix(stand_in).tocsc()
        values = None if self.values is None else turned.data
        starts, others = turned.indptr.astype(np.int64), turned.indices.astype(np.int32, copy=False)
        return Events(starts, others, self.shape[0], values)

    def values_at(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """The value of each pair; 0 where there is no event, or the column is -1."""
        if not len(self):
            return np.zeros(others.shape)
        keys = self.owners().astype(np.int64) * self.columns + self.others
        wanted = rows.astype(np.int64) * self.columns + others
        at = np.minimum(keys.searchsorted(wanted), len(keys) - 1)
        return np.where((keys[at] == wanted) & (others >= 0), self.amounts[at], 0)

    def _check_loaded(self) -> None:
        starts, others = self.starts, self.others
        if not (
            (starts.dtype, starts.ndim, others.dtype, others.ndim) == (np.int64, 1, np.int32, 1)
            and (starts[0], starts[-1]) == (0, len(others))
            and (self.counts >= 0).all()
            and ((others >= 0) & (others < self.columns)).all()
            and all(one is None or one.shape == others.shape for one in (self.values, self.times))
            and self.amounts.dtype == np.float32
        ):
            raise SteepestError("its events are not a sparse matrix")


def _combined(
    firsts: np.ndarray, feedback: str, values: np.ndarray, times: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None]:
    latest = None if times is None else np.maximum.reduceat(times, firsts)
    if feedback != "ratings":
        return (np.maximum if feedback == "binary" else np.add).reduceat(values, firsts), latest
    counted = np.ones(len(values))
    if latest is not None:
        counted *= times == latest.repeat(np.diff(firsts, append=len(values)))
    return np.add.reduceat(counted * values, firsts) / np.add.reduceat(counted, firsts), latest


@dataclass(frozen=True)
class Scale:
    """What the values of the training events are like."""

    feedback: str
    low: float
    high: float
    mean: float
    spread: float
    poor: float  # A rating this low shows no liking,
    good: float  # and one this high full liking. For implicit feedback, the usual amount.

    @classmethod
    def of(cls, events: Events, feedback: str) -> "Scale":
        values = events.values
        if values is None:
            return cls(feedback, 1.0, 1.0, 1.0, 1.0, 0.0, 1.0)
        low, high = float(values.min()), float(values.max())
        mean, spread = float(values.mean(dtype=np.float64)), float(values.std(dtype=np.float64))
        sample = values[:: len(values) // 100_000 + 1]
        poor, good = 0.0, 1.0
        if feedback == "binary":
            low, high = poor, good
        elif feedback == "implicit" and sample.any():
            good = float(np.median(sample[sample > 0]))
        elif feedback == "ratings":
            poor, good = np.quantile(sample, [0.005, 0.995]).tolist()
            if poor == good:
                poor, good = (low, high) if low < high else (high - max(1, abs(high)), high)
        return cls(feedback, low, high, mean, spread or 1.0, poor, good)

    def is_liked(self, values: np.ndarray) -> np.ndarray:
        return values >= np.float32(self.mean) if self.feedback == "ratings" else values > 0

    def liking(self, events: Events) -> Events:
        """Each event as a sign of interest: 0 for none, 1 for a top rating or a usual click."""
        if events.values is None:
            return events
        if self.feedback == "implicit":  # The hundredth play says less than the first.
            return events.with_values(np.log2(1 + events.values / self.good))
        return events.with_values(
            np.clip((events.values - self.poor) / (self.good - self.poor), 0, 1)
        )
