"""All the checks of a diagnosis, as named jobs that can run side by side."""

import contextlib
import functools
from collections.abc import Callable, Collection

import numpy as np
import polars as pl

from steepest.diagnosis.checks import dependence
from steepest.diagnosis.checks.leaks import check_id_columns, check_leaks
from steepest.diagnosis.checks.rare_classes import check_rare_classes
from steepest.diagnosis.checks.segments import find_segments, segment_finding
from steepest.diagnosis.importances import permutation_importances
from steepest.diagnosis.records import DiagnosisRecord, Finding
from steepest.diagnosis.references import ReferenceModels
from steepest.diagnosis.validator import ScreeningValidator
from steepest.model_selection.bins import BinnedTable, bin_table
from steepest.model_selection.dataset import subsample
from steepest.model_selection.trials import SkippedError, Trial, skip_on_error

# The size of the sample of validation rows that is searched for leaks and segments.
_SAMPLE_CELLS, _MIN_ROWS, _MAX_ROWS = 1_000_000, 2000, 10_000


def data_checks(
    cv: ScreeningValidator,
    main: Trial,
    final: Trial,
    references: ReferenceModels,
    X_with_source: pl.DataFrame | None,
    known: Collection[str],
    result: DiagnosisRecord,
) -> list[tuple[str, Callable[[], list[Finding] | None]]]:
    """Each job returns its findings. The last two also set their fields of ``result``."""
    n_sampled = np.clip(_SAMPLE_CELLS // max(cv.data.frame.width, 1), _MIN_ROWS, _MAX_ROWS)
    all_rows = cv.rows(cv.measuring_folds)
    sample = subsample(np.arange(len(all_rows)), int(n_sampled))
    rows, predictions = all_rows[sample], cv.predictions(final, cv.measuring_folds)[sample]

    @functools.cache
    def binned() -> BinnedTable:
        return bin_table(cv.table()[rows])

    def segments() -> list[Finding]:
        result.segments = find_segments(cv, main, binned(), rows, predictions)
        typical_error = float(np.abs(cv.data.residuals(rows, predictions)).mean())
        return [segment_finding(one, typical_error) for one in result.segments if one.weak]

    def importances() -> None:
        result.importances, result.drivers = permutation_importances(
            cv, main, references.importances()
        )

    # Bin once, before the threads start. If that fails, each check that needs it says why.
    with contextlib.suppress(SkippedError), skip_on_error():
        binned()
    return [
        ("Leaks", lambda: check_leaks(cv, main, final, references, binned(), rows, known)),
        ("Row ids", lambda: check_id_columns(cv, main, final, references)),
        ("Repeated rows", lambda: dependence.check_duplicates(cv, main, final, X_with_source)),
        ("Repeated sources", lambda: dependence.check_sources(cv, main, final, X_with_source)),
        (
            "Time order",
            lambda: dependence.check_time_order(cv, main, final, references, X_with_source),
        ),
        ("Rare classes", lambda: check_rare_classes(cv, final)),
        ("Weak segments", segments),
        ("Importance", importances),
    ]
