"""What is known about a column, in forms that add up across blocks of rows.

A ``Survey`` settles how the cells are spelled. The values so read give a ``NumberSummary`` or a
``LabelSummary``, which settles their use.
"""

import dataclasses
import itertools
import operator
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import polars as pl

from steepest.tables.cells import Cells
from steepest.tables.dates import has_clocks, instants_of_dates, looks_like_date, parse_clock
from steepest.tables.markers import could_be_marker
from steepest.tables.numbers import parse_number
from steepest.tables.series import counts, distinct, matches, nulls, present, spaced_sample
from steepest.tables.words import TRUTH, UNSPACED, looks_missing, tidy

FEW = 20  # Distinct numbers are listed up to this many.
MOST_LEVELS = 20_000  # Categories are listed up to this many.
_SKETCH = 16_384
_CODE = r"^\s*(?:0[0-9]+|[0-9]{17,})\s*$"
_WORD = re.compile(f"[{UNSPACED}]{{1,2}}|[^\\s|{UNSPACED}]+")


def _merge(how: Callable[[Any, Any], Any]) -> dict[str, Any]:
    return {"merge": how}


def _widest(left: dict[str, Any], right: dict[str, Any]) -> dict[str, tuple[int, int]]:
    ends = {order: left.get(order, ()) + right.get(order, ()) for order in left | right}
    return {order: (min(both), max(both)) for order, both in ends.items()}


def _joined(left: list | None, right: list | None) -> list | None:
    return None if left is None or right is None else left + right


def _either(left: Any, right: Any) -> Any:
    return left or right


def _commonest(left: Counter[str], right: Counter[str]) -> Counter[str]:
    return Counter(dict((left + right).most_common(100)))


def _union_up_to(most: int) -> Callable[[Any, Any], Any]:
    def union(left: set | None, right: set | None) -> set | None:
        return None if left is None or right is None or len(left | right) > most else left | right

    return union


class _Mergeable:
    """Fields are added, unless they name another way to merge."""

    def __add__(self, other: Self) -> Self:
        merged = {
            part.name: part.metadata.get("merge", operator.add)(
                getattr(self, part.name), getattr(other, part.name)
            )
            for part in dataclasses.fields(self)  # type: ignore[arg-type]
        }
        return type(self)(**merged)


@dataclass
class DistinctCount:
    """Exact for one block. Blocks merge by their smallest hashes, to within about 1%."""

    count: int = 0
    kept: pl.Series | None = None  # The values of one block, or the smallest hashes of several.

    def _hashes(self) -> np.ndarray:
        if self.kept is None:
            return np.empty(0, np.uint64)
        return (self.kept if self.kept.dtype == pl.UInt64 else self.kept.hash()).to_numpy()

    def __add__(self, other: "DistinctCount") -> "DistinctCount":
        smallest = np.union1d(self._hashes(), other._hashes())[:_SKETCH]
        count = len(smallest)
        if count == _SKETCH:  # Hashes are uniform, so the k-th smallest of n is near k / n.
            count = round((count - 1) * 2.0**64 / float(smallest[-1]))
        return DistinctCount(count, pl.Series(smallest))


@dataclass
class Survey(_Mergeable):
    """How many cells each reading understands."""

    rows: int = 0
    blanks: int = 0
    missing_words: Counter[str] = field(default_factory=Counter, metadata=_merge(_commonest))
    filled: int = 0
    native: str | None = field(default=None, metadata=_merge(_either))
    booleans: int = 0
    times: int = 0

    numbers: int = 0
    few_numbers: set[float] | None = field(default_factory=set, metadata=_merge(_union_up_to(FEW)))
    fractions: bool = field(default=False, metadata=_merge(_either))
    # Leading zeros, or more digits than a number holds.
    codes: bool = field(default=False, metadata=_merge(_either))
    strays: Counter[str] = field(default_factory=Counter, metadata=_merge(_commonest))
    units: Counter[str] = field(default_factory=Counter, metadata=_merge(_commonest))
    decimal_marks: set[str] = field(default_factory=set, metadata=_merge(operator.or_))
    doubtful_numbers: dict[str, str] = field(default_factory=dict, metadata=_merge(operator.or_))

    dates: Counter[str] = field(default_factory=Counter)  # By the order of day, month and year.
    any_dates: int = 0
    date_ends: dict[str, tuple[int, int]] = field(default_factory=dict, metadata=_merge(_widest))
    doubtful_date: str | None = field(default=None, metadata=_merge(_either))
    clocks: bool = field(default=False, metadata=_merge(_either))
    zoned: bool = field(default=False, metadata=_merge(_either))


