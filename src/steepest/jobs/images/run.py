"""``train`` and ``evaluate`` on a folder of images."""

import functools
import os

import numpy as np

from steepest.core.errors import SteepestError
from steepest.core.files import PathLike
from steepest.core.progress import OnProgress, no_progress, progress_stage
from steepest.core.validation import check_choice, check_number
from steepest.jobs.images.folder import ImageFolder, require_known_classes, scan_folder
from steepest.jobs.images.predict import load_image_model
from steepest.jobs.images.result import ImageEvaluation, ImageResult
from steepest.jobs.images.training import (
    NO_BASE,
    ImageTrainingSet,
    build_network,
    choose_base,
    choose_C,
    extract_features,
    fit_all_layers,
    fit_output_layer,
)
from steepest.jobs.running import check_seed, timed_job
from steepest.model_selection.splits import SplitPlan
from steepest.models.images import ImageModel
from steepest.neural import ImageFiles
from steepest.report import count, listed
from steepest.tables import Note


@timed_job
def train_images(
    folder: PathLike,
    *,
    base: PathLike | None = None,
    layers: str = "output",
    test: PathLike | None = None,
    image_size: int | None = None,
    epochs: int | None = None,
    flip: bool = False,
    checkpoint: PathLike | None = None,
    seed: int = 0,
    on_progress: OnProgress | None = None,
) -> ImageResult:
    """Learn to tell the subfolders of ``folder`` apart, and score on images held out.

    Parameters
    ----------
    folder : path
        Images, in a subfolder for each class.
    base : str or path, default=None
        The network to start from: a name on Hugging Face or a folder in timm's format, a model
        saved by this function, or "none". The default is ResNet-18; for 10,000 or more images of
        at most 64 pixels a side, it is none.
    layers : {"output", "all"}, default="output"
        With a base, train the new output layer alone, or all layers after it.
    test : path, default=None
        A folder of the same classes to score on, instead of a fifth of ``folder``.
    image_size : int, default=None
        The side of the square that images are stretched to. By default it follows their median.
    epochs : int, default=None
        Passes over the images, when all layers are trained. By default, more for fewer images.
    flip : bool, default=False
        Train on mirrored images too, when all layers are trained.
    checkpoint : path, default=None
        A file from which an interrupted run resumes, when all layers are trained.
    """
    check_choice("`layers`", layers, ("output", "all"))
    check_number("`image_size`", image_size, 8, 1024, whole=True, optional=True)
    check_number("`epochs`", epochs, 1, whole=True, optional=True)
    check_seed(seed)
    stage = functools.partial(progress_stage, on_progress or no_progress)

    train_folder = scan_folder(folder, stage(0, 0.1))
    classes, y = np.unique(train_folder.labels, return_inverse=True)
    test_folder = train_folder if test is None else scan_folder(test, stage(0.1, 0.1))
    plan, train_rows, test_rows = _split(train_folder, test_folder, classes, y, seed)

    base = choose_base(train_folder, base)
    from_scratch = base == NO_BASE
    all_layers = from_scratch or layers == "all"
    if not all_layers and (epochs or flip or checkpoint):
        raise SteepestError(
            "`epochs`, `flip` and `checkpoint` apply when all layers are trained. "
            'Add `layers="all"`, or leave them out.'
        )
    network = build_network(train_folder, base, len(classes), image_size, seed)
    model = ImageModel(
        network=network,
        classes_=classes,
        class_priors=np.bincount(y[train_rows], minlength=len(classes)) / len(train_rows),
        method=_describe_method(base, all_layers),
    )
    images = ImageFiles(train_folder.paths, model.image_shape, cache=all_layers)
    data = ImageTrainingSet(images=images, y=y, n_classes=len(classes), plan=plan, seed=seed)
    fit_rows, validation_rows = train_rows, train_rows[:0]
    if all_layers:
        fit_rows, validation_rows = data.validation_split(train_rows)

    if not from_scratch:
        features = extract_features(network, images, stage(0.1, 0.2 if all_layers else 0.9))
        C = choose_C(data, features, fit_rows)
        network.set_weights(fit_output_layer(features[fit_rows], y[fit_rows], len(classes), C), -1)
    if all_layers:
        fit_all_layers(
            network,
            data,
            fit_rows,
            validation_rows,
            from_scratch=from_scratch,
            epochs=epochs,
            flip=flip,
            checkpoint=checkpoint,
            on_progress=stage(0.2, 0.9),
        )
    refits = test is None and not all_layers
    if refits:
        probabilities = network.network.part(-1, None).outputs(features[test_rows])
        network.set_weights(fit_output_layer(features, y, len(classes), C), -1)
    else:
        probabilities = _predict_rows(model, test_folder, test_rows, stage(0.9, 1))
    network.classes_ = classes

    evaluation = ImageEvaluation(model, test_folder, test_rows, probabilities, seed)
    folders = [train_folder] if test is None else [train_folder, test_folder]
    return ImageResult(
        model=model,
        file=os.fspath(folder),
        seed=seed,
        notes=[note for scanned in folders for note in scanned.notes],
        test=evaluation,
        folders=folders,
        fitted_images=len(fit_rows) if all_layers else len(train_folder),
        refitted=refits,
    )


