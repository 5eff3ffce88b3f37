"""What is wrong with a model, whether more rows would help, and what to try next.

Every answer comes from an experiment, so any scikit-learn estimator can be judged.
"""

import importlib
from typing import Any

# Imported on first use, so that scoring a saved model does not load the experiments.
_HOMES = {
    "AddColumns": "columns",
    "Diagnosis": "results",
    "WithoutColumns": "columns",
    "diagnose": "run",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
