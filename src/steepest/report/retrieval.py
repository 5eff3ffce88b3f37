"""The chart of a retrieval experiment: quality against time, by number of candidates."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from steepest.report.charts import Line, Lines
from steepest.report.drawing import TEXT_COLOR

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_METRIC_LABELS = {
    "exact_share": "share of the exact list found",
    "ndcg": "nDCG",
    "recall": "recall",
}


@dataclass
class _AnnotatedLines(Lines):
    labels: Sequence[str] = field(default=(), kw_only=True)

    def draw(self, axes: "Axes") -> None:
        super().draw(axes)
        axes.margins(0.1, 0.15)
        points = [point for line in self.lines for point in zip(line.x, line.y, strict=True)]
        for label, point in zip(self.labels, points, strict=True):
            offset: dict[str, Any] = {"xytext": (-3, 6), "textcoords": "offset points"}
            axes.annotate(label, point, ha="right", color=TEXT_COLOR, fontsize=8, **offset)


def retrieval_chart(
    candidates: Sequence[int], milliseconds: Sequence[float], quality: Sequence[float], measure: str
) -> Lines:
    """The last of each sequence is for scoring every item."""
    lines = [
        Line("retrieve, then rank", milliseconds[:-1], quality[:-1]),
        Line("score every item", milliseconds[-1:], quality[-1:]),
    ]
    return _AnnotatedLines(
        "Quality against time",
        lines,
        log_x=max(milliseconds) > 10 * min(milliseconds),
        labels=[f"{count:,}" for count in candidates],
        x_label="milliseconds for one user",
        y_label=_METRIC_LABELS.get(measure, measure),
        note="Each point is labelled with its number of candidates.",
    )
