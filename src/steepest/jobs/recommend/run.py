"""Fit a recommender to a file: score it on held-out events, then fit again on all of them."""

from dataclasses import asdict, dataclass
from typing import Any

from steepest.core.errors import SteepestError, require_extra
from steepest.core.validation import check_choice
from steepest.jobs.recommend.reading import Columns, catalogue_of, read_described, read_events
from steepest.jobs.results import Result, path_of
from steepest.jobs.running import table_job, unreported
from steepest.recommend import CollaborativeFilter, TwoStage, TwoTower, evaluate, split
from steepest.recommend.base import Progress, Recommender
from steepest.recommend.evaluation import MODEL, trivial_scores
from steepest.recommend.events import FEEDBACKS
from steepest.recommend.log import read_log
from steepest.recommend.retrieval import Experiment
from steepest.report import Report, count
from steepest.tables import Note, ReadOptions

MODELS = ("collaborative", "two-tower")
LIST_LENGTH = 10
_FEWEST_TO_SCORE = 50
_FEWEST_TO_RETRIEVE = 1000  # Items. Fewer are all scored in less time than retrieval takes.


@dataclass(eq=False, repr=False, kw_only=True)
class RecommendResult(Result):
    """``methods`` holds the scores, as ``evaluate`` gives them, of a model that never saw the test
    events and of its baselines. ``model`` has seen all events.
    """

    job = "recommend"
    model: Recommender
    columns: Columns
    rows_read: int
    split: dict[str, Any] | None = None
    methods: dict[str, dict[str, float]] | None = None
    experiment: Experiment | None = None

    def facts(self) -> dict[str, Any]:
        scores = self.methods and {
            measure: {"value": self.methods[MODEL][measure], "trivial": trivial}
            for measure, (_, trivial) in trivial_scores(self.methods).items()
        }
        return {
            "rows_read": self.rows_read,
            "model": type(self.model).__name__,
            **self.model.describe(),
            "columns": asdict(self.columns),
            "split": self.split,
            "list_length": LIST_LENGTH,
            "scores": scores,
            "methods": self.methods,
            "retrieval": self.experiment and self.experiment.table.to_dicts(),
        }

    def report(self) -> Report:
        from steepest.jobs.recommend.report import build_report

        return build_report(self)


@table_job
def train_recommender(
    data: Any,
    *,
    user: str | None = None,
    item: str | None = None,
    rating: str | None = None,
    time: str | None = None,
    wide: str | None = None,
    feedback: str | None = None,
    items: Any = (),
    users: Any = (),
    title: str | None = None,
    model: str | None = None,
    factors: int | None = None,
    regularization: float | None = None,
    seed: int = 0,
    options: ReadOptions | None = None,
    on_progress: Progress | None = None,
) -> RecommendResult:
    """Fit a recommender to ``data``, a path or a frame, as ``steepest recommend fit`` does.

    ``user``, ``item``, ``rating`` and ``time`` name columns that are not recognised. ``wide`` is
    "users" or "items" for a matrix with a row for each. ``items`` and ``users`` are a table, or a
    list of tables, that describe them. Only the ``model`` "two-tower" learns from those, and it is
    the default if there are ``users``.
    """
    tell = on_progress or unreported
    items, users = (one if isinstance(one, list | tuple) else [one] for one in (items, users))
    model = model or MODELS[bool(users)]
    check_choice("--model", model, MODELS)
    check_choice("--feedback", feedback or FEEDBACKS[0], FEEDBACKS)
    check_choice("--wide", wide or "users", ("users", "items"))
    given = {"n_factors": factors, "regularization": regularization}
    settings = {name: value for name, value in given.items() if value is not None}
    has_towers = model == "two-tower"
    if wide and (rating or time or (item if wide == "users" else user)):
        raise SteepestError(f"With --wide {wide}, only --{wide[:-1]} can name a column.")
    if has_towers:
        require_extra("neural", "The two-tower model", "jax", "optax", "equinox")
    if users and not has_towers:
        raise SteepestError("Only --model two-tower uses --users. Leave one of them out.")
    if title and not items:
        raise SteepestError("--title names a column of --items. Give that table too.")
    if has_towers and "regularization" in settings:
        raise SteepestError("Only --model collaborative has --regularization. Leave one out.")
    tell(0.0, "Reading")
    file = read_events(data, Columns(user, item, rating, time), feedback, options, wide)
    item_table = read_described(items, "item", file.columns.item, options)
    user_table = read_described(users, "user", file.columns.user, options)
    log, notes = read_log(file.frame, file.feedback), []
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
            on_progress=lambda done, text: tell(start + done * (end - start), text),
        )
        if item_table is not None:
            learner.catalogue_ = catalogue_of(item_table, learner.items_.ids, title)
        return learner

    scored: dict[str, Any] = {}
    if len(log.events) >= _FEWEST_TO_SCORE:
        parts = split(log, file.feedback, random_state=seed)
        tried = fitted(parts.train, 0.1, 0.45)
        tell(0.45, "Scoring")
        sizes = {part: 0 if rows is None else len(rows) for part, rows in parts._asdict().items()}
        scored["split"] = sizes | {"kind": parts.kind}
        scored["methods"] = evaluate(tried, parts.test, LIST_LENGTH, history=parts.history)
        knows_some = parts.history is not None or (
            tried.users_.ids.positions(parts.test["user"], "user").max(initial=-1) >= 0
        )
        if len(tried.item_ids_) >= _FEWEST_TO_RETRIEVE and knows_some:
            scored["experiment"] = TwoStage(tried).experiment(
                parts.test, n=LIST_LENGTH, users=100, history=parts.history
            )
        del tried
    return RecommendResult(
        model=fitted(log, 0.55, 0.95),
        file=path_of(data),
        seed=seed,
        notes=notes,
        reading=file.notes,
        columns=file.columns,
        rows_read=file.rows_read,
        **scored,
    )
