"""A decision tree, drawn from left to right so that conditions have room to be read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from steepest.report.drawing import MUTED_COLOR, TEXT_COLOR, Chart, palette_color
from steepest.report.formatting import count, shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class DiagramNode(Protocol):
    @property
    def depth(self) -> int: ...
    @property
    def condition(self) -> str: ...  # The test that leads here from the parent.
    @property
    def outcome(self) -> str: ...
    @property
    def rows(self) -> int: ...
    @property
    def ends(self) -> bool: ...  # Whether it is drawn as a leaf.
    @property
    def shade(self) -> float: ...  # The strength of its colour, from 0 to 1.
    @property
    def group(self) -> int: ...  # Its colour's index in the palette.


@dataclass
class TreeDiagram(Chart):
    """A binary tree, from its ``nodes`` in pre-order."""

    nodes: Sequence[DiagramNode]

    def _depth(self) -> int:
        return max(node.depth for node in self.nodes)

    def size(self) -> tuple[float, float]:
        return 1.6 + 3.0 * self._depth(), 0.4 + 0.55 * sum(node.ends for node in self.nodes)

    def margins(self) -> tuple[float, float, float, float]:
        return 0.05, 0.05, 0.05, 0.05

    def draw(self, axes: Axes) -> None:
        from matplotlib.colors import to_rgb

        # In reverse pre-order, a parent finds its children's (y, condition) on top of the stack.
        stack: list[tuple[float, str]] = []
        n_leaves = 0
        for node in reversed(self.nodes):
            x = node.depth
            if node.ends:
                y, n_leaves = float(n_leaves), n_leaves + 1
            else:
                (upper, upper_condition), (lower, lower_condition) = stack.pop(), stack.pop()
                y = (upper + lower) / 2
                edges = [x + 1, x, x, x + 1], [upper, upper, lower, lower]
                axes.plot(*edges, color=MUTED_COLOR, lw=1)
                style: dict[str, Any] = {"size": 8, "color": TEXT_COLOR}
                axes.text(x + 0.04, upper + 0.03, upper_condition, va="bottom", **style)
                axes.text(x + 0.04, lower - 0.06, lower_condition, va="top", **style)
            stack.append((y, shortened(node.condition, 38)))
            rgb = to_rgb(palette_color(node.group))
            fill = [1 - 0.45 * node.shade * (1 - channel) for channel in rgb]
            box = {"boxstyle": "round,pad=0.35", "facecolor": fill, "edgecolor": MUTED_COLOR}
            label = f"{shortened(node.outcome, 18)}\n{count(node.rows, 'row')}"
            axes.text(x, y, label, ha="center", va="center", size=8, bbox=box)
        axes.set(xlim=(-0.25, self._depth() + 0.28), ylim=(-0.6, n_leaves - 0.4))
        axes.set_axis_off()
