"""Charts of gradient descent: the cost by step, several learning rates, and the path taken."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from steepest.report.charts import Line, Lines
from steepest.report.drawing import PALETTE, TEXT_COLOR, Chart, Drawing

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def cost_chart(costs: np.ndarray, learning_rate: float) -> Chart:
    line = Line(f"learning rate {learning_rate:.3g}", np.arange(len(costs)), costs)
    spans_decades = bool(0 < 100 * costs.min() < costs.max())
    return Lines(
        "Cost during descent", [line], log_y=spans_decades, x_label="step", y_label="cost J"
    )


def sweep_chart(runs: Sequence[tuple[float, np.ndarray, bool]]) -> Chart:
    """Each run is its learning rate, its costs, and whether it diverged."""
    start = runs[0][1][0]
    lowest = min(costs.min() for _, costs, _ in runs)
    decrease = start - lowest or abs(start) or 1.0
    lines = [
        # Diverging costs are capped, so that they do not flatten the other curves.
        Line(
            f"{rate:g}{' (diverges)' * diverged}",
            np.arange(len(costs)),
            np.minimum(costs, start + 100 * decrease),
            dashed=diverged,
        )
        for rate, costs, diverged in runs
    ]
    y_range = (lowest - 0.05 * decrease, start + 0.5 * decrease)
    return Lines("Cost by learning rate", lines, y_range=y_range, x_label="step", y_label="cost J")


def contour_chart(
    grid_x: np.ndarray,
    grid_y: np.ndarray,
    costs: np.ndarray,
    path: np.ndarray,
    names: Sequence[str],
) -> Chart:
    """``costs[i, j]`` is at ``grid_y[i], grid_x[j]``, and ``path`` is (steps, 2)."""

    def paint(axes: "Axes") -> None:
        # Area grows as radius², so squared quantiles give evenly spaced contours.
        levels = np.unique(np.nanquantile(costs, np.linspace(0.04, 0.97, 12) ** 2))
        axes.contour(grid_x, grid_y, costs, levels, colors=PALETTE[0], linewidths=0.7, alpha=0.6)
        axes.plot(*path.T, "-", color=PALETTE[1], lw=1.2)
        axes.plot(*path[:200].T, "o", color=PALETTE[1], markersize=3)
        axes.plot(*path[-1], "X", color=TEXT_COLOR, mec="white", markersize=9)

    keys = (("equal cost", PALETTE[0]), ("steps", PALETTE[1]), ("end", TEXT_COLOR))
    return Drawing("The path of descent", paint, keys, x_label=names[0], y_label=names[1])
