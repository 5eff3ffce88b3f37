"""How each column is read and typed. A model stores it, to read new rows in the same way."""

import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import polars as pl

from steepest.core.errors import SteepestError, did_you_mean
from steepest.tables.options import DATE_ORDERS
from steepest.tables.strings import NULL_TOKENS, clean_cell, label_key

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
_NUMERIC = ("integer", "float", "boolean")
_TEMPORAL = ("date", "datetime", "utc", "time")
# The value types that a column of each kind may have.
_VALUE_TYPES = {
    "number": _NUMERIC,
    "boolean": _NUMERIC,
    "category": ("label",),
    "text": ("label",),
    "date": _TEMPORAL,
    "time": _TEMPORAL,
    "id": tuple(DTYPES),
    "constant": tuple(DTYPES),
}


@dataclass(frozen=True)
class Note:
    """One decision of the reader, and how to override it.

    Attributes
    ----------
    code : str
        A stable name for the kind of decision, such as ``"missing-marker"``.
    columns : tuple of str
        The columns that it concerns, if any.
    message : str
        The decision in words.
    """

    code: str
    columns: tuple[str, ...]
    message: str


class Immutable:
    """A base for immutable dataclasses: copies share the object, and pickles omit its caches."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in vars(type(self))["__dataclass_fields__"]}

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self


@dataclass(frozen=True)
class Column(Immutable):
    """One column.

    Parameters
    ----------
    name : str
        Its name in the typed frame.
    kind : {"number", "category", "boolean", "date", "time", "text", "id", "constant"}
        How a model uses it.
    holds : {"integer", "float", "label", "boolean", "date", "datetime", "utc", "time"}
        The type of its values.
    decimal : {".", ","}, default=None
        The decimal mark for cells such as ``1,234``, if it is known.
    date_order : {"dmy", "mdy", "ymd"}, default=None
        The order for cells such as ``01/02/2024``, if it is known.
    unit : str, default=""
        The sign or word beside its numbers.
    missing_words : tuple of str, default=()
        Text that stands for a missing value.
    strays : tuple of str, default=()
        Unreadable cells that training met among its numbers, and so no reason to refuse new rows.
    markers : tuple of float, default=()
        Numbers that stand for a missing value.
    marker_indicators : bool, default=False
        Whether it is missing in several ways, each of which gets an indicator feature.
    levels : tuple of str, default=()
        Its categories, unless there are too many to store.
    pile_ups : tuple of float, default=()
        Far-off numbers that recur. They may be real, so they stay, and each gets an indicator.
    bounds : tuple of float, default=()
        Its lowest and highest number, which tell whether a new ``12%`` or ``12`` is 0.12.
    first_year : int, default=1950
        A two-digit year lies in the hundred years from this one.
    exact_case : bool, default=False
        Whether its levels are codes, so that ``a`` is not ``A``.
    converts : bool, default=True
        Whether ``500 g`` among kilograms, and ``<0.5``, are numbers. Otherwise they are missing.
    gap_level : str, default=None
        The level that a gap in new rows stands for, as pandas makes NaN of ``None`` or ``NA``.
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
    pile_ups: tuple[float, ...] = ()
    bounds: tuple[float, ...] = ()
    first_year: int = 1950
    exact_case: bool = False
    converts: bool = True
    gap_level: str | None = None

    @property
    def dtype(self) -> pl.DataType:
        return DTYPES[self.holds]

    @property
    def is_feature(self) -> bool:
        return self.kind not in ("id", "constant")

    @property
    def holds_numbers(self) -> bool:
        return self.holds in ("integer", "float")

    @property
    def has_convention(self) -> bool:
        """Whether its text depends on a decimal mark or a date order."""
        return self.holds not in ("label", "boolean", "time")

    @cached_property
    def known(self) -> frozenset[str]:
        """The levels, as a set."""
        return frozenset(self.levels)

    @cached_property
    def null_levels(self) -> list[str]:
        """The levels that other programs read as missing."""
        return [level for level in self.levels if level.casefold() in NULL_TOKENS]

    @cached_property
    def _level_of_key(self) -> dict[str, str | None]:
        levels: dict[str, str | None] = {}
        for level in self.levels:
            key = label_key(level, self.exact_case)
            levels[key] = None if key in levels else level
        return levels

    def label(self, cell: str | None) -> str | None:
        """The category that a cell stands for: a level spelled another way is that level."""
        if cell in self.known:
            return cell
        cell = clean_cell(cell or "")
        if not cell or cell in self.missing_words:
            return self.gap_level
        if not self.levels or cell in self.known:
            return cell
        level = self._level_of_key.get(label_key(cell, self.exact_case))
        return level or (self.gap_level if cell.casefold() in NULL_TOKENS else cell)

    def _check_loaded(self) -> None:
        if (
            self.holds not in _VALUE_TYPES.get(self.kind, ())
            or self.decimal not in (None, ".", ",")
            or self.date_order not in (None, *DATE_ORDERS)
            or ((self.markers or self.pile_ups) and self.holds not in _NUMERIC)
            or len(self.bounds) not in (0, 2)
            or not 0 < self.first_year < 10_000
            or self.gap_level not in (None, *self.levels)
        ):
            raise SteepestError(f"its column {self.name[:80]!r} has an impossible type")


@dataclass(frozen=True)
class Schema(Immutable):
    """The columns to read.

    Parameters
    ----------
    columns : tuple of Column
        In the order of the typed frame.
    order : tuple of str, default=()
        The names of all the training file's columns, for new files that have no header.
    """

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

    def _check_loaded(self) -> None:
        if len(self._by_name) < len(self.columns):
            raise SteepestError("its schema has a column twice")

    def example(self) -> pl.DataFrame:
        """Two typed rows, one of values and one of nulls, on which a loaded model is tried."""
        columns = []
        for column in self.columns:
            value = (column.levels or ("a",))[0] if column.holds == "label" else 0
            columns.append(pl.Series(column.name, [value, None]).cast(DTYPES[column.holds]))
        return pl.DataFrame(columns)
