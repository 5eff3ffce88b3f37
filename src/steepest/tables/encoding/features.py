"""How one column becomes features. Each part is fitted to a column and writes its own features.

``numeric`` parts serve linear models, distances and networks; the others serve trees. ``write``
encodes a column, and ``of_value`` gives the same for one value, in a hundredth of the time.
"""

import datetime
import functools
import itertools
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from steepest.tables.schema import Column, Frozen
from steepest.tables.series import counts, distinct, is_short, spaced_sample, spread
from steepest.tables.typing.conversion import infinity_error
from steepest.tables.typing.dates import DAY
from steepest.tables.typing.words import UNSPACED

_WORDS = re.compile(f"[^\\W_{UNSPACED}]+|[{UNSPACED}]")
_PAIRS = re.compile(f"(?=([{UNSPACED}]{{2}}))")
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


def _floats(values: pl.Series) -> np.ndarray:
    """Float64 with NaN for missing; instants and times of day are in days."""
    dtype = values.dtype
    if type(dtype) in (pl.Float64, pl.Int64):
        return values.to_numpy().astype(np.float64, copy=False)
    per_day = DAY * 1000 if dtype == pl.Time else DAY if dtype == pl.Datetime else 1
    return values.to_physical().cast(pl.Float64).to_numpy() / per_day


def _centre_and_scale(values: np.ndarray) -> tuple[float, float]:
    """Mean and standard deviation once gaps hold the mean. Rounding noise is not scaled up."""
    present, size = values, float(np.maximum.reduce(np.abs(values), initial=0.0))
    if math.isnan(size):
        present = values[~np.isnan(values)]
        size = float(np.abs(present).max(initial=0.0))
    if not size:
        return 0.0, 1.0
    present = present / size  # Squares of very large values would overflow.
    mean = float(np.add.reduce(present)) / len(present)
    present -= mean
    spread = math.sqrt(np.add.reduce(np.square(present, out=present)) / len(values))
    return mean * size, spread * size if spread > 1e-14 else max(size, 1.0)


def _is_complete(values: pl.Series, column: Column) -> bool:
    """Whether all are ordinary numbers. In a wide table this saves most of the calls."""
    return not (column.markers or values.null_count()) and math.isfinite(values.sum())


@dataclass(frozen=True)
class NumberEncoder(Frozen):
    """The value, then an indicator for each of ``flagged``, then one for missing if ``gaps``."""

    numeric: bool
    centre: float = 0.0
    scale: float = 1.0
    flagged: tuple[float, ...] = ()
    gaps: bool = False

    @classmethod
    def fit(cls, values: pl.Series, column: Column, numeric: bool) -> "NumberEncoder":
        flagged = column.markers if column.marker_indicators else ()
        if not numeric:
            return cls(numeric, flagged=flagged)
        if _is_complete(values, column):
            return cls(numeric, *_centre_and_scale(_floats(values)))
        clean = cls._clean(_floats(values), column)
        return cls(numeric, *_centre_and_scale(clean), flagged, bool(np.isnan(clean).any()))

    @staticmethod
    def _clean(values: np.ndarray, column: Column) -> np.ndarray:
        if (infinite := np.isinf(values)).any():
            if "inf" not in column.missing_words:
                raise infinity_error(column.name, infinite)
            values = np.where(infinite, np.nan, values)
        return (
            np.where(np.isin(values, column.markers), np.nan, values) if column.markers else values
        )

    def suffixes(self) -> list[str]:
        return [
            "",
            *(f" is {marker:.15g}" for marker in self.flagged),
            *[" is missing"] * self.gaps,
        ]

    def of_value(self, value: float | None, column: Column) -> list[float]:
        if value is None or value in column.markers:
            number, missing = 0.0 if self.numeric else math.nan, True
        else:
            number, missing = (value - self.centre) / self.scale, False
        if not (self.flagged or self.gaps):
            return [number]
        return [number, *(value == marker for marker in self.flagged), *[missing] * self.gaps]

    def write(self, values: pl.Series, column: Column, out: np.ndarray) -> None:
        raw = _floats(values)
        if _is_complete(values, column):
            out[:, 0] = (raw - self.centre) / self.scale if self.numeric else raw
            return
        clean = self._clean(raw, column)
        for position, marker in enumerate(self.flagged, 1):
            out[:, position] = raw == marker
        if not self.numeric:
            out[:, 0] = clean
            return
        missing = np.isnan(clean)
        out[:, 0] = np.where(missing, 0.0, (clean - self.centre) / self.scale)
        if self.gaps:
            out[:, -1] = missing


