"""Numbers as people write them: either decimal mark, thousands marks, signs and units."""

import math
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from steepest.tables.series import counts, distinct, is_short, matches, nulls, spread
from steepest.tables.typing.words import looks_missing, tidy

_ASCII = str.maketrans("０１２３４５６７８９．，＋－−–％￥（）’\u2009", "0123456789.,+---%¥()' ")
_CURRENCY = (
    r"(?:[A-Z]{1,2}\$|[$€£¥₹₩₽₺₫฿₪₦₱]|USD|EUR|GBP|CHF|CNY|RMB|JPY|INR|AUD|CAD|SEK|NOK|DKK|PLN"
    r"|Rs\.?|kr\.?)"
)
_DRESSED = re.compile(
    rf"(?P<sign>[+-]?) ?(?P<before>{_CURRENCY})? *(?P<inner>[+-]?)"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?)(?:[.,]--?)?(?P<power>[eE][+-]?[0-9]{1,3})?"
    r"(?P<minus>-?)(?P<gap> *)(?P<after>[^0-9 .,:;/()+|-][^0-9 ,:;()|]{0,11})?"
)
# An accountant's minus signs, (3.00) and 3.00 DR, and zero, $ -; and a mark for a footnote.
_BRACKETED = re.compile(rf"({_CURRENCY} *)?\(([^()]+)\)( *\S*)")
_ENDING = re.compile(r"(?i)(.*[0-9%])(?: ?(dr|cr)\.?| ?[*†‡¹²³]+| ?\[[0-9a-z]{1,2}\])")
_NOTHING_OWED = re.compile(rf"({_CURRENCY}) *-|- *({_CURRENCY})")
# Only these may touch the digits, since 3G, 12A and 5th are labels.
_TIGHT_UNIT = re.compile(
    rf"{_CURRENCY}|%|‰|°[CF]?|℃|[kmµc]?[gm][²³]?|m?[lL]|lbs?|oz|ft|m?s|min|h|km/h|mph|kWh?|[KMGT]B"
    r"|(?i:kgs?|[kc]m|lbs?|hrs?|yrs?|years?)"
    "|元|岁|米|天|个|人|次|件|克|公斤|千克|厘米|公里|平米|平方米|㎡|[万亿]元?"
)
# "1.2 k" beside "900" is no unit: dropping it would change the value.
MULTIPLES = {
    **dict.fromkeys(("k", "K", "thousand", "千"), 1e3),
    **dict.fromkeys(("万", "万元"), 1e4),
    **dict.fromkeys(("M", "mn", "Mio", "Mio.", "million"), 1e6),
    **dict.fromkeys(("亿", "亿元"), 1e8),
    **dict.fromkeys(("B", "bn", "billion"), 1e9),
}
# Two units that no cell spells: each cell has its own multiple; and 12% is 12 like the bare 12.
SCALED, PER_CENT = "multiples", "per cent"
_GROUPED = {
    mark: re.compile(
        rf"(?:[0-9]*|[1-9][0-9]{{0,2}}(?:[{other}' ][0-9]{{2,3}})*[{other}' ][0-9]{{3}})"
        rf"(?:[{mark}][0-9]+)?"
    )
    for mark, other in (".,", ",.")
}
# Cells in which the mark may be decimal or may group thousands, such as 1,234.
_DOUBTFUL = {mark: rf"^[^0-9.,]*[1-9][0-9]{{0,2}}[{mark}][0-9]{{3}}[^0-9]*$" for mark in ".,"}
# Cells that show the mark to be the decimal one, such as 0,123 or 12,5 or 1.234.567.
_PROOF = {
    mark: rf"(?:(?:^|[^0-9{mark}])0?|[0-9]{{4}}|[{other}' ][0-9]{{3}})[{mark}][0-9]+[^0-9]*$"
    rf"|[0-9][{mark}](?:[0-9]{{1,2}}|[0-9]{{4,}})[^0-9]*$"
    rf"|[{mark}][0-9]+[eE][+-]?[0-9]|[{other}][0-9]{{2,3}}[{other}][0-9]{{3}}"
    for mark, other in (".,", ",.")
}
_DIGIT, _NOT_FINITE = re.compile("[0-9]"), re.compile(r"[+-]?(?i:nan|inf|infinity)", re.ASCII)
_OF_POINTS = (_DOUBTFUL["."], _PROOF["."])


