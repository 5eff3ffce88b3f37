"""What a shop's order lines hold besides purchases: quantities, returns, prices and titles."""

import polars as pl

from steepest.core.errors import SteepestError
from steepest.jobs.recommend.column_names import find_column, is_amount
from steepest.recommend.dataset import read_dataset
from steepest.recommend.occasions import MIN_REPEATS, has_repeats
from steepest.report import count
from steepest.tables import Note

_PAIR = ("user", "item")
_MIN_EVIDENCE = 20  # rows that repeat a key: fewer may agree on another column by chance
_MIN_TITLE_AGREEMENT = 0.8  # of an item's further rows, with its commonest spelling


def has_returns(frame: pl.DataFrame, column: str, feedback: str | None) -> bool:
    """Whether negative ratings, read from ``column``, are returns: not dislikes or "not rated"."""
    amount = pl.col("rating")
    negative = frame.filter(amount < 0)
    if not negative.height or feedback not in (None, "implicit"):
        return False
    if is_amount(column):
        return True
    totals = frame.filter(amount > 0).group_by(_PAIR).agg(total=amount.sum())
    n_matched = negative.join(totals, on=_PAIR).filter(pl.col("total") >= -amount).height
    if feedback:
        return n_matched > 0
    # A lone -1 may be "seen", and rated later; and a scale with dislikes has many negatives.
    return (
        n_matched >= 0.7 * negative.height
        and negative["rating"].n_unique() > 1
        and negative.height < 0.2 * frame.height
    )


def buys_again(log: pl.DataFrame) -> bool:
    """Whether a frame of ``user``, ``item`` and perhaps ``timestamp`` shows repeat purchases."""
    if "timestamp" not in log.columns or log.height - log.n_unique(_PAIR) < MIN_REPEATS:
        return False
    events = read_dataset(log, "implicit").events
    return events is not None and has_repeats(events)


def is_positive(values: pl.Series) -> bool:
    """Apart from stray zeros, such as cancelled lines. Many zeros make a flag or a discount."""
    numbers = values.drop_nulls().to_numpy()
    return bool(len(numbers) and numbers.min() >= 0 and (numbers > 0).mean() >= 0.95)


def could_be_rating(log: pl.DataFrame, column: pl.Series) -> bool:
    """False for an item's price, a user's age, or an order's id, which belongs to one user."""
    rows = log.select(*_PAIR, value=column).drop_nulls()

    def determines(key: str, other: str) -> bool:
        n_keys = rows[key].n_unique()
        return rows.height - n_keys >= _MIN_EVIDENCE and rows.n_unique([key, other]) == n_keys

    return not (
        determines("item", "value") or determines("user", "value") or determines("value", "user")
    )


def find_quantity(log: pl.DataFrame, columns: pl.DataFrame, numbers: list[pl.Series]) -> str | None:
    """The column of amounts, whatever it is called.

    It is the first of ``columns`` whose whole numbers show returns. Or, if users buy again, it is
    the only positive one of ``numbers``, or the only one in whole numbers.
    """
    for column in columns:
        if column.dtype.is_integer() and has_returns(log.with_columns(rating=column), "", None):
            return column.name
    positive = [column for column in numbers if column.dtype.is_numeric() and is_positive(column)]
    found = [column for column in positive if column.dtype.is_integer()] or positive
    return found[0].name if len(found) == 1 and buys_again(log) else None


def cancel_returns(frame: pl.DataFrame, column: str) -> tuple[pl.DataFrame, list[Note]]:
    """A negative amount takes back that much of the user's purchases of the item, latest first.

    Without times, any purchase may have come before the return.
    """
    amount, stock = pl.col("rating"), pl.col("stock")
    returns = frame.filter(amount < 0)
    frame = frame.with_row_index()
    order = ["timestamp"] if "timestamp" in frame.columns else []
    lines = (
        frame.join(returns, on=_PAIR, how="semi")
        .sort(*order, amount < 0, "index")
        .with_columns(stock=amount.cum_sum().over(_PAIR))
        # What the user holds after each line: the running total, which stops at 0.
        .with_columns(stock=(stock - stock.cum_min().over(_PAIR).clip(None, 0)).round(9))
        .with_columns(before=stock.shift(fill_value=0).over(_PAIR))
    )
    n_unmatched = lines.filter(amount < 0, pl.col("before") == 0).height
    # What is left of a purchase is the lowest stock from then on, less the stock before it.
    kept = lines.with_columns(rating=stock.cum_min(reverse=True).over(_PAIR) - pl.col("before"))
    parts = frame.join(returns, on=_PAIR, how="anti"), kept.filter(amount > 0).select(frame.columns)
    if not any(part.height for part in parts):
        raise SteepestError(f"No purchase is left after the returns in {column!r}.")
    notes = []
    if n_matched := returns.height - n_unmatched:
        message = f"Took {count(n_matched, 'return')} (negative {column!r}) off earlier purchases."
        notes.append(Note("returns", (column,), message))
    if n_unmatched:
        message = f"Left out {count(n_unmatched, 'return')} with no earlier purchase to cancel."
        notes.append(Note("unmatched-returns", (column,), message))
    return pl.concat(parts).sort("index").drop("index"), notes


def find_titles(items: pl.Series, texts: pl.DataFrame, given: bool) -> pl.DataFrame | None:
    """``item``, and its commonest spelling in the one of ``texts`` that names the items.

    That column is nearly determined by the item, tells most items apart (unlike a category), and
    reads better than their ids (unlike a barcode). A column that was ``given`` needs none of this.
    """
    found = {}
    for text in texts:
        spellings = (
            pl.DataFrame({"item": items, "title": text.cast(pl.String).str.strip_chars()})
            .filter(pl.col("title") != "")
            .group_by("item", "title")
            .len()
            .sort("len", "title", descending=[True, False])
        )
        titles = spellings.unique("item", keep="first", maintain_order=True)
        # An item's first row agrees with itself, and so proves nothing.
        n_agreeing, n_rows = (int(part["len"].sum()) - len(titles) for part in (titles, spellings))
        if given or (
            n_agreeing >= _MIN_TITLE_AGREEMENT * n_rows
            and (n_rows or find_column("title", [text.name]))
            and titles["title"].n_unique() > 0.5 * items.n_unique()
            and _letter_share(titles["title"]) > _letter_share(titles["item"])
        ):
            found[text.name] = titles.drop("len")
    if not found:
        return None
    most_readable = max(found, key=lambda name: _letter_share(found[name]["title"]))
    return found[find_column("title", found) or most_readable]


def _letter_share(texts: pl.Series) -> float:
    characters = texts.cast(pl.String).str
    return float(characters.count_matches(r"[\p{L} ]").sum()) / float(characters.len_chars().sum())
