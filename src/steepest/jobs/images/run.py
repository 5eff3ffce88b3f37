"""``train`` on a folder: images in; a model, an honest score and its mistakes out."""

import os
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from steepest.core.errors import SteepestError
from steepest.core.validation import check_choice, check_number
from steepest.jobs.images import learning
from steepest.jobs.images.folder import Folder, Progress, survey
from steepest.jobs.images.scoring import (
    ImageScores,
    left_out_blocks,
    require_known_classes,
    score_rows,
    unreadable_in,
)
from steepest.jobs.results import Result, Score
from steepest.model_selection.splits import SplitPlan
from steepest.models.image_paths import PathLike
from steepest.models.images import ImageModel
from steepest.neural.vision.image_files import ImageFiles
from steepest.report import Block, Code, Report, Section, count, listed
from steepest.tables import Note


@dataclass(eq=False, repr=False, kw_only=True)
class ImageResult(Result):
    """``model`` is an ``ImageModel``, and ``test`` how it did on images that it had not seen."""

    job = "train"
    test: ImageScores
    folders: list[Folder]
    fitted_images: int
    refitted: bool

    @property
    def scores(self) -> dict[str, Score]:
        return self.test.scores

    def facts(self) -> dict[str, Any]:
        read, tested = len(self.folders[0]), len(self.test.rows)
        return (
            {"images": {"read": read, "test": tested, "final": self.fitted_images}}
            | self.model.describe()
            | self.test.to_dict()
            | {"unreadable": unreadable_in(self.folders)}
            | {"history": vars(self.model.network.history_)}
        )

    def report(self) -> Report:
        folder, network = self.folders[0], self.model.network
        height, width, channels = self.model.image_shape
        how = (
            f"The model is {self.model.method}, on {'grey' if channels == 1 else 'colour'} images "
            f"of {width} x {height} pixels. "
            + ("After scoring, it was fitted again to all " if self.refitted else "It learnt from ")
            + f"{count(self.fitted_images, 'image')}."
        )
        about: list[Block] = [network.history_.chart()] if network.history_.loss else []
        return Report(
            f"Classes of {folder.root.resolve().name}",
            [*self.test.summary("test image"), how, *left_out_blocks(self.folders)],
            [*self.test.sections(), Section("The network", [*about, Code(network.summary())])],
            self.about(f"{count(len(folder), 'image')} in {len(self.model.classes_):,} classes"),
        )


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
    on_progress: Progress | None = None,
) -> ImageResult:
    """Learn to tell the subfolders of ``folder`` apart, and score on images held out.

    Parameters
    ----------
    base
        The network to start from: a name on Hugging Face or a folder in timm's format, a model
        saved by this function, or "none". The default is ResNet-18; for 10,000 or more images of
        at most 64 pixels a side, it is none.
    layers
        With a base, train the new "output" layer alone, or "all" layers after it.
    test
        A folder of the same classes to score on, instead of a fifth of ``folder``.
    image_size
        The side of the square that images are stretched to.
    epochs, flip, checkpoint
        When all layers are trained: for how long; whether a mirrored image keeps its class, and
        so may be used too; and a file from which an interrupted run resumes.
    """
    started = time.perf_counter()
    check_choice("--layers", layers, ("output", "all"))
    check_number("--image-size", image_size, 8, 1024, whole=True, optional=True)
    check_number("--epochs", epochs, 1, whole=True, optional=True)
    check_number("--seed", seed, 0, 2**31 - 1, whole=True)

    def stage(start: float, stop: float) -> Progress:
        report = on_progress or (lambda fraction, text: None)
        return lambda fraction, text: report(start + fraction * (stop - start), text)

    found = survey(folder, stage(0, 0.1))
    classes, codes = np.unique(found.labels, return_inverse=True)
    scored = found if test is None else survey(test, stage(0.1, 0.1))
    plan, rows, test_rows = _split(found, classes, codes, scored, seed)
    base = learning.choose_base(found, base)
    is_new = base == learning.NO_BASE
    all_layers = is_new or layers == "all"
    if not all_layers and (epochs or flip or checkpoint):
        raise SteepestError(
            "--epochs, --flip and --checkpoint apply when all layers are trained. "
            "Add --layers all, or leave them out."
        )
    network = learning.untrained_network(found, base, len(classes), image_size, seed)
    images = ImageFiles(found.paths, network.network.input_shape, cache=all_layers)
    lesson = learning.Lesson(images, codes, plan, rows, epochs, flip, checkpoint, seed)
    name = os.path.basename(os.path.normpath(base)) if os.path.exists(base) else base
    method = f"{name} with a new output layer{', then trained in all layers' * all_layers}"
    shares = np.bincount(codes[rows], minlength=len(classes)) / len(rows)
    model = ImageModel(
        network, classes, shares, "a new convolutional network" if is_new else method
    )

    if not is_new:
        features = learning.frozen_features(network, images, stage(0.1, 0.2 if all_layers else 0.9))
        first = replace(lesson, rows=learning.validation_split(lesson)[0]) if all_layers else lesson
        strength = learning.choose_strength(features, first, len(classes))

        def fit_output(some: Any) -> None:
            weights = learning.output_layer(features[some], codes[some], len(classes), strength)
            network.set_weights(weights, -1)

        fit_output(first.rows)
    fitted = len(found)
    if all_layers:
        fitted = learning.train_layers(network, lesson, is_new, stage(0.2, 0.9))
    if refits := test is None and not all_layers:
        chances = network.network.part(-1, None).outputs(features[test_rows])
        scores = ImageScores.of(model, found, test_rows, chances, seed)
        fit_output(slice(None))
    else:
        scores = score_rows(model, scored, test_rows, seed, stage(0.9, 1))
    network.classes_ = classes
    folders = [found] if test is None else [found, scored]
    return ImageResult(
        model=model,
        file=os.fspath(folder),
        seed=seed,
        seconds=time.perf_counter() - started,
        notes=[note for one in folders for note in one.notes],
        test=scores,
        folders=folders,
        fitted_images=fitted,
        refitted=refits,
    )


def _split(
    found: Folder, classes: np.ndarray, codes: np.ndarray, scored: Folder, seed: int
) -> tuple[SplitPlan, np.ndarray, np.ndarray]:
    """The plan for ``found``, its rows to learn from, and the rows of ``scored`` to test on."""
    if len(classes) < 2:
        raise SteepestError(
            f"{found.root} has only the class {classes.tolist()[0]!r}. Add a subfolder for another."
        )
    first_copies, units = np.unique(found.digests, return_index=True, return_inverse=True)[1:]
    plan = SplitPlan("twins", first_copies[units], codes, True, "copies on one side")
    sizes = np.bincount(codes[first_copies], minlength=len(classes))
    if rare := classes[sizes < 5].tolist():
        text = f"Classes with under 5 images to learn from: {listed(map(repr, rare))}."
        found.notes.append(Note("rare-class", (), text))
    if scored is found:
        if sizes.max() < 2:
            raise SteepestError(
                "Each class has one image, which leaves none to score on. Add more."
            )
        return plan, *plan.holdout(0.2, seed)
    require_known_classes(scored, classes)
    unseen = np.flatnonzero(~np.isin(scored.digests, found.digests))
    if not len(unseen):
        raise SteepestError(f"Every image in {scored.root} is in {found.root} too. Test on others.")
    if seen := len(scored) - len(unseen):
        text = f"Not scored, being in the training folder too: {count(seen, 'image')}."
        scored.notes.append(Note("duplicate-images", (), text))
    return plan, np.arange(len(found)), unseen
