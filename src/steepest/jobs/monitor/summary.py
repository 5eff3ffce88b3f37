"""The plain data of a comparison of new rows with a model's training rows."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from steepest.drift.change import Change
from steepest.drift.profile import Profile
from steepest.tables import Note


@dataclass(eq=False, repr=False, kw_only=True)
class MonitorSummary:
    profile: Profile
    file: str | None
    rows: int
    changes: list[Change]  # One for each column: those that matter first, each part by effect.
    answer_changes: list[Change]
    is_fatal: bool  # Whether ``predict`` would stop.
    sample: pl.DataFrame  # Of the typed rows.
    answers: list[pl.Series]  # To those.
    evaluation: Any  # What ``evaluate`` returns, if the rows have labels.
    notes: list[Note]
    seconds: float = 0.0

    @property
    def alarms(self) -> list[Change]:
        """The changes that matter: of the columns, and then of the answers."""
        return [one for one in (*self.changes, *self.answer_changes) if one.matters]

    @property
    def status(self) -> str:
        """``"ok"``; ``"changed"``; or ``"unusable"``, if ``predict`` would stop."""
        return "unusable" if self.is_fatal else "changed" if self.alarms else "ok"
