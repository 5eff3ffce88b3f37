"""A report as HTML. Jinja escapes every string; only Matplotlib's SVG goes in as markup."""

import base64
import functools
import itertools
from collections.abc import Sequence

import jinja2
from markupsafe import Markup

from steepest import __version__
from steepest.report.document import Block, Picture, Report
from steepest.report.drawing import Chart
from steepest.report.words import cell_text, printable


def render_page(report: Report) -> str:
    template = _templates().get_template("page.html")
    return template.render(report=report, version=__version__, svg=_Drawer())


def render_chart(chart: Chart) -> str:
    """One chart with its title and legend, for a notebook."""
    return _templates().get_template("chart.html").render(block=chart, svg=_Drawer())


class _Drawer:
    """Numbers the charts of a page, so that their ids differ."""

    def __init__(self) -> None:
        self.numbers = itertools.count()

    def __call__(self, chart: Chart) -> Markup:
        return Markup(chart.to_svg(salt=str(next(self.numbers))))


def _kind(block: Block) -> str:
    return "Chart" if isinstance(block, Chart) else type(block).__name__


def _runs(blocks: Sequence[Block]) -> list[tuple[bool, list[Block]]]:
    """Blocks in runs, with whether each run is of figures, which share a grid."""
    runs = itertools.groupby(blocks, key=lambda block: isinstance(block, Chart | Picture))
    return [(are_figures, list(run)) for are_figures, run in runs]


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("steepest.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        kind=_kind, runs=_runs, cell=cell_text, base64=lambda data: base64.b64encode(data).decode()
    )
    return environment
