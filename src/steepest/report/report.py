"""A document with the methods that render it. Jinja and Rich are imported on first use."""

import html
import itertools
import os
from collections.abc import Sequence

from steepest import __version__
from steepest.core.files import atomic_write
from steepest.core.settings import UsesDefaultSettings
from steepest.report.document import Block, Document, Picture
from steepest.report.drawing import Chart


class Report(Document, UsesDefaultSettings):
    """A page of results, for a browser, a notebook or a terminal.

    Parameters
    ----------
    title : str
        The heading.
    summary : sequence of blocks
        The first screen of the page, and what a terminal shows.
    sections : sequence of Section, default=()
        The rest of the page.
    subtitle : str, default=""
        A line under the heading.
    """

    def to_html(self) -> str:
        """A whole page, which runs no script and needs no other file."""
        from steepest.report.templating import render_template

        helpers = {"kind_of": _kind_of, "group_figures": _group_figures}
        return render_template("page.html", report=self, version=__version__, **helpers)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page to ``path``."""
        page = self.to_html()
        with atomic_write(path) as temporary:
            temporary.write_text(page, encoding="utf-8")

    def to_text(self, *, whole: bool = False, width: int = 100) -> str:
        """The summary as plain text; with ``whole``, the sections too, less their charts."""
        from steepest.report.terminal import render_text

        return render_text(self, whole, width)

    def print(self, *, whole: bool = False) -> None:
        """``to_text`` on standard output, in colour and at its width when it is a terminal."""
        from steepest.report.terminal import print_document

        print_document(self, whole)

    def __str__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and the notebook's apart.
        return (
            f'<iframe sandbox title="{html.escape(self.title)}" '
            'style="width:100%;height:760px;border:0;resize:vertical" '
            f'srcdoc="{html.escape(self.to_html())}"></iframe>'
        )


def _kind_of(block: Block) -> str:
    return "Chart" if isinstance(block, Chart) else type(block).__name__


def _group_figures(blocks: Sequence[Block]) -> list[tuple[bool, list[Block]]]:
    """Runs of consecutive blocks, each with whether it is of figures, which share a grid."""
    runs = itertools.groupby(blocks, key=lambda block: isinstance(block, Chart | Picture))
    return [(are_figures, list(run)) for are_figures, run in runs]
