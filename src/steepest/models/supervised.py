"""The model that ``train`` saves: preprocessing, learners, labels and thresholds."""

from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn

import numpy as np
import polars as pl
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, InputTags, RegressorTags, Tags, TargetTags

from steepest.core.errors import SteepestError
from steepest.core.settings import UsesDefaultSettings
from steepest.drift.profile import Profile, Response
from steepest.model_selection.metrics import Metric, cost_metric, decide, get_metric
from steepest.model_selection.trivial import TrivialModel
from steepest.models.blend import Blend
from steepest.models.coefficients import SCHEMA
from steepest.models.conformal import ConformalIntervals
from steepest.models.explanation import explanation_columns
from steepest.models.formulas import Formula, with_derived
from steepest.models.table_model import TableModel, unique_name
from steepest.models.target import Target
from steepest.tables import Schema


@dataclass(eq=False)
class Predictor(UsesDefaultSettings):
    """All that predicts one target. ``estimator`` takes typed ``features``, with ``derived``."""

    target: Target
    features: list[str]
    estimator: Blend
    metric_name: str
    trivial: TrivialModel
    threshold: float | None = None
    costs: tuple[float, float] | None = None  # Of a false yes and of a missed one.
    intervals: ConformalIntervals | None = None
    description: str = ""  # The names of the blend's members.
    background: pl.DataFrame | None = None  # Made-up rows to explain predictions against.
    exposure: str | None = None  # A column. ``outputs`` are then rates, for one unit of it.
    monotonic: dict[str, int] | None = None  # What ``increasing`` and ``decreasing`` named.
    derived: dict[str, Formula] | None = None  # Columns that are computed from the features.
    coefficients: pl.DataFrame | None = None  # Of one linear model: see ``coefficient_table``.

    def outputs(self, frame: pl.DataFrame) -> np.ndarray:
        """Numbers (m,), or probabilities (m, K)."""
        if frame.is_empty():
            return np.empty((0, *np.shape(self.trivial.mean)))
        # Unlike select, indexing works in a forked process.
        rows = frame if frame.columns == self.features else frame[self.features]
        rows = with_derived(rows, self.derived)
        if self.target.task == "regression":
            return np.asarray(self.estimator.predict(rows), np.float64)
        return np.asarray(self.estimator.predict_proba(rows), np.float64)

    def answers(self, frame: pl.DataFrame, outputs: np.ndarray) -> np.ndarray:
        if self.target.classes is None:
            return outputs * self.exposures(frame)
        return self.target.classes[decide(outputs, self.threshold, self.target.positive)]

    def response(self, frame: pl.DataFrame, outputs: np.ndarray) -> Response:
        """The number, the probability of "yes", or the likeliest of several classes."""
        name, classes = self.target.name, self.target.classes
        if classes is None:
            return Response.of_number(f"predicted_{name}", self.answers(frame, outputs))
        if len(classes) == 2:
            yes = self.target.positive
            return Response.of_number(f"probability of {name} = {classes[yes]}", outputs[:, yes])
        return Response.of_classes(f"predicted_{name}", classes, outputs)

    def exposures(self, frame: pl.DataFrame) -> np.ndarray | float:
        """What each row's rate is multiplied by. NaN where it is missing."""
        if self.exposure is None:
            return 1.0
        values = frame[self.exposure].cast(pl.Float64).to_numpy()
        if (values < 0).any():
            raise SteepestError(
                f"The exposure {self.exposure!r} is {np.nanmin(values):g} in a row. It cannot be "
                "negative."
            )
        return values

    def explain(self, frame: pl.DataFrame, outputs: np.ndarray) -> list[pl.Series]:
        """Explain the number, or the probability of the positive or the predicted class."""
        if self.background is None:
            raise SteepestError(
                "This model was saved without typical rows to explain against. Train it again."
            )
        explained = np.zeros(frame.height, np.int64)
        if outputs.ndim == 2:
            explained += self.target.positive if outputs.shape[1] == 2 else outputs.argmax(axis=1)
        return explanation_columns(
            self.outputs, frame, self.background, explained, self.exposures(frame)
        )

    def metric(self, name: str | None = None) -> Metric:
        """The metric ``name``, by default the one of training, at this model's threshold."""
        name, target = name or self.metric_name, self.target
        if name == "cost" and self.costs:
            metric = cost_metric(self.costs, target.positive)
        else:
            metric = get_metric(name, target.task, target.n_classes, target.positive)
        return metric.with_threshold(self.threshold)

    def describe(self) -> dict[str, Any]:
        target = self.target
        facts: dict[str, Any] = {"target": target.name, "task": target.task}
        if target.classes is not None:
            facts["classes"] = target.classes.tolist()
            if self.threshold is not None:
                facts["positive"] = facts["classes"][target.positive]
                facts["threshold"] = self.threshold
            if self.costs:
                facts["costs"] = self.costs
        facts |= {"model": self.description, "metric": self.metric_name}
        if self.exposure:
            facts["exposure"] = self.exposure
        if self.derived:
            facts["derived"] = {name: str(formula) for name, formula in self.derived.items()}
        for name, direction in (self.monotonic or {}).items():
            facts.setdefault("increasing" if direction > 0 else "decreasing", []).append(name)
        if self.coefficients is not None:
            facts["coefficients_add_to"] = self.linear_scale()
            facts["coefficients"] = self.coefficients.to_dicts()
        return facts

    def linear_scale(self) -> str:
        """What the coefficients of a linear model add up to."""
        if self.target.classes is not None:
            return "log odds"
        learner = self.estimator.members[0].pipeline.learner
        return "logarithm" if getattr(learner, "power", 0) else "prediction"

    def _check_loaded(self) -> None:
        n_classes = self.target.n_classes
        shape = (n_classes,) if n_classes else ()
        if np.shape(self.trivial.mean) != shape or self.estimator.n_classes != n_classes:
            raise SteepestError("its classes do not agree")
        if self.background is not None and (
            self.background.is_empty() or sorted(self.background.columns) != sorted(self.features)
        ):
            raise SteepestError("its typical rows do not have its features")
        if (self.intervals is None) != bool(n_classes):
            raise SteepestError("its intervals do not fit its task")
        columns = (self.intervals.time_column, *self.intervals.keys) if self.intervals else ()
        if not {*columns} <= {None, *self.features}:
            raise SteepestError("its time column is no feature")
        if self.coefficients is not None and self.coefficients.schema != SCHEMA:
            raise SteepestError("its coefficients are not a table of them")
        self.metric()


