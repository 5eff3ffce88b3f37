"""Parse formatted numbers: either decimal mark, thousands separators, signs and units."""

import math
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from steepest.tables.series import (
    contains_pattern,
    distinct,
    map_values,
    null_mask,
    prefers_python,
    value_counts,
)
from steepest.tables.strings import clean_cell, looks_missing

_TO_ASCII = str.maketrans("０１２３４５６７８９．，＋－−–％￥（）’\u2009", "0123456789.,+---%¥()' ")
_CURRENCY = (
    r"(?:[A-Z]{1,2}\$|[$€£¥₹₩₽₺₫฿₪₦₱]|USD|EUR|GBP|CHF|CNY|RMB|JPY|INR|AUD|CAD|SEK|NOK|DKK|PLN"
    r"|Rs\.?|kr\.?)"
)
_FORMATTED_NUMBER = re.compile(
    rf"(?P<sign>[+-]?) ?(?P<before>{_CURRENCY})? *(?P<inner>[+-]?)"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?)(?:[.,]--?)?(?P<power>[eE][+-]?[0-9]{1,3})?"
    r"(?P<minus>-?)(?P<gap> *)(?P<after>[^0-9 .,:;/()+|-][^0-9 ,:;()|]{0,11})?"
)
# Accounting notation: (3.00) and 3.00 DR are negative, and $ - is zero. Also footnote marks.
_BRACKETED = re.compile(rf"({_CURRENCY} *)?\(([^()]+)\)( *\S*)")
_SUFFIX = re.compile(r"(?i)(.*[0-9%])(?: ?(dr|cr)\.?| ?[*†‡¹²³]+| ?\[[0-9a-z]{1,2}\])")
_ACCOUNTING_ZERO = re.compile(rf"({_CURRENCY}) *-|- *({_CURRENCY})")
# Only these may touch the digits, since 3G, 12A and 5th are labels.
_ATTACHED_UNIT = re.compile(
    rf"{_CURRENCY}|%|‰|°[CF]?|℃|[kmµc]?[gm][²³]?|m?[lL]|lbs?|oz|ft|m?s|min|h|km/h|mph|kWh?|[KMGT]B"
    r"|(?i:kgs?|[kc]m|lbs?|hrs?|yrs?|years?)"
    "|元|岁|米|天|个|人|次|件|克|公斤|千克|厘米|公里|平米|平方米|㎡|[万亿]元?"
)
# Unlike a unit, the k of "1.2 k" beside "900" cannot be dropped without changing the value.
MULTIPLIERS = {
    **dict.fromkeys(("k", "K", "thousand", "千"), 1e3),
    **dict.fromkeys(("万", "万元"), 1e4),
    **dict.fromkeys(("M", "mn", "Mio", "Mio.", "million"), 1e6),
    **dict.fromkeys(("亿", "亿元"), 1e8),
    **dict.fromkeys(("B", "bn", "billion"), 1e9),
}
# Pseudo-units, stored in Column.unit: each cell has its own multiplier; 12% is 12, not 0.12.
SCALED, PER_CENT = "multiples", "per cent"
_GROUPED = {
    mark: re.compile(
        rf"(?:[0-9]*|[1-9][0-9]{{0,2}}(?:[{other}' ][0-9]{{2,3}})*[{other}' ][0-9]{{3}})"
        rf"(?:[{mark}][0-9]+)?"
    )
    for mark, other in (".,", ",.")
}
# Cells in which the mark may be decimal or may group thousands, such as 1,234.
_AMBIGUOUS = {mark: rf"^[^0-9.,]*[1-9][0-9]{{0,2}}[{mark}][0-9]{{3}}[^0-9]*$" for mark in ".,"}
# Cells that show the mark to be the decimal one, such as 0,123 or 12,5 or 1.234.567.
_PROVES_DECIMAL = {
    mark: rf"(?:(?:^|[^0-9{mark}])0?|[0-9]{{4}}|[{other}' ][0-9]{{3}})[{mark}][0-9]+[^0-9]*$"
    rf"|[0-9][{mark}](?:[0-9]{{1,2}}|[0-9]{{4,}})[^0-9]*$"
    rf"|[{mark}][0-9]+[eE][+-]?[0-9]|[{other}][0-9]{{2,3}}[{other}][0-9]{{3}}"
    for mark, other in (".,", ",.")
}
_DIGIT, _NOT_FINITE = re.compile("[0-9]"), re.compile(r"[+-]?(?i:nan|inf|infinity)", re.ASCII)
_PATTERNS_OF_POINT = (_AMBIGUOUS["."], _PROVES_DECIMAL["."])


