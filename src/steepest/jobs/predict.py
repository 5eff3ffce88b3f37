"""``predict``: the input's own cells, with a saved model's answers beside them."""

import os
from typing import Any

import polars as pl

from steepest.core.errors import SteepestError
from steepest.jobs.table_model import TableModel, free_name, warn_of_surprises
from steepest.storage import load
from steepest.tables import ReadOptions, Table, load_table


def predict(
    model: Any, data: Any, *, options: ReadOptions | None = None, **asked: Any
) -> pl.DataFrame:
    """``data`` (a path or a frame) in its own order, with the model's columns added at the right.

    ``model`` is any table model, or the path of a saved one. ``asked`` are the model's own
    options, such as ``interval=0.9``. No column of ``data`` is replaced.
    """
    model = table_model(model)
    table = load_table(data, model.schema, options)
    warn_of_surprises(table)
    return table.cells.hstack(added_columns(model, table, **asked))


def table_model(model: Any) -> Any:
    """``model``, loaded if it is a path, provided that it works on tables."""
    model = load(model) if isinstance(model, str | os.PathLike) else model
    if not isinstance(model, TableModel):
        raise SteepestError(
            f"This {type(model).__name__} does not know the columns of a table. Use a model saved "
            "by train, cluster, pca or detect, or open this one in Python with steepest.load."
        )
    return model


def added_columns(model: TableModel, table: Table, **asked: Any) -> pl.DataFrame:
    """The model's columns for ``table``, under names that the table does not have."""
    asked = {
        name: value for name, value in asked.items() if value is not None and value is not False
    }
    for name in asked.keys() - set(model.options):
        raise SteepestError(f"--{name} does not apply to a {type(model).__name__}. Leave it out.")
    added = model.predict_table(table.features, **asked)
    taken, columns = set(table.cells.columns), []
    for column in added:
        columns.append(column.alias(free_name(column.name, taken)))
        taken.add(columns[-1].name)
    return pl.DataFrame(columns)
