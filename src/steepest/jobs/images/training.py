"""The three ways to learn from images: a new output layer, fine-tuning, or a new network."""

import os
from dataclasses import dataclass

import numpy as np

from steepest import neural as nn
from steepest.core.errors import SteepestError
from steepest.core.files import PathLike
from steepest.core.progress import OnProgress
from steepest.core.run_files import MODEL_FILE
from steepest.jobs.images.folder import ImageFolder
from steepest.jobs.images.predict import load_image_model
from steepest.linear import LogisticRegression
from steepest.model_selection.splits import SplitPlan
from steepest.neural.training.losses import cross_entropy
from steepest.neural.vision.resnet import DEFAULT_MODEL, DownloadError
from steepest.storage import is_model_file

NO_BASE = "none"
# On this many images this small, a new network beats a pretrained one.
_MIN_IMAGES_FROM_SCRATCH = 10_000
_MAX_SIZE_FROM_SCRATCH = 64
_MIN_IMAGES_TO_VALIDATE = 200  # With fewer, the validation loss is too noisy to choose an epoch.
_C_GRID = (0.003, 0.03, 0.3, 3.0)
_DEFAULT_C = 0.3


@dataclass(frozen=True, kw_only=True)
class ImageTrainingSet:
    """All images of the training folder, with their class indices ``y`` and how to split them."""

    images: nn.ImageFiles
    y: np.ndarray
    n_classes: int
    plan: SplitPlan
    seed: int

    def validation_split(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Divide ``rows`` into those to fit and those to choose the epoch by, which may be none."""
        if len(rows) < _MIN_IMAGES_TO_VALIDATE:
            return rows, rows[:0]
        train, validation = self.plan.take(rows).holdout(0.1, self.seed)
        return rows[train], rows[validation]


def choose_base(folder: ImageFolder, base: PathLike | None) -> str:
    if base is not None:
        return os.fspath(base)
    is_small = folder.median_size <= _MAX_SIZE_FROM_SCRATCH
    return NO_BASE if is_small and len(folder) >= _MIN_IMAGES_FROM_SCRATCH else DEFAULT_MODEL


def build_network(
    folder: ImageFolder, base: str, n_classes: int, image_size: int | None, seed: int
) -> nn.Sequential:
    """The base with a new output layer and the rest frozen, or else a small new network."""
    output = nn.Dense(n_classes, "softmax")
    if base == NO_BASE:
        size = image_size or int(np.clip(folder.median_size, 16, _MAX_SIZE_FROM_SCRATCH))
        layers = [nn.Normalize()]
        for level in range(max(2, (size // 4).bit_length() - 1)):
            layers += [nn.Conv2D(min(32 << level, 128), 3, padding="same"), nn.MaxPool2D()]
        layers += [nn.Flatten(), nn.Dropout(0.25), nn.Dense(128), nn.Dropout(0.25), output]
        shape = (size, size, 1 if folder.is_grey else 3)
        return nn.Sequential(layers, learning_rate=2e-3, input_shape=shape, random_state=seed)
    if is_model_file(base) or os.path.isfile(os.path.join(base, MODEL_FILE)):
        backbone = load_image_model(base).network
        if image_size not in (None, backbone.network.input_shape[0]):
            raise SteepestError(f"{base} has its own image size. Leave out `image_size`.")
    else:
        # A ResNet halves an image five times, so the size is a multiple of 32, and not too small.
        size = image_size or int(np.clip(-(-folder.median_size // 32) * 32, 128, 224))
        try:
            backbone = nn.pretrained(base, size)
        except DownloadError as error:
            remedy = f'To train a new network, add `base="{NO_BASE}"`.'
            raise DownloadError(f"{error} {remedy}") from error
    return backbone.transfer(output, learning_rate=1e-4, random_state=seed)


def extract_features(
    network: nn.Sequential, images: nn.ImageFiles, on_progress: OnProgress
) -> np.ndarray:
    """The output layer's input for each image."""

    def on_rows(done: int) -> None:
        on_progress(done / len(images), f"Features of {done:,} of {len(images):,} images")

    return network.network.part(0, -1).outputs(images, on_rows=on_rows)


def choose_C(data: ImageTrainingSet, features: np.ndarray, rows: np.ndarray) -> float:
    """The output layer's inverse penalty, by cross-validated log loss on ``rows``."""
    plan, y = data.plan.take(rows), data.y
    if len(np.unique(plan.unit)) < 3 * data.n_classes:
        return _DEFAULT_C
    losses = np.zeros(len(_C_GRID))
    for train, validation in plan.folds(4 if len(plan) < 2000 else 1, data.seed):
        train, validation = rows[train], rows[validation]
        validation = validation[np.isin(y[validation], y[train])]
        if not len(validation):
            continue
        for index, C in enumerate(_C_GRID):
            kernel, bias = fit_output_layer(features[train], y[train], data.n_classes, C)
            logits = features[validation] @ kernel + bias
            losses[index] += cross_entropy(y[validation], logits).sum()
    return _C_GRID[losses.argmin()]


def fit_output_layer(
    features: np.ndarray, y: np.ndarray, n_classes: int, C: float
) -> list[np.ndarray]:
    """The kernel and bias of a softmax regression. A class not in ``y`` gets a probability near 0.

    It is solved to its optimum, so it needs no learning rate and no epochs.
    """
    kernel, bias = np.zeros((features.shape[1], n_classes)), np.full(n_classes, -30.0)
    present = np.unique(y)
    bias[present] = 0
    if len(present) > 1:
        scale = np.sqrt(features.var(0).mean()) or 1.0  # So that C means the same for any base.
        regression = LogisticRegression(C=C).fit(features / scale, y)
        fitted = present[-len(regression.intercept_) :]  # Of two classes, the first has logit 0.
        kernel[:, fitted], bias[fitted] = regression.coef_.T / scale, regression.intercept_
    return [kernel, bias]


def fit_all_layers(
    network: nn.Sequential,
    data: ImageTrainingSet,
    train: np.ndarray,
    validation: np.ndarray,
    *,
    from_scratch: bool,
    epochs: int | None,
    flip: bool,
    checkpoint: PathLike | None,
    on_progress: OnProgress,
) -> None:
    """Train on augmented images, and keep the epoch that is best on the rows ``validation``."""
    if from_scratch:
        batch_size, steps, min_epochs, max_epochs = 64, 2000, 10, 200
    else:
        batch_size, steps, min_epochs, max_epochs = 16, 200, 3, 10
    epochs = epochs or int(np.clip(steps * batch_size // len(train), min_epochs, max_epochs))
    validates = len(validation) > 0
    network.unfreeze().fit(
        data.images.subset(train),
        data.y[train],
        epochs=epochs,
        batch_size=batch_size,
        validation_data=(data.images.subset(validation), data.y[validation]) if validates else None,
        early_stopping=validates,
        patience=epochs,
        schedule="cosine",
        augment=nn.ImageAugmentation(rotate=8, scale=0.1, shift=0.06, flip=flip),
        checkpoint=checkpoint,
        progress=on_progress,
    )
