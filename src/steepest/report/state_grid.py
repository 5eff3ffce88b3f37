"""A solved Markov decision process as a grid, with a cell for each state."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from steepest.core.errors import SteepestError
from steepest.report.drawing import MUTED_COLOR, PALETTE, TEXT_COLOR, Chart
from steepest.report.formatting import number, shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_STATES = 400
_ARROWS = {"left": "←", "right": "→", "up": "↑", "down": "↓"}


@dataclass
class StateGrid(Chart):
    """Cells shaded by value, each with its best action; ``None`` marks a terminal state.

    Where there is room, Q for each action is written under the value.
    """

    states: Sequence[object]
    actions: Sequence[object]
    values: np.ndarray  # (states,)
    best: Sequence[int | None]
    q: np.ndarray  # (states, actions)
    columns: int | None = None

    def __post_init__(self) -> None:
        if len(self.states) > _MAX_STATES:
            raise SteepestError(f"A picture shows {_MAX_STATES} states at most. Use frame().")

    def _grid(self) -> tuple[int, int]:
        n_states = len(self.states)
        columns = self.columns or (n_states if n_states <= 8 else int(np.ceil(n_states**0.5)))
        return -(-n_states // columns), columns

    def _n_q_lines(self) -> int:
        return len(self.actions) if len(self.actions) <= 4 and self._grid()[1] <= 8 else 0

    def size(self) -> tuple[float, float]:
        rows, columns = self._grid()
        lines = self._n_q_lines()
        return (max(3.0, (1.15 if lines else 0.7) * columns), (0.75 + 0.19 * lines) * rows + 0.1)

    def margins(self) -> tuple[float, float, float, float]:
        return (0.05, 0.05, 0.05, 0.05)

    def draw(self, axes: Axes) -> None:
        from matplotlib.patches import Rectangle

        rows, columns = self._grid()
        lines, max_value = self._n_q_lines(), np.abs(self.values).max() or 1
        names = [_ARROWS.get(str(name).lower(), shortened(name, 7)) for name in self.actions]
        cells = zip(self.states, self.values, self.best, strict=True)
        for index, (state, value, best) in enumerate(cells):
            y, x = divmod(index, columns)
            fill = {"color": PALETTE[int(value < 0)], "alpha": 0.06 + 0.4 * abs(value) / max_value}
            axes.add_patch(Rectangle((x + 0.02, y + 0.02), 0.96, 0.96, lw=0, **fill))
            texts = [
                (shortened(state, 14 if lines else 8), 8, MUTED_COLOR),
                (number(value), 11, TEXT_COLOR),
                ("end" if best is None else names[best], 10, TEXT_COLOR),
            ]
            if best is not None:
                pairs = zip(names[:lines], self.q[index], strict=False)
                texts += [
                    (f"Q({name}) {number(q, 4)}", 8, TEXT_COLOR) for name, q in pairs if q > -np.inf
                ]
            for line, (text, size, color) in enumerate(texts):
                text_y = y + (line + 0.8) / (lines + 3.5)
                axes.text(x + 0.5, text_y, text, size=size, color=color, ha="center", va="center")
        axes.set(xlim=(0, columns), ylim=(rows, 0))
        axes.set_axis_off()
