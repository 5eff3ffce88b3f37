"""A column has one convention: a decimal mark, a date order, a scale for percentages.

A cell that can be read in just one way is read so, and is a vote for that convention. The votes
decide only the cells that can be read in two ways, and a few strays decide nothing.
"""

import functools
import json
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.tables.options import DATE_ORDERS, ReadOptions
from steepest.tables.schema import Column
from steepest.tables.typing.cells import Cells
from steepest.tables.typing.dates import years_of
from steepest.tables.typing.numbers import AMBIGUOUS, GROUPED, PROVES_DECIMAL, parse_number


class UnsettledColumnError(SteepestError):
    """A column cannot be typed without the ``argument`` that the message names.

    If the column is not needed, it stays text and gets a ``note``: the same message, but with the
    command's ``option``, as in all notes.
    """

    def __init__(self, message: str, argument: str = "", option: str = "") -> None:
        super().__init__(message)
        self.note = message.replace(argument, option)

    @classmethod
    def mixed(cls, name: str, mixture: str) -> "UnsettledColumnError":
        argument = f"`types={json.dumps({name: 'category'}, ensure_ascii=False)}`"
        message = f"Column {name!r} mixes {mixture}. Write them in one way, or give {argument}."
        return cls(message, argument, f"--type {name + '=category'!r}")


def are_strays(n_odd: int, n_cells: int) -> bool:
    """Whether so few of a column's cells could be slips, and so are no evidence about the rest."""
    return n_cells >= 20 and n_odd <= max(1, 0.03 * n_cells)


@dataclass
class Votes:
    """What the cells of a column show of its convention. Those of its blocks add up."""

    n_values: int = 0
    # Rows by decimal mark or date order, of those that not every one of them can read.
    only: Counter[str] = field(default_factory=Counter)
    n_voters: int = 0
    ambiguous: dict[str, str] = field(default_factory=dict)  # A cell for each mark, or a day.
    grouped: set[str] = field(default_factory=set)  # The decimal marks that ``GROUPED`` shows.
    years: set[tuple[str, int]] = field(default_factory=set)  # Those that each order gives.
    # Rows whose % sign is at odds with the column, by whether they fit it as is, and as hundredths.
    scales: Counter[tuple[bool, bool]] = field(default_factory=Counter)

    def add(self, other: "Votes") -> None:
        self.n_values += other.n_values
        self.only += other.only
        self.n_voters += other.n_voters
        self.ambiguous = other.ambiguous | self.ambiguous
        self.grouped |= other.grouped
        self.years |= other.years
        self.scales += other.scales

    def supported(self, column: Column) -> list[str]:
        """The decimal marks, or the date orders, that no more than strays contradict."""
        if column.holds_numbers:
            marks = self._fitting(".,", self.n_values, column.decimal)
            return [*self.grouped] if len(self.grouped) == 1 < len(marks) else marks
        orders = self._fitting(DATE_ORDERS, self.n_voters, column.date_order)
        n_years = Counter(order for order, _ in self.years)
        # 31/01/24 can be 24 January 2031. That counts only if it brings the dates closer together.
        if column.date_order != "ymd" and any(n_years[one] < n_years["ymd"] for one in orders):
            return [one for one in orders if one != "ymd"]
        return orders

    def _fitting(self, conventions: Iterable[str], n_cells: int, stored: str | None) -> list[str]:
        """In however few rows, one cell does not overturn the convention of training."""
        return [
            one
            for one in conventions
            if (n_odd := self.n_voters - self.only[one]) <= (one == stored and bool(self.ambiguous))
            or are_strays(n_odd, n_cells)
        ]


@functools.lru_cache(100)
def _typed_votes(n_values: int, n_points: int) -> Votes:
    """Shared, since a wide table has thousands of typed columns with nothing to count."""
    return Votes(n_values, Counter({".": n_points}), n_points)


def count_votes(cells: Cells, column: Column) -> Votes:
    if cells.native_kind or not column.has_convention:
        votes = _typed_votes(n_values := cells.raw.count(), n_values * cells.has_decimal_point)
    else:
        votes = _decimal_votes(cells) if column.holds_numbers else _date_votes(cells)
    may_mix = column.unit == "%" or not (column.unit or cells.native_kind)
    if column.bounds and may_mix and (column.unit or cells.numbers.formatted):
        return replace(votes, scales=_scale_votes(cells, column))
    return votes


def _scale_votes(cells: Cells, column: Column) -> Counter[tuple[bool, bool]]:
    numbers = cells.numbers
    values = numbers.resolve(column).cast(pl.Float64).to_numpy()
    is_odd = (numbers.is_percent() != bool(column.unit)) & (np.abs(values) > 0)
    values = values[is_odd & ~np.isin(values, column.markers)]
    low, high = np.array(column.bounds) + np.abs(column.bounds) * [-1e-9, 1e-9]
    fits = [((low <= one) & (one <= high)).tolist() for one in (values, values / 100)]
    return Counter(zip(*fits, strict=True))


def are_hundredths(column: Column, votes: Votes) -> bool:
    """Whether a bare 12 among percentages, or a 12% among bare numbers, is 0.12.

    It has the reading that falls within the column's ``bounds``.
    """
    scales = votes.scales
    if not scales:
        return not column.unit
    if scales[True, False] != scales[False, True]:
        return scales[False, True] > scales[True, False]
    # As hundredths, several cells that fit both ways would all crowd into 1% of the range.
    if scales[True, True] >= 3 or are_strays(scales.total(), votes.n_values):
        return False
    odd = "a number with no % may be a percentage or a fraction"
    raise UnsettledColumnError(
        f"Column {column.name!r} is ambiguous: {odd if column.unit else '12% may be 12 or 0.12'}, "
        f"and {'both readings lie' if scales[True, True] else 'neither reading lies'} within its "
        f"usual range. Write every cell {'with' if column.unit else 'without'} the sign."
    )


