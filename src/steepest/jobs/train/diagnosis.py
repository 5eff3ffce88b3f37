"""The diagnosis inside ``train``, with each next step given as options of the command."""

import shlex
from collections.abc import Callable, Sequence
from typing import Any

from steepest.automl.search import SearchResult
from steepest.diagnosis.experiments import DiagnosisRequest, run_experiments
from steepest.diagnosis.introspection import family_of
from steepest.diagnosis.records import Finding, Step
from steepest.diagnosis.results import Diagnosis
from steepest.diagnosis.validator import ScreeningValidator
from steepest.jobs.train.problem import Problem
from steepest.model_selection.metrics import Metric
from steepest.model_selection.trials import Trial
from steepest.tables import Note

# Flaws that train puts right by itself, and tells of in its notes.
_FIXED_BY_TRAIN = ("target-leak", "id-column", "missing-marker")
NOTED = (*_FIXED_BY_TRAIN, "repeated-source")


def diagnose_training(
    problem: Problem, search: SearchResult, metric: Metric, on_progress: Callable[[float], object]
) -> Diagnosis:
    """Diagnose the chosen model on the search's folds, encodings and fits.

    The best single candidate stands for a blend, at a fraction of its cost. ``metric`` has the
    model's threshold. The test rows take no part.
    """
    on_progress(0.0)
    options, cv = problem.options, ScreeningValidator.sharing(search.cv)
    cv.metric = metric
    source = cv.plan.columns if cv.plan.kind == "groups" and cv.plan.source else ()
    request = DiagnosisRequest(
        cv=cv,
        main=search.best_single,
        final=Trial(fits=cv.as_fits(search.predictions)),
        baseline=options.baseline,
        known=options.known,
        has_test_rows=True,
        X_with_source=problem.training.frame[[*problem.features, *source]] if source else None,
        n_rows=len(problem.final),
        first_row=1,
        is_tuned=options.family is None and not options.params,
        max_hyperparameters=4 if options.params else 1 if problem.is_large else 2,
        may_rebuild=False,
        on_progress=on_progress,
    )
    diagnosis = run_experiments(request)
    if problem.source.is_sampled:  # No other family could be fitted in blocks.
        diagnosis.next_steps = [
            step
            for step in diagnosis.next_steps
            if step.kind != "switch" or family_of(step.estimator) in ("linear", "boosting")
        ]
    diagnosis.stands_in = len(search.blend.members) > 1
    for finding in diagnosis.findings:
        if finding.code == "target-leak":
            finding.evidence["how"] = _naming("--drop", finding.columns)
            finding.evidence["if_known"] = _naming("--known", finding.columns)
        is_optimistic = finding.code == "repeated-source" and finding.evidence.get("flatters")
        if is_optimistic and len(finding.columns) == 1:
            finding.evidence["how"] = _command_line([("--group", finding.columns[0])])
            finding.message += f" For new ones, use {finding.evidence['how']}."
    for step in diagnosis.next_steps:
        _as_options(step, search, problem.features)
    return diagnosis


def findings_in(notes: Sequence[Note]) -> list[Finding]:
    flaws = (note for note in notes if note.code in _FIXED_BY_TRAIN)
    return [Finding(note.code, list(note.columns), note.message, {}) for note in flaws]


def _as_options(step: Step, search: SearchResult, features: list[str]) -> None:
    """Say how to apply ``step``: by options in ``how``, and by ``train``'s in ``params``."""
    options: list[tuple[str, Any]] = []
    if step.kind == "switch":
        family = family_of(step.estimator)
        if family == search.family:
            step.action = "Let train choose the settings"
        step.params, options = {"model": family}, [("--model", family)]
    elif step.kind == "drop":
        kept = [name for name in features if name not in step.columns]
        key, names = ("features", kept) if len(kept) < len(step.columns) else ("drop", step.columns)
        step.params, options = {key: names}, [(f"--{key}", name) for name in names]
    elif step.params:
        changed = {path.rpartition("__")[2]: value for path, value in step.params.items()}
        current = search.best_single.estimator.settings()
        settings = changed | {name: current[name] for name in current if name not in changed}
        step.params = {"model": search.family, "params": settings}
        options = [("--model", search.family)]
        options += [("--set", f"{name}={value}") for name, value in settings.items()]
    step.how = _command_line(options)


def _naming(option: str, columns: list[str]) -> str:
    """One option for all the columns, unless a name holds the comma that would part them."""
    values = columns if any("," in name for name in columns) else [",".join(columns)]
    return _command_line([(option, value) for value in values])


def _command_line(options: list[tuple[str, Any]]) -> str:
    return " ".join(f"{option} {shlex.quote(str(value))}" for option, value in options)
