"""A data file in; a trained model, an honest score and tested advice out."""

from steepest.core.exports import on_first_use

__version__ = "0.1.0"

# Names are imported on first use, so that `steepest --help` loads no numerical library.
_HOMES = {
    "Diagnosis": "diagnosis",
    "SteepestError": "core.errors",
    "diagnose": "diagnosis",
    "evaluate": "jobs.training.evaluate",
    "find_anomalies": "jobs.detect",
    "find_clusters": "jobs.cluster",
    "find_components": "jobs.pca",
    "load": "storage",
    "predict": "jobs.predict",
    "predict_to_file": "jobs.predict",
    "read_table": "tables",
    "save": "storage",
    "train": "jobs.training.job",
    "train_recommender": "jobs.recommend",
}
__all__ = list(_HOMES)
# These need the neural extra, so `import *` leaves them out.
_HOMES |= {"train_agent": "jobs.agent", "train_images": "jobs.images"}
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
__getattr__ = on_first_use(__name__, _HOMES | {name: name for name in _PACKAGES})


def __dir__() -> list[str]:
    # help() fetches every name, so these are the ones that need no extra.
    return sorted({*__all__, *_PACKAGES} - {"neural"})
