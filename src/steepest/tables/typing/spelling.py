"""Settle how each column's cells are spelled, from its survey and the rest of the table."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from steepest.core.errors import SteepestError
from steepest.tables.options import ReadOptions
from steepest.tables.schema import Column
from steepest.tables.typing.cells import Cells
from steepest.tables.typing.numbers import MULTIPLES, PER_CENT, SCALED, is_currency, unit_key
from steepest.tables.typing.statistics import Survey
from steepest.tables.typing.words import ALWAYS_MISSING, name_words, quoted

_ID_WORD = re.compile(
    "ids?|uu?id|guid|pid|key|idx|index|no|nr|number|serial|row|rownames|order|sku|#"
)
_ID_NAME = re.compile(
    r".*(user|customer|client|item|order|product|patient|member|account|record|case|row)id"
    r"|.*(编号|序号|编码|代码|单号|学号|工号|卡号)|unnamed\W*0(\.[0-9])?"
    r"|.*[^a-z]id|\.\.\.1|level_0|__index_level_0__"
)
_CODE_NAME = re.compile(r"(?i)code|zip|邮编")
_CODE = re.compile(r"(?=.*[0-9])[A-Za-z0-9][A-Za-z0-9/-]*")


def named_like_id(name: str) -> bool:
    words = name_words(name)
    if not words:
        return False
    return (
        bool(_ID_WORD.fullmatch(words[-1]))
        or words[0] == "id"
        or bool(_ID_NAME.fullmatch(name.casefold()))
    )


def value_kind(name: str, found: Survey) -> str:
    """What the cells are: number, boolean, date, time or label."""
    if found.native:
        return found.native
    if not found.filled:
        return "label"
    if found.booleans == found.filled:
        return "boolean"
    if found.times >= 0.98 * found.filled and found.times > max(found.dates.values(), default=0):
        return "time"
    if found.any_dates >= 0.8 * found.filled:
        return "date"
    if found.any_dates and found.any_dates + found.day_counts >= 0.98 * found.filled:
        return "date"
    return "number" if _are_numbers(name, found) else "label"


def _main_unit(found: Survey) -> tuple[str, int]:
    """The column's unit, and the number of cells that have it."""
    units = found.units
    if not units:
        return "", 0
    multiples = {unit: rows for unit, rows in units.items() if unit in MULTIPLES}
    if multiples and max(multiples.values()) < found.numbers:
        # A lone 221B among house numbers, or 3M among months, is no multiple.
        if found.decimal_marks or multiples.keys() - {"M", "B"}:
            return SCALED, sum(units[one] for one in units if one in multiples or is_currency(one))
        return "", 0
    usual = units.most_common(1)[0][0]
    return usual, sum(units[unit] for unit in units if unit_key(unit) == unit_key(usual))


def unit_of(found: Survey, cells: Cells) -> str:
    unit, rows = _main_unit(found)
    if unit == "%" and rows < found.numbers and cells.numbers.units is not None:
        # Is a bare 15 beside 12% meant as 15%, or is it a share, as a bare 0.15 would be?
        sizes = np.abs(cells.numbers.values.to_numpy())
        signed = cells.numbers.units.eq_missing("%").to_numpy()
        if np.nanmax(sizes[~signed]) > max(1, np.nanmax(sizes[signed]) / 10):
            return PER_CENT
    return unit


def _are_numbers(name: str, found: Survey) -> bool:
    if found.codes or not found.numbers:
        return False
    unit, with_unit = _main_unit(found)
    strays = found.filled - found.numbers + found.units.total() - with_unit
    repeated = found.few_numbers is not None and found.numbers >= 3 * len(found.few_numbers)
    all_alike = repeated and with_unit == found.numbers and not found.decimal_marks
    if unit[-1:].isalpha() and (all_alike or named_like_id(name)):
        return False  # "36 months" and "60 months" are labels.
    if not strays:
        return True
    if not found.decimal_marks:
        coded = sum(bool(_CODE.fullmatch(cell)) for cell in found.strays)
        if named_like_id(name) or _CODE_NAME.search(name) or coded >= 3:
            return False  # 85123A among 85123 and 85124.
    if repeated:
        return strays <= 0.01 * found.filled  # "5+" among 1 to 4 is a level of its own.
    few_words = len(found.strays) <= 5 and len(found.units) <= 1
    return strays <= found.filled * (0.5 if few_words and found.few_numbers is None else 0.2)


