"""``steepest train``, ``predict`` and ``evaluate`` on images, which have options of their own."""

import sys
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
    print_json,
    progress,
    say,
)
from steepest.core.errors import SteepestError
from steepest.jobs.images.finding import holds_images, is_image_name

_FLAGS = ("--json", "--force", "--flip", "--help", "-h", "--")
_DEFAULT_NAME = "predictions.csv"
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


def _option(metavar: str, text: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=text, show_default=False)


def train(
    folder: ImageFolder,
    out: OutDir = None,
    force: Force = False,
    base: Annotated[
        str | None,
        _option(
            "BASE",
            "The network to start from: a saved model, a timm ResNet's name or folder, or none. "
            "Default: timm/resnet18.a1_in1k (a 47 MB download), unless images are many and tiny.",
            "--from",
        ),
    ] = None,
    layers: Annotated[
        str, _option("output|all", "Train the new output layer alone (default), or all layers.")
    ] = "output",
    test: Annotated[
        Path | None, _option("FOLDER", "Score on these images, instead of a fifth of FOLDER.")
    ] = None,
    image_size: Annotated[int | None, _option("PIXELS", "Stretch images to this square.")] = None,
    epochs: Annotated[int | None, _option("N", "Passes over the images, for all layers.")] = None,
    flip: Annotated[
        bool, typer.Option("--flip", help="Train on mirrored images too. Not for text or digits.")
    ] = False,
    checkpoint: Annotated[
        Path | None, _option("FILE", "Written each epoch; the same command resumes from it.")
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
    from steepest.jobs.outputs import MODEL, REPORT, OutputFolder, run_name

    output = OutputFolder(out, run_name(folder.resolve()), force)
    with progress("Starting") as on_progress:
        from steepest.jobs.images import train_images

        result = train_images(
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
        on_progress(1.0, "Saving")
        result.save(output)
    if as_json:
        print_json(result.to_dict() | {"out": output.path})
        return
    result.report().print()
    say(f"\nModel:  {output.path / MODEL}\nReport: {output.path / REPORT}")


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

    "--out -" prints the CSV.

    \b
    Example:
      steepest predict pets-model/model.steepest new/*.jpg --out predicted.csv
    """
    from steepest.jobs.outputs import OutputFolder, check_output_file, run_name
    from steepest.report import Report, Table, count, percent
    from steepest.tables import check_table_path, write_table
    from steepest.tables.writing import csv_bytes

    to_stdout = out == Path("-")
    if to_stdout and as_json:
        raise SteepestError("--json and '--out -' both need standard output. Give one of them.")
    if out is None:
        folder = OutputFolder(None, run_name(images[0].resolve(), "predict"))
    elif not to_stdout:
        check_output_file(out, force, inputs=[model_file, *images])
        check_table_path(out)
    with progress("Starting") as on_progress:
        from steepest.jobs.images import predict_images

        rows = predict_images(model_file, images, on_progress)
    unreadable = rows.select("file", "problem").drop_nulls().rows() if "problem" in rows else []
    for file, problem in unreadable:
        note(f"Could not read {file}: {problem}.")
    if to_stdout:
        sys.stdout.buffer.write(csv_bytes(rows))
        return
    if out is None:
        with folder.writing() as stage:
            write_table(rows, stage / _DEFAULT_NAME)
        out = folder.path / _DEFAULT_NAME
    else:
        write_table(rows, out)
    if as_json:
        failures = [{"file": file, "reason": problem} for file, problem in unreadable]
        print_json({"out": out, "rows": rows.height, "unreadable": failures})
        return
    first = rows.drop("problem", strict=False).drop_nulls().head(10).rows()
    shown = [[file, label, percent(max(chances))] for file, label, *chances in first]
    Report("Predictions", [Table(["File", "Prediction", "Probability"], shown)]).print()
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
    with progress("Starting") as on_progress:
        from steepest.jobs.images import evaluate_images

        result = evaluate_images(model_file, folder, seed=seed, on_progress=on_progress)
    if as_json:
        print_json(result.to_dict())
    else:
        result.report().print()
