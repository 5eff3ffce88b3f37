"""The base of every saved model that ``steepest predict`` applies to a table."""

import reprlib
import warnings
from collections.abc import Iterable
from typing import Any, ClassVar

import polars as pl

from steepest.tables import Note, Schema, load_table
from steepest.tables.digest import table_digest


class TableModel:
    """A model with its preprocessing. ``schema`` has just the columns that it needs as input."""

    job: ClassVar[str]  # The command that makes it.
    schema: Schema
    # The keyword options of ``predict_table`` that ``steepest predict`` may pass on.
    options: ClassVar[tuple[str, ...]] = ()

    def predict_table(self, frame: pl.DataFrame, **options: Any) -> pl.DataFrame:
        """The columns to add to ``frame``, which is typed by ``schema``: one row for each row."""
        raise NotImplementedError

    def read(self, rows: Any) -> pl.DataFrame:
        """A path, or a pandas or Polars frame, matched by name and typed as in training."""
        table = load_table(rows, self.schema, echo=False)
        warn_of_surprises(table.notes)
        return table.features

    def digest(self, frame: pl.DataFrame) -> str:
        """What a model keeps as its ``training_digest``."""
        return table_digest(frame[self.schema.names])

    def has_digest(self, frame: pl.DataFrame, digest: str | int | None) -> bool:
        if isinstance(digest, int):  # From format 1, which kept a hash that Polars may change.
            return digest == int(frame[self.schema.names].hash_rows().to_numpy().sum() >> 12)
        return digest == self.digest(frame)

    def _try_out(self) -> None:
        self.describe()
        self.predict_table(self.schema.example())

    def describe(self) -> dict[str, Any]:
        """Plain facts for ``steepest inspect``."""
        return {"columns": {column.name: column.kind for column in self.schema.columns}}

    def __repr__(self) -> str:
        facts = self.describe() | {"columns": self.schema.names}
        shown = (f"{name}={reprlib.repr(fact)}" for name, fact in facts.items())
        return f"{type(self).__name__}({', '.join(shown)})"


def warn_of_surprises(notes: Iterable[Note]) -> None:
    """In Python, where no notes are printed, count the cells that a model cannot use."""
    for note in notes:
        if note.code in ("unseen-category", "unreadable-cells"):
            warnings.warn(note.message, stacklevel=4)


def free_name(name: str, taken: set[str]) -> str:
    """``name``, or ``name_2``, ``name_3``, ... if it is taken."""
    candidates = (f"{name}_{number}" if number > 1 else name for number in range(1, len(taken) + 2))
    return next(candidate for candidate in candidates if candidate not in taken)


def renamed(added: pl.DataFrame, beside: pl.DataFrame) -> pl.DataFrame:
    """``added``, under names that ``beside`` does not have."""
    taken, columns = set(beside.columns), []
    if taken.isdisjoint(added.columns):
        return added
    for column in added:
        columns.append(column.alias(free_name(column.name, taken)))
        taken.add(columns[-1].name)
    return pl.DataFrame(columns)
