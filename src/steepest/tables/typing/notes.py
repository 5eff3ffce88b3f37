"""The reader's decisions about columns, in words, each with its override."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from steepest.tables.schema import Column, Note, Schema
from steepest.tables.typing.cells import Cells
from steepest.tables.typing.conversion import Converted
from steepest.tables.typing.inference import Inferred
from steepest.tables.typing.numbers import PER_CENT, SCALED
from steepest.tables.typing.spelling import describe_strays
from steepest.tables.typing.words import quoted, tidy

_ORDERS = {"dmy": "the day first", "mdy": "the month first", "ymd": "the year first"}
_UNITS = {"%": "12% is 0.12", PER_CENT: "12% is 12", SCALED: "1.2k is 1200"}
Read = list[tuple[Column, Converted]]


def _grouped(decisions: Iterable[tuple[str, str, str]]) -> list[Note]:
    """One note for all the columns that share a code and a sentence."""
    columns = defaultdict(list)
    for name, code, sentence in decisions:
        columns[code, sentence].append(name)
    return [
        Note(code, tuple(names), f"{quoted(names)}: {sentence}")
        for (code, sentence), names in columns.items()
    ]


def notes_on_typing(columns: list[Inferred]) -> list[Note]:
    return _grouped(
        (found.column.name, *decision) for found in columns for decision in _decisions(found)
    )


def _decisions(found: Inferred) -> Iterable[tuple[str, str]]:
    column, cells = found.column, found.survey
    if found.problem:
        yield "unsettled-column", f"left as text. {found.problem}"
        return
    if column.kind == "id":
        yield (
            "id-column",
            "a row id, which is no feature (--type COLUMN=number or =category uses it).",
        )
    if found.merged:
        yield (
            "respelled-category",
            (
                f"read {quoted(found.merged, 3)} in the usual spelling "
                "(--type COLUMN=category keeps all spellings apart)."
            ),
        )
    if column.kind == "constant":
        yield "constant-column", "the same in every row, so no feature."
    if column.decimal == "," and (cells.decimal_marks or cells.doubtful_numbers):
        yield "decimal-comma", "read with a decimal comma (--decimal)."
    elif "," in cells.doubtful_numbers and column.decimal:
        yield "thousands-comma", "commas separate thousands (--decimal)."
    if column.unit:
        meaning = _UNITS.get(column.unit, f"the {column.unit!r} beside them is dropped")
        yield "unit", f"read as numbers; {meaning} (--type COLUMN=category keeps the text)."
    if column.date_order and cells.doubtful_date:
        yield "date-order", f"dates with {_ORDERS[column.date_order]} (--date-order)."
    if column.kind == "date" and not cells.any_dates and cells.native != "date":
        yield "date-numbers", "numbers read as dates (--type COLUMN=number keeps them)."
    if column.holds == "label" and cells.codes and column.is_feature:
        yield "codes", "digits kept as written, like a code (--type COLUMN=number reads numbers)."
    elif column.holds == "label" and 2 * cells.numbers > cells.filled > 0 and cells.strays:
        yield (
            "mixed-column",
            (
                f"not read as numbers, because of {quoted(cells.strays, 3)} "
                "(--type COLUMN=number reads such cells as missing)."
            ),
        )
    for word in cells.missing_words:
        if column.holds != "label":
            yield "missing-word", f"{word!r} is missing."
        elif word in column.missing_words:
            yield "missing-word", f"{word!r} is missing (--keep {word!r} makes it a category)."
        elif column.kind == "category" and word != "none":
            yield (
                "kept-word",
                f"{word!r} is a category of its own (--missing {word!r} makes it missing).",
            )


def notes_on_unreadable(read: Read) -> list[Note]:
    notes = []
    for column, converted in read:
        if converted.unreadable:
            kind = "number" if column.holds in ("integer", "float") else column.kind
            message = describe_strays(column.name, converted.unreadable, kind)
            remedy = "read as missing (--type COLUMN=category keeps the text)"
            notes.append(Note("unreadable-cells", (column.name,), f"{message}: {remedy}."))
    return notes


def notes_on_markers(schema: Schema, marked: Mapping[str, int]) -> list[Note]:
    notes, by_markers = [], defaultdict(list)
    for name in marked:
        by_markers[schema[name].markers].append(name)
    for markers, names in by_markers.items():
        spelled = [f"{marker:.15g}" for marker in markers]
        message = (
            f"{quoted(names)}: {' and '.join(spelled)} read as missing, in "
            f"{sum(marked[name] for name in names):,} cells (--keep={spelled[0]} keeps it)."
        )
        notes.append(Note("missing-marker", tuple(names), message))
    return notes


def notes_on_new_rows(read: Read, cells: Mapping[str, Cells]) -> tuple[list[Note], dict[str, int]]:
    """Notes on respelled and unseen categories, and how many rows hold the latter."""
    notes, unseen = [], {}
    for column, converted in read:
        if not (column.levels and column.is_feature):
            continue
        name, changes = column.name, converted.respelled
        if respelled := {cell: new for cell, new in changes.items() if new and new != tidy(cell)}:
            pairs = ", ".join(
                f"{quoted([tidy(cell)])} as {quoted([new])}"
                for cell, new in list(respelled.items())[:3]
            )
            notes.append(
                Note("respelled-category", (name,), f"{name!r}: read {pairs}, as in training.")
            )
        labels = {cell: changes.get(cell, cell) for cell in cells[name].distinct}
        if new_cells := [
            cell for cell, new in labels.items() if new is not None and new not in column.known
        ]:
            unseen[name] = cells[name].rows_of(new_cells)
            message = (
                f"{name!r}: {unseen[name]:,} of {len(converted.values):,} rows hold a category "
                f"that training never saw ({quoted(map(tidy, new_cells), 3)})."
            )
            notes.append(Note("unseen-category", (name,), message))
    return notes, unseen
