"""The raw cells of one column, with each way of parsing them computed at most once."""

import datetime
from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import polars as pl

from steepest.tables.series import distinct, null_mask, replace_values, strided_sample, value_counts
from steepest.tables.strings import clean_cell, looks_missing
from steepest.tables.typing.dates import ParsedDates, from_timestamps, parse_dates, parse_times
from steepest.tables.typing.numbers import ParsedNumbers, parse_numbers

T = TypeVar("T")
_KIND_OF_DTYPE: dict[type, str] = {
    pl.Int64: "number",
    pl.Float64: "number",
    pl.Boolean: "boolean",
    pl.Date: "date",
    pl.Datetime: "date",
    pl.Time: "time",
}


class Cells:
    """``raw`` is text, unless the source typed it: then ``native_kind`` is the kind of its values.

    ``missing`` are further words for a missing value.
    """

    def __init__(
        self, raw: pl.Series, missing: tuple[str, ...] = (), from_csv: bool = False
    ) -> None:
        self.source_type = type(raw.dtype)
        # The CSV parser makes floats only of cells that prove a decimal point.
        self.has_decimal_point = from_csv and self.source_type is pl.Float64
        is_basic = self.source_type is pl.String or self.source_type in _KIND_OF_DTYPE
        self.raw, self.missing = raw if is_basic else _to_basic_dtype(raw), missing
        self.native_kind = _KIND_OF_DTYPE.get(type(self.raw.dtype))
        self._cache: dict[str, Any] = {}

    def _cached(self, name: str, compute: Callable[[], T]) -> T:
        # functools.cached_property would make all columns share one lock in Python 3.11.
        if name not in self._cache:
            self._cache[name] = compute()
        return self._cache[name]

    def is_missing(self, word: str) -> bool:
        """Whether a cleaned cell stands for a missing number or date."""
        return looks_missing(word) or word in self.missing

    @property
    def text(self) -> pl.Series:
        return self._cached("text", lambda: _as_text(self.raw))

    @property
    def sample(self) -> list[str]:
        """Some filled cells, which decide the parsers to try on the whole column."""

        def draw() -> list[str]:
            cells = list(dict.fromkeys(strided_sample(self.text, 10)))
            filled = [cell for cell in cells if not self.is_missing(clean_cell(cell))]
            if 2 * len(filled) > len(cells):
                return filled
            return [cell for cell in self.distinct[:100] if not self.is_missing(clean_cell(cell))]

        return self._cached("sample", draw)

    @property
    def distinct(self) -> list[str]:
        return self._cached("distinct", lambda: distinct(self.text))

    @property
    def value_counts(self) -> Counter[str]:
        return self._cached("value_counts", lambda: value_counts(self.text))

    @property
    def numbers(self) -> ParsedNumbers:
        if self.native_kind == "number":
            return ParsedNumbers(self.raw, self.raw)
        return self._cached("numbers", lambda: parse_numbers(self.text, self.sample, self.missing))

    @property
    def dates(self) -> ParsedDates:
        if self.native_kind == "date":
            return self._cached("dates", lambda: from_timestamps(self.raw))
        return self._cached("dates", lambda: parse_dates(self.text, self.sample))

    @property
    def times(self) -> pl.Series:
        return self._cached("times", lambda: parse_times(self.text))

    def left_out(self, values: pl.Series) -> tuple[Counter[str], Counter[str]]:
        """The cells that have no value, by rows: words for a gap, and unreadable cells."""
        # Converting only adds nulls, so readings of one type with as many nulls have the same.
        return self._cached(f"{values.dtype} {values.null_count()}", lambda: self._left_out(values))

    def _left_out(self, values: pl.Series) -> tuple[Counter[str], Counter[str]]:
        gaps, unreadable = Counter[str](), Counter[str]()
        if values.null_count() > self.raw.null_count():
            rows = np.flatnonzero(null_mask(values) & ~null_mask(self.raw))
            for cell, count in value_counts(_as_text(self.raw[rows])).items():
                word = clean_cell(cell or "")
                is_infinite = word.casefold().lstrip("+-") in ("inf", "infinity")
                (gaps if self.is_missing(word) or is_infinite else unreadable)[word] += count
        del gaps[""]
        return gaps, unreadable


def _to_basic_dtype(raw: pl.Series) -> pl.Series:
    dtype = raw.dtype
    if dtype.is_integer() or (isinstance(dtype, pl.Decimal) and not dtype.scale):
        narrowed = raw.cast(pl.Int64, strict=False)
        return narrowed if narrowed.null_count() == raw.null_count() else raw.cast(pl.String)
    if dtype.is_numeric():
        return raw.cast(pl.Float64)
    if dtype == pl.Duration:
        return pl.Series(raw.name, raw.to_numpy() / np.timedelta64(1, "s"), nan_to_null=True)
    if dtype in (pl.Categorical, pl.Enum, pl.Null):
        return raw.cast(pl.String)
    return pl.Series(raw.name, map(cell_text, raw.to_list()), pl.String)


def cell_text(value: Any) -> str | None:
    """Any Python value as the text that a file would hold. A list is joined by bars."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, list | tuple | set):
        return "|".join(str(part) for part in value if part is not None)
    if isinstance(value, float):
        return None if value != value else str(value).removesuffix(".0")
    if isinstance(value, bytes):  # Keys that are not text must stay distinct.
        text = value.decode(errors="surrogateescape")
        return text if text.isprintable() and text == clean_cell(text) else f"0x{value.hex()}"
    if isinstance(value, datetime.timedelta):
        hours, rest = divmod(abs(value), datetime.timedelta(hours=1))
        return f"{'-' * (value.days < 0)}{hours}{str(rest)[1:]}"
    return str(value)


def _as_text(raw: pl.Series) -> pl.Series:
    if raw.dtype != pl.Float64:
        return raw if raw.dtype == pl.String else raw.cast(pl.String)
    text = raw.cast(pl.String)
    without_point_zero = {cell: cell[:-2] for cell in distinct(text) if cell.endswith(".0")}
    return replace_values(text, {**without_point_zero, "NaN": None})
