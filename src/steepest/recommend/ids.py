"""The map from external ids, numbers or text, to row indices. 1, 1.0 and "1" are one id."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from numbers import Real

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.tables.schema import Immutable
from steepest.tables.series import distinct, map_values, null_mask
from steepest.tables.strings import ALWAYS_MISSING, clean_cell

# One id, or a list, array or series of them.
IdsLike = str | float | Iterable[object]

_INTEGER = re.compile(r"(0|-?[1-9][0-9]*)(?:\.0+)?")
_MAX_INT64 = 2**63 - 1


def _canonical_text(value: object) -> str | None:
    """The canonical text of an id, or ``None`` for a missing one. "007" keeps its zeros."""
    if value is None:
        return None
    is_integer = type(value) is not str and isinstance(value, Real) and value % 1 == 0
    text = clean_cell(str(int(value) if is_integer else value))  # type: ignore[call-overload]
    if not text or text in ALWAYS_MISSING:
        return None
    return match[1] if text[-1] == "0" and (match := _INTEGER.fullmatch(text)) else text


def is_missing_id(ids: pl.Series) -> np.ndarray:
    if ids.dtype.is_numeric():
        return null_mask(ids.fill_nan(None) if ids.dtype.is_float() else ids)
    ids = ids.cast(pl.String)
    return null_mask(
        map_values(ids, {raw: 0 for raw in distinct(ids) if _canonical_text(raw)}, pl.Int32)
    )


def _parse_int64(text: str) -> int | None:
    fits = len(text) <= 20 and _INTEGER.fullmatch(text) and abs(int(text)) <= _MAX_INT64
    return int(text) if fits else None


def _integers_or_strings(ids: IdsLike | None, entity: str) -> np.ndarray | pl.Series:
    """An integer array if all ids are integers, and otherwise a series of strings."""
    if isinstance(ids, pl.Series):
        if not ids.dtype.is_numeric():
            return ids if ids.dtype == pl.String else ids.cast(pl.String)
        ids = ids.to_list() if ids.null_count() else ids.to_numpy()
    elif isinstance(ids, str | int | float | Real) or ids is None:
        ids = [ids]
    elif hasattr(ids, "__array__"):
        ids = np.atleast_1d(np.asarray(ids))
    if not isinstance(ids, np.ndarray):
        values: list = list(ids)
        if (types := set(map(type, values))) == {str}:
            return pl.Series(values, dtype=pl.String)
        if types <= {int} and max(map(abs, values), default=0) <= _MAX_INT64:
            return np.array(values, np.int64)
        return pl.Series([_canonical_text(value) for value in values], dtype=pl.String)
    if ids.ndim != 1:
        raise SteepestError(f"Give the {entity} ids as a flat list; got the shape {ids.shape}.")
    kind = ids.dtype.kind
    if kind == "i" or (kind == "u" and ids.max(initial=0) <= _MAX_INT64):
        return ids
    if kind == "f" and ((np.rint(ids) == ids) & (np.abs(ids) < 2**63)).all():
        return ids.astype(np.int64)
    return _integers_or_strings(ids.tolist(), entity)


@dataclass(frozen=True)
class IdMap(Immutable):
    """Sorted distinct ids: int64, or Python strings ordered by length and then alphabetically.

    9 comes before 10 in both orders, so ids as numbers and as text give the same model.
    """

    values: np.ndarray

    @classmethod
    def factorize(cls, ids: IdsLike, entity: str) -> tuple["IdMap", np.ndarray]:
        """The distinct ids, and the int32 index of each of ``ids`` among them.

        ``entity``, "user" or "item", is for error messages.
        """
        column = _integers_or_strings(ids, entity)
        if isinstance(column, np.ndarray):
            return cls._factorize_integers(column)
        canonical = {raw: text for raw in distinct(column) if (text := _canonical_text(raw))}
        id_map = cls(np.array(sorted(sorted(set(canonical.values())), key=len), object))
        index_of_raw = {raw: id_map._index_of[text] for raw, text in canonical.items()}
        codes = map_values(column, index_of_raw, pl.Int32)
        if codes.null_count():
            missing = np.flatnonzero(null_mask(codes))
            raise SteepestError(
                f"The {entity} id is missing in row {missing[0] + 1:,}"
                + (f" and {len(missing) - 1:,} more" if len(missing) > 1 else "")
                + ". Fill it in, or remove such rows."
            )
        return id_map, codes.to_numpy()

    @classmethod
    def _factorize_integers(cls, ids: np.ndarray) -> tuple["IdMap", np.ndarray]:
        if len(ids) < 2:
            return cls(ids.astype(np.int64)), np.zeros(len(ids), np.int32)
        if ids.min() < 0 or ids.max() > 8 * len(ids):
            values, codes = np.unique(ids, return_inverse=True)
            return cls(values.astype(np.int64)), codes.astype(np.int32)
        is_present = np.zeros(int(ids.max()) + 1, bool)  # A look-up table saves the sort.
        is_present[ids] = True
        return cls(np.flatnonzero(is_present)), (np.cumsum(is_present, dtype=np.int32) - 1)[ids]

    def __len__(self) -> int:
        return len(self.values)

    @property
    def is_numeric(self) -> bool:
        return self.values.dtype != object

    @cached_property
    def _index_of(self) -> dict[str, int]:
        return {text: index for index, text in enumerate(self.values.tolist())}

    def cast_like(self, other: "IdMap") -> np.ndarray:
        """These ids in the type of ``other``, or unchanged if some cannot be converted."""
        if self.is_numeric == other.is_numeric:
            return self.values
        if self.is_numeric:
            return self.values.astype(str).astype(object)
        integers = [_parse_int64(text) for text in self.values]
        return self.values if None in integers else np.array(integers, np.int64)

    def get_indexer(self, other: "IdMap") -> np.ndarray:
        """The index here of each id in ``other``, or -1."""
        values = other.cast_like(self)
        if not self.is_numeric:
            return np.array([self._index_of.get(text, -1) for text in values], np.int32)
        if values.dtype != object:
            return self._search_integers(values)
        integers = [_parse_int64(text) for text in values]
        indices = self._search_integers(np.array([value or 0 for value in integers], np.int64))
        return np.where([value is None for value in integers], np.int32(-1), indices)

    def _search_integers(self, ids: np.ndarray) -> np.ndarray:
        if not len(self):
            return np.full(len(ids), -1, np.int32)
        indices = self.values.searchsorted(ids).astype(np.int32)
        indices[self.values.take(indices, mode="clip") != ids] = -1
        return indices

    def lookup(self, ids: IdsLike, entity: str) -> np.ndarray:
        """The index of each of ``ids``, or -1."""
        unique, codes = IdMap.factorize(ids, entity)
        return self.get_indexer(unique)[codes]

    def union(self, other: "IdMap") -> "IdMap":
        return IdMap.factorize(np.concatenate([self.values, other.cast_like(self)]), "")[0]

    def _check_loaded(self) -> None:
        values = self.values
        if self.is_numeric:
            is_valid = values.dtype == np.int64 and bool((values[1:] > values[:-1]).all())
        else:
            is_valid = set(map(type, values)) <= {str}
        if values.ndim != 1 or not is_valid:
            raise SteepestError("its ids are not sorted integers, or text")


def id_series(name: str, values: np.ndarray) -> pl.Series:
    if values.dtype == object:
        return pl.Series(name, values.tolist(), pl.String)
    return pl.Series(name, values)
