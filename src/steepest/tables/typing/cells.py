"""One block of one column, with each way of reading it made at most once."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import polars as pl

from steepest.tables.series import counts, distinct, respell, spaced_sample
from steepest.tables.typing.dates import Dates, read_dates, read_times
from steepest.tables.typing.numbers import Numbers, read_numbers
from steepest.tables.typing.words import looks_missing, tidy

Reading = TypeVar("Reading")
_NATIVE: dict[type, str] = {
    pl.Int64: "number",
    pl.Float64: "number",
    pl.Boolean: "boolean",
    pl.Date: "date",
    pl.Datetime: "date",
    pl.Time: "time",
}
_SIMPLE = {pl.String, *_NATIVE}


class Cells:
    """``raw`` is text, or else ``native`` is the kind of value that the source already gave it."""

    def __init__(self, raw: pl.Series, missing: tuple[str, ...] = (), parsed: bool = False) -> None:
        dtype = raw.dtype
        self.declared_category = type(dtype) in (pl.Categorical, pl.Enum)
        # The CSV parser makes floats only of cells that prove a decimal point.
        self.shows_point = parsed and type(dtype) is pl.Float64
        if type(dtype) not in _SIMPLE:
            raw = _simplified(raw)
            dtype = raw.dtype
        self.raw, self.dtype, self.missing = raw, dtype, missing
        self.native = _NATIVE.get(type(dtype))
        self._readings: dict[str, Any] = {}

    @property
    def has_fractions(self) -> bool:
        """A quick look at the first cell, which settles most columns of floats."""
        return type(self.dtype) is pl.Float64 and (self.raw[0] or 0) % 1 > 0

    def _once(self, name: str, read: Callable[[], Reading]) -> Reading:
        # functools.cached_property would make all columns share one lock in Python 3.11.
        if name not in self._readings:
            self._readings[name] = read()
        return self._readings[name]

    @property
    def text(self) -> pl.Series:
        return self._once("text", lambda: _as_text(self.raw))

    @property
    def sample(self) -> list[str]:
        """Some cells that hold a value. They choose which readings to try on the whole column."""

        def filled(cells: list[str]) -> list[str]:
            words = zip(cells, map(tidy, cells), strict=True)
            return [
                cell for cell, word in words if not (looks_missing(word) or word in self.missing)
            ]

        def draw() -> list[str]:
            cells = list(dict.fromkeys(spaced_sample(self.text, 10)))
            found = filled(cells)
            return found if 2 * len(found) > len(cells) else filled(self.distinct[:100])

        return self._once("sample", draw)

    @property
    def distinct(self) -> list[str]:
        return self._once("distinct", lambda: distinct(self.text))

    @property
    def counts(self) -> Counter[str]:
        return self._once("counts", lambda: counts(self.text))

    @property
    def numbers(self) -> Numbers:
        return self._once("numbers", lambda: read_numbers(self.text, self.sample, self.missing))

    @property
    def dates(self) -> Dates:
        return self._once(
            "dates", lambda: read_dates(self.text, self.sample, lambda: self.distinct)
        )

    @property
    def times(self) -> pl.Series:
        return self._once("times", lambda: read_times(self.text))

    def rows_of(self, cells: Collection[str]) -> int:
        """How many rows hold one of these cells."""
        return sum(self.counts[cell] for cell in cells)

    def labels(self, label: Callable[[str], str | None]) -> tuple[pl.Series, dict[str, str | None]]:
        """``label(cell)`` for every row, and the cells that this changes."""
        changes = {cell: new for cell in self.distinct if (new := label(cell)) != cell}
        return respell(self.text, changes), changes


def _simplified(raw: pl.Series) -> pl.Series:
    """The column in one of the ``_SIMPLE`` types."""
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
    shorter = {cell: re.sub(r"\.0$", "", cell) for cell in distinct(text) if cell.endswith(".0")}
    return respell(text, {**shorter, "NaN": None})
