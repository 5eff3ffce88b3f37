import numpy as np
import pytest
import sklearn.cluster
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator

import steepest
from steepest.cluster import KMeans
from steepest.core.errors import SteepestError


def plain_lloyd(X, centres, weights, steps):
    """The textbook loop, which drops a cluster that is left empty."""
    X, history = X.astype(np.float64), []
    for step in range(steps + 1):
        distances = cdist(X, centres, "sqeuclidean")
        used, labels = np.unique(distances.argmin(axis=1), return_inverse=True)
        history.append(np.average(distances.min(axis=1), weights=weights))
        centres = centres[used]
        if step < steps:
            members = [labels == j for j in range(len(used))]
            centres = np.array([np.average(X[m], axis=0, weights=weights[m]) for m in members])
    return centres, labels, history


@given(
    st.integers(0, 10**6),
    st.sampled_from([1, 2, 7, 12, 40, 90]),
    st.sampled_from([1, 3, 16, 17, 70, 130]),
    st.sampled_from([np.float32, np.float64]),
    st.sampled_from([(0, 1), (10_000, 1), (0, 1e-25), (0, 1e25)]),
)
def test_gives_lloyds_result_step_for_step(seed, features, k, dtype, place):
    rng = np.random.default_rng(seed)
    X = make_blobs(1500, features, centers=5, cluster_std=2, random_state=seed)[0]
    X = (place[0] + place[1] * X).astype(dtype)
    start = X[:k] + place[1] * rng.normal(size=(k, features))
    weights = rng.uniform(0.1, 3, len(X))
    model = KMeans(k, init=start, max_iter=12, tol=0, empty_clusters="drop")
    model.fit(X, sample_weight=weights)
    centres, labels, history = plain_lloyd(X, start, weights, 12)
    np.testing.assert_array_equal(model.labels_, labels)
    np.testing.assert_array_equal(model.predict(X), labels)
    np.testing.assert_allclose(model.cluster_centers_, centres, atol=1e-9 * place[1], rtol=0)
    ours = model.distortion_history_
    np.testing.assert_allclose(ours, history[: len(ours)], rtol=1e-8)
    assert (np.diff(ours) <= 0).all()
    assert model.score(X, sample_weight=weights) == pytest.approx(-history[-1] * weights.sum())


@pytest.mark.parametrize("tol", [0, 1e-4, 1e-2])
@pytest.mark.parametrize("one_far_centre", [False, True])
@pytest.mark.parametrize("features", [6, 90])
def test_stops_and_reseeds_as_scikit_learn_does(tol, one_far_centre, features):
    X = make_blobs(3000, features, centers=7, cluster_std=4, random_state=0)[0]
    start = X[:9].copy()
    start[4] += 1000 * one_far_centre
    ours = KMeans(9, init=start, tol=tol).fit(X)
    peer = sklearn.cluster.KMeans(9, init=start, tol=tol).fit(X)
    assert ours.n_iter_ == peer.n_iter_
    np.testing.assert_array_equal(ours.labels_, peer.labels_)
    np.testing.assert_allclose(ours.transform(X), peer.transform(X))
    assert ours.inertia_ == pytest.approx(peer.inertia_)
    assert ours.distortion_history_[0] == pytest.approx(
        cdist(X, start, "sqeuclidean").min(1).mean()
    )


@pytest.mark.parametrize("max_iter", [101, 102, 300])
def test_a_slow_fit_counts_every_iteration(max_iter):
    X = np.sort(np.random.default_rng(0).random((4000, 1)), axis=0)
    options = {"init": X[:12], "tol": 0, "max_iter": max_iter}
    ours, peer = (kind(12, **options).fit(X) for kind in (KMeans, sklearn.cluster.KMeans))
    assert ours.n_iter_ == peer.n_iter_ > 100
    np.testing.assert_array_equal(ours.labels_, peer.labels_)
    assert ours.distortion_history_[0] == pytest.approx((cdist(X, X[:12]).min(1) ** 2).mean())


