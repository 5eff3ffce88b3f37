"""``steepest cluster``."""

import re
from typing import TYPE_CHECKING, Annotated

from steepest.cli import options as shared
from steepest.cli.console import ProgressReporter
from steepest.cli.options import option
from steepest.cli.output import run_job
from steepest.cli.reading import with_reading
from steepest.core.errors import SteepestError

if TYPE_CHECKING:
    from steepest.jobs.results import Result
    from steepest.tables import ReadOptions


@with_reading
def command(
    file: shared.TableFile,
    reading: "ReadOptions",
    k: Annotated[
        list[str] | None,
        option(
            "N",
            "How many clusters; or several to compare, as 3,5 or 3-6. Default: suggested.",
            "--k",
            "-k",
        ),
    ] = None,
    max_k: Annotated[int, option("N", "The largest k to suggest. Default: 10.")] = 10,
    restarts: Annotated[
        int | None, option("N", "Starts to try. Default: 3 to 100, by size.")
    ] = None,
    scale: shared.Scale = True,
    unskew: shared.Unskew = None,
    features: shared.Features = None,
    drop: shared.Drop = None,
    out: shared.OutDir = None,
    force: shared.Force = False,
    seed: shared.Seed = 0,
    memory: shared.Memory = None,
    cluster: shared.Cluster = None,
    as_json: shared.Json = False,
) -> None:
    """Group a table's rows with k-means, and describe each group.

    It writes rows.csv, model.steepest, report.html and result.json.

    \b
    Example:
      steepest cluster examples/penguins.csv --drop year
      steepest cluster examples/winequality-red.csv --k 3,5
    """
    ks = [n for text in k for part in text.split(",") for n in _parse_range(part)] if k else None

    def work(on_progress: ProgressReporter) -> "Result":
        from steepest.jobs.cluster.run import find_clusters

        return find_clusters(
            file,
            ks,
            max_k=max_k,
            restarts=restarts,
            scale=scale,
            unskew=unskew,
            features=features,
            drop=drop,
            seed=seed,
            memory=memory,
            cluster=cluster,
            options=reading,
            on_progress=on_progress,
        )

    run_job("cluster", file, out, force, as_json, work)


def _parse_range(text: str) -> range:
    match = re.fullmatch(r"(\d{1,12})(?:-(\d{1,3}))?", text.strip())
    if not (match and (values := range(int(match[1]), int(match[2] or match[1]) + 1))):
        raise SteepestError(f"--k takes whole numbers, such as 4, 3,5 or 3-6; got {text!r}.")
    return values
