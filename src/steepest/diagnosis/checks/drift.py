"""Covariate drift in a time series: columns whose latest values differ from the earlier ones."""

import numpy as np

from steepest.diagnosis.records import Finding
from steepest.diagnosis.validator import ScreeningValidator
from steepest.model_selection.bins import bin_table
from steepest.model_selection.dependence import is_time_like
from steepest.model_selection.sampling import subsample
from steepest.report import listed


def check_drift(cv: ScreeningValidator) -> list[Finding]:
    rows = subsample(np.arange(len(cv.data)), 20_000)
    frame, time = cv.table()[rows], cv.plan.unit[rows]
    late = time > np.quantile(time, 0.75)
    names = [
        column.name for column in frame if not (is_time_like(column) or cv.is_key(column.name))
    ]
    if late.sum() < 30 or not names:
        return []
    binned = bin_table(frame.select(names))
    before, after = (binned.histogram(np.flatnonzero(part)) / part.sum() for part in (~late, late))
    # The Kolmogorov-Smirnov distance if ordered; else the largest change in a category's share.
    change = after - before
    change = np.where(binned.is_ordered[:, None], change.cumsum(axis=1), change)
    distances, threshold = np.abs(change).max(axis=1), max(0.25, 2.5 / late.sum() ** 0.5)
    drifted = {
        names[index]: float(distances[index])
        for index in np.argsort(-distances, kind="stable")
        if distances[index] > threshold
    }
    if not drifted:
        return []
    message = (
        f"The values of {listed(map(repr, drifted))} have shifted in the latest quarter of "
        "the rows. Expect the model to age, and retrain it as rows arrive."
    )
    evidence = {"distance": drifted}
    return [Finding(code="drift", columns=list(drifted), message=message, evidence=evidence)]
