"""How one target's model was chosen, and how it did."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import polars as pl

from steepest.diagnosis.results import Diagnosis
from steepest.diagnosis.verdict import Verdict
from steepest.drift.profile import Response
from steepest.jobs.scoring import HoldoutScores
from steepest.jobs.train.telling_words import TellingWords
from steepest.jobs.train.thresholds import Threshold
from steepest.model_selection.intervals import Estimate
from steepest.model_selection.splits import SplitPlan
from steepest.models.supervised import Predictor
from steepest.tables import Note


@dataclass(eq=False, kw_only=True)
class TargetResult:
    predictor: Predictor
    test: HoldoutScores
    plan: SplitPlan  # Of the rows that are not test rows.
    test_was_given: bool
    folds: int
    threshold: Threshold | None
    leaderboard: list[dict[str, Any]]
    validation: Estimate  # The model's error out of fold.
    validated_rows: int
    response: Response  # To those rows. The final model has seen them, and would be too sure.
    notes: list[Note]
    fitted_rows: int
    interrupted: bool = False
    diagnosis: Diagnosis | None = None
    telling_words: list[TellingWords] = field(default_factory=list)
    objection: Verdict | None = None  # What the test rows say against the model.

    @property
    def verdict(self) -> Verdict | None:
        """Without a diagnosis, there is one only if the test rows speak against the model."""
        if self.diagnosis is None:
            return self.objection
        return Verdict(self.diagnosis.verdict, self.diagnosis.reason)

    def test_rows(self) -> pl.DataFrame:
        """The test rows' truth and predictions, by which ``compare`` pairs two runs."""
        test, rows = self.test, self.test.rows
        outputs = pl.Series(test.outputs.reshape(len(rows), -1)).arr.to_list()
        return pl.DataFrame({"row": rows.positions + 1}).with_columns(
            target=pl.lit(self.predictor.target.name),
            actual=rows.y.astype(float),
            outputs=outputs,
            weight=np.ones(len(rows)) if rows.weights is None else rows.weights,
            unit=(np.arange(len(rows)) if test.units is None else test.units).astype(np.int64),
        )

    def to_dict(self) -> dict[str, Any]:
        plan = self.plan
        facts = self.predictor.describe() | self.test.to_dict()
        if self.threshold is not None:
            facts["threshold_reason"] = self.threshold.reason
        if self.telling_words:
            facts["telling_words"] = [asdict(one) for one in self.telling_words]
        return facts | {
            "verdict": self.verdict and self.verdict.code,
            "rows": {"train": len(plan), "test": len(self.test.rows), "final": self.fitted_rows},
            "split": {
                "kind": plan.kind,
                "columns": plan.columns,
                "reason": plan.reason,
                "folds": self.folds,
                "test_was_given": self.test_was_given,
            },
            "features": self.predictor.features,
            "leaderboard": self.leaderboard,
            "notes": [asdict(note) for note in self.notes],
            "interrupted": self.interrupted,
            "diagnosis": None if self.diagnosis is None else self.diagnosis.to_dict(),
        }
