"""``evaluate``: score a saved model on new labelled rows."""

from typing import TYPE_CHECKING

from steepest.core.errors import SteepestError
from steepest.core.files import PathLike
from steepest.core.forks import fork_safe
from steepest.core.settings import default_settings
from steepest.jobs.evaluate.result import Evaluation
from steepest.jobs.labelled import as_rates, labelled_rows, read_labelled
from steepest.jobs.predict.loading import load_table_model
from steepest.jobs.running import check_seed, document_shared_parameters
from steepest.jobs.scoring import plan_of_new_rows, score_rows
from steepest.models.supervised import SupervisedModel
from steepest.models.table_model import TableModel
from steepest.tables import Note, ReadOptions
from steepest.tables.formats.sources import TableLike

if TYPE_CHECKING:
    from steepest.jobs.detect.evaluation import DetectorEvaluation


@fork_safe
@default_settings
@document_shared_parameters
def evaluate(
    model: TableModel | PathLike,
    data: TableLike,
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
    """
    check_seed(seed)
    loaded = load_table_model(model)
    if getattr(loaded, "labelled_schema", None) is None:
        raise SteepestError(
            f"This model is from {loaded.job}, and has no target to score. Apply it with "
            "steepest predict, or give a model from train, or from detect with `label`."
        )
    is_supervised = isinstance(loaded, SupervisedModel)
    if metric and not is_supervised:
        raise SteepestError("`metric` does not apply to a model from detect. Leave it out.")
    targets = loaded.targets if is_supervised else [loaded.label.name]
    table = read_labelled(data, loaded.labelled_schema, loaded.schema.names, targets, options)
    tests, notes = [], list[Note]()
    if loaded.has_digest(table.frame, loaded.training_digest):
        message = "These are the rows that the model learnt from, so the scores are too good."
        notes.append(Note("test-overlap", (), f"{message} Score it on new rows."))
    if not is_supervised:
        from steepest.jobs.detect.evaluation import evaluate_detector

        return evaluate_detector(loaded, loaded.label, table, notes, seed)
    for predictor in loaded.predictors:
        rows = labelled_rows(table, predictor.target, loaded.weight, notes)
        task = predictor.target.task
        time = loaded.time or (None if predictor.trivial.forecasts else False)
        plan = plan_of_new_rows(rows, task, predictor.features, loaded.group, time)
        tests.append(score_rows(predictor, as_rates(rows, predictor.exposure), plan, metric, seed))
    return Evaluation(loaded, tests, [*notes, *table.notes])
