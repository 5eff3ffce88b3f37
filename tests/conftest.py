from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).resolve().parents[1]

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


def pytest_addoption(parser):
    parser.addoption("--alterations", type=int, default=40, help="of each saved model, to load")
