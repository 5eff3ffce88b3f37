"""``steepest predict``."""

import contextlib
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from steepest.cli import options as shared
from steepest.cli.console import print_err, print_json, print_out, progress
from steepest.cli.options import option, parse_share
from steepest.cli.output import RowWriter
from steepest.cli.reading import with_reading
from steepest.core.run_files import PREDICTIONS_FILE
from steepest.jobs.outputs import run_name

if TYPE_CHECKING:
    import polars as pl

    from steepest.tables import ReadOptions


@with_reading
def command(
    model_file: shared.ModelFile,
    file: shared.TableFile,
    reading: "ReadOptions",
    out: shared.OutFile = None,
    force: shared.Force = False,
    interval: Annotated[
        str | None, option("SHARE", "For numbers: add ranges that cover this share of rows.")
    ] = None,
    explain: Annotated[
        bool,
        typer.Option("--explain", help="Add each row's main reasons, and each column's effect."),
    ] = False,
    allow_drift: Annotated[
        bool,
        typer.Option(
            "--allow-drift", help="Go on though most rows are far from those of training."
        ),
    ] = False,
    memory: shared.Memory = None,
    cluster: shared.Cluster = None,
    as_json: shared.Json = False,
) -> None:
    """Write FILE's rows again, with a saved model's predictions beside them.

    It takes any model from train, cluster, pca or detect. It warns of a column that has plainly
    changed since training, and stops if the answers would mean nothing. For images, see: steepest
    predict MODEL FOLDER --help.

    \b
    Example:
      steepest predict penguins/model.steepest examples/penguins.csv --out predicted.csv
      steepest predict wine/model.steepest examples/winequality-red.csv --interval 0.9
    """
    extras = {"interval": parse_share("--interval", interval), "explain": explain}
    default = (run_name(file, "predict"), PREDICTIONS_FILE)
    output = RowWriter(out, force, as_json, [file, model_file], default)
    with progress("Reading") as on_progress:
        from steepest.core.workers import open_cluster
        from steepest.jobs.notes import surprising
        from steepest.jobs.predict.result import Predictions
        from steepest.models.table_model import DRIFT

        with open_cluster(cluster) if cluster else contextlib.nullcontext():
            rows = Predictions.of(model_file, file, reading, memory, extras, allow_drift)
            on_progress(0.4, "Predicting")
            out = output.write(rows, rows.decimal)
    added, tally = rows.first_added, rows.tally
    if as_json:
        facts = {"job": "predict", "rows": tally.rows, "added": added.columns}
        notes = [asdict(entry) for entry in rows.notes]
        print_json(facts | {"unseen": tally.unseen, "notes": notes, "out": out})
        return
    for entry in surprising(rows.notes):
        print_err(f"{'Warning' if entry.code == DRIFT else 'Note'}: {entry.message}")
    if not output.is_printed:
        _print_preview(added, tally.rows, out)


def _print_preview(added: "pl.DataFrame", n_rows: int, out: Path) -> None:
    from steepest.report import Report, ReportTable, count

    explanations = ("effect_", "main_reasons", "usual_prediction")
    names = [name for name in added.columns if not any(part in name for part in explanations)][:5]
    n_hidden = added.width - len(names)
    remark = f"And {count(n_hidden, 'more column')}." if n_hidden else ""
    table = ReportTable(names, added[names].rows(), note=remark)
    Report("The first rows' new columns", [table]).print()
    print_out(f"\nWrote {count(n_rows, 'row')} to {out}")
