"""What ``export`` returns."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from steepest.jobs.outputs import to_jsonable
from steepest.jobs.results import ReportMixin
from steepest.report import Block, Report, ReportTable, count, listed

_MAX_ROWS_SHOWN = 40


@dataclass(eq=False, repr=False, kw_only=True)
class ExportResult(ReportMixin):
    """Each of ``inputs`` and ``outputs`` has a name, a type, a shape and its form in words."""

    out: Path
    n_bytes: int
    inputs: list[dict[str, Any]]
    outputs: list[dict[str, Any]]
    metadata: dict[str, Any]  # The classes, and for two of them the threshold.
    rows_compared: int
    largest_difference: float
    tolerance: float

    def to_dict(self) -> dict[str, Any]:
        return to_jsonable({"job": "export"} | asdict(self))

    def report(self) -> Report:
        blocks: list[Block] = [_table("Inputs", self.inputs), _table("Outputs", self.outputs)]
        for name, fact in self.metadata.items():
            blocks.append(f"{name}: {listed(map(str, fact)) if isinstance(fact, list) else fact}")
        blocks.append(
            f"On {count(self.rows_compared, 'made-up row')}, ONNX Runtime's answers differ from "
            f"the model's by at most {self.largest_difference:.1g}; the limit is "
            f"{self.tolerance:g}."
        )
        return Report(f"Wrote {self.out} ({count(self.n_bytes, 'byte')})", blocks)


def _table(title: str, ports: list[dict[str, Any]]) -> ReportTable:
    rows = [
        (one["name"], one["type"], " x ".join(map(str, one["shape"])), one["form"])
        for one in ports[:_MAX_ROWS_SHOWN]
    ]
    hidden = len(ports) - len(rows)
    note = f"And {hidden:,} more, which the JSON and the file list." if hidden else ""
    return ReportTable(["Name", "Type", "Shape", "Holds"], rows, title, note)
