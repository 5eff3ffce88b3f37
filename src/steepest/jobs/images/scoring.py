"""Score a model on labelled images, and show its mistakes."""

from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from steepest.core.errors import SteepestError
from steepest.jobs.images.folder import Folder, Progress, survey
from steepest.jobs.images.predict import image_model
from steepest.jobs.outputs import plain
from steepest.jobs.results import Reported, Score
from steepest.jobs.score_blocks import scores_table
from steepest.model_selection.metrics import get_metric
from steepest.models.image_paths import PathLike
from steepest.models.images import ImageModel
from steepest.neural.vision.image_files import ImageFiles, UnreadableImageError, upright_image
from steepest.report import (
    Bars,
    Block,
    HeatMap,
    Item,
    Items,
    Report,
    ReportTable,
    Section,
    count,
    listed,
    percent,
)
from steepest.report.gallery import Gallery

_METRICS = ("accuracy", "balanced_accuracy", "log_loss")
_MOST_PICTURES, _PICTURES_A_CHART = 32, 8
_THUMBNAIL = (112, 112)


@dataclass(eq=False, repr=False)
class ImageScores(Reported):
    """How a model did on ``rows`` of ``folder``: their ``codes``, and the ``chances`` it gave."""

    folder: Folder
    rows: np.ndarray
    codes: np.ndarray
    chances: np.ndarray
    classes: list[str]
    scores: dict[str, Score]

    @classmethod
    def of(
        cls, model: ImageModel, folder: Folder, rows: np.ndarray, chances: np.ndarray, seed: int
    ) -> "ImageScores":
        codes, chances = np.searchsorted(model.classes_, folder.labels[rows]), chances.astype(float)
        units = np.unique(folder.digests[rows], return_inverse=True)[1]
        scores = {}
        for name in _METRICS:
            metric = get_metric(name, "classification", len(model.classes_))
            estimate = metric.interval(codes, chances, None, units, seed=seed)
            scores[name] = Score(*estimate, metric.trivial_score(model.shares, codes))
        return cls(folder, rows, codes, chances, model.classes_.tolist(), scores)

    @property
    def confusion(self) -> np.ndarray:
        """Counts by true class (rows) and predicted class (columns)."""
        size = len(self.classes)
        pairs = self.codes * size + self.chances.argmax(1)
        return np.bincount(pairs, minlength=size**2).reshape(size, size)

    @property
    def mistakes(self) -> list[dict[str, Any]]:
        """The surest first."""
        said, sure = self.chances.argmax(1), self.chances.max(1)
        return [
            {
                "file": self.folder.names[self.rows[at]],
                "label": self.classes[self.codes[at]],
                "predicted_class": self.classes[said[at]],
                "probability": float(sure[at]),
            }
            for at in np.argsort(-sure, kind="stable")
            if said[at] != self.codes[at]
        ]

    def to_dict(self) -> dict[str, Any]:
        return plain(
            {
                "classes": self.classes,
                "scores": {name: asdict(score) for name, score in self.scores.items()},
                "confusion": self.confusion,
                "mistakes": self.mistakes,
                "unreadable": unreadable_in([self.folder]),
                "notes": list(map(asdict, self.folder.notes)),
            }
        )

    def summary(self, noun: str) -> list[Block]:
        score = self.scores["accuracy"]
        sentence = (
            f"On {count(len(self.rows), noun)}, the accuracy is {percent(score.value)}, against "
            f"{percent(score.trivial)} for always predicting the commonest class."
        )
        if not score.low > score.trivial:
            sentence += " The model is not clearly better than that."
        return [sentence, scores_table(self.scores, "Score")]

    def sections(self) -> list[Section]:
        confusion = self.confusion
        totals = zip(
            self.classes, confusion.diagonal(), confusion.sum(1), confusion.sum(0), strict=True
        )
        rows = [
            [name, have, *(percent(right / whole) if whole else None for whole in (have, said))]
            for name, right, have, said in totals
        ]
        by_class: list[Block] = [
            ReportTable(["Class", "Images scored", "Recall", "Precision"], rows)
        ]
        if len(self.classes) <= 25:
            axes: Any = {"x_label": "predicted", "y_label": "true"}
            by_class.insert(0, HeatMap("Confusion", confusion, self.classes, self.classes, **axes))
        return [Section("Mistakes", self._mistake_blocks()), Section("Classes", by_class)]

    def _mistake_blocks(self) -> list[Block]:
        mistakes = self.mistakes
        if not mistakes:
            return ["The model got every one of these images right."]
        pictures, captions = [], []
        for one in mistakes[:_MOST_PICTURES]:
            try:
                image, _ = upright_image(self.folder.root / one["file"], _THUMBNAIL)
            except UnreadableImageError:  # It has been moved since, which must not lose the run.
                continue
            image.thumbnail(_THUMBNAIL)
            pictures.append(np.asarray(image.convert("RGB")))
            detail = f"{one['probability']:.0%}, {one['file'].rpartition('/')[2]}"
            captions.append((f"is {one['label']}", f"said {one['predicted_class']}", detail))
        blocks: list[Block] = [
            f"The model got {count(len(mistakes), 'image')} wrong. Its surest mistakes come "
            "first: look among them for images that are in the wrong folder."
        ]
        for first in range(0, len(pictures), _PICTURES_A_CHART):
            shown = slice(first, first + _PICTURES_A_CHART)
            title = f"Mistakes {first + 1} to {first + len(pictures[shown])}"
            blocks.append(Gallery(title, pictures[shown], captions[shown]))
        kinds = Counter(f"{one['label']} taken for {one['predicted_class']}" for one in mistakes)
        names, counts = zip(*kinds.most_common(8), strict=True)
        advice = "More images of the classes at the top would help most."
        return [*blocks, Bars("The commonest mistakes", names, counts, note=advice)]

    def report(self) -> Report:
        summary = self.summary("image") + left_out_blocks([self.folder])
        return Report(f"Scores on {self.folder.root}", summary, self.sections())


