"""Which parser a column's cells call for: number, boolean, date, time, or none."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable

import polars as pl

from steepest.tables.schema import Column
from steepest.tables.series import distinct
from steepest.tables.strings import BOOLEANS, clean_cell, quote_values
from steepest.tables.typing import units
from steepest.tables.typing.cells import Cells
from steepest.tables.typing.conventions import UnsettledColumnError, are_strays
from steepest.tables.typing.conversion import to_booleans, to_dates
from steepest.tables.typing.dates import looks_like_date, looks_like_time
from steepest.tables.typing.numbers import ParsedNumbers, parse_number

_MAX_DECIMAL_CODES = 100  # With more distinct values, 1.5 beside 1.50 is a measure typed by hand.
_MAX_SCALE_POINTS = 20
# A leading zero, more digits than a float holds, or an E where no program would put an exponent.
_DIGIT_CODE = r"^\s*(?:0[0-9]+|[0-9]{17,}|[0-9]+E[0-9]+|[0-9]{2,}e[0-9]+)\s*$"
_LETTER_CODE = re.compile(r"(?=.*[0-9])[A-Za-z0-9][A-Za-z0-9/.-]*")


def value_kind(cells: Cells) -> str:
    """One of "number", "boolean", "date", "time" or "label"."""
    if cells.native_kind:
        return "label" if _has_long_integers(cells.raw) else cells.native_kind
    if cells.source_type in (pl.Categorical, pl.Enum):
        return "label"
    sample = list(map(clean_cell, cells.sample))

    def suggests(parser: Callable[[str], object], sample: list[str] = sample) -> bool:
        needed = -(-len(sample) // 5)
        return any((needed := needed - bool(parser(cell))) == 0 for cell in sample)

    def is_read(values: pl.Series, share: float = 0) -> bool:
        n_odd, n_values = cells.left_out(values)[1].total(), values.count()
        return n_odd <= share * (n_odd + n_values) or (n_odd == 1 and are_strays(1, n_values))

    if suggests(lambda cell: cell.casefold() in BOOLEANS) and is_read(to_booleans(cells, BOOLEANS)):
        return "boolean"
    words = cells.left_out(cells.numbers.values)[1] if suggests(parse_number) else None
    # A spreadsheet may have turned most of a column's dates into numbers, but not all but one.
    if suggests(looks_like_date, [*words][:12] if words else sample):
        is_stray = words and words.total() == 1 and are_strays(1, cells.raw.count())
        is_time = suggests(looks_like_time) and is_read(cells.times)  # 10.30.00 could be either.
        if not (is_stray or is_time) and is_read(to_dates(cells, Column("", "date", "utc")), 0.2):
            return "date"
    # Times that run past 24:00:00 are durations, which are numbers.
    if suggests(looks_like_time) and is_read(cells.times, 0.02):
        return "number" if words == {} and cells.left_out(cells.times)[1] else "time"
    return "number" if words is not None and _are_numbers(cells.numbers, words) else "label"


def _has_long_integers(values: pl.Series) -> bool:
    """Whether they have too many digits for a float, and are not round, as quantities would be."""
    if type(values.dtype) is not pl.Int64 or (values.max() or 0) < 1e16:  # type: ignore[operator]
        return False
    return 2 * ((values >= 10**16) & (values % 10_000 != 0)).sum() > values.count()


def _are_numbers(numbers: ParsedNumbers, words: Counter[str]) -> bool:
    """``words`` are the cells that are neither numbers nor missing."""
    n_numbers, n_odd = numbers.values.count(), words.total()
    if not n_numbers or _has_codes(numbers):
        return False
    if not (words or numbers.formatted):
        return True
    n_distinct = len(distinct(numbers.values, _MAX_SCALE_POINTS + 1))
    is_scale = n_distinct <= _MAX_SCALE_POINTS and n_numbers >= 3 * n_distinct
    with_unit, limits = numbers.rows_with("unit"), numbers.rows_with("limit")
    if is_scale and limits and n_distinct < 3 + len(limits):
        return False  # <=50K and >50K are classes.
    unit, multipliers = _commonest(with_unit), numbers.rows_with("multiplier")
    have_suffix = n_numbers in (with_unit[unit] * unit.isalpha(), multipliers.total() * (not unit))
    if is_scale and have_suffix and not numbers.marks:
        return False  # So are "36 months" and "60 months", and the sizes 32B and 34B.
    if multipliers.keys() <= {"M", "B"} and not (numbers.marks or unit):
        # 221B among house numbers, or 3M among months, is no multiple.
        n_odd += multipliers.total() * (n_numbers not in multipliers.values())
    n_odd += sum(
        rows
        for other, rows in with_unit.items()
        if not (units.factor(other, unit) or (units.is_known(other) and units.is_known(unit)))
    )
    if sum(bool(_LETTER_CODE.fullmatch(word)) for word in words) >= 3 and not numbers.marks:
        return False  # 85123A among 85123 and 85124.
    if is_scale:  # "5+" among 1 to 4 is a level of its own.
        return n_odd <= 0.01 * n_numbers or (n_odd == 1 and are_strays(1, n_numbers))
    has_few_words = len(words) <= 5 and len(with_unit) <= 1 and n_distinct > _MAX_SCALE_POINTS
    return n_odd <= (words.total() + n_numbers) * (0.5 if has_few_words else 0.2)


def _has_codes(numbers: ParsedNumbers) -> bool:
    """Whether the digits say more than their value does: 0150, 12E3, or 401.10 beside 401.1."""
    text, values = numbers.text, numbers.values
    if values.dtype == pl.Int64:
        # Comparing rules out a leading zero several times faster than matching does.
        if not ((text >= "00") & (text < "0:")).any():
            return _has_long_integers(values)
    elif re.search("[.,]", "".join(filter(None, text[:: len(text) // 20 + 1]))):
        return _has_twin_spellings(numbers)
    n_codes = int(numbers.matching(_DIGIT_CODE).sum())
    if n_codes == 1 and are_strays(1, values.count()):  # A slip, unless all cells are as long.
        lengths = text.filter(values.is_not_null()).str.len_chars()
        return lengths.n_unique() == 1 and lengths[0] > 2
    return n_codes > 0


def _has_twin_spellings(numbers: ParsedNumbers) -> bool:
    text = numbers.text
    if numbers.values.head(20 * _MAX_DECIMAL_CODES).n_unique() > _MAX_DECIMAL_CODES:
        return False
    cells, rows = text.alias("cell").drop_nulls().value_counts().get_columns()
    if len(cells) > min(_MAX_DECIMAL_CODES, text.count() / 5):
        return False
    spellings = defaultdict(list)
    for cell, count in zip(cells, rows, strict=True):
        if count > 1 and re.fullmatch(r"[0-9]+\.[0-9]+", cell):
            spellings[float(cell)].append(cell)
    return any(len(twins) > 1 for twins in spellings.values())


def _commonest(rows: Counter[str]) -> str:
    return max(sorted(rows), key=rows.__getitem__, default="")


def column_unit(name: str, cells: Cells) -> str:
    """The unit to convert the column's numbers to."""
    if cells.native_kind:
        return "s" if cells.source_type is pl.Duration else ""
    numbers = cells.numbers
    with_unit, multipliers = numbers.rows_with("unit"), numbers.rows_with("multiplier")
    n_numbers, unit = numbers.values.count(), _commonest(with_unit)
    has_multiples = bool(multipliers) and not are_strays(multipliers.total(), n_numbers)
    if has_multiples and (not unit or are_strays(with_unit.total(), n_numbers)):
        # 300 K, 5M and 12B in every cell may be kelvins, months and flats.
        is_unit = n_numbers in multipliers.values() and re.search("( K|[MB])$", cells.sample[0])
        return _commonest(multipliers) if is_unit else units.SCALED
    others = Counter({one: rows for one, rows in with_unit.items() if not units.factor(one, unit)})
    others += multipliers if has_multiples and not units.is_currency(unit) else Counter()
    if others and units.is_known(unit) and not are_strays(others.total(), n_numbers):
        mixture = f"{quote_values([unit, *others])}, between which no factor is certain"
        raise UnsettledColumnError.mixed(name, mixture)
    return "" if unit == "%" and 2 * with_unit[unit] < n_numbers else unit
