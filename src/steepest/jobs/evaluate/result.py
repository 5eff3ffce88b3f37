"""What ``evaluate`` returns for a model from ``train``."""

from dataclasses import asdict, dataclass
from typing import Any

from steepest.jobs.notes import note_items
from steepest.jobs.outputs import to_jsonable
from steepest.jobs.results import ReportMixin, Score
from steepest.jobs.score_blocks import confusion_table, holdout_table, opening, scores_by_target
from steepest.jobs.scoring import HoldoutScores, mean_scores
from steepest.models.supervised import SupervisedModel
from steepest.report import Block, Report, listed
from steepest.tables import Note


@dataclass(eq=False, repr=False)
class Evaluation(ReportMixin):
    """``tests`` has one entry for each of the model's targets."""

    model: SupervisedModel
    tests: list[HoldoutScores]
    notes: list[Note]

    @property
    def scores(self) -> dict[str, Score]:
        """Scores by metric. For several targets, the means of those that have no unit."""
        return mean_scores(self.tests)

    def to_dict(self) -> dict[str, Any]:
        per_target = [
            predictor.describe() | {"rows": len(test.rows)} | test.to_dict()
            for predictor, test in zip(self.model.predictors, self.tests, strict=True)
        ]
        means = {name: asdict(score) for name, score in self.scores.items()}
        facts = per_target[0] if len(per_target) == 1 else {"scores": means, "targets": per_target}
        return to_jsonable(
            {"job": "evaluate"} | facts | {"notes": [asdict(note) for note in self.notes]}
        )

    def report(self) -> Report:
        predictors, blocks = self.model.predictors, list[Block]()
        if len(predictors) == 1:
            [predictor], [test] = predictors, self.tests
            blocks += [opening(test, "row"), holdout_table(test, "row")]
            blocks += confusion_table(predictor, test, "row")
        else:
            blocks += scores_by_target(predictors, self.tests)
        return Report(f"Scores for {listed(self.model.targets)}", blocks + note_items(self.notes))
