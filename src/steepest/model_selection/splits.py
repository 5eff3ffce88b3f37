"""Honest splits: forward in time, else whole groups, else twins together, else by strata."""

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse
from scipy.sparse import csgraph

from steepest.core.errors import SteepestError, did_you_mean
from steepest.model_selection.dependence import (
    Source,
    find_source,
    find_time,
    find_twins,
    moments,
    runs_in_row_order,
)
from steepest.model_selection.dependence.labels import codes_of
from steepest.report.words import listed

Fold = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False)
class SplitPlan:
    """How a table's rows may be divided. Methods return sorted positions among the plan's rows.

    Rows that share a ``unit`` are never parted. In a time series, units are moments, in order.
    """

    kind: str  # "time", "groups", "twins", "strata" (classes) or "random" (numbers)
    unit: np.ndarray
    strata: np.ndarray  # Each row's class, or its band of the target's range.
    are_classes: bool
    reason: str  # How the rows are split and why, for the user.
    columns: tuple[str, ...] = ()
    source: Source | None = None  # One that was found. The units are its own if kind is "groups".

    def __len__(self) -> int:
        return len(self.unit)

    def take(self, rows: np.ndarray) -> "SplitPlan":
        """The plan for just ``rows``, whose positions then count from 0."""
        source = self.source and dataclasses.replace(self.source, unit=self.source.unit[rows])
        unit, strata = self.unit[rows], self.strata[rows]
        return dataclasses.replace(self, unit=unit, strata=strata, source=source)

    def by(self, kind: str, unit: np.ndarray, reason: str, *columns: str) -> "SplitPlan":
        """Another way to split the same rows."""
        return dataclasses.replace(self, kind=kind, unit=unit, reason=reason, columns=columns)

    def column_for(self, kind: str) -> str | None:
        """The column of the groups or of the time, if the plan is of that ``kind`` and has one."""
        return self.columns[0] if self.kind == kind and self.columns else None

    def holdout(self, share: float = 0.2, seed: int = 0) -> Fold:
        """The rows to keep, and about ``share`` of the rows to hold out."""
        if self.kind == "time":
            held = self.unit >= self._moments_at(np.array([1 - share]))[0]
        else:
            random = np.random.default_rng(seed)
            unit, order, strata, sizes = self._dealt(random)
            # The only example of a class, or most of the table, is needed for learning.
            alone = self.are_classes & (np.bincount(strata)[strata] == 1)
            needed = alone | (sizes > len(self) / 2)
            order = order[~needed[order]] if not needed.all() else order
            steps = np.floor(random.random() + share * np.arange(len(order) + 1))
            chosen = order[np.diff(steps) > 0]
            held = np.isin(unit, chosen if len(chosen) else order[:1])
        return np.flatnonzero(~held), np.flatnonzero(held)

    def folds(self, count: int | None = None, seed: int = 0) -> list[Fold]:
        """(training, validation) rows: by default 5 folds, 3 above 50,000 rows, and one hold-out
        above 100,000. A time series is validated on its later half, each fold from its own past.
        """
        count = count or (5 if len(self) <= 50_000 else 3 if len(self) <= 100_000 else 1)
        if count == 1:
            return [self.holdout(0.2, seed)]
        if self.kind == "time":
            starts = self._moments_at(np.linspace(0.5, 1, count, endpoint=False))
            fold = np.searchsorted(starts, self.unit, side="right")
            return [
                (np.flatnonzero(fold < k), np.flatnonzero(fold == k))
                for k in range(1, len(starts) + 1)
            ]
        unit, order, _, _ = self._dealt(np.random.default_rng(seed))
        count = min(count, len(order))
        fold = (np.argsort(order) % count)[unit]
        return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(count)]

    def subset(self, rows: np.ndarray, share: float, seed: int = 0) -> np.ndarray:
        """About ``share`` of ``rows``, with every class; of a time series, the latest.

        With the same seed, a smaller subset lies within a larger one.
        """
        unit, strata, sizes = self.take(rows)._units()
        if self.kind == "time":
            later = sizes[::-1].cumsum()[::-1] - sizes
            return rows[(later < share * len(rows))[unit]]
        order = np.lexsort((np.random.default_rng(seed).random(len(sizes)), strata))
        totals = np.bincount(strata, sizes)
        earlier = np.empty(len(sizes))
        earlier[order] = sizes[order].cumsum() - sizes[order]
        earlier -= (totals.cumsum() - totals)[strata]
        return rows[((earlier == 0) | (earlier + sizes / 2 <= share * totals[strata]))[unit]]

    def units(self, rows: np.ndarray | None = None) -> np.ndarray | None:
        """The independent unit of each of ``rows``, for intervals; ``None`` if it is the row.

        In a time series it is one of 20 stretches, long enough to be nearly independent. Where
        the rows fill only a few moments, as in a panel's last year, it is their source.
        """
        which = slice(None) if rows is None else rows
        unit = self.unit[which]
        if self.kind == "time":
            stretch = np.searchsorted(np.sort(unit), unit) * 20 // len(unit)
            if len(np.unique(stretch)) >= 5:
                return stretch
            return None if self.source is None else self.source.unit[which]
        return unit if self.kind in ("groups", "twins") else None

    def _moments_at(self, shares: np.ndarray) -> np.ndarray:
        """The distinct moments that have about ``shares`` of the rows, and some, before them."""
        distinct, sizes = np.unique(self.unit, return_counts=True)
        self._require_two(len(distinct))
        middles = (sizes.cumsum() - sizes / 2) / len(self)
        return distinct[np.unique(np.searchsorted(middles, shares).clip(1, len(distinct) - 1))]

    def _units(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's unit, counted from 0; each unit's rarest stratum; each unit's size."""
        _, unit, sizes = np.unique(self.unit, return_inverse=True, return_counts=True)
        rarity = np.argsort(np.argsort(np.bincount(self.strata), kind="stable"))
        strata = np.full(len(sizes), len(rarity))
        np.minimum.at(strata, unit, rarity[self.strata])
        return unit, strata, sizes

    def _dealt(self, random: np.random.Generator) -> tuple[np.ndarray, ...]:
        """As ``_units``, with an order in which dealing them out balances strata and sizes."""
        unit, strata, sizes = self._units()
        self._require_two(len(sizes))
        order = random.permutation(len(sizes))
        bands = 64 * strata + np.log2(sizes).astype(np.int64)
        return unit, order[np.argsort(bands[order], kind="stable")], strata, sizes

    def _require_two(self, units: int) -> None:
        if units < 2:
            what = f"different values of {self.columns[0]!r}" if self.columns else "rows"
            raise SteepestError(f"There are too few {what} to hold some out for an honest score.")


def plan_split(
    X: Any,
    y: np.ndarray,
    task: str,
    *,
    group: Any = None,
    time: Any = None,
    features: list[str] | None = None,
    known: Collection[str] = (),
) -> SplitPlan:
    """Decide how to split the rows of ``X``, a Polars frame or an array.

    ``y`` holds numbers or class codes. ``group`` and ``time`` are a column's name, a value for
    each row, or ``False`` for none; by default they are looked for, but no group among the
    ``known`` columns. Twins are rows that agree in ``features``, by default in every column.
    """
    if isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "biuf":
        X = pl.from_numpy(X, orient="row")
    frame = X if isinstance(X, pl.DataFrame) else pl.DataFrame()
    are_classes = task == "classification"
    source = find_source(frame, y, task, known) if group is None else None
    spread = "keeping each class's share" if are_classes else "across the target's range"
    plan = SplitPlan(
        "strata" if are_classes else "random",
        np.arange(len(y)),
        y.astype(np.int64) if are_classes else _bands(y),
        are_classes,
        f"at random, {spread}",
        source=source,
    )
    has_group, evidence = group is not None and group is not False, ""
    if time is None and not has_group and (found := find_time(frame, y, task)):
        time, evidence = found[0], f", because {found[1]}"
    if time is not None and time is not False:
        column = _column(frame, time, "time")
        if not (column.dtype.is_numeric() or column.dtype.is_temporal()):
            raise SteepestError(
                f"The time column {column.name!r} holds text. Choose a column of dates or numbers."
            )
        when = moments(frame if isinstance(time, str) else column.to_frame(), column.name)
        # A row with no time counts as the earliest, so it is never scored.
        unit = np.unique(np.where(np.isnan(when), -np.inf, when), return_inverse=True)[1]
        return plan.by("time", unit, f"forward in time by {column.name!r}{evidence}", column.name)
    if has_group:
        column = _column(frame, group, "group")
        reason = f"with each {column.name!r} on one side"
        return plan.by("groups", codes_of(column), reason, column.name)
    inputs = frame if features is None else frame[features]
    twins = find_twins(inputs, y)
    if source and source.is_new:
        unit, names = _merged(source.unit, twins), source.columns
        if len(names) > 1:
            return plan.by(
                "groups", unit, f"with rows that agree in {listed(map(repr, names), 4)} on one side"
            )
        return plan.by("groups", unit, f"with each {names[0]!r} on one side", *names)
    if time is None and runs_in_row_order(inputs, y, task):
        reason = "forward in the order of the rows, because each is like the one before"
        return plan.by("time", np.arange(len(y)), reason)
    if twins is not None:
        repeats = int((twins != np.arange(len(y))).sum())
        return plan.by("twins", twins, f"with repeated rows ({repeats:,}) kept beside their twins")
    return plan


def _merged(unit: np.ndarray, twins: np.ndarray | None) -> np.ndarray:
    """Sources that hold copies of one row count as one, unless that would join too many."""
    if twins is None:
        return unit
    links = sparse.coo_array((np.ones(len(unit)), (unit, unit[twins])), (unit.max() + 1,) * 2)
    merged = csgraph.connected_components(links, directed=False)[1][unit].astype(np.int64)
    return merged if np.bincount(merged).max() <= 3 * np.bincount(unit).max() else unit


def _bands(y: np.ndarray) -> np.ndarray:
    count = min(10, max(1, len(y) // 25))
    return np.searchsorted(np.quantile(y, np.arange(1, count) / count), y)


def _column(frame: pl.DataFrame, given: Any, role: str) -> pl.Series:
    if not isinstance(given, str):
        values = np.asarray(given)
        return pl.Series(role, values.tolist() if values.dtype == object else values, strict=False)
    if given not in frame.columns:
        hint = did_you_mean(given, frame.columns)
        raise SteepestError(f"There is no {role} column {given!r}. {hint}")
    return frame[given]
