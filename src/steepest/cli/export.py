"""``steepest export``."""

from pathlib import Path
from typing import Annotated

from steepest.cli import options as shared
from steepest.cli.console import progress
from steepest.cli.options import option
from steepest.cli.output import print_result


def command(
    model_file: shared.ModelFile,
    out: Annotated[
        Path | None,
        option("FILE", "File to write. Default: model.onnx in a new folder in runs/.", "--out"),
    ] = None,
    force: shared.Force = False,
    as_json: shared.Json = False,
) -> None:
    """Write a saved model as one ONNX graph, which runs in Java, C# or JavaScript.

    It takes a model from train, cluster or pca, and has an input for each column. Nothing is
    written unless ONNX Runtime gives the model's own answers on made-up rows.

    \b
    Example:
      steepest export penguins/model.steepest --out penguins.onnx
    """
    with progress("Exporting"):
        from steepest.jobs.export.run import export

        result = export(model_file, out, force=force)
    print_result(result, as_json)
