"""``predict``: the input's own cells, with a saved model's answers beside them."""

import os
from collections.abc import Iterator
from typing import Any, Self

import polars as pl

from steepest.core.errors import SteepestError
from steepest.core.workers import current_client, map_workers
from steepest.jobs.outputs import PathLike, check_output_file
from steepest.jobs.running import table_job
from steepest.models.table_model import TableModel, renamed, warn_of_surprises
from steepest.storage import load
from steepest.tables import Note, ReadOptions, Table, check_table_path, load_table, write_table
from steepest.tables.streaming.stream import Stream, TableBlock, Tally, open_stream

_SPARE_FEATURES = 128  # For what a model makes of the columns, and for the columns that it adds.
_ELSEWHERE = {
    "recommend": "Use: steepest recommend user MODEL USER",
    "rl": "Use: steepest agent play MODEL",
    "images": "Give it images: steepest predict MODEL FOLDER",
}


def predict(
    model: Any,
    data: Any,
    *,
    interval: float | None = None,
    explain: bool = False,
    options: ReadOptions | None = None,
) -> pl.DataFrame:
    """The rows of ``data`` in their own order, with a model's columns added at the right.

    Parameters
    ----------
    model
        A model from ``train``, ``cluster``, ``pca`` or ``detect``, or the path of a saved one.
    data
        A file, folder or glob; a pandas or Polars frame; or a dict. Columns are matched by name,
        and none is replaced.
    interval
        For numbers: add ranges that cover this share of rows, such as 0.9.
    explain
        Add each row's main reasons, and each column's effect.
    options
        Overrides for reading the table.
    """
    model = table_model(model)
    table = load_table(data, model.schema, options)
    warn_of_surprises(table.notes)
    return table.cells.hstack(added_columns(model, table, interval=interval, explain=explain))


@table_job
def predict_to_file(
    model: Any,
    data: Any,
    out: PathLike,
    *,
    force: bool = False,
    interval: float | None = None,
    explain: bool = False,
    memory: str | float | None = None,
    cluster: str | None = None,
    options: ReadOptions | None = None,
) -> "Predictions":
    """Write what ``predict`` gives to ``out``, a block at a time if ``memory`` demands it."""
    check_output_file(out, force, inputs=[data, model])
    check_table_path(out)
    asked = {"interval": interval, "explain": explain}
    predictions = Predictions.of(model, data, options, memory, asked)
    write_table(predictions, out, predictions.decimal)
    warn_of_surprises(predictions.notes)
    return predictions


class Predictions:
    """Blocks of rows with the model's columns. Going through them fills in the attributes."""

    def __init__(self, model: TableModel, source: Table | Stream, asked: dict[str, Any]) -> None:
        self._model, self._source, self._asked = model, source, asked
        self.tally, self.first_added, self.decimal = Tally(), pl.DataFrame(), source.decimal

    @classmethod
    def of(
        cls, model: Any, data: Any, options: ReadOptions | None, memory: Any, asked: dict[str, Any]
    ) -> Self:
        """For ``data``, which is streamed if ``memory`` demands it."""
        model = table_model(model)
        stream = open_stream(data, options, memory, model.schema)
        return cls(model, stream or load_table(data, model.schema, options), asked)

    @property
    def notes(self) -> list[Note]:
        if isinstance(self._source, Table):
            return list(self._source.notes)
        return [*self._source.notes, *self.tally.others.values(), *self.tally.counted_notes()]

    def __iter__(self) -> Iterator[pl.DataFrame]:
        source, self.tally = self._source, Tally()
        blocks: list[Any] = [source]
        step = 1
        if isinstance(source, Stream):
            blocks = source.blocks(self._model.schema, _SPARE_FEATURES, echo=True)
            step = source.memory.blocks_at_once * (2 if current_client() else 1)
        for start in range(0, len(blocks), step):
            some, shared = blocks[start : start + step], (self._model, self._asked)
            if current_client() and isinstance(source, Stream):
                answers: Any = map_workers(_answered, some, *shared)
            else:
                answers = (_answered(block, *shared) for block in some)
            for cells, added, tally in answers:
                if tally.rows or isinstance(source, Table):
                    self.first_added = self.first_added if self.tally.rows else added[:5]
                    self.tally.add(tally)
                    yield cells.hstack(added)
        if not self.tally.rows and isinstance(source, Stream):
            raise SteepestError("The files have no rows of data. Give a table with at least one.")


def _answered(rows: Table | TableBlock, model: TableModel, asked: dict[str, Any]) -> tuple:
    table = rows.read() if isinstance(rows, TableBlock) else rows
    if isinstance(rows, TableBlock) and not table.frame.height:
        return None, None, Tally()
    return table.cells, added_columns(model, table, **asked), Tally.of(table)


def table_model(model: Any) -> Any:
    """``model``, loaded if it is a path, provided that it works on tables."""
    model = load(model) if isinstance(model, str | os.PathLike) else model
    if not isinstance(model, TableModel):
        package = next((name for name in _ELSEWHERE if f".{name}." in type(model).__module__), "")
        remedy = _ELSEWHERE.get(package, "Use a model from train, cluster, pca or detect.")
        raise SteepestError(f"This {type(model).__name__} does not work on tables. {remedy}")
    return model


def added_columns(model: TableModel, table: Table, **asked: Any) -> pl.DataFrame:
    """The model's columns for ``table``, under names that the table does not have."""
    asked = {
        name: value for name, value in asked.items() if value is not None and value is not False
    }
    for name in asked.keys() - set(model.options):
        raise SteepestError(f"--{name} does not apply to a model from {model.job}. Leave it out.")
    return renamed(model.predict_table(table.features, **asked), table.cells)
