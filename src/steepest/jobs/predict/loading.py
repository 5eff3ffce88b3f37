"""Load a model that is to be applied to a table."""

import os
from typing import Any

from steepest.core.errors import SteepestError
from steepest.models.table_model import TableModel
from steepest.storage import load

# By the package that a model of another kind comes from.
_REMEDIES = {
    "recommend": "Use: steepest recommend user MODEL USER",
    "rl": "Use: steepest agent play MODEL",
    "images": "Give it images: steepest predict MODEL FOLDER",
}


def load_table_model(model: object) -> Any:
    """``model``, loaded if it is a path, provided that it is a ``TableModel``."""
    model = load(model) if isinstance(model, str | os.PathLike) else model
    if isinstance(model, TableModel):
        return model
    packages = type(model).__module__.split(".")
    remedies = (_REMEDIES[package] for package in packages if package in _REMEDIES)
    remedy = next(remedies, "Use a model from train, cluster, pca or detect.")
    raise SteepestError(f"This {type(model).__name__} does not work on tables. {remedy}")
