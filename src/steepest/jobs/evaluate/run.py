"""``evaluate``: score a saved model on new labelled rows."""

from typing import TYPE_CHECKING, Any

from steepest.core.errors import SteepestError
from steepest.core.validation import check_number
from steepest.jobs.evaluate.result import Evaluation
from steepest.jobs.predict.loading import load_table_model
from steepest.jobs.scoring import (
    independent_units,
    labelled_rows,
    read_labelled,
    score_rows,
)
from steepest.models.supervised import SupervisedModel
from steepest.tables import Note, ReadOptions
from steepest.tables.forks import fork_safe

if TYPE_CHECKING:
    from steepest.jobs.detect.evaluation import DetectorEvaluation


@fork_safe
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
    model : model or path
        A model from ``train``, or from ``detect`` with a label.
    data : path or frame
        Rows that have the target. The weight, group and time columns of training are used if it
        has them. The threshold and the trivial model are those of training.
    metric : str, default=None
        For a model from ``train``, the score to put first.
    seed : int, default=0
        Seeds the bootstrap of the intervals.
    options : ReadOptions, default=None
        Overrides for reading the table.
    """
    check_number("`seed`", seed, 0, 2**31 - 1, whole=True)
    model = load_table_model(model)
    if getattr(model, "labelled_schema", None) is None:
        raise SteepestError(
            f"This model is from {model.job}, and has no target to score. Apply it with "
            "steepest predict, or give a model from train, or from detect with `label`."
        )
    is_supervised = isinstance(model, SupervisedModel)
    if metric and not is_supervised:
        raise SteepestError("`metric` does not apply to a model from detect. Leave it out.")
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
