"""Find a model's items from what a user types: ids, titles, parts of titles, or files of them."""

import os
import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError, did_you_mean
from steepest.jobs.recommend.column_names import find_column, id_column
from steepest.recommend.base import Recommender
from steepest.tables import load_table
from steepest.tables.strings import quote_values

NEW_USER = "(new)"  # The id of a user who is known only by a history.
_MAX_SUGGESTION_CANDIDATES = 50_000


def _title_words(title: str) -> list[str]:
    """Sorted and without "the", so that "Matrix, The" matches "The Matrix"."""
    return sorted(word for word in re.findall(r"\w+", title.casefold()) if word != "the")


def find_item(model: Recommender, name: str) -> int | str:
    """The id of the item with this id or title. A title may lack its year, or be a unique part."""
    ids, titles = model.item_ids_.tolist(), model.item_metadata_.titles or []
    if name.strip() and (row := model.items_.ids.lookup(name, "item")[0]) >= 0:
        return ids[row]
    words, folded = _title_words(name), name.casefold().strip()
    longest = max(words, key=len, default=folded)
    candidates = {
        row: title for row, title in enumerate(titles) if title and longest in title.casefold()
    }
    for is_match in (  # from the strictest to the loosest
        lambda title: title.casefold() == folded,
        lambda title: _title_words(re.sub(r"\([^()]*\)", "", title)) == words,
        lambda title: folded in title.casefold() or (words and {*words} <= {*_title_words(title)}),
    ):
        rows = [row for row, title in candidates.items() if folded and is_match(title)]
        if len(rows) == 1:
            return ids[rows[0]]
        if rows:
            rows.sort(key=lambda row: -model.items_.popularity[row])
            examples = "; ".join(f"{titles[row]} (id {ids[row]})" for row in rows[:5])
            raise SteepestError(
                f"{name!r} fits {len(rows):,} items, such as: {examples}. Give the id of one."
            )
    choices = [*candidates.values(), *filter(None, titles)] or ids
    hint = did_you_mean(name, choices[:_MAX_SUGGESTION_CANDIDATES])
    raise SteepestError(
        f"The model knows no item {quote_values([name])}"
        + (f". {hint}" if hint.startswith("Did") else ". Give the id or title of a rated item.")
        + ("" if titles else " To use titles, fit with `items`.")
    )


def find_items(model: Recommender, names: Sequence[str]) -> list[int | str]:
    """Each name is an item's, or that of a file that lists items, with or without a header."""
    ids: list[int | str] = []
    for name in names:
        ids += _items_in_file(model, name) if os.path.isfile(name) else [find_item(model, name)]
    return ids


def _items_in_file(model: Recommender, path: str) -> list[int | str]:
    table = load_table(path, use=())
    column = find_column("item", table.schema.names) or table.schema.names[0]
    # The first line of a bare list may have been taken for a header.
    listed = [column, *id_column(table, column).drop_nulls()]
    rows = model.items_.ids.lookup(listed, "item")
    ids = model.item_ids_[rows[rows >= 0]].tolist()
    if not ids and (titles := model.item_metadata_.titles):
        id_of_title = dict(zip(titles, model.item_ids_.tolist(), strict=True))
        ids = [id_of_title[title] for title in listed if title in id_of_title]
    if not ids:
        raise SteepestError(f"Column {column!r} of {path} has no item that the model knows.")
    return ids


def check_on_scale(model: Recommender, rating: float, name: str) -> None:
    """Refuse a new rating beyond those of training. ``name`` stands for it in the message."""
    scale = model.scale_
    if scale.feedback == "ratings" and not scale.min <= np.float32(rating) <= scale.max:
        raise SteepestError(
            f"{name} is off the model's scale. Rate from {scale.min:g} to {scale.max:g}."
        )


def parse_history(model: Recommender, user: str, rated: Sequence[str]) -> pl.DataFrame:
    """One user's history from ``ITEM=RATING`` texts. For other feedback, ``ITEM`` means 1."""
    items, values, scale = [], [], model.scale_
    for text in rated:
        match = re.fullmatch(r"(.+)=\s*([-+]?\d+(?:\.\d+)?)\s*", text, re.DOTALL)
        if not match and scale.feedback == "ratings":
            raise SteepestError(f"`rated` takes ITEM=RATING, with a number; got {text!r}.")
        items.append(find_item(model, match[1] if match else text))
        values.append(float(match[2]) if match else 1.0)
        check_on_scale(model, values[-1], f"`rated` {text!r}")
    return pl.DataFrame({"user": [user] * len(items), "item": items, "rating": values})
