"""``evaluate``: score a saved model on new labelled rows."""

from dataclasses import asdict, dataclass
from typing import Any

from steepest.core.errors import SteepestError
from steepest.core.validation import check_number
from steepest.jobs.notes import note_items
from steepest.jobs.outputs import plain
from steepest.jobs.predict import table_model
from steepest.jobs.results import Reported
from steepest.jobs.training.model import SupervisedModel
from steepest.jobs.training.score_blocks import (
    confusion_table,
    headline,
    scores_by_target,
    scores_table,
)
from steepest.jobs.training.scoring import (
    Score,
    Scored,
    independent_units,
    labelled_rows,
    mean_scores,
    read_labelled,
    score_rows,
)
from steepest.report import Block, Report, listed
from steepest.tables import Note, ReadOptions
from steepest.tables.forks import needs_engine


@dataclass(eq=False, repr=False)
class Evaluation(Reported):
    """``tests`` has one entry for each of the model's targets."""

    model: SupervisedModel
    tests: list[Scored]
    notes: list[Note]

    @property
    def scores(self) -> dict[str, Score]:
        """Scores by metric. For several targets, the means of those that have no unit."""
        return mean_scores(self.tests)

    def to_dict(self) -> dict[str, Any]:
        each = [
            predictor.describe() | {"rows": len(test.rows)} | test.to_dict()
            for predictor, test in zip(self.model.predictors, self.tests, strict=True)
        ]
        means = {name: asdict(score) for name, score in self.scores.items()}
        facts = each[0] if len(each) == 1 else {"scores": means, "targets": each}
        return plain({"job": "evaluate"} | facts | {"notes": [asdict(note) for note in self.notes]})

    def report(self) -> Report:
        predictors, blocks = self.model.predictors, list[Block]()
        if len(predictors) == 1:
            [predictor], [test] = predictors, self.tests
            blocks += [headline(predictor, test, "row"), scores_table(test.scores, "Score")]
            blocks += confusion_table(predictor, test)
        else:
            blocks += scores_by_target(predictors, self.tests)
        return Report(f"Scores for {listed(self.model.targets)}", blocks + note_items(self.notes))


@needs_engine
def evaluate(
    model: Any,
    data: Any,
    *,
    metric: str | None = None,
    seed: int = 0,
    options: ReadOptions | None = None,
) -> Evaluation:
    """Score a model from ``train``, or its path, on ``data``: a path or a frame with the target.

    The trivial model and the threshold are those of training. The weight, group and time columns
    of training are used if ``data`` has them. ``seed`` is for the intervals.
    """
    check_number("--seed", seed, 0, 2**31 - 1, whole=True)
    model = table_model(model)
    if not isinstance(model, SupervisedModel):
        raise SteepestError(
            f"This model is from {model.job}, and has no target to score. Apply it with "
            "steepest predict, or give a model from train."
        )
    table = read_labelled(data, model.labelled_schema, model.schema.names, model.targets, options)
    tests, notes = [], list[Note]()
    if model.training_digest == model.digest(table.frame):
        message = "These are the rows that the model learnt from, so the scores are too good."
        notes.append(Note("test-overlap", (), f"{message} Score it on new rows."))
    for predictor in model.predictors:
        rows = labelled_rows(table, predictor.target, model.weight, notes)
        task = predictor.target.task
        units = independent_units(rows, task, predictor.features, model.group, model.time)
        tests.append(score_rows(predictor, rows, units, metric, seed))
    return Evaluation(model, tests, [*notes, *table.notes])
