"""``steepest train``, ``predict`` and ``evaluate`` on images, which have options of their own."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from steepest.cli import options as shared
from steepest.cli.console import ProgressReporter, print_err, print_json, print_out, progress
from steepest.cli.options import option
from steepest.cli.output import RowWriter, print_result, run_job
from steepest.core.files import expand_pattern
from steepest.core.run_files import PREDICTIONS_FILE
from steepest.jobs.outputs import run_name
from steepest.models.image_paths import is_image_folder, is_image_name

if TYPE_CHECKING:
    from steepest.jobs.results import Result

_OPTIONS_WITHOUT_VALUE = ("--json", "--force", "--flip", "--help", "-h", "--")
LabelledFolder = Annotated[
    Path, typer.Argument(metavar="FOLDER", help="Images, in a subfolder for each class.")
]


def image_command_for(name: str, arguments: list[str]) -> Callable[..., None] | None:
    """The image form of the command ``name``, if its arguments name images."""
    commands: dict[str, Callable[..., None]] = {
        "train": train,
        "predict": predict,
        "evaluate": evaluate,
    }
    positional = [
        word
        for previous, word in itertools.pairwise(["", *arguments])
        if not (word.startswith("-") or _takes_value(previous))
    ]
    patterns = positional[:1] if name == "train" else positional[1:]
    inputs = itertools.chain.from_iterable(map(expand_pattern, patterns))
    if name in commands and any(is_image_name(path) or is_image_folder(path) for path in inputs):
        return commands[name]
    return None


def _takes_value(word: str) -> bool:
    return word.startswith("-") and "=" not in word and word not in _OPTIONS_WITHOUT_VALUE


def train(
    folder: LabelledFolder,
    out: shared.OutDir = None,
    force: shared.Force = False,
    base: Annotated[
        str | None,
        option(
            "BASE",
            "The network to start from: a saved model, a timm ResNet's name or folder, or none. "
            "Default: timm/resnet18.a1_in1k (a 47 MB download), unless images are many and tiny.",
            "--from",
        ),
    ] = None,
    layers: Annotated[
        str, option("output|all", "Train the new output layer alone, or all. Default: output.")
    ] = "output",
    test: Annotated[
        Path | None, option("FOLDER", "Score on these images, instead of a fifth of FOLDER.")
    ] = None,
    image_size: Annotated[int | None, option("PIXELS", "Stretch images to this square.")] = None,
    epochs: Annotated[int | None, option("N", "Passes over the images, for all layers.")] = None,
    flip: Annotated[
        bool, typer.Option("--flip", help="Train on mirrored images too. Not for text or digits.")
    ] = False,
    checkpoint: Annotated[
        Path | None, option("FILE", "Written each epoch; the same command resumes from it.")
    ] = None,
    seed: shared.Seed = 0,
    as_json: shared.Json = False,
) -> None:
    """Train a network on images, score it on some that it never saw, and show its mistakes.

    It writes model.steepest, report.html and result.json.

    \b
    Example:
      steepest train pets --out pets-model
      steepest train pets --layers all --flip
    """

    def work(on_progress: ProgressReporter) -> "Result":
        from steepest.jobs.images.run import train_images

        return train_images(
            folder,
            base=base,
            layers=layers,
            test=test,
            image_size=image_size,
            epochs=epochs,
            flip=flip,
            checkpoint=checkpoint,
            seed=seed,
            on_progress=on_progress,
        )

    run_job("train", folder, out, force, as_json, work)


def predict(
    model_file: shared.ModelFile,
    images: Annotated[
        list[Path], typer.Argument(metavar="IMAGE...", help="Image files, or folders of them.")
    ],
    out: shared.OutFile = None,
    force: shared.Force = False,
    as_json: shared.Json = False,
) -> None:
    """Write a row for each image, with its likeliest class and each class's probability.

    \b
    Example:
      steepest predict pets-model/model.steepest new/*.jpg --out predicted.csv
    """
    from steepest.report import Report, ReportTable, count, percent

    default = (run_name(images[0], "predict"), PREDICTIONS_FILE)
    output = RowWriter(out, force, as_json, [model_file, *images], default)
    with progress("Starting") as on_progress:
        from steepest.jobs.images.predict import predict_images

        rows = predict_images(model_file, images, on_progress)
    unreadable = rows.select("file", "problem").drop_nulls().rows() if "problem" in rows else []
    for file, problem in unreadable:
        print_err(f"Could not read {file}: {problem}.")
    out = output.write(rows)
    if output.is_printed:
        return
    if as_json:
        failures = [{"file": file, "reason": problem} for file, problem in unreadable]
        print_json({"out": out, "rows": rows.height, "unreadable": failures})
        return
    preview = rows.drop("problem", strict=False).drop_nulls().head(10).rows()
    cells = [[file, label, percent(max(probabilities))] for file, label, *probabilities in preview]
    Report("Predictions", [ReportTable(["File", "Prediction", "Probability"], cells)]).print()
    failed = f", of which {len(unreadable):,} could not be read," if unreadable else ""
    print_out(f"\nWrote {count(rows.height, 'image')}{failed} to {out}")


def evaluate(
    model_file: shared.ModelFile,
    folder: LabelledFolder,
    seed: shared.Seed = 0,
    as_json: shared.Json = False,
) -> None:
    """Score a saved model on new labelled images, beside the trivial model.

    \b
    Example:
      steepest evaluate pets-model/model.steepest new-pets
    """
    with progress("Starting") as on_progress:
        from steepest.jobs.images.run import evaluate_images

        result = evaluate_images(model_file, folder, seed=seed, on_progress=on_progress)
    print_result(result, as_json)
