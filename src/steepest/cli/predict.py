"""``steepest predict``."""

import contextlib
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from steepest.cli.reading import with_reading
from steepest.cli.shared import (
    Cluster,
    Force,
    Json,
    Memory,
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
    memory: Memory = None,
    cluster: Cluster = None,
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
    from steepest.core.workers import open_cluster
    from steepest.jobs.outputs import OutputFolder, check_output_file, run_name
    from steepest.jobs.predict import Predictions, table_model
    from steepest.jobs.training.score_blocks import surprising
    from steepest.tables import check_table_path, load_table, write_table
    from steepest.tables.stream import open_stream
    from steepest.tables.writing import csv_bytes

    to_stdout = out == Path("-")
    if to_stdout and as_json:
        raise SteepestError("--json and '--out -' both need standard output. Give one of them.")
    if out is None:
        folder = OutputFolder(None, run_name(file, "predict"))
    elif not to_stdout:
        check_output_file(out, force, inputs=[file, model_file])
        check_table_path(out)
    workers = open_cluster(cluster) if cluster else contextlib.nullcontext()
    with workers, progress("Reading") as on_progress:
        model = table_model(model_file)
        stream = open_stream(file, reading, memory, model.schema)
        source = stream or load_table(file, model.schema, reading)
        on_progress(0.4, "Predicting")
        rows = Predictions(model, source, {"interval": interval, "explain": explain})
        if out is None:
            with folder.writing() as stage:
                write_table(rows, stage / _DEFAULT_NAME)
            out = folder.path / _DEFAULT_NAME
        elif to_stdout:
            for number, block in enumerate(rows):
                sys.stdout.buffer.write(csv_bytes(block, header=not number))
        else:
            write_table(rows, out)
    added, tally = rows.first_added, rows.tally
    if as_json:
        facts = {"out": out, "rows": tally.rows, "added": added.columns, "unseen": tally.unseen}
        print_json(facts | {"notes": [asdict(each) for each in rows.notes]})
        return
    for each in surprising(rows.notes):
        note(f"Note: {each.message}")
    if not to_stdout:
        _summarise(added, tally.rows, out)


def _summarise(added: Any, rows: int, out: Path) -> None:
    from steepest.report import Report, Table, count

    shown = added[:5, [name for name in added.columns if "effect_" not in name][:6]]
    more = (
        f"And {count(added.width - shown.width, 'more column')}."
        if added.width > shown.width
        else ""
    )
    Report("The first rows' new columns", [Table(shown.columns, shown.rows(), note=more)]).print()
    say(f"\nWrote {count(rows, 'row')} to {out}")
