"""Fit a recommender to a file: score it on held-out interactions, then refit it to all of them."""

from collections.abc import Sequence
from typing import Any

from steepest.core.errors import SteepestError, require_extra
from steepest.core.files import PathLike
from steepest.core.progress import OnProgress, no_progress, progress_stage
from steepest.core.validation import check_choice
from steepest.jobs.outputs import input_path
from steepest.jobs.recommend.reading import InteractionTable, read_interactions
from steepest.jobs.recommend.result import RecommendResult
from steepest.jobs.recommend.side_tables import item_metadata, read_side_tables
from steepest.jobs.recommend.summary import LIST_LENGTH, InteractionColumns, InteractionSplitSizes
from steepest.jobs.running import table_job
from steepest.recommend import CollaborativeFilter, TwoStage, TwoTower, evaluate, split
from steepest.recommend.base import Recommender
from steepest.recommend.dataset import InteractionsLike, read_dataset
from steepest.recommend.evaluation import InteractionSplit
from steepest.recommend.experiment import RetrievalExperiment
from steepest.recommend.interactions import FEEDBACK_TYPES
from steepest.report import count
from steepest.storage import load
from steepest.tables import Note, ReadOptions
from steepest.tables.formats.sources import TableLike

_MIN_INTERACTIONS_TO_SCORE = 50
_MIN_ITEMS_FOR_RETRIEVAL = 1000  # With fewer, exact search is faster than retrieval.


@table_job
def train_recommender(
    data: TableLike,
    *,
    user: str | None = None,
    item: str | None = None,
    rating: str | None = None,
    time: str | None = None,
    wide: str | None = None,
    feedback: str | None = None,
    items: TableLike | Sequence[TableLike] = (),
    users: TableLike | Sequence[TableLike] = (),
    title: str | None = None,
    model: str | None = None,
    factors: int | None = None,
    regularization: float | None = None,
    seed: int = 0,
    options: ReadOptions | None = None,
    on_progress: OnProgress | None = None,
) -> RecommendResult:
    """Fit a recommender to ``data``, a path or a frame, as ``steepest recommend fit`` does.

    Parameters
    ----------
    data : path or frame
        A row for each rating, click or purchase; or a matrix of ratings.
    user : str, default=None
        The column of user ids. By default this and the next three are recognised by name.
    item : str, default=None
        The column of item ids.
    rating : str, default=None
        The column of ratings or amounts.
    time : str, default=None
        The column of times, or "none" to ignore them.
    wide : {"users", "items"}, default=None
        ``data`` is a matrix with a row for each of these. By default that is recognised.
    feedback : {"ratings", "binary", "implicit"}, default=None
        By default, as the values suggest.
    items : table or list of tables, default=()
        The items' titles, categories and other features.
    users : table or list of tables, default=()
        The users' features.
    title : str, default=None
        The column of titles in ``items``, or else in ``data``. By default it is recognised.
    model : {"collaborative", "two-tower"}, default=None
        Only "two-tower" learns from ``items`` and ``users``. It is the default if there are
        ``users``.
    factors : int, default=None
        The length of the vectors; by default, the model's own.
    regularization : float, default=None
        λ of the collaborative model. By default it is learned from the data.
    """
    on_progress = on_progress or no_progress
    items, users = _as_list(items), _as_list(users)
    model = model or ("two-tower" if users else "collaborative")
    check_choice("`model`", model, ("collaborative", "two-tower"))
    check_choice("`feedback`", feedback or "ratings", FEEDBACK_TYPES)
    check_choice("`wide`", wide or "users", ("users", "items"))
    is_two_tower = model == "two-tower"
    if wide and (rating or time or (item if wide == "users" else user)):
        raise SteepestError(f'With `wide="{wide}"`, only `{wide[:-1]}` can name a column.')
    if is_two_tower:
        require_extra("neural", "The two-tower model", "jax", "optax", "equinox")
    if users and not is_two_tower:
        raise SteepestError('Only `model="two-tower"` uses `users`. Leave one of them out.')
    if is_two_tower and regularization is not None:
        raise SteepestError('Only `model="collaborative"` has `regularization`. Leave one out.')
    given = {"n_factors": factors, "regularization": regularization}
    parameters: dict[str, Any] = {name: value for name, value in given.items() if value is not None}

    on_progress(0.0, "Reading")
    columns = InteractionColumns(user=user, item=item, rating=rating, time=time)
    table = read_interactions(data, columns, feedback, options, wide, None if items else title)
    dataset = read_dataset(table.frame, table.feedback)
    item_table = read_side_tables(items, "item", table.columns.item, dataset.items, options)
    user_table = read_side_tables(users, "user", table.columns.user, dataset.users, options)
    if item_table is not None:
        item_metadata(item_table, dataset.items, title)  # Refuses a bad table before any fit.

    def fit(train: InteractionsLike, start: float, end: float) -> CollaborativeFilter | TwoTower:
        """Its progress is reported as going from ``start`` to ``end``."""
        estimator = TwoTower if is_two_tower else CollaborativeFilter
        recommender = estimator(table.feedback, random_state=seed, **parameters).fit(
            train,
            item_features=item_table if is_two_tower else None,
            user_features=user_table,
            on_progress=progress_stage(on_progress, start, end),
        )
        if item_table is not None:
            recommender.item_metadata_ = item_metadata(item_table, recommender.items_.ids, title)
        return recommender

    sizes = scores = experiment = None
    if len(dataset.interactions) >= _MIN_INTERACTIONS_TO_SCORE:
        parts = split(dataset, table.feedback, random_state=seed)
        holdout_model = fit(parts.train, 0.1, 0.45)
        on_progress(0.45, "Scoring")
        sizes = InteractionSplitSizes(
            train=parts.train.height,
            test=parts.test.height,
            history=0 if parts.history is None else parts.history.height,
            kind=parts.kind,
        )
        scores = evaluate(holdout_model, parts.test, LIST_LENGTH, history=parts.history)
        experiment = _retrieval_experiment(holdout_model, parts)
        del holdout_model  # Frees its memory for the final fit.
    final = fit(dataset, 0.55, 0.95)
    if table.titles is not None and not final.item_metadata_.titles:
        titles = item_metadata(table.titles, final.items_.ids, "title").titles
        final.item_metadata_ = final.item_metadata_._replace(titles=titles)
    return RecommendResult(
        model=final,
        file=input_path(data),
        seed=seed,
        notes=[] if final._repeats else _duplicate_notes(table, len(dataset.interactions)),
        reading=table.notes,
        columns=table.columns,
        rows_read=table.rows_read,
        split=sizes,
        methods=scores,
        experiment=experiment,
    )


