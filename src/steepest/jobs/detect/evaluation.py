"""``evaluate`` for a detector that was fitted with a label."""

from dataclasses import asdict, dataclass
from typing import Any

from steepest.jobs.detect.labels import flag_scores
from steepest.jobs.notes import note_items
from steepest.jobs.outputs import plain
from steepest.jobs.results import Reported, Score
from steepest.jobs.score_blocks import scores_table
from steepest.jobs.scoring import independent_units, labelled_rows
from steepest.models.anomalies import DetectModel
from steepest.models.target import Target
from steepest.report import Report, count
from steepest.tables import Note, Table


@dataclass(eq=False, repr=False)
class DetectorEvaluation(Reported):
    """``scores`` by metric, and the ``counts`` of rows, anomalies, catches and false alarms."""

    label: str
    scores: dict[str, Score]
    counts: dict[str, Any]
    notes: list[Note]

    @classmethod
    def of(
        cls, model: DetectModel, label: Target, table: Table, notes: list[Note], seed: int
    ) -> "DetectorEvaluation":
        rows = labelled_rows(table, label, None, notes)
        densities = model.densities(rows.frame)
        units = independent_units(rows, label.task, model.schema.names, None, None)
        flagged = densities < model.detector.offset_
        found = flag_scores(rows.y == label.positive, flagged, densities, units, seed)
        return cls(label.name, *found, [*notes, *table.notes])

    def to_dict(self) -> dict[str, Any]:
        scores = {name: asdict(score) for name, score in self.scores.items()}
        facts = {"job": "evaluate", "label": self.label, **self.counts, "scores": scores}
        return plain(facts | {"notes": [asdict(note) for note in self.notes]})

    def report(self) -> Report:
        counts = self.counts
        headline = (
            f"The detector caught {counts['caught']:,} of "
            f"{count(counts['anomalies'], 'anomaly', 'anomalies')}, with "
            f"{count(counts['false_alarms'], 'false alarm')} among "
            f"{count(counts['rows'] - counts['anomalies'], 'normal row')}. "
            "The trivial model flags every row."
        )
        blocks = [headline, scores_table(self.scores, "Score"), *note_items(self.notes)]
        return Report(f"Scores for {self.label}", blocks)
