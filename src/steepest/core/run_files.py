"""The names of the files that a job writes into its folder."""

from pathlib import Path

MODEL_FILE, REPORT_FILE, RESULT_FILE = "model.steepest", "report.html", "result.json"
ROWS_FILE, TEST_ROWS_FILE = "rows.csv", "test-rows.parquet"
LOADINGS_FILE, ANIMATION_FILE = "loadings.csv", "episode.gif"


def is_table_of_run(path: Path) -> bool:
    """Whether a job wrote this table, beside its model and its result."""
    return path.name in (ROWS_FILE, TEST_ROWS_FILE, LOADINGS_FILE) and all(
        path.with_name(name).is_file() for name in (MODEL_FILE, RESULT_FILE)
    )
