"""Checks on rows that depend on each other, each with the score that another split would give."""

import dataclasses
from typing import Any

import numpy as np
import polars as pl

from steepest.diagnosis.records import Finding
from steepest.diagnosis.references import ReferenceModels
from steepest.diagnosis.validator import ScreeningValidator
from steepest.model_selection.dataset import Dataset
from steepest.model_selection.dependence import find_duplicates, is_time_like
from steepest.model_selection.shift import shifted_columns
from steepest.model_selection.splits import SplitPlan
from steepest.model_selection.trials import SkippedError, Trial
from steepest.report import count, listed, percent

_MIN_ERROR_RATIO = 1.1  # A stricter split that raises the error this much is worth a question.
_N_BLOCKS = 10


def check_duplicates(
    cv: ScreeningValidator, main: Trial, final: Trial, X_with_source: pl.DataFrame | None
) -> list[Finding]:
    plan, n_rows = cv.plan, len(cv.data)
    originals = plan.unit if plan.kind == "twins" else None
    if plan.kind not in ("twins", "strata", "random"):  # The split was made without looking.
        originals = find_duplicates(cv.table(), cv.data.y)
    n_repeats = 0 if originals is None else n_rows - len(np.unique(originals))
    if n_repeats < max(5, 0.01 * n_rows):
        return []
    share = n_repeats / n_rows
    message = (
        f"{count(n_repeats, 'training row')} ({percent(share)}) repeat an earlier row, or nearly."
    )
    evidence: dict[str, Any] = {"rows": n_repeats, "share": share}
    if plan.kind == "twins":
        scores, text = _against_random(
            cv, main, final, X_with_source, "with each kept beside its twin"
        )
        message, evidence = f"{message} {text}", evidence | scores
    return [Finding(code="duplicate-rows", columns=[], message=message, evidence=evidence)]


def check_sources(
    cv: ScreeningValidator, main: Trial, final: Trial, X_with_source: pl.DataFrame | None
) -> list[Finding]:
    plan, source = cv.plan, cv.plan.source
    if source is None or (plan.kind == "time" and not source.expects_new):
        return []
    names, n_sources = list(source.columns), len(np.unique(source.groups))
    rows, shared = count(len(source.groups), "training row"), listed(map(repr, names))
    message = f"The {rows} come from {n_sources:,} sources, or groups that share {shared}."
    if plan.kind == "groups":
        scores, text = _against_random(cv, main, final, X_with_source, "for new sources")
        message += f" {text}"
    else:
        scores, text = _against_grouped(cv, main, final, source.groups, "for new ones")
        if not scores["flatters"]:
            return []
        message += f" Will you predict for these, or for new ones? {text}"
    evidence = {"sources": n_sources} | scores
    return [Finding(code="repeated-source", columns=names, message=message, evidence=evidence)]


def check_time_order(
    cv: ScreeningValidator,
    main: Trial,
    final: Trial,
    references: ReferenceModels,
    X_with_source: pl.DataFrame | None,
) -> list[Finding]:
    if not cv.is_time_series:
        return _check_residual_autocorrelation(cv, main, final, references)
    evidence, text = _against_random(cv, main, final, X_with_source, "forward in time")
    message = f"The rows are a time series, so they are validated {cv.plan.reason}. {text}"
    columns = list(cv.plan.columns)
    finding = Finding(code="time-order", columns=columns, message=message, evidence=evidence)
    return [finding, *_check_drift(cv)]


