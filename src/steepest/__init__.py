"""A data file in; a trained model, an honest score and tested advice out."""

import importlib
from typing import Any

__version__ = "0.1.0"

# Names are imported on first use, so that `steepest --help` loads no numerical library.
_HOMES = {
    "Diagnosis": "steepest.diagnosis",
    "SteepestError": "steepest.core.errors",
    "diagnose": "steepest.diagnosis",
    "evaluate": "steepest.jobs.training.evaluate",
    "find_anomalies": "steepest.jobs.detect",
    "find_clusters": "steepest.jobs.cluster",
    "find_components": "steepest.jobs.pca",
    "load": "steepest.storage",
    "predict": "steepest.jobs.predict",
    "predict_to_file": "steepest.jobs.predict",
    "read_table": "steepest.tables",
    "save": "steepest.storage",
    "train": "steepest.jobs.training.job",
    "train_recommender": "steepest.jobs.recommend",
}
__all__ = list(_HOMES)
# These need the neural extra, so `import *` leaves them out.
_HOMES |= {"train_agent": "steepest.jobs.agent", "train_images": "steepest.jobs.images"}
_PACKAGES = (
    "anomaly",
    "cluster",
    "decomposition",
    "linear",
    "neural",
    "recommend",
    "rl",
    "tables",
    "trees",
)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    if name in _PACKAGES:
        return importlib.import_module(f"steepest.{name}")
    raise AttributeError(f"module 'steepest' has no attribute {name!r}")


def __dir__() -> list[str]:
    # help() fetches every name, so these are the ones that need no extra.
    return sorted({*__all__, *_PACKAGES} - {"neural"})
