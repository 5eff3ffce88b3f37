"""What every fitted recommender comes down to: vectors for its users and for its items.

There are two pairs. ``rating`` predicts the value of an event that took place. ``interest`` says
which events will take place, which a model of ratings alone cannot. Lists follow a blend of both.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from steepest.core.errors import SteepestError
from steepest.core.jit.kernels import kernel
from steepest.core.linalg.nearest import ItemIndex
from steepest.core.validation import read_only
from steepest.recommend.events import Events
from steepest.recommend.ids import Ids
from steepest.tables.schema import Frozen


class Side(NamedTuple):
    """A pair's score is the dot product of its vectors, plus both biases. All are float32."""

    vectors: np.ndarray  # (rows, factors)
    bias: np.ndarray  # (rows,)

    def take(self, rows: np.ndarray) -> "Side":
        return Side(self.vectors[rows], self.bias[rows])

    def check(self, rows: int, like: "Side | None" = None) -> None:
        if (
            self.vectors.shape != (rows, (like or self).vectors.shape[1])
            or self.bias.shape != (rows,)
            or {self.vectors.dtype, self.bias.dtype} != {np.dtype(np.float32)}
        ):
            raise SteepestError("its vectors do not fit its ids")


def pair_scores(users: Side, items: Side, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    products = pair_products(users.vectors, items.vectors, rows, others)
    return products + users.bias[rows] + items.bias[others]


def pair_products(
    left: np.ndarray, right: np.ndarray, rows: np.ndarray, others: np.ndarray
) -> np.ndarray:
    """``left[rows[e]] · right[others[e]]`` for each e, without gathering the vectors."""
    matrices = (read_only(np.ascontiguousarray(one, np.float32)) for one in (left, right))
    picks = (read_only(np.ascontiguousarray(one, np.int32)) for one in (rows, others))
    products = np.empty(len(rows), np.float32)
    _pair_products(*matrices, *picks, products)
    return products


@kernel(reorder=True, allocates=False)
def _pair_products(
    left: np.ndarray, right: np.ndarray, rows: np.ndarray, others: np.ndarray, out: np.ndarray
) -> None:
    for e in range(len(out)):
        w, x, total = left[rows[e]], right[others[e]], np.float32(0)
        for f in range(len(w)):
            total += w[f] * x[f]
        out[e] = total


def blended(interest: Side, rating: Side | None, weight: float = 1.0) -> Side:
    """One side of the score ``interest + weight * rating``. Weigh the items only."""
    if rating is None:
        return interest
    vectors = np.concatenate([interest.vectors, np.float32(weight) * rating.vectors], axis=1)
    return Side(vectors, interest.bias + np.float32(weight) * rating.bias)


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return vectors / np.where(lengths > 0, lengths, 1)[:, None]


@dataclass(frozen=True)
class Users(Frozen):
    ids: Ids
    history: Events
    interest: Side
    rating: Side | None

    @cached_property
    def sums(self) -> np.ndarray:
        return self.history.row_sums()

    @cached_property
    def unrated(self) -> np.ndarray:
        """A mask of the items that nobody has met."""
        return self.history.with_values(None).column_sums() == 0


@dataclass(frozen=True)
class Items(Frozen):
    """``popularity`` is each item's total liking for each user; ``rating_weight`` is the blend's.

    ``features`` are the vectors by which items are similar, if they were given and not learned.
    """

    ids: Ids
    popularity: np.ndarray
    interest: Side
    rating: Side | None
    rating_weight: float = 0.0
    features: np.ndarray | None = None

    @cached_property
    def for_lists(self) -> Side:
        return blended(self.interest, self.rating, self.rating_weight)

    @cached_property
    def list_index(self) -> ItemIndex:
        return ItemIndex(*self.for_lists)

    @cached_property
    def rating_index(self) -> ItemIndex:
        return ItemIndex(*(self.rating or self.interest))

    @cached_property
    def popular_index(self) -> ItemIndex:
        return ItemIndex(np.zeros((len(self.ids), 1), np.float32), self.popularity)

    @cached_property
    def for_similarity(self) -> np.ndarray:
        """Of length 1: a learned vector's length tells how much is known, not what it is like."""
        return unit_rows(self.for_lists.vectors) if self.features is None else self.features

    @cached_property
    def placed(self) -> np.ndarray:
        return np.asarray(self.for_similarity.any(axis=1))

    @cached_property
    def similar_index(self) -> ItemIndex:
        return ItemIndex(self.for_similarity, metric="distance")


class Catalogue(NamedTuple):
    """What is shown of the items, in the model's order of them."""

    titles: list[str | None] | None = None
    categories: Events | None = None  # A row for each item, a column for each category.

    def of_rows(self, rows: np.ndarray) -> "Catalogue":
        """For other items; row -1 is one of which nothing is known."""
        titles = self.titles and [self.titles[row] if row >= 0 else None for row in rows.tolist()]
        return Catalogue(titles, self.categories.of_rows(rows) if self.categories else None)