def _check_residual_autocorrelation(
    cv: ScreeningValidator, main: Trial, final: Trial, references: ReferenceModels
) -> list[Finding]:
    """With no time column, correlated errors in adjacent rows show that their order matters."""
    source = cv.plan.source
    lies_by_source = source and np.mean(np.diff(source.groups) == 0) > 0.3
    if cv.plan.kind == "groups" or lies_by_source or _is_merely_sorted(cv.data):
        return []
    # Use the best model: a poor one's residuals follow any column that the file is sorted by.
    folds = cv.measuring_folds
    working = [trial for trial in (main, *references.trials.values()) if not trial.failures]
    best = min(working, key=lambda trial: cv.error(trial, folds))
    rows = cv.rows(folds)
    residuals = cv.data.residuals(rows, cv.predictions(best, folds))[np.argsort(rows)]
    ranks = pl.Series(residuals[:, residuals.std(axis=0).argmax()]).rank().to_numpy()
    rows = np.sort(rows)
    pairs = np.flatnonzero((np.diff(rows) == 1) & (np.diff(cv.plan.unit[rows]) != 0))
    if len(pairs) < 100:
        return []
    correlation = float(np.corrcoef(ranks[pairs], ranks[pairs + 1])[0, 1])
    if not correlation > max(0.25, 5 / len(pairs) ** 0.5):  # Five standard errors.
        return []
    blocks = np.arange(len(cv.data)) * _N_BLOCKS // len(cv.data)
    scores, text = _against_grouped(
        cv, main, final, blocks, "with whole stretches of rows held out"
    )
    message = (
        f"Neighbouring rows have similar errors (correlation {correlation:.2f}), so they seem to "
        f"be in order of time, place or source. {text} If new rows will lie outside these, name "
        "a time or group column to validate by; a column that numbers the rows will do."
    )
    evidence = {"correlation": correlation} | scores
    return [Finding(code="time-order", columns=[], message=message, evidence=evidence)]


def _is_merely_sorted(data: Dataset) -> bool:
    """By the target, by whether it has its commonest value, or by one of very few columns."""
    changes, (values, counts) = np.sign(np.diff(data.y)), np.unique(data.y, return_counts=True)
    is_mode = data.y == values[counts.argmax()]
    return bool(
        abs(changes.sum()) == np.abs(changes).sum()
        or np.count_nonzero(changes) < 4 * (data.n_classes or 0)
        or (is_mode.mean() > 0.2 and np.count_nonzero(np.diff(is_mode)) <= 2)
        or (data.frame.width <= 2 and any(column.is_sorted() for column in data.frame))
    )


def _against_random(
    cv: ScreeningValidator, main: Trial, final: Trial, X: pl.DataFrame | None, condition: str
) -> tuple[dict[str, Any], str]:
    """The validated error beside that of a random split, as evidence and as a sentence."""
    try:
        plan = cv.plan.with_units("random", np.arange(len(cv.data)), "")
        at_random = _error_under(cv, plan, Trial(estimator=main.estimator, X=X))
    except SkippedError as reason:
        return {"skipped": str(reason)}, ""
    honest, metric = cv.error(final, cv.measuring_folds), cv.metric
    text = (
        f"The {metric.label} is {metric.format_error(honest)} {condition}; "
        f"a random split would have said {metric.format_error(at_random)}."
    )
    return {"honest": honest, "at_random": at_random}, text


def _against_grouped(
    cv: ScreeningValidator, main: Trial, final: Trial, groups: np.ndarray, condition: str
) -> tuple[dict[str, Any], str]:
    """The validated error beside that with whole ``groups`` held out."""
    validated, metric = cv.error(final, cv.measuring_folds), cv.metric
    plan = cv.plan.with_units("groups", groups, "")
    strict = _error_under(cv, plan, Trial(estimator=main.estimator))
    text = (
        f"The {metric.label} is {metric.format_error(validated)} as validated, "
        f"and {metric.format_error(strict)} {condition}."
    )
    is_optimistic = strict > _MIN_ERROR_RATIO * cv.error(main, cv.measuring_folds)
    return {"validated": validated, "strict": strict, "flatters": is_optimistic}, text


def _error_under(cv: ScreeningValidator, plan: SplitPlan, trial: Trial) -> float:
    other = dataclasses.replace(cv, folds=plan.folds(max(len(cv.folds), 3), cv.seed), cache={})
    return other.error(trial, other.curve_folds)


def _check_drift(cv: ScreeningValidator) -> list[Finding]:
    """Covariate drift: columns whose latest values differ from the earlier ones."""
    late = cv.plan.unit > np.quantile(cv.plan.unit, 0.75)
    names = [one.name for one in cv.table() if not (is_time_like(one) or cv.is_key(one.name))]
    if not names:
        return []
    drifted = shifted_columns(*(cv.table()[names].filter(part) for part in (~late, late)))
    if not drifted:
        return []
    message = (
        f"The values of {listed(map(repr, drifted))} have shifted in the latest quarter of "
        "the rows. Expect the model to age, and retrain it as rows arrive."
    )
    evidence = {"distance": drifted}
    return [Finding(code="drift", columns=list(drifted), message=message, evidence=evidence)]
