"""Column encoders: each is fitted to one column, and turns it into features.

``numeric`` encoders serve linear models, distances and networks; the others serve trees. ``write``
encodes a column into a zeroed matrix. ``encode_value`` gives the same features for one value, and
is what keeps one-row prediction from a wide table under a millisecond.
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
from typing import Any, Self

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.tables.schema import Column, Immutable
from steepest.tables.series import (
    distinct,
    map_values,
    null_mask,
    prefers_python,
    strided_sample,
    value_counts,
)
from steepest.tables.strings import CJK
from steepest.tables.typing.conversion import infinity_error
from steepest.tables.typing.dates import MICROSECONDS_PER_DAY

_WORDS = re.compile(f"[^\\W_{CJK}]+|[{CJK}]")
_BIGRAMS = re.compile(f"(?=([{CJK}]{{2}}))")
MISSING_CODE, UNSEEN_CODE = -1, -2
_CYCLE_LENGTH = {"hour": 24, "weekday": 7, "day": 31, "season": 366}
_MIN_SPAN_DAYS = {"hour": 1.5, "weekday": 13, "day": 90, "season": 360}  # To see a cycle repeat.
_TICKS_PER_DAY = {pl.Datetime: MICROSECONDS_PER_DAY, pl.Time: 1000 * MICROSECONDS_PER_DAY}
_EPOCH: dict[str, Any] = {
    "date": datetime.date(1970, 1, 1),
    "datetime": datetime.datetime(1970, 1, 1),
    "time": datetime.datetime(1970, 1, 1),
    "utc": datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC),
}
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


def to_float64(values: pl.Series) -> np.ndarray:
    """Float64 with NaN for missing; dates and times of day are in days."""
    dtype = values.dtype
    if type(dtype) in (pl.Float64, pl.Int64):
        return values.to_numpy().astype(np.float64, copy=False)
    ticks_per_day = _TICKS_PER_DAY.get(type(dtype), 1)
    # Unlike to_physical, a cast starts none of Polars' threads, which a later fork would lack.
    return values.cast(pl.Float64).to_numpy() / ticks_per_day


def _mean_and_scale(values: np.ndarray) -> tuple[float, float]:
    """The mean, and the standard deviation after mean imputation."""
    present, magnitude = values, float(np.abs(values).max(initial=0.0))
    if math.isnan(magnitude):
        present = values[~np.isnan(values)]
        magnitude = float(np.abs(present).max(initial=0.0))
    if not magnitude:
        return 0.0, 1.0
    present = present / magnitude  # Squares of very large values would overflow.
    mean = float(present.sum()) / len(present)
    present -= mean
    deviation = math.sqrt(np.square(present, out=present).sum() / len(values))
    # A deviation that is only rounding noise must not be scaled up.
    return mean * magnitude, deviation * magnitude if deviation > 1e-14 else max(magnitude, 1.0)


def _is_scaling(centre: float, scale: float) -> bool:
    return math.isfinite(centre) and 0 < scale < math.inf


def _require(encoder: object, is_consistent: bool) -> None:
    if not is_consistent:
        raise SteepestError(f"the fields of its {type(encoder).__name__} contradict each other")


@dataclass(frozen=True)
class NumberEncoder(Immutable):
    """The value, an indicator for each of ``indicated_markers``, then ``missing_indicator``.

    If ``numeric``, the value is standardised and a missing one is the mean. So is a pile-up: its
    indicator can give it any effect, and left far off it would squeeze the other values together.
    """

    numeric: bool
    centre: float = 0.0
    scale: float = 1.0
    indicated_markers: tuple[float, ...] = ()
    missing_indicator: bool = False

    @classmethod
    def fit(cls, values: pl.Series, column: Column, numeric: bool) -> Self:
        indicated_markers = column.markers * column.marker_indicators + column.pile_ups
        if not numeric:
            return cls(numeric, indicated_markers=indicated_markers)
        clean = cls._mask_missing(to_float64(values), column)
        is_piled = np.isin(clean, column.pile_ups) if column.pile_ups else None
        centre, scale = _mean_and_scale(clean if is_piled is None else clean[~is_piled])
        return cls(
            numeric,
            centre=centre,
            scale=scale,
            indicated_markers=indicated_markers,
            missing_indicator=bool(np.isnan(clean).any()),
        )

    def _check_loaded(self) -> None:
        is_identity = (self.centre, self.scale, self.missing_indicator) == (0, 1, False)
        _require(self, _is_scaling(self.centre, self.scale) and (self.numeric or is_identity))

    @staticmethod
    def _mask_missing(values: np.ndarray, column: Column) -> np.ndarray:
        if (infinite := np.isinf(values)).any():
            if "inf" not in column.missing_words:
                raise infinity_error(column.name, infinite)
            values = np.where(infinite, np.nan, values)
        if column.markers:
            values = np.where(np.isin(values, column.markers), np.nan, values)
        return values

    def suffixes(self) -> list[str]:
        markers = [f" is {marker:.15g}" for marker in self.indicated_markers]
        return ["", *markers, *[" is missing"] * self.missing_indicator]

    def encode_value(self, value: float | None, column: Column) -> list[float]:
        if value is None or value in column.markers:
            number, missing = 0.0 if self.numeric else math.nan, True
        elif self.numeric and value in column.pile_ups:
            number, missing = 0.0, False
        else:
            number, missing = (value - self.centre) / self.scale, False
        if not (self.indicated_markers or self.missing_indicator):
            return [number]
        markers = [value == marker for marker in self.indicated_markers]
        return [number, *markers, *[missing] * self.missing_indicator]

    def write(self, values: pl.Series, column: Column, out: np.ndarray) -> None:
        raw = to_float64(values)
        # Most columns have nothing to mask, which saves several passes.
        if not (column.markers or column.pile_ups or values.null_count()) and math.isfinite(
            values.sum()
        ):
            out[:, 0] = (raw - self.centre) / self.scale if self.numeric else raw
            return
        clean = self._mask_missing(raw, column)
        for index, marker in enumerate(self.indicated_markers, 1):
            out[:, index] = raw == marker
        if not self.numeric:
            out[:, 0] = clean
            return
        missing = np.isnan(clean)
        out[:, 0] = np.where(missing, 0.0, (clean - self.centre) / self.scale)
        for value in column.pile_ups:
            out[raw == value, 0] = 0.0
        if self.missing_indicator:
            out[:, -1] = missing


@dataclass(frozen=True)
class CategoryEncoder(Immutable):
    """Ordinal codes for trees, or one-hot features. ``levels`` are in descending order of count.

    The one-hot features are the first ``n_one_hot`` levels, one for the ``pooled`` rare and unseen
    levels, and ``missing_indicator``. A row whose feature does not exist, because training had no
    such row, gets the training ``frequencies`` of all the features, which is neutral.
    """

    numeric: bool
    levels: tuple[str, ...]
    n_one_hot: int = 0
    pooled: bool = False
    missing_indicator: bool = False
    frequencies: tuple[float, ...] = ()

    @classmethod
    def fit(cls, values: pl.Series, column: Column, numeric: bool, max_levels: int) -> Self:
        level_counts: Counter[str | None] = Counter()
        for cell, count in value_counts(values).items():
            level_counts[column.label(cell)] += count
        n_missing = level_counts.pop(None, 0)
        ranked = sorted(
            (-count, level) for level, count in level_counts.items() if level is not None
        )
        levels, sizes = tuple(level for _, level in ranked), [-count for count, _ in ranked]
        if not numeric:
            return cls(numeric, levels)
        n_common = sum(size >= 3 for size in sizes) if len(levels) > 8 else len(levels)
        n_one_hot = min(max_levels, n_common)
        pooled = n_one_hot < len(levels)
        if len(levels) == 2 and not (pooled or n_missing):  # The second feature would be redundant.
            return cls(numeric, levels, n_one_hot=1, frequencies=(sizes[0] / len(values),))
        sizes = (
            sizes[:n_one_hot] + [sum(sizes[n_one_hot:])] * pooled + [n_missing] * bool(n_missing)
        )
        return cls(
            numeric,
            levels,
            n_one_hot=n_one_hot,
            pooled=pooled,
            missing_indicator=bool(n_missing),
            frequencies=tuple(size / len(values) for size in sizes),
        )

    def _check_loaded(self) -> None:
        _require(
            self,
            len(set(self.levels)) == len(self.levels)
            and 0 <= self.n_one_hot <= len(self.levels)
            and len(self.frequencies) == self.n_one_hot + self.pooled + self.missing_indicator
            and all(0 <= frequency <= 1 for frequency in self.frequencies),
        )

    @cached_property
    def _index_of(self) -> dict[str | None, int]:
        return {level: index for index, level in enumerate(self.levels)}

    @cached_property
    def _neutral_codes(self) -> list[int]:
        """The codes that have no one-hot feature."""
        return [UNSEEN_CODE] * (not self.pooled) + [MISSING_CODE] * (not self.missing_indicator)

    def _code(self, cell: str | None, column: Column) -> int:
        if cell in self._index_of:
            return self._index_of[cell]
        label = column.label(cell)
        return self._index_of.get(label, UNSEEN_CODE) if label else MISSING_CODE

    def codes(self, values: pl.Series, column: Column) -> np.ndarray:
        """Each row's index in ``levels``, or ``MISSING_CODE`` or ``UNSEEN_CODE``."""
        code = functools.partial(self._code, column=column)
        if prefers_python(values):
            return np.array(list(map(code, values.to_list())), np.intp)
        known = values.cast(self._enum, strict=False)
        codes = known.to_physical().cast(pl.Int64).fill_null(code(None)).to_numpy().copy()
        if known.null_count() > values.null_count():
            rows = np.flatnonzero(null_mask(known))
            codes[rows] = list(map(code, values.gather(rows).to_list()))
        return codes

    @cached_property
    def _enum(self) -> pl.Enum:
        return pl.Enum(self.levels)

    def suffixes(self) -> list[str]:
        if not self.numeric:
            return [""]
        one_hot = [f"={level}" for level in self.levels[: self.n_one_hot]]
        return [*one_hot, *[" is rare"] * self.pooled, *[" is missing"] * self.missing_indicator]

    def encode_value(self, value: str | None, column: Column) -> Sequence[float]:
        code = self._code(value, column)
        if not self.numeric:
            return [code if code >= 0 else math.nan]
        if code in self._neutral_codes:
            return self.frequencies
        features = [0.0] * len(self.frequencies)
        if code == MISSING_CODE:
            features[-1] = 1.0
        elif 0 <= code < self.n_one_hot:
            features[code] = 1.0
        elif self.pooled:
            features[self.n_one_hot] = 1.0
        return features

    def write(self, values: pl.Series, column: Column, out: np.ndarray) -> None:
        codes = self.codes(values, column)
        if not self.numeric:
            out[:, 0] = np.where(codes < 0, np.nan, codes)
            return
        rows = np.flatnonzero((codes >= 0) & (codes < self.n_one_hot))
        out[rows, codes[rows]] = 1.0
        if self.pooled:
            out[:, self.n_one_hot] = (codes >= self.n_one_hot) | (codes == UNSEEN_CODE)
        if self.missing_indicator:
            out[:, -1] = codes == MISSING_CODE
        for code in self._neutral_codes:
            if (is_neutral := codes == code).any():
                out[is_neutral] = self.frequencies


