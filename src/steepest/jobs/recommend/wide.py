"""Ratings as spreadsheets keep them: a row for each user and a column for each item, or the
other way round.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.jobs.recommend.names import id_column, is_unnamed, recognise
from steepest.recommend.ids import Ids, id_series
from steepest.tables import Note, Table
from steepest.tables.typing.words import LOOSE_TRUTH, fold_name, quoted

_SUMMARIES = {"total", "sum", "average", "avg", "mean", "count", "合计", "总计", "平均", "平均分"}
_NINES = (9, 99, 999)
_TICKS = {"x", "X", "✓", "✔", "√"}


@dataclass
class Matrix:
    noun: str  # what a row stands for: "user" or "item"
    label: str | None  # the column that names the rows; otherwise they are numbered from 1
    row_ids: pl.Series
    rows: np.ndarray  # the positions of those that hold ratings
    columns: list[str]
    notes: list[Note]

    def stacked(self, cells: pl.DataFrame) -> pl.DataFrame:
        """The ``row``, ``column`` (a position) and ``rating``, as text, of each filled cell."""
        by_name = {one.name: one for one in cells}
        texts = pl.concat([by_name[name].cast(pl.String) for name in self.columns]).rechunk()
        filled = np.flatnonzero(texts.is_not_null().to_numpy())
        if {*texts.gather(filled[:1000])} <= _TICKS:  # Among numbers, an x may mean "not seen".
            texts = texts.replace(list(_TICKS), "1")
        column, row = np.divmod(filled, cells.height)
        stack = pl.DataFrame({"row": row, "column": column, "rating": texts.gather(filled)})
        return stack.filter(np.isin(row, self.rows))

    def events(self, stack: pl.DataFrame) -> pl.DataFrame:
        other = "item" if self.noun == "user" else "user"
        is_numbered = all(map(is_unnamed, self.columns))
        ids, codes = Ids.of(range(1, len(self.columns) + 1) if is_numbered else self.columns, other)
        own = self.row_ids.gather(np.searchsorted(self.rows, stack["row"].to_numpy()))
        others = id_series(other, ids.values).gather(codes).gather(stack["column"])
        return pl.DataFrame([own, others, stack["rating"]]).select("user", "item", "rating")


def find_matrix(
    table: Table, side: str | None, label: str | None, is_certain: bool
) -> Matrix | None:
    """The table as a matrix whose rows are the ``side``, if it ``is_certain`` or looks like one.

    It does when its rows have different names or gaps, and its columns hold numbers on one scale.
    """
    frame, names = {one.name: one for one in table.frame}, table.schema.names
    is_long = recognise("user", names) and recognise("item", names)
    if not is_certain and (is_long or len(names) <= (4 if all(map(is_unnamed, names)) else 3)):
        return None
    label = table.schema[label].name if label else _label(table)
    others = [name for name in names if name != label]
    columns = [n for n in others if _holds_ratings(frame[n]) and fold_name(n) not in _SUMMARIES]
    numbers = _numbers([frame[name] for name in columns], table.frame.height)
    if len(columns) > 2 and _counts_the_rest(numbers):
        columns, numbers = columns[1:], numbers[1:]
    left_out = sorted({*others} - {*columns}, key=others.index)
    are_named = label and frame[label].n_unique() >= 0.9 * table.frame.height
    if not is_certain and not (
        len(columns) >= max(3, 0.6 * len(others))
        and (are_named or (not label and np.isnan(numbers).mean() > 0.05))
        and _share_one_scale(numbers)
    ):
        return None
    if not columns:
        raise SteepestError(
            "No column holds ratings. With --wide, they must be numbers, yes/no or ticks."
        )
    noun = side[:-1] if side else "item" if label and recognise("item", [label]) else "user"
    rows, ids = np.arange(table.frame.height), np.arange(1, table.frame.height + 1)
    row_ids = pl.Series(noun, ids)
    if label:
        named, codes = Ids.of(id_column(table, label), noun)
        is_summary = np.array([fold_name(str(one)) in _SUMMARIES for one in named.values])
        rows = np.flatnonzero(~is_summary[codes])
        left_out += named.values[is_summary].tolist()
        row_ids = id_series(noun, named.values).gather(codes[rows])
    turned = "item" if noun == "user" else "user"
    message = f"Read as a matrix, with a row for each {noun} and a column for each {turned}."
    message += "" if label else " Rows are numbered from 1."
    message += f" Left out {quoted(left_out)}." if left_out else ""
    message += "" if side else f" For the other way round, give --wide {turned}s."
    return Matrix(noun, label, row_ids, rows, columns, [Note("wide-matrix", (), message)])


def hides_its_header(table: Table) -> bool:
    """Items that are called by numbers make a header look like a row, but for its first cell."""
    corner = table.cells[0, 0] if all(map(is_unnamed, table.schema.names)) else None
    return isinstance(corner, str) and any(
        recognise(role, [corner]) for role in ("user", "item", "title")
    )


def _label(table: Table) -> str | None:
    """The column with a usual name, or one of text, or a first one of numbers that all differ."""
    first = [one for one in table.frame[:, :3] if not one.dtype.is_temporal()]
    texts = [one.name for one in table.frame if one.dtype == pl.String and not _holds_ratings(one)]
    usable = [one.name for one in first[:1]] + texts
    if name := recognise("user", usable) or recognise("item", usable) or next(iter(texts), None):
        return name
    for one in first[:1]:
        is_plain = fold_name(one.name) in ("id", "no", "#", "编号") or is_unnamed(one.name)
        if one.dtype.is_integer() and one.n_unique() == one.count() == len(one):
            is_corner = is_plain and not is_unnamed(first[-1].name)
            is_run = len(one) > 2 and bool((one.diff() == 1).all())
            return one.name if is_corner or is_run or len(one) > 20 else None
    return None


def _holds_ratings(values: pl.Series) -> bool:
    """Text counts if most of it is numbers, so that a stray word is named and not passed over."""
    if values.dtype == pl.String and values.count():
        return (
            _are_answers(values)
            or 2 * values.str.contains(r"^[-+]?[\d.,]+$").sum() >= values.count()
        )
    return not values.dtype.is_temporal()


def _are_answers(values: pl.Series) -> bool:
    words = values.drop_nulls().unique() if values.dtype == pl.String else ["?"]
    return all(word in _TICKS or word.casefold() in LOOSE_TRUTH for word in words)


def _numbers(columns: list[pl.Series], rows: int) -> np.ndarray:
    """(columns, rows), with NaN for what is not a rating."""
    numbers = np.empty((len(columns), rows), np.float32)
    for line, column in zip(numbers, columns, strict=True):
        values = column.str.len_chars().sign() if _are_answers(column) else column
        line[:] = values.cast(pl.Float32, strict=False).to_numpy()
    numbers[np.isin(np.abs(numbers), (*_NINES[1:], np.inf))] = np.nan
    return numbers


def _counts_the_rest(numbers: np.ndarray) -> bool:
    """Whether the first column is each row's number of ratings."""
    agrees = numbers[0] == (~np.isnan(numbers[1:])).sum(axis=0)
    return bool(len(agrees) >= 10 and agrees.mean() >= 0.9)


def _share_one_scale(numbers: np.ndarray) -> bool:
    """Ratings differ more within a column than between columns. Ages and salaries do not."""
    is_rated = ~np.isnan(numbers)
    values = numbers[is_rated].astype(np.float64)
    if len(values) < 2 or np.ptp(values) <= 10:
        return len(values) >= 2
    counts = is_rated.sum(axis=1)
    sums = np.bincount(np.arange(len(numbers)).repeat(counts), values - values.mean(), len(counts))
    return bool((sums**2 / np.maximum(counts, 1)).sum() < 0.5 * len(values) * values.var())


def filler_of(values: np.ndarray, has_gaps: bool) -> float | None:
    """A number that stands for "not rated": nines far above the scale or, where no cell is blank,
    a 0 or -1 below it that is commoner than any rating.
    """
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) < 2:
        return None
    if levels[-1] in _NINES and levels[-2] <= 0.6 * levels[-1] and len(levels) > 2:
        return float(levels[-1])
    is_below = levels[0] == 0 or (levels[0] == -1 and levels[-1] > 1)
    return float(levels[0]) if is_below and counts.argmax() == 0 and not has_gaps else None
