"""The fitted state of every recommender: embeddings of its users and items.

There are two models. The ``rating`` embeddings predict the value of an interaction. The
``implicit`` embeddings predict which interactions happen, which ratings alone do not tell. Items
are ranked by a weighted sum of both scores.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from steepest.core.errors import SteepestError
from steepest.core.jit.kernels import kernel
from steepest.core.linalg.nearest import ItemIndex
from steepest.core.validation import read_only
from steepest.recommend.ids import IdMap
from steepest.recommend.interactions import Interactions
from steepest.tables.schema import Immutable


class Embeddings(NamedTuple):
    """The score of a user and an item is the dot product of their vectors, plus both biases."""

    vectors: np.ndarray  # (rows, factors) float32
    bias: np.ndarray  # (rows,) float32

    @property
    def n_factors(self) -> int:
        return self.vectors.shape[1]

    def take(self, rows: np.ndarray) -> "Embeddings":
        return Embeddings(self.vectors[rows], self.bias[rows])

    def _check_loaded(self) -> None:
        if not (
            is_float32_matrix(self.vectors, len(self.bias))
            and self.n_factors > 0
            and (self.bias.ndim, self.bias.dtype) == (1, np.float32)
        ):
            raise SteepestError("its embeddings do not fit their biases")


EmbeddingPair = tuple[Embeddings, Embeddings]  # users, items
USERS, ITEMS = 0, 1  # Indices into any such pair.


def is_float32_matrix(array: np.ndarray, n_rows: int) -> bool:
    return array.ndim == 2 and len(array) == n_rows and array.dtype == np.float32


def pair_scores(
    users: Embeddings, items: Embeddings, user_rows: np.ndarray, item_rows: np.ndarray
) -> np.ndarray:
    products = pair_products(users.vectors, items.vectors, user_rows, item_rows)
    return products + users.bias[user_rows] + items.bias[item_rows]


def pair_products(
    left: np.ndarray, right: np.ndarray, left_rows: np.ndarray, right_rows: np.ndarray
) -> np.ndarray:
    """``left[left_rows[e]] · right[right_rows[e]]`` for each e, without gathering the vectors."""
    matrices = (read_only(np.ascontiguousarray(matrix, np.float32)) for matrix in (left, right))
    indices = (read_only(np.ascontiguousarray(rows, np.int32)) for rows in (left_rows, right_rows))
    products = np.empty(len(left_rows), np.float32)
    _pair_products(*matrices, *indices, products)
    return products


@kernel(reorder=True, allocates=False)
def _pair_products(
    left: np.ndarray,
    right: np.ndarray,
    left_rows: np.ndarray,
    right_rows: np.ndarray,
    out: np.ndarray,
) -> None:
    for e in range(len(out)):
        w, x, total = left[left_rows[e]], right[right_rows[e]], np.float32(0)
        for f in range(len(w)):
            total += w[f] * x[f]
        out[e] = total


def blend(implicit: Embeddings, rating: Embeddings | None, weight: float = 1.0) -> Embeddings:
    """Concatenated embeddings that score ``implicit + weight * rating``.

    Give ``weight`` for the items only, or it is applied twice.
    """
    if rating is None:
        return implicit
    vectors = np.concatenate([implicit.vectors, np.float32(weight) * rating.vectors], axis=1)
    return Embeddings(vectors, implicit.bias + np.float32(weight) * rating.bias)


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return vectors / np.where(norms > 0, norms, 1)[:, None]


@dataclass(frozen=True)
class FittedUsers(Immutable):
    ids: IdMap
    history: Interactions
    implicit: Embeddings
    rating: Embeddings | None

    def query_vectors(self, rows: np.ndarray) -> np.ndarray:
        """These users' vectors, to multiply by those of ``FittedItems.ranking``."""
        return blend(self.implicit.take(rows), self.rating and self.rating.take(rows)).vectors

    @cached_property
    def rating_sums(self) -> np.ndarray:
        return self.history.row_sums()

    @cached_property
    def cold_items(self) -> np.ndarray:
        """A mask of the items without interactions."""
        return self.history.column_counts() == 0


@dataclass(frozen=True)
class FittedItems(Immutable):
    ids: IdMap
    popularity: np.ndarray  # each item's sum of preferences, over the number of users
    implicit: Embeddings
    rating: Embeddings | None
    rating_weight: float = 0.0  # of the rating score in the ranking
    features: np.ndarray | None = None  # if given, they define similarity

    @cached_property
    def ranking(self) -> Embeddings:
        return blend(self.implicit, self.rating, self.rating_weight)

    @cached_property
    def ranking_index(self) -> ItemIndex:
        return ItemIndex(*self.ranking)

    @cached_property
    def rating_index(self) -> ItemIndex:
        return ItemIndex(*(self.rating or self.implicit))

    @cached_property
    def popularity_index(self) -> ItemIndex:
        return ItemIndex(np.zeros((len(self.ids), 1), np.float32), self.popularity)

    @cached_property
    def similarity_vectors(self) -> np.ndarray:
        """Learned vectors are normalised, because their norm mostly reflects popularity."""
        return normalize_rows(self.ranking.vectors) if self.features is None else self.features

    @cached_property
    def has_nonzero_vector(self) -> np.ndarray:
        return np.asarray(self.similarity_vectors.any(axis=1))

    @cached_property
    def similarity_index(self) -> ItemIndex:
        return ItemIndex(self.similarity_vectors, metric="distance")


def mean_preferences(preferences: Interactions, n_users: int) -> np.ndarray:
    """For ``FittedItems.popularity``."""
    return (preferences.column_sums() / n_users).astype(np.float32)


class ItemMetadata(NamedTuple):
    """Titles and categories, in the model's order of items."""

    titles: list[str | None] | None = None
    categories: Interactions | None = None  # (items, categories)

    def take(self, rows: np.ndarray) -> "ItemMetadata":
        """Row -1 gives an item with no title and no category."""
        titles = self.titles and [self.titles[row] if row >= 0 else None for row in rows.tolist()]
        return ItemMetadata(titles, self.categories.take_rows(rows) if self.categories else None)