@dataclass(frozen=True)
class DateEncoder(Immutable):
    """Elapsed time, clipped to the training ``bounds``, and the phase in each of ``cycles``.

    A cycle is used only if training saw it repeat. Otherwise it would stand in for elapsed time,
    and would make a later date look like the earliest rows.
    """

    numeric: bool
    cycles: tuple[str, ...]
    bounds: tuple[float, ...] = ()  # Empty for a time of day.
    centre: float = 0.0
    scale: float = 1.0
    missing_indicator: bool = False

    @classmethod
    def fit(cls, values: pl.Series, column: Column, numeric: bool) -> Self:
        days = to_float64(values)
        present = days[~np.isnan(days)]
        missing_indicator = numeric and len(present) < len(days)
        if column.holds == "time":
            return cls(numeric, cycles=("hour",), missing_indicator=missing_indicator)
        if not len(present):
            return cls(numeric, cycles=(), bounds=(0.0, 0.0), missing_indicator=missing_indicator)
        first, last = float(present.min()), float(present.max())
        repeating = [cycle for cycle, span in _MIN_SPAN_DAYS.items() if last - first >= span]
        sample = present[:: len(present) // 1000 | 1]
        cycles = [
            cycle
            for cycle in repeating
            if np.ptp(_phase(sample, cycle)) > (0.006 if cycle == "season" else 1e-6)
        ]
        centre, scale = _mean_and_scale(days)
        return cls(
            numeric,
            cycles=tuple(cycles),
            bounds=(first, last),
            centre=centre,
            scale=scale,
            missing_indicator=missing_indicator,
        )

    def _check_loaded(self) -> None:
        _require(
            self,
            set(self.cycles) <= _CYCLE_LENGTH.keys()
            and len(self.bounds) in (0, 2)
            and all(map(math.isfinite, self.bounds))
            and _is_scaling(self.centre, self.scale),
        )

    def suffixes(self) -> list[str]:
        names = [""] if self.bounds else []
        for cycle in self.cycles:
            if not self.numeric:
                names.append(f" {cycle}")
            elif cycle == "weekday":
                names += [f" is {day}" for day in _WEEKDAYS]
            else:
                names += [f" {cycle} {wave}" for wave in ("sin1", "cos1", "sin2", "cos2")]
        return names + [" is missing"] * self.missing_indicator

    def _features(self, days: Any) -> list[Any]:
        """The features of one time in days, or of an array of them with none missing."""
        features = []
        if self.bounds:
            elapsed = np.minimum(np.maximum(days, self.bounds[0]), self.bounds[1])
            features.append((elapsed - self.centre) / self.scale if self.numeric else elapsed)
        for cycle in self.cycles:
            phase = _phase(days, cycle)
            if not self.numeric:
                features.append(np.rint(phase * _CYCLE_LENGTH[cycle] * 1e6) / 1e6)
            elif cycle == "weekday":
                weekday = np.rint(phase * 7)
                features += [weekday == day for day in range(7)]
            else:
                angles = [2 * np.pi * harmonic * phase for harmonic in (1, 2)]
                features += [wave(angle) for angle in angles for wave in (np.sin, np.cos)]
        return features

    def encode_value(self, value: Any, column: Column) -> list[float]:
        if value is None:
            width = len(self.suffixes()) - self.missing_indicator
            return [0.0 if self.numeric else math.nan] * width + [1.0] * self.missing_indicator
        if column.holds == "time":
            value = datetime.datetime.combine(_EPOCH["date"], value)
        days = (value - _EPOCH[column.holds]) / datetime.timedelta(days=1)
        return self._features(days) + [0.0] * self.missing_indicator

    def write(self, values: pl.Series, column: Column, out: np.ndarray) -> None:
        days = to_float64(values)
        missing = np.isnan(days)
        for index, feature in enumerate(self._features(np.where(missing, 0.0, days))):
            out[:, index] = feature
        out[missing] = 0.0 if self.numeric else np.nan
        if self.missing_indicator:
            out[:, -1] = missing


def _phase(days: Any, cycle: str) -> Any:
    """How far through the cycle each time is, from 0 to 1."""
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
    return {*_WORDS.findall(cell), *_BIGRAMS.findall(cell)}


@dataclass(frozen=True)
class TextEncoder(Immutable):
    """The logarithm of the length, then whether each of the commonest ``words`` occurs."""

    words: tuple[str, ...]
    centre: float = 0.0
    scale: float = 1.0

    @classmethod
    def fit(cls, values: pl.Series, column: Column, numeric: bool, max_words: int) -> Self:
        sample = strided_sample(values, 4000)
        document_counts = Counter(itertools.chain.from_iterable(map(_tokens, sample)))
        ranked = sorted(
            (-count, word) for word, count in document_counts.items() if 2 <= count < len(values)
        )
        # The matrix is dense, so a long table gets fewer words.
        max_words = min(max_words, max(32, 50_000_000 // max(len(values), 1)))
        words = tuple(word for _, word in ranked[:max_words])
        if not numeric:
            return cls(words)
        centre, scale = _mean_and_scale(np.log1p([len(cell) for cell in sample]))
        return cls(words, centre=centre, scale=scale)

    def _check_loaded(self) -> None:
        _require(self, _is_scaling(self.centre, self.scale))

    @cached_property
    def _index_of(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.words, 1)}

    def suffixes(self) -> list[str]:
        return [" length", *(f" has {word}" for word in self.words)]

    def encode_value(self, value: str | None, column: Column) -> list[float]:
        features = [0.0] * (1 + len(self.words))
        features[0] = (np.log1p(len(value or "")) - self.centre) / self.scale
        for word in _tokens(value or "") & self._index_of.keys():
            features[self._index_of[word]] = 1.0
        return features

    def write(self, values: pl.Series, column: Column, out: np.ndarray) -> None:
        cells = distinct(values)
        texts = [column.label(cell) or "" for cell in cells] + [""]
        index_of_cell = {cell: index for index, cell in enumerate(cells)}
        index = map_values(values, index_of_cell, pl.Int64).to_numpy()
        index = np.nan_to_num(index, nan=len(cells)).astype(np.intp)
        vocabulary = self._index_of
        word_indices = [
            [vocabulary[word] for word in _tokens(text) if word in vocabulary] for text in texts
        ]
        occurs = np.zeros((out.shape[1], len(texts)), bool)
        all_words = np.fromiter(itertools.chain.from_iterable(word_indices), np.intp)
        occurs[all_words, np.repeat(np.arange(len(texts)), list(map(len, word_indices)))] = True
        out[:] = occurs.take(index, axis=1).T
        out[:, 0] = (np.log1p(list(map(len, texts)))[index] - self.centre) / self.scale


ColumnEncoder = NumberEncoder | CategoryEncoder | DateEncoder | TextEncoder
