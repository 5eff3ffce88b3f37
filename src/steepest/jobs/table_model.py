"""The base of every saved model that ``steepest predict`` applies to a table."""

from typing import Any, ClassVar

import polars as pl

from steepest import tables


class TableModel:
    """A model with its preprocessing. ``schema`` has just the columns that it needs as input."""

    schema: Any
    # The keyword options of ``predict_table`` that ``steepest predict`` may pass on.
    options: ClassVar[tuple[str, ...]] = ()

    def predict_table(self, frame: pl.DataFrame, **options: Any) -> pl.DataFrame:
        """The columns to add to ``frame``, which is typed by ``schema``: one row for each row."""
        raise NotImplementedError

    def read(self, rows: Any) -> pl.DataFrame:
        """A path, or a pandas or Polars frame, matched by name and typed as in training."""
        return tables.load_table(rows, self.schema).frame  # type: ignore[attr-defined]

    def describe(self) -> dict[str, Any]:
        """Plain facts for ``steepest inspect``."""
        return {"columns": {column.name: column.kind for column in self.schema.columns}}