def survey(cells: Cells, wanted: str | None = None) -> Survey:
    """Try the ``wanted`` reading, or else those that a sample of the cells suggests."""
    raw = cells.raw
    found = Survey(rows=len(raw), blanks=raw.null_count(), filled=raw.count())
    if cells.native:
        found.native, found.decimal_marks = cells.native, {"."} if cells.shows_point else set()
        if isinstance(raw.dtype, pl.Datetime):
            found.zoned = raw.dtype.time_zone is not None
            found.clocks = has_clocks(instants_of_dates(raw))
        return found
    sample = [] if wanted or cells.declared_category else [tidy(cell) for cell in cells.sample]

    def suggests(kind: str, reads: Callable[[str], Any]) -> bool:
        return wanted == kind or (bool(sample) and _a_fifth_of(sample, reads))

    if suggests("number", parse_number):
        _survey_numbers(cells, found)
        if not found.strays:
            return found
    else:
        short = {cell: tidy(cell) for cell in cells.distinct if len(cell) < 16}
        for cell, word in short.items():
            if looks_missing(word) or word in cells.missing:
                found.missing_words[word] += cells.rows_of([cell])
        _count_missing(found)
        if suggests("boolean", lambda word: word.casefold() in TRUTH):
            found.booleans = cells.rows_of(
                [cell for cell, word in short.items() if word.casefold() in TRUTH]
            )
    if suggests("date", looks_like_date):
        _survey_dates(cells, found)
    if suggests("time", parse_clock):
        found.times = cells.times.count()
    return found


