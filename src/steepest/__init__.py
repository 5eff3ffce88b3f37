"""A data file in; a trained model, an honest score and tested advice out."""

from steepest.core.lazy_imports import lazy_getattr

__version__ = "0.1.0"

# Names are imported on first use, so that `steepest --help` loads no numerical library.
_HOMES = {
    "Diagnosis": "diagnosis",
    "DriftError": "core.errors",
    "DriftWarning": "core.errors",
    "SteepestError": "core.errors",
    "compare": "jobs.compare.run",
    "compile_kernels": "jobs.compile.run",
    "diagnose": "diagnosis",
    "evaluate": "jobs.evaluate.run",
    "export": "jobs.export.run",
    "find_anomalies": "jobs.detect.run",
    "find_clusters": "jobs.cluster.run",
    "find_components": "jobs.pca.run",
    "load": "storage",
    "monitor": "jobs.monitor.run",
    "predict": "jobs.predict.run",
    "predict_to_file": "jobs.predict.run",
    "read_table": "tables",
    "save": "storage",
    "serve": "serving.run",
    "train": "jobs.train.run",
    "train_recommender": "jobs.recommend.run",
}
__all__ = list(_HOMES)
# These need the neural extra, so `import *` leaves them out.
_HOMES |= {"train_agent": "jobs.agent.run", "train_images": "jobs.images.run"}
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
__getattr__ = lazy_getattr(__name__, _HOMES | {name: name for name in _PACKAGES})


def __dir__() -> list[str]:
    # help() fetches every name, so these are the ones that need no extra.
    return sorted({*__all__, *_PACKAGES})