def unreadable_in(folders: list[Folder]) -> list[dict[str, str]]:
    return [
        {"file": str(folder.root / name), "reason": reason}
        for folder in folders
        for name, reason in folder.unreadable.items()
    ]


def left_out_blocks(folders: list[Folder], most: int = 8) -> list[Block]:
    blocks: list[Block] = []
    if unreadable := unreadable_in(folders):
        items = [Item(f"{one['file']}: {one['reason']}.") for one in unreadable[:most]]
        if len(unreadable) > most:
            items.append(Item(f"{len(unreadable) - most:,} more are named in the JSON result."))
        blocks.append(Items(items, f"Left out {count(len(unreadable), 'unreadable image')}"))
    if notes := [Item(note.message) for folder in folders for note in folder.notes]:
        blocks.append(Items(notes, "Notes"))
    return blocks


def require_known_classes(folder: Folder, classes: np.ndarray) -> None:
    if unknown := np.setdiff1d(folder.labels, classes).tolist():
        raise SteepestError(
            f"{folder.root} has the subfolder {unknown[0]!r}, but the model's classes are "
            f"{listed(map(repr, classes.tolist()), 8)}. Rename it or move it away."
        )


def score_rows(
    model: ImageModel, folder: Folder, rows: np.ndarray, seed: int, on_progress: Progress
) -> ImageScores:
    images = ImageFiles(folder.paths, model.image_shape).subset(rows)
    chances = model.network.network.outputs(
        images, on_rows=lambda done: on_progress(done / len(rows), "Scoring")
    )
    return ImageScores.of(model, folder, rows, chances, seed)


def evaluate_images(
    model: Any, folder: PathLike, *, seed: int = 0, on_progress: Progress | None = None
) -> ImageScores:
    """Score a model from ``train_images``, or its path, on a folder with a subfolder a class."""
    model, on_progress = image_model(model), on_progress or (lambda fraction, text: None)
    found = survey(folder, on_progress)
    require_known_classes(found, model.classes_)
    return score_rows(model, found, np.arange(len(found)), seed, on_progress)
