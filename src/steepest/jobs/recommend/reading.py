"""Files of events and of items as users have them, with whatever their columns are called."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from steepest.core.errors import SteepestError
from steepest.jobs.recommend.names import AMOUNTS, id_column, is_unnamed, recognise
from steepest.jobs.recommend.wide import Matrix, filler_of, find_matrix, hides_its_header
from steepest.recommend.features import FeatureTable
from steepest.recommend.ids import Ids, id_series
from steepest.recommend.log import checked_values
from steepest.recommend.sides import Catalogue
from steepest.report import count
from steepest.tables import Note, ReadOptions, Table, load_table
from steepest.tables.formats.sources import read_source
from steepest.tables.typing.words import LOOSE_TRUTH, looks_missing, name_words, quoted, tidy


@dataclass(frozen=True)
class Columns:
    """The names in a file of the columns that matter; ``None`` is to be recognised, or absent."""

    user: str | None = None
    item: str | None = None
    rating: str | None = None
    time: str | None = None


@dataclass
class EventFile:
    frame: pl.DataFrame  # user, item, and perhaps rating and timestamp
    feedback: str
    columns: Columns
    rows_read: int
    notes: list[Note] = field(default_factory=list)


def _columns(table: Table, given: Columns, feedback: str | None, source: Any) -> Columns:
    names = table.schema.names
    found = {role: name and table.schema[name].name for role, name in vars(given).items()}
    if len(chosen := [name for name in found.values() if name]) > len(set(chosen)):
        raise SteepestError("--user, --item, --rating and --time must name different columns.")

    def spare() -> list[str]:
        return [name for name in names if name not in found.values()]

    is_bare = all(map(is_unnamed, names)) and 2 <= len(names) <= 4
    for role in found:
        found[role] = found[role] or next(iter(spare()), None) if is_bare else found[role]
        found[role] = found[role] or recognise(role, spare())
    dates = [name for name in spare() if table.frame[name].dtype in (pl.Date, pl.Datetime)]
    found["time"] = found["time"] or (dates[0] if len(dates) == 1 else None)
    for role, other in (("item", "user"), ("user", "item")):
        like_ids = [name for name in spare() if name_words(name)[1:][-1:] == ["id"]]
        if not found[role] and found[other] and len(like_ids) == 1:
            found[role] = like_ids[0]
    if absent := [role for role in ("user", "item") if not found[role]]:
        raise SteepestError(
            f"Cannot tell which column of {source} holds the {' and the '.join(absent)}; it has "
            f"{quoted(names, 8)}. With a row for each rating or click, name the column with "
            f"{' and '.join(f'--{role}' for role in absent)}. With a row for each user and a "
            "column for each item, give --wide users."
        )
    numbers = [name for name in spare() if table.schema[name].kind in ("number", "boolean")]
    if not found["rating"] and feedback != "implicit" and (feedback or numbers):
        raise SteepestError(
            f"Cannot tell which column of {source} holds the rating; it has {quoted(names, 8)}. "
            "Name it with --rating, or give --feedback implicit if each row is a click or purchase."
        )
    return Columns(**found)


def _values(
    table: Table, name: str, options: ReadOptions, place: Callable[[int], tuple[str, int]]
) -> pl.Series:
    """Numbers; null only where a cell is blank or marked as missing.

    ``place`` gives the column and the row, in the file, of the cell at a position.
    """
    typed, cells = table.frame[name], table.cells[name]
    if typed.dtype == pl.String:
        truth = {word: LOOSE_TRUTH.get(word.casefold()) for word in typed.drop_nulls().unique()}
        if truth and None not in truth.values():
            return typed.replace_strict(truth, return_dtype=pl.Float64)
        as_number = ReadOptions(decimal=options.decimal, types={name: "number"})
        typed = load_table(cells.to_frame(), options=as_number).frame[name]
    if typed.dtype.is_temporal():
        raise SteepestError(
            f"Column {name!r} holds dates, not ratings. Name another with --rating."
        )
    if cells.dtype == pl.String and typed.null_count():
        known = {*table.schema[name].missing_words, *options.missing_in(name)}
        for cell in cells.filter(typed.is_null()).drop_nulls().unique(maintain_order=True):
            is_marker = table.marked.get(name) and re.fullmatch(r"[-+\d.,\s]+", cell)
            if not (looks_missing(tidy(cell)) or tidy(cell) in known or is_marker):
                column, row = place(cells.index_of(cell) or 0)
                raise SteepestError(
                    f"Column {column!r} holds {quoted([cell])} in row {row + 1:,}. "
                    "Ratings must be numbers: correct it, or skip such rows with --missing."
                )
    return typed.cast(pl.Float64)


def _feedback_of(values: pl.Series) -> str:
    if (
        "".join(name_words(values.name)[-1:]) in AMOUNTS.split()
        or values.min() == values.max() == 1
    ):
        return "implicit"
    return "binary" if values.is_in([0.0, 1.0]).all() else "ratings"


def read_events(
    source: Any,
    given: Columns,
    feedback: str | None = None,
    options: ReadOptions | None = None,
    wide: str | None = None,
) -> EventFile:
    """Rows without a rating are left out and counted. ``time="none"`` ignores the times.

    ``wide`` says that the table is a matrix with a row for each of the "users" or the "items".
    """
    options, source = options or ReadOptions(), _with_index(source)
    table = load_table(source, options=options, use=(), echo=False)
    if options.header is None and not hasattr(source, "columns") and hides_its_header(table):
        return read_events(source, given, feedback, replace(options, header=1), wide)
    if wide or not (given.rating or given.time or (given.user and given.item)):
        side = wide or ("items" if given.item else "users" if given.user else None)
        if matrix := find_matrix(table, side, given.user or given.item, is_certain=bool(wide)):
            return _read_matrix(source, table, matrix, feedback, options)
    is_timeless = given.time == "none" and "none" not in table.schema
    where = "the table" if hasattr(source, "columns") else source
    columns = _columns(table, replace(given, time=None) if is_timeless else given, feedback, where)
    columns = replace(columns, time=None) if is_timeless else columns
    measured = [name for name in (columns.rating, columns.time) if name]
    notes = [note for note in table.notes if not note.columns or {*note.columns} & {*measured}]
    for note in notes:
        if note.code == "unsettled-column":
            load_table(source, options=options, use=measured)  # It raises the reader's own message.
    parts = {}
    for role, name in (("user", columns.user), ("item", columns.item)):
        ids, codes = Ids.of(id_column(table, str(name)), role)
        parts[role] = id_series(role, ids.values).gather(codes)
    if columns.time:
        parts["timestamp"] = table.frame[columns.time]
        if parts["timestamp"].dtype in (pl.String, pl.Boolean) and parts["timestamp"].count():
            raise SteepestError(
                f"Column {columns.time!r} must hold dates or numbers. Correct it, name another "
                "with --time, or give --time none."
            )
    frame = pl.DataFrame(parts)
    if columns.rating:
        values = _values(table, columns.rating, options, lambda row: (str(columns.rating), row))
        if not values.count():
            raise SteepestError(f"Column {columns.rating!r} is empty. Name another with --rating.")
        feedback = feedback or _feedback_of(values.drop_nulls())
        checked_values(values.fill_null(0), feedback)
        frame = frame.with_columns(rating=values).drop_nulls("rating")
        if values.null_count():
            message = f"Left out {count(values.null_count(), 'row')} with no {columns.rating!r}."
            notes.append(Note("missing-rating", (columns.rating,), message))
    notes = [note for note in notes if note.code not in ("id-column", "constant-column")]
    return EventFile(frame, feedback or "implicit", columns, table.frame.height, notes)


def _with_index(source: Any) -> Any:
    """A pandas pivot keeps the ids of its rows in its index."""
    if not hasattr(source, "iloc") or any(name in source.columns for name in source.index.names):
        return source
    if all(source.index.names):
        return source.reset_index()
    return source if source.index.dtype.kind == "i" else source.rename_axis("id").reset_index()


def _read_matrix(
    source: Any, table: Table, matrix: Matrix, feedback: str | None, options: ReadOptions
) -> EventFile:
    """All cells are typed as one column, so that every item has the same marks and markers."""
    cells = matrix.stacked(read_source(source, options, None, (), True).cells)
    pooled = ReadOptions(
        decimal=options.decimal or ("," if table.decimal == "," else None),
        missing=options.missing_in("rating"),
        keep=options.kept_in("rating"),
    )
    typed = load_table(cells.select("rating"), options=pooled)
    values = _values(
        typed, "rating", pooled, lambda at: (matrix.columns[cells["column"][at]], cells["row"][at])
    )
    notes = [note for note in table.notes if not note.columns] + matrix.notes
    notes += [note for note in typed.notes if note.code == "missing-marker"]
    has_gaps = values.count() < len(matrix.rows) * len(matrix.columns)
    filler = filler_of(values.drop_nulls().to_numpy(), has_gaps or feedback == "binary")
    if filler is not None and f"{filler:g}" not in pooled.kept_in("rating"):
        values = values.replace(filler, None)
        message = f"Read {filler:g} as not rated. If it is a rating, give --keep {filler:g}."
        notes.append(Note("missing-marker", (), message))
    if not values.count():
        raise SteepestError("The matrix holds no rating. Check --missing, and the file.")
    feedback = feedback or _feedback_of(values.drop_nulls())
    frame = matrix.events(cells.with_columns(values).drop_nulls("rating"))
    columns = Columns(**{matrix.noun: matrix.label})
    return EventFile(frame, feedback, columns, table.frame.height, notes)


def read_described(
    sources: Sequence[Any], noun: str, key: str | None, options: ReadOptions | None = None
) -> pl.DataFrame | None:
    """Tables of items or users, joined on their ids, which end up as text in the column ``noun``.

    The ids are in the column ``key``, or else in one with a usual name, or else in the first.
    """
    given = options or ReadOptions()  # The other options speak of the events' own file.
    options = ReadOptions(given.encoding, decimal=given.decimal, date_order=given.date_order)
    joined = None
    for source in sources:
        table = load_table(source, options=options, use=())
        names = table.schema.names
        own = key if key and key in names else recognise(noun, [n for n in names if n != "title"])
        own = own or names[0]
        try:
            ids, codes = Ids.of(id_column(table, own), noun)
        except SteepestError as error:
            raise SteepestError(f"In {source}: {error}") from None
        texts = id_series(noun, ids.values).cast(pl.String).gather(codes)
        rest = [
            one.alias(f"{noun} (2)") if one.name == noun else one for one in table.frame.drop(own)
        ]
        frame = pl.DataFrame([texts, *rest])
        if joined is not None:
            suffix = f" ({joined.width})"
            frame = joined.join(
                frame,
                on=noun,
                how="full",
                coalesce=True,
                suffix=suffix,
                maintain_order="left_right",
            )
        joined = frame
    return joined


def catalogue_of(items: pl.DataFrame, ids: Ids, title: str | None) -> Catalogue:
    """Titles and categories from a table of items, for a model's ``ids``."""
    table = FeatureTable.read(items, "item", ids)
    texts = [one.name for one in table.cells if one.dtype == pl.String]
    if title and title not in table.cells.columns:
        raise SteepestError(
            f"The items have no column {title!r}; they have {quoted(table.cells.columns, 8)}."
        )
    category = recognise("category", texts) or next(iter(table.list_columns()), None)
    title = title or recognise("title", texts)
    titles = None
    if title:
        firsts = [*table.single_rows(())[title].cast(pl.String).to_list(), None]
        titles = [firsts[row] for row in table.ids.find(ids).tolist()]
    return Catalogue(titles, table.memberships(category, ids) if category else None)
