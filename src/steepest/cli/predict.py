"""``steepest predict``."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from steepest.cli.reading import with_reading
from steepest.cli.shared import (
    Force,
    Json,
    ModelFile,
    OutFile,
    TableFile,
    note,
    print_json,
    progress,
    say,
)
from steepest.core.errors import SteepestError

_DEFAULT_NAME = "predictions.csv"


@with_reading
def command(
    model_file: ModelFile,
    file: TableFile,
    reading: Any,
    out: OutFile = None,
    force: Force = False,
    interval: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE", help="For numbers: add ranges that cover this share of rows."
        ),
    ] = None,
    explain: Annotated[
        bool,
        typer.Option("--explain", help="Add each row's main reasons, and each column's effect."),
    ] = False,
    as_json: Json = False,
) -> None:
    """Write FILE's rows again, with a saved model's predictions beside them.

    It takes any model from train, cluster, pca or detect. "--out -" prints the CSV. For images,
    see: steepest predict MODEL FOLDER --help.

    \b
    Example:
      steepest predict penguins/model.steepest examples/penguins.csv --out predicted.csv
      steepest predict wine/model.steepest examples/winequality-red.csv --interval 0.9
    """
    from steepest.jobs.outputs import OutputFolder, check_output_file, run_name
    from steepest.jobs.predict import added_columns, table_model
    from steepest.jobs.score_blocks import surprising
    from steepest.tables import check_table_path, load_table, write_table
    from steepest.tables.writing import csv_bytes

    to_stdout = out == Path("-")
    if to_stdout and as_json:
        raise SteepestError("--json and '--out -' both need standard output. Give one of them.")
    if out is None:
        folder = OutputFolder(None, run_name(file, "predict"))
    elif not to_stdout:
        check_output_file(out, force, inputs=[file, model_file])
        check_table_path(out)
    with progress("Reading") as on_progress:
        model = table_model(model_file)
        table = load_table(file, model.schema, reading)
        on_progress(0.4, "Predicting")
        added = added_columns(model, table, interval=interval, explain=explain)
        rows = table.cells.hstack(added)
        on_progress(0.8, "Writing")
        if out is None:
            with folder.writing() as stage:
                write_table(rows, stage / _DEFAULT_NAME)
            out = folder.path / _DEFAULT_NAME
        elif not to_stdout:
            write_table(rows, out)
    if as_json:
        facts = {"out": out, "rows": rows.height, "added": added.columns, "unseen": table.unseen}
        print_json(facts | {"notes": [asdict(each) for each in table.notes]})
        return
    for each in surprising(table.notes):
        note(f"Note: {each.message}")
    if to_stdout:
        sys.stdout.buffer.write(csv_bytes(rows))
    else:
        _summarise(added, out)


def _summarise(added: Any, out: Path) -> None:
    from steepest.report import Report, Table, count

    shown = added[:5, [name for name in added.columns if "effect_" not in name][:6]]
    more = (
        f"And {count(added.width - shown.width, 'more column')}."
        if added.width > shown.width
        else ""
    )
    Report("The first rows' new columns", [Table(shown.columns, shown.rows(), note=more)]).print()
    say(f"\nWrote {count(added.height, 'row')} to {out}")
