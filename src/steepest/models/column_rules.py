"""Rules that a column has always kept. A density cannot learn them: it never saw them broken."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.report.formatting import column_value
from steepest.tables import Schema

_MAX_EXCEPTION_SHARE = 0.02
_MIN_ALLOWANCE = 3  # The rows that rules may flag, however small the table.
_HEAD_ROWS = 25


@dataclass(frozen=True)
class ColumnRule:
    """``column`` is "always" ``value``, or "never". A ``value`` of None is a gap."""

    column: str
    kind: Literal["always", "never"]
    value: float | str | None

    def is_broken(self, values: pl.Series) -> np.ndarray:
        if self.value is None and not values.has_nulls():
            return np.full(len(values), self.kind == "always")
        if self.value is None:
            is_equal = values.is_null().to_numpy()
        elif isinstance(self.value, str):
            is_equal = values.cast(pl.String).eq_missing(self.value).to_numpy()
        else:  # A constant column is read as text if new rows hold more than numbers.
            is_equal = values.cast(pl.Float64, strict=False).to_numpy() == self.value
        return ~is_equal if self.kind == "always" else is_equal

    def describe(self, cell: object) -> str:
        """The reason for a row that breaks the rule with ``cell``."""
        found = f"{self.column} is missing" if cell is None else f"{self.column} = {_text(cell)}"
        if self.kind == "never":
            return f"{found} ({'usually present' if self.value is None else 'a suspect code'})"
        usual = bool(self.value) if isinstance(cell, bool) else self.value
        return f"{found} (usually {'empty' if usual is None else _text(usual)})"

    def _check_loaded(self) -> None:
        if self.kind not in ("always", "never"):
            raise SteepestError("it has a rule of an unknown kind")


def _text(value: object) -> str:
    if isinstance(value, float):
        return column_value(int(value) if value.is_integer() and abs(value) < 1e12 else value, 15)
    return str(value)


def fit_rules(
    frame: pl.DataFrame, schema: Schema, codes: Mapping[str, Sequence[float]], rate: float
) -> list[ColumnRule]:
    """The rules of the normal rows: against their suspect ``codes``, changes and gaps."""
    against_codes = [ColumnRule(name, "never", code) for name in codes for code in codes[name]]
    against_changes = [
        ColumnRule(column.name, "always", _commonest(frame[column.name])) for column in schema
    ]
    against_gaps = [ColumnRule(name, "never", None) for name in schema.names]
    return [
        *against_codes,
        *_that_hold(against_changes, frame, rate),
        *_that_hold(against_gaps, frame, rate),
    ]


def _commonest(values: pl.Series) -> float | str | None:
    is_numeric = values.dtype.is_numeric() or values.dtype == pl.Boolean
    sample = values[:: max(len(values) // _HEAD_ROWS, 1)]
    return Counter(sample.cast(pl.Float64 if is_numeric else pl.String)).most_common(1)[0][0]


def _that_hold(rules: list[ColumnRule], frame: pl.DataFrame, rate: float) -> list[ColumnRule]:
    """The rules with the fewest exceptions, while they flag at most half the false-alarm ``rate``.

    A new row breaks an unbroken rule about as often as an old one is a rule's only exception (Good
    and Turing). In a wide, sparse table that is often, and then no rule is kept.
    """
    allowance = max(rate / 2 * frame.height, _MIN_ALLOWANCE)
    max_exceptions = min(max(rate / 2 * frame.height, 1), _MAX_EXCEPTION_SHARE * frame.height)
    by_count: dict[int, list[tuple[ColumnRule, np.ndarray]]] = {0: [], 1: []}
    for rule in rules:
        rows = np.flatnonzero(rule.is_broken(frame[rule.column]))
        if len(rows) <= max(max_exceptions, 1):
            by_count.setdefault(len(rows), []).append((rule, rows))
    kept: list[ColumnRule] = []
    is_flagged = np.zeros(frame.height, bool)
    for count, candidates in sorted(by_count.items()):
        for _, rows in candidates:
            is_flagged[rows] = True
        if is_flagged.sum() > allowance:
            return kept if count > 1 else []
        kept += [rule for rule, _ in candidates if count <= max_exceptions]
    return kept