@pytest.mark.parametrize("outlier", [1e6, 1e19, 1e30, 1e100])
@pytest.mark.parametrize(("k", "features"), [(70, 9), (70, 40), (7, 90)])
def test_outliers_and_exact_ties_get_the_nearest_centre(outlier, k, features):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 3, (2000, features)).astype(float)
    X[[5, 77]] = outlier * rng.normal(size=(2, features))
    model = KMeans(k, init=X[:k], max_iter=4).fit(X)
    distances = cdist(X, model.cluster_centers_, "sqeuclidean")
    np.testing.assert_allclose(distances[np.arange(2000), model.labels_], distances.min(1), 1e-12)
    model.cluster_centers_ = X[:k]
    assert (model.predict(X) == cdist(X, X[:k], "sqeuclidean").argmin(1)).all()


@pytest.mark.parametrize(("k", "features"), [(20, 3), (70, 9), (70, 40), (7, 90)])
def test_a_far_centre_in_any_place_hides_no_other(k, features):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(600, features))
    X[-40:] *= 10.0 ** rng.uniform(17, 21, (40, 1))
    for place in range(min(k, 20)):
        start = X[:k].copy()
        start[[place, -2]] = X[-1 - place] * [[1], [0.3]]
        start[place - 1] *= 1e60
        model = KMeans(k, init=start, max_iter=2).fit(X)
        distances = cdist(X, model.cluster_centers_, "sqeuclidean")
        for labels in model.labels_, model.predict(X):
            np.testing.assert_allclose(distances[np.arange(600), labels], distances.min(1), 1e-12)


def test_many_float32_rows_far_from_the_origin():
    X = np.random.default_rng(0).integers(10_000, 10_002, (500_000, 2)).astype(np.float32)
    model = KMeans(4, random_state=0).fit(X)
    assert model.inertia_ == 0
    assert KMeans(1).fit(X).cluster_centers_[0] == pytest.approx(X.mean(0, np.float64), abs=1e-9)


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_more_clusters_than_distinct_rows_ends_at_once(init):
    X = np.repeat([[0.1, 0.2], [0.7, 0.3], [5.3, 1.1]], [900, 99, 1], axis=0)
    with pytest.warns(ConvergenceWarning, match="only 3 distinct rows"):
        model = KMeans(50, init=init, random_state=0).fit(X)
    assert model.n_iter_ < 8
    np.testing.assert_allclose(model.cluster_centers_[model.labels_], X)


def test_restarts_keep_the_lowest_distortion():
    X = make_blobs(600, 2, centers=12, random_state=1)[0]
    model = KMeans(12, init="random", n_init=50, random_state=0).fit(X)
    assert len(model.restart_distortions_) == 50
    assert model.distortion_ == pytest.approx(model.restart_distortions_.min())
    assert model.distortion_ < np.median(model.restart_distortions_)


def test_seeding_finds_small_far_clusters_and_skips_rows_without_weight():
    sizes = [60_000, 5, 5, 5, 5]
    places = [[0, 0], [900, 0], [0, 900], [-900, 0], [9000, 9000]]
    X, truth = make_blobs(sizes, centers=places, random_state=0)
    model = KMeans(4, random_state=0).fit(X, sample_weight=truth < 4)
    assert cdist(places[:4], model.cluster_centers_).min(axis=1).max() < 2


@pytest.mark.parametrize(("rows", "n_init"), [(40_000, 1), (1000, 6), (3000, 6)])
def test_any_number_of_threads_gives_the_same_bits(rows, n_init):
    X = np.random.default_rng(0).normal(size=(rows, 12))
    one, three = (
        KMeans(40, n_init=n_init, max_iter=8, random_state=0, n_jobs=n).fit(X) for n in (1, 3)
    )
    np.testing.assert_array_equal(one.cluster_centers_, three.cluster_centers_)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_clusters": 11}, "more than the number of rows"),
        ({"init": "kmeans++"}, r"Did you mean 'k-means\+\+'"),
        ({"init": np.zeros((8, 3))}, "init has shape"),
    ],
)
def test_bad_requests_are_explained(options, message):
    with pytest.raises(SteepestError, match=message):
        KMeans(**options).fit(np.arange(20.0).reshape(10, 2))


