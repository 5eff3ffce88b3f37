"""Train on a folder of images, with a subfolder for each class; predict and score image files."""

import importlib
from typing import Any

from steepest.core.exports import on_first_use

# Imported on first use: the command line looks for images before it knows that it needs JAX.
_HOMES = {
    "ImageModel": "model",
    "evaluate_images": "scoring",
    "predict_images": "model",
    "train_images": "train",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        importlib.import_module("steepest.neural")  # Without the extra, it says what to install.
    return on_first_use(__name__, _HOMES)(name)
