"""``steepest evaluate``."""

from typing import TYPE_CHECKING, Annotated

from steepest.cli import options as shared
from steepest.cli.console import progress
from steepest.cli.options import option
from steepest.cli.output import print_result
from steepest.cli.reading import with_reading

if TYPE_CHECKING:
    from steepest.tables import ReadOptions


@with_reading
def command(
    model_file: shared.ModelFile,
    file: shared.TableFile,
    reading: "ReadOptions",
    metric: Annotated[
        str | None, option("NAME", "The metric to show first. Default: that of training.")
    ] = None,
    seed: shared.Seed = 0,
    as_json: shared.Json = False,
) -> None:
    """Score a saved model on new labelled rows, beside the trivial model.

    It takes a model from train, or from detect with --label. Rows that the model was trained on
    give a score that is too good. For images, see: steepest evaluate MODEL FOLDER --help.

    \b
    Example:
      steepest evaluate penguins/model.steepest this-year.csv
    """
    with progress("Scoring"):
        from steepest.jobs.evaluate.run import evaluate

        result = evaluate(model_file, file, metric=metric, seed=seed, options=reading)
    print_result(result, as_json)
