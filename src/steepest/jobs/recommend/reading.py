"""Files of events and of items as users have them, with whatever their columns are called."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from steepest.core.errors import SteepestError
from steepest.recommend.features import FeatureTable
from steepest.recommend.ids import Ids, id_series
from steepest.recommend.log import checked_values
from steepest.recommend.sides import Catalogue
from steepest.report import count
from steepest.tables import Note, ReadOptions, Table, load_table
from steepest.tables.words import LOOSE_TRUTH, looks_missing, name_words, quoted, tidy

_AMOUNTS = "count plays playcount quantity qty clicks views purchases listens weight 次数 数量"
_NAMES = {
    "user": "user uid customer member reviewer visitor client reader listener person student "
    "account player session 用户 客户 会员",
    "item": "item iid product movie film book isbn asin sku song track place restaurant business "
    "article video joke game anime artist course recipe stock title 商品 物品 电影 产品 图书",
    "rating": "rating ratings score stars overall rate liked like clicked click engaged label "
    f"评分 打分 {_AMOUNTS}",
    "time": "timestamp time datetime date ts 时间戳 时间 日期",
    "title": "title name 标题 名称 片名 书名",
    "category": "genres genre categories category cuisine rcuisine tags type 类型 类别 分类",
}
_ID_ENDING, _NAME_ENDING = (
    re.compile("(id|code|key|no|number|编号)$"),
    re.compile("(name|title|名称?)$"),
)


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
    notes: list[Note] = field(default_factory=list)


def recognise(role: str, names: Iterable[str]) -> str | None:
    """The column most usually called so: ``userId`` before ``user``, before ``user_name``."""
    usual, ranked = _NAMES[role].split(), []
    for name in names:
        words = name_words(name)
        whole = "".join(words)
        forms = [whole, *words[-1:]]
        if role == "time" and words[-1:] == ["time"]:  # watch_time is how long, not when.
            forms = [whole]
        if role in ("user", "item"):
            stem = _ID_ENDING.sub("", whole)
            forms = [stem if stem != whole else "", whole, _NAME_ENDING.sub("", whole)]
        ranked += [(at, usual.index(form), name) for at, form in enumerate(forms) if form in usual]
    return min(ranked, key=lambda one: one[:2])[2] if ranked else None


def _columns(table: Table, given: Columns, feedback: str | None, source: Any) -> Columns:
    names = table.schema.names
    found = {role: name and table.schema[name].name for role, name in vars(given).items()}
    if len(chosen := [name for name in found.values() if name]) > len(set(chosen)):
        raise SteepestError("--user, --item, --rating and --time must name different columns.")

    def spare() -> list[str]:
        return [name for name in names if name not in found.values()]

    is_unnamed = all(re.fullmatch(r"column_\d+", name) for name in names) and 2 <= len(names) <= 4
    for role in found:
        found[role] = found[role] or next(iter(spare()), None) if is_unnamed else found[role]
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
            f"{quoted(names, 8)}. Give a row for each rating or click, and name the "
            f"column with {' and '.join(f'--{role}' for role in absent)}."
        )
    numbers = [name for name in spare() if table.schema[name].kind in ("number", "boolean")]
    if not found["rating"] and feedback != "implicit" and (feedback or numbers):
        raise SteepestError(
            f"Cannot tell which column of {source} holds the rating; it has {quoted(names, 8)}. "
            "Name it with --rating, or give --feedback implicit if each row is a click or purchase."
        )
    return Columns(**found)


def id_column(table: Table, name: str) -> pl.Series:
    """Whole numbers as numbers, and anything else as written: ids have no markers or respelling."""
    typed = table.frame[name]
    if typed.dtype == pl.Int64 and not typed.null_count() and not table.schema[name].unit:
        return typed
    return table.cells[name]


def _values(table: Table, name: str, options: ReadOptions) -> pl.Series:
    """Numbers; null only where a cell is blank or marked as missing."""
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
                raise SteepestError(
                    f"Column {name!r} holds {quoted([cell])} in row {cells.index_of(cell) + 1:,}. "  # type: ignore[operator]
                    "Ratings must be numbers: correct it, or skip such rows with --missing."
                )
    return typed.cast(pl.Float64)


def _feedback_of(values: pl.Series) -> str:
    if (
        "".join(name_words(values.name)[-1:]) in _AMOUNTS.split()
        or values.min() == values.max() == 1
    ):
        return "implicit"
    return "binary" if values.is_in([0.0, 1.0]).all() else "ratings"


def read_events(
    source: Any,
    given: Columns,
    feedback: str | None = None,
    options: ReadOptions | None = None,
) -> EventFile:
    """Rows without a rating are left out and counted. ``time="none"`` ignores the times."""
    options = options or ReadOptions()
    table = load_table(source, options=options, use=(), echo=False)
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
        values = _values(table, columns.rating, options)
        if not values.count():
            raise SteepestError(f"Column {columns.rating!r} is empty. Name another with --rating.")
        feedback = feedback or _feedback_of(values.drop_nulls())
        checked_values(values.fill_null(0), feedback)
        frame = frame.with_columns(rating=values).drop_nulls("rating")
        if values.null_count():
            message = f"Left out {count(values.null_count(), 'row')} with no {columns.rating!r}."
            notes.append(Note("missing-rating", (columns.rating,), message))
    notes = [note for note in notes if note.code not in ("id-column", "constant-column")]
    return EventFile(frame, feedback or "implicit", columns, notes)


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
        own = key if key in names else recognise(noun, [n for n in names if n != "title"])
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
