"""Small pictures in a grid, each above a few lines of text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from steepest.report.drawing import MUTED_COLOR, TEXT_COLOR, Chart
from steepest.report.formatting import shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLUMNS = 4
_CELL_HEIGHT = 1.52  # In cell widths, as is the next.
_PICTURE_SIZE = 0.92
_CAPTION_COLORS = (TEXT_COLOR, TEXT_COLOR, MUTED_COLOR)


@dataclass
class Gallery(Chart):
    """``pictures`` are RGB arrays. Each caption has three lines, of which the last is muted."""

    pictures: Sequence[np.ndarray]
    captions: Sequence[tuple[str, str, str]]

    def _n_rows(self) -> int:
        return -(-len(self.pictures) // _COLUMNS)

    def size(self) -> tuple[float, float]:
        width = super().size()[0]
        return width, self._n_rows() * _CELL_HEIGHT * width / _COLUMNS

    def margins(self) -> tuple[float, float, float, float]:
        return (0, 0, 0, 0)

    def draw(self, axes: Axes) -> None:
        for index, (picture, caption) in enumerate(zip(self.pictures, self.captions, strict=True)):
            left, top = index % _COLUMNS, index // _COLUMNS * _CELL_HEIGHT
            pixels = picture.shape[:2]
            height, width = (_PICTURE_SIZE * length / max(pixels) for length in pixels)
            extent = (left, left + width, top + _PICTURE_SIZE, top + _PICTURE_SIZE - height)
            axes.imshow(picture, extent=extent, interpolation="none", aspect="auto")
            for line, (text, color) in enumerate(zip(caption, _CAPTION_COLORS, strict=True)):
                y = top + _PICTURE_SIZE + 0.14 * (line + 1)
                axes.text(left, y, shortened(text, 18), size=8.5, color=color)
        axes.set(xlim=(0, _COLUMNS), ylim=(self._n_rows() * _CELL_HEIGHT, 0))
        axes.set_axis_off()
