"""Lists as a reader wants them: items by their titles, each with a reason."""

import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError, did_you_mean
from steepest.jobs.recommend.names import id_column, recognise
from steepest.recommend import TwoStage
from steepest.recommend.base import Recommender
from steepest.report import ReportTable
from steepest.storage import load
from steepest.tables import load_table
from steepest.tables.typing.words import quoted

_VERBS = {"ratings": "liked", "binary": "liked", "implicit": "chose"}
_MOST_COMPARED = 50_000


def load_recommender(path: Any) -> tuple[Recommender, TwoStage | None]:
    """The model, and the stages of retrieval if it was saved with them."""
    saved = load(path)
    model, stages = (saved.model, saved) if isinstance(saved, TwoStage) else (saved, None)
    if not isinstance(model, Recommender) or "items_" not in vars(model):
        raise SteepestError(
            f"{path} holds a {type(model).__name__}, not a fitted recommender. "
            "Give a model from: steepest recommend fit"
        )
    return model, stages


def _words(title: str) -> list[str]:
    return sorted(word for word in re.findall(r"\w+", title.casefold()) if word != "the")


def find_item(model: Recommender, name: str) -> Any:
    """The id of the item with this id or title. A title may lack its year, or be one part."""
    ids, titles = model.item_ids_.tolist(), model.catalogue_.titles or []
    if name.strip() and (found := model.items_.ids.positions(name, "item")[0]) >= 0:
        return ids[found]
    wanted, folded = _words(name), name.casefold().strip()
    longest = max(wanted, key=len, default=folded)
    near = [(at, one) for at, one in enumerate(titles) if one and longest in one.casefold()]
    for fits in (
        lambda title: title.casefold() == folded,
        lambda title: _words(re.sub(r"\([^()]*\)", "", title)) == wanted,
        lambda title: folded in title.casefold() or {*_words(title)} >= {*wanted} != set(),
    ):
        matches = [(at, title) for at, title in near if folded and fits(title)]
        if len(matches) == 1:
            return ids[matches[0][0]]
        if matches:
            matches.sort(key=lambda match: -model.items_.popularity[match[0]])
            choices = "; ".join(f"{title} (id {ids[at]})" for at, title in matches[:5])
            raise SteepestError(
                f"{name!r} fits {len(matches):,} items, such as: {choices}. Give the id of one."
            )
    choices_ = [title for _, title in near] + [title for title in titles if title] or ids
    hint = did_you_mean(name, choices_[:_MOST_COMPARED])
    raise SteepestError(
        f"The model knows no item {quoted([name])}"
        + (f". {hint}" if hint.startswith("Did") else ". Give the id or title of a rated item.")
        + ("" if titles else " To use titles, fit with --items.")
    )


def rated_history(model: Recommender, user: str, pairs: Sequence[str]) -> pl.DataFrame:
    """A history from ``ITEM=RATING`` texts. Without ratings, an item alone means 1."""
    items, values, scale = [], [], model.scale_
    for pair in pairs:
        parts = re.fullmatch(r"(.+)=\s*([-+]?\d+(?:\.\d+)?)\s*", pair, re.DOTALL)
        if not parts and scale.feedback == "ratings":
            raise SteepestError(f"--rated takes ITEM=RATING, with a number; got {pair!r}.")
        items.append(find_item(model, parts[1] if parts else pair))
        values.append(float(parts[2]) if parts else 1.0)
        if scale.feedback == "ratings" and not scale.low <= np.float32(values[-1]) <= scale.high:
            raise SteepestError(
                f"--rated {pair!r} is off the model's scale. Rate from {scale.low:g} to "
                f"{scale.high:g}."
            )
    return pl.DataFrame({"user": [user] * len(items), "item": items, "rating": values})


def _titles(model: Recommender, items: pl.Series) -> pl.Series:
    """Each item's title, or else its id as text."""
    texts = items.cast(pl.String)
    if not model.catalogue_.titles:
        return texts
    rows = model.items_.ids.positions(items.fill_null(model.item_ids_[:1].tolist()[0]), "item")
    titles = pl.Series(model.catalogue_.titles, dtype=pl.String).gather(rows)
    return titles.zip_with(titles.is_not_null() & items.is_not_null(), texts)


def with_words(model: Recommender, lists: pl.DataFrame, history: Any = None) -> pl.DataFrame:
    """Lists made with ``explain=True``, with ``title``, ``predicted`` and ``reason`` added."""
    feedback, added = model.scale_.feedback, {}
    if model.catalogue_.titles:
        added["title"] = _titles(model, lists["item"])
    if feedback != "implicit":
        added["predicted"] = pl.Series(model.predict(lists["user"], lists["item"], history=history))
    because = f"because you {_VERBS[feedback]} " + _titles(model, lists["because"])
    reason = pl.when("fallback").then(pl.lit("popular; nothing is known of this user"))
    reason = reason.otherwise(because).fill_null("liked by similar users")  # type: ignore[assignment]
    return lists.with_columns(**added, reason=reason).drop("because")


def similar_with_words(model: Recommender, similar: pl.DataFrame) -> pl.DataFrame:
    if not model.catalogue_.titles:
        return similar
    return similar.with_columns(title=_titles(model, similar["similar"]))


def name_of(model: Recommender, item: Any) -> str:
    return str(_titles(model, pl.Series([item]))[0])


def list_table(model: Recommender, lists: pl.DataFrame, title: str) -> ReportTable:
    """One user's rows of ``with_words``, or one item's of ``similar_with_words``."""
    own = "similar" if "similar" in lists.columns else "item"
    headings = {
        "rank": "Rank",
        own: "Item",
        "title": "Title",
        "predicted": "Chance" if model.scale_.feedback == "binary" else "Predicted",
        "distance": "Distance",
        "reason": "Reason",
    }
    shown = [name for name in headings if name in lists.columns]
    cells = lists.with_columns(pl.col(own).cast(pl.String)).select(shown).rows()
    rows = [[f"{cell:.2f}" if isinstance(cell, float) else cell for cell in row] for row in cells]
    return ReportTable([headings[name] for name in shown], rows, title)


def named_items(model: Recommender, names: Sequence[str]) -> list[Any]:
    """Ids for names of items, or of files that list them, with or without a header."""
    found: list[Any] = []
    for name in names:
        if not os.path.isfile(name):
            found.append(find_item(model, name))
            continue
        table = load_table(name, use=())
        column = recognise("item", table.schema.names) or table.schema.names[0]
        # The first line of a bare list may have been taken for a header.
        listed = [column, *id_column(table, column).drop_nulls()]
        by_title = dict(zip(model.catalogue_.titles or (), model.item_ids_.tolist(), strict=False))
        rows = model.items_.ids.positions(listed, "item")
        known = model.item_ids_[rows[rows >= 0]].tolist()
        known = known or [by_title[one] for one in listed if one in by_title]
        if not known:
            raise SteepestError(f"Column {column!r} of {name} has no item that the model knows.")
        found += known
    return found