@dataclass(eq=False, repr=False)
class SupervisedModel(TableModel):
    """Predicts one or more targets from a path, or a raw pandas or Polars frame.

    With several targets, ``predict`` has a column for each, and ``predict_proba`` and ``classes_``
    are lists, as in scikit-learn's multi-output models.
    """

    schema: Schema
    predictors: list[Predictor]
    labelled_schema: Schema  # Also the targets, and the columns below: what ``evaluate`` reads.
    weight: str | None = None
    group: str | None = None
    time: str | None = None
    training_digest: str | int | None = None  # See ``has_digest``.
    profile: Profile | None = None

    job = "train"
    options: ClassVar[tuple[str, ...]] = ("interval", "explain")

    @property
    def targets(self) -> list[str]:
        return [predictor.target.name for predictor in self.predictors]

    @property
    def classes_(self) -> Any:
        if any(predictor.target.classes is None for predictor in self.predictors):
            raise AttributeError("A model that predicts numbers has no classes_.")
        return _one_or_all([predictor.target.classes for predictor in self.predictors])

    @property
    def threshold_(self) -> Any:
        """The positive class's probability from which it is predicted; ``None`` unless binary."""
        return _one_or_all([predictor.threshold for predictor in self.predictors])

    def predict(self, rows: Any, *, allow_drift: bool = False) -> np.ndarray:
        """Numbers, or the original labels. ``allow_drift`` is as for ``steepest.predict``."""
        frame = self.read(rows, allow_drift)
        answers = [
            predictor.answers(frame, predictor.outputs(frame)) for predictor in self.predictors
        ]
        if len(answers) == 1:
            return answers[0]
        mixed = len({column.dtype for column in answers}) > 1
        return np.stack(answers, axis=1, dtype=object if mixed else None)

    def predict_proba(self, rows: Any, *, allow_drift: bool = False) -> Any:
        """Probabilities (m, K), in the order of ``classes_``."""
        if any(predictor.target.classes is None for predictor in self.predictors):
            raise SteepestError("This model predicts numbers, not classes. Use predict.")
        frame = self.read(rows, allow_drift)
        return _one_or_all([predictor.outputs(frame) for predictor in self.predictors])

    def score(self, rows: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy or R², for scikit-learn's tools. ``steepest.evaluate`` gives much more."""
        score = accuracy_score if hasattr(self, "classes_") else r2_score
        return score(y, self.predict(rows, allow_drift=True), sample_weight=sample_weight)

    def fit(self, *_: Any, **__: Any) -> NoReturn:
        """Refuses. scikit-learn's inspection tools look for this method, but never call it."""
        raise SteepestError(
            "A model from train cannot be fitted again: call steepest.train. For a tool that would "
            "refit it, wrap it in sklearn.frozen.FrozenEstimator."
        )

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Tags:
        has_classes = hasattr(self, "classes_")
        return Tags(
            estimator_type="classifier" if has_classes else "regressor",
            target_tags=TargetTags(required=True, multi_output=len(self.predictors) > 1),
            classifier_tags=ClassifierTags() if has_classes else None,
            regressor_tags=None if has_classes else RegressorTags(),
            input_tags=InputTags(allow_nan=True, categorical=True, string=True),
        )

    def responses(self, frame: pl.DataFrame) -> list[Response]:
        return [one.response(frame, one.outputs(frame)) for one in self.predictors]

    def predict_table(self, frame: pl.DataFrame, **options: Any) -> pl.DataFrame:
        """The predictions and probabilities; with ``interval=0.9``, intervals for the numbers; with
        ``explain=True``, what each column adds to each prediction.
        """
        level = options.get("interval")
        if level is not None and all(predictor.intervals is None for predictor in self.predictors):
            raise SteepestError(
                "`interval` is for models that predict numbers. This one gives probabilities."
            )
        columns: list[pl.Series] = []

        def add(name: str, values: np.ndarray) -> None:
            name = unique_name(name, {column.name for column in columns})
            cells = values.tolist() if values.dtype == object else values
            columns.append(pl.Series(name, cells, nan_to_null=True))

        for predictor in self.predictors:
            target, outputs = predictor.target, predictor.outputs(frame)
            prefix = f"{target.name}_" if len(self.predictors) > 1 else ""
            answers = predictor.answers(frame, outputs)
            if target.spellings:
                answers = np.array(target.spellings)[answers.astype(int)]
            add(f"predicted_{target.name}", answers)
            if target.classes is not None:
                for label, probabilities in zip(target.classes, outputs.T, strict=True):
                    add(f"probability_{prefix}{label}", probabilities)
            elif level is not None and predictor.intervals is not None:
                low, high = predictor.intervals.predict(answers, level, frame)
                add(f"predicted_{target.name}_low", low)
                add(f"predicted_{target.name}_high", high)
            if options.get("explain"):
                for column in predictor.explain(frame, outputs):
                    add(prefix + column.name, column.to_numpy())
        return pl.DataFrame(columns)

    def _check_loaded(self) -> None:
        needed = {*self.schema.names, *self.targets}
        if not self.predictors or not needed <= {*self.labelled_schema.names}:
            raise SteepestError("it lacks a target")

    def _try_out(self) -> None:
        super()._try_out()
        for predictor in self.predictors:
            if predictor.background is not None:
                predictor.outputs(predictor.background)

    def describe(self) -> dict[str, Any]:
        descriptions = [predictor.describe() for predictor in self.predictors]
        facts = descriptions[0] if len(descriptions) == 1 else {"targets": descriptions}
        return facts | super().describe()


def _one_or_all(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else values
