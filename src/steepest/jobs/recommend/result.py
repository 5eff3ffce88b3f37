"""What ``train_recommender`` returns."""

from dataclasses import asdict
from typing import Any

from steepest.jobs.recommend.report import build_report
from steepest.jobs.recommend.summary import LIST_LENGTH, RecommendSummary
from steepest.jobs.results import Result
from steepest.recommend.evaluation import MODEL, best_baselines
from steepest.report import Report


class RecommendResult(RecommendSummary, Result):
    """``model`` is fitted to all interactions.

    ``methods`` holds the scores from ``evaluate`` of a model fitted without the test interactions,
    and those of its baselines.
    """

    job = "recommend"

    def json_fields(self) -> dict[str, Any]:
        scores = self.methods and {
            metric: {"value": self.methods[MODEL][metric], "trivial": baseline}
            for metric, (_, baseline) in best_baselines(self.methods).items()
        }
        return {
            "rows_read": self.rows_read,
            "model": type(self.model).__name__,
            **self.model.describe(),
            "columns": asdict(self.columns),
            "split": self.split,
            "list_length": LIST_LENGTH,
            "scores": scores,
            "methods": self.methods,
            "retrieval": self.experiment and self.experiment.table.to_dicts(),
        }

    def report(self) -> Report:
        return build_report(self)
