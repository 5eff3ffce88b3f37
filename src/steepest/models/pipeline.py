"""One learner with its preprocessing, from a typed frame to predictions."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Self, cast

import numpy as np
import polars as pl
from scipy import sparse
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if

from steepest.core.estimator import Estimator
from steepest.model_selection.estimators import StagedEstimator
from steepest.models.basis_expansion import BasisExpansion
from steepest.models.generators import FeatureGenerator
from steepest.models.history import History, NoCorrection
from steepest.models.network_inputs import NetworkInputs
from steepest.models.target_encoding import TargetEncoder
from steepest.tables import TableEncoder, load_table

_BESIDE_NGRAMS = 0.25
_NOT_SETTINGS = (
    "categorical_features",
    "early_stopping",
    "monotonic_cst",
    "n_jobs",
    "random_state",
    "verbose",
    "warm_start",
)


Expander = BasisExpansion | TargetEncoder | NetworkInputs


class FirstStage(NamedTuple):
    """A frame to a matrix: the encoder's features, then those of each generator."""

    encoder: TableEncoder
    generators: Sequence[FeatureGenerator]

    def transform(self, X: Any) -> Any:
        X = self.typed(X)
        return _side_by_side([one.transform(X) for one in (self.encoder, *self.generators)])

    def typed(self, X: Any) -> Any:
        if isinstance(X, pl.DataFrame) or not self.generators:
            return X
        schema = self.encoder.schema
        return load_table(X, schema, optional=schema.names if schema else ()).features


class TablePipeline(StagedEstimator, Estimator):
    """A frame's features, their expansion for one kind of learner, and the learner.

    Columns are matched by name, so it can be refitted on fewer columns or on more.

    Parameters
    ----------
    encoder : TableEncoder
        Makes features of each column.
    expander : BasisExpansion, TargetEncoder or NetworkInputs
        Makes of those the features that suit the learner.
    learner : estimator
        A classifier or a regressor.
    monotonic : dict, default=None
        1 or -1 by the name of a column of numbers, for the learner's ``monotonic_cst``.
    generators : sequence of FeatureGenerator, default=()
        Make more features, of several columns or with the target's help.
    corrects : bool, default=False
        Whether the learner only corrects the forecast of the first generator, a ``History``. A
        tree could not follow a trend otherwise.
    """

    def __init__(
        self,
        encoder: TableEncoder,
        expander: Expander,
        learner: Any,
        monotonic: dict[str, int] | None = None,
        generators: Sequence[FeatureGenerator] = (),
        corrects: bool = False,
    ) -> None:
        self.encoder = encoder
        self.expander = expander
        self.learner = learner
        self.monotonic = monotonic
        self.generators = generators
        self.corrects = corrects

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        y = np.asarray(y)
        return self.fit_rest(*self.fit_first_stage(X, y, sample_weight), y, sample_weight)

    def fit_rest(self, first: FirstStage, X: Any, y: np.ndarray, weights: Any) -> Self:
        """Adopt a fitted first stage, whose output is ``X``, and fit the other two."""
        X = self._fit_expander(first, X, y, weights)
        self.learner.fit(X, self.learner_target(X, y), sample_weight=weights)
        return self

    def fit_preprocess(self, X: Any, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """Fit all but the learner, and return the learner's matrix."""
        return self._fit_expander(*self.fit_first_stage(X, y, weights), y, weights)

    def fit_first_stage(
        self, X: Any, y: np.ndarray, weights: np.ndarray | None
    ) -> tuple[FirstStage, Any]:
        schema, first = self.encoder.schema, self.first_stage
        if schema and isinstance(X, pl.DataFrame) and (new := set(X.columns) - set(schema.names)):
            added = load_table(X.select(sorted(new))).schema.columns
            self.encoder.schema = dataclasses.replace(schema, columns=(*schema.columns, *added))
        X = first.typed(X)
        generated = [one.fit_transform(X, y, weights) for one in self.generators]
        return first, _side_by_side([self.encoder.fit_transform(X), *generated])

    def _fit_expander(
        self, first: FirstStage, X: Any, y: np.ndarray, weights: np.ndarray | None
    ) -> Any:
        self.encoder, self.generators = first
        y, categorical = self.learner_target(X, y), self.encoder.categorical_
        categorical = np.pad(categorical, (0, X.shape[1] - len(categorical)))
        if isinstance(self.expander, BasisExpansion):
            X = self.expander.fit(X, y).transform(X)
        else:
            X = self.expander.fit_transform(X, y, categorical, weights)
        if isinstance(self.expander, TargetEncoder) and not isinstance(self.learner, NoCorrection):
            self.learner.categorical_features = np.flatnonzero(self.expander.categorical_).tolist()
        if self.monotonic:
            self.learner.monotonic_cst = feature_directions(
                self.encoder, self.monotonic, X.shape[1]
            )
        return X

    @property
    def first_stage(self) -> FirstStage:
        return FirstStage(self.encoder, self.generators)

    def first_stage_key(self) -> Hashable:
        """Equal for pipelines whose first stages, fitted on the same rows, would be equal."""
        return _parameter_key([self.encoder, *self.generators])

    def resume(
        self, first_stage: Any, X: Any, y: np.ndarray, weights: np.ndarray | None, X_val: Any
    ) -> tuple[Any, Any]:
        return self._fit_expander(first_stage, X, y, weights), self.expander.transform(X_val)

    def offset(self, X: Any) -> np.ndarray | None:
        if not self.corrects:
            return None
        return cast(History, self.generators[0]).forecasts(X[:, self.encoder.n_features_out_])

    def learner_target(self, X: Any, y: np.ndarray) -> np.ndarray:
        return y if (offset := self.offset(X)) is None else y - offset

    def preprocess(self, X: Any) -> Any:
        return self.expander.transform(self.first_stage.transform(X))

    def predict(self, X: Any) -> np.ndarray:
        return self.predict_matrix(self.preprocess(X))

    def predict_matrix(self, X: Any) -> np.ndarray:
        """From the learner's matrix."""
        predictions, offset = self.learner.predict(X), self.offset(X)
        return predictions if offset is None else predictions + offset

    @available_if(lambda self: hasattr(self.learner, "predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        return self.learner.predict_proba(self.preprocess(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        score = accuracy_score if hasattr(self, "classes_") else r2_score
        return score(y, self.predict(X), sample_weight=sample_weight)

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


def _side_by_side(blocks: list[Any]) -> Any:
    if not any(map(sparse.issparse, blocks)):
        return np.hstack(blocks) if len(blocks) > 1 else blocks[0]
    # One penalty then suits both: the standardised columns, and rows of n-grams of length 1.
    parts = [
        one if sparse.issparse(one) else sparse.csr_array(_BESIDE_NGRAMS * one) for one in blocks
    ]
    return sparse.hstack(parts, format="csr", dtype=np.float64)


def _parameter_key(value: Any) -> Hashable:
    if isinstance(value, Estimator):
        return type(value).__name__, _parameter_key([*value.get_params(deep=False).values()])
    return tuple(map(_parameter_key, value)) if isinstance(value, list | tuple) else value


def feature_directions(encoder: TableEncoder, monotonic: dict[str, int], width: int) -> list[int]:
    """A ``monotonic_cst`` for ``width`` features. A number's own value is the first of its."""
    sources, directions = encoder.source_columns_, [0] * width
    for name in monotonic.keys() & {*sources}:
        directions[sources.index(name)] = monotonic[name]
    return directions
