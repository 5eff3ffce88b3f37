"""Dense and convolutional networks, with transfer learning and augmentation.

Dense networks need only the core install. Training other layers needs the ``neural`` extra.
"""

from typing import Any

from steepest.core.errors import require_extra
from steepest.core.lazy_imports import lazy_getattr
from steepest.neural.backend.runtime import JAX_MODULES, is_installed

# Names are imported on first use, so that a dense network never imports JAX.
_NAMES = {
    "layers.basic": ("BatchNorm", "Dense", "Dropout", "Flatten", "Normalize"),
    "layers.residual": ("Residual",),
    "layers.spatial": (
        *("Conv1D", "Conv2D", "MaxPool1D", "MaxPool2D"),
        *("AveragePool1D", "AveragePool2D", "GlobalAveragePool"),
    ),
    "mlp": ("MLPClassifier", "MLPRegressor"),
    "sequential": ("Sequential",),
    "training.augment": ("AudioAugmentation", "ImageAugmentation"),
    "training.loop": ("DivergedError",),
    "training.minimize": ("minimize",),
    "vision.image_files": ("ImageFiles",),
    "vision.resnet": ("pretrained",),
}
_HOMES = {name: home for home, names in _NAMES.items() for name in names}
_REQUIRES = {
    **dict.fromkeys(("AudioAugmentation", "ImageAugmentation", "minimize"), JAX_MODULES),
    **dict.fromkeys(("ImageFiles", "pretrained"), ("PIL",)),
}
# help() and `import *` fetch every name that is listed.
__all__ = sorted(name for name in _HOMES if is_installed(*_REQUIRES.get(name, ())))


def __getattr__(name: str) -> Any:
    require_extra("neural", name, *_REQUIRES.get(name, ()))
    return lazy_getattr(__name__, _HOMES)(name)


def __dir__() -> list[str]:
    return __all__
