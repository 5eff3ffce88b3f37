"""The manual's examples run, and its links lead somewhere."""

import re
import runpy
import shutil
from pathlib import Path

import pytest

from steepest.core.errors import MissingExtraError

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def code_of(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=name_of)
def test_examples_run(page, examples, tmp_path, monkeypatch):
    shutil.copytree(examples, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    names = {}
    try:
        for number, code in enumerate(code_of(page), 1):
            exec(compile(code, f"{name_of(page)}, example {number}", "exec"), names)
    except MissingExtraError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_reference_is_that_of_the_code():
    pytest.importorskip("jax", reason="the reference covers the neural extra")
    reference = runpy.run_path(str(ROOT / "docs" / "make_api.py"))["reference"]()
    assert (ROOT / "docs" / "api.md").read_text("utf-8") == reference, "Run docs/make_api.py."