def _decimal_votes(cells: Cells) -> Votes:
    numbers = cells.numbers
    votes, marks = Votes(numbers.values.count()), set(numbers.marks)
    for mark in sorted(marks):
        proof = re.compile(PROVES_DECIMAL[mark])
        n_sampled = sum(bool(proof.search(cell) and parse_number(cell)) for cell in cells.sample)
        if len(marks) == 1 and n_sampled >= 5:  # A clear case, which saves matching every cell.
            votes.only[mark] = votes.n_voters = votes.n_values
            return votes
        if len(rows := np.flatnonzero(numbers.matching(AMBIGUOUS[mark]))):
            votes.ambiguous[mark] = numbers.text[int(rows[0])]
    for mark in ".," if marks else ():
        votes.only[mark] = int(numbers.matching(PROVES_DECIMAL[mark]).sum())
        if votes.only[mark] and numbers.matching(GROUPED[mark]).any():
            votes.grouped.add(mark)
    votes.n_voters = votes.only.total()
    return votes


def _date_votes(cells: Cells) -> Votes:
    dates = cells.dates
    rows = np.bincount(dates.index[~np.isnat(dates.clock)], minlength=len(dates.texts))
    fits = ~np.isnat(dates.days)
    votes = Votes(int(rows[fits.any(axis=0)].sum()))
    depends = fits.any(axis=0) & (dates.days != dates.days[0]).any(axis=0)
    votes.n_voters = int(rows[depends].sum())
    for order, days, fit in zip(DATE_ORDERS, dates.days, fits & depends, strict=True):
        votes.only[order] = int(rows[fit].sum())
        votes.years |= {(order, year) for year in set(years_of(days[fit]).tolist())}
    differ = np.flatnonzero(np.fmin.reduce(dates.days) < np.fmax.reduce(dates.days))
    votes.ambiguous = {"day": dates.texts[differ[0]]} if len(differ) else {}
    return votes


class TableConventions:
    """A table's other columns settle one whose own cells do not."""

    def __init__(
        self, columns: Iterable[tuple[Column, Votes]], options: ReadOptions, delimiter: str | None
    ) -> None:
        self.options, self.delimiter = options, delimiter
        self.shown: set[str] = set()
        self.changed: set[str] = set()  # Those that are not their own column's stored convention.
        for column, votes in columns:
            own = votes.supported(column) if votes.n_voters and column.has_convention else []
            if len(own) == 1:
                self.shown.update(own)
                self.changed |= {*own} - {column.decimal, column.date_order}

    def settle(self, column: Column, votes: Votes) -> Column:
        """The column with the decimal mark or the date order in which to read these cells."""
        if not (column.has_convention and (votes.n_voters or votes.ambiguous)):
            return column
        if column.holds_numbers:
            return replace(column, decimal=self._decimal(column, votes))
        return replace(column, date_order=self._date_order(column, votes))

    def _choose(self, fitting: list[str], given: str | None, stored: str | None) -> str | None:
        """Other columns outrank training only if they show that the file has been converted."""
        for choices in (fitting, [given], self.changed, [stored], self.shown):
            if len(chosen := [one for one in fitting if one in choices]) == 1:
                return chosen[0]
        return None

    def _decimal(self, column: Column, votes: Votes) -> str | None:
        ambiguous, given, fitting = votes.ambiguous, self.options.decimal, votes.supported(column)
        if not ambiguous:
            return self._choose(fitting, given, column.decimal)
        if given:
            return given
        chosen = self._choose(fitting, None, column.decimal)
        usual = "," if self.delimiter == ";" else "."  # The mark that such a file tends to have.
        if ambiguous.keys() == {usual} and len(fitting) == 2 and chosen != usual:
            # Against that, the mark of training holds only if it gives a value of training's size.
            grouped = 1000 * abs((parse_number(ambiguous[usual].strip()) or (0,))[0])
            is_too_large = grouped > 10 * max(map(abs, column.bounds), default=0)
            if (chosen == column.decimal and is_too_large) if chosen else usual == ".":
                return usual
            # A workbook's true numbers have a point, whichever mark its text has.
            chosen = chosen if self.delimiter or column.decimal else None
        if chosen:
            return chosen
        mark, other = ",." if "," in ambiguous else ".,"
        raise UnsettledColumnError(
            f"Column {column.name!r} is ambiguous: {ambiguous[mark]!r} may have a decimal mark or "
            f"a thousands mark, and nothing in the file settles it. Give `decimal` '{mark}' for "
            f"the first, or `decimal` '{other}' for the second.",
            "`decimal`",
            "--decimal",
        )

    def _date_order(self, column: Column, votes: Votes) -> str | None:
        given, day = self.options.date_order, votes.ambiguous.get("day")
        if given and votes.only[given] == votes.n_voters:
            return given
        if not (fitting := votes.supported(column)):
            mixture = "dates with the day first and dates with the month first"
            raise UnsettledColumnError.mixed(column.name, mixture)
        chosen = self._choose(fitting, given, column.date_order)
        if chosen or not day:
            return chosen
        if "." in day and fitting == ["dmy", "mdy"]:
            return "dmy"  # Dates with dots put the day first.
        raise UnsettledColumnError(
            f"Column {column.name!r} is ambiguous: {day!r} can be read as more than one date, and "
            f"nothing in the file settles it. Give `date_order` {' or '.join(fitting)} (d is the "
            "day, m the month, y the year).",
            "`date_order`",
            "--date-order",
        )
