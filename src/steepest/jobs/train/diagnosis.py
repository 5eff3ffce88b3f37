"""The diagnosis inside ``train``, with each next step given as options of the command."""

import shlex
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from steepest.automl.choice import Choice
from steepest.diagnosis import problem as diagnosed
from steepest.diagnosis.examination import Examination
from steepest.diagnosis.knobs import family_of
from steepest.diagnosis.references import NAMES
from steepest.diagnosis.results import Diagnosis, Finding, Step
from steepest.model_selection.metrics import Metric
from steepest.tables import Note

if TYPE_CHECKING:
    from steepest.jobs.train.target import Problem, Settings

# Flaws that train puts right by itself, and tells of in its notes.
_MENDED = ("target-leak", "id-column", "missing-marker")
NOTED = (*_MENDED, "repeated-source")


def diagnose_training(
    problem: "Problem",
    choice: Choice,
    settings: "Settings",
    metric: Metric,
    on_progress: Callable[[float], object],
) -> Diagnosis:
    """Diagnose the chosen model on the folds of the search. The test rows take no part.

    Refits are of the best single candidate, which stands for a blend at a fraction of its cost.
    ``metric`` has the model's threshold.
    """
    on_progress(0.0)
    rows, classes = problem.learning, problem.target.classes
    frame = rows.frame.select(problem.features)
    final = np.full((len(rows), *choice.validation_predictions.shape[1:]), np.nan)
    final[choice.validation_rows] = choice.validation_predictions
    source = problem.plan.columns if problem.plan.kind == "groups" and problem.plan.source else ()
    diagnosis = Examination(
        choice.single,
        diagnosed.Problem(
            frame, frame, rows.y, rows.y, None if classes is None else classes.tolist(), metric,
            problem.plan, rows.weights, problem.schema, row_numbers=rows.positions + 1,
            with_source=rows.frame[[*problem.features, *source]] if source else None,
        ),
        [fold for fold in problem.folds if not np.isnan(final[fold[1]]).any()],
        baseline=settings.baseline,
        final_predictions=final,
        rows_given=len(problem.everything or rows),
        is_tuned=settings.family is None and not settings.params,
        most_knobs=4 if settings.params else 1 if problem.is_heavy else 2,
        may_rebuild=False,
        seed=settings.seed,
        n_jobs=settings.n_jobs,
        on_progress=on_progress,
    ).run()  # fmt: skip
    if settings.large:  # No other family could be fitted in blocks.
        diagnosis.next_steps = [
            step
            for step in diagnosis.next_steps
            if step.kind != "switch" or family_of(step.estimator) in ("linear", "boosting")
        ]
    diagnosis.first_row, diagnosis.stands_in = 1, len(choice.recipe.members) > 1
    for finding in diagnosis.findings:
        if finding.code == "target-leak":
            finding.evidence["how"] = _command_line([("--drop", name) for name in finding.columns])
        elif (
            finding.code == "repeated-source"
            and finding.evidence.get("flatters")
            and len(finding.columns) == 1
        ):
            finding.evidence["how"] = _command_line([("--group", finding.columns[0])])
            finding.message += f" For new ones, use {finding.evidence['how']}."
    for step in diagnosis.next_steps:
        _as_options(step, choice, problem.features)
    return diagnosis


def findings_in(notes: Sequence[Note]) -> list[Finding]:
    flaws = (note for note in notes if note.code in _MENDED)
    return [Finding(note.code, list(note.columns), note.message, {}) for note in flaws]


def _as_options(step: Step, choice: Choice, features: list[str]) -> None:
    """Say how to apply ``step``: by options in ``how``, and by ``train``'s in ``params``."""
    options: list[tuple[str, Any]] = []
    if step.kind == "switch":
        family = family_of(step.estimator)
        step.action = (
            f"Switch to {NAMES[family]}"
            if family != choice.family
            else "Let train choose the settings"
        )
        step.params, options = {"model": family}, [("--model", family)]
    elif step.kind == "drop":
        kept = [name for name in features if name not in step.columns]
        key, names = ("features", kept) if len(kept) < len(step.columns) else ("drop", step.columns)
        step.params, options = {key: names}, [(f"--{key}", name) for name in names]
    elif step.params:
        changed = {path.rpartition("__")[2]: value for path, value in step.params.items()}
        settings = changed | {
            name: one for name, one in choice.settings.items() if name not in changed
        }
        step.params = {"model": choice.family, "params": settings}
        options = [
            ("--model", choice.family),
            *(("--set", f"{name}={one}") for name, one in settings.items()),
        ]
    step.how = _command_line(options)


def _command_line(options: list[tuple[str, Any]]) -> str:
    return " ".join(f"{option} {shlex.quote(str(value))}" for option, value in options)
