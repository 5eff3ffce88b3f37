"""An override for every decision that the reader makes."""

import codecs
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from steepest.core.errors import SteepestError, did_you_mean

TYPES = ("number", "category", "boolean", "date", "time", "text", "id")
DATE_ORDERS = ("dmy", "mdy", "ymd")
DELIMITER_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|", "space": " "}
DECIMAL_NAMES = {"point": ".", "comma": ","}


@dataclass(frozen=True)
class ReadOptions:
    """How to read a table. Whatever is left out is worked out from the table itself.

    Parameters
    ----------
    encoding : str, default=None
        A Python codec name, such as ``"shift_jis"``.
    delimiter : str, default=None
        One character, or its name (``"tab"``). A space stands for any run of spaces and tabs.
    decimal : {".", ","}, default=None
        The decimal mark, which settles cells such as ``1,234``.
    date_order : {"dmy", "mdy", "ymd"}, default=None
        Settles cells such as ``01/02/2024``.
    header : int or False, default=None
        The row of column names, counted from 1, or False when there is none.
    names : sequence of str, default=None
        Column names, in the file's order, in place of the file's own.
    sheet : str or int, default=None
        A worksheet's name, or its position counted from 1.
    types : mapping of str to str, default={}
        A column's name to "number", "category", "boolean", "date", "time", "text" or "id".
    missing : list or mapping, default=()
        Values to read as missing: a list for all columns, or a column's name to its values.
    keep : list or mapping, default=()
        Values to keep although they look missing, in the same form.
    keep_rows : bool, default=False
        Keep rows that look like totals, units, remarks or repeated names, and all short lines.
    """

    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    header: int | bool | None = None
    names: Sequence[str] | None = None
    sheet: str | int | None = None
    types: Mapping[str, str] = field(default_factory=dict)
    missing: Any = ()
    keep: Any = ()
    keep_rows: bool = False

    def __post_init__(self) -> None:
        delimiters = DELIMITER_NAMES | {"\\t": "\t"}
        for name, aliases in (("delimiter", delimiters), ("decimal", DECIMAL_NAMES)):
            object.__setattr__(self, name, aliases.get(getattr(self, name), getattr(self, name)))
        if self.delimiter is not None and (
            len(self.delimiter.encode()) != 1 or self.delimiter in '"\r\n'
        ):
            raise SteepestError(
                f"`delimiter` cannot be {self.delimiter!r}. Give one character, "
                f"or one of: {', '.join(DELIMITER_NAMES)}."
            )
        _check_choice("`decimal`", self.decimal, (".", ","))
        _check_choice("`date_order`", self.date_order, DATE_ORDERS)
        for name, kind in self.types.items():
            _check_choice(f"The type of {name!r}", kind, TYPES)
        if self.header is not None and not (isinstance(self.header, int) and self.header >= 0):
            raise SteepestError(
                f"The header is a row number from 1, or False; got {self.header!r}."
            )
        if self.encoding is not None:
            try:
                b"".decode(codecs.lookup(self.encoding).name)
            except LookupError:
                raise SteepestError(
                    f"Unknown encoding {self.encoding!r}. Try utf-8, cp1252, gb18030 or shift_jis."
                ) from None

    def _check_loaded(self) -> None:
        self.__post_init__()

    def missing_in(self, column: str) -> tuple[str, ...]:
        return _values_for(self.missing, column)

    def kept_in(self, column: str) -> tuple[str, ...]:
        return _values_for(self.keep, column)

    def named_columns(self) -> list[str]:
        """The columns that these options mention."""
        options = (self.types, self.missing, self.keep)
        names = [name for option in options if isinstance(option, Mapping) for name in option]
        return [name for name in names if name is not None]


def _check_choice(option: str, value: str | None, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        raise SteepestError(f"{option} cannot be {value!r}. {did_you_mean(value, choices)}")


def _values_for(values: object, column: str) -> tuple[str, ...]:
    if isinstance(values, Mapping):  # The key None stands for every column.
        shared, own = values.get(None, ()), values.get(column, ())
        return _values_for(shared, column) + _values_for(own, column)
    return tuple(map(str, values)) if isinstance(values, list | tuple | set) else (str(values),)
