"""A model's predictions on labelled images, with their scores and mistakes."""

from dataclasses import dataclass
from typing import Self, TypedDict

import numpy as np

from steepest.jobs.images.folder import ImageFolder
from steepest.jobs.results import Score
from steepest.model_selection.metrics import get_metric
from steepest.models.images import ImageModel

_METRICS = ("accuracy", "balanced_accuracy", "log_loss")


class Misclassification(TypedDict):
    file: str
    label: str
    predicted_class: str
    probability: float


@dataclass(eq=False, repr=False, kw_only=True)
class ScoredImages:
    """The ``rows`` of ``folder``, their class indices ``y``, and a model's ``probabilities``."""

    folder: ImageFolder
    rows: np.ndarray
    y: np.ndarray
    probabilities: np.ndarray
    classes: list[str]
    scores: dict[str, Score]

    @classmethod
    def of(
        cls,
        model: ImageModel,
        folder: ImageFolder,
        rows: np.ndarray,
        probabilities: np.ndarray,
        seed: int,
    ) -> Self:
        y = np.searchsorted(model.classes_, folder.labels[rows])
        probabilities = probabilities.astype(float)
        # The bootstrap resamples the copies of a picture together.
        picture_ids = np.unique(folder.digests[rows], return_inverse=True)[1]
        scores = {}
        for name in _METRICS:
            metric = get_metric(name, "classification", len(model.classes_))
            value, low, high = metric.interval(y, probabilities, None, picture_ids, seed=seed)
            trivial = metric.trivial_score(model.class_priors, y)
            scores[name] = Score(value=value, low=low, high=high, trivial=trivial)
        return cls(
            folder=folder,
            rows=rows,
            y=y,
            probabilities=probabilities,
            classes=model.classes_.tolist(),
            scores=scores,
        )

    @property
    def confusion(self) -> np.ndarray:
        """Counts by true class (rows) and predicted class (columns)."""
        n_classes = len(self.classes)
        cells = self.y * n_classes + self.probabilities.argmax(1)
        return np.bincount(cells, minlength=n_classes**2).reshape(n_classes, n_classes)

    @property
    def mistakes(self) -> list[Misclassification]:
        """The most confident first."""
        predicted, confidence = self.probabilities.argmax(1), self.probabilities.max(1)
        return [
            Misclassification(
                file=self.folder.names[self.rows[index]],
                label=self.classes[self.y[index]],
                predicted_class=self.classes[predicted[index]],
                probability=float(confidence[index]),
            )
            for index in np.argsort(-confidence, kind="stable")
            if predicted[index] != self.y[index]
        ]
