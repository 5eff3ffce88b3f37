"""A run of ``train``, from its folder or from memory, in one form."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from steepest.core.errors import SteepestError
from steepest.core.run_files import RESULT_FILE, TEST_ROWS_FILE


@dataclass(frozen=True, eq=False)
class SavedRun:
    name: str
    facts: dict[str, Any]  # Its result.json.
    test_rows: pl.DataFrame | None  # None for a run that did not keep them.

    @property
    def targets(self) -> dict[str, dict[str, Any]]:
        return {one["target"]: one for one in self.facts.get("targets", [self.facts])}


def load_run(run: Any, number: int) -> SavedRun:
    """``run`` is a result of ``train``, its folder, or a file in that."""
    if hasattr(run, "test_rows"):
        return SavedRun(f"run {number}", run.to_dict(), run.test_rows())
    if not isinstance(run, str | os.PathLike):
        raise SteepestError(
            f"A run is a result of train, or the folder that it was saved in; got a "
            f"{type(run).__name__}."
        )
    folder = Path(run).parent if os.path.isfile(run) else Path(run)
    if not (folder / RESULT_FILE).is_file():
        raise SteepestError(f"{run} is no run: it has no {RESULT_FILE}. Give a folder from train.")
    rows_file = folder / TEST_ROWS_FILE
    try:
        facts = json.loads((folder / RESULT_FILE).read_bytes())
        rows = pl.read_parquet(rows_file.read_bytes()) if rows_file.exists() else None
    except (OSError, ValueError, pl.exceptions.PolarsError) as error:
        raise SteepestError(f"The run in {folder} cannot be read: {error}") from error
    is_train = isinstance(facts, dict) and facts.get("job") == "train"
    if not (is_train and ("targets" in facts or {"target", "split"} <= facts.keys())):
        raise SteepestError(f"{folder} is not from train on a table. Only such runs are compared.")
    return SavedRun(str(folder), facts, rows)
