"""Classes with too few rows to affect the overall score."""

from typing import Any

import numpy as np

from steepest.diagnosis.records import Finding
from steepest.diagnosis.validator import ScreeningValidator
from steepest.model_selection.trials import Trial
from steepest.report import count, listed


def check_rare_classes(cv: ScreeningValidator, model: Trial) -> list[Finding]:
    classes = cv.data.classes
    if classes is None:
        return []
    sizes = np.bincount(cv.data.y, minlength=len(classes))
    rare = np.flatnonzero((sizes < 10) | (sizes <= 0.1 * sizes.mean()))
    if len(rare) in (0, len(sizes)):
        return []
    rare = rare[np.argsort(sizes[rare], kind="stable")]
    rare_sizes = {classes[int(code)]: int(sizes[code]) for code in rare}
    names = listed(f"{name!r} ({count(size, 'training row')})" for name, size in rare_sizes.items())
    subject = f"The class {names} is" if len(rare) == 1 else f"The classes {names} are"
    it = "it" if len(rare) == 1 else "them"
    message = f"{subject} rare, so the overall score says little about {it}."
    evidence: dict[str, Any] = {"rows": rare_sizes}

    actual = cv.data.y[cv.rows(cv.measuring_folds)]
    predicted = cv.metric.labels(cv.predictions(model, cv.measuring_folds))
    hits = (predicted == actual)[np.isin(actual, rare)]
    if len(hits):
        total = count(len(hits), "such row")
        message += f" In validation the model finds {hits.sum():,} of {total}."
        evidence["recall"] = float(hits.mean())
    return [Finding(code="rare-class", columns=[], message=message, evidence=evidence)]
