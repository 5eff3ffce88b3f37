"""One candidate, from a typed frame to predictions."""

import dataclasses
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.pipeline import Pipeline

from steepest.tables import load_table

_NOT_SETTINGS = ("categorical_features", "early_stopping", "n_jobs", "random_state", "verbose")


class TablePipeline(Pipeline):
    """The steps ``encode``, ``expand`` and ``learn``, where each is told which features are
    categories. So it can be refitted on fewer columns, or on more.
    """

    def prepare(self, frame: Any, y: np.ndarray) -> np.ndarray:
        """Fit all but the learner, and return the learner's matrix."""
        encoder = self.steps[0][1]
        schema = encoder.schema
        if isinstance(frame, pl.DataFrame) and (new := set(frame.columns) - set(schema.names)):
            added = load_table(frame.select(sorted(new))).schema.columns
            encoder.schema = dataclasses.replace(schema, columns=(*schema.columns, *added))
        return self.expand(encoder.fit_transform(frame), y, encoder.categorical_)

    def expand(self, encoded: np.ndarray, y: np.ndarray, categorical: np.ndarray) -> np.ndarray:
        expander = self.steps[1][1]
        X = expander.fit_transform(encoded, y, categorical=categorical)
        if hasattr(self.learner, "categorical_features"):
            self.learner.categorical_features = np.flatnonzero(expander.categorical_).tolist()
        return X

    def matrix(self, frame: Any) -> np.ndarray:
        return self.steps[1][1].transform(self.steps[0][1].transform(frame))

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, learn__sample_weight: Any = None
    ) -> Self:
        weights = learn__sample_weight if sample_weight is None else sample_weight
        self.learner.fit(self.prepare(X, np.asarray(y)), y, sample_weight=weights)
        return self

    @property
    def learner(self) -> Any:
        return self.steps[-1][1]

    def parameter_paths(self) -> dict[str, str]:
        """The parameters that ``--set`` can name, and what ``set_params`` calls them."""
        paths = {
            name: f"{step}__{name}" for step, part in self.steps[1:] for name in part.get_params()
        }
        return {name: path for name, path in paths.items() if name not in _NOT_SETTINGS}

    def settings(self) -> dict[str, Any]:
        """The parameters that differ from their estimator's defaults."""
        return {
            name: value
            for _, part in self.steps[1:]
            for name, value in part.get_params().items()
            if name not in _NOT_SETTINGS and value != getattr(type(part)(), name)
        }


def outputs(learner: Any, X: np.ndarray, n_classes: int | None) -> np.ndarray:
    """Numbers (rows,), or probabilities (rows, n_classes) even if the learner met fewer classes."""
    if not n_classes:
        return learner.predict(X)
    found = learner.predict_proba(X)
    if found.shape[1] == n_classes:
        return found
    probabilities = np.zeros((len(X), n_classes))
    probabilities[:, learner.classes_] = found[:, : len(learner.classes_)]
    return probabilities