def _a_fifth_of(sample: list[str], reads: Callable[[str], Any]) -> bool:
    needed = -(-len(sample) // 5)
    for cell in sample:
        needed -= bool(reads(cell))
        if not needed:
            return True
    return False


def _count_missing(found: Survey) -> None:
    found.blanks += found.missing_words.pop("", 0)
    found.filled = found.rows - found.blanks - found.missing_words.total()


def _survey_numbers(cells: Cells, found: Survey) -> None:
    numbers = cells.numbers
    found.missing_words = numbers.missing_words.copy()
    _count_missing(found)
    found.numbers, found.strays = numbers.values.count(), _commonest(numbers.strays, Counter())
    if numbers.units is not None:
        found.units = Counter({unit: rows for unit, rows in counts(numbers.units).items() if unit})
    found.decimal_marks = set(filter(numbers.proves, ".,"))
    for mark in {".", ","} - (found.decimal_marks if len(found.decimal_marks) == 1 else set()):
        if cell := numbers.doubtful_cell(mark):
            found.doubtful_numbers[mark] = cell
    found.fractions = bool(found.decimal_marks)
    found.few_numbers = _few_distinct(numbers.values)
    if not found.fractions and found.numbers:
        if numbers.values.dtype == pl.Int64:  # Comparing is several times faster than matching.
            padded = (numbers.text >= "00") & (numbers.text < "0:")
            found.codes = padded.any() and bool((matches(numbers.text, _CODE)).any())
        else:
            found.codes = bool(matches(numbers.text, _CODE).any())


def _survey_dates(cells: Cells, found: Survey) -> None:
    dates = cells.dates
    found.dates, found.doubtful_date, found.zoned = dates.counts(), dates.doubtful_cell, dates.zoned
    found.clocks = dates.clocks
    if dates.instants["dmy"] is dates.instants["ymd"]:  # The order makes no difference.
        found.any_dates = found.dates["dmy"]
    else:
        unread = np.logical_and.reduce(list(map(nulls, dates.instants.values())))
        found.any_dates = int((~unread).sum())
    for order, instants in dates.instants.items():
        if instants.count():
            found.date_ends[order] = instants.min(), instants.max()  # type: ignore[assignment]


def _few_distinct(values: pl.Series) -> set[float] | None:
    found = set(values.slice(0, 3 * FEW).to_list()) - {None}
    if len(found) <= FEW and len(values) > 3 * FEW:
        if found and values.dtype == pl.Int64 and values.max() - values.min() < len(found):  # type: ignore[operator]
            return found  # No other whole number fits between its ends.
        found = set(distinct(values, FEW + 1))
    return found if len(found) <= FEW else None


@dataclass
class NumberSummary(_Mergeable):
    """``low`` and ``high`` bound all values but the ``outliers``, which may be missing markers."""

    rows: int = 0
    count: int = 0
    low: float = field(default=np.inf, metadata=_merge(min))
    high: float = field(default=-np.inf, metadata=_merge(max))
    outliers: Counter[float] = field(default_factory=Counter)
    few: set[float] | None = field(default_factory=set, metadata=_merge(_union_up_to(FEW)))
    fractions: bool = field(default=False, metadata=_merge(_either))
    # The first and last value of each block, if every block holds consecutive numbers.
    runs: list[tuple[int, int]] | None = field(default_factory=list, metadata=_merge(_joined))
    distinct: DistinctCount = field(default_factory=DistinctCount)

    def counts_up(self) -> bool:
        """Whether the rows hold consecutive whole numbers."""
        runs = self.runs or []
        joined = all(first == last + 1 for (_, last), (first, _) in itertools.pairwise(runs))
        return bool(runs) and joined and self.count == self.rows


def summarise_numbers(
    column: pl.Series, count_distinct: bool, markers: Sequence[float] = ()
) -> NumberSummary:
    """``column`` has no NaN, and is Int64 if all its values are whole."""
    found = NumberSummary(rows=len(column), count=column.count())
    if not found.count:
        return found
    found.few, found.fractions = _few_distinct(column), column.dtype == pl.Float64
    found.low, found.high = column.min(), column.max()  # type: ignore[assignment]
    found.runs = None
    if not found.fractions and found.high - found.low + 1 == found.count == found.rows:
        rising = (np.diff(column.to_numpy()) == 1).all()
        found.runs = [(int(found.low), int(found.high))] if rising else None
    if count_distinct and not found.fractions:
        unique = column if found.runs else column.unique().drop_nulls()
        found.distinct = DistinctCount(len(unique), unique)
    if not (markers or could_be_marker(found.low) or could_be_marker(found.high)):
        return found
    values = present(column)
    for marker in markers:
        found.outliers[marker] = int((values == marker).sum())
        values = values[values != marker]
    while len(values):
        found.low, found.high = values.min().item(), values.max().item()
        ends = [end for end in {found.low, found.high} if could_be_marker(end)]
        if not ends:
            return found
        for end in ends:
            others = values[values != end]
            found.outliers[end], values = len(values) - len(others), others
    found.low, found.high = np.inf, -np.inf
    return found


@dataclass
class LabelSummary(_Mergeable):
    rows: int = 0
    count: int = 0
    levels: set[str] | None = field(default_factory=set, metadata=_merge(_union_up_to(MOST_LEVELS)))
    distinct: DistinctCount = field(default_factory=DistinctCount)
    sampled: int = 0
    words: int = 0  # In the sampled cells, as the next two counts are.
    phrases: int = 0
    lists: int = 0


def summarise_labels(labels: pl.Series, levels: list[str]) -> LabelSummary:
    found = LabelSummary(rows=len(labels), count=labels.count())
    found.levels = set(levels) if len(levels) <= MOST_LEVELS else None
    found.distinct = DistinctCount(len(levels), pl.Series(levels, dtype=pl.String))
    for cell in spaced_sample(labels, 100 if len(levels) > 10 else 10):
        words = len(_WORD.findall(cell, 0, 500))
        found.sampled += 1
        found.words += words
        found.phrases += words > 1
        found.lists += "|" in cell
    return found