@dataclass(frozen=True)
class CategoryEncoder(Frozen):
    """``levels`` are in falling order of count. Trees get the position; the rest get one-hot.

    One-hot features are the first ``shown`` levels, then the pool of rare and unseen ones, then
    missing. Where training had no such rows, a row gets the training ``shares``, which is neutral.
    """

    numeric: bool
    levels: tuple[str, ...]
    shown: int = 0
    pooled: bool = False
    gaps: bool = False
    shares: tuple[float, ...] = ()

    @classmethod
    def fit(cls, values: pl.Series, column: Column, numeric: bool, most: int) -> "CategoryEncoder":
        counted: Counter[str | None] = Counter()
        for cell, rows in counts(values).items():
            counted[column.label(cell) if cell else None] += rows
        missing = counted.pop(None, 0)
        ranked = sorted((-rows, level) for level, rows in counted.items() if level is not None)
        levels, sizes = tuple(level for _, level in ranked), [-rows for rows, _ in ranked]
        if not numeric:
            return cls(numeric, levels)
        shown = (
            min(most, sum(rows >= 3 for rows in sizes))
            if len(levels) > 8
            else min(most, len(levels))
        )
        pooled = shown < len(levels)
        if len(levels) == 2 and not (pooled or missing):
            return cls(numeric, levels, 1, shares=(sizes[0] / len(values),))
        sizes = [*sizes[:shown], *[sum(sizes[shown:])] * pooled, *[missing] * bool(missing)]
        return cls(
            numeric,
            levels,
            shown,
            pooled,
            bool(missing),
            tuple(rows / len(values) for rows in sizes),
        )

    @cached_property
    def _position(self) -> dict[str | None, int]:
        return {level: position for position, level in enumerate(self.levels)}

    def _code(self, cell: str | None, column: Column) -> int:
        """The position among the levels; -1 for missing and -2 for unseen."""
        if cell in self._position:
            return self._position[cell]
        label = cell and column.label(cell)
        return self._position.get(label, -2) if label else -1

    def codes(self, values: pl.Series, column: Column) -> np.ndarray:
        """Each row's position among the levels; -1 for missing and -2 for unseen."""
        code = functools.partial(self._code, column=column)
        if is_short(values):
            return np.array(list(map(code, values.to_list())), np.intp)
        known = values.cast(self._dtype, strict=False)
        codes = known.to_physical().cast(pl.Int64).fill_null(-1).to_numpy().copy()
        if known.null_count() > values.null_count():
            rows = np.flatnonzero(codes < 0)
            codes[rows] = list(map(code, values.gather(rows).to_list()))
        return codes

    @cached_property
    def _dtype(self) -> pl.Enum:
        return pl.Enum(self.levels)

    def suffixes(self) -> list[str]:
        if not self.numeric:
            return [""]
        shown = [f"={level}" for level in self.levels[: self.shown]]
        return [*shown, *[" is rare"] * self.pooled, *[" is missing"] * self.gaps]

    def of_value(self, value: str | None, column: Column) -> Sequence[float]:
        code = self._code(value, column)
        if not self.numeric:
            return [code if code >= 0 else math.nan]
        if (code == -2 and not self.pooled) or (code == -1 and not self.gaps):
            return self.shares
        features = [0.0] * len(self.shares)
        if 0 <= code < self.shown or code == -1:
            features[code] = 1.0
        elif self.pooled:
            features[self.shown] = 1.0
        return features

    def write(self, values: pl.Series, column: Column, out: np.ndarray) -> None:
        codes = self.codes(values, column)
        if not self.numeric:
            out[:, 0] = np.where(codes < 0, np.nan, codes)
            return
        rows = np.flatnonzero((codes >= 0) & (codes < self.shown))
        out[rows, codes[rows]] = 1.0
        if self.pooled:
            out[:, self.shown] = (codes >= self.shown) | (codes == -2)
        if self.gaps:
            out[:, -1] = codes == -1
        neutral = ((codes == -2) & (not self.pooled)) | ((codes == -1) & (not self.gaps))
        if neutral.any():
            out[neutral] = self.shares


