"""Whether a table is a log, and the episodes that its flagged rows form."""

from typing import Literal

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.decomposition import PCA
from steepest.jobs.columns import find_single_column
from steepest.jobs.unsupervised.inputs import UnsupervisedInputs
from steepest.model_selection.dependence import find_time_column, is_series_in_row_order
from steepest.model_selection.dependence.grouping import dense_codes, factorize
from steepest.model_selection.splits import plan_split
from steepest.model_selection.timeline import Timeline
from steepest.models.feature_space import to_floats
from steepest.tables import Note

_MAX_ROWS, _MAX_COLUMNS = 50_000, 200
_MAX_PAUSE = 4  # The rows that may be unflagged in the middle of an episode.


def find_timeline(inputs: UnsupervisedInputs, time: str | Literal[False] | None) -> Timeline | None:
    """The time of each row, if the table is a log. The columns of its clock are then no features.

    ``train`` judges a time column by its target. Here other columns stand in for that.
    """
    if time is False:
        return None
    table = inputs.table
    column = find_single_column(time, table.schema.names, "`time`")
    if column is not None and column == inputs.label:
        raise SteepestError(f"{column!r} cannot be both the label and the time.")
    frame = table.features.drop(name for name in inputs.excluded if name != column)
    date = next((one for one in frame if one.dtype.is_temporal()), None)
    targets = _stand_in_targets(inputs, date)
    target, because = targets[0], "as given"
    if column is None:
        for target in targets[:1] if date is None else targets:  # Counters take long to judge.
            if found := find_time_column(frame[:_MAX_ROWS], target[:_MAX_ROWS], "regression"):
                column, because = found[0], "as the rows change with it"
                break
    if column is not None:
        timeline = plan_split(frame, target, "regression", group=False, time=column).timeline
        order = f"by {column!r}, {because}"
    elif any(_wanders(frame[inputs.schema.names], one) for one in targets):
        timeline, order = Timeline.of_row_order(frame.height), "as each is like the one before"
    else:
        return None
    assert timeline is not None
    inputs.set_aside(timeline.clock.columns if timeline.clock else [])
    message = (
        f"The rows are taken as a log, in order {order}. So ε is set on later rows than the "
        "density has seen. --no-time takes the rows as independent."
    )
    inputs.notes.append(Note("time-order", (column,) if column else (), message))
    return timeline


def _stand_in_targets(inputs: UnsupervisedInputs, date: pl.Series | None) -> list[np.ndarray]:
    """The first principal component, and the column that changes least from one row to the next.

    Both are of the columns' ranks, so that no outlier decides.
    """
    frame, ranks = inputs.table.features, []
    for column in inputs.schema.columns[:_MAX_COLUMNS]:
        if column.kind in ("number", "boolean"):
            values = to_floats(frame[column.name], column.markers)
            if len(sample := np.sort(values[~np.isnan(values)][:: len(values) // 256 + 1])):
                rank = np.interp(values, sample, np.arange(len(sample)) / len(sample))
                ranks.append(np.nan_to_num(rank, nan=0.5))
    if not ranks:
        return [np.zeros(frame.height)]
    X = np.column_stack(ranks)
    head = X[:_MAX_ROWS] if date is None else X[date[:_MAX_ROWS].arg_sort().to_numpy()]
    roughness = (np.diff(head, axis=0).var(axis=0) + 1e-9) / (head.var(axis=0) + 1e-12)
    return [PCA(1).fit_transform(X)[:, 0], ranks[roughness.argmin()]]


def _wanders(frame: pl.DataFrame, values: np.ndarray) -> bool:
    """Rows that are sorted by cluster also move in small steps, but those do not add up."""
    lag = max(len(values) // 50, 4)
    step, way = (np.median(np.abs(values[k:] - values[:-k])) for k in (1, lag))
    return bool(way > 1.25 * step) and is_series_in_row_order(frame, values, "regression")


def time_order(timeline: Timeline) -> np.ndarray:
    """The rows, oldest first. One with no time is the earliest."""
    return np.argsort(np.nan_to_num(timeline.times, nan=-np.inf), kind="stable")


def number_episodes(timeline: Timeline, is_flagged: np.ndarray) -> np.ndarray:
    """Each flagged row's episode, counted from 1 in order of time; 0 for the other rows.

    An episode is a run of flagged rows of one series, with at most a short pause.
    """
    series, by_time = factorize(timeline.series), time_order(timeline)
    order = by_time[np.argsort(series[by_time], kind="stable")]
    places = np.flatnonzero(is_flagged[order])
    rows = order[places]
    is_first = np.diff(places, prepend=-_MAX_PAUSE - 2) > _MAX_PAUSE + 1
    is_first[1:] |= np.diff(series[rows]) != 0
    episodes = np.zeros(len(is_flagged), np.int64)
    if len(rows):
        starts = by_time.argsort()[rows[is_first]]
        episodes[rows] = 1 + dense_codes(starts)[is_first.cumsum() - 1]
    return episodes


def episode_table(
    timeline: Timeline, frame: pl.DataFrame, episodes: np.ndarray, outputs: pl.DataFrame
) -> pl.DataFrame:
    """A row for each episode: where it starts and ends, its size, and its oddest row's reason."""
    order = time_order(timeline)
    rows = order[episodes[order] > 0]
    when = pl.Series((rows + 1).astype(str), dtype=pl.String)
    if timeline.clock:
        cells = frame[timeline.clock.columns][rows]
        when = cells.select(pl.concat_str(pl.all(), separator=" ", ignore_nulls=True)).to_series()
    flagged = outputs[rows].with_columns(
        episode=episodes[rows],
        when=when,
        series=timeline.series[rows].str.replace_all("\x1f", ", ", literal=True),
    )
    table = flagged.group_by("episode", maintain_order=True).agg(
        pl.first("series"),
        start=pl.first("when"),
        end=pl.last("when"),
        rows=pl.len(),
        log_density=pl.min("log_density"),
        reason=pl.col("reason").get(pl.col("log_density").arg_min()),
    )
    return table if timeline.keys else table.drop("series")
