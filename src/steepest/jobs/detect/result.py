"""The result of ``detect``."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
import polars as pl

from steepest.core.forks import fork_safe
from steepest.jobs.detect.report import build_report
from steepest.jobs.detect.split import AnomalySplit
from steepest.jobs.detect.summary import DetectSummary
from steepest.jobs.results import Score
from steepest.jobs.unsupervised.result import UnsupervisedResult
from steepest.models.table_model import unique_name
from steepest.report import Report


class DetectResult(DetectSummary, UnsupervisedResult):
    """What ``find_anomalies`` returns. ``rows`` has each row's flag, score and reason."""

    job = "detect"

    @property
    def scores(self) -> dict[str, Score]:
        """Test scores by metric. Without a label, there are none."""
        return self.holdout.scores if self.holdout else {}

    def row_blocks(self) -> Iterator[pl.DataFrame]:
        blocks, holdout = super().row_blocks(), self.holdout
        if holdout and self.source.is_sampled:  # The split covers only the sample.
            return self._with_roles(blocks, holdout.split)
        return blocks

    def json_fields(self) -> dict[str, Any]:
        detector, holdout = self.model.detector, self.holdout
        facts = super().json_fields() | {
            "model": detector.model,
            "log_epsilon": detector.offset_,
            "false_alarm_rate": None if holdout else detector.false_alarm_rate,
            "flagged": self.n_flagged,
            "oddest": self.top_anomalies.to_dicts(),
            "time": self.timeline and (self.timeline.column or "row order"),
            "episodes": None if self.episodes is None else self.episodes.to_dicts(),
            "skew_corrected": self._skew_formulas(),
        }
        if holdout is None:
            return facts
        return facts | {
            "label": holdout.split.column,
            "anomaly": holdout.split.anomaly_label,
            "test": holdout.counts,
            "scores": {name: asdict(score) for name, score in holdout.scores.items()},
            "cross_validated": holdout.split.cross_validated,
            "missed_rows": self.source.row_numbers(holdout.false_negatives),
            "classifier": asdict(holdout.comparison) if holdout.comparison else None,
        }

    @fork_safe
    def report(self) -> Report:
        return self._with_reading_notes(build_report(self))

    def _skew_formulas(self) -> dict[str, str]:
        unskew, names = self.model.detector.unskew_, self.model.space.feature_names
        if unskew is None:
            return {}
        return {names[feature]: unskew.formula(j) for j, feature in enumerate(unskew.columns)}

    def _with_roles(
        self, blocks: Iterator[pl.DataFrame], split: AnomalySplit
    ) -> Iterator[pl.DataFrame]:
        """Add ``used_for``, which can tell only the sample's held-out rows from all others."""
        held_out = np.flatnonzero(split.held_out_mask)
        held_out_numbers, roles = self.source.row_numbers(held_out), split.roles()[held_out]
        first_number = 1
        for block in blocks:
            numbers = pl.int_range(first_number, first_number + block.height, eager=True)
            first_number += block.height
            role = numbers.replace_strict(held_out_numbers, roles.tolist(), default="not held out")
            yield block.hstack([role.alias(unique_name("used_for", set(block.columns)))])
