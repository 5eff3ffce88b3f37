"""The general charts. Each is plain data, with ``figure()`` for a Matplotlib figure."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from steepest.report.drawing import (
    MUTED_COLOR,
    PALETTE,
    TEXT_COLOR,
    Chart,
    format_dates,
    format_ticks,
    palette_color,
)
from steepest.report.formatting import number, shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Values: TypeAlias = Sequence[Any] | np.ndarray
MAX_POINTS = 1500  # More would only make the page larger.
_MAX_LEGEND_ENTRIES = 20


@dataclass
class Line:
    """A curve, with a band from ``low`` to ``high``. ``shade`` is an index into the palette."""

    name: str
    x: Values
    y: Values
    low: Values | None = None
    high: Values | None = None
    dashed: bool = False
    shade: int | None = None


@dataclass
class Lines(Chart):
    """Curves. ``levels`` and ``marks`` are named horizontal and vertical lines."""

    lines: Sequence[Line]
    log_x: bool = False
    log_y: bool = False
    levels: Mapping[str, float] = field(default_factory=dict)
    marks: Mapping[str, float] = field(default_factory=dict)
    y_range: tuple[float | None, float | None] | None = None
    x_names: Sequence[str] = ()  # Written at x = 0, 1, 2, ... in place of numbers.

    def _colors(self) -> list[str]:
        return [
            palette_color(index if line.shade is None else line.shade)
            for index, line in enumerate(self.lines)
        ]

    def legend(self) -> list[tuple[str, str]]:
        colored = zip(self.lines, self._colors(), strict=True)
        return [(line.name, color) for line, color in colored if line.name][:_MAX_LEGEND_ENTRIES]

    def draw(self, axes: Axes) -> None:
        if self.log_x:
            axes.set_xscale("log")
        if self.log_y:
            axes.set_yscale("log")
        for line, color in zip(self.lines, self._colors(), strict=True):
            if line.low is not None and line.high is not None:
                axes.fill_between(line.x, line.low, line.high, color=color, alpha=0.15, lw=0)
            marker = "o" if len(line.x) <= 20 and not (line.dashed and len(line.x) == 2) else ""
            style = "--" if line.dashed else "-"
            axes.plot(line.x, line.y, style, color=color, lw=1.8, marker=marker, markersize=4)
        _draw_reference_lines(axes, self.levels, self.marks)
        if self.y_range:
            axes.set_ylim(*self.y_range)
        format_ticks(axes.xaxis, self.log_x)
        format_ticks(axes.yaxis, self.log_y)
        if self.lines and np.asarray(self.lines[0].x).dtype.kind == "M":
            format_dates(axes.xaxis, 7 if self.wide else 3)
        if self.x_names:
            labels = [shortened(name, 10) for name in self.x_names]
            axes.set_xticks(range(len(labels)), labels)
        axes.grid(axis="y")


@dataclass
class Scatter(Chart):
    """Points, coloured by ``groups``. Large groups are subsampled, and small ones not.

    ``centres`` are (x, y) pairs drawn as crosses; ``diagonal`` adds the line y = x.
    """

    x: Values
    y: Values
    groups: Values | None = None
    centres: Values | None = None
    diagonal: bool = False
    levels: Mapping[str, float] = field(default_factory=dict)

    def _group_names(self) -> list[Any]:
        return [] if self.groups is None else np.unique(np.asarray(self.groups)).tolist()

    def legend(self) -> list[tuple[str, str]]:
        return [
            (str(name), palette_color(index))
            for index, name in enumerate(self._group_names()[:_MAX_LEGEND_ENTRIES])
        ]

    def draw(self, axes: Axes) -> None:
        x, y = np.asarray(self.x, dtype=float), np.asarray(self.y, dtype=float)
        groups = np.asarray(self.groups)
        members = [np.flatnonzero(groups == name) for name in self._group_names()]
        members = members or [np.arange(len(x))]
        for index in sorted(range(len(members)), key=lambda index: -len(members[index])):
            rows = members[index]
            quota = max(MAX_POINTS * len(rows) // max(len(x), 1), 300 // len(members), 1)
            if len(rows) > quota:
                evenly_spaced = np.linspace(0, len(rows) - 1, quota).astype(int)
                outliers = _outliers_first(x[rows], y[rows])[: quota // 10 + 1]
                rows = rows[np.union1d(evenly_spaced, outliers)]
            size = 5 if len(x) < 300 else 3.2
            axes.plot(x[rows], y[rows], "o", color=palette_color(index), ms=size, alpha=0.55, mew=0)
        if self.centres is not None:
            axes.plot(*np.asarray(self.centres).T, "X", color=TEXT_COLOR, mec="white", markersize=9)
        if self.diagonal and len(x):
            ends = [max(np.nanmin(x), np.nanmin(y)), min(np.nanmax(x), np.nanmax(y))]
            axes.plot(ends, ends, ":", color=TEXT_COLOR, lw=1)
        _draw_reference_lines(axes, self.levels, {})


@dataclass
class Boundary(Scatter):
    """Points over regions: ``regions[i, j]`` is the label at ``grid_y[i], grid_x[j]``."""

    grid_x: Values = field(kw_only=True)
    grid_y: Values = field(kw_only=True)
    regions: Values = field(kw_only=True)

    def _group_names(self) -> list[Any]:
        return np.union1d(np.asarray(self.groups), self.regions).tolist()

    def draw(self, axes: Axes) -> None:
        for index, name in enumerate(self._group_names()):
            inside = (np.asarray(self.regions) == name).astype(float)
            if inside.any():
                area = (self.grid_x, self.grid_y, inside)
                axes.contourf(*area, levels=[0.5, 1.5], colors=[palette_color(index)], alpha=0.16)
        super().draw(axes)


@dataclass
class Bars(Chart):
    """Horizontal bars, each under its name. ``texts`` replace the values written beside them."""

    names: Sequence[object]
    values: Values
    low: Values | None = None
    high: Values | None = None
    texts: Sequence[str] | None = None
    shades: Sequence[int] | None = None

    def size(self) -> tuple[float, float]:
        return (super().size()[0], 0.38 * max(len(self.names), 1) + self.margins()[1] + 0.05)

    def margins(self) -> tuple[float, float, float, float]:
        return (0.05, 0.28 if self.x_label else 0.05, 0.05, 0.05)

    def draw(self, axes: Axes) -> None:
        values = np.nan_to_num(np.asarray(self.values, dtype=float))
        positions = np.arange(len(values))
        colors = [palette_color(index) for index in self.shades or (values < 0).astype(int)]
        axes.barh(positions + 0.7, values, height=0.28, color=colors)
        if self.low is not None and self.high is not None:
            axes.hlines(positions + 0.7, self.low, self.high, color=TEXT_COLOR, lw=1)
        texts = self.texts or [number(value) for value in self.values]
        style: dict[str, Any] = {"transform": axes.get_yaxis_transform(), "size": 9.5}
        for y, name, text in zip(positions + 0.4, self.names, texts, strict=True):
            axes.text(0, y, shortened(name, int(self.size()[0] * 12.5) - len(text)), **style)
            axes.text(1, y, text, ha="right", color=MUTED_COLOR, **style)
        axes.set_ylim(max(len(values), 1), 0)
        axes.set_axis_off()


@dataclass
class Histogram(Chart):
    """How values are spread: one array, or several by name on shared bins."""

    values: Values | Mapping[str, Values]
    bins: int = 30
    marks: Mapping[str, float] = field(default_factory=dict)
    log_y: bool = False

    def _series(self) -> Mapping[str, Values]:
        return self.values if isinstance(self.values, Mapping) else {"": self.values}

    def legend(self) -> list[tuple[str, str]]:
        return [(name, palette_color(index)) for index, name in enumerate(self._series()) if name]

    def draw(self, axes: Axes) -> None:
        series = [np.asarray(values, dtype=float) for values in self._series().values()]
        series = [values[np.isfinite(values)] for values in series]
        pooled = np.concatenate(series)
        low, high = (pooled.min(), pooled.max()) if len(pooled) else (0.0, 1.0)
        if high - low <= 1e-9 * abs(high):
            low, high = low - max(0.5, 1e-6 * abs(low)), high + max(0.5, 1e-6 * abs(high))
        edges = np.linspace(low, high, self.bins + 1)
        opacity = 0.85 if len(series) == 1 else 0.6
        for index, values in enumerate(series):
            counts = np.histogram(values, edges)[0]
            axes.stairs(counts, edges, fill=True, color=palette_color(index), alpha=opacity)
        if self.log_y and len(pooled):
            axes.set_yscale("log")
            axes.set_ylim(bottom=0.6)
            format_ticks(axes.yaxis, log=True)
        _draw_reference_lines(axes, {}, self.marks)
        axes.grid(axis="y")


@dataclass
class HeatMap(Chart):
    """A matrix, coloured by its values or else by ``strength``, which runs from -1 to 1."""

    values: Values
    rows: Sequence[object]
    columns: Sequence[object]
    strength: Values | None = None

    def _column_names(self) -> tuple[list[str], bool]:
        """The names, and whether they must be rotated to fit."""
        max_chars = int((super().size()[0] - 1.4) * 13 / max(len(self.columns), 1))
        names = [shortened(name, 14) for name in self.columns]
        return names, any(shortened(name, max(max_chars, 2)) != name for name in names)

    def margins(self) -> tuple[float, float, float, float]:
        longest = max((len(shortened(name, 18).encode()) for name in self.rows), default=0)
        left = 0.15 + 0.078 * min(longest, 18) + 0.25 * bool(self.y_label)
        bottom = (1.1 if self._column_names()[1] else 0.28) + 0.22 * bool(self.x_label)
        return (left, bottom, 0.1, 0.05)

    def size(self) -> tuple[float, float]:
        return (super().size()[0], max(2.4, 0.22 * len(self.rows)) + self.margins()[1])

    def draw(self, axes: Axes) -> None:
        from matplotlib.colors import LinearSegmentedColormap

        values = np.asarray(self.values)
        if self.strength is None:
            strength = values / (np.abs(np.nan_to_num(values)).max() or 1)
        else:
            strength = np.asarray(self.strength)
        colormap = LinearSegmentedColormap.from_list("", [PALETTE[1], "#f6f8fa", PALETTE[0]])
        axes.pcolormesh(strength, cmap=colormap, vmin=-1, vmax=1, edgecolors="white", lw=1)
        if values.shape[1] <= 10 and values.size <= 200:
            for (row, column), value in np.ndenumerate(values):
                text_color = "white" if strength[row][column] > 0.6 else TEXT_COLOR
                text = number(value) if values.dtype.kind in "iu" else f"{value:z.2f}"
                centre = (column + 0.5, row + 0.5)
                axes.text(*centre, text, ha="center", va="center", color=text_color, size=9)
        names, is_rotated = self._column_names()
        axes.set_xticks(np.arange(len(names)) + 0.5, names, rotation=90 if is_rotated else 0)
        row_names = [shortened(name, 18) for name in self.rows]
        axes.set_yticks(np.arange(len(row_names)) + 0.5, row_names)
        axes.invert_yaxis()
        axes.spines[:].set_visible(False)


def _outliers_first(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Indices by falling Mahalanobis distance, so that subsampling can keep the outliers."""
    points = np.nan_to_num(np.column_stack([x, y]), posinf=0, neginf=0)
    whitened = np.linalg.qr(points - points.mean(axis=0))[0]
    return np.argsort(-(whitened**2).sum(axis=1), kind="stable")


def _draw_reference_lines(
    axes: Axes, levels: Mapping[str, float], marks: Mapping[str, float]
) -> None:
    style: dict[str, Any] = {"textcoords": "offset points", "size": 8.5, "color": MUTED_COLOR}
    for name, level in levels.items():
        axes.axhline(level, color=MUTED_COLOR, lw=1, ls=":")
        transform = axes.get_yaxis_transform()
        axes.annotate(shortened(name, 40), (0, level), (4, 3), xycoords=transform, **style)
    for name, mark in marks.items():
        axes.axvline(mark, color=MUTED_COLOR, lw=1, ls=":")
        name, transform = shortened(name, 30), axes.get_xaxis_transform()
        axes.annotate(name, (mark, 1), (3, -2), xycoords=transform, rotation=90, va="top", **style)
