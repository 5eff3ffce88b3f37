"""``POST /predict`` and ``POST /recommend`` for a recommender. Items are named by their ids."""

import functools
import sys
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import polars as pl

from steepest.jobs.recommend.item_lookup import NEW_USER, check_on_scale
from steepest.jobs.recommend.presentation import annotate_recommendations
from steepest.recommend import TwoStage
from steepest.recommend.base import Recommender
from steepest.recommend.ids import IdMap
from steepest.serving.protocol import (
    MAX_LIST_LENGTH,
    MAX_ROWS,
    QUICK_ROWS,
    Json,
    PendingAnswer,
    RequestError,
    check_limit,
    check_names,
    check_rows,
    check_scalar,
    rows_and_options,
)
from steepest.tables import Note
from steepest.tables.strings import ALWAYS_MISSING, clean_cell, quote_values

DEFAULT_LIST_LENGTH = 10
_QUICK_CATALOGUE = 50_000  # Scoring more items than this takes milliseconds for each user.


class RatingEndpoint:
    """The predicted rating, probability or score of each pair of a user and an item."""

    path = "/predict"

    def __init__(self, model: Recommender) -> None:
        self.model = model
        self.example = {"user": model.user_ids_.item(0), "item": model.item_ids_.item(0)}

    def accept(self, document: Any, query: Mapping[str, str]) -> PendingAnswer:
        rows, options = rows_and_options(document, query)
        check_names(options, ())
        return PendingAnswer(functools.partial(self._answer, rows), len(rows) <= QUICK_ROWS)

    def _answer(self, rows: list[Json]) -> Json:
        model, users, items = self.model, _column(rows, "user", _id), _column(rows, "item", _id)
        warnings = (
            _unknown(model.users_.ids, users, "user", "user"),
            _unknown(model.items_.ids, items, "item", "item"),
        )
        predictions = [{"predicted": one} for one in model.predict(users, items).tolist()]
        return {"predictions": predictions, "warnings": list(filter(None, warnings))}


class ListEndpoint:
    """Each user's top items, with titles and reasons. ``ranker`` is ``model``, or wraps it."""

    path = "/recommend"

    def __init__(self, model: Recommender, ranker: Recommender | TwoStage) -> None:
        self.model, self._ranker = model, ranker
        self.example = {"users": model.user_ids_[:1].tolist(), "n": DEFAULT_LIST_LENGTH}

    def accept(self, document: Any, query: Mapping[str, str]) -> PendingAnswer:
        check_names(query, ())
        if not isinstance(document, dict):
            raise RequestError('Send an object such as {"users": [42], "n": 10}.')
        check_names(document, ("users", "n", "only", "exclude", "history", "new_only"))
        if not isinstance(new_only := document.get("new_only"), bool | None):
            raise RequestError("`new_only` is true or false.", option="new_only")
        n = DEFAULT_LIST_LENGTH if document.get("n") is None else document["n"]
        if type(n) is not int or not 1 <= n <= MAX_LIST_LENGTH:
            raise RequestError(f"`n` is a whole number from 1 to {MAX_LIST_LENGTH}.", option="n")
        users, only, exclude = (_ids(document, name) for name in ("users", "only", "exclude"))
        history = check_rows(_list(document, "history") or [])
        if users is None and not history:
            raise RequestError("Name the `users`, or give a new one's `history`.", option="users")
        if users is None:
            history = [{"user": NEW_USER} | row for row in history]
            given = (row["user"] for row in history)
            users = dict(zip(_column(history, "user", _id), given, strict=True))
        check_limit(n * len(users), MAX_ROWS, "recommendations (users times `n`)")
        filters = {"only": only, "exclude": exclude}
        filters = {name: ids for name, ids in filters.items() if ids is not None}
        is_small = len(users) == 1 and n <= 2 * DEFAULT_LIST_LENGTH
        compute = functools.partial(self._answer, users, n, filters, history, bool(new_only))
        return PendingAnswer(compute, is_small and len(self.model.item_ids_) <= _QUICK_CATALOGUE)

    def _answer(self, users: Json, n: int, filters: Json, rows: list[Json], new_only: bool) -> Json:
        model, history = self.model, self._history(rows, users) if rows else None
        ids, codes = IdMap.factorize(list(users), "user")
        given = dict(zip(codes.tolist(), users.values(), strict=True))  # 1 and "1.0" are one user.
        distinct = ids.values[list(given)]
        lists = self._ranker.recommend(
            distinct, n, history=history, explain=True, new_only=new_only, **filters
        )
        recommendations = annotate_recommendations(model, lists, history).to_dicts()
        # Each user as the request wrote it: one id that is text would make text of them all.
        for row, code in zip(recommendations, ids.lookup(lists["user"], "user"), strict=True):
            row["user"] = given[code]
        named = filters if history is None else filters | {"history": history["item"]}
        warnings = [_unknown(model.items_.ids, list(named[name]), "item", name) for name in named]
        return {"recommendations": recommendations, "warnings": list(filter(None, warnings))}

    def _history(self, rows: list[Json], users: Json) -> pl.DataFrame:
        """A row need not name the only user, nor give a rating where a click is enough."""
        defaults: Json = {} if self.model.scale_.feedback == "ratings" else {"rating": 1}
        if len(users) == 1:
            defaults["user"] = next(iter(users))
        rows = [defaults | row for row in rows]
        readers = {"user": _id, "item": _id, "rating": self._rating}
        return pl.DataFrame({name: _column(rows, name, read) for name, read in readers.items()})

    def _rating(self, value: object) -> float:
        if not (isinstance(value, int | float) and abs(value) <= sys.float_info.max):
            raise ValueError("give a finite number.")
        check_on_scale(self.model, value, f"{value:g}")
        return float(value)


def _id(value: object) -> str:
    """As text, which the model matches with its own ids, be they numbers or not."""
    check_scalar(value)
    text = "" if isinstance(value, bool | None) else clean_cell(str(value))
    if not text or text in ALWAYS_MISSING:
        raise ValueError("an id is a number or a string, and cannot be missing.")
    return text


def _column(rows: list[Json], name: str, read: Callable[[Any], Any]) -> list[Any]:
    values = []
    for index, row in enumerate(rows):
        try:
            values.append(read(row.get(name)))
        except ValueError as problem:
            raise RequestError.in_row(index, name, problem) from None
    return values


def _list(document: Json, name: str) -> list[Any] | None:
    if not isinstance(values := document.get(name), list | None):
        raise RequestError(f"`{name}` is a list.", option=name)
    check_limit(len(values or ()), MAX_ROWS, f"entries in `{name}`")
    return values


def _ids(document: Json, name: str) -> Json | None:
    """The distinct ids of a list, each with the value that the request has for it."""
    if (values := _list(document, name)) is None:
        return None
    try:
        return {_id(value): value for value in values}
    except ValueError as problem:
        raise RequestError(f"In `{name}`: {problem}", option=name) from None


def _unknown(known: IdMap, ids: list[str], entity: str, field: str) -> Json | None:
    """A warning, not an error: a catalogue changes more often than its model."""
    unknown = dict.fromkeys(ids[index] for index in np.flatnonzero(known.lookup(ids, entity) < 0))
    message = f"{field!r}: the model knows no {entity} with the id {quote_values(unknown)}."
    return asdict(Note(f"unknown-{entity}", (field,), message)) if unknown else None
