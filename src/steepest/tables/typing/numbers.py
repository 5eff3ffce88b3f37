"""Parse formatted numbers: either decimal mark, thousands separators, signs, units and limits."""

import math
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from steepest.core.forks import fork_safe
from steepest.tables.schema import Column
from steepest.tables.series import contains_pattern, map_values, null_mask, value_counts
from steepest.tables.strings import clean_cell
from steepest.tables.typing import units
from steepest.tables.typing.units import CURRENCY, MULTIPLIERS

_TO_ASCII = str.maketrans(
    "０１２３４５６７８９．，＋－−–％￥（）＜＞’\u2009", "0123456789.,+---%¥()<>' "
)
_FORMATTED_NUMBER = re.compile(
    rf"(?P<limit>[<>]=?|[≤≥])? *(?P<sign>[+-]?) ?(?P<before>{CURRENCY})? *(?P<inner>[+-]?)"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?)(?:[.,]--?)?(?P<power>[eE][+-]?[0-9]{1,3})?"
    rf"(?P<minus>-?)(?P<gap> *)(?:(?P<times>{'|'.join(map(re.escape, MULTIPLIERS))})"
    rf" ?(?P<money>{CURRENCY})?|(?P<after>[^0-9 .,:;/()+|-][^0-9 ,:;()|]{{0,11}}))?"
)
# Accounting notation: (3.00) and 3.00 DR are negative, and $ - is zero. Also footnote marks.
_BRACKETED = re.compile(rf"({CURRENCY} *)?\(([^()]+)\)( *\S*)")
_SUFFIX = re.compile(r"(?i)(.*[0-9%])(?: ?(dr|cr)\.?| ?[*†‡¹²³]+| ?\[[0-9a-z]{1,2}\])")
_ACCOUNTING_ZERO = re.compile(rf"({CURRENCY}) *-|- *({CURRENCY})")
_DURATION = re.compile(r"(-?)([0-9]+):([0-5][0-9]):([0-5][0-9](?:\.[0-9]+)?)")
_DIGIT = re.compile("[0-9]")
_NOT_FINITE = re.compile(r"[+-]?(?i:nan|inf|infinity)", re.ASCII)
_OTHER_MARK = {".": ",", ",": "."}
_TO_PLAIN = {mark: str.maketrans(mark, ".", f"{other}' ") for mark, other in _OTHER_MARK.items()}
_WELL_GROUPED = {
    mark: re.compile(
        rf"(?:[0-9]*|[1-9][0-9]{{0,2}}(?:[{other}' ][0-9]{{2,3}})*[{other}' ][0-9]{{3}})"
        rf"(?:[{mark}][0-9]+)?"
    )
    for mark, other in _OTHER_MARK.items()
}
# By mark, cells in which it may be decimal or may group thousands, such as 1,234.
AMBIGUOUS = {mark: rf"^[^0-9.,]*[1-9][0-9]{{0,2}}[{mark}][0-9]{{3}}[^0-9]*$" for mark in ".,"}
# Cells whose groups show the decimal mark, such as 1.234,5 or 1.234.567. No slip makes these.
GROUPED = {
    mark: rf"[{other}' ][0-9]{{3}}[{mark}][0-9]|[{other}][0-9]{{2,3}}[{other}][0-9]{{3}}"
    for mark, other in _OTHER_MARK.items()
}
# All cells that can be read with just one decimal mark: those, and such as 0,123 or 12,5.
PROVES_DECIMAL = {
    mark: rf"(?:(?:^|[^0-9{mark}])0?|[0-9]{{4}})[{mark}][0-9]+[^0-9]*$|[{mark}][0-9]+[eE][+-]?[0-9]"
    rf"|[0-9][{mark}](?:[0-9]{{1,2}}|[0-9]{{4,}})[^0-9]*$|{GROUPED[mark]}"
    for mark in ".,"
}


