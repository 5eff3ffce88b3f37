"""``evaluate``: score a saved model on new labelled rows."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from steepest.core.errors import SteepestError
from steepest.core.validation import check_number
from steepest.jobs.notes import note_items
from steepest.jobs.outputs import plain
from steepest.jobs.predict.run import table_model
from steepest.jobs.results import Reported
from steepest.jobs.score_blocks import (
    confusion_table,
    headline,
    scores_by_target,
    scores_table,
)
from steepest.jobs.scoring import (
    Score,
    Scored,
    independent_units,
    labelled_rows,
    mean_scores,
    read_labelled,
    score_rows,
)
from steepest.models.supervised import SupervisedModel
from steepest.report import Block, Report, listed
from steepest.tables import Note, ReadOptions
from steepest.tables.forks import needs_engine

if TYPE_CHECKING:
    from steepest.jobs.detect.evaluation import DetectorEvaluation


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
) -> "Evaluation | DetectorEvaluation":
    """Score a saved model on new labelled rows, beside the trivial model.

    Parameters
    ----------
    model
        A model from ``train``, or from ``detect`` with a label; or the path of a saved one.
    data
        A path or a frame that has the target. The weight, group and time columns of training are
        used if it has them. The threshold and the trivial model are those of training.
    metric
        For a model from ``train``, the score to put first.
    seed, options
        The seed of the intervals, and overrides for reading the table.
    """
    check_number("--seed", seed, 0, 2**31 - 1, whole=True)
    model = table_model(model)
    if getattr(model, "labelled_schema", None) is None:
        raise SteepestError(
            f"This model is from {model.job}, and has no target to score. Apply it with "
            "steepest predict, or give a model from train, or from detect with --label."
        )
    is_supervised = isinstance(model, SupervisedModel)
    if metric and not is_supervised:
        raise SteepestError("--metric does not apply to a model from detect. Leave it out.")
    targets = model.targets if is_supervised else [model.label.name]
    table = read_labelled(data, model.labelled_schema, model.schema.names, targets, options)
    tests, notes = [], list[Note]()
    if model.has_digest(table.frame, model.training_digest):
        message = "These are the rows that the model learnt from, so the scores are too good."
        notes.append(Note("test-overlap", (), f"{message} Score it on new rows."))
    if not is_supervised:
        from steepest.jobs.detect.evaluation import DetectorEvaluation

        return DetectorEvaluation.of(model, model.label, table, notes, seed)
    for predictor in model.predictors:
        rows = labelled_rows(table, predictor.target, model.weight, notes)
        task = predictor.target.task
        units = independent_units(rows, task, predictor.features, model.group, model.time)
        tests.append(score_rows(predictor, rows, units, metric, seed))
    return Evaluation(model, tests, [*notes, *table.notes])
