"""The names of the files that a job writes into its folder."""

import contextlib
import json
from collections.abc import Sequence
from pathlib import Path

MODEL_FILE, REPORT_FILE, RESULT_FILE = "model.steepest", "report.html", "result.json"
ROWS_FILE, TEST_ROWS_FILE = "rows.csv", "test-rows.parquet"
LOADINGS_FILE, ANIMATION_FILE = "loadings.csv", "episode.gif"
RUNS_FOLDER, PREDICTIONS_FILE = Path("runs"), "predictions.csv"  # Where there is no `out`.
# The files beside the model, by the job that result.json names.
_EXTRA_FILES = {
    "train": (TEST_ROWS_FILE,),
    "cluster": (ROWS_FILE,),
    "detect": (ROWS_FILE,),
    "pca": (ROWS_FILE, LOADINGS_FILE),
    "agent": (ANIMATION_FILE,),
}


def extra_files(folder: Path) -> tuple[str, ...]:
    """Those that the result in ``folder`` wrote, if there is one. Any others are the user's."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        return _EXTRA_FILES[json.loads((folder / RESULT_FILE).read_bytes())["job"]]
    return ()


def files_of_runs(files: Sequence[Path]) -> set[Path]:
    """What jobs wrote in the folders of ``files``, where that includes a table."""
    folders = {file.parent for file in files}
    predictions = f"{RUNS_FOLDER}/*predict-[0-9]*/{PREDICTIONS_FILE}"  # These have no result.json.
    return {file for file in files if file.absolute().match(predictions)} | {
        folder / name
        for folder in folders
        if (extra := extra_files(folder))
        for name in (MODEL_FILE, REPORT_FILE, RESULT_FILE, *extra)
    }
