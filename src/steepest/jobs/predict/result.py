"""A table's own cells with a model's output columns beside them, a block at a time."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

import polars as pl

from steepest.core.errors import SteepestError
from steepest.core.files import PathLike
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
    first_added : polars.DataFrame
        The model's columns for the first five rows.
    decimal : str
        The input's decimal mark.
    """

    def __init__(
        self, model: TableModel, source: TableSource, predict_options: Mapping[str, Any]
    ) -> None:
        self._model, self._source, self._predict_options = model, source, predict_options
        self.tally, self.first_added, self.decimal = ReadCounts(), pl.DataFrame(), source.decimal

    @classmethod
    def of(
        cls,
        model: TableModel | PathLike,
        data: TableLike,
        options: ReadOptions | None,
        memory: str | float | None,
        predict_options: Mapping[str, Any],
    ) -> Self:
        """For ``data``, which is streamed if ``memory`` demands it."""
        model = load_table_model(model)
        return cls(model, open_source(data, options, memory, model.schema), predict_options)

    @property
    def notes(self) -> list[Note]:
        return self._source.block_notes(self.tally)

    def __iter__(self) -> Iterator[pl.DataFrame]:
        self.tally = ReadCounts()
        blocks = self._source.map_blocks(
            _predict_block,
            self._model.schema,
            self._model,
            self._predict_options,
            extra_features=_EXTRA_FEATURES,
        )
        for cells, outputs, tally in blocks:
            if not self.tally.rows:
                self.first_added = outputs[:_PREVIEW_ROWS]
            self.tally.add(tally)
            yield cells.hstack(outputs)


def _predict_block(
    table: Table, model: TableModel, predict_options: Mapping[str, Any]
) -> tuple[pl.DataFrame, pl.DataFrame, ReadCounts]:
    return table.cells, output_columns(table, model, predict_options), ReadCounts.of(table)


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
