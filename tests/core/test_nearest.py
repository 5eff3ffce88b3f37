import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from steepest.core.errors import SteepestError
from steepest.core.linalg.nearest import ItemIndex

pytestmark = pytest.mark.kernels


@given(st.integers(1, 700), st.integers(1, 20), st.integers(1, 9), st.integers(1, 40))
def test_matches_a_full_sort_with_ties_and_filters(n_items, n_queries, features, k):
    rng = np.random.default_rng([n_items, n_queries])
    # Small whole numbers have exact products, and many ties.
    items = rng.integers(-3, 4, (n_items, features)).astype(float)
    queries = rng.integers(-3, 4, (n_queries, features)).astype(float)
    bias = rng.integers(-2, 3, n_items).astype(float)
    allowed = rng.random(n_items) < rng.random()
    hidden = [rng.permutation(n_items)[: rng.integers(n_items + 1)] for _ in queries]
    excluded = np.cumsum([0, *map(len, hidden)]), np.concatenate(hidden)

    best = ItemIndex(items, bias).best(queries, k, allowed=allowed, excluded=excluded)

    for q, scores in enumerate(queries @ items.T + bias):
        order = np.argsort(-scores, kind="stable")
        expected = order[allowed[order] & ~np.isin(order, hidden[q])][:k]
        assert best.counts[q] == len(expected)
        assert best.items[q, : len(expected)].tolist() == expected.tolist()
        assert best.scores[q, : len(expected)].tolist() == scores[expected].tolist()
        assert (best.items[q, len(expected) :] == -1).all()


def test_distances_far_from_the_origin_on_any_number_of_threads():
    items = np.random.default_rng(0).normal(10_000, 1, (600, 5))
    index = ItemIndex(items, metric="distance")
    best = index.best(items, 4, n_jobs=1)
    distances = cdist(items, items, "sqeuclidean")
    np.testing.assert_array_equal(best.items, np.argsort(distances)[:, :4])
    np.testing.assert_allclose(best.scores, np.sort(distances)[:, :4], atol=1e-4)
    np.testing.assert_array_equal(index.best(items, 4, n_jobs=3).scores, best.scores)


def test_nothing_to_search_or_to_score():
    assert ItemIndex(np.zeros((0, 2))).best(np.ones((3, 2)), 5).counts.tolist() == [0, 0, 0]
    assert ItemIndex(np.ones((3, 2))).best(np.ones((0, 2)), 5).items.shape == (0, 3)
    assert ItemIndex(np.ones((3, 2))).best(np.full((1, 2), np.nan), 5).counts.tolist() == [0]


@pytest.mark.parametrize(
    "filters", [{"allowed": [True]}, {"excluded": ([0, 5], [1])}, {"excluded": ([0], [])}]
)
def test_misshapen_filters_are_refused(filters):
    with pytest.raises(SteepestError):
        ItemIndex(np.ones((3, 2))).best(np.ones((1, 2)), 2, **filters)