def documents(rows=600, words=400):
    rng = np.random.default_rng(0)
    is_topical = np.arange(words) % 5 == np.arange(rows)[:, None] % 5
    return (rng.random((rows, words)) < 0.01 + 0.2 * is_topical) * rng.uniform(1, 2, (rows, words))


@pytest.mark.parametrize("empty_clusters", ["reseed", "drop"])
@pytest.mark.parametrize(("tol", "max_iter"), [(0, 300), (0, 2), (3, 300)])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_sparse_rows_give_the_dense_result(empty_clusters, tol, max_iter, offset):
    X, weights = documents(), np.arange(600) % 4
    X[:, 7] += offset
    start = X[:11].copy()
    start[4, :3] += 50  # It attracts no row.
    options = {"init": start, "tol": tol, "max_iter": max_iter, "empty_clusters": empty_clusters}
    rows = sparse.csc_matrix(X)
    dense, ours = (KMeans(11, **options).fit(form, None, weights) for form in (X, rows))
    assert ours.n_iter_ == dense.n_iter_
    np.testing.assert_array_equal(ours.labels_, dense.labels_)
    np.testing.assert_array_equal(ours.predict(rows), dense.labels_)
    np.testing.assert_allclose(ours.distortion_history_, dense.distortion_history_, rtol=1e-6)
    np.testing.assert_allclose(ours.transform(rows), dense.transform(X), atol=1e-5)
    assert ours.score(rows, None, weights) == pytest.approx(-dense.inertia_)


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_sparse_starts_find_the_topics_and_notice_twins(init):
    X = sparse.csr_array(documents())
    one, three = (KMeans(5, init=init, n_init=8, random_state=0, n_jobs=n).fit(X) for n in (1, 3))
    assert len(set(zip(one.labels_, np.arange(600) % 5, strict=True))) == 5
    np.testing.assert_array_equal(one.cluster_centers_, three.cluster_centers_)
    with pytest.warns(ConvergenceWarning, match="only 3 distinct rows"):
        assert KMeans(9, init=init, random_state=0).fit(X[np.arange(600) % 3]).n_iter_ < 8


@pytest.mark.parametrize("form", [np.array, np.asfortranarray, np.float32, sparse.csr_array])
@pytest.mark.parametrize("features", [6, 9, 12])
def test_new_rows_are_measured_in_any_form_and_must_be_finite(form, features):
    X = np.random.default_rng(0).integers(10_000, 10_009, (9000, features)).astype(float)
    model = KMeans(20, max_iter=2, algorithm="elkan", copy_x=False, verbose=0, random_state=0).fit(
        X
    )
    model.cluster_centers_[0] = X[0] + 3e-7 / features**0.5
    truth = cdist(X, model.cluster_centers_)
    np.testing.assert_array_equal(model.predict(form(X)), truth.argmin(axis=1))
    np.testing.assert_allclose(model.transform(form(X))[1:], truth[1:], rtol=1e-6)
    assert model.transform(X)[0, 0] == pytest.approx(3e-7, rel=1e-4)
    for X[8000, 3] in (np.nan, np.inf):
        for method in (model.predict, model.transform, model.score):
            with pytest.raises(SteepestError, match="NaN or infinity"):
                method(form(X))


def test_saves_and_loads(tmp_path):
    X = make_blobs(200, random_state=0)[0]
    model = KMeans(3, random_state=0).fit(X)
    steepest.save(model, tmp_path / "m.steepest")
    np.testing.assert_array_equal(steepest.load(tmp_path / "m.steepest").predict(X), model.labels_)


@pytest.mark.filterwarnings("ignore")
def test_scikit_learn_checks():
    check_estimator(KMeans())
