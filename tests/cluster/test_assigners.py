"""Every assigner keeps the same contract, whichever shapes it is normally chosen for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

from steepest.cluster.assigner import COUNT, DECREASE, JOINED, WEIGHT
from steepest.cluster.blocks import BlockLayout, choose_scaling
from steepest.cluster.bounded import BoundedAssigner
from steepest.cluster.exhaustive import ExhaustiveAssigner
from steepest.cluster.sparse import SparseAssigner, SparseDistances
from steepest.core.partitions import Partitions

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("kind", [ExhaustiveAssigner, BoundedAssigner, SparseAssigner])
@pytest.mark.parametrize(("k", "features"), [(3, 2), (5, 40), (70, 20)])
def test_changes_add_up_to_the_clusters_of_the_nearest_centres(kind, k, features):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(700, features)), rng.integers(0, 3, 700) / 2
    partition = Partitions.of(X, None, weights).whole
    if kind is SparseAssigner:
        assigner = kind(partition, 1, SparseDistances(sparse.csr_array(X), 1), weights)
    else:
        assigner = kind(partition, 1, BlockLayout(choose_scaling(X, X.dtype), k, True))
    centres, old_members = X[:k], np.zeros((700, k))
    for step in range(4):
        centres = centres + 0.2 * rng.normal(size=centres.shape)
        changes, distances = assigner.assign(centres), cdist(X, centres, "sqeuclidean")
        assert_array_equal(assigner.labels, distances.argmin(axis=1))
        members = np.eye(k)[assigner.labels] * (weights > 0)[:, None]
        moves, old_members = members - old_members, members
        weighted = moves * weights[:, None]
        pulls = weighted.T @ X - weighted.sum(axis=0)[:, None] * centres
        assert_allclose(changes[:, :WEIGHT], pulls, atol=1e-10)
        assert_allclose(changes[:, WEIGHT], weighted.sum(axis=0))
        assert_array_equal(changes[:, COUNT], moves.sum(axis=0))
        assert_array_equal(changes[:, JOINED], (moves > 0).sum(axis=0))
        decrease = -(weighted * distances).sum() if step else 0
        assert changes[:, DECREASE].sum() == pytest.approx(decrease)
        assert assigner.inertia() == pytest.approx(weights @ distances.min(axis=1))
        farthest = max(assigner.farthest_rows(1), key=lambda row: row.distance)
        assert farthest.number == (distances.min(axis=1) * (weights > 0)).argmax()
