"""Fit a recommender to a file: score it on held-out events, then fit again on all of them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import steepest
from steepest.core.errors import SteepestError, require_extra
from steepest.core.validation import check_choice
from steepest.jobs.outputs import MODEL, REPORT, RESULT, OutputFolder, plain, write_json
from steepest.jobs.recommend.reading import Columns, catalogue_of, read_described, read_events
from steepest.recommend import CollaborativeFilter, TwoStage, TwoTower, evaluate, split
from steepest.recommend.base import Progress, Recommender
from steepest.recommend.events import FEEDBACKS
from steepest.recommend.log import read_log
from steepest.recommend.retrieval import Experiment
from steepest.report import Report, count
from steepest.storage import save
from steepest.tables import Note, ReadOptions

MODELS = ("collaborative", "two-tower")
LIST_LENGTH = 10
_FEWEST_TO_SCORE = 50


@dataclass(eq=False, repr=False)
class RecommendResult:
    """``scores`` are those of a model that never saw the test events; ``model`` has seen all."""

    model: Recommender
    file: str | None
    columns: Columns
    notes: list[Note]
    seed: int
    split: dict[str, Any] | None = None
    scores: dict[str, dict[str, float]] | None = None
    experiment: Experiment | None = None

    def to_dict(self) -> dict[str, Any]:
        facts = {"version": steepest.__version__, "file": self.file, "seed": self.seed}
        return plain(
            facts
            | {"model": type(self.model).__name__, **self.model.describe()}
            | {
                "columns": asdict(self.columns),
                "split": self.split,
                "list_length": LIST_LENGTH,
                "scores": self.scores,
                "retrieval": self.experiment and self.experiment.table.to_dicts(),
                "notes": [asdict(note) for note in self.notes],
            }
        )

    def report(self) -> Report:
        from steepest.jobs.recommend.report import build_report

        return build_report(self)

    def save(self, folder: OutputFolder) -> None:
        with folder.writing() as stage:
            save(self.model, stage / MODEL)
            self.report().save(stage / REPORT)
            write_json(self.to_dict(), stage / RESULT)


def fit_recommender(
    source: Any,
    *,
    columns: Columns | None = None,
    feedback: str | None = None,
    items: Sequence[Any] = (),
    users: Sequence[Any] = (),
    title: str | None = None,
    model: str | None = None,
    settings: dict[str, Any] | None = None,
    options: ReadOptions | None = None,
    seed: int = 0,
    on_progress: Progress = lambda fraction, text: None,
) -> RecommendResult:
    """``items`` and ``users`` are tables that describe them. Only a two-tower model learns from
    those, and it is the default if there are ``users``, which have no other use.
    """
    model = model or MODELS[bool(users)]
    check_choice("--model", model, MODELS)
    check_choice("--feedback", feedback or FEEDBACKS[0], FEEDBACKS)
    settings, has_towers = settings or {}, model == "two-tower"
    if has_towers:
        require_extra("neural", "The two-tower model", "jax", "optax", "equinox")
    if users and not has_towers:
        raise SteepestError("Only --model two-tower uses --users. Leave one of them out.")
    if title and not items:
        raise SteepestError("--title names a column of --items. Give that table too.")
    if has_towers and "regularization" in settings:
        raise SteepestError("Only --model collaborative has --regularization. Leave one out.")
    file = read_events(source, columns or Columns(), feedback, options)
    item_table = read_described(items, "item", file.columns.item, options)
    user_table = read_described(users, "user", file.columns.user, options)
    log, notes = read_log(file.frame, file.feedback), file.notes
    if repeats := file.frame.height - len(log.events):
        how = {"binary": "engaged if any was", "implicit": "added up"}.get(
            file.feedback, "the latest rating" if file.columns.time else "the mean rating"
        )
        message = f"Merged {count(repeats, 'repeat')} of a user and item: {how}."
        notes.append(Note("repeated-pairs", (), message))
    if item_table is not None:
        catalogue_of(item_table, log.items, title)  # A table that does not fit is refused now.

    def fitted(events: Any, start: float, end: float) -> Recommender:
        kind: Any = TwoTower if has_towers else CollaborativeFilter
        tables = {"item_features": item_table, "user_features": user_table} if has_towers else {}
        learner = kind(file.feedback, random_state=seed, **settings).fit(
            events,
            **tables,
            on_progress=lambda done, text: on_progress(start + done * (end - start), text),
        )
        if item_table is not None:
            learner.catalogue_ = catalogue_of(item_table, learner.items_.ids, title)
        return learner

    name = Path(source).name if isinstance(source, str | Path) else None
    scored: dict[str, Any] = {}
    if len(log.events) >= _FEWEST_TO_SCORE:
        parts = split(log, file.feedback, random_state=seed)
        tried = fitted(parts.train, 0.1, 0.45)
        on_progress(0.45, "Scoring")
        sizes = {part: 0 if rows is None else len(rows) for part, rows in parts._asdict().items()}
        scored["split"] = sizes | {"kind": parts.kind}
        scored["scores"] = evaluate(tried, parts.test, LIST_LENGTH, history=parts.history)
        test_users = read_log(parts.test, file.feedback).users
        if len(tried.item_ids_) > 50 and tried._people(test_users, parts.history)[1].max() >= 0:
            scored["experiment"] = TwoStage(tried).experiment(
                parts.test, n=LIST_LENGTH, users=100, history=parts.history
            )
        del tried
    return RecommendResult(fitted(log, 0.55, 0.95), name, file.columns, notes, seed, **scored)
