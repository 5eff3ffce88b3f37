"""The picture of a solved decision process: a cell for each state."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from steepest.core.errors import SteepestError
from steepest.report.drawing import INK, MUTED, PALETTE, Chart
from steepest.report.words import number, shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_STATES = 400
ARROWS = {"left": "←", "right": "→", "up": "↑", "down": "↓"}


@dataclass
class StateGrid(Chart):
    """Cells shaded by value, each with its best action; ``None`` marks a terminal state.

    Where there is room, Q for each action is written under the value.
    """

    states: Sequence[object]
    actions: Sequence[object]
    values: Any
    best: Sequence[int | None]
    q: Any
    columns: int | None = None

    def __post_init__(self) -> None:
        if len(self.states) > MOST_STATES:
            raise SteepestError(f"A picture shows {MOST_STATES} states at most. Use frame().")

    def _grid(self) -> tuple[int, int]:
        count = len(self.states)
        columns = self.columns or (count if count <= 8 else int(np.ceil(count**0.5)))
        return -(-count // columns), columns

    def _lines_of_q(self) -> int:
        return len(self.actions) if len(self.actions) <= 4 and self._grid()[1] <= 8 else 0

    def size(self) -> tuple[float, float]:
        rows, columns = self._grid()
        lines = self._lines_of_q()
        return (max(3.0, (1.15 if lines else 0.7) * columns), (0.75 + 0.19 * lines) * rows + 0.1)

    def margins(self) -> tuple[float, float, float, float]:
        return (0.05, 0.05, 0.05, 0.05)

    def draw(self, axes: Axes) -> None:
        from matplotlib.patches import Rectangle

        rows, columns = self._grid()
        lines, largest = self._lines_of_q(), np.abs(self.values).max() or 1
        names = [ARROWS.get(str(name).lower(), shortened(name, 7)) for name in self.actions]
        for at, (state, value, best) in enumerate(
            zip(self.states, self.values, self.best, strict=True)
        ):
            y, x = divmod(at, columns)
            shade = {"color": PALETTE[int(value < 0)], "alpha": 0.06 + 0.4 * abs(value) / largest}
            axes.add_patch(Rectangle((x + 0.02, y + 0.02), 0.96, 0.96, lw=0, **shade))
            texts = [
                (shortened(state, 14 if lines else 8), 8, MUTED),
                (number(value), 11, INK),
                ("end" if best is None else names[best], 10, INK),
            ]
            if best is not None:
                pairs = zip(names[:lines], self.q[at], strict=False)
                texts += [(f"Q({name}) {number(q, 4)}", 8, INK) for name, q in pairs if q > -np.inf]
            for line, (text, size, ink) in enumerate(texts):
                down = (line + 0.8) / (lines + 3.5)
                axes.text(x + 0.5, y + down, text, size=size, color=ink, ha="center", va="center")
        axes.set(xlim=(0, columns), ylim=(rows, 0))
        axes.set_axis_off()
