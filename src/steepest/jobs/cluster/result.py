"""The result of ``cluster``."""

import functools
from dataclasses import asdict
from typing import Any

from steepest.cluster import KChoice, choose_k
from steepest.core.forks import fork_safe
from steepest.jobs.cluster.fitting import subsample
from steepest.jobs.cluster.report import build_report
from steepest.jobs.cluster.summary import ClusterSummary
from steepest.jobs.unsupervised.result import UnsupervisedResult
from steepest.report import Report


class ClusterResult(ClusterSummary, UnsupervisedResult):
    """What ``find_clusters`` returns. ``rows`` has each row's cluster, ``candidates`` describes
    the clusters for each k, and ``choice`` holds the curves from which k is suggested.
    """

    job = "cluster"

    @functools.cached_property
    def choice(self) -> KChoice | None:
        """If k was given the curves decide nothing, so they come from a subsample, on first use."""
        if self.k_search or max(solution.k for solution in self.candidates) > self.max_k:
            return self.k_search
        points = self.points
        points = points[subsample(len(points), self.seed)]
        return choose_k(points, self.max_k, n_init=3, random_state=self.seed)

    def json_fields(self) -> dict[str, Any]:
        first, *others = map(asdict, self.candidates)
        return {
            **super().json_fields(),
            **first,
            "outliers": self.n_outliers,
            "k_was_given": self.k_was_given,
            "choice": asdict(self.choice) if self.choice else None,
            "other_k": others,
        }

    @fork_safe
    def report(self) -> Report:
        return self._with_reading_notes(build_report(self, self.choice))
