import os
import random
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from llvmlite.binding import get_host_cpu_features

ROOT = Path(__file__).resolve().parents[1]

HOST = {name for name, is_present in get_host_cpu_features().items() if is_present}
NATIVE = "avx512" if "avx512f" in HOST else "avx2" if "avx2" in HOST else "generic"
_AVX2 = "+avx,+avx2,+fma,+bmi,+bmi2,+popcnt,+sse4.2"
# Numba's target for each instruction set. The AVX-512 paths run on any AVX2 processor: steepest
# sees the feature turned on, and LLVM, for which the last word counts, splits the wide vectors.
TARGETS = {
    "avx512": ("haswell", f"{_AVX2},+avx512f,-avx512f"),
    "avx2": ("haswell", _AVX2),
    "generic": ("generic", ""),
}

# A shell starts a background job with Ctrl-C ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def examples():
    """The folder of data files that ship with the project."""
    return ROOT / "examples"


@pytest.fixture(scope="session")
def shared_data():
    """Public data sets that may not be shipped, when they lie beside the checkout."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the public data sets in ../shared/data, which are not shipped")
    return folder


@pytest.fixture(scope="session")
def other_processor():
    """The environment for a process whose vectors have another width than this one's."""
    from steepest.core.jit.simd import HAS_AVX512

    if NATIVE == "generic":
        pytest.skip("needs AVX2, to run vectors of two widths")
    return _target_variables("avx2" if HAS_AVX512 else "avx512")


def _target_variables(name):
    return dict(zip(["NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES"], TARGETS[name], strict=True))


def pytest_addoption(parser):
    parser.addoption("--alterations", type=int, default=40, help="of each saved model, to load")
    parser.addoption("--processor", choices=TARGETS, help="compile for this instruction set")


def pytest_configure(config):
    if (name := config.getoption("--processor")) and not _why_skipped(name):
        assert "numba" not in sys.modules, "Numba has already chosen its target"
        os.environ.update(_target_variables(name))


def pytest_collection_modifyitems(config, items):
    if reason := _why_skipped(config.getoption("--processor")):
        for item in items:
            item.add_marker(pytest.mark.skip(reason))


def pytest_report_header(config):
    name = config.getoption("--processor") or NATIVE
    emulated = ", in AVX2 instructions" if config.getoption("--processor") == "avx512" else ""
    return f"kernels: {name}{emulated}"


def _why_skipped(name):
    if name == NATIVE == "avx2":
        return f"{name} is this processor's own instruction set, which the plain run tests"
    if name in ("avx512", "avx2") and NATIVE == "generic":
        return f"the {name} paths need a processor with AVX2"
    return None


def _seed_everything():
    """Give every source of unseeded chance one start, whatever ran before."""
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    np.random.bit_generator.randbits = random.Random(0).getrandbits  # For default_rng(None).
    if polars := sys.modules.get("polars"):
        polars.set_random_seed(0)


@pytest.hookimpl(tryfirst=True)
def pytest_collectstart():
    _seed_everything()


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup():
    _seed_everything()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call():
    _seed_everything()
