"""A table's own cells with a model's output columns beside them, a block at a time."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

import polars as pl

from steepest.core.errors import SteepestError
from steepest.core.files import PathLike
from steepest.drift.tally import DriftTally
from steepest.jobs.predict.loading import load_table_model
from steepest.jobs.source import TableSource, open_source
from steepest.models.table_model import TableModel, with_unique_names
from steepest.tables import Note, ReadOptions, Table
from steepest.tables.formats.sources import TableLike
from steepest.tables.streaming.stream import ReadCounts

# For the size of a block: room in each row for derived features, and for the output columns.
_EXTRA_FEATURES = 128
_PREVIEW_ROWS = 5


class Predictions:
    """An iterable of blocks of rows with the model's columns. Iterating fills in the attributes.

    Attributes
    ----------
    tally : ReadCounts
        The counts of rows, unseen categories and unreadable cells.
    notes : list of Note
        What the checks on new rows found, and the reader's decisions.
    first_added : polars.DataFrame
        The model's columns for the first five rows.
    decimal : str
        The input's decimal mark.
    """

    def __init__(
        self,
        model: TableModel,
        source: TableSource,
        predict_options: Mapping[str, Any],
        allow_drift: bool = False,
    ) -> None:
        self._model, self._source, self._predict_options = model, source, predict_options
        self.tally, self.first_added, self.decimal = ReadCounts(), pl.DataFrame(), source.decimal
        self._allow_drift, self.notes = allow_drift, list[Note]()

    @classmethod
    def of(
        cls,
        model: TableModel | PathLike,
        data: TableLike,
        options: ReadOptions | None,
        memory: str | float | None,
        predict_options: Mapping[str, Any],
        allow_drift: bool = False,
    ) -> Self:
        """For ``data``, which is streamed if ``memory`` demands it."""
        model = load_table_model(model)
        source = open_source(data, options, memory, model.schema)
        return cls(model, source, predict_options, allow_drift)

    def __iter__(self) -> Iterator[pl.DataFrame]:
        self.tally = ReadCounts()
        blocks = self._source.map_blocks(
            _predict_block,
            self._model.schema,
            self._model,
            self._predict_options,
            extra_features=_EXTRA_FEATURES,
        )
        drift = None
        # A block may be unlike the whole, so the rows are judged once all are counted. The last
        # block waits for that, and so a table of one block gives no row if it is refused.
        waiting: list[pl.DataFrame] = []
        for cells, outputs, tally, block_drift in blocks:
            if not self.tally.rows:
                self.first_added = outputs[:_PREVIEW_ROWS]
            self.tally.add(tally)
            drift = drift + block_drift if drift and block_drift else block_drift
            yield from waiting
            waiting = [cells.hstack(outputs)]
        self.notes = self._source.block_notes(self.tally)
        if drift:
            self.notes = self._model.with_drift(self.notes, drift, self._allow_drift)
        yield from waiting


def _predict_block(
    table: Table, model: TableModel, predict_options: Mapping[str, Any]
) -> tuple[pl.DataFrame, pl.DataFrame, ReadCounts, DriftTally | None]:
    outputs = output_columns(table, model, predict_options)
    frame = table.features
    drift = DriftTally.of(model.profile, frame) if model.profile and frame.height else None
    return table.cells, outputs, ReadCounts.of(table), drift


def output_columns(
    table: Table, model: TableModel, predict_options: Mapping[str, Any]
) -> pl.DataFrame:
    """The model's columns, under names that the table does not have."""
    given = {
        name: value
        for name, value in predict_options.items()
        if value is not None and value is not False
    }
    for name in given.keys() - model.options:
        raise SteepestError(f"`{name}` does not apply to a model from {model.job}. Leave it out.")
    return with_unique_names(model.predict_table(table.features, **given), table.cells.columns)
