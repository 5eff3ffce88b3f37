"""The base of every saved model that ``steepest predict`` applies to a table."""

import reprlib
import warnings
from collections.abc import Iterable
from typing import Any, ClassVar

import polars as pl

from steepest.core.settings import UsesDefaultSettings
from steepest.models.digest import table_digest
from steepest.tables import Note, Schema, load_table
from steepest.tables.formats.sources import TableLike

_WARNINGS = {
    *("unseen-category", "unreadable-cells", "stray-cells", "lost-level", "time-zone"),
    *("empty-rows", "units-row", "comment-rows", "footer-rows", "repeated-header"),
}


class TableModel(UsesDefaultSettings):
    """A model with its preprocessing. ``schema`` has just the columns that it needs as input."""

    job: ClassVar[str]  # The command that makes it.
    schema: Schema
    # The keyword options of ``predict_table`` that ``steepest predict`` may pass on.
    options: ClassVar[tuple[str, ...]] = ()

    def predict_table(self, frame: pl.DataFrame, **options: Any) -> pl.DataFrame:
        """The output columns for ``frame``, which is typed by ``schema``: one row for each row."""
        raise NotImplementedError

    def read(self, rows: TableLike) -> pl.DataFrame:
        """A path, or a pandas or Polars frame, matched by name and typed as in training."""
        table = load_table(rows, self.schema, echo=False)
        warn_unusable_cells(table.notes)
        return table.features

    def has_digest(self, frame: pl.DataFrame, digest: str | int | None) -> bool:
        """Whether the input columns of ``frame`` have this ``table_digest``."""
        inputs = frame[self.schema.names]
        if isinstance(digest, int):  # From format 1, which kept a hash that Polars may change.
            return digest == int(inputs.hash_rows().to_numpy().sum() >> 12)
        return digest == table_digest(inputs)

    def describe(self) -> dict[str, Any]:
        """Plain facts for ``steepest inspect``."""
        return {"columns": {column.name: column.kind for column in self.schema.columns}}

    def _try_out(self) -> None:
        self.describe()
        example = self.schema.example()
        if self.predict_table(example).height != example.height:
            raise ValueError("Each row must get one answer.")

    def __repr__(self) -> str:
        facts = self.describe() | {"columns": self.schema.names}
        fields = (f"{name}={reprlib.repr(fact)}" for name, fact in facts.items())
        return f"{type(self).__name__}({', '.join(fields)})"


def warn_unusable_cells(notes: Iterable[Note]) -> None:
    """Warn of what the reader could not use, or had to assume, since callers see no notes."""
    for note in notes:
        if note.code in _WARNINGS:
            warnings.warn(note.message, stacklevel=4)


def unique_name(name: str, taken: set[str]) -> str:
    """``name``, or ``name_2``, ``name_3``, ... if it is taken."""
    candidates = (f"{name}_{number}" if number > 1 else name for number in range(1, len(taken) + 2))
    return next(candidate for candidate in candidates if candidate not in taken)


def with_unique_names(outputs: pl.DataFrame, existing: Iterable[str]) -> pl.DataFrame:
    """``outputs``, with a suffix on each column whose name is among the ``existing`` ones."""
    taken, columns = set(existing), []
    if taken.isdisjoint(outputs.columns):
        return outputs
    for column in outputs:
        columns.append(column.alias(unique_name(column.name, taken)))
        taken.add(columns[-1].name)
    return pl.DataFrame(columns)
