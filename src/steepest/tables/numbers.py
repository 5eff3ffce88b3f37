"""Numbers as people write them: either decimal mark, thousands marks, signs and units."""

import math
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from steepest.tables.series import distinct, spread
from steepest.tables.words import looks_missing, tidy

_ASCII = str.maketrans("０１２３４５６７８９．，＋－−–％￥（）’\u2009", "0123456789.,+---%¥()' ")
_CURRENCY = r"(?:[A-Z]{1,2}\$|[$€£¥₹₩₽₺₫฿]|USD|EUR|GBP|CHF|CNY|RMB|JPY|INR|Rs\.?)"
_DRESSED = re.compile(
    rf"(?P<sign>[+-]?) ?(?P<before>{_CURRENCY})? ?(?P<inner>[+-]?)"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?)(?P<power>[eE][+-]?[0-9]{1,3})?"
    r"(?P<minus>-?)(?P<gap> ?)(?P<after>[^0-9 .,:;/()+|-][^0-9 ,:;()|]{0,11})?"
)
# Only these may touch the digits, since 3G, 12A and 5th are labels.
_TIGHT_UNIT = re.compile(
    rf"{_CURRENCY}|%|‰|°[CF]?|℃|[kmµc]?[gm][²³]?|m?[lL]|lbs?|oz|ft|m?s|min|h|km/h|mph|kWh?|[KMGT]B"
    "|元|岁|米|天|个|人|次|件|克|公斤|千克|厘米|公里|平米|平方米|㎡|万|万元"
)
# "1.2 k" beside "900" is no unit: dropping it would change the value.
MULTIPLIERS = re.compile(r"[kKMB]|[bm]n|mio\.?|[mb]illion|thousand|[万亿千百].?")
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


def parse_number(cell: str) -> tuple[float, str] | None:
    """A tidy cell's value and unit. A doubtful mark is read as the decimal one."""
    if not cell.isascii():
        cell = cell.translate(_ASCII)
    if "_" not in cell:
        try:
            return float(cell), ""
        except ValueError:
            pass
    bracketed = cell[:1] == "(" and cell[-1:] == ")"  # An accountant's minus sign.
    parts = _DRESSED.fullmatch(cell[1:-1] if bracketed else cell) if len(cell) < 64 else None
    if not parts or (parts["before"] and parts["after"]):
        return None
    signs = parts["sign"] + parts["inner"] + parts["minus"] + "-" * bracketed
    after, digits = parts["after"], parts["digits"]
    if len(signs) > 1 or (after and not parts["gap"] and not _TIGHT_UNIT.fullmatch(after)):
        return None
    for mark, grouping in (",.", ".,") if digits.rfind(",") > digits.rfind(".") else (".,", ",."):
        if _GROUPED[mark].fullmatch(digits):
            plain = (
                digits.replace(grouping, "").replace(" ", "").replace("'", "").replace(mark, ".")
            )
            value = float(plain + (parts["power"] or ""))
            return -value if signs == "-" else value, parts["before"] or after or ""
    return None


@dataclass
class Numbers:
    """A column of text read as numbers, before its decimal mark and unit are settled."""

    values: pl.Series  # Int64 or Float64, null where a cell is no number.
    text: pl.Series
    plain: bool = True  # No cell has a comma or a unit.
    units: pl.Series | None = None
    missing_words: Counter[str] = field(default_factory=Counter)
    strays: Counter[str] = field(default_factory=Counter)

    def proves(self, mark: str) -> bool:
        """Whether some cell shows that ``mark`` is the decimal mark."""
        if self.values.dtype == pl.Int64 or (self.plain and mark == ","):
            return False
        first = zip(self.text.head(8).to_list(), self.values.head(8).to_list(), strict=True)
        if any(value is not None and re.search(_PROOF[mark], cell) for cell, value in first):
            return True
        return self._matching(_PROOF[mark]).any()

    def doubtful_cell(self, mark: str) -> str | None:
        if self.values.dtype == pl.Int64 or (self.plain and mark == ","):
            return None
        rows = np.flatnonzero(self._matching(_DOUBTFUL[mark]).to_numpy())
        return self.text[int(rows[0])] if len(rows) else None

    def _matching(self, pattern: str) -> pl.Series:
        return self.text.str.contains(pattern) & self.values.is_not_null()

    def settled(self, decimal: str | None, unit: str) -> pl.Series:
        """The values, with null where a cell has another unit than the column."""
        if self.values.dtype == pl.Int64 or (self.plain and decimal != ","):
            return self.values
        values = self.values.to_numpy().copy()
        if decimal is not None:
            grouped = self._matching(_DOUBTFUL["." if decimal == "," else ","]).to_numpy()
            values[grouped] = np.round(values[grouped] * 1000)
        if self.units is not None:
            for found in distinct(self.units):
                rows = self.units.eq_missing(found).to_numpy()
                if found == "%" and unit in ("", "%"):
                    values[rows] /= 100  # As a spreadsheet stores it.
                elif found and found != unit and (unit or not re.fullmatch(_CURRENCY, found)):
                    values[rows] = np.nan
        return pl.Series(self.text.name, values, nan_to_null=True)


def read_numbers(cells: pl.Series, sample: list[str], missing: Collection[str]) -> Numbers:
    """Polars reads plain numbers; Python then reads each distinct cell of the rest."""
    if any(cell != cell.strip() for cell in sample):
        cells = cells.str.strip_chars()
    whole = not any("." in cell or "," in cell for cell in sample)
    values = cells.cast(pl.Int64 if whole else pl.Float64, strict=False)
    if values.null_count() == cells.null_count() and (whole or not np.isnan(values.sum())):
        return Numbers(values, cells)
    numbers = Numbers(values, cells, plain=not any("," in cell for cell in sample))
    if not numbers.plain:
        values = cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    elif whole and cells.len() - values.count() > 1000:
        floats = cells.cast(pl.Float64, strict=False).fill_nan(None)
        values = floats if floats.count() > values.count() else values
    failed = values.is_null() if values.dtype == pl.Int64 else values.fill_nan(None).is_null()
    rows = np.flatnonzero((failed & cells.is_not_null()).to_numpy())
    rest = cells.gather(rows)
    read: dict[str, float] = {}
    units: dict[str, str] = {}
    for cell, count in Counter(rest.to_list()).items():
        word = tidy(cell)
        if looks_missing(word) or word in missing:
            numbers.missing_words[word] += count
        elif (parsed := parse_number(word)) is None or math.isnan(parsed[0]):
            numbers.strays[word] += count
        else:
            read[cell], units[cell] = parsed
    if read or values.dtype == pl.Float64:
        values = values.cast(pl.Float64).clone().scatter(rows, spread(rest, read, pl.Float64))
        numbers.plain &= not read
    if any(units.values()):
        numbers.units = spread(cells, units, pl.String)
    numbers.values = values
    return numbers
