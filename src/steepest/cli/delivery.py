"""How a command hands over what it made: a result's folder, a file of rows, or only a report."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from steepest.cli.shared import note, print_json, progress, say
from steepest.core.errors import SteepestError
from steepest.jobs.outputs import (
    MODEL,
    REPORT,
    RESULT,
    ROWS,
    OutputFolder,
    check_output_file,
    run_name,
)


def run_job(
    job: str, source: Any, out: Path | None, force: bool, as_json: bool, work: Callable[..., Any]
) -> None:
    """Check ``out``, then save and show the ``Result`` of ``work(on_progress)``."""
    folder = OutputFolder(
        out, run_name(source, job), force, [*_files(job).values(), RESULT], [source]
    )
    with progress("Starting") as on_progress:
        result = work(on_progress)
        on_progress(1.0, "Saving")
        try:
            path = result.save(folder)
        except KeyboardInterrupt:
            note("Saving the model first. Press Ctrl-C again to discard it.")
            path = result.save(folder)
    show(result, as_json, path)


def show(result: Any, as_json: bool, folder: Path | None = None) -> None:
    """Print ``result.to_dict()``, or the summary of ``result.report()`` and where its files are."""
    if as_json:
        print_json(result.to_dict() | ({"out": folder} if folder else {}))
        return
    result.report().print()
    if folder:
        say()
        for label, name in _files(result.job).items():
            say(f"{label:<7} {folder / name}")


def _files(job: str) -> dict[str, str]:
    rows = {"Rows:": ROWS} if job in ("cluster", "pca", "detect") else {}
    return rows | {"Model:": MODEL, "Report:": REPORT}


class RowsOut:
    """Where a command's rows go. Make this before the work, so that a bad ``out`` is refused.

    ``out`` is a file; ``-`` for standard output; or ``None`` for ``default``, a pair of names for
    a new folder in runs/ and for the file in it.
    """

    def __init__(
        self,
        out: Path | None,
        force: bool,
        as_json: bool,
        inputs: Sequence[Any],
        default: tuple[str, str],
    ) -> None:
        from steepest.tables import check_table_path

        self.is_printed, self._out, self._name = out == Path("-"), out, default[1]
        if self.is_printed and as_json:
            raise SteepestError("--json and '--out -' both need standard output. Give one of them.")
        if out is None:
            self._folder = OutputFolder(None, default[0])
        elif not self.is_printed:
            check_output_file(out, force, inputs)
            check_table_path(out)

    def write(self, rows: Any, decimal: str = ".") -> Path:
        """Write a frame or blocks of rows, and return the file. ``decimal`` is the input's mark."""
        from steepest.tables import write_table
        from steepest.tables.formats.writing import write_csv

        if self._out is None:
            with self._folder.writing() as stage:
                write_table(rows, stage / self._name, decimal)
            return self._folder.path / self._name
        if self.is_printed:
            write_csv(rows, sys.stdout.buffer, decimal)
        else:
            write_table(rows, self._out, decimal)
        return self._out
