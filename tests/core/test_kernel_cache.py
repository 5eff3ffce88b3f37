"""The cache of machine code never runs old code, and never stops a run."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import steepest

CALLER = """
from steepest.callee import FACTOR
from steepest.core.jit.kernels import kernel

@kernel
def scaled(x):
    return FACTOR * x
"""
PROBE = (
    "from steepest.caller import scaled; print(scaled(7), sum(scaled.stats.cache_hits.values()))"
)


@pytest.fixture
def package(tmp_path):
    """A copy of the package's core, with one kernel that uses another module's constant."""
    root, ignored = tmp_path / "steepest", shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(steepest.__file__).parent / "core", root / "core", ignore=ignored)
    for name, text in {"__init__": "", "caller": CALLER, "callee": "FACTOR = 2"}.items():
        (root / f"{name}.py").write_text(text)
    return root


def run(package, setup=""):
    """The kernel's answer, and whether it came from the cache."""
    settings = os.environ | {"NUMBA_CACHE_DIR": str(package.parent / "cache")}
    command = [sys.executable, "-B", "-c", setup + PROBE]
    return subprocess.check_output(command, cwd=package.parent, env=settings, text=True).split()


def test_an_older_callee_with_other_contents_is_compiled_again(package):
    assert [run(package), run(package)] == [["14", "0"], ["14", "1"]]
    (package / "callee.py").write_text("FACTOR = 3")
    os.utime(package / "callee.py", (0, 0))
    assert run(package) == ["21", "0"]
    assert len(list(package.parent.rglob("*.kernel"))) == 1


def test_a_cut_file_is_replaced(package):
    run(package)
    [file] = package.parent.rglob("*.kernel")
    file.write_bytes(file.read_bytes()[:-100])
    assert [run(package), run(package)] == [["14", "0"], ["14", "1"]]


def test_a_full_disk_costs_only_the_cache(package):
    pytest.importorskip("resource")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); "
    assert run(package, limit) == ["14", "0"]