class Number(NamedTuple):
    """One cell. ``value`` takes an ambiguous mark to be the decimal mark."""

    value: float
    unit: str = ""
    multiplier: str = ""
    limit: str = ""  # The < of <0.5.


def parse_number(cell: str) -> Number | None:
    """``cell`` has been cleaned."""
    if not cell.isascii():
        cell = cell.translate(_TO_ASCII)
    if not _DIGIT.search(cell):
        if zero := _ACCOUNTING_ZERO.fullmatch(cell):
            return Number(0.0, zero[1] or zero[2])
        return Number(float(cell)) if _NOT_FINITE.fullmatch(cell) else None
    if "_" not in cell:
        try:
            return Number(float(cell))
        except ValueError:
            pass
    if len(cell) >= 64:
        return None
    if ":" in cell and (clock := _DURATION.fullmatch(cell)):
        seconds = (int(clock[2]) * 60 + int(clock[3])) * 60 + float(clock[4])
        return Number(-seconds if clock[1] else seconds, units.DURATION)
    return _parse_formatted(cell)


def _parse_formatted(cell: str) -> Number | None:
    signs = ""
    if suffix := _SUFFIX.fullmatch(cell):
        cell, signs = suffix[1], "-" * ((suffix[2] or "").lower() == "dr")
    if bracketed := _BRACKETED.fullmatch(cell):
        cell, signs = "".join(bracketed.groups("")), signs + "-"
    if not (match := _FORMATTED_NUMBER.fullmatch(cell)):
        return None
    parts = match.groupdict("")
    signs += parts["sign"] + parts["inner"] + parts["minus"]
    unit, after, digits = parts["before"] or parts["money"], parts["after"], parts["digits"]
    # What touches the digits must be a unit, since 3G, 12A, 5th and 85123B are labels.
    is_unit = after and ((units.is_known(after) and after not in "ANVWJt") or not after.isascii())
    is_large = parts["times"].isalpha() and digits.isdigit() and len(digits) > 3
    is_label = (after and not is_unit) or (is_large and parts["times"].isascii() and not unit)
    if len(signs) > 1 or (unit and after) or (is_label and not parts["gap"]):
        return None
    for mark in ",." if digits.rfind(",") > digits.rfind(".") else ".,":
        if _WELL_GROUPED[mark].fullmatch(digits):
            plain = digits.translate(_TO_PLAIN[mark])
            value = float(signs + plain + parts["power"])
            return Number(value, unit or after, parts["times"], parts["limit"])
    return None


@dataclass
class ParsedNumbers:
    """A column of text read as numbers, before its decimal mark and unit are chosen."""

    text: pl.Series
    values: pl.Series  # Int64 or Float64, null where a cell is no number.
    marks: str = ""  # Those of "." and "," that its numbers may have.
    # The cells with more to them than a value, and the number of rows with each.
    formatted: dict[str, Number] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)

    def matching(self, pattern: str) -> np.ndarray:
        """Which rows hold a number whose text has this regular expression."""
        return contains_pattern(self.text, pattern) & ~null_mask(self.values)

    @cached_property
    def forms(self) -> Counter[Number]:
        """The number of rows with each combination of unit, multiplier and limit."""
        rows: Counter[tuple[str, ...]] = Counter()
        for cell, number in self.formatted.items():
            rows[number[1:]] += self.counts[cell]
        return Counter({Number(1.0, *form): n_rows for form, n_rows in rows.items()})

    def rows_with(self, part: str) -> Counter[str]:
        """The number of rows with each "unit", "multiplier" or "limit"."""
        rows: Counter[str] = Counter()
        for form, n_rows in self.forms.items():
            rows[getattr(form, part)] += n_rows
        del rows[""]
        return rows

    def is_percent(self) -> np.ndarray:
        return self.matching("[%％]") if self.formatted else np.zeros(len(self.text), bool)

    def resolve(self, column: Column) -> pl.Series:
        """The values under the column's decimal mark, in its unit; null where that cannot be had.

        A percentage is left as it is written, since its scale depends on the whole column.
        """
        decimal = column.decimal
        has_groups = decimal is not None and _OTHER_MARK[decimal] in self.marks
        if not (has_groups or self.formatted):
            return self.values
        values = self.values.cast(pl.Float64).to_numpy().copy()
        if decimal and has_groups:
            grouped = self.matching(AMBIGUOUS[_OTHER_MARK[decimal]])
            values[grouped] = np.round(values[grouped] * 1000)
        if any(_scale(form, column) != 1 for form in self.forms):
            scales = {
                cell: scale
                for cell, number in self.formatted.items()
                if (scale := _scale(number, column)) != 1
            }
            by_row = map_values(self.text, scales, pl.Float64)
            rows = ~null_mask(by_row)
            scaled = values[rows] * by_row.to_numpy()[rows]
            values[rows] = [float(f"{value:.15g}") for value in scaled]  # 1.1k is exactly 1100.
        return pl.Series(self.text.name, values, nan_to_null=True)


