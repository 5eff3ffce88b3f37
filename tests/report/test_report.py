import html.parser
from concurrent.futures import ThreadPoolExecutor

import matplotlib
import numpy as np
import pytest

from steepest import report
from steepest.report import Bars, Histogram, Line, Lines, Report, Scatter, Section

NASTY = "<b>面积</b> $x$ [red]"


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data.strip())


def charts(name):
    x = np.linspace(1, 9, 9)
    return [
        Lines("t", [Line("", x, x, x - 1, x + 1)], log_x=True, log_y=True, levels={name: 2}),
        Scatter("t", x, x, x > 4, x_label=name),
        Bars("t", [name], [1.0]),
        Histogram("t", x, marks={name: 3}),
        report.HeatMap("t", np.eye(2), [name, "b"], ["a", "b"]),
        report.Boundary("t", x, x, x > 4, grid_x=x, grid_y=x, regions=x[:, None] > x, y_label=name),
        report.Drawing("t", lambda axes: axes.text(0, 0, name)),
    ]


def blocks(text):
    return [
        text,
        report.Stats([report.Stat(text, text, text)]),
        report.Callout(text, text),
        report.Items([report.Item(text, text, text, text)], text),
        report.ReportTable([text], [[text]], text, text),
        report.Code(text),
        report.Picture(b"GIF89a", text, text, "gif"),
    ]


def test_users_text_stays_text_in_the_page():
    page = Page(
        Report(NASTY, blocks(NASTY), [Section(NASTY, [Bars(NASTY, [], [])])], NASTY).to_html()
    )
    assert not {"b", "script", "link"} & {tag for tag, _ in page.tags}
    assert page.texts.count(NASTY) == 23
    assert all(one["src"].startswith("data:") for _, one in page.tags if "src" in one)


def test_users_text_stays_text_in_every_chart():
    for chart in charts("<b>面积 $x$"):
        assert "<b>面积 $x$" in Page(chart.to_svg()).texts
        assert chart.figure().axes


def test_the_terminal_shows_markup_and_escapes_as_they_are():
    text = Report("t", blocks(NASTY + "\x1b[2J"), [Section("Later", ["hidden"])]).to_text(width=200)
    assert text.count(NASTY + "\\x1b[2J") == 16
    assert "\x1b" not in text
    assert "hidden" not in text


def test_a_notebook_gets_the_whole_page_in_a_frame():
    whole = Report('"quoted"', [NASTY])
    [(tag, attributes)] = Page(whole._repr_html_()).tags
    assert (tag, attributes["srcdoc"]) == ("iframe", whole.to_html())


def test_pages_are_the_same_from_any_thread_and_leave_matplotlib_as_it_was():
    whole = Report("t", charts("a")[:3])
    with matplotlib.rc_context({"text.usetex": True, "svg.fonttype": "path"}):
        with ThreadPoolExecutor(3) as pool:
            pages = set(pool.map(lambda _: whole.to_html(), range(3)))
        assert matplotlib.rcParams["svg.fonttype"] == "path"
    assert pages == {whole.to_html()}


@pytest.mark.parametrize("values", [[], [np.nan, np.inf], [1e20] * 3, [0.0, 1e-300, 1e200]])
def test_odd_values_still_draw(values):
    x = np.arange(len(values))
    odd = [Histogram("t", values), Scatter("t", x, values), Lines("t", [Line("a", x, values)])]
    assert Report("t", odd).to_html().count("<svg") == 3


def test_thinning_keeps_small_groups_and_outliers():
    x = np.random.default_rng(0).normal(size=50_000)
    y, groups = x.copy(), np.arange(50_000) < 20
    y[777] += 1
    many, few = Scatter("t", x, y, groups).figure().axes[0].lines
    assert len(few.get_xdata()) == 20
    assert len(many.get_xdata()) < 2000
    assert y[777] in many.get_ydata()


def test_words():
    values = (21345.6, 0.012345, 0.99996, 12, -1.5e-9, np.nan)
    assert list(map(report.number, values)) == ["21,346", "0.0123", "1.00", "12", "-1.5e-09", "–"]
    assert list(map(report.percent, (0.314, 0.004, 0.9999, 0))) == [
        "31%",
        "0.4%",
        "over 99.9%",
        "0%",
    ]
    assert report.listed("abcdefg", 3) == "a, b and 5 more"
