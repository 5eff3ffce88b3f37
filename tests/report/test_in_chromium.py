"""The report of a real diagnosis, laid out by a real browser."""

import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import polars as pl
import pytest

from steepest import diagnose
from steepest.linear import LogisticRegression

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
NAMES = ["建筑面积", "<b>bold</b>", "$x$", "a_long_name_with_no_break_" * 4]
# The report runs no script, so a page around it measures it, in a frame of each width.
PROBE = """<pre id="out"></pre><script>
const iframes = () => [...document.querySelectorAll("iframe")];
onload = () => out.textContent = JSON.stringify(iframes().map(frame => {
  const page = frame.contentDocument, all = query => [...page.querySelectorAll(query)];
  const box = element => element.getBoundingClientRect();
  return {
    overflow: page.documentElement.scrollWidth - frame.clientWidth,
    markup: all("b, script").length,
    fetched: frame.contentWindow.performance.getEntriesByType("resource").length,
    labels: all("svg text").filter(text => box(text).width > 0).map(text => text.textContent),
    smallest: Math.min(...all("svg text").map(text => box(text).height).filter(Boolean)),
    charts: all("svg").map(chart => box(chart).width),
    drivers: box(all("#summary table").at(-1)).bottom,
  };
}));
</script>"""


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on the PATH")
def test_the_report_at_desktop_and_phone_width(tmp_path):
    X = np.random.default_rng(0).normal(size=(400, 4))
    y = np.where(X.sum(axis=1) + 2 * X[:, 0] * X[:, 1] > 0, "是", "<b>no</b>")
    page = html.escape(diagnose(LogisticRegression(), pl.DataFrame(X, NAMES), y).report().to_html())
    frames = (
        f'<iframe width="{width}" height="800" srcdoc="{page}"></iframe>' for width in (1200, 360)
    )
    probe = tmp_path / "probe.html"
    probe.write_text(f'<meta charset="utf-8">{"".join(frames)}{PROBE}', encoding="utf-8")
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync --hide-scrollbars --dump-dom"
    )
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [
        CHROMIUM,
        *flags.split(),
        *as_root,
        f"--user-data-dir={tmp_path / 'profile'}",
        probe.as_uri(),
    ]
    dom = subprocess.run(
        command, capture_output=True, check=True, timeout=300, encoding="utf-8"
    ).stdout
    desktop, phone = json.loads(html.unescape(re.findall(r'<pre id="out">(.*?)</pre>', dom)[-1]))
    for seen in (desktop, phone):
        assert (seen["overflow"], seen["markup"], seen["fetched"]) == (0, 0, 0)
        assert {*NAMES[:3], "是", "<b>no</b>"} <= set(seen["labels"])
        assert len(seen["charts"]) >= 6
        assert min(seen["charts"]) > 290
        assert seen["smallest"] >= 7
    assert desktop["drivers"] < 800
