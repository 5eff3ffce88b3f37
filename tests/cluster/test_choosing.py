import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import make_blobs
from sklearn.metrics import silhouette_score

from steepest.cluster import choose_k
from steepest.cluster.choosing import Silhouette


@pytest.mark.parametrize("k", [2, 3, 5, 10])
def test_the_elbow_is_at_the_number_of_groups(k):
    choice = choose_k(make_blobs(400, 6, centers=k, random_state=k)[0])
    assert choice.elbow == choice.suggested == k
    assert choice.ks == list(range(1, 11))


@pytest.mark.parametrize("features", [1, 2, 3, 10])
@pytest.mark.parametrize("cloud", ["normal", "uniform", "exponential"])
def test_one_cloud_has_no_elbow(features, cloud):
    X = getattr(np.random.default_rng(0), cloud)(size=(500, features))
    assert choose_k(X).elbow is None


def test_few_distinct_rows_end_the_search():
    choice = choose_k(np.repeat(np.eye(3), 20, axis=0))
    assert (choice.ks, choice.suggested) == ([1, 2, 3], 3)


def test_sparse_rows_are_taken():
    X = np.random.default_rng(0).random((90, 30)) < 0.9 * np.kron(np.eye(3), np.ones((30, 10)))
    assert choose_k(sparse.csr_array(X), 5).suggested == 3


def test_silhouette_agrees_with_scikit_learn():
    X, labels = make_blobs(200, cluster_std=3, random_state=0)
    labels[0] = 7
    assert Silhouette(X)(labels) == pytest.approx(silhouette_score(X, labels))


def test_a_small_cluster_beside_large_ones_raises_k():
    rng, truth = np.random.default_rng(0), np.repeat([0, 1, 2], [600, 300, 100])
    X = np.column_stack([rng.normal(2.5 * truth, 0.3), rng.normal(0, 0.6, (1000, 4))])
    choice = choose_k(X, max_k=5)
    assert (choice.raised_from, choice.suggested) == (2, 3)
    assert choose_k(X[truth == 0], max_k=5).raised_from is None
