"""``steepest train``, ``predict`` and ``evaluate`` on images, which have options of their own."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from steepest.cli.shared import (
    Force,
    Json,
    ModelFile,
    OutDir,
    OutFile,
    Seed,
    note,
    option,
    print_json,
    progress,
    say,
)
from steepest.models.image_paths import holds_images, is_image_name

_FLAGS = ("--json", "--force", "--flip", "--help", "-h", "--")
ImageFolder = Annotated[
    Path, typer.Argument(metavar="FOLDER", help="Images, in a subfolder for each class.")
]


def command_for(name: str, arguments: list[str]) -> Callable[..., None] | None:
    """The image form of the command ``name``, if its arguments name images."""
    commands: dict[str, Any] = {"train": train, "predict": predict, "evaluate": evaluate}
    positional = [
        word
        for before, word in zip(["", *arguments], arguments, strict=False)
        if not word.startswith("-")
        and (not before.startswith("-") or "=" in before or before in _FLAGS)
    ]
    inputs = positional[:1] if name == "train" else positional[1:]
    if name in commands and any(is_image_name(path) or holds_images(path) for path in inputs):
        return commands[name]
    return None


def train(
    folder: ImageFolder,
    out: OutDir = None,
    force: Force = False,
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
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Train a network on images, score it on some that it never saw, and show its mistakes.

    It writes model.steepest, report.html and result.json.

    \b
    Example:
      steepest train pets --out pets-model
      steepest train pets --layers all --flip
    """
    from steepest.cli.delivery import run_job

    def work(on_progress: Any) -> Any:
        from steepest.jobs.images import train_images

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
    model_file: ModelFile,
    images: Annotated[
        list[Path], typer.Argument(metavar="IMAGE...", help="Image files, or folders of them.")
    ],
    out: OutFile = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Write a row for each image, with its likeliest class and each class's probability.

    \b
    Example:
      steepest predict pets-model/model.steepest new/*.jpg --out predicted.csv
    """
    from steepest.cli.delivery import RowsOut
    from steepest.jobs.outputs import run_name
    from steepest.report import Report, ReportTable, count, percent

    default = (run_name(images[0], "predict"), "predictions.csv")
    target = RowsOut(out, force, as_json, [model_file, *images], default)
    with progress("Starting") as on_progress:
        from steepest.jobs.images import predict_images

        rows = predict_images(model_file, images, on_progress)
    unreadable = rows.select("file", "problem").drop_nulls().rows() if "problem" in rows else []
    for file, problem in unreadable:
        note(f"Could not read {file}: {problem}.")
    out = target.write(rows)
    if target.is_printed:
        return
    if as_json:
        failures = [{"file": file, "reason": problem} for file, problem in unreadable]
        print_json({"out": out, "rows": rows.height, "unreadable": failures})
        return
    first = rows.drop("problem", strict=False).drop_nulls().head(10).rows()
    shown = [[file, label, percent(max(chances))] for file, label, *chances in first]
    Report("Predictions", [ReportTable(["File", "Prediction", "Probability"], shown)]).print()
    failed = f", of which {len(unreadable):,} could not be read," if unreadable else ""
    say(f"\nWrote {count(rows.height, 'image')}{failed} to {out}")


def evaluate(
    model_file: ModelFile, folder: ImageFolder, seed: Seed = 0, as_json: Json = False
) -> None:
    """Score a saved model on new labelled images, beside the trivial model.

    \b
    Example:
      steepest evaluate pets-model/model.steepest new-pets
    """
    from steepest.cli.delivery import show

    with progress("Starting") as on_progress:
        from steepest.jobs.images import evaluate_images

        result = evaluate_images(model_file, folder, seed=seed, on_progress=on_progress)
    show(result, as_json)
