"""Read a table of interactions, long or wide, whatever its columns are called."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.jobs.recommend.column_names import find_column, id_column, is_amount, is_unnamed
from steepest.jobs.recommend.order_lines import (
    buys_again,
    cancel_returns,
    could_be_rating,
    find_quantity,
    find_titles,
    has_returns,
    is_positive,
)
from steepest.jobs.recommend.summary import InteractionColumns
from steepest.jobs.recommend.wide import (
    WideLayout,
    detect_missing_marker,
    detect_wide_layout,
    has_unrecognised_header,
)
from steepest.models.target import refuse_suspect_values
from steepest.recommend.dataset import check_ratings, unix_tick
from steepest.recommend.ids import IdMap, id_series, is_missing_id
from steepest.report import count
from steepest.tables import Note, ReadOptions, Table, load_table
from steepest.tables.formats.sources import TableLike, read_source
from steepest.tables.layout.request import ReadRequest
from steepest.tables.strings import (
    LOOSE_BOOLEANS,
    clean_cell,
    looks_missing,
    name_words,
    quote_values,
)


@dataclass(kw_only=True)
class InteractionTable:
    frame: pl.DataFrame  # user, item, and perhaps rating and timestamp
    feedback: str
    columns: InteractionColumns
    rows_read: int
    notes: list[Note]
    titles: pl.DataFrame | None = None  # item and title, if the table names its items


def read_interactions(
    source: TableLike,
    given: InteractionColumns,
    feedback: str | None = None,
    options: ReadOptions | None = None,
    wide: str | None = None,
    title: str | None = None,
) -> InteractionTable:
    """Rows without a user, item or rating are left out and counted; returns cancel purchases.

    ``given.time="none"`` ignores the times, and ``title`` names the column of titles.
    ``wide`` says that the table is a matrix with a row for each of the "users" or the "items".
    """
    options, source = options or ReadOptions(), _index_as_column(source)
    table = load_table(source, options=options, use=(), echo=False)
    if options.header is None and not hasattr(source, "columns") and has_unrecognised_header(table):
        return read_interactions(source, given, feedback, replace(options, header=1), wide, title)
    if wide or not (given.rating or given.time or (given.user and given.item)):
        rows_are = wide or ("items" if given.item else "users" if given.user else None)
        layout = detect_wide_layout(table, rows_are, given.user or given.item, force=bool(wide))
        if layout and title:
            raise SteepestError("A matrix has no column of titles. Give them with `items`.")
        if layout:
            return _read_wide(source, table, layout, feedback, options)
    return _read_long(source, table, given, feedback, options, title)


def _index_as_column(source: Any) -> TableLike:
    """A pandas pivot keeps the ids of its rows in its index."""
    if not hasattr(source, "iloc") or any(name in source.columns for name in source.index.names):
        return source
    if all(source.index.names):
        return source.reset_index()
    return source if source.index.dtype.kind == "i" else source.rename_axis("id").reset_index()


def _read_long(
    source: TableLike,
    table: Table,
    given: InteractionColumns,
    feedback: str | None,
    options: ReadOptions,
    title: str | None,
) -> InteractionTable:
    source_name = "the table" if hasattr(source, "columns") else str(source)
    ignores_time = given.time == "none" and "none" not in table.schema
    columns = _resolve_columns(
        table, replace(given, time=None) if ignores_time else given, source_name
    )
    if any(table.cells[str(name)].dtype == pl.Float64 for name in (columns.user, columns.item)):
        table = load_table(source, options=options, use=())  # The id 1.10 is not 1.1.
    if title and title not in table.schema:
        raise SteepestError(
            f"`title` names a column of `items` or of the table, which has no {title!r}; it has "
            f"{quote_values(table.schema.names, 8)}."
        )
    frame, has_ids, id_notes = _read_pairs(table, columns)
    others = table.frame.drop(filter(None, vars(columns).values())).filter(has_ids)
    log = frame
    if columns.time and table.frame[columns.time].dtype not in (pl.String, pl.Boolean):
        log = frame.with_columns(timestamp=table.frame[columns.time].filter(has_ids))
    numbers = [
        column
        for column in ([] if columns.rating else others)
        if table.schema[column.name].kind in ("number", "boolean") and could_be_rating(log, column)
    ]
    if not columns.rating and feedback in (None, "implicit"):
        columns = replace(columns, rating=find_quantity(log, others, numbers))
    if not columns.rating and feedback != "implicit" and (feedback or numbers):
        raise SteepestError(
            f"Cannot tell which column of {source_name} holds the rating; it has "
            f"{quote_values(table.schema.names, 8)}. Name it with `rating`, or give "
            '`feedback="implicit"` if each row is a click or purchase.'
        )
    columns = replace(columns, time=None) if ignores_time else columns
    typed = [name for name in (columns.rating, columns.time) if name]
    notes = [note for note in table.notes if not note.columns or {*note.columns} & {*typed}]
    if any(note.code == "unsettled-column" for note in notes):
        load_table(source, options=options, use=typed)  # Raises the reader's own error.
    notes += id_notes
    names = [table.schema[title].name] if title else others.select(pl.col(pl.String)).columns
    texts = pl.DataFrame([table.cells[name].filter(has_ids) for name in names])
    titles = find_titles(frame["item"], texts, given=bool(title))
    if columns.time:
        times = table.frame[columns.time]
        if times.dtype in (pl.String, pl.Boolean) and times.count():
            raise SteepestError(
                f"Column {columns.time!r} must hold dates or numbers. Correct it, name another "
                'with `time`, or give `time="none"`.'
            )
        frame = frame.with_columns(timestamp=times.filter(has_ids))
    if columns.rating:
        frame, feedback, more = _add_ratings(
            frame, log, has_ids, table, columns.rating, feedback, options
        )
        notes += more
    return InteractionTable(
        frame=frame,
        feedback=feedback or "implicit",
        columns=columns,
        rows_read=table.frame.height,
        notes=[note for note in notes if note.code not in ("id-column", "constant-column")],
        titles=titles,
    )


def _read_pairs(
    table: Table, columns: InteractionColumns
) -> tuple[pl.DataFrame, np.ndarray, list[Note]]:
    """The user and the item of the rows that have both, a mask of those rows, and notes."""
    names = {"user": str(columns.user), "item": str(columns.item)}
    users, items = (id_column(table, name) for name in names.values())
    has_ids, notes = np.ones(len(users), bool), []
    for (entity, name), column in zip(names.items(), (users, items), strict=True):
        is_missing = is_missing_id(column)
        notes += _left_out(f"missing-{entity}", name, int((has_ids & is_missing).sum()))
        has_ids &= ~is_missing
        if not has_ids.any():
            where = "" if is_missing.all() else " in every row with a user"
            raise SteepestError(f"Column {name!r} is empty{where}. Name another with `{entity}`.")
    # Incomplete rows are filled from a complete one, so that errors give the file's row numbers.
    rows = np.where(has_ids, np.arange(len(users)), has_ids.argmax())
    series = []
    for entity, column in (("user", users), ("item", items)):
        ids, codes = IdMap.factorize(column.gather(rows), entity)
        series.append(id_series(entity, ids.values).gather(codes[has_ids]))
    return pl.DataFrame(series), has_ids, notes


def _add_ratings(
    frame: pl.DataFrame,
    log: pl.DataFrame,
    has_ids: np.ndarray,
    table: Table,
    name: str,
    feedback: str | None,
    options: ReadOptions,
) -> tuple[pl.DataFrame, str, list[Note]]:
    """``frame`` with its ratings, or its amounts less returns; their type of feedback; notes.

    ``log`` is ``frame`` with its times, even where the fit is to ignore them.
    """
    values = _parse_ratings(table, name, options, lambda row: (name, row))
    values = values.scatter(np.flatnonzero(~has_ids), None)
    if not values.count():
        raise SteepestError(f"Column {name!r} is empty. Name another with `rating`.")
    notes = _left_out("missing-rating", name, frame.height - values.count())
    frame = frame.with_columns(rating=values.filter(has_ids)).drop_nulls("rating")
    column, with_returns = table.schema[name], has_returns(frame, name, feedback)
    if with_returns:  # Negative amounts are then valid, and -1 does not mean "missing".
        column = replace(column, pile_ups=tuple(value for value in column.pile_ups if value > 0))
        feedback, values = "implicit", values.abs()
    refuse_suspect_values(column)
    if not feedback:
        feedback = _infer_feedback(values.drop_nulls())
        # A rating for each visit looks like a quantity for each order; only the name differs.
        is_unsettled = feedback == "ratings" and not find_column("rating", [name])
        if is_unsettled and is_positive(values) and buys_again(log):
            feedback = "implicit"
            message = (
                f"Read {name!r} as quantities, since users choose items again. If it holds "
                "ratings, give --feedback ratings."
            )
            notes.append(Note("quantities", (name,), message))
    check_ratings(values.fill_null(0), feedback)  # With all of the rows, to name the right one.
    if with_returns:
        frame, more = cancel_returns(frame, name)
        notes += more
    return frame, feedback, notes


def _left_out(code: str, column: str, n_rows: int) -> list[Note]:
    message = f"Left out {count(n_rows, 'row')} with no {column!r}."
    return [Note(code, (column,), message)] if n_rows else []


def _resolve_columns(
    table: Table, given: InteractionColumns, source_name: str
) -> InteractionColumns:
    """Fill in the columns that are not ``given``: by position, by name, or by elimination."""
    names = table.schema.names
    by_role = {role: name and table.schema[name].name for role, name in vars(given).items()}
    if len(named := [name for name in by_role.values() if name]) > len(set(named)):
        raise SteepestError("`user`, `item`, `rating` and `time` must name different columns.")

    def unassigned() -> list[str]:
        return [name for name in names if name not in by_role.values()]

    is_headerless = all(map(is_unnamed, names)) and 2 <= len(names) <= 4
    ticks = {column.name: tick for column in table.frame if (tick := unix_tick(column))}
    dates = [column.name for column in table.frame if column.dtype in (pl.Date, pl.Datetime)]
    if by_role["rating"] in ticks:
        raise SteepestError(
            f"Column {given.rating!r} holds Unix times, not ratings. Name it with `time`."
        )
    for role in by_role:
        free = [name for name in unassigned() if role != "rating" or name not in [*ticks, *dates]]
        by_position = next(iter(free), None) if is_headerless else None
        by_role[role] = by_role[role] or by_position or find_column(role, free)
    for role, other in (("item", "user"), ("user", "item")):
        id_names = [name for name in unassigned() if name_words(name)[1:][-1:] == ["id"]]
        if not by_role[role] and by_role[other] and len(id_names) == 1:
            by_role[role] = id_names[0]
    if absent := [role for role in ("user", "item") if not by_role[role]]:
        raise SteepestError(
            f"Cannot tell which column of {source_name} holds the {' and the '.join(absent)}; it "
            f"has {quote_values(names, 8)}. With a row for each rating or click, name the column "
            f"with {' and '.join(f'`{role}`' for role in absent)}. With a row for each user and a "
            'column for each item, give `wide="users"`.'
        )
    times = [name for name in unassigned() if name in dates] or [
        name
        for name in unassigned()  # A run of serial numbers spans less than a day.
        if name in ticks
        and np.ptp(table.frame[name].drop_nulls().to_numpy()) * ticks[name] > 86_400
    ]
    by_role["time"] = by_role["time"] or (times[0] if len(times) == 1 else None)
    return InteractionColumns(**by_role)


def _read_wide(
    source: TableLike, table: Table, layout: WideLayout, feedback: str | None, options: ReadOptions
) -> InteractionTable:
    """All cells are typed as one column, so that decimal marks and markers agree across items."""
    cells = layout.unpivot(read_source(source, ReadRequest(options)).cells)
    cell_options = ReadOptions(
        decimal=options.decimal or ("," if table.decimal == "," else None),
        missing=options.missing_in("rating"),
        keep=options.kept_in("rating"),
    )
    typed = load_table(cells.select("rating"), options=cell_options)

    def locate(index: int) -> tuple[str, int]:
        return layout.rating_columns[cells["column"][index]], cells["row"][index]

    values = _parse_ratings(typed, "rating", cell_options, locate)
    notes = [note for note in table.notes if not note.columns] + [layout.note]
    notes += [note for note in typed.notes if note.code == "missing-marker"]
    has_blanks = values.count() < len(layout.rating_rows) * len(layout.rating_columns)
    marker = detect_missing_marker(
        values.drop_nulls().to_numpy(), allow_low=not has_blanks and feedback != "binary"
    )
    if marker is not None and f"{marker:g}" not in cell_options.kept_in("rating"):
        values = values.replace(marker, None)
        message = f"Read {marker:g} as not rated. If it is a rating, give --keep {marker:g}."
        notes.append(Note("missing-marker", (), message))
    rating = typed.schema["rating"]
    refuse_suspect_values(replace(rating, pile_ups=tuple({*rating.pile_ups} - {marker})))
    if not values.count():
        raise SteepestError("The matrix holds no rating. Check `missing`, and the file.")
    return InteractionTable(
        frame=layout.with_ids(cells.with_columns(values).drop_nulls("rating")),
        feedback=feedback or _infer_feedback(values.drop_nulls()),
        columns=InteractionColumns(**{layout.row_entity: layout.id_name}),
        rows_read=table.frame.height,
        notes=notes,
    )


def _parse_ratings(
    table: Table, name: str, options: ReadOptions, locate: Callable[[int], tuple[str, int]]
) -> pl.Series:
    """One column as floats, null only where a cell is blank or marked as missing.

    ``locate`` maps a row of ``table`` to the input's column and row, for error messages.
    """
    typed, cells = table.frame[name], table.cells[name]
    if typed.dtype == pl.String:
        booleans = {
            word: LOOSE_BOOLEANS.get(word.casefold()) for word in typed.drop_nulls().unique()
        }
        if booleans and None not in booleans.values():
            return typed.replace_strict(booleans, return_dtype=pl.Float64)
        as_number = ReadOptions(decimal=options.decimal, types={name: "number"})
        typed = load_table(cells.to_frame(), options=as_number).frame[name]
    if typed.dtype.is_temporal():
        raise SteepestError(
            f"Column {name!r} holds dates, not ratings. Name another with `rating`."
        )
    if cells.dtype == pl.String and typed.null_count():
        missing_words = {*table.schema[name].missing_words, *options.missing_in(name)}
        for cell in cells.filter(typed.is_null()).drop_nulls().unique(maintain_order=True):
            is_marker = table.marked.get(name) and re.fullmatch(r"[-+\d.,\s]+", cell)
            if not (
                looks_missing(clean_cell(cell)) or clean_cell(cell) in missing_words or is_marker
            ):
                column, row = locate(cells.index_of(cell) or 0)
                raise SteepestError(
                    f"Column {column!r} holds {quote_values([cell])} in row {row + 1:,}. "
                    "Ratings must be numbers: correct it, or skip such rows with `missing`."
                )
    return typed.cast(pl.Float64)


def _infer_feedback(values: pl.Series) -> str:
    if is_amount(values.name) or values.min() == values.max() == 1:
        return "implicit"
    return "binary" if values.is_in([0.0, 1.0]).all() else "ratings"
