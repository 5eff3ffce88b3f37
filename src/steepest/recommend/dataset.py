"""A validated data set, from a table of ``user``, ``item``, ``rating`` and ``timestamp``."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import polars as pl
import scipy.sparse
from numpy.typing import ArrayLike

from steepest.core.errors import SteepestError
from steepest.recommend.ids import IdMap, id_series
from steepest.recommend.interactions import Interactions
from steepest.tables import load_table
from steepest.tables.formats.sources import TableLike, read_source
from steepest.tables.layout.request import ReadRequest
from steepest.tables.strings import quote_values

_MAX_INTERACTIONS = 2_000_000_000
_MAX_VALUE = 1e15  # Its square must be finite in float32.
_COLUMNS = ("user", "item", "rating", "timestamp")


class InteractionDataset(NamedTuple):
    """The interaction matrix, with the ids of its rows and columns."""

    users: IdMap
    items: IdMap
    interactions: Interactions
    events: Interactions | None = None  # unmerged, if implicit feedback with times repeats a pair
    tick: float = 1.0  # A timestamp times this is in Unix seconds, if it is a date.

    def to_frame(self) -> pl.DataFrame:
        interactions = self.interactions
        columns = [
            id_series("user", self.users.values[interactions.row_indices()]),
            id_series("item", self.items.values[interactions.indices]),
        ]
        optional = {"rating": interactions.values, "timestamp": interactions.timestamps}
        columns += [pl.Series(name, array) for name, array in optional.items() if array is not None]
        return pl.DataFrame(columns)

    def reindex(self, users: IdMap, items: IdMap) -> Interactions:
        """The matrix for other id maps. Users and items that they lack are left out."""
        if users is self.users and items is self.items:
            return self.interactions
        # Any feedback will do: there are no duplicates.
        return self._reindex(
            self.interactions, users, items, partial(Interactions.from_coo, feedback="implicit")
        )

    def reindex_events(self, users: IdMap, items: IdMap) -> Interactions:
        """As ``reindex``, with the events of a pair kept apart, and dates as Unix seconds."""
        if self.events is None:
            events = self.reindex(users, items)
        elif users is self.users and items is self.items:
            events = self.events
        else:
            events = self._reindex(self.events, users, items, sorted_events)
        times = events.timestamps
        return events if times is None else replace(events, timestamps=times * self.tick)

    def _reindex(
        self, matrix: Interactions, users: IdMap, items: IdMap, build: Callable[..., Interactions]
    ) -> Interactions:
        rows, columns = users.get_indexer(self.users), items.get_indexer(self.items)
        is_known = (rows >= 0).repeat(matrix.row_counts) & (columns[matrix.indices] >= 0)
        matrix = matrix.filter(is_known)
        return build(
            rows=rows[matrix.row_indices()],
            columns=columns[matrix.indices],
            shape=(len(users), len(items)),
            values=matrix.values,
            timestamps=matrix.timestamps,
        )


InteractionsLike: TypeAlias = (
    TableLike | scipy.sparse.sparray | scipy.sparse.spmatrix | InteractionDataset
)


def read_untyped(source: TableLike) -> pl.DataFrame:
    """A path or any frame as a Polars frame, without type inference."""
    if isinstance(source, pl.DataFrame):
        return source
    return read_source(source, ReadRequest()).cells


def read_history(source: Any, feedback: str) -> InteractionDataset | None:
    """As ``read_dataset``, but ``None`` for ``None`` or an empty frame."""
    if source is None or (hasattr(source, "columns") and not len(source)):
        return None
    return read_dataset(source, feedback)


def read_dataset(
    source: Any, feedback: str, ratings: ArrayLike | None = None
) -> InteractionDataset:
    """``source`` is any ``InteractionsLike``. A sparse matrix has a row for each user.

    ``ratings``, scikit-learn's ``y``, replace the column ``rating``.
    """
    if isinstance(source, InteractionDataset):
        return source
    if scipy.sparse.issparse(source):
        coo = source.tocoo()
        source = pl.DataFrame({"user": coo.row, "item": coo.col, "rating": coo.data})
    elif hasattr(source, "iloc") and {"user", "item"} <= {*source.columns}:
        # Other columns of a pandas frame need no converting.
        source = source[[name for name in _COLUMNS if name in source.columns]]
    frame = read_untyped(source)
    if ratings is not None:
        if np.shape(ratings) != (frame.height,):
            raise SteepestError(f"y must hold a rating for each of the {frame.height:,} rows.")
        y = pl.Series("rating", np.asarray(ratings).tolist(), strict=False)
        frame = pl.DataFrame([*(column for column in frame if column.name != "rating"), y])
    required = _COLUMNS[: 2 if feedback == "implicit" else 3]
    if absent := [name for name in required if name not in frame.columns]:
        remedy = ', or use feedback="implicit" for clicks' if absent == ["rating"] else ""
        raise SteepestError(
            f"The table lacks {quote_values(absent)}; it has {quote_values(frame.columns, 8)}. "
            f"Rename its columns to {', '.join(required)}{remedy}."
        )
    if not 0 < frame.height <= _MAX_INTERACTIONS:
        raise SteepestError(f"The table must have 1 to {_MAX_INTERACTIONS:,} rows.")
    users, rows = IdMap.factorize(frame["user"], "user")
    items, columns = IdMap.factorize(frame["item"], "item")
    shape = len(users), len(items)
    values = check_ratings(frame["rating"], feedback) if "rating" in frame.columns else None
    times, tick = _timestamps(frame["timestamp"]) if "timestamp" in frame.columns else (None, 1.0)
    interactions = Interactions.from_coo(rows, columns, shape, feedback, values, times)
    events = None
    if feedback == "implicit" and times is not None and len(interactions) < frame.height:
        events = sorted_events(rows, columns, shape, values, times)
    return InteractionDataset(users, items, interactions, events, tick)


def sorted_events(
    rows: np.ndarray,
    columns: np.ndarray,
    shape: tuple[int, int],
    values: np.ndarray | None,
    timestamps: np.ndarray,
) -> Interactions:
    """A matrix that keeps an entry for each event of a pair, in the order of time."""
    order = np.lexsort((timestamps, rows.astype(np.int64) * shape[1] + columns))
    indptr = rows[order].searchsorted(np.arange(shape[0] + 1))
    values = None if values is None else values[order]
    return Interactions(indptr, columns[order], shape[1], values, timestamps[order])


def is_unix_time(seconds: float) -> bool:
    """Whether this is a date from 1979 to 2096."""
    return bool(3e8 <= seconds < 4e9)


def unix_tick(column: pl.Series) -> float | None:
    """The seconds in a unit of these numbers, if nearly all of them are Unix times."""
    if not column.dtype.is_numeric():
        return None
    numbers = column.cast(pl.Float64).fill_nan(None)
    low, high = (numbers.quantile(q) or 0.0 for q in (0.05, 0.95))
    ticks = 1.0, 1e-3, 1e-6, 1e-9
    return next(
        (tick for tick in ticks if is_unix_time(low * tick) and is_unix_time(high * tick)), None
    )


def check_ratings(column: pl.Series, feedback: str) -> np.ndarray:
    """Ratings, flags or amounts as float32. An error names the first row that is invalid."""
    numbers = column
    if not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
        numbers = column.cast(pl.String).str.strip_chars().cast(pl.Float64, strict=False)
    if not (numbers.dtype.is_float() or (numbers.dtype.is_integer() and not numbers.null_count())):
        numbers = numbers.cast(pl.Float64)
    values = numbers.to_numpy()

    def refuse(is_invalid: np.ndarray, remedy: str) -> None:
        if is_invalid.any():
            row, n_more = int(is_invalid.argmax()), int(is_invalid.sum()) - 1
            cell = "nothing" if column[row] is None else quote_values([column[row]])
            raise SteepestError(
                f"Column {column.name!r} holds {cell} in row {row + 1:,}"
                f"{f', and is wrong in {n_more:,} more' if n_more else ''}. {remedy}"
            )

    refuse(~np.isfinite(values), "Ratings must be numbers: correct or remove such rows.")
    refuse(np.abs(values) > _MAX_VALUE, f"The limit is {_MAX_VALUE:g}: rescale the column.")
    if feedback == "binary":
        refuse(
            (values != 0) & (values != 1),
            'Binary feedback is 1 (engaged) or 0 (ignored); other scales are "ratings".',
        )
    if feedback == "implicit":
        refuse(values < 0, 'Implicit feedback counts from 0; a scale with dislikes is "ratings".')
    return values.astype(np.float32)


def _timestamps(column: pl.Series) -> tuple[np.ndarray, float]:
    """Floats that increase with time, and their ``tick``. A missing time is the earliest."""
    if not (column.dtype.is_numeric() or column.dtype.is_temporal()) and column.count():
        raw, column = column, load_table(column.to_frame()).frame.to_series()
        if column.dtype in (pl.String, pl.Boolean):
            raise SteepestError(
                f"Column {column.name!r} must hold dates or numbers, not "
                f"{quote_values(raw.drop_nulls().head(1))}. Correct it, or leave it out."
            )
    if not column.count():
        return np.zeros(len(column)), 1.0
    timestamps = column.to_physical().cast(pl.Float64).to_numpy()
    tick = 86_400.0 if column.dtype == pl.Date else unix_tick(column.to_physical()) or 1.0
    return np.where(np.isnan(timestamps), -np.inf, timestamps), tick
