"""Recommendations for a reader: with titles, predicted ratings and reasons, and as tables."""

import polars as pl

from steepest.recommend.base import Recommender
from steepest.report import ReportTable


def _titles(model: Recommender, items: pl.Series) -> pl.Series:
    """Each item's title, or else its id as text."""
    texts = items.cast(pl.String)
    if not model.item_metadata_.titles:
        return texts
    any_id = model.item_ids_[:1].tolist()[0]
    rows = model.items_.ids.lookup(items.fill_null(any_id), "item")
    titles = pl.Series(model.item_metadata_.titles, dtype=pl.String).gather(rows)
    return titles.zip_with(titles.is_not_null() & items.is_not_null(), texts)


def annotate_recommendations(
    model: Recommender, lists: pl.DataFrame, history: pl.DataFrame | None = None
) -> pl.DataFrame:
    """Add ``title``, ``predicted`` and ``reason`` to lists made with ``explain=True``."""
    feedback, added = model.scale_.feedback, {}
    if model.item_metadata_.titles:
        added["title"] = _titles(model, lists["item"])
    if feedback != "implicit":
        added["predicted"] = pl.Series(model.predict(lists["user"], lists["item"], history=history))
    verb = "chose" if feedback == "implicit" else "liked"
    reason = (
        pl.when("fallback")
        .then(pl.lit("popular; nothing is known of this user"))
        .otherwise(f"because you {verb} " + _titles(model, lists["because"]))
        .fill_null("liked by similar users")
    )
    if "repeat" in lists.columns:
        n, last = pl.col("occasions"), pl.col("last")
        is_dated = lists["last"].dtype == pl.Datetime
        when = (
            "on " + last.dt.to_string("%Y-%m-%d")
            if is_dated
            else "at " + last.cast(pl.String).str.strip_suffix(".0")
        )
        reason = (
            pl.when(n > 1)
            .then(pl.format("you chose this {} times, last {}", n, when))
            .when(n == 1)
            .then(pl.format("you chose this once, {}", when))
            .otherwise(reason)
        )
    annotated = lists.with_columns(**added, reason=reason)
    return annotated.drop("because", "occasions", "last", strict=False)


def annotate_similar(model: Recommender, similar: pl.DataFrame) -> pl.DataFrame:
    """Add ``title`` to the result of ``similar_items``."""
    if not model.item_metadata_.titles:
        return similar
    return similar.with_columns(title=_titles(model, similar["similar"]))


def similar_table(model: Recommender, similar: pl.DataFrame) -> ReportTable:
    """One item's rows from ``annotate_similar``."""
    return list_table(model, similar, f"Like {_titles(model, similar['item'][:1])[0]}")


def list_table(model: Recommender, ranked: pl.DataFrame, title: str) -> ReportTable:
    """One user's rows from ``annotate_recommendations``, or one item's similar items."""
    item_column = "similar" if "similar" in ranked.columns else "item"
    headings = {
        "rank": "Rank",
        item_column: "Item",
        "title": "Title",
        "predicted": "Chance" if model.scale_.feedback == "binary" else "Predicted",
        "distance": "Distance",
        "reason": "Reason",
    }
    columns = [name for name in headings if name in ranked.columns]
    cells = ranked.with_columns(pl.col(item_column).cast(pl.String)).select(columns).rows()
    rows = [[f"{cell:.2f}" if isinstance(cell, float) else cell for cell in row] for row in cells]
    return ReportTable([headings[name] for name in columns], rows, title)
