"""What is wrong with a model, whether more rows would help, and what to try next.

Every answer comes from an experiment, so any scikit-learn estimator can be judged.
"""

from steepest.core.lazy_imports import lazy_getattr

# Imported on first use, so that scoring a saved model does not load the experiments.
_HOMES = {
    "AddColumns": "columns",
    "Diagnosis": "results",
    "WithoutColumns": "columns",
    "diagnose": "run",
}
__all__ = list(_HOMES)
__getattr__ = lazy_getattr(__name__, _HOMES)
