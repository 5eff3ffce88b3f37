"""The model's score with and without some columns."""

import contextlib
from typing import Any

from steepest.diagnosis.columns import without_columns
from steepest.diagnosis.formatting import format_as_score
from steepest.diagnosis.references import ReferenceModels
from steepest.diagnosis.validator import ScreeningValidator
from steepest.model_selection.trials import SkippedError, Trial


def ablate(
    cv: ScreeningValidator, main: Trial, references: ReferenceModels, columns: list[int]
) -> tuple[dict[str, Any], str]:
    """Both errors as a finding's evidence, and as a sentence."""
    folds, metric = cv.measuring_folds, cv.metric
    ablated = Trial(estimator=without_columns(main.estimator, columns))
    try:
        errors = {"with": cv.error(main, folds), "without": cv.error(ablated, folds)}
    except SkippedError as reason:
        return {"skipped": str(reason)}, ""
    # Hyperparameters that suit a leak, such as very many rounds, can overfit badly without it.
    # Then the reference model shows better what the other columns are worth.
    with contextlib.suppress(SkippedError):
        if errors["without"] > cv.error(cv.trivial(), folds):
            reference = cv.error(references.ablation(columns), folds)
            errors["without"] = min(errors["without"], reference)
    with_it, without_it = (format_as_score(metric, error) for error in errors.values())
    it = "it" if len(columns) == 1 else "them"
    return errors, f"The {metric.label} is {with_it} with {it} and {without_it} without."
