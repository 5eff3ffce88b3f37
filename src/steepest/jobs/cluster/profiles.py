"""Describe groups of rows in the table's own columns and units."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from steepest.jobs.exploration import Source
from steepest.report import percent
from steepest.report.words import column_value

_NOTABLE = 0.3  # in standard deviations
_MOST_TRAITS = 3


@dataclass
class Typical:
    """One column in one cluster. ``departure`` from all rows is in standard deviations."""

    value: Any  # the mean, or the commonest level; None if the cluster has only gaps
    share: float | None  # of that level
    departure: float

    def __str__(self) -> str:
        if self.share is not None:
            return f"{self.value} ({percent(self.share)})"
        if isinstance(self.value, float):
            return column_value(self.value, 4)
        return str(self.value or "–")


@dataclass
class Profile:
    cluster: int
    rows: int
    share: float
    traits: list[str] = field(default_factory=list)  # what sets it apart, most telling first
    columns: dict[str, Typical] = field(default_factory=dict)


def profiles(source: Source, labels: np.ndarray, sizes: list[int]) -> list[Profile]:
    """``sizes`` count all rows, where the source's table and the ``labels`` may be a sample."""
    k = len(sizes)
    found = [Profile(j + 1, size, size / len(source)) for j, size in enumerate(sizes)]
    traits: list[list[tuple[float, str]]] = [[] for _ in found]
    for column in source.schema:
        if column.kind == "text":
            continue
        describe = _levels if column.kind in ("category", "boolean") else _means
        for j, (typical, trait) in enumerate(describe(source.table.frame[column.name], labels, k)):
            found[j].columns[column.name] = typical
            traits[j].append((abs(typical.departure), trait))
    for profile, candidates in zip(found, traits, strict=True):
        strongest = sorted(candidates, key=lambda trait: -trait[0])[:_MOST_TRAITS]
        profile.traits = [text for size, text in strongest if size >= _NOTABLE]
    return found


def _means(values: pl.Series, labels: np.ndarray, k: int) -> list[tuple[Typical, str]]:
    numbers = values.to_physical().cast(pl.Float64).to_numpy()
    present = np.isfinite(numbers)
    numbers, labels = numbers[present], labels[present]
    overall, spread = numbers.mean(), numbers.std() or 1.0

    def shown(mean: float) -> Any:
        if not values.dtype.is_temporal():
            return float(mean)
        return pl.Series([round(mean)]).cast(values.to_physical().dtype).cast(values.dtype)[0]

    found, usual = [], Typical(shown(overall), None, 0.0)
    totals = np.bincount(labels, numbers - overall, minlength=k)
    for total, rows in zip(totals, np.bincount(labels, minlength=k), strict=True):
        away = total / max(rows, 1)
        typical = Typical(shown(overall + away) if rows else None, None, away / spread)
        side = "high" if away > 0 else "low"
        found.append((typical, f"{side} {values.name} ({typical} against {usual})"))
    return found


def _levels(values: pl.Series, labels: np.ndarray, k: int) -> list[tuple[Typical, str]]:
    texts = values.cast(pl.String).fill_null("missing")
    levels = texts.unique().sort()
    codes = texts.cast(pl.Enum(levels)).to_physical().to_numpy()
    counts = np.bincount(labels.astype(np.int64) * len(levels) + codes, minlength=k * len(levels))
    counts = counts.reshape(k, -1)
    overall, found = counts.sum(axis=0) / len(labels), []
    # Only a level that much of the cluster has can stand for it.
    spread = np.sqrt(overall * (1 - overall)).clip(0.25)
    for own in counts:
        if not own.any():  # A sample may have no row of a tiny cluster.
            found.append((Typical(None, None, 0.0), ""))
            continue
        shares = own / own.sum()
        departures = (shares - overall) / spread
        usual, telling = int(shares.argmax()), int(np.where(own, departures, -np.inf).argmax())
        typical = Typical(levels[usual], float(shares[usual]), float(departures[telling]))
        against = f"{percent(shares[telling])} against {percent(overall[telling])}"
        found.append((typical, f"{values.name} = {levels[telling]} ({against})"))
    return found
