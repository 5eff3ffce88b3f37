"""Train on a folder of images, with a subfolder for each class; predict and score image files."""

import importlib
from typing import Any

from steepest.core.lazy_imports import lazy_getattr

# Imported on first use: the command line looks for images before it knows that it needs JAX.
_HOMES = {
    "evaluate_images": "scoring",
    "predict_images": "predict",
    "train_images": "run",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        importlib.import_module("steepest.neural")  # Without the extra, it says what to install.
    return lazy_getattr(__name__, _HOMES)(name)
