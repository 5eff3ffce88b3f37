"""What ``monitor`` returns."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from steepest.core.files import PathLike
from steepest.core.forks import fork_safe
from steepest.core.run_files import REPORT_FILE, RESULT_FILE
from steepest.drift.change import Change
from steepest.jobs.monitor.report import monitor_report
from steepest.jobs.monitor.summary import MonitorSummary
from steepest.jobs.outputs import OutputFolder, run_name, to_jsonable, write_json
from steepest.jobs.results import ReportMixin
from steepest.report import Report


class Monitoring(MonitorSummary, ReportMixin):
    """``status`` sums it up, ``alarms`` are the changes that matter, and ``changes`` are all."""

    def to_dict(self) -> dict[str, Any]:
        return to_jsonable(
            {
                "job": "monitor",
                "file": self.file,
                "rows": self.rows,
                "status": self.status,
                "columns": [_fields(one) for one in self.changes],
                "predictions": [_fields(one) for one in self.answer_changes],
                "evaluation": self.evaluation and self.evaluation.to_dict(),
                "notes": [asdict(note) for note in self.notes],
                "seconds": self.seconds,
            }
        )

    def report(self) -> Report:
        return monitor_report(self)

    @fork_safe
    def save(self, out: PathLike | OutputFolder | None = None, *, force: bool = False) -> Path:
        """Write report.html and result.json to ``out``, by default a new folder in ``runs/``."""
        if not isinstance(out, OutputFolder):
            out = OutputFolder(out, run_name(self.file, "monitor"), force, inputs=[self.file])
        out.refuse_model()
        with out.writing() as staging:
            write_json(self.to_dict(), staging / RESULT_FILE)
            self.report().save(staging / REPORT_FILE)
        return out.path


def _fields(change: Change) -> dict[str, Any]:
    return {
        "name": change.column,
        "change": change.kind,
        "matters": change.matters,
        "shift": change.distance,
        "effect": change.overall_effect,
        "share_of_rows": change.share if change.is_fault else None,
        "message": change.message or None,
    }
