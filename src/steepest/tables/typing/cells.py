"""The raw cells of one column, with each way of parsing them computed at most once."""

from collections import Counter
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import polars as pl

from steepest.tables.series import distinct, replace_values, strided_sample, value_counts
from steepest.tables.strings import clean_cell, looks_missing
from steepest.tables.typing.dates import ParsedDates, parse_dates, parse_times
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
_BASIC_DTYPES = {pl.String, *_KIND_OF_DTYPE}


class Cells:
    """``raw`` is text, unless the source typed it: then ``native_kind`` is the kind of its values.

    ``missing`` are further tokens for a missing value.
    """

    def __init__(
        self, raw: pl.Series, missing: tuple[str, ...] = (), from_csv: bool = False
    ) -> None:
        dtype = raw.dtype
        self.is_categorical = type(dtype) in (pl.Categorical, pl.Enum)
        # The CSV parser makes floats only of cells that prove a decimal point.
        self.has_decimal_point = from_csv and type(dtype) is pl.Float64
        if type(dtype) not in _BASIC_DTYPES:
            raw = _to_basic_dtype(raw)
            dtype = raw.dtype
        self.raw, self.dtype, self.missing = raw, dtype, missing
        self.native_kind = _KIND_OF_DTYPE.get(type(dtype))
        self._cache: dict[str, Any] = {}

    def _cached(self, name: str, compute: Callable[[], T]) -> T:
        # functools.cached_property would make all columns share one lock in Python 3.11.
        if name not in self._cache:
            self._cache[name] = compute()
        return self._cache[name]

    @property
    def text(self) -> pl.Series:
        return self._cached("text", lambda: _as_text(self.raw))

    @property
    def sample(self) -> list[str]:
        """Some non-missing cells, which decide the parsers to try on the whole column."""

        def non_missing(cells: list[str]) -> list[str]:
            words = zip(cells, map(clean_cell, cells), strict=True)
            return [
                cell for cell, word in words if not (looks_missing(word) or word in self.missing)
            ]

        def draw() -> list[str]:
            cells = list(dict.fromkeys(strided_sample(self.text, 10)))
            values = non_missing(cells)
            return values if 2 * len(values) > len(cells) else non_missing(self.distinct[:100])

        return self._cached("sample", draw)

    @property
    def distinct(self) -> list[str]:
        return self._cached("distinct", lambda: distinct(self.text))

    @property
    def value_counts(self) -> Counter[str]:
        return self._cached("value_counts", lambda: value_counts(self.text))

    @property
    def numbers(self) -> ParsedNumbers:
        return self._cached("numbers", lambda: parse_numbers(self.text, self.sample, self.missing))

    @property
    def dates(self) -> ParsedDates:
        return self._cached(
            "dates", lambda: parse_dates(self.text, self.sample, lambda: self.distinct)
        )

    @property
    def times(self) -> pl.Series:
        return self._cached("times", lambda: parse_times(self.text))

    def count_rows(self, cells: Collection[str]) -> int:
        """How many rows hold one of these cells."""
        return sum(self.value_counts[cell] for cell in cells)


def _to_basic_dtype(raw: pl.Series) -> pl.Series:
    """The column in one of the ``_BASIC_DTYPES`` types."""
    dtype = raw.dtype
    if dtype.is_integer():
        narrowed = raw.cast(pl.Int64, strict=False)
        return narrowed if narrowed.null_count() == raw.null_count() else raw.cast(pl.String)
    if dtype.is_numeric():
        return raw.cast(pl.Float64)
    if dtype == pl.Duration:
        return raw.dt.total_microseconds() / 1e6
    if dtype in (pl.Categorical, pl.Enum, pl.Null):
        return raw.cast(pl.String)
    return pl.Series(raw.name, map(cell_text, raw.to_list()), pl.String)


def cell_text(value: Any) -> str | None:
    """Any Python value as the text that a file would hold. A list is joined by bars."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, list | tuple | set):
        return "|".join(str(part) for part in value if part is not None)
    if isinstance(value, float) and value != value:
        return None
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _as_text(raw: pl.Series) -> pl.Series:
    if raw.dtype != pl.Float64:
        return raw if raw.dtype == pl.String else raw.cast(pl.String)
    text = raw.cast(pl.String)
    without_point_zero = {cell: cell[:-2] for cell in distinct(text) if cell.endswith(".0")}
    return replace_values(text, {**without_point_zero, "NaN": None})
