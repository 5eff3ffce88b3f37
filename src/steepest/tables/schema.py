"""How each column is read and typed. A model stores it, to read new rows in the same way."""

import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import polars as pl

from steepest.core.errors import SteepestError, did_you_mean
from steepest.tables.typing.words import GAPS, fold, tidy

DTYPES: dict[str, pl.DataType] = {
    "integer": pl.Int64(),
    "float": pl.Float64(),
    "label": pl.String(),
    "boolean": pl.Boolean(),
    "date": pl.Date(),
    "datetime": pl.Datetime("us"),
    "utc": pl.Datetime("us", "UTC"),
    "time": pl.Time(),
}


@dataclass(frozen=True)
class Note:
    """One decision of the reader, and how to override it."""

    code: str
    columns: tuple[str, ...]
    message: str


class Frozen:
    """Copies share the object, and saved state is the fields without the look-up tables."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in vars(type(self))["__dataclass_fields__"]}

    def __deepcopy__(self, memo: Any) -> Self:
        return self


@dataclass(frozen=True)
class Column(Frozen):
    """One column.

    kind: its use: number, category, boolean, date, time, text, id or constant.
    holds: its values: integer, float, label, boolean, date, datetime, utc or time.
    decimal, date_order: what settles a cell that can be read in two ways, if that is known.
    unit: the sign or word beside its numbers.
    missing_words, markers: the texts and the numbers that stand for a missing value.
    strays: words that were met among its numbers, and so are no reason to refuse new rows.
    marker_indicators: whether it is missing in several ways, which features must tell apart.
    levels: its categories, unless there are too many to store.
    """

    name: str
    kind: str
    holds: str
    decimal: str | None = None
    date_order: str | None = None
    unit: str = ""
    missing_words: tuple[str, ...] = ()
    strays: tuple[str, ...] = ()
    markers: tuple[float, ...] = ()
    marker_indicators: bool = False
    levels: tuple[str, ...] = dataclasses.field(default=(), repr=False)

    @property
    def is_feature(self) -> bool:
        return self.kind not in ("id", "constant")

    @cached_property
    def known(self) -> frozenset[str]:
        return frozenset(self.levels)

    @cached_property
    def _level_of_key(self) -> dict[str, str | None]:
        levels: dict[str, str | None] = {}
        for level in self.levels:
            key = fold(level)
            levels[key] = None if key in levels else level
        return levels

    def label(self, cell: str) -> str | None:
        """The category that a cell stands for: a level spelled another way is that level."""
        if cell in self.known:
            return cell
        cell = tidy(cell)
        if not cell or cell in self.missing_words:
            return None
        if not self.levels or cell in self.known:
            return cell
        key = fold(cell)
        return self._level_of_key.get(key) or (None if key in GAPS else cell)


@dataclass(frozen=True)
class Schema(Frozen):
    """The columns to read. ``order`` names all the first file's, for files with no header."""

    columns: tuple[Column, ...]
    order: tuple[str, ...] = ()

    @cached_property
    def _by_name(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns}

    @property
    def names(self) -> list[str]:
        return list(self._by_name)

    @cached_property
    def dtypes(self) -> dict[str, pl.DataType]:
        return {column.name: DTYPES[column.holds] for column in self.columns}

    @property
    def features(self) -> list[str]:
        """The names of all columns but ids and constants."""
        return [column.name for column in self.columns if column.is_feature]

    def __getitem__(self, name: str) -> Column:
        if name not in self._by_name:
            raise SteepestError(f"There is no column {name!r}. {did_you_mean(name, self._by_name)}")
        return self._by_name[name]

    def __contains__(self, name: object) -> bool:
        return name in self._by_name

    def __iter__(self) -> Iterator[Column]:
        return iter(self.columns)

    def select(self, names: Iterable[str]) -> "Schema":
        """The schema of these columns, in this order."""
        return Schema(tuple(self[name] for name in dict.fromkeys(names)), self.order)

    def example(self) -> pl.DataFrame:
        """Two typed rows, one of values and one of gaps, on which a loaded model is tried."""
        columns = []
        for column in self.columns:
            value = (column.levels or ("a",))[0] if column.holds == "label" else 1
            columns.append(pl.Series(column.name, [value, None]).cast(DTYPES[column.holds]))
        return pl.DataFrame(columns)
