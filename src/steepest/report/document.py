"""The plain data that a report is made of."""

import html
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from steepest.core.files import written_atomically
from steepest.report.drawing import Chart
from steepest.report.words import is_number

Tone = Literal["plain", "good", "warn", "bad"]
_FIGURE = re.compile(r"[-+−–\d.,%x ]*(to [-+−\d.,%]+)?")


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

    def numeric_columns(self) -> list[bool]:
        """Which columns hold figures, and so are aligned to the right."""
        return [
            all(
                row[at] is None or is_number(row[at]) or _FIGURE.fullmatch(str(row[at]))
                for row in self.rows
            )
            for at in range(len(self.columns))
        ]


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
class Report:
    """``summary`` is the first screen, and is what a terminal shows. ``sections`` follow it."""

    title: str
    summary: Sequence[Block]
    sections: Sequence[Section] = ()
    subtitle: str = ""

    def to_html(self) -> str:
        """A whole page, which runs no script and needs no other file."""
        from steepest.report.page import render_page

        return render_page(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        page = self.to_html()
        with written_atomically(path) as temporary:
            temporary.write_text(page, encoding="utf-8")

    def to_text(self, *, whole: bool = False, width: int = 100) -> str:
        """The summary as plain text; with ``whole``, the sections too, less their charts."""
        from steepest.report.terminal import render_text

        return render_text(self, whole, width)

    def print(self, *, whole: bool = False) -> None:
        """``to_text`` on standard output, in colour and at its width when it is a terminal."""
        from steepest.report.terminal import print_report

        print_report(self, whole)

    def __str__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and the notebook's apart.
        return (
            f'<iframe sandbox title="{html.escape(self.title)}" '
            'style="width:100%;height:760px;border:0;resize:vertical" '
            f'srcdoc="{html.escape(self.to_html())}"></iframe>'
        )
