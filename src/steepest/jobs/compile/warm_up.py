"""Take a model down every path of prediction, so that all its kernels are compiled and loaded."""

import os
from typing import Any

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.jobs.recommend.presentation import annotate_recommendations
from steepest.models.supervised import SupervisedModel
from steepest.models.table_model import TableModel
from steepest.recommend import TwoStage
from steepest.recommend.base import Recommender
from steepest.storage import load
from steepest.tables import load_table

# One row has a layout of its own, and a large batch takes the SIMD and threaded kernels.
_BATCH_SIZES = (1, 2, 100, 2000)


def load_and_warm_up(model: Any) -> Any:
    """A table model, a recommender or a ``TwoStage``, loaded if ``model`` is a path."""
    model = load(model) if isinstance(model, str | os.PathLike) else model
    recommender = model.model if isinstance(model, TwoStage) else model
    if isinstance(model, TableModel):
        _warm_up_table_model(model)
    elif not isinstance(recommender, Recommender):
        raise SteepestError(
            f"This {type(model).__name__} is no table model and no recommender. Use a model from "
            "train, cluster, pca, detect or recommend fit."
        )
    elif recommender._is_fitted:
        _warm_up_recommender(recommender, model)
    else:
        raise SteepestError("This recommender has no ratings yet. Fit it, and save it again.")
    return model


def predict_options(model: TableModel) -> dict[str, Any]:
    """Each option of ``predict`` that this model can honour, with a value that it accepts."""
    predictors = model.predictors if isinstance(model, SupervisedModel) else []
    options: dict[str, Any] = {}
    if predictors and all(one.background is not None for one in predictors):
        options["explain"] = True
    if any(one.intervals for one in predictors):
        options["interval"] = 0.01  # However few rows it was validated on.
    return options


def _warm_up_table_model(model: TableModel) -> None:
    example = model.schema.example()  # A row of values, and a row of gaps.
    for n_rows in _BATCH_SIZES:
        for rows in (np.zeros(n_rows, int), np.arange(1, n_rows + 1) % 2):
            model.predict_table(example[rows], **(predict_options(model) if n_rows < 3 else {}))
    model.check(load_table(example[np.arange(20) % 2], model.schema), allow_drift=True)


def _warm_up_recommender(model: Recommender, ranker: Recommender | TwoStage) -> None:
    stranger = "an id that the model does not know"
    items = model.item_ids_[:3].tolist()
    history = pl.DataFrame({"user": stranger, "item": items, "rating": model.scale_.max})
    for n_users in _BATCH_SIZES[:3]:
        known = model.user_ids_[:n_users].tolist()
        for users in (known, [*known[1:], stranger]):
            model.predict(users, items[0])
            for options in ({}, {"only": items}, {"exclude": items}, {"history": history}):
                lists = ranker.recommend(users, explain=True, **options)  # type: ignore[arg-type]
                annotate_recommendations(model, lists, options.get("history"))
