"""A scatter plot in three dimensions."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from steepest.report.charts import MAX_POINTS, Scatter, Values
from steepest.report.drawing import format_ticks, palette_color

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass
class Scatter3D(Scatter):
    """``Scatter`` with a third axis, seen from ``azimuth``, in degrees."""

    z: Values = field(kw_only=True)
    axis_names: tuple[str, ...] = ("", "", "")
    azimuth: float = -60

    def size(self) -> tuple[float, float]:
        return (4.8, 3.9)

    def margins(self) -> tuple[float, float, float, float]:
        return (0.1, 0.3, 0.4, 0.0)

    def new_axes(self, figure: Figure, box: tuple[float, float, float, float]) -> Any:
        return figure.add_axes(box, projection="3d", azim=self.azimuth, elev=22)

    def draw(self, axes: Any) -> None:
        points = np.column_stack([self.x, self.y, self.z])
        groups = np.zeros(len(points)) if self.groups is None else np.asarray(self.groups)
        for index, name in enumerate(np.unique(groups)):
            members = points[groups == name]
            quota = max(MAX_POINTS * len(members) // len(points), 30)
            shown = members[:: -(-len(members) // quota)]
            axes.plot(*shown.T, "o", color=palette_color(index), ms=3.2, alpha=0.6, mew=0)
        for axis, name in zip((axes.xaxis, axes.yaxis, axes.zaxis), self.axis_names, strict=True):
            format_ticks(axis)
            axis.set_label_text(name)
