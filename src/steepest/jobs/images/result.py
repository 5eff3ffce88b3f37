"""What ``train_images`` and ``evaluate_images`` return."""

from dataclasses import asdict, dataclass
from typing import Any

from steepest.jobs.images.folder import ImageFolder, unreadable_files
from steepest.jobs.images.report import evaluation_report, training_report
from steepest.jobs.images.scoring import ScoredImages
from steepest.jobs.outputs import to_jsonable
from steepest.jobs.results import ReportMixin, Result, Score
from steepest.models.images import ImageModel
from steepest.report import Report, count


class ImageEvaluation(ScoredImages, ReportMixin):
    """How a model did on labelled images: ``scores``, ``confusion`` and ``mistakes``."""

    def to_dict(self) -> dict[str, Any]:
        return to_jsonable(
            {
                "classes": self.classes,
                "scores": {name: asdict(score) for name, score in self.scores.items()},
                "confusion": self.confusion,
                "mistakes": self.mistakes,
                "unreadable": unreadable_files([self.folder]),
                "notes": list(map(asdict, self.folder.notes)),
            }
        )

    def report(self) -> Report:
        return evaluation_report(self)


@dataclass(eq=False, repr=False, kw_only=True)
class ImageResult(Result):
    """``model`` is an ``ImageModel``, and ``test`` how it did on images that it had not seen."""

    job = "train"
    model: ImageModel
    test: ImageEvaluation
    folders: list[ImageFolder]  # That of training, and then that of testing if it is another.
    fitted_images: int
    refitted: bool

    @property
    def scores(self) -> dict[str, Score]:
        return self.test.scores

    def json_fields(self) -> dict[str, Any]:
        n_read, n_tested = len(self.folders[0]), len(self.test.rows)
        return {
            "images": {"read": n_read, "test": n_tested, "final": self.fitted_images},
            **self.model.describe(),
            **self.test.to_dict(),
            "unreadable": unreadable_files(self.folders),
            "history": vars(self.model.network.history_),
        }

    def report(self) -> Report:
        size = f"{count(len(self.folders[0]), 'image')} in {len(self.model.classes_):,} classes"
        return training_report(
            self.model,
            self.test,
            self.folders,
            fitted_images=self.fitted_images,
            refitted=self.refitted,
            subtitle=self.subtitle(size),
        )