def parse_number(cell: str) -> tuple[float, str] | None:
    """A tidy cell's value and unit. A doubtful mark is read as the decimal one."""
    if not cell.isascii():
        cell = cell.translate(_ASCII)
    if not _DIGIT.search(cell):
        if nothing := _NOTHING_OWED.fullmatch(cell):
            return 0.0, nothing[1] or nothing[2]
        return (float(cell), "") if _NOT_FINITE.fullmatch(cell) else None
    if "_" not in cell:
        try:
            return float(cell), ""
        except ValueError:
            pass
    if len(cell) >= 64 or (cell[0].islower() and cell[:2] != "kr"):
        return None
    signs = ""
    if ending := _ENDING.fullmatch(cell):
        cell, signs = ending[1], "-" * ((ending[2] or "").lower() == "dr")
    if bracketed := _BRACKETED.fullmatch(cell):
        cell, signs = "".join(bracketed.groups("")), signs + "-"
    parts = _DRESSED.fullmatch(cell)
    if not parts:
        return None
    signs += parts["sign"] + parts["inner"] + parts["minus"]
    before, after, digits = parts["before"], parts["after"], parts["digits"]
    if after in MULTIPLES:
        if not (before or parts["gap"] or after > "z" or len(digits.partition(".")[0]) <= 3):
            return None
    elif after and (before or not (parts["gap"] or _TIGHT_UNIT.fullmatch(after))):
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
class Numbers:
    """A column of text read as numbers, before its decimal mark and unit are settled."""

    values: pl.Series  # Int64 or Float64, null where a cell is no number.
    text: pl.Series
    sample: list[str]
    plain: bool = True  # No cell has a comma or a unit.
    single_mark: bool = False  # No number has a point, or two commas.
    units: pl.Series | None = None
    missing_words: Counter[str] = field(default_factory=Counter)
    strays: Counter[str] = field(default_factory=Counter)

    def proves(self, mark: str) -> bool:
        """Whether some cell shows that ``mark`` is the decimal mark."""
        if self.values.dtype == pl.Int64 or (self.plain and mark == ","):
            return False
        if any(re.search(_PROOF[mark], cell) and parse_number(cell) for cell in self.sample):
            return True
        return bool(self._matching(_PROOF[mark]).any())

    def doubtful_cell(self, mark: str) -> str | None:
        if self.values.dtype == pl.Int64 or (self.plain and mark == ","):
            return None
        rows = np.flatnonzero(self._matching(_DOUBTFUL[mark]))
        return self.text[int(rows[0])] if len(rows) else None

    def _matching(self, pattern: str) -> np.ndarray:
        if not self.values.count() or (self.single_mark and pattern in _OF_POINTS):
            return np.zeros(len(self.values), bool)
        return matches(self.text, pattern) & ~nulls(self.values)

    def settled(self, decimal: str | None, unit: str) -> pl.Series:
        """The values, with null where a cell has another unit than the column."""
        if self.values.dtype == pl.Int64 or (self.plain and decimal != ","):
            return self.values
        values = self.values.to_numpy().copy()
        if decimal is not None:
            grouped = self._matching(_DOUBTFUL["." if decimal == "," else ","])
            values[grouped] = np.round(values[grouped] * 1000)
        if self.units is not None:
            for found in distinct(self.units):
                rows = self.units.eq_missing(found).to_numpy()
                if found == "%" and unit in ("", "%"):
                    values[rows] /= 100  # As a spreadsheet stores it.
                elif found in MULTIPLES and unit == SCALED:
                    values[rows] = np.round(values[rows] * MULTIPLES[found], 4)
                elif not _suits(found, unit):
                    values[rows] = np.nan
        return pl.Series(self.text.name, values, nan_to_null=True)


def _suits(found: str, unit: str) -> bool:
    if unit in ("", SCALED):
        return not found or is_currency(found)
    return not found or unit_key(found) == unit_key("%" if unit == PER_CENT else unit)


def read_numbers(cells: pl.Series, sample: list[str], missing: Collection[str]) -> Numbers:
    """Polars reads plain numbers; Python then reads each distinct cell of the rest."""
    shown = "".join(sample)
    if " " in shown and not is_short(cells):
        cells = cells.str.strip_chars()
    whole = "." not in shown and "," not in shown
    values = cells.cast(pl.Int64 if whole else pl.Float64, strict=False)
    if values.null_count() == cells.null_count() and (whole or not math.isnan(values.sum())):
        return Numbers(values, cells, sample)
    numbers = Numbers(values, cells, sample)
    if "," in shown and not is_short(cells):
        values = cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        numbers.plain, numbers.single_mark = False, not cells.str.contains(".", literal=True).any()
    elif whole and cells.count() - values.count() > 1000:
        floats = cells.cast(pl.Float64, strict=False)
        values = floats if floats.count() > values.count() else values
    array = values.cast(pl.Float64).to_numpy().copy()
    rows = np.flatnonzero(np.isnan(array) & ~nulls(cells))
    rest = cells[rows]
    read: dict[str, float] = {}
    units: dict[str, str] = {}
    for cell, count in counts(rest).items():
        word = tidy(cell)
        if looks_missing(word) or word in missing:
            numbers.missing_words[word] += count
        elif (parsed := parse_number(word)) is None or math.isnan(parsed[0]):
            numbers.strays[word] += count
        else:
            read[cell], units[cell] = parsed
    if read or values.dtype == pl.Float64:
        array[rows] = spread(rest, read, pl.Float64).to_numpy()
        values = pl.Series(cells.name, array, nan_to_null=True)
        numbers.plain &= not read
        numbers.single_mark &= not read
    if any(units.values()):
        numbers.units = spread(cells, units, pl.String)
    numbers.values = values
    return numbers
