"""Decide how to parse each column: its value type, unit, decimal mark and date order."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from steepest.tables.options import DATE_ORDERS, ReadOptions
from steepest.tables.schema import Column
from steepest.tables.strings import ALWAYS_MISSING, name_words
from steepest.tables.typing.cells import Cells
from steepest.tables.typing.conversion import UnsettledColumnError
from steepest.tables.typing.numbers import MULTIPLIERS, PER_CENT, SCALED, is_currency, unit_key
from steepest.tables.typing.statistics import ParseStats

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


def value_kind(name: str, stats: ParseStats) -> str:
    """What the cells are: number, boolean, date, time or label."""
    if stats.native_kind:
        return stats.native_kind
    if not stats.n_filled:
        return "label"
    if stats.n_booleans == stats.n_filled:
        return "boolean"
    n_dates_in_best_order = max(stats.dates_by_order.values(), default=0)
    if stats.n_times >= 0.98 * stats.n_filled and stats.n_times > n_dates_in_best_order:
        return "time"
    if stats.n_dates >= 0.8 * stats.n_filled:
        return "date"
    if stats.n_dates and stats.n_dates + stats.n_serial_dates >= 0.98 * stats.n_filled:
        return "date"
    return "number" if _are_numbers(name, stats) else "label"


def _main_unit(stats: ParseStats) -> tuple[str, int]:
    """The column's unit, and the number of cells that have it."""
    units = stats.units
    if not units:
        return "", 0
    multipliers = {unit: rows for unit, rows in units.items() if unit in MULTIPLIERS}
    if multipliers and max(multipliers.values()) < stats.n_numbers:
        # A lone 221B among house numbers, or 3M among months, is not a multiplier.
        if stats.decimal_marks or multipliers.keys() - {"M", "B"}:
            scaled = [unit for unit in units if unit in multipliers or is_currency(unit)]
            return SCALED, sum(units[unit] for unit in scaled)
        return "", 0
    commonest = units.most_common(1)[0][0]
    return commonest, sum(units[unit] for unit in units if unit_key(unit) == unit_key(commonest))


def infer_unit(stats: ParseStats, cells: Cells) -> str:
    unit, n_with_unit = _main_unit(stats)
    if unit == "%" and n_with_unit < stats.n_numbers and cells.numbers.units is not None:
        # Beside 12%, a bare 15 means 15% and a bare 0.15 is a fraction.
        magnitudes = np.abs(cells.numbers.values.to_numpy())
        has_sign = cells.numbers.units.eq_missing("%").to_numpy()
        if np.nanmax(magnitudes[~has_sign]) > max(1, np.nanmax(magnitudes[has_sign]) / 10):
            return PER_CENT
    return unit


def _are_numbers(name: str, stats: ParseStats) -> bool:
    if stats.has_codes or not stats.n_numbers:
        return False
    unit, n_with_unit = _main_unit(stats)
    n_unparsed = stats.n_filled - stats.n_numbers + stats.units.total() - n_with_unit
    distinct = stats.distinct_numbers
    is_repetitive = distinct is not None and stats.n_numbers >= 3 * len(distinct)
    all_have_unit = is_repetitive and n_with_unit == stats.n_numbers and not stats.decimal_marks
    if unit[-1:].isalpha() and (all_have_unit or named_like_id(name)):
        return False  # "36 months" and "60 months" are labels.
    if not n_unparsed:
        return True
    if not stats.decimal_marks:
        n_codes = sum(bool(_CODE.fullmatch(cell)) for cell in stats.unparsed)
        if named_like_id(name) or _CODE_NAME.search(name) or n_codes >= 3:
            return False  # 85123A among 85123 and 85124.
    if is_repetitive:
        return n_unparsed <= 0.01 * stats.n_filled  # "5+" among 1 to 4 is a level of its own.
    few_words = len(stats.unparsed) <= 5 and len(stats.units) <= 1
    return n_unparsed <= stats.n_filled * (0.5 if few_words and distinct is None else 0.2)


