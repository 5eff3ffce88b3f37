"""A command's output: a result's folder, a file of rows, or only a printed report."""

import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from steepest.cli.console import ProgressReporter, print_err, print_json, print_out, progress
from steepest.core.errors import SteepestError
from steepest.core.run_files import MODEL_FILE, REPORT_FILE, RESULT_FILE, ROWS_FILE
from steepest.jobs.outputs import OutputFolder, check_output_file, run_name

if TYPE_CHECKING:
    import polars as pl

    from steepest.jobs.results import Result
    from steepest.report import Report


class _Printable(Protocol):
    def to_dict(self) -> dict[str, Any]: ...
    def report(self) -> "Report": ...


def run_job(
    job: str,
    source: Path,
    out: Path | None,
    force: bool,
    as_json: bool,
    work: Callable[[ProgressReporter], "Result"],
) -> None:
    """Check ``out``, then save and show the ``Result`` of ``work(on_progress)``."""
    files = [*_output_files(job).values(), RESULT_FILE]
    folder = OutputFolder(out, run_name(source, job), force, files, inputs=[source])
    with progress("Starting") as on_progress:
        result = work(on_progress)
        on_progress(1.0, "Saving")
        try:
            path = result.save(folder)
        except KeyboardInterrupt:
            print_err("Saving the model first. Press Ctrl-C again to discard it.")
            path = result.save(folder)
    print_result(result, as_json, path, job)


def print_result(
    result: _Printable, as_json: bool, folder: Path | None = None, job: str = ""
) -> None:
    """Print ``result.to_dict()``, or the summary of ``result.report()`` and where its files are."""
    if as_json:
        print_json(result.to_dict() | ({"out": folder} if folder else {}))
        return
    result.report().print()
    if folder:
        print_out()
        for label, name in _output_files(job).items():
            print_out(f"{label:<7} {folder / name}")


def _output_files(job: str) -> dict[str, str]:
    rows = {"Rows:": ROWS_FILE} if job in ("cluster", "pca", "detect") else {}
    return rows | {"Model:": MODEL_FILE, "Report:": REPORT_FILE}


class RowWriter:
    """Where a command's rows go. Create this before the work, so that a bad ``out`` is refused.

    ``out`` is a file; ``-`` for standard output; or ``None`` for ``default``, a pair of names for
    a new folder in runs/ and for the file in it.
    """

    def __init__(
        self,
        out: Path | None,
        force: bool,
        as_json: bool,
        inputs: Sequence[object],
        default: tuple[str, str],
    ) -> None:
        from steepest.tables import check_table_path

        folder_name, self._file_name = default
        self.is_printed, self._out = out == Path("-"), out
        if self.is_printed and as_json:
            raise SteepestError("--json and '--out -' both need standard output. Give one of them.")
        if out is None:
            self._folder = OutputFolder(None, folder_name)
        elif not self.is_printed:
            check_output_file(out, force, inputs)
            check_table_path(out)

    def write(self, rows: "pl.DataFrame | Iterable[pl.DataFrame]", decimal: str = ".") -> Path:
        """Write a frame or blocks of rows, and return the file. ``decimal`` is the input's mark."""
        from steepest.tables import write_table
        from steepest.tables.formats.writing import write_csv

        if self._out is None:
            with self._folder.writing() as staging:
                write_table(rows, staging / self._file_name, decimal)
            return self._folder.path / self._file_name
        if self.is_printed:
            write_csv(rows, sys.stdout.buffer, decimal)
        else:
            write_table(rows, self._out, decimal)
        return self._out