def evaluate_images(
    model: ImageModel | PathLike,
    folder: PathLike,
    *,
    seed: int = 0,
    on_progress: OnProgress | None = None,
) -> ImageEvaluation:
    """Score a model from ``train_images`` on a folder with a subfolder for each class."""
    model, on_progress = load_image_model(model), on_progress or no_progress
    scanned = scan_folder(folder, on_progress)
    require_known_classes(scanned, model.classes_)
    rows = np.arange(len(scanned))
    probabilities = _predict_rows(model, scanned, rows, on_progress)
    return ImageEvaluation(model, scanned, rows, probabilities, seed)


def _split(
    train: ImageFolder, test: ImageFolder, classes: np.ndarray, y: np.ndarray, seed: int
) -> tuple[SplitPlan, np.ndarray, np.ndarray]:
    """The plan for ``train``, its rows to learn from, and the rows of ``test`` to score on."""
    if len(classes) < 2:
        raise SteepestError(
            f"{train.root} has only the class {classes.tolist()[0]!r}. Add a subfolder for another."
        )
    _, originals, picture_ids = np.unique(train.digests, return_index=True, return_inverse=True)
    plan = SplitPlan("twins", originals[picture_ids], y, True, "copies on one side")
    class_sizes = np.bincount(y[originals], minlength=len(classes))
    if rare := classes[class_sizes < 5].tolist():
        text = f"Classes with under 5 images to learn from: {listed(map(repr, rare))}."
        train.notes.append(Note("rare-class", (), text))
    if test is train:
        if class_sizes.max() < 2:
            raise SteepestError(
                "Each class has one image, which leaves none to score on. Add more."
            )
        return plan, *plan.holdout(0.2, seed)
    require_known_classes(test, classes)
    unseen = np.flatnonzero(~np.isin(test.digests, train.digests))
    if not len(unseen):
        raise SteepestError(f"Every image in {test.root} is in {train.root} too. Test on others.")
    if n_seen := len(test) - len(unseen):
        text = f"Not scored, being in the training folder too: {count(n_seen, 'image')}."
        test.notes.append(Note("duplicate-images", (), text))
    return plan, np.arange(len(train)), unseen


def _describe_method(base: str, all_layers: bool) -> str:
    if base == NO_BASE:
        return "a new convolutional network"
    name = os.path.basename(os.path.normpath(base)) if os.path.exists(base) else base
    return f"{name} with a new output layer{', then trained in all layers' * all_layers}"


def _predict_rows(
    model: ImageModel, folder: ImageFolder, rows: np.ndarray, on_progress: OnProgress
) -> np.ndarray:
    images = ImageFiles(folder.paths, model.image_shape).subset(rows)
    return model.network.network.outputs(
        images, on_rows=lambda done: on_progress(done / len(rows), "Scoring")
    )
