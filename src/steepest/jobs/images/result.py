"""What ``train_images`` and ``evaluate_images`` return."""

from dataclasses import asdict
from typing import Any

from steepest.jobs.images.folder import unreadable_files
from steepest.jobs.images.report import build_evaluation_report, build_report
from steepest.jobs.images.summary import ImageSummary, ScoredImages
from steepest.jobs.outputs import to_jsonable
from steepest.jobs.results import ReportMixin, Result, Score
from steepest.report import Report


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
        return build_evaluation_report(self)


class ImageResult(ImageSummary, Result):
    """``model`` is an ``ImageModel``, and ``test`` how it did on images that it had not seen."""

    job = "train"
    test: ImageEvaluation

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
        return build_report(self)
