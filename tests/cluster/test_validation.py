"""Stability under resampling, and dips in density, on rows whose structure is known."""

import numpy as np
import pytest

from steepest.cluster import KMeans
from steepest.cluster.validation import _best_jaccard, _join, validate_clusters


def validate(X, k):
    kmeans = KMeans(k, n_init=5, random_state=0).fit(X)
    return kmeans.labels_, validate_clusters(X, kmeans, seed=0)


def test_the_jaccard_index_is_that_of_sets():
    labels, others = np.random.default_rng(0).integers(4, size=(2, 50))
    ours, theirs = ([{*np.flatnonzero(one == c)} for c in range(4)] for one in (labels, others))
    expected = [max(len(a & b) / len(a | b) for b in theirs) for a in ours]
    np.testing.assert_allclose(_best_jaccard(labels, others, 4), expected)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.normal(size=(1000, 3)),
        lambda rng: rng.random((1000, 2)),
        lambda rng: rng.exponential(size=(1000, 2)),
        lambda rng: rng.poisson(2, (1000, 2)).astype(float),
        lambda rng: rng.normal(size=(150, 100)),
    ],
    ids=["Gaussian", "uniform", "skewed", "counts", "wide"],
)
def test_one_cloud_has_no_dip(draw):
    assert not validate(draw(np.random.default_rng(0)), 3)[1].groups.any()


def test_a_long_cloud_is_cut_in_the_same_place_each_time_and_still_has_no_dip():
    _, found = validate(np.random.default_rng(0).normal(size=(1000, 2)) * [5, 1], 2)
    assert found.jaccard.min() > 0.9 and not found.groups.any()


def test_a_far_blob_is_stable_and_apart_and_the_halves_of_a_round_one_are_neither():
    X = np.random.default_rng(0).normal(size=(600, 6))
    X[:100, 0] += 20
    labels, (jaccard, groups) = validate(X, 3)
    is_far = np.arange(3) == labels[0]
    assert jaccard[is_far] == 1 and jaccard[~is_far].max() < 0.75
    assert ((groups == groups[labels[0]]) == is_far).all()


def test_cells_that_narrow_where_they_meet_show_no_dip():
    assert not validate(np.random.default_rng(0).random((4000, 6)), 10)[1].groups.any()


def test_a_cluster_with_no_dip_to_any_other_does_not_bridge_a_sure_one():
    centres, dips = np.array([[0.0], [10], [7]]), np.zeros((3, 3))
    dips[0, 1] = 3
    assert _join(dips, centres).tolist() == [0, 0, 0]
    dips[0, 1] = 12
    assert _join(dips, centres).tolist() == [0, 1, 1]
