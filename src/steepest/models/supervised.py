"""The model that ``train`` saves: preprocessing, learners, labels and thresholds."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.model_selection.metrics import Metric, decide, get_metric
from steepest.models.blend import Blend
from steepest.models.conformal import ErrorSpread
from steepest.models.table_model import TableModel, free_name
from steepest.models.target import Target
from steepest.tables import Schema


@dataclass(eq=False)
class Predictor:
    """All that predicts one target. ``estimator`` takes a typed frame of ``features``."""

    target: Target
    features: list[str]
    estimator: Blend
    metric_name: str
    trivial: Any  # The mean, or the class shares, of the rows that it learnt from.
    threshold: float | None = None
    spread: ErrorSpread | None = None
    recipe: str = ""
    typical: pl.DataFrame | None = None  # Made-up rows to explain predictions against.

    def outputs(self, frame: pl.DataFrame) -> np.ndarray:
        """Numbers (m,), or probabilities (m, K)."""
        if frame.is_empty():
            return np.empty((0, *np.shape(self.trivial)))
        # Unlike select, indexing works in a forked process.
        rows = frame if frame.columns == self.features else frame[self.features]
        if self.target.task == "regression":
            return np.asarray(self.estimator.predict(rows), np.float64)
        return np.asarray(self.estimator.predict_proba(rows), np.float64)

    def answers(self, outputs: np.ndarray) -> np.ndarray:
        if self.target.classes is None:
            return outputs
        return self.target.classes[decide(outputs, self.threshold, self.target.positive)]

    def metric(self, name: str | None = None) -> Metric:
        """The metric ``name``, by default the one of training, at this model's threshold."""
        target = self.target
        metric = get_metric(
            name or self.metric_name, target.task, target.n_classes, target.positive
        )
        return metric.with_threshold(self.threshold)

    def describe(self) -> dict[str, Any]:
        target = self.target
        facts: dict[str, Any] = {"target": target.name, "task": target.task}
        if target.classes is not None:
            facts["classes"] = target.classes.tolist()
            if self.threshold is not None:
                facts |= {
                    "positive": facts["classes"][target.positive],
                    "threshold": self.threshold,
                }
        return facts | {"model": self.recipe, "metric": self.metric_name}

    def _check_loaded(self) -> None:
        classes = () if self.target.classes is None else (len(self.target.classes),)
        if np.shape(self.trivial) != classes or self.target.positive not in (0, 1):
            raise SteepestError("its classes do not agree")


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
    training_digest: str | int | None = None  # See ``digest``.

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

    def predict(self, rows: Any) -> np.ndarray:
        """Numbers, or the original labels."""
        frame = self.read(rows)
        answers = [predictor.answers(predictor.outputs(frame)) for predictor in self.predictors]
        if len(answers) == 1:
            return answers[0]
        mixed = len({column.dtype for column in answers}) > 1
        return np.stack(answers, axis=1, dtype=object if mixed else None)

    def predict_proba(self, rows: Any) -> Any:
        """Probabilities (m, K), in the order of ``classes_``."""
        if any(predictor.target.classes is None for predictor in self.predictors):
            raise SteepestError("This model predicts numbers, not classes. Use predict.")
        frame = self.read(rows)
        return _one_or_all([predictor.outputs(frame) for predictor in self.predictors])

    def predict_table(self, frame: pl.DataFrame, **options: Any) -> pl.DataFrame:
        """The predictions and probabilities; with ``interval=0.9``, ranges for the numbers; with
        ``explain=True``, what each column adds to each prediction.
        """
        level = options.get("interval")
        if level is not None and all(predictor.spread is None for predictor in self.predictors):
            raise SteepestError(
                "--interval is for models that predict numbers. This one gives probabilities."
            )
        columns: list[pl.Series] = []

        def add(name: str, values: np.ndarray) -> None:
            name = free_name(name, {column.name for column in columns})
            columns.append(pl.Series(name, values.tolist() if values.dtype == object else values))

        for predictor in self.predictors:
            target, outputs = predictor.target, predictor.outputs(frame)
            answers = predictor.answers(outputs)
            if target.spellings:
                answers = np.array(target.spellings)[answers.astype(int)]
            add(f"predicted_{target.name}", answers)
            if target.classes is not None:
                whose = f"{target.name}_" if len(self.predictors) > 1 else ""
                for label, probabilities in zip(target.classes, outputs.T, strict=True):
                    add(f"probability_{whose}{label}", probabilities)
            elif level is not None and predictor.spread is not None:
                low, high = predictor.spread.around(outputs, level, frame)
                add(f"predicted_{target.name}_low", low)
                add(f"predicted_{target.name}_high", high)
            if options.get("explain"):
                from steepest.models.reasons import reason_columns

                prefix = f"{target.name}_" if len(self.predictors) > 1 else ""
                for column in reason_columns(predictor, frame, outputs, prefix):
                    add(column.name, column.to_numpy())
        return pl.DataFrame(columns)

    def describe(self) -> dict[str, Any]:
        each = [predictor.describe() for predictor in self.predictors]
        return (each[0] if len(each) == 1 else {"targets": each}) | super().describe()


def _one_or_all(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else values
