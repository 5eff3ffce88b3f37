"""A decision tree, drawn from left to right so that conditions have room to be read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from steepest.report.drawing import INK, MUTED, Chart, colour
from steepest.report.words import count, shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass
class TreeDiagram(Chart):
    """``nodes`` come depth first, with depth, condition, outcome, rows, ends, shade and group."""

    nodes: Sequence[Any]

    def size(self) -> tuple[float, float]:
        depth, ends = max(n.depth for n in self.nodes), sum(n.ends for n in self.nodes)
        return 1.6 + 3.0 * depth, 0.4 + 0.55 * ends

    def margins(self) -> tuple[float, float, float, float]:
        return 0.05, 0.05, 0.05, 0.05

    def draw(self, axes: Axes) -> None:
        from matplotlib.colors import to_rgb

        # From the last node back, a parent meets its two children on top of the stack.
        placed: list[tuple[float, str]] = []
        ends = 0
        for node in reversed(self.nodes):
            if node.ends:
                height, ends = float(ends), ends + 1
            else:
                (upper, upper_words), (lower, lower_words) = placed.pop(), placed.pop()
                height = (upper + lower) / 2
                x = [node.depth + 1, node.depth, node.depth, node.depth + 1]
                axes.plot(x, [upper, upper, lower, lower], color=MUTED, lw=1)
                style: dict[str, Any] = {"size": 8, "color": INK}
                axes.text(node.depth + 0.04, upper + 0.03, upper_words, va="bottom", **style)
                axes.text(node.depth + 0.04, lower - 0.06, lower_words, va="top", **style)
            placed.append((height, shortened(node.condition, 38)))
            fill = [1 - 0.45 * node.shade * (1 - part) for part in to_rgb(colour(node.group))]
            box = {"boxstyle": "round,pad=0.35", "facecolor": fill, "edgecolor": MUTED}
            words = f"{shortened(node.outcome, 18)}\n{count(node.rows, 'row')}"
            axes.text(node.depth, height, words, ha="center", va="center", size=8, bbox=box)
        axes.set(xlim=(-0.25, max(n.depth for n in self.nodes) + 0.28), ylim=(-0.6, ends - 0.4))
        axes.set_axis_off()