@dataclass
class FormatConventions:
    """Formatting that the table's columns agree on, which resolves the ambiguous ones."""

    options: ReadOptions
    delimiter: str | None
    decimal: str | None = None
    date_order: str | None = None
    missing_word: str | None = None

    @classmethod
    def of(
        cls,
        column_stats: Mapping[str, ParseStats],
        kinds: Mapping[str, str],
        options: ReadOptions,
        delimiter: str | None,
    ) -> "FormatConventions":
        numeric = [column_stats[name] for name in column_stats if kinds[name] == "number"]
        dated = [column_stats[name] for name in column_stats if kinds[name] == "date"]
        marks = {mark for stats in numeric for mark in stats.decimal_marks}
        orders = {best[0] for stats in dated if len(best := _best_orders(stats)) == 1}
        words: Counter[str] = Counter()
        for stats in numeric + dated:
            if stats.missing_words:
                words.update(stats.missing_words)
        word = next((word for word, _ in words.most_common() if word not in ALWAYS_MISSING), None)
        return cls(
            options=options,
            delimiter=delimiter,
            decimal=_sole_element(marks),
            date_order=_sole_element(orders),
            missing_word=word,
        )

    def resolve_decimal(
        self, name: str, stats: ParseStats, trained: Column | None = None
    ) -> str | None:
        """The decimal mark for cells such as 1,234, or None if nothing shows it."""
        ambiguous = stats.ambiguous_numbers
        if len(stats.decimal_marks) == 1 and not (ambiguous and self.options.decimal):
            return _sole_element(stats.decimal_marks)
        if self.options.decimal:
            return self.options.decimal
        # 1.234 can mean 1234 only in a file that may have decimal commas, so not in plain CSV.
        only_points = ambiguous.keys() == {"."}
        if only_points and self.delimiter in (None, ",") and self.decimal != ",":
            return "."
        # A workbook's true numbers show a point, whichever mark its text cells use.
        if not (only_points and self.delimiter is None):
            known = (None if stats.decimal_marks else self.decimal) or (trained and trained.decimal)
            if known or not ambiguous:
                return known or None
            if only_points and self.delimiter != ";":
                return "."
        mark = "," if "," in ambiguous else "."
        other = "." if mark == "," else ","
        raise UnsettledColumnError(
            f"Column {name!r} is ambiguous: {ambiguous[mark]!r} may have a decimal mark or a "
            f"thousands mark, and nothing in the file settles it. Give `decimal` '{mark}' for the "
            f"first, or `decimal` '{other}' for the second.",
            "`decimal`",
            "--decimal",
        )

    def resolve_date_order(
        self, name: str, stats: ParseStats, trained: Column | None = None
    ) -> str | None:
        """The date order for cells such as 01/02/2024, or None if nothing shows it."""
        best = _best_orders(stats)
        given = self.options.date_order
        if given and (given in best or stats.dates_by_order[given] == stats.n_dates):
            return given
        if stats.dates_by_order[best[0]] < 0.98 * stats.n_dates:
            argument = f"`types={json.dumps({name: 'category'}, ensure_ascii=False)}`"
            raise UnsettledColumnError(
                f"Column {name!r} mixes dates with the day first and dates with the month first. "
                f"Write them in one way, or give {argument}.",
                argument,
                f"--type {name + '=category'!r}",
            )
        if len(best) == 1:
            return best[0]
        hints = (self.date_order, trained and trained.date_order)
        known = [order for order in hints if order in best]
        if known or not stats.ambiguous_date:
            return known[0] if known else None
        if "." in stats.ambiguous_date and best == ["dmy", "mdy"]:
            return "dmy"  # Dates with dots put the day first.
        raise UnsettledColumnError(
            f"Column {name!r} is ambiguous: {stats.ambiguous_date!r} can be read as more than one "
            f"date, and nothing in the file settles it. Give `date_order` {' or '.join(best)} "
            "(d is the day, m the month, y the year).",
            "`date_order`",
            "--date-order",
        )

    def missing_labels(self, name: str, stats: ParseStats) -> tuple[str, ...]:
        """``NA`` is missing among labels only if the numbers use it too and no label is blank."""
        words = {*ALWAYS_MISSING, *self.options.missing_in(name)}
        if self.missing_word and not stats.n_blank:
            words.add(self.missing_word)
        return tuple(sorted(words - set(self.options.kept_in(name))))


def _sole_element(values: set[str]) -> str | None:
    return next(iter(values)) if len(values) == 1 else None


def _best_orders(stats: ParseStats) -> list[str]:
    """The orders that read the most cells."""
    max_count = max(stats.dates_by_order.values(), default=0)
    best = [order for order in DATE_ORDERS if stats.dates_by_order[order] == max_count]
    spans = stats.date_spans
    # 31/01/24 can be 24 January 2031. That counts only if it brings the dates closer together.
    if spans and len(best) > 1 and "ymd" in best:
        shortest = min(spans[order] for order in best)
        if spans["ymd"] > shortest:
            best.remove("ymd")
    return best
