"""What every chart shares: the style, the axes, and the way from Matplotlib to SVG.

Matplotlib is imported on first use, and never through pyplot. Margins are fixed, and a page sets
titles and legends itself: a layout engine would double the cost of a chart, and would measure
Chinese text in a font that lacks it.
"""

from __future__ import annotations

import contextlib
import io
import math
import os
import threading
import warnings
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

from steepest.report.formatting import shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

# The first six stay distinct under the common kinds of colour blindness.
PALETTE = (
    *("#1f6fb2", "#e07b1a", "#129a74", "#c2528b", "#6b5bb5"),
    *("#56b4e9", "#8a6a3b", "#a8a820", "#c9372c", "#4d5a66"),
)
TEXT_COLOR, MUTED_COLOR, GRID_COLOR = "#1c2630", "#5d6b78", "#e3e8ed"
_RC_PARAMS: Any = {
    "svg.fonttype": "none",  # Text stays text, so the browser picks a font that has it.
    "text.parse_math": False,
    "text.usetex": False,
    "text.color": TEXT_COLOR,
    "font.size": 10,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans"],
    "savefig.bbox": "standard",
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "figure.facecolor": "white",
    "axes.facecolor": "white",
    "axes.edgecolor": "#b9c3cc",
    "axes.labelcolor": MUTED_COLOR,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": GRID_COLOR,
    "xtick.color": MUTED_COLOR,
    "ytick.color": MUTED_COLOR,
    "xtick.labelsize": 9,
    "ytick.labelsize": 9,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
}
_lock = threading.RLock()


def _reset_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_lock)


@contextlib.contextmanager
def _report_style(salt: str = "") -> Iterator[None]:
    """Apply our rcParams. They are global, so one thread draws at a time."""
    import matplotlib

    style = _RC_PARAMS | {"svg.hashsalt": salt}
    with _lock, matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Glyph .* missing from")
        yield


def palette_color(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


@dataclass
class Chart:
    """A chart as plain data. A subclass adds its data and ``draw``."""

    title: str
    _: KW_ONLY
    note: str = ""
    source: str = ""  # Which rows it shows, such as "400 test rows".
    x_label: str = ""
    y_label: str = ""
    wide: bool = False  # Take a whole row of the page.

    def draw(self, axes: Axes) -> None:
        raise NotImplementedError

    def legend(self) -> list[tuple[str, str]]:
        """The entries, as (name, colour)."""
        return []

    def size(self) -> tuple[float, float]:
        """Width and height in inches. At this width, text is still legible on a phone."""
        return (9.6 if self.wide else 4.8, 3.1)

    def margins(self) -> tuple[float, float, float, float]:
        """Inches around the axes: left, bottom, right, top."""
        return (0.72, 0.5, 0.2, 0.1)

    def new_axes(self, figure: Figure, box: tuple[float, float, float, float]) -> Axes:
        axes = figure.add_axes(box)
        for axis in (axes.xaxis, axes.yaxis):
            format_ticks(axis)
        return axes

    def figure(self) -> Figure:
        """The chart as a Matplotlib figure, with its title and legend."""
        from matplotlib.patches import Patch

        entries = self.legend()
        with _report_style():
            figure = self._render(headroom=0.35 + 0.22 * math.ceil(len(entries) / 2))
            height = figure.get_figheight()
            title = f"{self.title} ({self.source})" if self.source else self.title
            width = int(figure.get_figwidth() * 11)
            figure.text(0.02, 1 - 0.22 / height, shortened(title, width), weight="bold")
            if entries:
                figure.legend(
                    [Patch(color=color) for _, color in entries],
                    [shortened(name, 26) for name, _ in entries],
                    loc="upper left",
                    bbox_to_anchor=(0, 1 - 0.25 / height),
                    ncols=2,
                    frameon=False,
                    fontsize=9,
                )
        return figure

    def to_svg(self, salt: str = "chart") -> str:
        """An ``<svg>`` element. Charts on one page need different salts for their ids."""
        text = io.StringIO()
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        with _report_style(salt):
            self._render(headroom=0).savefig(text, format="svg", metadata=no_metadata)
        return text.getvalue()[text.getvalue().index("<svg") :]

    def _render(self, headroom: float) -> Figure:
        """The axes and their labels, below ``headroom`` inches for a title and a legend."""
        from matplotlib.figure import Figure

        width, height = self.size()
        left, bottom, right, top = self.margins()
        full_height = height + headroom
        figure = Figure(figsize=(width, full_height))
        x0, dx = left / width, (width - left - right) / width
        y0, dy = bottom / full_height, (height - bottom - top) / full_height
        self.draw(self.new_axes(figure, (x0, y0, dx, dy)))
        # Labels at fixed positions spare Matplotlib from measuring every tick.
        if self.x_label:
            label = shortened(self.x_label, int(width * 11))
            figure.text(x0 + dx / 2, 0.06 / full_height, label, ha="center", color=MUTED_COLOR)
        if self.y_label:
            label = shortened(self.y_label, int(height * 11))
            middle = y0 + dy / 2
            figure.text(0.02 / width, middle, label, va="center", rotation=90, color=MUTED_COLOR)
        return figure

    def _repr_html_(self) -> str:
        from steepest.report.templating import render_template

        return render_template("chart.html", block=self)


@dataclass
class Drawing(Chart):
    """A custom chart, drawn by ``paint(axes)``. ``keys`` is its legend; ``inches`` its size."""

    paint: Callable[[Axes], object]
    keys: tuple[tuple[str, str], ...] = ()
    inches: tuple[float, float] | None = None

    def draw(self, axes: Axes) -> None:
        self.paint(axes)

    def legend(self) -> list[tuple[str, str]]:
        return list(self.keys)

    def size(self) -> tuple[float, float]:
        return self.inches or super().size()


def format_ticks(axis: Axis, log: bool = False) -> None:
    """Few ticks, written as ``20k`` and ``0.001``. Call it again after changing the scale."""
    from matplotlib import ticker

    axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: _tick_label(value)))
    axis.set_minor_locator(ticker.NullLocator())
    if not log:
        axis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
        return
    low, high = sorted(axis.get_view_interval())
    if high < 4 * low:
        axis.set_major_locator(ticker.MaxNLocator(4, steps=[1, 2, 5, 10]))
    else:
        steps = (1, 2, 5) if high < 300 * low else (1,)
        axis.set_major_locator(ticker.LogLocator(subs=steps, numticks=7))


def format_dates(axis: Axis, max_ticks: int) -> None:
    """Ticks that each say their whole date, down to the unit in which they differ."""
    from matplotlib import dates

    locator = dates.AutoDateLocator(minticks=2, maxticks=max_ticks)
    formatter = dates.AutoDateFormatter(locator)
    formatter.scaled = {
        365: "%Y",
        30: "%b %Y",
        1: "%d %b %Y",
        1 / 24: "%d %b %H:%M",
        1 / 1440: "%H:%M",
        1 / 86_400: "%X",
    }
    axis.set_major_locator(locator)
    axis.set_major_formatter(formatter)


def _tick_label(value: float) -> str:
    for unit, suffix, threshold in ((1e9, "B", 1e9), (1e6, "M", 1e6), (1e3, "k", 1e4)):
        if threshold <= abs(value) < 1e12:
            return f"{value / unit:.7g}{suffix}"
    return f"{value:.7g}"
