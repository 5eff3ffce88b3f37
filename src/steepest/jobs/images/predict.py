"""``predict`` on image files."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.core.threads import map_threads, row_blocks
from steepest.models.images import ImageModel, Images, image_paths
from steepest.neural.vision.image_files import UnreadableImageError, read_image
from steepest.storage import load


def image_model(model: Any) -> ImageModel:
    """``model``, loaded if it is a path, provided that it works on image files."""
    model = load(model) if isinstance(model, str | os.PathLike) else model
    if not isinstance(model, ImageModel):
        raise SteepestError(
            f"This {type(model).__name__} was not trained on a folder of images. "
            "Use a model saved by: steepest train FOLDER"
        )
    return model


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
