import runpy

import pytest


@pytest.fixture(scope="session")
def rover(examples):
    """``rover(gamma, slip=0.0)``, from the example."""
    return runpy.run_path(str(examples / "rover.py"))["rover"]
