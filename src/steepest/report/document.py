"""The plain data that a report is made of."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from steepest.report.drawing import Chart
from steepest.report.formatting import is_number

Tone = Literal["plain", "good", "warn", "bad"]
_NUMERIC_TEXT = re.compile(r"[-+−–\d.,%x ]*(to [-+−\d.,%]+)?")


@dataclass
class Stat:
    """A headline figure, such as ``Stat("Test RMSE", "21,300", "19,000 to 24,100")``."""

    label: str
    value: str
    note: str = ""


@dataclass
class Stats:
    """Headline figures side by side."""

    stats: Sequence[Stat]


@dataclass
class Callout:
    """One statement that must not be missed."""

    title: str
    text: str = ""
    tone: Tone = "plain"


@dataclass
class Item:
    """An entry of a list. ``code`` is something to copy; ``tag`` is a short label."""

    title: str
    text: str = ""
    code: str = ""
    tag: str = ""
    tone: Tone = "plain"


@dataclass
class Items:
    """A list, with bullets or numbers."""

    items: Sequence[Item]
    title: str = ""
    numbered: bool = False


@dataclass
class ReportTable:
    """Cells are text, numbers (rounded for display) or ``None``. ``marked`` rows stand out."""

    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    title: str = ""
    note: str = ""
    marked: Sequence[int] = ()
    source: str = ""  # Which rows the figures are from. It follows the title.

    def numeric_columns(self) -> list[bool]:
        """Which columns hold numbers, and so are aligned to the right."""
        return [
            all(_is_numeric_cell(row[column]) for row in self.rows)
            for column in range(len(self.columns))
        ]


def _is_numeric_cell(cell: object) -> bool:
    return cell is None or is_number(cell) or bool(_NUMERIC_TEXT.fullmatch(str(cell)))


@dataclass
class Code:
    """Text whose spacing matters: a command, or a printed tree."""

    text: str


@dataclass
class Picture:
    """The bytes of a PNG, JPEG or GIF file, embedded in the page."""

    data: bytes
    title: str
    note: str = ""
    format: Literal["png", "jpeg", "gif"] = "png"


# A string is a paragraph. Charts and pictures that follow each other share a row of the page.
Block: TypeAlias = str | Stats | Callout | Items | ReportTable | Code | Picture | Chart


@dataclass
class Section:
    """A headed part of the page. A ``folded`` one opens on a click, and a ``printed`` one
    follows the summary in a terminal.
    """

    title: str
    blocks: Sequence[Block]
    folded: bool = False
    printed: bool = False


@dataclass
class Document:
    """The contents of a ``Report``, which is what the renderers read."""

    title: str
    summary: Sequence[Block]
    sections: Sequence[Section] = ()
    subtitle: str = ""
