"""Dense and convolutional networks on JAX, with transfer learning and augmentation."""

from steepest.core.errors import require_extra
from steepest.core.lazy_imports import lazy_getattr

require_extra("neural", "A neural network", "jax", "optax", "equinox")

# Names are imported on first use: recommenders and agents need only the training step.
_NAMES = {
    "augment": ("AudioAugmentation", "ImageAugmentation"),
    "descent": ("minimize",),
    "fitting": ("DivergedError",),
    "vision.image_files": ("ImageFiles",),
    "layers.basic": ("BatchNorm", "Dense", "Dropout", "Flatten", "Normalize"),
    "mlp": ("MLPClassifier", "MLPRegressor"),
    "vision.resnet": ("pretrained",),
    "sequential": ("Sequential",),
    "spatial": (
        *("Conv1D", "Conv2D", "MaxPool1D", "MaxPool2D", "Residual"),
        *("AveragePool1D", "AveragePool2D", "GlobalAveragePool"),
    ),
}
_HOMES = {name: home for home, names in _NAMES.items() for name in names}
__all__ = sorted(_HOMES)
__getattr__ = lazy_getattr(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__
