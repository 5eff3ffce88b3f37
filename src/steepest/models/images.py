"""A network with the way to feed it image files."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from steepest.core.errors import SteepestError
from steepest.models.image_paths import PathLike, files_within, is_image_name
from steepest.neural.layers.basic import Layer
from steepest.neural.sequential import Sequential
from steepest.neural.vision.image_files import ImageFiles

Images = PathLike | Iterable[PathLike]


@dataclass(eq=False)
class ImageModel:
    """``network`` takes pixels from 0 to 255. ``shares`` are those of the classes in training."""

    network: Sequential
    classes_: np.ndarray
    shares: np.ndarray
    method: str

    @property
    def image_shape(self) -> tuple[int, ...]:
        return self.network.network.input_shape

    def predict_proba(self, images: Images) -> np.ndarray:
        """Each class's chance, for files, or for the files in a folder in order of name."""
        return self.network.predict(ImageFiles(image_paths(images), self.image_shape))

    def predict(self, images: Images) -> np.ndarray:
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


def image_paths(images: Images) -> list[str]:
    paths: list[str] = []
    for source in [images] if isinstance(images, str | os.PathLike) else images:
        if not isinstance(source, str | os.PathLike):
            raise SteepestError("Give paths of images. For arrays of pixels, use model.network.")
        if not os.path.exists(source):
            raise SteepestError(f"There is no file or folder at {source}. Check the path.")
        is_folder = os.path.isdir(source)
        paths += filter(is_image_name, files_within(source)) if is_folder else [os.fspath(source)]
    if not paths:
        raise SteepestError("Found no image file. Give images, or a folder that holds some.")
    return paths
