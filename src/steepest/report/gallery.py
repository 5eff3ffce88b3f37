"""Small pictures in a grid, each above a few lines of text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from steepest.report.drawing import INK, MUTED, Chart
from steepest.report.words import shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ACROSS = 4
_CELL = 1.52  # A cell's height, in cell widths.
_SIDE = 0.92


@dataclass
class Gallery(Chart):
    """``pictures`` are RGB arrays. Each caption has three lines, of which the last is muted."""

    pictures: Sequence[Any]
    captions: Sequence[tuple[str, str, str]]

    def _rows(self) -> int:
        return -(-len(self.pictures) // ACROSS)

    def size(self) -> tuple[float, float]:
        width = super().size()[0]
        return width, self._rows() * _CELL * width / ACROSS

    def margins(self) -> tuple[float, float, float, float]:
        return (0, 0, 0, 0)

    def draw(self, axes: Axes) -> None:
        for at, (picture, caption) in enumerate(zip(self.pictures, self.captions, strict=True)):
            left, top = at % ACROSS, at // ACROSS * _CELL
            tall, wide = (_SIDE * length / max(picture.shape[:2]) for length in picture.shape[:2])
            extent = (left, left + wide, top + _SIDE, top + _SIDE - tall)
            axes.imshow(picture, extent=extent, interpolation="none", aspect="auto")
            for line, (text, ink) in enumerate(zip(caption, (INK, INK, MUTED), strict=True)):
                below = top + _SIDE + 0.14 * (line + 1)
                axes.text(left, below, shortened(text, 18), size=8.5, color=ink)
        axes.set(xlim=(0, ACROSS), ylim=(self._rows() * _CELL, 0))
        axes.set_axis_off()
