"""``steepest inspect``: how a file is read, or what a model holds."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from steepest.cli import options as shared
from steepest.cli.console import print_json
from steepest.cli.reading import with_reading

if TYPE_CHECKING:
    from steepest.report import Report
    from steepest.tables import ReadOptions


@with_reading
def command(
    file: Annotated[
        Path, typer.Argument(metavar="FILE|MODEL", help="A table, a saved model or its folder.")
    ],
    reading: "ReadOptions",
    as_json: shared.Json = False,
) -> None:
    """Show how a table is read and typed, or what a saved model holds.

    \b
    Example:
      steepest inspect examples/penguins.csv
      steepest inspect sales.csv --date-order dmy --type zip=category
    """
    from steepest.storage import describe, is_model_file

    if is_model_file(file) or any(file.glob("*.steepest")):
        facts, build_report = describe(file), _model_report
    else:
        from steepest.jobs.profile import profile
        from steepest.tables import load_table

        facts, build_report = profile(load_table(file, options=reading, echo=False)), _table_report
    if as_json:
        print_json(facts)
    else:
        build_report(file.name, facts).print()


def _table_report(title: str, facts: dict[str, Any]) -> "Report":
    from steepest.report import Block, Item, Items, Report, ReportTable, count

    keys = ("name", "kind", "missing", "distinct")
    rows = [[*(column[key] for key in keys), _value_summary(column)] for column in facts["columns"]]
    summary: list[Block] = [
        f"{count(facts['rows'], 'row')} and {count(len(rows), 'column')}.",
        ReportTable(["Column", "Kind", "Missing", "Distinct", "Values"], rows),
    ]
    if facts["notes"]:
        summary.append(Items([Item(note["message"]) for note in facts["notes"]], "Decisions"))
    return Report(title, summary)


def _value_summary(column: dict[str, Any]) -> str:
    from steepest.report.formatting import shortened

    if "commonest" in column:
        return shortened(", ".join(map(str, column["commonest"])), 45)
    extremes = dict.fromkeys((column["min"], column["max"]))
    return " to ".join(f"{x:.7g}" if isinstance(x, float) else str(x) for x in extremes)


def _model_report(title: str, facts: dict[str, Any]) -> "Report":
    from steepest.report import Report, ReportTable

    rows, tables = [], []
    for target in facts.get("targets", ()):  # A table does not fit in a cell.
        if "coefficients" in target:
            facts = facts | {f"coefficients for {target['target']}": target.pop("coefficients")}
    for name, fact in facts.items():
        label = name.replace("_", " ").capitalize()
        if isinstance(fact, list) and fact and all(isinstance(row, dict) for row in fact):
            keys = [key for key in fact[0] if any(row.get(key) is not None for row in fact)]
            cells = [[_format_fact(row.get(key)) for key in keys] for row in fact]
            tables.append(ReportTable([key.capitalize() for key in keys], cells, label))
        elif fact not in (None, [], {}):
            rows.append([label, _format_fact(fact)])
    return Report(title, [ReportTable(["Fact", "Value"], rows), *tables])


def _format_fact(fact: object) -> str:
    if isinstance(fact, dict):
        return ", ".join(f"{name}: {_format_fact(value)}" for name, value in fact.items())
    if isinstance(fact, list | tuple):
        return ", ".join(map(_format_fact, fact))
    return f"{fact:.5g}" if isinstance(fact, float) else "" if fact is None else str(fact)
