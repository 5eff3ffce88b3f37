"""``steepest cluster``."""

import re
from typing import Annotated, Any

from steepest.cli.delivery import run_job
from steepest.cli.reading import with_reading
from steepest.cli.shared import (
    Cluster,
    Drop,
    Features,
    Force,
    Json,
    Memory,
    OutDir,
    Scale,
    Seed,
    TableFile,
    option,
)
from steepest.core.errors import SteepestError


@with_reading
def command(
    file: TableFile,
    reading: Any,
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
    scale: Scale = True,
    features: Features = None,
    drop: Drop = None,
    out: OutDir = None,
    force: Force = False,
    seed: Seed = 0,
    memory: Memory = None,
    cluster: Cluster = None,
    as_json: Json = False,
) -> None:
    """Group a table's rows with k-means, and describe each group.

    It writes rows.csv, model.steepest, report.html and result.json.

    \b
    Example:
      steepest cluster examples/penguins.csv --drop year
      steepest cluster examples/winequality-red.csv --k 3,5
    """
    ks = [one for text in k for part in text.split(",") for one in _span(part)] if k else None

    def work(on_progress: Any) -> Any:
        from steepest.jobs.cluster.run import find_clusters

        return find_clusters(
            file,
            ks,
            max_k=max_k,
            restarts=restarts,
            scale=scale,
            features=features,
            drop=drop,
            seed=seed,
            memory=memory,
            cluster=cluster,
            options=reading,
            on_progress=on_progress,
        )

    run_job("cluster", file, out, force, as_json, work)


def _span(text: str) -> range:
    found = re.fullmatch(r"(\d{1,12})(?:-(\d{1,3}))?", text.strip())
    if not (found and (span := range(int(found[1]), int(found[2] or found[1]) + 1))):
        raise SteepestError(f"--k takes whole numbers, such as 4, 3,5 or 3-6; got {text!r}.")
    return span