@dataclass
class Conventions:
    """What the table's columns show about the way it was written."""

    options: ReadOptions
    delimiter: str | None
    decimal: str | None = None
    date_order: str | None = None
    missing_word: str | None = None

    @classmethod
    def of(
        cls,
        surveys: Mapping[str, Survey],
        kinds: Mapping[str, str],
        options: ReadOptions,
        delimiter: str | None,
    ) -> "Conventions":
        numeric = [surveys[name] for name in surveys if kinds[name] == "number"]
        dated = [surveys[name] for name in surveys if kinds[name] == "date"]
        marks = {mark for found in numeric for mark in found.decimal_marks}
        orders = {best[0] for found in dated if len(best := _best_orders(found)) == 1}
        words: Counter[str] = Counter()
        for found in numeric + dated:
            if found.missing_words:
                words.update(found.missing_words)
        word = next((word for word, _ in words.most_common() if word not in ALWAYS_MISSING), None)
        return cls(options, delimiter, _only(marks), _only(orders), word)

    def decimal_mark(self, name: str, found: Survey, trained: Column | None = None) -> str | None:
        """The mark that settles cells such as 1,234, or None if nothing shows it."""
        doubts = found.doubtful_numbers
        if len(found.decimal_marks) == 1 and not (doubts and self.options.decimal):
            return _only(found.decimal_marks)
        if self.options.decimal:
            return self.options.decimal
        # Only where semicolons or tabs make room for decimal commas may 1.234 be a thousand.
        only_points = doubts.keys() == {"."}
        if only_points and self.delimiter in (None, ",") and self.decimal != ",":
            return "."
        # A workbook's true numbers show a point, whichever mark its text cells use.
        if not (only_points and self.delimiter is None):
            known = (None if found.decimal_marks else self.decimal) or (trained and trained.decimal)
            if known or not doubts:
                return known or None
            if only_points and self.delimiter != ";":
                return "."
        mark = "," if "," in doubts else "."
        other = "." if mark == "," else ","
        raise SteepestError(
            f"Column {name!r} is ambiguous: {doubts[mark]!r} may have a decimal mark or a "
            f"thousands mark, and nothing in the file settles it. Give --decimal '{mark}' for the "
            f"first, or --decimal '{other}' for the second."
        )

    def order_of_dates(self, name: str, found: Survey, trained: Column | None = None) -> str | None:
        """The order that settles cells such as 01/02/2024, or None if nothing shows it."""
        best = _best_orders(found)
        given = self.options.date_order
        if given and (given in best or found.dates[given] == found.any_dates):
            return given
        if found.dates[best[0]] < 0.98 * found.any_dates:
            raise SteepestError(
                f"Column {name!r} mixes dates with the day first and dates with the month first. "
                f"Write them in one way, or give --type {name + '=category'!r}."
            )
        if len(best) == 1:
            return best[0]
        known = [
            order for order in (self.date_order, trained and trained.date_order) if order in best
        ]
        if known or not found.doubtful_date:
            return known[0] if known else None
        if "." in found.doubtful_date and best == ["dmy", "mdy"]:
            return "dmy"  # Nobody writes the month first with points.
        raise SteepestError(
            f"Column {name!r} is ambiguous: {found.doubtful_date!r} can be read as more than one "
            f"date, and nothing in the file settles it. Give --date-order {' or '.join(best)} "
            "(d is the day, m the month, y the year)."
        )

    def missing_labels(self, name: str, found: Survey) -> tuple[str, ...]:
        """``NA`` is missing among labels only if the numbers use it too and no label is blank."""
        words = {*ALWAYS_MISSING, *self.options.missing_in(name)}
        if self.missing_word and not found.blanks:
            words.add(self.missing_word)
        return tuple(sorted(words - set(self.options.kept_in(name))))


def _only(values: set[str]) -> str | None:
    return next(iter(values)) if len(values) == 1 else None


def _best_orders(found: Survey) -> list[str]:
    """The orders that read the most cells."""
    most = max(found.dates.values(), default=0)
    best = [order for order in ("dmy", "mdy", "ymd") if found.dates[order] == most]
    spans = found.date_spans
    # 31/01/24 can be 24 January 2031. That counts only if it brings the dates closer together.
    if (
        len(best) > 1
        and "ymd" in best
        and spans
        and spans["ymd"] > min(spans[order] for order in best)
    ):
        best.remove("ymd")
    return best


def describe_strays(name: str, cells: Mapping[str, int], kind: str) -> str:
    rows = sum(cells.values())
    examples = quoted((cell for cell, _ in Counter(cells).most_common(3)), 3)
    counted = "1 cell" if rows == 1 else f"{rows:,} cells"
    return f"Column {name!r} has {counted} that cannot be read as a {kind} ({examples})"
