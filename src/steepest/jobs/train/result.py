"""What ``train`` returns."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from steepest.core.run_files import TEST_ROWS_FILE
from steepest.diagnosis.results import Diagnosis
from steepest.diagnosis.verdict import ORDER
from steepest.jobs.results import Result
from steepest.jobs.scoring import Score, mean_scores
from steepest.jobs.train.report import build_report
from steepest.jobs.train.target_result import TargetResult
from steepest.models.supervised import SupervisedModel
from steepest.report import Report, count


@dataclass(eq=False, repr=False, kw_only=True)
class TrainResult(Result):
    """What ``train`` returns. ``targets`` has the details for each target."""

    job = "train"
    model: SupervisedModel
    targets: list[TargetResult]
    rows_read: int
    settings: dict[str, Any]  # The arguments that were given.

    @property
    def scores(self) -> dict[str, Score]:
        """Test scores by metric. For several targets, the means of those that have no unit."""
        return mean_scores([target.test for target in self.targets])

    @property
    def diagnosis(self) -> Diagnosis | None:
        """``None`` if it was skipped. With several targets, that of the one with the gravest
        verdict, and then the least gain on the trivial model, with the findings of all.
        """
        weakest = self._weakest()
        if weakest.diagnosis is None or len(self.targets) == 1:
            return weakest.diagnosis
        diagnoses = [target.diagnosis for target in [weakest, *self.targets] if target.diagnosis]
        by_message = {finding.message: finding for one in diagnoses for finding in one.findings}
        return replace(weakest.diagnosis, findings=list(by_message.values()))

    def _weakest(self) -> TargetResult:
        def weakness(target: TargetResult) -> tuple[int, float]:
            errors = target.diagnosis and target.diagnosis.errors
            rank = ORDER.index(target.verdict.code) if target.verdict else len(ORDER)
            return -rank, errors.validation / (errors.trivial or 1) if errors else -1

        return max(self.targets, key=weakness)

    def test_rows(self) -> pl.DataFrame:
        """For each target and test row, the truth and what the scored model said."""
        return pl.concat(target.test_rows() for target in self.targets)

    def write_extra_files(self, folder: Path) -> None:
        self.test_rows().write_parquet(folder / TEST_ROWS_FILE)

    def json_fields(self) -> dict[str, Any]:
        per_target = [target.to_dict() for target in self.targets]
        if len(per_target) == 1:
            return {"rows_read": self.rows_read, "settings": self.settings} | per_target[0]
        weakest, diagnosis = self._weakest(), self.diagnosis
        name, verdict = weakest.predictor.target.name, weakest.verdict
        return {
            "rows_read": self.rows_read,
            "settings": self.settings,
            "verdict": verdict and verdict.code,
            "task": self.task,
            "scores": {metric: asdict(score) for metric, score in self.scores.items()},
            "targets": per_target,
            "diagnosis": diagnosis and {"target": name} | diagnosis.to_dict(),
        }

    @property
    def task(self) -> str:
        targets = [target.predictor.target for target in self.targets]
        if len(targets) == 1:
            return targets[0].task
        return "multi-label" if all(target.n_classes == 2 for target in targets) else "multi-output"

    def report(self) -> Report:
        task = self.task
        if task == "classification":
            task = f"classification into {self.targets[0].predictor.target.n_classes} classes"
        size = f"{count(self.rows_read, 'row')}, {count(len(self.model.schema.columns), 'feature')}"
        subtitle = self.subtitle(f"{size}, {task}")
        return build_report(self.targets, self.notes, self.reading, subtitle)
