"""The diagnosis inside ``train``, with each next step given as options of the command."""

import re
import shlex
from collections.abc import Callable, Sequence
from typing import Any

from steepest.automl.search import SearchResult
from steepest.diagnosis.experiments import DiagnosisRequest, run_experiments
from steepest.diagnosis.introspection import family_of
from steepest.diagnosis.records import Finding, Step
from steepest.diagnosis.results import Diagnosis
from steepest.diagnosis.validator import OUT_OF_TIME, ScreeningValidator
from steepest.jobs.train.problem import Problem, TrainOptions
from steepest.model_selection.metrics import Metric
from steepest.model_selection.trials import Trial
from steepest.models.formulas import Formula
from steepest.models.table_model import unique_name
from steepest.report import percent
from steepest.tables import Note

# Flaws that train puts right by itself, and tells of in its notes.
_FIXED_BY_TRAIN = ("target-leak", "id-column", "missing-marker")
_WORDS = {" ** 2": "squared", " * ": "times", " / ": "per", " - ": "minus", " + ": "plus"}
NOTED = (*_FIXED_BY_TRAIN, "repeated-source")


def diagnose_training(
    problem: Problem,
    search: SearchResult,
    metric: Metric,
    deadline: float | None,
    on_progress: Callable[[float], object],
) -> Diagnosis:
    """Diagnose the chosen model on the search's folds, encodings and fits.

    The best single candidate stands for a blend, at a fraction of its cost. ``metric`` has the
    model's threshold. The test rows take no part.
    """
    on_progress(0.0)
    options, cv = problem.options, ScreeningValidator.sharing(search.cv)
    cv.metric, cv.deadline = metric, deadline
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
        max_hyperparameters=_n_hyperparameters(options, search),
        may_engineer=not search.tried_formulas,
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
    if search.was_cut_short and diagnosis.fit == "good" and options.baseline is None:
        diagnosis.fit = "unclear"
        if diagnosis.verdict == "good":
            diagnosis.verdict = "unclear"
            diagnosis.reason = "The budget ran out before the main kinds of model had been tried."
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
        _as_options(step, search, problem)
    return diagnosis


def _n_hyperparameters(options: TrainOptions, search: SearchResult) -> int:
    """The fewer choices the search had, the more are varied."""
    return 4 if options.params else 2 if options.family else int(not search.tried_sizes)


def take_advice(
    problem: Problem, search: SearchResult, diagnosis: Diagnosis | None
) -> SearchResult | None:
    """The search with the best change of settings, if it clearly helped and they are not fixed."""
    steps = diagnosis.next_steps if diagnosis and not problem.options.params else []
    step = next((one for one in steps if one.helped and one.kind in ("restrain", "free")), None)
    if not (diagnosis and diagnosis.errors and step) or problem.options.family == "linear":
        return None
    if improved := search.adopt(step.estimator, step.action):
        gain = percent(step.gain / diagnosis.errors.validation)
        told = f"Took the step '{step.action}', which cut the validation error by {gain}."
        improved.applied = [*search.applied, told]
    return improved


def notes_on_time(diagnosis: Diagnosis) -> list[Note]:
    """A check that was not made must not pass for one that found nothing."""
    names = [name.lower() for name, why in diagnosis.skipped.items() if why == OUT_OF_TIME]
    message = f"The budget left no time for these parts of the diagnosis: {'; '.join(names)}."
    return [Note("out-of-time", (), message)] if names and diagnosis.errors else []


def findings_in(notes: Sequence[Note]) -> list[Finding]:
    flaws = (note for note in notes if note.code in _FIXED_BY_TRAIN)
    return [Finding(note.code, list(note.columns), note.message, {}) for note in flaws]


def _as_options(step: Step, search: SearchResult, problem: Problem) -> None:
    """Say how to apply ``step``: by options in ``how``, and by ``train``'s in ``params``."""
    options: list[tuple[str, Any]] = []
    if step.kind == "switch":
        family = family_of(step.estimator)
        if family == search.family:
            step.action = "Let train choose the settings"
        step.params, options = {"model": family}, [("--model", family)]
    elif step.kind == "drop":
        kept = [name for name in problem.features if name not in step.columns]
        # A second --features would add to the first.
        names_kept = len(kept) < len(step.columns) and not problem.options.roles.features_were_named
        names_kept &= not problem.options.derived
        key, names = ("features", kept) if names_kept else ("drop", step.columns)
        step.params, options = {key: names}, [(f"--{key}", name) for name in names]
    elif step.kind == "add":
        texts = _derivations(step.estimator[0].formulas, problem)
        step.params, options = {"derive": texts}, [("--derive", text) for text in texts]
    elif step.params:
        changed = {path.rpartition("__")[2]: value for path, value in step.params.items()}
        current = search.best_single.estimator.settings()
        settings = changed | {name: current[name] for name in current if name not in changed}
        step.params = {"model": search.family, "params": settings}
        options = [("--model", search.family)]
        options += [("--set", f"{name}={value}") for name, value in settings.items()]
        # With settings given, train looks for no formulas of its own.
        generators = search.best_single.estimator.generators
        if formulas := [one for own in generators for one in getattr(own, "formulas", ())]:
            step.params["derive"] = texts = _derivations(formulas, problem)
            options += [("--derive", text) for text in texts]
    step.how = _command_line(options)


def _derivations(formulas: Sequence[Formula], problem: Problem) -> list[str]:
    """The user's own, and then one for each of ``formulas``."""
    derived = dict(problem.options.derived)
    for formula in formulas:
        derived[_name_for(formula, {*problem.training.schema.names, *derived})] = formula
    return [f"{name}={formula}" for name, formula in derived.items()]


def _name_for(formula: Formula, taken: set[str]) -> str:
    text = str(formula)
    for symbol, word in _WORDS.items():
        text = text.replace(symbol, f" {word} ")
    return unique_name("_".join(re.findall(r"\w+", text)), taken)


def _naming(option: str, columns: list[str]) -> str:
    """One option for all the columns, unless a name holds the comma that would part them."""
    values = columns if any("," in name for name in columns) else [",".join(columns)]
    return _command_line([(option, value) for value in values])


def _command_line(options: list[tuple[str, Any]]) -> str:
    return " ".join(f"{option} {shlex.quote(str(value))}" for option, value in options)
