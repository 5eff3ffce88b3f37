"""The base of the results of cluster, pca and detect."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from steepest.core.errors import SteepestError
from steepest.core.run_files import ROWS_FILE
from steepest.jobs.notes import note_items, reading_section
from steepest.jobs.predict.result import Predictions
from steepest.jobs.results import Result
from steepest.jobs.unsupervised.summary import UnsupervisedSummary
from steepest.models.table_model import with_unique_names
from steepest.report import Report, count, listed
from steepest.tables import write_table


class UnsupervisedResult(UnsupervisedSummary, Result):
    """``model`` applies to new tables, and ``rows`` holds its output for this one."""

    @property
    def rows(self) -> pl.DataFrame:
        """The input's own cells, with the results beside them."""
        if self.source.is_sampled:
            raise SteepestError("These rows do not fit in memory. Use row_blocks(), or save().")
        cells = self.source.table.cells
        return cells.hstack(with_unique_names(self.outputs, cells.columns))

    def row_blocks(self) -> Iterator[pl.DataFrame]:
        """``rows``, in blocks that fit in memory."""
        if self.source.is_sampled:
            return iter(Predictions(self.model, self.source, {}, allow_drift=True))
        return iter([self.rows])

    def json_fields(self) -> dict[str, Any]:
        return {"rows_read": self.source.n_rows, "features": self.inputs.schema.names}

    def write_extra_files(self, folder: Path) -> None:
        write_table(self.row_blocks(), folder / ROWS_FILE, self.source.decimal)

    def _with_reading_notes(self, report: Report) -> Report:
        """``report``, completed by what was read and how."""
        names = self.inputs.schema.names
        size = f"{count(self.source.n_rows, 'row')}, {count(len(names), 'column')} used"
        reading = reading_section(self.reading, f"Columns used: {listed(names, 60)}.")
        return Report(
            title=report.title,
            summary=[*report.summary, *note_items(self.reading)],
            sections=[*report.sections, reading],
            subtitle=self.subtitle(size),
        )
