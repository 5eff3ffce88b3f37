"""Users' own ids, numbers or text, as positions. ``1``, ``1.0`` and ``"1"`` are one id."""

import re
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.tables.schema import Frozen
from steepest.tables.series import distinct, nulls, spread
from steepest.tables.typing.words import ALWAYS_MISSING, tidy

_WHOLE = re.compile(r"(0|-?[1-9][0-9]*)(?:\.0+)?")
_LARGEST = 2**63 - 1


def spelling(value: Any) -> str | None:
    """The one text for an id, or ``None`` for a missing one. ``"007"`` keeps its zeros."""
    if type(value) is not str:
        if value is None:
            return None
        is_whole = isinstance(value, Real) and value % 1 == 0
        value = str(int(value) if is_whole else value)
    text = tidy(value)
    if not text or text in ALWAYS_MISSING:
        return None
    return whole[1] if text[-1] == "0" and (whole := _WHOLE.fullmatch(text)) else text


def _number(text: str) -> int | None:
    fits = len(text) <= 20 and _WHOLE.fullmatch(text) and abs(int(text)) <= _LARGEST
    return int(text) if fits else None


def _plain(column: Any, noun: str) -> np.ndarray | pl.Series:
    """One id or many, as int64 if they are all whole numbers, and otherwise as text."""
    if isinstance(column, pl.Series):
        if not column.dtype.is_numeric():
            return column if column.dtype == pl.String else column.cast(pl.String)
        column = column.to_list() if column.null_count() else column.to_numpy()
    elif isinstance(column, str | int | Real) or column is None:
        column = [column]
    elif hasattr(column, "__array__"):
        column = np.atleast_1d(column)
    if not isinstance(column, np.ndarray):
        column = list(column)
        if (kinds := set(map(type, column))) == {str}:
            return pl.Series(column, dtype=pl.String)
        if kinds <= {int} and max(map(abs, column), default=0) <= _LARGEST:
            return np.array(column, np.int64)
        return pl.Series([spelling(one) for one in column], dtype=pl.String)
    if column.ndim != 1:
        raise SteepestError(f"Give the {noun} ids as a flat list; got the shape {column.shape}.")
    kind = column.dtype.kind
    if kind == "i" or (kind == "u" and column.max(initial=0) <= _LARGEST):
        return column
    if kind == "f" and ((np.rint(column) == column) & (np.abs(column) < 2**63)).all():
        return column.astype(np.int64)
    return _plain(column.tolist(), noun)


@dataclass(frozen=True)
class Ids(Frozen):
    """Distinct ids in order: int64, or Python strings by length and then by letter.

    So ``9`` comes before ``10`` either way, and both ways give the same model.
    """

    values: np.ndarray

    @classmethod
    def of(cls, column: Any, noun: str) -> tuple["Ids", np.ndarray]:
        """The ids in a column, and each row's position among them as int32."""
        cells = _plain(column, noun)
        if isinstance(cells, np.ndarray):
            return cls._of_numbers(cells)
        spelled = {cell: text for cell in distinct(cells) if (text := spelling(cell))}
        ids = cls(np.array(sorted(sorted(set(spelled.values())), key=len), object))
        codes = spread(cells, {cell: ids._position[t] for cell, t in spelled.items()}, pl.Int32)
        if codes.null_count():
            missing = np.flatnonzero(nulls(codes))
            raise SteepestError(
                f"The {noun} id is missing in row {missing[0] + 1:,}"
                + (f" and {len(missing) - 1:,} more" if len(missing) > 1 else "")
                + ". Fill it in, or remove such rows."
            )
        return ids, codes.to_numpy()

    @classmethod
    def _of_numbers(cls, numbers: np.ndarray) -> tuple["Ids", np.ndarray]:
        if len(numbers) < 2:
            return cls(numbers.astype(np.int64)), np.zeros(len(numbers), np.int32)
        if numbers.min() < 0 or numbers.max() > 8 * len(numbers):
            values, codes = np.unique(numbers, return_inverse=True)
            return cls(values.astype(np.int64)), codes.astype(np.int32)
        present = np.zeros(int(numbers.max()) + 1, bool)  # A table is far quicker than a sort.
        present[numbers] = True
        return cls(np.flatnonzero(present)), (np.cumsum(present, dtype=np.int32) - 1)[numbers]

    def __len__(self) -> int:
        return len(self.values)

    @property
    def are_numbers(self) -> bool:
        return self.values.dtype != object

    @cached_property
    def _position(self) -> dict[str, int]:
        return {text: at for at, text in enumerate(self.values.tolist())}

    def like(self, other: "Ids") -> np.ndarray:
        """These ids in the type that ``other`` has, if all of them can be."""
        if self.are_numbers == other.are_numbers:
            return self.values
        if self.are_numbers:
            return self.values.astype(str).astype(object)
        numbers = [_number(text) for text in self.values]
        return self.values if None in numbers else np.array(numbers, np.int64)

    def find(self, wanted: "Ids") -> np.ndarray:
        """The position of each of ``wanted``, or -1."""
        values = wanted.like(self)
        if not self.are_numbers:
            return np.array([self._position.get(text, -1) for text in values], np.int32)
        if values.dtype != object:
            return self._find_numbers(values)
        numbers = [_number(text) for text in values]
        found = self._find_numbers(np.array([number or 0 for number in numbers], np.int64))
        return np.where([number is None for number in numbers], np.int32(-1), found)

    def _find_numbers(self, numbers: np.ndarray) -> np.ndarray:
        if not len(self):
            return np.full(len(numbers), -1, np.int32)
        found = self.values.searchsorted(numbers).astype(np.int32)
        found[self.values.take(found, mode="clip") != numbers] = -1
        return found

    def positions(self, column: Any, noun: str) -> np.ndarray:
        """The position of each id in a column, or -1."""
        cells = _plain(column, noun)
        if isinstance(cells, np.ndarray) and self.are_numbers and len(cells) < 1000:
            return self._find_numbers(cells.astype(np.int64, copy=False))
        if isinstance(cells, pl.Series) and not self.are_numbers and not cells.null_count():
            # Most cells are spelled as they were in training, and need no tidying.
            texts, known = cells.to_list(), self._position
            rest = {text: spelling(text) for text in set(texts).difference(known)}
            if None not in rest.values():
                found = {text: known.get(str(tidied), -1) for text, tidied in rest.items()}
                places = map(known.get, texts, map(found.get, texts))
                return np.fromiter(places, np.int32, len(texts))
        wanted, codes = Ids.of(cells, noun)
        return self.find(wanted)[codes]

    def joined(self, other: "Ids") -> "Ids":
        return Ids.of(np.concatenate([self.values, other.like(self)]), "")[0]

    def _check_loaded(self) -> None:
        if self.values.ndim != 1 or self.values.dtype not in (np.int64, object):
            raise SteepestError("its ids are not a list")


def id_series(name: str, values: np.ndarray) -> pl.Series:
    if values.dtype == object:
        return pl.Series(name, values.tolist(), pl.String)
    return pl.Series(name, values)