def _scale(number: Number, column: Column) -> float:
    """The factor that puts a cell into the column's unit, or NaN if there is none."""
    unit, scale = "%" if column.unit == units.PER_CENT else column.unit, 1.0
    if unit in ("", units.SCALED, *MULTIPLIERS):  # Bare numbers may be of money.
        scale = 1 if number.unit in ("", "%") or units.is_currency(number.unit) else math.nan
    elif number.unit:
        scale = units.factor(number.unit, unit) or math.nan
    if number.multiplier:  # Elsewhere 12B is more likely a flat, and 5k beside 2 m a slip.
        takes_multiples = unit in (units.SCALED, *MULTIPLIERS) or units.is_currency(unit)
        size = MULTIPLIERS[number.multiplier] if takes_multiples else math.nan
        scale *= size / MULTIPLIERS.get(unit, 1)
    if not column.converts and (number.limit or (scale != 1 and unit != units.SCALED)):
        return math.nan
    # Half is the usual estimate of a reading below the limit of detection.
    return scale / 2 if number.limit[:1] in ("<", "≤") and number.value > 0 else scale


@fork_safe
def parse_numbers(cells: pl.Series, sample: list[str], missing: Collection[str]) -> ParsedNumbers:
    """Polars casts the plain numbers; Python then parses each distinct cell that is left."""
    sample_text = "".join(sample)
    if " " in sample_text:
        cells = cells.str.strip_chars()
    if "," in sample_text:
        values = cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        marks = ",." if cells.str.contains(".", literal=True).any() else ","
    else:
        values = cells.cast(pl.Float64 if "." in sample_text else pl.Int64, strict=False)
        if values.dtype == pl.Int64 and cells.count() - values.count() > 1000:
            floats = cells.cast(pl.Float64, strict=False)
            values = floats if floats.count() > values.count() else values
        marks = "." if values.dtype == pl.Float64 else ""
    numbers = ParsedNumbers(cells, values, marks)
    if values.count() == cells.count() and not math.isnan(values.sum()):
        return numbers
    array = values.cast(pl.Float64).to_numpy().copy()
    rows = np.flatnonzero(np.isnan(array) & ~null_mask(cells))
    leftover = cells[rows]
    numbers.counts = value_counts(leftover)
    parsed = {
        cell: number
        for cell in numbers.counts
        if (word := clean_cell(cell)) not in missing
        if (number := parse_number(word)) and not math.isnan(number.value)
    }
    if parsed or values.dtype == pl.Float64:  # Otherwise the integers stay exact.
        by_cell = {cell: number.value for cell, number in parsed.items()}
        array[rows] = map_values(leftover, by_cell, pl.Float64).to_numpy()
        numbers.values = pl.Series(cells.name, array, nan_to_null=True)
    numbers.marks += "".join(mark for mark in ".," if any(mark in cell for cell in parsed))
    numbers.formatted = {cell: number for cell, number in parsed.items() if any(number[1:])}
    return numbers
