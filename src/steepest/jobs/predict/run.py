"""``predict``: the input's own cells, with a saved model's answers beside them."""

import polars as pl

from steepest.core.files import PathLike
from steepest.core.settings import default_settings
from steepest.jobs.outputs import check_output_file
from steepest.jobs.predict.loading import load_table_model
from steepest.jobs.predict.result import Predictions, output_columns
from steepest.jobs.running import document_shared_parameters, table_job
from steepest.models.table_model import TableModel, warn_of
from steepest.tables import ReadOptions, check_table_path, load_table, write_table
from steepest.tables.formats.sources import TableLike


@default_settings
@document_shared_parameters
def predict(
    model: TableModel | PathLike,
    data: TableLike,
    *,
    interval: float | None = None,
    explain: bool = False,
    allow_drift: bool = False,
    options: ReadOptions | None = None,
) -> pl.DataFrame:
    """The rows of ``data`` in their own order, with a model's columns added at the right.

    A column that matters to the model and has plainly changed since training gets a
    ``DriftWarning``.

    Parameters
    ----------
    model : model or path
        A model from ``train``, ``cluster``, ``pca`` or ``detect``, or the path of a saved one.
    data : path, DataFrame or dict
        A file, folder or glob; a pandas or Polars frame; or a dict. Columns are matched by name,
        and none is replaced.
    """
    loaded = load_table_model(model)
    table = load_table(data, loaded.schema, options)
    warn_of(loaded.check(table, allow_drift))
    outputs = output_columns(table, loaded, {"interval": interval, "explain": explain})
    return table.cells.hstack(outputs)


@table_job
def predict_to_file(
    model: TableModel | PathLike,
    data: TableLike,
    out: PathLike,
    *,
    force: bool = False,
    interval: float | None = None,
    explain: bool = False,
    allow_drift: bool = False,
    memory: str | float | None = None,
    cluster: str | None = None,
    options: ReadOptions | None = None,
) -> Predictions:
    """Write what ``predict`` gives to ``out``, a block at a time if ``memory`` demands it.

    Parameters
    ----------
    model : model or path
        A model from ``train``, ``cluster``, ``pca`` or ``detect``, or the path of a saved one.
    data : path, DataFrame or dict
        A file, folder or glob; a pandas or Polars frame; or a dict.
    out : path
        The file to write, in the format that its suffix names.
    force : bool, default=False
        Whether to replace ``out`` if it exists. An input is never replaced.
    """
    check_output_file(out, force, inputs=[data, model])
    check_table_path(out)
    predict_options = {"interval": interval, "explain": explain}
    predictions = Predictions.of(model, data, options, memory, predict_options, allow_drift)
    write_table(predictions, out, predictions.decimal)
    warn_of(predictions.notes)
    return predictions
