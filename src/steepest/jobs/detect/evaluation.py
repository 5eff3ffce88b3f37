"""``evaluate`` for a detector that was fitted with a label."""

from dataclasses import asdict, dataclass
from typing import Any

from steepest.jobs.detect.scoring import score_flags
from steepest.jobs.labelled import labelled_rows
from steepest.jobs.notes import note_items
from steepest.jobs.outputs import to_jsonable
from steepest.jobs.results import ReportMixin, Score
from steepest.jobs.score_blocks import scores_table
from steepest.jobs.scoring import plan_of_new_rows
from steepest.models.anomalies import DetectModel
from steepest.models.target import Target
from steepest.report import Report, count
from steepest.tables import Note, Table


@dataclass(eq=False, repr=False)
class DetectorEvaluation(ReportMixin):
    """``scores`` by metric, and the ``counts`` of rows, anomalies, catches and false alarms."""

    label: str
    scores: dict[str, Score]
    counts: dict[str, Any]
    notes: list[Note]

    def to_dict(self) -> dict[str, Any]:
        scores = {name: asdict(score) for name, score in self.scores.items()}
        facts = {"job": "evaluate", "label": self.label, **self.counts, "scores": scores}
        return to_jsonable(facts | {"notes": [asdict(note) for note in self.notes]})

    def report(self) -> Report:
        counts = self.counts
        headline = (
            f"The detector caught {counts['caught']:,} of "
            f"{count(counts['anomalies'], 'anomaly', 'anomalies')}, with "
            f"{count(counts['false_alarms'], 'false alarm')} among "
            f"{count(counts['rows'] - counts['anomalies'], 'normal row')}. "
            "The trivial model flags every row."
        )
        blocks = [headline, scores_table(self.scores), *note_items(self.notes)]
        return Report(f"Scores for {self.label}", blocks)


def evaluate_detector(
    model: DetectModel, label: Target, table: Table, notes: list[Note], seed: int
) -> DetectorEvaluation:
    rows = labelled_rows(table, label, None, notes)
    log_density = model.log_density(rows.frame)
    is_log = model.detector.time_ordered
    groups = plan_of_new_rows(rows, label.task, model.schema.features, None, is_log).units()
    y_true, y_pred = rows.y == label.positive, log_density < model.detector.offset_
    scores, counts = score_flags(y_true, y_pred, log_density, groups, seed)
    return DetectorEvaluation(
        label=label.name, scores=scores, counts=counts, notes=[*notes, *table.notes]
    )
