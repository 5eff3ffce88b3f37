"""The base of every saved model that ``steepest predict`` applies to a table."""

import reprlib
import warnings
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
import polars as pl

from steepest.core.errors import DriftError, DriftWarning
from steepest.core.settings import UsesDefaultSettings
from steepest.drift.detection import find_changes
from steepest.drift.effects import Effects
from steepest.drift.profile import Profile, Response
from steepest.drift.significance import MIN_ROWS
from steepest.drift.tally import SAMPLE_ROWS, DriftTally
from steepest.drift.verdict import judge, with_usual_novelty
from steepest.model_selection.dataset import subsample
from steepest.models.digest import table_digest
from steepest.tables import Note, Schema, Table, load_table
from steepest.tables.formats.sources import TableLike
from steepest.tables.strings import quote_values

DRIFT = "drift"  # The code of a note.
_MAX_NAMED = 5
_WARNINGS = {
    DRIFT,
    *("unseen-category", "unreadable-cells", "stray-cells", "lost-level", "time-zone"),
    *("empty-rows", "units-row", "comment-rows", "footer-rows", "repeated-header"),
}


class TableModel(UsesDefaultSettings):
    """A model with its preprocessing. ``schema`` has just the columns that it needs as input."""

    job: ClassVar[str]  # The command that makes it.
    expects_odd_rows: ClassVar[bool] = False  # As a detector does, whose job they are.
    schema: Schema
    profile: Profile | None  # None in a model from before format 6.
    # The keyword options of ``predict_table`` that ``steepest predict`` may pass on.
    options: ClassVar[tuple[str, ...]] = ()

    def predict_table(self, frame: pl.DataFrame, **options: Any) -> pl.DataFrame:
        """The output columns for ``frame``, which is typed by ``schema``: one row for each row."""
        raise NotImplementedError

    def responses(self, frame: pl.DataFrame) -> list[Response]:
        """The answers that a change in new rows is judged by."""
        raise NotImplementedError

    def fit_profile(self, frame: pl.DataFrame) -> None:
        """From the typed training rows, for a model whose answers to them are like any others."""
        rows = frame[subsample(np.arange(frame.height), SAMPLE_ROWS)]
        self.profile = Profile.fit(frame, self.profiled(), self.responses(rows))

    def constants(self) -> dict[str, Any]:
        """The values of the constant columns that it reads, for a row that leaves them out."""
        return {}

    def profiled(self) -> Schema:
        """The columns that the profile and a digest describe."""
        return self.schema

    def read(self, rows: TableLike, allow_drift: bool = False) -> pl.DataFrame:
        """A path, or a pandas or Polars frame: matched by name, typed and checked."""
        table = load_table(rows, self.schema, echo=False)
        warn_of(self.check(table, allow_drift))
        return table.features

    def check(self, table: Table, allow_drift: bool = False) -> list[Note]:
        """What a caller must be warned of in new rows. See ``with_drift`` for the error."""
        notes, frame = [*table.notes], table.features
        if self.profile and (frame.height >= MIN_ROWS or not self.profile.are_usual(frame)):
            notes = self.with_drift(notes, DriftTally.of(self.profile, frame), allow_drift)
        return [note for note in notes if note.code in _WARNINGS]

    def with_drift(self, notes: list[Note], tally: DriftTally, allow_drift: bool) -> list[Note]:
        """The reader's ``notes``, after one for each column that matters and has plainly changed.

        Raises ``DriftError`` if the answers would mean nothing, unless ``allow_drift``.
        """
        changes = find_changes(tally)
        effects = Effects(changes, tally, self.responses)
        verdict = judge(changes, tally, effects, self.expects_odd_rows)
        faults = verdict.faults
        found = [Note(DRIFT, (one.column,), one.message) for one in faults[:_MAX_NAMED]]
        if others := [one.column for one in faults[_MAX_NAMED:]]:
            message = f"Other columns have changed too: {quote_values(others)}."
            found.append(Note(DRIFT, tuple(others), message))
        if verdict.is_fatal and not allow_drift:
            raise DriftError(
                "Most of these rows are so unlike the training rows that the answers would mean "
                f"nothing. {' '.join(note.message for note in found)} Correct the rows or train "
                "again, or go on with `allow_drift=True`."
            )
        told = with_usual_novelty(tally) | {one.column for one in faults}
        return found + [
            note for note in notes if note.code != "unseen-category" or note.columns[0] not in told
        ]

    def has_digest(self, frame: pl.DataFrame, digest: str | int | None) -> bool:
        """Whether the input columns of ``frame`` have this ``table_digest``."""
        inputs = frame[self.profiled().names]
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
        if self.profile:
            shown = [response.shown.dtype for response in self.responses(example)]
            inputs, outputs = self.profile.inputs, self.profile.outputs
            if [one.column for one in inputs] != [*self.profiled()] or shown != [
                one.column.dtype for one in outputs
            ]:
                raise ValueError("The profile must be of this model.")

    def __repr__(self) -> str:
        facts = self.describe() | {"columns": self.schema.names}
        fields = (f"{name}={reprlib.repr(fact)}" for name, fact in facts.items())
        return f"{type(self).__name__}({', '.join(fields)})"


def warn_of(notes: Iterable[Note]) -> None:
    """Warn of drift, and of what the reader could not use or had to assume."""
    for note in notes:
        if note.code in _WARNINGS:
            kind = DriftWarning if note.code == DRIFT else UserWarning
            warnings.warn(note.message, kind, stacklevel=4)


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
