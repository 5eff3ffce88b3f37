"""The saved model of ``train`` on a folder: a network that takes image files."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from steepest.core.errors import SteepestError, require_extra
from steepest.core.settings import UsesDefaultSettings
from steepest.models.image_paths import ImageSources, find_images
from steepest.neural.layers.basic import Layer
from steepest.neural.sequential import Sequential

_MAX_INPUT_PIXELS = 2048**2  # Four times the largest that ``train_images`` allows.


def require_image_extra() -> None:
    require_extra("neural", "An image model", "jax", "optax", "equinox", "PIL")


@dataclass(eq=False, kw_only=True)
class ImageModel(UsesDefaultSettings):
    """A classifier of image files, from ``train_images``.

    Attributes
    ----------
    network : Sequential
        It takes pixels from 0 to 255, in arrays of ``image_shape``.
    classes_ : ndarray of shape (n_classes,)
        The names of the classes, sorted.
    class_priors : ndarray of shape (n_classes,)
        Each class's share of the training images.
    method : str
        How the network was trained, in words.
    """

    network: Sequential
    classes_: NDArray[np.str_]
    class_priors: NDArray[np.float64]
    method: str

    @property
    def image_shape(self) -> tuple[int, ...]:
        """(height, width, channels), to which images are resized."""
        return self.network.network.input_shape

    def predict_proba(self, images: ImageSources) -> np.ndarray:
        """Each class's probability, for files, or for the files in a folder in order of name."""
        from steepest.neural import ImageFiles  # It needs the extra.

        return self.network.predict(ImageFiles(find_images(images), self.image_shape))

    def predict(self, images: ImageSources) -> np.ndarray:
        """The likeliest class of each image."""
        return self.classes_[self.predict_proba(images).argmax(1)]

    def transfer(self, *head: Layer, **settings: Any) -> Sequential:
        """See ``Sequential.transfer``."""
        return self.network.transfer(*head, **settings)

    def describe(self) -> dict[str, Any]:
        return {
            "task": "classification",
            "classes": self.classes_.tolist(),
            "image_shape": self.image_shape,
            "method": self.method,
        }

    def _check_loaded(self) -> None:
        require_image_extra()
        classes, shape = self.classes_, self.image_shape
        if not np.array_equal(classes, np.unique(classes)):
            raise SteepestError("its classes are not a sorted list")
        if self.class_priors.shape != classes.shape:
            raise SteepestError("its classes do not have one prior each")
        if len(shape) < 2 or tuple(shape[2:]) not in ((), (1,), (3,)):
            raise SteepestError("its network does not take images")
        if math.prod(shape[:2]) > _MAX_INPUT_PIXELS:
            raise SteepestError("its network takes images that are too large")

    def _try_out(self) -> None:
        blank = np.zeros((1, *self.image_shape), np.uint8)
        if self.network.predict(blank).shape != (1, len(self.classes_)):
            raise SteepestError("its network does not have an output for each class")
