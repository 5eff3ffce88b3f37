"""The HTML templates. Jinja escapes every string; only Matplotlib's SVG goes in as markup."""

import base64
import functools
import itertools

import jinja2
from markupsafe import Markup

from steepest.report.formatting import cell_text, printable


def render_template(name: str, **context: object) -> str:
    # The counter numbers the charts of a page, so that the ids in their SVG differ.
    return _environment().get_template(name).render(context, chart_numbers=itertools.count())


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("steepest.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        cell=cell_text,
        base64=lambda data: base64.b64encode(data).decode(),
        svg=lambda chart, numbers: Markup(chart.to_svg(salt=str(next(numbers)))),
    )
    return environment
