"""From a frame of ``user``, ``item``, ``rating`` and ``timestamp`` to events, with every check."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
import scipy.sparse

from steepest.core.errors import SteepestError
from steepest.recommend.events import Events
from steepest.recommend.ids import Ids, id_series
from steepest.tables import ReadOptions, load_table
from steepest.tables.formats.sources import read_source
from steepest.tables.typing.words import quoted

MOST_EVENTS = 2_000_000_000
LARGEST_VALUE = 1e15  # Arithmetic is float32, and its squares must stay finite.
COLUMNS = ("user", "item", "rating", "timestamp")


class Log(NamedTuple):
    users: Ids
    items: Ids
    events: Events

    def frame(self) -> pl.DataFrame:
        events = self.events
        columns = [
            id_series("user", self.users.values[events.owners()]),
            id_series("item", self.items.values[events.others]),
        ]
        extra = {"rating": events.values, "timestamp": events.times}
        return pl.DataFrame(
            columns + [pl.Series(name, one) for name, one in extra.items() if one is not None]
        )

    def within(self, users: Ids, items: Ids) -> Events:
        """The events with these ids' positions. Those of other users and items are left out."""
        events = self.events
        if users is self.users and items is self.items:
            return events
        rows, others = users.find(self.users), items.find(self.items)
        events = events.kept((rows >= 0).repeat(events.counts) & (others[events.others] >= 0))
        pairs, shape = (rows[events.owners()], others[events.others]), (len(users), len(items))
        return Events.merged(*pairs, shape, "implicit", events.values, events.times)


def cells_of(source: Any, wanted: tuple[str, ...] = ()) -> pl.DataFrame:
    """A path or any frame as a Polars frame, untyped. A pandas frame may lose unwanted columns."""
    if isinstance(source, pl.DataFrame):
        return source
    if wanted and hasattr(source, "iloc") and {*wanted[:2]} <= {*source.columns}:
        source = source[[name for name in wanted if name in source.columns]]
    return read_source(source, ReadOptions(), None, (), True).cells


def read_history(source: Any, feedback: str) -> Log | None:
    """As ``read_log``, but that there may be no events."""
    if source is None or (hasattr(source, "columns") and not len(source)):
        return None
    return read_log(source, feedback)


def read_log(source: Any, feedback: str, ratings: Any = None) -> Log:
    """``source`` is a frame, a path, or a sparse matrix with a row for each user.

    ``ratings`` stand in for the column ``rating``, as scikit-learn's ``y``.
    """
    if isinstance(source, Log):
        return source
    if scipy.sparse.issparse(source):
        entries = source.tocoo()
        source = {"user": entries.row, "item": entries.col, "rating": entries.data}
        source = pl.DataFrame(source)
    frame = cells_of(source, COLUMNS)
    if ratings is not None:
        if np.shape(ratings) != (frame.height,):
            raise SteepestError(f"y must hold a rating for each of the {frame.height:,} rows.")
        given = pl.Series("rating", np.asarray(ratings).tolist(), strict=False)
        frame = pl.DataFrame([*(one for one in frame if one.name != "rating"), given])
    needed = COLUMNS[: 2 if feedback == "implicit" else 3]
    if absent := [name for name in needed if name not in frame.columns]:
        remedy = ', or use feedback="implicit" for clicks' if absent == ["rating"] else ""
        raise SteepestError(
            f"The table lacks {quoted(absent)}; it has {quoted(frame.columns, 8)}. "
            f"Rename its columns to {', '.join(needed)}{remedy}."
        )
    if not 0 < frame.height <= MOST_EVENTS:
        raise SteepestError(f"The table must have 1 to {MOST_EVENTS:,} rows.")
    users, rows = Ids.of(frame["user"], "user")
    items, others = Ids.of(frame["item"], "item")
    values = checked_values(frame["rating"], feedback) if "rating" in frame.columns else None
    times = _instants(frame["timestamp"]) if "timestamp" in frame.columns else None
    events = Events.merged(rows, others, (len(users), len(items)), feedback, values, times)
    return Log(users, items, events)


def checked_values(column: pl.Series, feedback: str) -> np.ndarray:
    """Ratings, flags or amounts as floats."""
    numbers = column
    if not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
        numbers = column.cast(pl.String).str.strip_chars().cast(pl.Float64, strict=False)
    if not (numbers.dtype.is_float() or (numbers.dtype.is_integer() and not numbers.null_count())):
        numbers = numbers.cast(pl.Float64)
    values = numbers.to_numpy()

    def refuse(wrong: np.ndarray, remedy: str) -> None:
        if wrong.any():
            row, others = int(wrong.argmax()), int(wrong.sum()) - 1
            cell = "nothing" if column[row] is None else quoted([column[row]])
            raise SteepestError(
                f"Column {column.name!r} holds {cell} in row {row + 1:,}"
                f"{f', and is wrong in {others:,} more' if others else ''}. {remedy}"
            )

    refuse(~np.isfinite(values), "Ratings must be numbers: correct or remove such rows.")
    refuse(np.abs(values) > LARGEST_VALUE, f"The limit is {LARGEST_VALUE:g}: rescale the column.")
    if feedback == "binary":
        refuse(
            (values != 0) & (values != 1),
            'Binary feedback is 1 (engaged) or 0 (ignored); other scales are "ratings".',
        )
    if feedback == "implicit":
        refuse(values < 0, 'Implicit feedback counts from 0; a scale with dislikes is "ratings".')
    return values.astype(np.float32)


def _instants(column: pl.Series) -> np.ndarray:
    """Numbers that rise with time. A missing time is the earliest."""
    if not (column.dtype.is_numeric() or column.dtype.is_temporal()) and column.count():
        cells, column = column, load_table(column.to_frame()).frame.to_series()
        if column.dtype in (pl.String, pl.Boolean):
            raise SteepestError(
                f"Column {column.name!r} must hold dates or numbers, not "
                f"{quoted(cells.drop_nulls().head(1))}. Correct it, or leave it out."
            )
    if not column.count():
        return np.zeros(len(column))
    times = column.to_physical().cast(pl.Float64).to_numpy()
    return np.where(np.isnan(times), -np.inf, times)
