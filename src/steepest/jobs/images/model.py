"""A network with the way to feed it image files."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.core.threads import map_threads, row_blocks
from steepest.jobs.images.finding import PathLike, files_within, is_image_name
from steepest.neural.image_files import ImageFiles, UnreadableImageError, read_image
from steepest.neural.layers import Layer
from steepest.neural.sequential import Sequential
from steepest.storage import load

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


def image_model(model: Any) -> ImageModel:
    """``model``, loaded if it is a path, provided that it works on image files."""
    model = load(model) if isinstance(model, str | os.PathLike) else model
    if not isinstance(model, ImageModel):
        raise SteepestError(
            f"This {type(model).__name__} was not trained on a folder of images. "
            "Use a model saved by: steepest train FOLDER"
        )
    return model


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


def predict_images(
    model: Any, images: Images, on_progress: Callable[[float, str], None] | None = None
) -> pl.DataFrame:
    """A row for each file: ``file``, ``predicted_class`` and each class's probability.

    A file that cannot be read keeps its row, with the reason in the column ``problem``.
    """
    model, paths = image_model(model), image_paths(images)
    chances = np.full((len(paths), len(model.classes_)), np.nan, np.float32)
    problems: list[str | None] = [None] * len(paths)

    def read(row: int) -> np.ndarray | None:
        try:
            return read_image(paths[row], model.image_shape)
        except UnreadableImageError as error:
            problems[row] = error.reason
            return None

    for block in row_blocks(len(paths), 128):
        if on_progress:
            on_progress(block.start / len(paths), f"Predicting {len(paths):,} images")
        found = enumerate(map_threads(read, range(block.start, block.stop)), block.start)
        if readable := {row: pixels for row, pixels in found if pixels is not None}:
            chances[list(readable)] = model.network.predict(np.stack(list(readable.values())))
    if all(problems):
        raise UnreadableImageError(paths[0], str(problems[0]))

    classes = [_text(label) for label in model.classes_]
    likeliest = zip(chances.argmax(1), problems, strict=True)
    columns = {
        "file": [_text(path) for path in paths],
        "predicted_class": [None if problem else classes[code] for code, problem in likeliest],
        **{f"probability_{label}": chances[:, at] for at, label in enumerate(classes)},
    }
    if any(problems):
        columns["problem"] = pl.Series(problems, dtype=pl.String)
    return pl.DataFrame(columns, nan_to_null=True)


def _text(name: str) -> str:
    """A file's name may hold bytes that are not UTF-8, which a table cannot."""
    return os.fsencode(name).decode(errors="backslashreplace")
