"""Honest splits: forward in time, else whole groups, else duplicates together, else stratified."""

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse import csgraph

from steepest.core.errors import SteepestError, did_you_mean
from steepest.model_selection.dependence import (
    RepeatedSource,
    find_duplicates,
    find_near_copies,
    find_series_keys,
    find_source,
    find_time_column,
    is_series_in_row_order,
    timestamps,
)
from steepest.model_selection.dependence.grouping import dense_codes, factorize
from steepest.model_selection.timeline import Timeline, time_blocks
from steepest.report.formatting import listed

Fold = tuple[np.ndarray, np.ndarray]  # Training rows and validation rows.
# A column's name, a value for each row, False for none, or None to look for one.
ColumnSpec = str | ArrayLike | Literal[False] | None
_MIN_DISTINCT_SHARE = 0.7


@dataclass(frozen=True, eq=False)
class SplitPlan:
    """How a table's rows may be divided. Methods return sorted positions among the plan's rows.

    Rows that share a ``unit`` are never separated. In a time series, the unit is the rank of
    the row's timestamp.
    """

    kind: str  # "time", "groups", "twins" (duplicates), "strata" (classes) or "random" (numbers)
    unit: np.ndarray
    strata: np.ndarray  # Each row's class, or its quantile bin of the target.
    are_classes: bool
    reason: str  # How the rows are split and why, for the user.
    columns: tuple[str, ...] = ()
    source: RepeatedSource | None = None  # If one was detected, whether or not the split is by it.
    timeline: Timeline | None = None  # Of a time series.

    def __len__(self) -> int:
        return len(self.unit)

    def take(self, rows: np.ndarray) -> Self:
        """The plan for just ``rows``, whose positions then count from 0."""
        source = self.source and dataclasses.replace(self.source, groups=self.source.groups[rows])
        unit, strata = self.unit[rows], self.strata[rows]
        timeline = self.timeline and self.timeline.take(rows)
        return dataclasses.replace(self, unit=unit, strata=strata, source=source, timeline=timeline)

    def with_units(self, kind: str, unit: np.ndarray, reason: str, *columns: str) -> Self:
        """Another way to split the same rows."""
        return dataclasses.replace(self, kind=kind, unit=unit, reason=reason, columns=columns)

    def in_time(self, timeline: Timeline, reason: str) -> Self:
        """The same rows as a time series. A row with no time is the earliest, and never scored."""
        unit = dense_codes(np.where(np.isnan(timeline.times), -np.inf, timeline.times))
        plan = self.with_units("time", unit, reason, *filter(None, [timeline.column]))
        return dataclasses.replace(plan, timeline=timeline)

    def column_for(self, kind: str) -> str | None:
        """The column of the groups or of the time, if the plan is of that ``kind`` and has one."""
        return self.columns[0] if self.kind == kind and self.columns else None

    def holdout(self, share: float = 0.2, seed: int = 0) -> Fold:
        """The rows to keep, and about ``share`` of the rows to hold out."""
        if self.kind == "time":
            held = self.unit >= self._time_quantiles(np.array([1 - share]))[0]
        elif (
            self.kind == "twins"
            and (following := self._follow_first_twins(share, seed)) is not None
        ):
            held = following
        else:
            rng = np.random.default_rng(seed)
            unit, strata, sizes = self._unit_table()
            order = self._stratified_order(strata, sizes, rng)
            # A class's only unit, or a unit with most of the rows, must stay in training.
            is_only_unit = self.are_classes & (np.bincount(strata)[strata] == 1)
            needed = is_only_unit | (sizes > len(self) / 2)
            order = order[~needed[order]] if not needed.all() else order
            # Systematic sampling: every (1 / share)th unit, from a random start.
            steps = np.floor(rng.random() + share * np.arange(len(order) + 1))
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
            starts = self._time_quantiles(np.linspace(0.5, 1, count, endpoint=False))
            fold = np.searchsorted(starts, self.unit, side="right")
            return [
                (np.flatnonzero(fold < k), np.flatnonzero(fold == k))
                for k in range(1, len(starts) + 1)
            ]
        unit, strata, sizes = self._unit_table()
        order = self._stratified_order(strata, sizes, np.random.default_rng(seed))
        count = min(count, len(order))
        fold = (np.argsort(order) % count)[unit]
        return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(count)]

    def subset(self, rows: np.ndarray, share: float, seed: int = 0) -> np.ndarray:
        """About ``share`` of ``rows``, with every class; of a time series, the latest.

        With the same seed, a smaller subset lies within a larger one.
        """
        unit, strata, sizes = self.take(rows)._unit_table()
        if self.kind == "time":
            rows_after = sizes[::-1].cumsum()[::-1] - sizes
            return rows[(rows_after < share * len(rows))[unit]]
        order = np.lexsort((np.random.default_rng(seed).random(len(sizes)), strata))
        totals = np.bincount(strata, sizes)
        rows_before = np.empty(len(sizes))  # In each unit's own stratum.
        rows_before[order] = sizes[order].cumsum() - sizes[order]
        rows_before -= (totals.cumsum() - totals)[strata]
        is_kept = (rows_before == 0) | (rows_before + sizes / 2 <= share * totals[strata])
        return rows[is_kept[unit]]

    def units(
        self, rows: np.ndarray | None = None, residuals: np.ndarray | None = None
    ) -> np.ndarray | None:
        """The independent unit of each of ``rows``, for intervals; ``None`` if it is the row.

        In a time series it is a stretch of time, long enough for the ``residuals`` to lose their
        memory. Where the rows have only a few times, as in a panel's last year, it is their series.
        """
        which = slice(None) if rows is None else rows
        unit = self.unit[which]
        if self.kind != "time":
            return unit if self.kind in ("groups", "twins") else None
        period = dense_codes(unit)
        if len(np.unique(time_blocks(period, None))) >= 5:
            return time_blocks(period, residuals)
        if self.timeline and self.timeline.series.n_unique() >= 5:
            return factorize(self.timeline.series)[which]
        return None if self.source is None else self.source.groups[which]

    def _follow_first_twins(self, share: float, seed: int) -> np.ndarray | None:
        """A mask of the plain stratified hold-out, with each row beside its first twin.

        Dropping a column changes which rows are twins. This way it moves only those rows, so two
        runs can still be compared. None if twins are many, or a stratum would lose its share.
        """
        drawn = np.zeros(len(self), bool)
        drawn[self.with_units("random", np.arange(len(self)), "").holdout(share, seed)[1]] = True
        _, first, unit = np.unique(self.unit, return_index=True, return_inverse=True)
        if len(first) < _MIN_DISTINCT_SHARE * len(self):
            return None
        held = drawn[first[unit]]
        wanted, found = (np.bincount(self.strata, mask) for mask in (drawn, held))
        keeps_all = (found < np.bincount(self.strata).clip(1)).all()
        is_close = (np.abs(found - wanted) <= np.maximum(0.3 * wanted, 2)).all()
        return held if keeps_all and is_close and held.any() else None

    def _time_quantiles(self, shares: np.ndarray) -> np.ndarray:
        """The distinct times with about ``shares`` of the rows before them; never the first."""
        distinct, sizes = np.unique(self.unit, return_counts=True)
        self._require_two(len(distinct))
        middles = (sizes.cumsum() - sizes / 2) / len(self)
        return distinct[np.unique(np.searchsorted(middles, shares).clip(1, len(distinct) - 1))]

    def _unit_table(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's unit, counted from 0; each unit's rarest stratum; each unit's size."""
        _, unit, sizes = np.unique(self.unit, return_inverse=True, return_counts=True)
        rarity = np.argsort(np.argsort(np.bincount(self.strata), kind="stable"))
        strata = np.full(len(sizes), len(rarity))
        np.minimum.at(strata, unit, rarity[self.strata])
        return unit, strata, sizes

    def _stratified_order(
        self, strata: np.ndarray, sizes: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Units by stratum, then by rough size, then at random: every kth is a balanced sample."""
        self._require_two(len(sizes))
        order = rng.permutation(len(sizes))
        keys = 64 * strata + np.log2(sizes).astype(np.int64)
        return order[np.argsort(keys[order], kind="stable")]

    def _require_two(self, n_units: int) -> None:
        if n_units < 2:
            what = f"different values of {self.columns[0]!r}" if self.columns else "rows"
            raise SteepestError(f"There are too few {what} to hold some out for an honest score.")


def plan_split(
    X: pl.DataFrame | np.ndarray | None,
    y: np.ndarray,
    task: str,
    *,
    group: ColumnSpec = None,
    time: ColumnSpec = None,
    features: list[str] | None = None,
    known: Collection[str] = (),
) -> SplitPlan:
    """Decide how to split the rows of ``X``, a Polars frame or an array.

    ``y`` holds numbers or class codes. ``group`` and ``time`` are a column's name, a value for
    each row, or ``False`` for none; by default they are looked for, but no group among the
    ``known`` columns. Duplicates are rows that agree in ``features``, by default in all columns.
    """
    if isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "biuf":
        X = pl.from_numpy(X, orient="row")
    frame = X if isinstance(X, pl.DataFrame) else pl.DataFrame()
    are_classes = task == "classification"
    source = find_source(frame, y, task, known) if group is None else None
    stratification = "keeping each class's share" if are_classes else "across the target's range"
    plan = SplitPlan(
        kind="strata" if are_classes else "random",
        unit=np.arange(len(y)),
        strata=y.astype(np.int64) if are_classes else _quantile_bins(y),
        are_classes=are_classes,
        reason=f"at random, {stratification}",
        source=source,
    )
    has_group, evidence = group is not None and group is not False, ""
    if time is None and not has_group and (detected := find_time_column(frame, y, task)):
        time, evidence = detected[0], f", because {detected[1]}"
    if time is not None and time is not False:
        column = _resolve_column(frame, time, "time")
        if not (column.dtype.is_numeric() or column.dtype.is_temporal()):
            raise SteepestError(
                f"The time column {column.name!r} holds text. Choose a column of dates or numbers."
            )
        dated = frame.with_columns(column) if frame.width else column.to_frame()
        times = timestamps(dated, column.name)
        keys = find_series_keys(dated.drop(column.name), times, y, task) if dated.width > 1 else []
        if not keys and isinstance(group, str):
            keys = [_resolve_column(frame, group, "group").name]
        timeline = Timeline.of(dated, column.name, tuple(keys))
        return plan.in_time(timeline, f"forward in time by {column.name!r}{evidence}")
    if has_group:
        column = _resolve_column(frame, group, "group")
        reason = f"with each {column.name!r} on one side"
        return plan.with_units("groups", factorize(column), reason, column.name)
    inputs = frame if features is None else frame[features]
    originals = find_duplicates(inputs, y)
    if source and source.expects_new:
        unit, names = _merge_by_duplicates(source.groups, originals), source.columns
        if source.is_id:
            return plan.with_units("groups", unit, f"with each {names[0]!r} on one side", *names)
        reason = f"with rows that agree in {listed(map(repr, names), 4)} on one side"
        return plan.with_units("groups", unit, reason)
    if time is None and is_series_in_row_order(inputs, y, task):
        reason = "forward in the order of the rows, because each is like the one before"
        return plan.in_time(Timeline.of_row_order(len(y)), reason)
    if group is None and (copies := find_near_copies(inputs, y, task)) is not None:
        unit = _merge_by_duplicates(copies, originals)
        n_repeats = len(y) - len(np.unique(unit))
        reason = f"with nearly repeated rows ({n_repeats:,}) kept beside their twins"
        return plan.with_units("twins", unit, reason)
    if originals is not None:
        n_repeats = int((originals != np.arange(len(y))).sum())
        reason = f"with repeated rows ({n_repeats:,}) kept beside their twins"
        return plan.with_units("twins", originals, reason)
    return plan


def _merge_by_duplicates(groups: np.ndarray, originals: np.ndarray | None) -> np.ndarray:
    """Merge groups that hold copies of one row, unless that would triple the largest group."""
    if originals is None:
        return groups
    shape = (groups.max() + 1,) * 2
    links = sparse.coo_array((np.ones(len(groups)), (groups, groups[originals])), shape)
    merged = csgraph.connected_components(links, directed=False)[1][groups].astype(np.int64)
    return merged if np.bincount(merged).max() <= 3 * np.bincount(groups).max() else groups


def _quantile_bins(y: np.ndarray) -> np.ndarray:
    n_bins = min(10, max(1, len(y) // 25))
    return np.searchsorted(np.quantile(y, np.arange(1, n_bins) / n_bins), y)


def _resolve_column(frame: pl.DataFrame, given: ColumnSpec, role: str) -> pl.Series:
    if not isinstance(given, str):
        values = np.asarray(given)
        return pl.Series(role, values.tolist() if values.dtype == object else values, strict=False)
    if given not in frame.columns:
        hint = did_you_mean(given, frame.columns)
        raise SteepestError(f"There is no {role} column {given!r}. {hint}")
    return frame[given]
