"""What ``train`` returns."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import steepest
from steepest.diagnosis.splits import SplitPlan
from steepest.jobs.outputs import (
    MODEL,
    REPORT,
    RESULT,
    OutputFolder,
    PathLike,
    plain,
    run_name,
    write_json,
)
from steepest.jobs.training.model import Predictor, SupervisedModel
from steepest.jobs.training.scoring import Score, Scored, mean_scores
from steepest.jobs.training.thresholds import Threshold
from steepest.report import Report
from steepest.storage import save
from steepest.tables import Note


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
    diagnosis: Any = None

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


@dataclass(eq=False, repr=False)
class TrainResult:
    """``model`` is ready to predict. ``targets`` has the details for each target."""

    model: SupervisedModel
    targets: list[TargetResult]
    file: str | None
    rows_read: int
    reading_notes: list[Note]
    seed: int
    seconds: float

    @property
    def scores(self) -> dict[str, Score]:
        """Test scores by metric. For several targets, the means of those that have no unit."""
        return mean_scores([target.test for target in self.targets])

    @property
    def diagnosis(self) -> Any:
        """A ``Diagnosis``, or ``None`` if it was skipped. See ``targets`` if there are several."""
        return self.targets[0].diagnosis if len(self.targets) == 1 else None

    def to_dict(self) -> dict[str, Any]:
        """The contents of result.json."""
        each = [target.to_dict() for target in self.targets]
        if len(each) == 1:
            facts = each[0]
        else:
            means = {name: asdict(score) for name, score in self.scores.items()}
            facts = {"task": self.task, "scores": means, "targets": each, "diagnosis": None}
        source = {"steepest": steepest.__version__, "file": self.file, "rows_read": self.rows_read}
        notes = [asdict(note) for note in self.reading_notes]
        return plain(
            source | facts | {"reading": notes, "seed": self.seed, "seconds": self.seconds}
        )

    @property
    def task(self) -> str:
        targets = [target.predictor.target for target in self.targets]
        if len(targets) == 1:
            return targets[0].task
        return "multi-label" if all(target.n_classes == 2 for target in targets) else "multi-output"

    def report(self) -> Report:
        """The page of report.html. Its summary is what the terminal shows."""
        from steepest.jobs.training.report import build_report

        return build_report(self)

    def save(self, out: PathLike | OutputFolder | None = None, *, force: bool = False) -> Path:
        """Write the model, report.html and result.json, and return their folder."""
        folder = (
            out if isinstance(out, OutputFolder) else OutputFolder(out, run_name(self.file), force)
        )
        with folder.writing() as stage:
            save(self.model, stage / MODEL)
            write_json(self.to_dict(), stage / RESULT)
            self.report().save(stage / REPORT)
        return folder.path

    def __repr__(self) -> str:
        return self.report().to_text()

    def _repr_html_(self) -> str:
        return self.report()._repr_html_()
