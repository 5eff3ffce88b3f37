"""What ``train`` and ``evaluate`` found on images, as plain data."""

from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from steepest.jobs.images.folder import ImageFolder
from steepest.jobs.results import JobSummary, Score
from steepest.model_selection.intervals import score_interval
from steepest.model_selection.metrics import confusion_matrix, get_metric
from steepest.models.images import ImageModel

_METRICS = ("accuracy", "balanced_accuracy", "log_loss")


class Misclassification(TypedDict):
    file: str
    label: str
    predicted_class: str
    probability: float


class ScoredImages:
    """The ``rows`` of ``folder``, their class indices ``y``, and a model's ``probabilities``."""

    def __init__(
        self,
        model: ImageModel,
        folder: ImageFolder,
        rows: np.ndarray,
        probabilities: np.ndarray,
        seed: int,
    ) -> None:
        self.folder, self.rows = folder, rows
        self.classes: list[str] = model.classes_.tolist()
        self.y = np.searchsorted(model.classes_, folder.labels[rows])
        self.probabilities = probabilities.astype(float)
        # The bootstrap resamples the copies of a picture together.
        picture_ids = np.unique(folder.digests[rows], return_inverse=True)[1]
        self.scores: dict[str, Score] = {}
        for name in _METRICS:
            metric = get_metric(name, "classification", len(self.classes))
            estimate = score_interval(
                metric, self.y, self.probabilities, None, picture_ids, seed=seed
            )
            guess = np.tile(metric.constant_from_shares(model.class_priors), (len(self.y), 1))
            self.scores[name] = Score(*estimate, metric.score(self.y, guess))

    @property
    def confusion(self) -> np.ndarray:
        """Counts by true class (rows) and predicted class (columns)."""
        return confusion_matrix(self.y, self.probabilities.argmax(1), len(self.classes))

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


@dataclass(eq=False, repr=False, kw_only=True)
class ImageSummary(JobSummary):
    model: ImageModel
    test: ScoredImages
    folders: list[ImageFolder]  # That of training, and then that of testing if it is another.
    fitted_images: int
    refitted: bool
