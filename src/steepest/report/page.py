"""A document as one HTML page."""

import itertools
from collections.abc import Sequence

from steepest import __version__
from steepest.report.document import Block, Document, Picture
from steepest.report.drawing import Chart
from steepest.report.templating import render_template


def render_page(document: Document) -> str:
    return render_template(
        "page.html",
        report=document,
        version=__version__,
        kind_of=_kind_of,
        group_figures=_group_figures,
    )


def _kind_of(block: Block) -> str:
    return "Chart" if isinstance(block, Chart) else type(block).__name__


def _group_figures(blocks: Sequence[Block]) -> list[tuple[bool, list[Block]]]:
    """Runs of consecutive blocks, each with whether it is of figures, which share a grid."""
    runs = itertools.groupby(blocks, key=lambda block: isinstance(block, Chart | Picture))
    return [(are_figures, list(run)) for are_figures, run in runs]
