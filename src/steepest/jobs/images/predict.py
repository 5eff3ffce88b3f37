"""``predict`` on image files."""

import os

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError
from steepest.core.files import PathLike
from steepest.core.progress import OnProgress
from steepest.core.settings import default_settings
from steepest.core.threads import map_threads, row_blocks
from steepest.models.image_paths import ImageSources, find_images
from steepest.models.images import ImageModel
from steepest.neural.vision.image_files import UnreadableImageError, read_image
from steepest.storage import load

_BATCH_SIZE = 128


def load_image_model(model: ImageModel | PathLike) -> ImageModel:
    """``model``, loaded if it is a path, provided that it works on image files."""
    loaded = load(model) if isinstance(model, str | os.PathLike) else model
    if not isinstance(loaded, ImageModel):
        raise SteepestError(
            f"This {type(loaded).__name__} was not trained on a folder of images. "
            "Use a model saved by: steepest train FOLDER"
        )
    return loaded


@default_settings
def predict_images(
    model: ImageModel | PathLike, images: ImageSources, on_progress: OnProgress | None = None
) -> pl.DataFrame:
    """A row for each file: ``file``, ``predicted_class`` and each class's probability.

    A file that cannot be read keeps its row, with the reason in the column ``problem``.
    """
    model, paths = load_image_model(model), find_images(images)
    probabilities = np.full((len(paths), len(model.classes_)), np.nan, np.float32)
    problems: list[str | None] = [None] * len(paths)

    def read(row: int) -> np.ndarray | None:
        try:
            return read_image(paths[row], model.image_shape)
        except UnreadableImageError as error:
            problems[row] = error.reason
            return None

    for batch in row_blocks(len(paths), _BATCH_SIZE):
        if on_progress:
            on_progress(batch.start / len(paths), f"Predicting {len(paths):,} images")
        decoded = enumerate(map_threads(read, range(batch.start, batch.stop)), batch.start)
        if readable := {row: pixels for row, pixels in decoded if pixels is not None}:
            probabilities[list(readable)] = model.network.predict(np.stack(list(readable.values())))
    if all(problems):
        raise UnreadableImageError(paths[0], str(problems[0]))

    classes = [_valid_utf8(label) for label in model.classes_]
    predicted = zip(probabilities.argmax(1), problems, strict=True)
    columns = {
        "file": [_valid_utf8(path) for path in paths],
        "predicted_class": [None if problem else classes[index] for index, problem in predicted],
        **{f"probability_{label}": probabilities[:, index] for index, label in enumerate(classes)},
    }
    if any(problems):
        columns["problem"] = pl.Series(problems, dtype=pl.String)
    return pl.DataFrame(columns, nan_to_null=True)


def _valid_utf8(name: str) -> str:
    """A file's name may hold bytes that are not UTF-8, which a table cannot."""
    return os.fsencode(name).decode(errors="backslashreplace")
