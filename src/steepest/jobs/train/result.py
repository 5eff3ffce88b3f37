"""What ``train`` returns."""

from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

from steepest.jobs.results import Result
from steepest.jobs.scoring import Score, Scored, mean_scores
from steepest.jobs.train.thresholds import Threshold
from steepest.model_selection.splits import SplitPlan
from steepest.models.supervised import Predictor, SupervisedModel
from steepest.report import Report
from steepest.tables import Note

if TYPE_CHECKING:
    from steepest.diagnosis.results import Diagnosis


@dataclass(eq=False)
class TargetResult:
    """How one target's model was chosen, and how it did."""

    predictor: Predictor
    test: Scored
    plan: SplitPlan  # Of the rows that are not test rows.
    test_was_given: bool
    folds: int
    threshold: Threshold | None
    leaderboard: list[dict[str, Any]]
    notes: list[Note]
    fitted_rows: int
    interrupted: bool = False
    diagnosis: "Diagnosis | None" = None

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


@dataclass(eq=False, repr=False, kw_only=True)
class TrainResult(Result):
    """What ``train`` returns. ``targets`` has the details for each target."""

    job = "train"
    model: SupervisedModel
    targets: list[TargetResult]
    rows_read: int

    @property
    def scores(self) -> dict[str, Score]:
        """Test scores by metric. For several targets, the means of those that have no unit."""
        return mean_scores([target.test for target in self.targets])

    @property
    def diagnosis(self) -> "Diagnosis | None":
        """``None`` if it was skipped. With several targets, that of the one whose model gains
        least on the trivial one, with the findings of all.
        """
        weakest = self._weakest()
        if weakest.diagnosis is None or len(self.targets) == 1:
            return weakest.diagnosis
        each = (one.diagnosis.findings for one in [weakest, *self.targets] if one.diagnosis)
        found = {finding.message: finding for findings in each for finding in findings}
        return replace(weakest.diagnosis, findings=list(found.values()))

    def _weakest(self) -> TargetResult:
        def error_left(target: TargetResult) -> float:
            errors = target.diagnosis and target.diagnosis.errors
            return errors.validation / (errors.trivial or 1) if errors else -1

        return max(self.targets, key=error_left)

    def facts(self) -> dict[str, Any]:
        each = [target.to_dict() for target in self.targets]
        if len(each) == 1:
            return {"rows_read": self.rows_read} | each[0]
        name, diagnosis = self._weakest().predictor.target.name, self.diagnosis
        return {
            "rows_read": self.rows_read,
            "task": self.task,
            "scores": {metric: asdict(score) for metric, score in self.scores.items()},
            "targets": each,
            "diagnosis": diagnosis and {"target": name} | diagnosis.to_dict(),
        }

    @property
    def task(self) -> str:
        targets = [target.predictor.target for target in self.targets]
        if len(targets) == 1:
            return targets[0].task
        return "multi-label" if all(target.n_classes == 2 for target in targets) else "multi-output"

    def report(self) -> Report:
        from steepest.jobs.train.report import build_report

        return build_report(self)
