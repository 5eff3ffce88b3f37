"""Columns that label rows: what their names say, and how alike the rows of one label are."""

import re

import numpy as np
import polars as pl
from scipy import special

from steepest.tables.typing.words import name_words

_ID = r"( ?(id|no|nr|num|number|code|key|name|uuid|编号|号))?"
_INDIVIDUAL = re.compile(
    r"(id|uid|pid|ptid|mrn|(.* )?(subj|u?subject|patient|participant|person|individual|respondent"
    r"|customer|cust|client|user|member|employee|student|pupil|child|household|family|donor|animal"
    rf"|speaker|borrower|account|.*(患者|病人|客户|用户|学生|员工|会员|受试者)){_ID}|学号|工号)"
)
_STANDING = re.compile(
    r"((.* )?(store|shop|branch|product|item|sku|category|type|class|status|brand|make|model|region"
    r"|city|town|state|country|county|district|zip|area|station|dept|department|channel|series"
    rf"|ticker|symbol|.*(店|商品|产品|类别|城市|地区|省)){_ID})"
)
MOST_COLUMNS = 100  # Of each kind, that are looked at. Keys come early in a wide table.


def words_of(name: str) -> str:
    return " ".join(name_words(name))


def names_individuals(name: str) -> bool:
    """Such as patient_id: new rows are likely to come from other ones."""
    return bool(_INDIVIDUAL.fullmatch(words_of(name)))


def names_standing_things(name: str) -> bool:
    """Such as store or country: new rows are likely to come from the same ones."""
    return bool(_STANDING.fullmatch(words_of(name)))


def label_columns(frame: pl.DataFrame) -> list[pl.Series]:
    names = [
        name for name, dtype in frame.schema.items() if dtype.is_integer() or dtype == pl.String
    ]
    return [frame[name] for name in names[:MOST_COLUMNS]]


def codes_of(column: pl.Series) -> np.ndarray:
    """A number from 0 for each value, in order. Each missing value has a number of its own."""
    if column.dtype.is_integer() and len(column) and not column.has_nulls():
        values = column.to_numpy()
        if int(values.max()) - int(values.min()) < 4 * len(values):  # Then counting beats sorting.
            values = values.astype(np.int64) - values.min().astype(np.int64)
            return (np.cumsum(np.bincount(values) > 0) - 1)[values]
    ranks = column.rank("dense").cast(pl.Int64).fill_null(0).to_numpy()
    return np.where(ranks > 0, ranks - 1, ranks.max(initial=0) + np.cumsum(ranks == 0) - 1)


def joint(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Codes for the pairs of two sets of codes."""
    return np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]


def signal_of(y: np.ndarray, task: str) -> np.ndarray:
    """The target in a form that outliers and the order of class codes do not affect."""
    if task == "regression":
        return pl.Series(y).rank().to_numpy().astype(np.float64)
    return (y == np.bincount(y).argmax()).astype(np.float64)


def means_by(codes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each row, the mean of ``values`` over the rows that share its code."""
    return (np.bincount(codes, values) / np.maximum(np.bincount(codes), 1))[codes]


def likeness(codes: np.ndarray, values: np.ndarray, chance: float = 1e-3) -> float:
    """The share of the variance between codes; 0 unless an F test rules ``chance`` out."""
    rows, levels, total = len(codes), np.count_nonzero(np.bincount(codes)), values.var()
    if not (total > 1e-12 and 1 < levels < rows):
        return 0.0
    between = min(means_by(codes, values).var() / total, 1.0)
    if special.betaincc((levels - 1) / 2, (rows - levels) / 2, between) > chance:
        return 0.0
    return 1 - (1 - between) * (rows - 1) / (rows - levels)