def _as_list(tables: Any) -> list[TableLike]:
    return list(tables) if isinstance(tables, list | tuple) else [tables]


def _duplicate_notes(table: InteractionTable, n_pairs: int) -> list[Note]:
    if table.frame.height == n_pairs:
        return []
    rule = {
        "ratings": "the latest rating" if table.columns.time else "the mean rating",
        "binary": "engaged if any was",
        "implicit": "added up",
    }[table.feedback]
    message = f"Merged {count(table.frame.height - n_pairs, 'repeat')} of a user and item: {rule}."
    return [Note("repeated-pairs", (), message)]


def _retrieval_experiment(
    model: Recommender, parts: InteractionSplit
) -> RetrievalExperiment | None:
    if model._repeats:  # Retrieval finds only new items, so repeats are left out of its test.
        parts = parts._replace(test=parts.test.join(parts.train, on=["user", "item"], how="anti"))
    knows_a_test_user = (
        parts.history is not None
        or (model.users_.ids.lookup(parts.test["user"], "user") >= 0).any()
    )
    if len(model.item_ids_) < _MIN_ITEMS_FOR_RETRIEVAL or not knows_a_test_user:
        return None
    return TwoStage(model).experiment(parts.test, n=LIST_LENGTH, users=100, history=parts.history)


def load_recommender(path: PathLike) -> tuple[Recommender, TwoStage | None]:
    """The saved model, and the ``TwoStage`` around it if it was saved in one."""
    saved = load(path)
    model, two_stage = (saved.model, saved) if isinstance(saved, TwoStage) else (saved, None)
    if not (isinstance(model, Recommender) and model._is_fitted):
        raise SteepestError(
            f"{path} holds a {type(model).__name__}, not a fitted recommender. "
            "Give a model from: steepest recommend fit"
        )
    return model, two_stage