def parse_number(cell: str) -> tuple[float, str] | None:
    """A cleaned cell's value and unit. An ambiguous mark is taken to be the decimal mark."""
    if not cell.isascii():
        cell = cell.translate(_TO_ASCII)
    if not _DIGIT.search(cell):
        if zero := _ACCOUNTING_ZERO.fullmatch(cell):
            return 0.0, zero[1] or zero[2]
        return (float(cell), "") if _NOT_FINITE.fullmatch(cell) else None
    if "_" not in cell:
        try:
            return float(cell), ""
        except ValueError:
            pass
    if len(cell) >= 64 or (cell[0].islower() and cell[:2] != "kr"):
        return None
    signs = ""
    if suffix := _SUFFIX.fullmatch(cell):
        cell, signs = suffix[1], "-" * ((suffix[2] or "").lower() == "dr")
    if bracketed := _BRACKETED.fullmatch(cell):
        cell, signs = "".join(bracketed.groups("")), signs + "-"
    parts = _FORMATTED_NUMBER.fullmatch(cell)
    if not parts:
        return None
    signs += parts["sign"] + parts["inner"] + parts["minus"]
    before, after, digits = parts["before"], parts["after"], parts["digits"]
    if after in MULTIPLIERS:
        if not (before or parts["gap"] or after > "z" or len(digits.partition(".")[0]) <= 3):
            return None
    elif after and (before or not (parts["gap"] or _ATTACHED_UNIT.fullmatch(after))):
        return None
    if len(signs) > 1:
        return None
    for mark, grouping in (",.", ".,") if digits.rfind(",") > digits.rfind(".") else (".,", ",."):
        if _GROUPED[mark].fullmatch(digits):
            plain = (
                digits.replace(grouping, "").replace(" ", "").replace("'", "").replace(mark, ".")
            )
            value = float(plain + (parts["power"] or ""))
            return -value if signs == "-" else value, after or before or ""
    return None


def unit_key(unit: str) -> str:
    """One key for KG and kg, and for year and years."""
    return unit if len(unit) < 2 else unit.lower().removesuffix("s" * (len(unit) > 2))


def is_currency(unit: str) -> bool:
    return unit == "元" or bool(re.fullmatch(_CURRENCY, unit))


