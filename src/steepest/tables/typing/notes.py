"""The notes that explain the reader's decisions about columns, each with its override."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from steepest.tables.schema import Column, Note, Schema
from steepest.tables.strings import clean_cell, quote_values
from steepest.tables.typing.cells import Cells
from steepest.tables.typing.conversion import ConvertedColumn
from steepest.tables.typing.inference import InferredColumn
from steepest.tables.typing.numbers import PER_CENT, SCALED

_DATE_ORDER_TEXT = {"dmy": "the day first", "mdy": "the month first", "ymd": "the year first"}
_UNIT_TEXT = {"%": "12% is 0.12", PER_CENT: "12% is 12", SCALED: "1.2k is 1200"}
ConvertedColumns = list[tuple[Column, ConvertedColumn]]


def notes_on_typing(columns: list[InferredColumn]) -> list[Note]:
    """One note for all the columns that share a decision."""
    names_by_decision = defaultdict(list)
    for inferred in columns:
        for decision in _decisions(inferred):
            names_by_decision[decision].append(inferred.column.name)
    return [
        Note(code, tuple(names), f"{quote_values(names)}: {sentence}")
        for (code, sentence), names in names_by_decision.items()
    ]


def _decisions(inferred: InferredColumn) -> Iterable[tuple[str, str]]:
    """The code and the sentence of each decision about one column."""
    column, stats = inferred.column, inferred.stats
    if inferred.problem:
        yield "unsettled-column", f"left as text. {inferred.problem.note}"
        return
    if column.kind == "id":
        remedy = "--type COLUMN=number or =category uses it"
        yield "id-column", f"a row id, which is no feature ({remedy})."
    if inferred.merged:
        variants = quote_values(inferred.merged, 3)
        remedy = "--type COLUMN=category keeps all spellings apart"
        yield "respelled-category", f"read {variants} in the usual spelling ({remedy})."
    if column.kind == "constant":
        yield "constant-column", "the same in every row, so no feature."
    if column.decimal == "," and (stats.decimal_marks or stats.ambiguous_numbers):
        yield "decimal-comma", "read with a decimal comma (--decimal)."
    elif "," in stats.ambiguous_numbers and column.decimal:
        yield "thousands-comma", "commas separate thousands (--decimal)."
    if column.unit:
        meaning = _UNIT_TEXT.get(column.unit, f"the {column.unit!r} beside them is dropped")
        yield "unit", f"read as numbers; {meaning} (--type COLUMN=category keeps the text)."
    if column.date_order and stats.ambiguous_date:
        yield "date-order", f"dates with {_DATE_ORDER_TEXT[column.date_order]} (--date-order)."
    if column.kind == "date" and not stats.n_dates and stats.native_kind != "date":
        yield "date-numbers", "numbers read as dates (--type COLUMN=number keeps them)."
    if column.holds == "label" and stats.has_codes and column.is_feature:
        yield "codes", "digits kept as written, like a code (--type COLUMN=number reads numbers)."
    elif column.holds == "label" and 2 * stats.n_numbers > stats.n_filled > 0 and stats.unparsed:
        examples = quote_values(stats.unparsed, 3)
        remedy = "--type COLUMN=number reads such cells as missing"
        yield "mixed-column", f"not read as numbers, because of {examples} ({remedy})."
    for word in stats.missing_words:
        if column.holds != "label":
            yield "missing-word", f"{word!r} is missing."
        elif word in column.missing_words:
            yield "missing-word", f"{word!r} is missing (--keep {word!r} makes it a category)."
        elif column.kind == "category" and word != "none":
            remedy = f"--missing {word!r} makes it missing"
            yield "kept-word", f"{word!r} is a category of its own ({remedy})."


def describe_unreadable(name: str, cells: Mapping[str, int], kind: str) -> str:
    n_rows = sum(cells.values())
    examples = quote_values((cell for cell, _ in Counter(cells).most_common(3)), 3)
    counted = "1 cell" if n_rows == 1 else f"{n_rows:,} cells"
    return f"Column {name!r} has {counted} that cannot be read as a {kind} ({examples})"


def notes_on_unreadable(columns: ConvertedColumns) -> list[Note]:
    notes = []
    for column, converted in columns:
        if converted.unreadable:
            kind = "number" if column.holds in ("integer", "float") else column.kind
            message = describe_unreadable(column.name, converted.unreadable, kind)
            remedy = "read as missing (--type COLUMN=category keeps the text)"
            notes.append(Note("unreadable-cells", (column.name,), f"{message}: {remedy}."))
    return notes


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


def notes_on_new_rows(
    columns: ConvertedColumns, cells: Mapping[str, Cells]
) -> tuple[list[Note], dict[str, int]]:
    """Notes on respelled and unseen categories, and how many rows hold the latter."""
    notes, unseen = [], {}
    for column, converted in columns:
        if not (column.levels and column.is_feature):
            continue
        name, replacements = column.name, converted.respelled
        respelled = [
            f"{quote_values([clean_cell(cell)])} as {quote_values([label])}"
            for cell, label in replacements.items()
            if label and label != clean_cell(cell)
        ]
        if respelled:
            message = f"{name!r}: read {', '.join(respelled[:3])}, as in training."
            notes.append(Note("respelled-category", (name,), message))
        unseen_cells = [
            cell
            for cell in cells[name].distinct
            if (label := replacements.get(cell, cell)) is not None and label not in column.known
        ]
        if unseen_cells:
            unseen[name] = cells[name].count_rows(unseen_cells)
            message = (
                f"{name!r}: {unseen[name]:,} of {len(converted.values):,} rows hold a category "
                f"that training never saw ({quote_values(map(clean_cell, unseen_cells), 3)})."
            )
            notes.append(Note("unseen-category", (name,), message))
    return notes, unseen