@dataclass(frozen=True)
class DateEncoder(Frozen):
    """Elapsed time, held within the training range, and the place in each of ``cycles``.

    A cycle counts only if training saw it repeat. Otherwise it would stand in for elapsed time,
    and would send a later date back to the earliest rows.
    """

    numeric: bool
    cycles: tuple[str, ...]
    ends: tuple[float, ...] = ()  # Empty for a time of day.
    centre: float = 0.0
    scale: float = 1.0
    gaps: bool = False

    @classmethod
    def fit(cls, values: pl.Series, column: Column, numeric: bool) -> "DateEncoder":
        days = _floats(values)
        present = days[~np.isnan(days)]
        gaps = numeric and len(present) < len(days)
        if column.holds == "time":
            return cls(numeric, ("hour",), gaps=gaps)
        if not len(present):
            return cls(numeric, (), (0.0, 0.0), gaps=gaps)
        first, last = float(present.min()), float(present.max())
        least_span = {"hour": 1.5, "weekday": 13, "day": 90, "season": 360}
        repeating = [cycle for cycle, span in least_span.items() if last - first >= span]
        sample = present[:: len(present) // 1000 | 1]
        cycles = [
            cycle
            for cycle in repeating
            if np.ptp(_place(sample, cycle)) > (0.006 if cycle == "season" else 1e-6)
        ]
        return cls(numeric, tuple(cycles), (first, last), *_centre_and_scale(days), gaps)

    def suffixes(self) -> list[str]:
        names = [""] if self.ends else []
        for cycle in self.cycles:
            if not self.numeric:
                names.append(f" {cycle}")
            elif cycle == "weekday":
                names += [f" is {day}" for day in _WEEKDAYS]
            else:
                names += [f" {cycle} {wave}{turns}" for turns in (1, 2) for wave in ("sin", "cos")]
        return names + [" is missing"] * self.gaps

    def _features(self, days: Any) -> list[Any]:
        """Of one instant, or of an array of them with no gaps."""
        features = []
        if self.ends:
            elapsed = np.minimum(np.maximum(days, self.ends[0]), self.ends[1])
            features.append((elapsed - self.centre) / self.scale if self.numeric else elapsed)
        for cycle in self.cycles:
            place = _place(days, cycle)
            if not self.numeric:
                features.append(np.rint(place * _CYCLE_LENGTH[cycle] * 1e6) / 1e6)
            elif cycle == "weekday":
                weekday = np.rint(place * 7)
                features += [weekday == day for day in range(7)]
            else:
                features += [
                    wave(2 * np.pi * turns * place) for turns in (1, 2) for wave in (np.sin, np.cos)
                ]
        return features

    def of_value(self, value: Any, column: Column) -> list[float]:
        if value is None:
            width = len(self.suffixes()) - self.gaps
            return [0.0 if self.numeric else math.nan] * width + [1.0] * self.gaps
        if column.holds == "time":
            value = datetime.datetime.combine(_START["date"], value)
        days = (value - _START[column.holds]) / datetime.timedelta(days=1)
        return self._features(days) + [0.0] * self.gaps

    def write(self, values: pl.Series, column: Column, out: np.ndarray) -> None:
        days = _floats(values)
        missing = np.isnan(days)
        for position, feature in enumerate(self._features(np.where(missing, 0.0, days))):
            out[:, position] = feature
        out[missing] = 0.0 if self.numeric else np.nan
        if self.gaps:
            out[:, -1] = missing


_START: dict[str, Any] = {
    "date": datetime.date(1970, 1, 1),
    "datetime": datetime.datetime(1970, 1, 1),
    "time": datetime.datetime(1970, 1, 1),
    "utc": datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC),
}
_CYCLE_LENGTH = {"hour": 24, "weekday": 7, "day": 31, "season": 366}


