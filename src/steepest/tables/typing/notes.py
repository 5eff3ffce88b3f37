"""The notes that explain the reader's decisions about columns, each with its override."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from steepest.tables.schema import Note, Schema
from steepest.tables.strings import clean_cell, looks_missing, quote_values
from steepest.tables.typing.conversion import ConvertedColumn
from steepest.tables.typing.dates import years_of
from steepest.tables.typing.markers import is_conventional
from steepest.tables.typing.numbers import parse_number
from steepest.tables.typing.units import DURATION, PER_CENT, SCALED

_DATE_ORDER_TEXT = {"dmy": "the day first", "mdy": "the month first", "ymd": "the year first"}
_UNIT_TEXT = {
    SCALED: "1.2k is 1200",
    "%": "12% is 0.12",
    PER_CENT: "12% is 12",
    DURATION: "they are in seconds",
}
Decisions = Iterator[tuple[str, str]]  # The code and the sentence of each.


def notes_on_columns(columns: Iterable[ConvertedColumn], are_new: bool) -> list[Note]:
    """One note for all the columns that share a decision."""
    names_by_decision, notes = defaultdict(list), []
    for converted in columns:
        column = converted.column
        decisions = _on_new_rows(converted) if are_new else _on_typing(converted)
        for decision in (*decisions, *_on_strays(converted)):
            names_by_decision[decision].append(column.name)
        if converted.unreadable:
            remedy = "read as missing (--type COLUMN=category keeps the text)"
            message = f"{describe_unreadable(converted)}: {remedy}."
            notes.append(Note("unreadable-cells", (column.name,), message))
        if are_new and (unseen := unseen_cells(converted)):
            message = (
                f"{column.name!r}: {sum(unseen.values()):,} of {len(converted.values):,} rows hold "
                f"a category that training never saw ({quote_values(map(clean_cell, unseen), 3)})."
            )
            notes.append(Note("unseen-category", (column.name,), message))
    return [
        Note(code, tuple(names), f"{quote_values(names)}: {sentence}")
        for (code, sentence), names in names_by_decision.items()
    ] + notes


def _on_typing(converted: ConvertedColumn) -> Decisions:
    column, cells, votes = converted.column, converted.cells, converted.votes
    if converted.problem:
        yield "unsettled-column", f"left as text. {converted.problem.note}"
        return
    if column.kind == "id":
        remedy = "--type COLUMN=number or =category uses it"
        yield "id-column", f"a row id, which is no feature ({remedy})."
    if column.kind == "constant":
        yield "constant-column", "the same in every row, so no feature."
    if column.decimal == "," and (votes.n_voters or votes.ambiguous):
        yield "decimal-comma", "read with a decimal comma (--decimal)."
    elif "," in votes.ambiguous and column.decimal:
        yield "thousands-comma", "commas separate thousands (--decimal)."
    if column.unit and not cells.native_kind:
        meaning = _UNIT_TEXT.get(column.unit, f"they are in {column.unit!r}")
        yield "unit", f"read as numbers; {meaning} (--type COLUMN=category keeps the text)."
    if column.holds_numbers and not cells.native_kind and cells.numbers.rows_with("limit"):
        yield "limits", "<x is read as half of x, and >x as x (--type COLUMN=category keeps them)."
    if column.pile_ups and column.is_feature:
        values = [f"{value:.15g}" for value in column.pile_ups]
        remedy = f"--missing=COLUMN={values[0]} makes it missing"
        code = "suspect-value" if any(map(is_conventional, column.pile_ups)) else "pile-up"
        yield code, f"{' and '.join(values)} lies apart, but stays a number ({remedy})."
    if column.date_order and votes.ambiguous:
        yield "date-order", f"dates with {_DATE_ORDER_TEXT[column.date_order]} (--date-order)."
    if column.kind == "date" and not cells.native_kind and (years_of(cells.dates.days) < 100).any():
        yield "century", f"two-digit years are {column.first_year} to {column.first_year + 99}."
    if column.kind == "date" and cells.native_kind != "date" and not votes.n_values:
        yield "date-numbers", "numbers read as dates (--type COLUMN=number keeps them)."
    for word in converted.gaps:
        yield "missing-word", f"{word!r} is missing."
    if column.holds == "label":
        yield from _on_labels(converted)


def _on_labels(converted: ConvertedColumn) -> Decisions:
    column, cells = converted.column, converted.cells
    words = {clean_cell(cell): label for cell, label in converted.respelled.items()}
    if merged := [word for word, label in words.items() if label not in (None, word)]:
        remedy = "--type COLUMN=category keeps all spellings apart"
        shown = quote_values(merged, 3)
        yield "respelled-category", f"read {shown} in the usual spelling ({remedy})."
    for word in (word for word, label in words.items() if word and label is None):
        yield "missing-word", f"{word!r} is missing (--keep {word!r} makes it a category)."
    for word in filter(looks_missing, column.levels if column.kind == "category" else ()):
        if word != "none":
            remedy = f"--missing {word!r} makes it missing"
            yield "kept-word", f"{word!r} is a category of its own ({remedy})."
    n_numbers = sum(bool(parse_number(clean_cell(cell))) for cell in cells.sample)
    if column.is_feature and not cells.native_kind and 2 * n_numbers > len(cells.sample):
        if others := quote_values(cells.left_out(cells.numbers.values)[1], 3):
            remedy = "--type COLUMN=number reads such cells as missing"
            yield "mixed-column", f"not read as numbers, because of {others} ({remedy})."
        else:
            yield (
                "codes",
                "kept as written: codes or mixed units (--type COLUMN=number parses it).",
            )


def _on_strays(converted: ConvertedColumn) -> Decisions:
    column, votes = converted.column, converted.votes
    convention = column.decimal if column.holds_numbers else column.date_order
    if convention and (n_strays := votes.n_voters - votes.only[convention]) and votes.ambiguous:
        what = "decimal mark (--decimal)" if column.holds_numbers else "date order (--date-order)"
        yield "stray-cells", f"{n_strays:,} of its cells, unlike the rest, have another {what}."


def _on_new_rows(converted: ConvertedColumn) -> Decisions:
    column, cells = converted.column, converted.cells
    respelled = [
        f"{quote_values([clean_cell(cell)])} as {quote_values([label])}"
        for cell, label in converted.respelled.items()
        if label and label != clean_cell(cell)
    ]
    if respelled and column.is_feature:
        yield "respelled-category", f"read {', '.join(respelled[:3])}, as in training."
    levels = column.null_levels
    if levels and converted.values.has_nulls() and {*levels}.isdisjoint(cells.distinct):
        cause = "pandas makes a gap of it, unless you give read_csv keep_default_na=False"
        yield "lost-level", f"gaps are missing here, but training had {levels[0]!r} too: {cause}."
    if column.kind == "date" and column.holds != "date" and cells.native_kind != "number":
        offsets = cells.dates.offsets
        n_zoned = 0 if offsets is None else int((~np.isnat(offsets)).sum())
        if n_zoned and column.holds != "utc":
            yield "time-zone", "training had local times, so offsets from UTC are ignored."
        elif n_zoned < converted.values.count() and column.holds == "utc":
            yield "time-zone", "training had time zones, so a time without one is taken for UTC."


def unseen_cells(converted: ConvertedColumn) -> dict[str, int]:
    """The cells whose category training never saw, and the number of rows with each."""
    column, cells = converted.column, converted.cells
    return {
        cell: cells.value_counts[cell]
        for cell in (cells.distinct if column.levels and column.is_feature else ())
        if (label := converted.respelled.get(cell, cell)) is not None and label not in column.known
    }


def describe_unreadable(converted: ConvertedColumn) -> str:
    column, n_rows = converted.column, converted.unreadable.total()
    examples = quote_values((cell for cell, _ in converted.unreadable.most_common(3)), 3)
    counted = "1 cell" if n_rows == 1 else f"{n_rows:,} cells"
    kind = "number" if column.holds_numbers else "date" if column.has_convention else column.holds
    kind += f" in {column.unit}" if column.unit else ""
    return f"Column {column.name!r} has {counted} that cannot be read as a {kind} ({examples})"


def notes_on_markers(schema: Schema, marked: Mapping[str, int]) -> list[Note]:
    notes, by_markers = [], defaultdict(list)
    for name in marked:
        by_markers[schema[name].markers].append(name)
    for markers, names in by_markers.items():
        formatted = [f"{marker:.15g}" for marker in markers]
        message = (
            f"{quote_values(names)}: {' and '.join(formatted)} read as missing, in "
            f"{sum(marked[name] for name in names):,} cells (--keep={formatted[0]} keeps it)."
        )
        notes.append(Note("missing-marker", tuple(names), message))
    return notes
