"""How one target's model was chosen, and how it did."""

from dataclasses import asdict, dataclass
from typing import Any

from steepest.diagnosis.results import Diagnosis
from steepest.jobs.scoring import HoldoutScores
from steepest.jobs.train.thresholds import Threshold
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
    notes: list[Note]
    fitted_rows: int
    interrupted: bool = False
    diagnosis: Diagnosis | None = None

    def to_dict(self) -> dict[str, Any]:
        plan = self.plan
        facts = self.predictor.describe() | self.test.to_dict()
        if self.threshold is not None:
            facts["threshold_reason"] = self.threshold.reason
        return facts | {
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
