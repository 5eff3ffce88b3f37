"""Train on a folder of images, with a subfolder for each class; predict and score image files."""

import importlib
from typing import Any

# Imported on first use: the command line looks for images before it knows that it needs JAX.
_HOMES = {
    "ImageModel": "model",
    "evaluate_images": "scoring",
    "predict_images": "model",
    "train_images": "train",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    importlib.import_module("steepest.neural")  # Without the extra, this gives the install command.
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