def _place(days: Any, cycle: str) -> Any:
    """How far through the cycle each instant is, from 0 to 1."""
    whole = np.floor(days)
    if cycle == "hour":
        return np.rint((days - whole) * 86_400) / 86_400
    if cycle == "weekday":
        return (whole + 3) % 7 / 7  # 1 January 1970 was a Thursday.
    dates = whole.astype(np.int64).astype("datetime64[D]")
    start = dates.astype("datetime64[M]" if cycle == "day" else "datetime64[Y]").astype(dates.dtype)
    return (whole - start.astype(np.int64)) / _CYCLE_LENGTH[cycle]


def _tokens(cell: str) -> set[str]:
    """Lower-case words. Chinese has no spaces, so it gives characters and pairs of them."""
    if cell.isascii():
        return set(_WORDS.findall(cell.lower()))
    cell = unicodedata.normalize("NFKC", cell).casefold()
    return {*_WORDS.findall(cell), *_PAIRS.findall(cell)}


@dataclass(frozen=True)
class TextEncoder(Frozen):
    """The logarithm of the length, then whether each of the commonest ``words`` occurs."""

    words: tuple[str, ...]
    centre: float = 0.0
    scale: float = 1.0

    @classmethod
    def fit(cls, values: pl.Series, column: Column, numeric: bool, most: int) -> "TextEncoder":
        sample = spaced_sample(values, 4000)
        counted = Counter(itertools.chain.from_iterable(map(_tokens, sample)))
        ranked = sorted((-rows, word) for word, rows in counted.items() if 2 <= rows < len(values))
        most = min(most, max(32, 50_000_000 // max(len(values), 1)))  # The matrix is dense.
        words = tuple(word for _, word in ranked[:most])
        return (
            cls(words, *_centre_and_scale(np.log1p([len(cell) for cell in sample])))
            if numeric
            else cls(words)
        )

    @cached_property
    def _position(self) -> dict[str, int]:
        return {word: position for position, word in enumerate(self.words, 1)}

    def suffixes(self) -> list[str]:
        return [" length", *(f" has {word}" for word in self.words)]

    def of_value(self, value: str | None, column: Column) -> list[float]:
        features = [0.0] * (1 + len(self.words))
        features[0] = (np.log1p(len(value or "")) - self.centre) / self.scale
        for word in _tokens(value or "") & self._position.keys():
            features[self._position[word]] = 1.0
        return features

    def write(self, values: pl.Series, column: Column, out: np.ndarray) -> None:
        cells = distinct(values)
        texts = [column.label(cell) or "" for cell in cells] + [""]
        index = spread(values, {cell: at for at, cell in enumerate(cells)}, pl.Int64).to_numpy()
        index = np.nan_to_num(index, nan=len(cells)).astype(np.intp)
        position = self._position
        found = [[position[word] for word in _tokens(text) if word in position] for text in texts]
        occurs = np.zeros((out.shape[1], len(texts)), bool)
        owners = np.repeat(np.arange(len(texts)), list(map(len, found)))
        occurs[np.fromiter(itertools.chain.from_iterable(found), np.intp), owners] = True
        out[:] = occurs.take(index, axis=1).T
        out[:, 0] = (np.log1p(list(map(len, texts)))[index] - self.centre) / self.scale


Part = NumberEncoder | CategoryEncoder | DateEncoder | TextEncoder
