"""One learner with its preprocessing, from a typed frame to predictions."""

import dataclasses
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if

from steepest.core.estimator import Estimator
from steepest.model_selection.estimators import StagedEstimator
from steepest.models.basis_expansion import BasisExpansion
from steepest.models.target_encoding import TargetEncoder
from steepest.tables import TableEncoder, load_table

_NOT_SETTINGS = (
    "categorical_features",
    "early_stopping",
    "monotonic_cst",
    "n_jobs",
    "random_state",
    "verbose",
    "warm_start",
)


class TablePipeline(StagedEstimator, Estimator):
    """Three stages, each of which tells the next which features are categories.

    Columns are matched by name, so it can be refitted on fewer columns or on more.

    Parameters
    ----------
    encoder : TableEncoder
        Makes a matrix of the frame.
    expander : BasisExpansion or TargetEncoder
        Appends the features that suit the learner.
    learner : estimator
        A classifier or a regressor.
    monotonic : dict, default=None
        1 or -1 by the name of a column of numbers, for the learner's ``monotonic_cst``.
    """

    def __init__(
        self,
        encoder: TableEncoder,
        expander: BasisExpansion | TargetEncoder,
        learner: Any,
        monotonic: dict[str, int] | None = None,
    ) -> None:
        self.encoder = encoder
        self.expander = expander
        self.learner = learner
        self.monotonic = monotonic

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        matrix = self.fit_preprocess(X, np.asarray(y), sample_weight)
        self.learner.fit(matrix, y, sample_weight=sample_weight)
        return self

    def fit_preprocess(self, X: Any, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """Fit all but the learner, and return the learner's matrix."""
        schema = self.encoder.schema
        if schema and isinstance(X, pl.DataFrame) and (new := set(X.columns) - set(schema.names)):
            added = load_table(X.select(sorted(new))).schema.columns
            self.encoder.schema = dataclasses.replace(schema, columns=(*schema.columns, *added))
        return self._fit_expander(self.encoder.fit_transform(X), y, weights)

    def _fit_expander(
        self, encoded: np.ndarray, y: np.ndarray, weights: np.ndarray | None
    ) -> np.ndarray:
        if isinstance(self.expander, BasisExpansion):
            X = self.expander.fit(encoded, y).transform(encoded)
        else:
            X = self.expander.fit_transform(encoded, y, self.encoder.categorical_, weights)
            self.learner.categorical_features = np.flatnonzero(self.expander.categorical_).tolist()
        if self.monotonic:
            self.learner.monotonic_cst = feature_directions(
                self.encoder, self.monotonic, X.shape[1]
            )
        return X

    def first_stage(self) -> TableEncoder:
        return self.encoder

    def resume(
        self, first_stage: Any, X: Any, y: np.ndarray, weights: np.ndarray | None, X_val: Any
    ) -> tuple[Any, Any]:
        self.encoder = first_stage
        return self._fit_expander(X, y, weights), self.expander.transform(X_val)

    def preprocess(self, X: Any) -> np.ndarray:
        return self.expander.transform(self.encoder.transform(X))

    def predict(self, X: Any) -> np.ndarray:
        return self.learner.predict(self.preprocess(X))

    @available_if(lambda self: hasattr(self.learner, "predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        return self.learner.predict_proba(self.preprocess(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        return self.learner.score(self.preprocess(X), y, sample_weight=sample_weight)

    @property
    def classes_(self) -> np.ndarray:
        return self.learner.classes_

    def setting_paths(self) -> dict[str, str]:
        """The parameters that a user can set, and what ``set_params`` calls them."""
        return {
            name: f"{stage}__{name}"
            for stage in ("expander", "learner")
            for name in getattr(self, stage).get_params()
            if name not in _NOT_SETTINGS
        }

    def settings(self) -> dict[str, Any]:
        """Those of these parameters that differ from their defaults."""
        return {
            name: value
            for stage in (self.expander, self.learner)
            for name, value in stage.get_params().items()
            if name not in _NOT_SETTINGS and value != getattr(type(stage)(), name)
        }

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self.learner, "n_features_in_")

    def __sklearn_tags__(self) -> Tags:
        inputs = get_tags(self.encoder).input_tags
        return dataclasses.replace(get_tags(self.learner), input_tags=inputs)


def feature_directions(encoder: TableEncoder, monotonic: dict[str, int], width: int) -> list[int]:
    """A ``monotonic_cst`` for ``width`` features. A number's own value is the first of its."""
    sources, directions = encoder.source_columns_, [0] * width
    for name in monotonic.keys() & {*sources}:
        directions[sources.index(name)] = monotonic[name]
    return directions