@dataclass
class ParsedNumbers:
    """A column of text read as numbers, before its decimal mark and unit are chosen."""

    values: pl.Series  # Int64 or Float64, null where a cell is no number.
    text: pl.Series
    sample: list[str]
    plain: bool = True  # No cell has a comma or a unit.
    only_decimal_commas: bool = False  # No number has a point, or two commas.
    units: pl.Series | None = None
    missing_words: Counter[str] = field(default_factory=Counter)
    unparsed: Counter[str] = field(default_factory=Counter)  # Neither numbers nor missing.

    def proves_decimal(self, mark: str) -> bool:
        """Whether some cell shows that ``mark`` is the decimal mark."""
        if self.values.dtype == pl.Int64 or (self.plain and mark == ","):
            return False
        pattern = _PROVES_DECIMAL[mark]
        in_sample = any(re.search(pattern, cell) and parse_number(cell) for cell in self.sample)
        return in_sample or bool(self._matching(pattern).any())

    def ambiguous_cell(self, mark: str) -> str | None:
        """The first cell in which ``mark`` could also be a thousands separator."""
        if self.values.dtype == pl.Int64 or (self.plain and mark == ","):
            return None
        rows = np.flatnonzero(self._matching(_AMBIGUOUS[mark]))
        return self.text[int(rows[0])] if len(rows) else None

    def _matching(self, pattern: str) -> np.ndarray:
        if not self.values.count() or (self.only_decimal_commas and pattern in _PATTERNS_OF_POINT):
            return np.zeros(len(self.values), bool)
        return contains_pattern(self.text, pattern) & ~null_mask(self.values)

    def resolve(self, decimal: str | None, unit: str) -> pl.Series:
        """The values under this decimal mark and unit; null where a cell has another unit."""
        if self.values.dtype == pl.Int64 or (self.plain and decimal != ","):
            return self.values
        values = self.values.to_numpy().copy()
        if decimal is not None:
            grouped = self._matching(_AMBIGUOUS["." if decimal == "," else ","])
            values[grouped] = np.round(values[grouped] * 1000)
        if self.units is not None:
            for cell_unit in distinct(self.units):
                rows = self.units.eq_missing(cell_unit).to_numpy()
                if cell_unit == "%" and unit in ("", "%"):
                    values[rows] /= 100  # As a spreadsheet stores it.
                elif cell_unit in MULTIPLIERS and unit == SCALED:
                    values[rows] = np.round(values[rows] * MULTIPLIERS[cell_unit], 4)
                elif not _is_compatible_unit(cell_unit, unit):
                    values[rows] = np.nan
        return pl.Series(self.text.name, values, nan_to_null=True)


def _is_compatible_unit(cell_unit: str, column_unit: str) -> bool:
    if column_unit in ("", SCALED):
        return not cell_unit or is_currency(cell_unit)
    expected = "%" if column_unit == PER_CENT else column_unit
    return not cell_unit or unit_key(cell_unit) == unit_key(expected)


def parse_numbers(cells: pl.Series, sample: list[str], missing: Collection[str]) -> ParsedNumbers:
    """Polars casts the plain numbers; Python then parses each distinct cell that is left."""
    sample_text = "".join(sample)
    if " " in sample_text and not prefers_python(cells):
        cells = cells.str.strip_chars()
    looks_integer = "." not in sample_text and "," not in sample_text
    values = cells.cast(pl.Int64 if looks_integer else pl.Float64, strict=False)
    numbers = ParsedNumbers(values=values, text=cells, sample=sample)
    if values.count() == cells.count() and (looks_integer or not math.isnan(values.sum())):
        return numbers
    if "," in sample_text and not prefers_python(cells):
        values = cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        numbers.plain = False
        numbers.only_decimal_commas = not cells.str.contains(".", literal=True).any()
    elif looks_integer and cells.count() - values.count() > 1000:
        floats = cells.cast(pl.Float64, strict=False)
        values = floats if floats.count() > values.count() else values
    array = values.cast(pl.Float64).to_numpy().copy()
    rows = np.flatnonzero(np.isnan(array) & ~null_mask(cells))
    leftover = cells[rows]
    parsed_values: dict[str, float] = {}
    units: dict[str, str] = {}
    for cell, count in value_counts(leftover).items():
        word = clean_cell(cell)
        if looks_missing(word) or word in missing:
            numbers.missing_words[word] += count
        elif (parsed := parse_number(word)) is None or math.isnan(parsed[0]):
            numbers.unparsed[word] += count
        else:
            parsed_values[cell], units[cell] = parsed
    if parsed_values or values.dtype == pl.Float64:
        array[rows] = map_values(leftover, parsed_values, pl.Float64).to_numpy()
        values = pl.Series(cells.name, array, nan_to_null=True)
        numbers.plain &= not parsed_values
        numbers.only_decimal_commas &= not parsed_values
    if any(units.values()):
        numbers.units = map_values(cells, units, pl.String)
    numbers.values = values
    return numbers
