"""The three ways to learn from images: a new output layer, all layers again, or a new network."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from steepest import neural as nn
from steepest.core.errors import SteepestError
from steepest.jobs.images.folder import Folder, Progress
from steepest.jobs.images.predict import image_model
from steepest.linear import LogisticRegression
from steepest.model_selection.splits import SplitPlan
from steepest.models.image_paths import PathLike
from steepest.neural.losses import cross_entropy
from steepest.neural.vision.resnet import DEFAULT, DownloadError
from steepest.storage import is_model_file

NO_BASE = "none"
# So many images of at most this side teach a new network more than a pretrained one knows of them.
MANY_IMAGES, SMALL_SIDE = 10_000, 64
FEWEST_TO_HOLD_OUT = 200
_STRENGTHS = (0.003, 0.03, 0.3, 3.0)


@dataclass(frozen=True)
class Lesson:
    """``plan`` and ``codes`` describe all of ``images``; only ``rows`` may be learnt from."""

    images: Any
    codes: np.ndarray
    plan: SplitPlan
    rows: np.ndarray
    epochs: int | None
    flip: bool
    checkpoint: PathLike | None
    seed: int


def choose_base(folder: Folder, base: PathLike | None) -> str:
    if base is not None:
        return os.fspath(base)
    return NO_BASE if len(folder) >= MANY_IMAGES and folder.side <= SMALL_SIDE else DEFAULT


def untrained_network(
    folder: Folder, base: str, classes: int, image_size: int | None, seed: int
) -> nn.Sequential:
    """The base with a new output layer and the rest frozen, or else a small new network."""
    output = nn.Dense(classes, "softmax")
    if base == NO_BASE:
        side = image_size or int(np.clip(folder.side, 16, SMALL_SIDE))
        layers = [nn.Normalize()]
        for level in range(max(2, (side // 4).bit_length() - 1)):
            layers += [nn.Conv2D(min(32 << level, 128), 3, padding="same"), nn.MaxPool2D()]
        layers += [nn.Flatten(), nn.Dropout(0.25), nn.Dense(128), nn.Dropout(0.25), output]
        shape = (side, side, 1 if folder.is_grey else 3)
        return nn.Sequential(layers, learning_rate=2e-3, input_shape=shape, random_state=seed)
    if is_model_file(base) or os.path.isfile(os.path.join(base, "model.steepest")):
        source = image_model(base).network
        if image_size not in (None, source.network.input_shape[0]):
            raise SteepestError(f"{base} has its own image size. Leave out --image-size.")
    else:
        # The network halves an image five times, so a tiny one is enlarged first.
        side = image_size or int(np.clip(-(-folder.side // 32) * 32, 128, 224))
        try:
            source = nn.pretrained(base, side)
        except DownloadError as error:
            raise DownloadError(f"{error} To train a new network, add --from {NO_BASE}.") from error
    return source.transfer(output, learning_rate=1e-4, random_state=seed)


def frozen_features(network: nn.Sequential, images: Any, on_progress: Progress) -> np.ndarray:
    """What the output layer is given for each image."""

    def report(done: int) -> None:
        on_progress(done / len(images), f"Features of {done:,} of {len(images):,} images")

    return network.network.part(0, -1).outputs(images, on_rows=report)


def choose_strength(features: np.ndarray, lesson: Lesson, classes: int) -> float:
    """The C whose output layer has the least log loss on validation rows."""
    plan = lesson.plan.take(lesson.rows)
    if len(np.unique(plan.unit)) < 3 * classes:
        return _STRENGTHS[2]
    losses = np.zeros(len(_STRENGTHS))
    for kept, held in plan.folds(4 if len(plan) < 2000 else 1, lesson.seed):
        kept, held = lesson.rows[kept], lesson.rows[held]
        held = held[np.isin(lesson.codes[held], lesson.codes[kept])]
        for at, strength in enumerate(_STRENGTHS):
            kernel, bias = output_layer(features[kept], lesson.codes[kept], classes, strength)
            logits = features[held] @ kernel + bias
            losses[at] += cross_entropy(lesson.codes[held], logits).sum() if len(held) else 0
    return _STRENGTHS[losses.argmin()]


def output_layer(
    features: np.ndarray, codes: np.ndarray, classes: int, strength: float
) -> list[np.ndarray]:
    """Softmax regression solved to its optimum, which needs no learning rate and no epochs."""
    kernel, bias = np.zeros((features.shape[1], classes)), np.full(classes, -30.0)
    seen = np.unique(codes)
    bias[seen] = 0
    if len(seen) > 1:
        scale = np.sqrt(features.var(0).mean()) or 1.0  # So that C means the same for any base.
        fitted = LogisticRegression(C=strength).fit(features / scale, codes)
        learnt = seen[-len(fitted.intercept_) :]  # Of two classes, the first has the logit 0.
        kernel[:, learnt], bias[learnt] = fitted.coef_.T / scale, fitted.intercept_
    return [kernel, bias]


def validation_split(lesson: Lesson) -> tuple[np.ndarray, np.ndarray]:
    """Rows to train on and to choose the epoch by. Too few would choose it by chance."""
    if len(lesson.rows) < FEWEST_TO_HOLD_OUT:
        return lesson.rows, lesson.rows[:0]
    kept, held = lesson.plan.take(lesson.rows).holdout(0.1, lesson.seed)
    return lesson.rows[kept], lesson.rows[held]


def train_layers(
    network: nn.Sequential, lesson: Lesson, is_new: bool, on_progress: Progress
) -> int:
    """Train every layer on augmented images; give the number of images learnt from."""
    kept, held = validation_split(lesson)
    batch, steps, fewest, most = (64, 2000, 10, 200) if is_new else (16, 200, 3, 10)
    epochs = lesson.epochs or int(np.clip(steps * batch // len(kept), fewest, most))
    network.unfreeze().fit(
        lesson.images.subset(kept),
        lesson.codes[kept],
        epochs=epochs,
        batch_size=batch,
        validation_data=(lesson.images.subset(held), lesson.codes[held]) if len(held) else None,
        early_stopping=len(held) > 0,
        patience=epochs,
        schedule="cosine",
        augment=nn.ImageAugmentation(rotate=8, scale=0.1, shift=0.06, flip=lesson.flip),
        checkpoint=lesson.checkpoint,
        progress=on_progress,
    )
    return len(kept)
