"""``steepest inspect``: how a file is read, or what a model holds."""

from pathlib import Path
from typing import Annotated, Any

import typer

from steepest.cli.reading import with_reading
from steepest.cli.shared import Json, print_json


@with_reading
def command(
    file: Annotated[
        Path, typer.Argument(metavar="FILE|MODEL", help="A table, a saved model or its folder.")
    ],
    reading: Any,
    as_json: Json = False,
) -> None:
    """Show how a table is read and typed, or what a saved model holds.

    \b
    Example:
      steepest inspect examples/penguins.csv
      steepest inspect sales.csv --date-order dmy --type zip=category
    """
    from steepest.storage import describe, is_model_file

    if is_model_file(file) or any(file.glob("*.steepest")):
        facts, report = describe(file), _model_report
    else:
        from steepest.tables import load_table
        from steepest.tables.profile import profile

        facts, report = profile(load_table(file, options=reading, echo=False)), _table_report
    if as_json:
        print_json(facts)
    else:
        report(file.name, facts).print()


def _table_report(title: str, facts: dict[str, Any]) -> Any:
    from steepest.report import Item, Items, Report, ReportTable, count

    rows = [
        [column["name"], column["kind"], column["missing"], column["distinct"], _values(column)]
        for column in facts["columns"]
    ]
    summary: list[Any] = [
        f"{count(facts['rows'], 'row')} and {count(len(rows), 'column')}.",
        ReportTable(["Column", "Kind", "Missing", "Distinct", "Values"], rows),
    ]
    if facts["notes"]:
        summary.append(Items([Item(note["message"]) for note in facts["notes"]], "Decisions"))
    return Report(title, summary)


def _values(column: dict[str, Any]) -> str:
    from steepest.report.words import shortened

    if "commonest" in column:
        return shortened(", ".join(map(str, column["commonest"])), 45)
    ends = dict.fromkeys((column["min"], column["max"]))
    return " to ".join(f"{end:.7g}" if isinstance(end, float) else str(end) for end in ends)


def _model_report(title: str, facts: dict[str, Any]) -> Any:
    from steepest.report import Report, ReportTable

    rows, tables = [], []
    for name, fact in facts.items():
        label = name.replace("_", " ").capitalize()
        if isinstance(fact, list) and fact and all(isinstance(row, dict) for row in fact):
            heads = list(fact[0])
            cells = [[_in_words(row.get(head)) for head in heads] for row in fact]
            tables.append(ReportTable([head.capitalize() for head in heads], cells, label))
        elif fact not in (None, [], {}):
            rows.append([label, _in_words(fact)])
    return Report(title, [ReportTable(["Fact", "Value"], rows), *tables])


def _in_words(fact: Any) -> str:
    if isinstance(fact, dict):
        return ", ".join(f"{name}: {_in_words(value)}" for name, value in fact.items())
    if isinstance(fact, list | tuple):
        return ", ".join(map(_in_words, fact))
    return f"{fact:.5g}" if isinstance(fact, float) else "" if fact is None else str(fact)
