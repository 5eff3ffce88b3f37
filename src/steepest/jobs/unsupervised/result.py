"""The base of the results of cluster, pca and detect."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from steepest.core.errors import SteepestError
from steepest.jobs.notes import note_items, reading_section
from steepest.jobs.outputs import ROWS_FILE
from steepest.jobs.predict.result import EXTRA_FEATURES, with_predictions
from steepest.jobs.results import Result
from steepest.jobs.source import TableSource
from steepest.jobs.unsupervised.summary import UnsupervisedSummary
from steepest.models.table_model import with_unique_names
from steepest.report import Report, count, listed
from steepest.tables import write_table


@dataclass(eq=False, repr=False, kw_only=True)
class UnsupervisedResult(Result):
    """``model`` applies to new tables, and ``rows`` holds its output for this one."""

    summary: UnsupervisedSummary

    def __post_init__(self) -> None:
        inputs = self.summary.inputs
        self.file, self.seed, self.reading = inputs.source.path, inputs.seed, inputs.notes

    @property
    def source(self) -> TableSource:
        return self.summary.inputs.source

    @property
    def rows(self) -> pl.DataFrame:
        """The input's own cells, with the results beside them."""
        if self.source.is_sampled:
            raise SteepestError("These rows do not fit in memory. Use row_blocks(), or save().")
        return self._table_with_outputs()

    def row_blocks(self) -> Iterator[pl.DataFrame]:
        """``rows``, in blocks that fit in memory."""
        return self.source.map_blocks(
            with_predictions,
            self.model.schema,
            self.model,
            extra_features=EXTRA_FEATURES,
            precomputed=self._table_with_outputs(),
        )

    def json_fields(self) -> dict[str, Any]:
        return {"rows_read": self.source.n_rows, "features": self.summary.inputs.schema.names}

    def write_extra_files(self, folder: Path) -> None:
        write_table(self.row_blocks(), folder / ROWS_FILE, self.source.decimal)

    def _table_with_outputs(self) -> pl.DataFrame:
        cells = self.source.table.cells
        return cells.hstack(with_unique_names(self.summary.outputs, cells.columns))

    def _with_reading_notes(self, report: Report) -> Report:
        """``report``, completed by what was read and how."""
        names = self.summary.inputs.schema.names
        size = f"{count(self.source.n_rows, 'row')}, {count(len(names), 'column')} used"
        reading = reading_section(self.reading, f"Columns used: {listed(names, 60)}.")
        return Report(
            title=report.title,
            summary=[*report.summary, *note_items(self.reading)],
            sections=[*report.sections, reading],
            subtitle=self.subtitle(size),
        )
