"""Ratings in wide format: a row for each user and a column for each item, or the transpose."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.jobs.recommend.column_names import find_column, id_column, is_unnamed
from steepest.recommend.ids import IdMap, id_series
from steepest.tables import Note, Table
from steepest.tables.strings import LOOSE_BOOLEANS, name_key, quote_values

_AGGREGATES = {"total", "sum", "average", "avg", "mean", "count", "合计", "总计", "平均", "平均分"}
_HIGH_MARKERS = (9, 99, 999)  # They can mean "not rated".
_TICKS = {"x", "X", "✓", "✔", "√"}
_OTHER_ENTITY = {"user": "item", "item": "user"}


@dataclass(kw_only=True)
class WideLayout:
    """Where the ids and the ratings are in a wide table."""

    row_entity: str  # "user" or "item"
    id_name: str | None  # the column of row ids; without one, rows are numbered from 1
    rating_rows: np.ndarray  # indices
    row_ids: pl.Series  # of ``rating_rows``
    rating_columns: list[str]
    note: Note

    def unpivot(self, cells: pl.DataFrame) -> pl.DataFrame:
        """The ``row`` and ``column`` index of each filled cell, and its text as ``rating``."""
        by_name = {column.name: column for column in cells}
        texts = pl.concat([by_name[name].cast(pl.String) for name in self.rating_columns]).rechunk()
        filled = np.flatnonzero(texts.is_not_null().to_numpy())
        if {*texts.gather(filled[:1000])} <= _TICKS:  # Among numbers, an x may mean "not seen".
            texts = texts.replace(list(_TICKS), "1")
        column, row = np.divmod(filled, cells.height)
        long = pl.DataFrame({"row": row, "column": column, "rating": texts.gather(filled)})
        return long.filter(np.isin(row, self.rating_rows))

    def with_ids(self, long: pl.DataFrame) -> pl.DataFrame:
        """A frame from ``unpivot`` as ``user``, ``item`` and ``rating``."""
        entity, names = _OTHER_ENTITY[self.row_entity], self.rating_columns
        is_numbered = all(map(is_unnamed, names))
        ids, codes = IdMap.factorize(range(1, len(names) + 1) if is_numbered else names, entity)
        row_ids = self.row_ids.gather(np.searchsorted(self.rating_rows, long["row"].to_numpy()))
        column_ids = id_series(entity, ids.values).gather(codes).gather(long["column"])
        return pl.DataFrame([row_ids, column_ids, long["rating"]]).select("user", "item", "rating")


def detect_wide_layout(
    table: Table, rows_are: str | None, id_name: str | None, force: bool
) -> WideLayout | None:
    """The layout of a wide table, or ``None`` if it does not look wide and ``force`` is false.

    It looks wide when its rows have distinct ids, or blanks, and its columns share one scale.
    ``rows_are`` is "users" or "items", and ``id_name`` the column of row ids, if they are known.
    """
    columns, names = {column.name: column for column in table.frame}, table.schema.names
    n_rows = table.frame.height
    is_long = find_column("user", names) and find_column("item", names)
    if not force and (is_long or len(names) <= (4 if all(map(is_unnamed, names)) else 3)):
        return None
    id_name = table.schema[id_name].name if id_name else _find_id_column(table)
    others = [name for name in names if name != id_name]
    rating_columns = [
        name
        for name in others
        if _could_be_ratings(columns[name]) and name_key(name) not in _AGGREGATES
    ]
    ratings = _rating_matrix([columns[name] for name in rating_columns], n_rows)
    if len(rating_columns) > 2 and _starts_with_counts(ratings):
        rating_columns, ratings = rating_columns[1:], ratings[1:]
    has_distinct_ids = id_name and columns[id_name].n_unique() >= 0.9 * n_rows
    if not force and not (
        len(rating_columns) >= max(3, 0.6 * len(others))
        and (has_distinct_ids or (not id_name and np.isnan(ratings).mean() > 0.05))
        and _share_one_scale(ratings)
    ):
        return None
    if not rating_columns:
        raise SteepestError(
            "No column holds ratings. With `wide`, they must be numbers, yes/no or ticks."
        )
    left_out = sorted({*others} - {*rating_columns}, key=others.index)
    entity = "item" if id_name and find_column("item", [id_name]) else "user"
    entity = rows_are[:-1] if rows_are else entity
    rows = np.arange(n_rows)
    row_ids = pl.Series(entity, rows + 1)
    if id_name:
        ids, codes = IdMap.factorize(id_column(table, id_name), entity)
        is_aggregate = np.array([name_key(str(value)) in _AGGREGATES for value in ids.values])
        rows = np.flatnonzero(~is_aggregate[codes])
        left_out += ids.values[is_aggregate].tolist()
        row_ids = id_series(entity, ids.values).gather(codes[rows])
    other = _OTHER_ENTITY[entity]
    message = f"Read as a matrix, with a row for each {entity} and a column for each {other}."
    message += "" if id_name else " Rows are numbered from 1."
    message += f" Left out {quote_values(left_out)}." if left_out else ""
    message += "" if rows_are else f" For the other way round, give --wide {other}s."
    return WideLayout(
        row_entity=entity,
        id_name=id_name,
        rating_rows=rows,
        row_ids=row_ids,
        rating_columns=rating_columns,
        note=Note("wide-matrix", (), message),
    )


def has_unrecognised_header(table: Table) -> bool:
    """Whether a header of numeric ids was read as data, going by its first cell, such as "user"."""
    corner = table.cells[0, 0] if all(map(is_unnamed, table.schema.names)) else None
    return isinstance(corner, str) and any(
        find_column(role, [corner]) for role in ("user", "item", "title")
    )


def _find_id_column(table: Table) -> str | None:
    """A column with a usual name, or one of text, or a first column of distinct integers."""
    leading = [column for column in table.frame[:, :3] if not column.dtype.is_temporal()]
    texts = [
        column.name
        for column in table.frame
        if column.dtype == pl.String and not _could_be_ratings(column)
    ]
    names = [column.name for column in leading[:1]] + texts
    if name := find_column("user", names) or find_column("item", names) or next(iter(texts), None):
        return name
    if not leading:
        return None
    first = leading[0]
    if not (first.dtype.is_integer() and first.n_unique() == first.count() == len(first)):
        return None
    has_id_name = name_key(first.name) in ("id", "no", "#", "编号") or is_unnamed(first.name)
    is_index = has_id_name and not is_unnamed(leading[-1].name)
    is_consecutive = len(first) > 2 and bool((first.diff() == 1).all())
    return first.name if is_index or is_consecutive or len(first) > 20 else None


def _could_be_ratings(column: pl.Series) -> bool:
    """Text that is mostly numbers counts, so that a stray word raises an error later."""
    if column.dtype == pl.String and column.count():
        n_numbers = column.str.contains(r"^[-+]?[\d.,]+$").sum()
        return _is_yes_no(column) or 2 * n_numbers >= column.count()
    return not column.dtype.is_temporal()


def _is_yes_no(column: pl.Series) -> bool:
    return column.dtype == pl.String and all(
        word in _TICKS or word.casefold() in LOOSE_BOOLEANS for word in column.drop_nulls().unique()
    )


def _rating_matrix(columns: list[pl.Series], n_rows: int) -> np.ndarray:
    """(columns, rows), with NaN for what is not a rating, and 1 for any yes, no or tick."""
    matrix = np.empty((len(columns), n_rows), np.float32)
    for out, column in zip(matrix, columns, strict=True):
        values = column.str.len_chars().sign() if _is_yes_no(column) else column
        out[:] = values.cast(pl.Float32, strict=False).to_numpy()
    matrix[np.isin(np.abs(matrix), (*_HIGH_MARKERS[1:], np.inf))] = np.nan
    return matrix


def _starts_with_counts(ratings: np.ndarray) -> bool:
    """Whether the table's first column is each row's number of ratings."""
    is_count = ratings[0] == (~np.isnan(ratings[1:])).sum(axis=0)
    return bool(len(is_count) >= 10 and is_count.mean() >= 0.9)


def _share_one_scale(ratings: np.ndarray) -> bool:
    """Whether the range is at most 10, or most of the variance is within the columns."""
    is_rated = ~np.isnan(ratings)
    values = ratings[is_rated].astype(np.float64)
    if len(values) < 2 or np.ptp(values) <= 10:
        return len(values) >= 2
    counts = is_rated.sum(axis=1)
    sums = np.bincount(np.arange(len(ratings)).repeat(counts), values - values.mean(), len(counts))
    return bool((sums**2 / np.maximum(counts, 1)).sum() < 0.5 * len(values) * values.var())


def detect_missing_marker(values: np.ndarray, allow_low: bool) -> float | None:
    """The number that stands for "not rated", if any.

    It is a 9, 99 or 999 far above the scale; or, with ``allow_low``, a 0 or -1 below the scale
    that is the most frequent value.
    """
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) < 2:
        return None
    if levels[-1] in _HIGH_MARKERS and levels[-2] <= 0.6 * levels[-1] and len(levels) > 2:
        return float(levels[-1])
    is_below_scale = levels[0] == 0 or (levels[0] == -1 and levels[-1] > 1)
    return float(levels[0]) if allow_low and is_below_scale and counts.argmax() == 0 else None
