import numpy as np
import pytest
import sklearn.decomposition
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import steepest
from steepest.core.errors import SteepestError
from steepest.decomposition import PCA


def fading(rows, features, seed=0, rate=0.7):
    rng = np.random.default_rng(seed)
    rank = min(rows, features, 25)
    strong = rng.normal(size=(rows, rank)) * rate ** np.arange(rank)
    return strong @ rng.normal(size=(rank, features)) + rng.normal(size=features)


def test_worked_examples():
    rows = np.array([[1, 1], [2, 1], [3, 2]])
    shares = PCA().fit(np.vstack([rows, -rows])).explained_variance_ratio_
    assert shares.round(4).tolist() == [0.9924, 0.0076]
    diagonal = PCA(1).fit([[1, 1], [-1, -1]])
    position = diagonal.transform([[2, 3]])
    assert position.round(4).tolist() == [[3.5355]]
    np.testing.assert_allclose(diagonal.inverse_transform(position), [[2.5, 2.5]])


@given(
    st.sampled_from([(200, 6), (12, 90), (150, 120), (700, 30), (30, 2500)]),
    st.sampled_from(["auto", "full", "covariance_eigh", "randomized"]),
    st.booleans(),
    st.booleans(),
    st.sampled_from([0, 1e4]),
)
def test_agrees_with_a_full_svd(shape, solver, scale, whiten, offset):
    X = fading(*shape) + offset
    standard = StandardScaler().fit_transform(X) if scale else X
    ours = PCA(4, scale=scale, whiten=whiten, svd_solver=solver).fit(X)
    peer = sklearn.decomposition.PCA(4, whiten=whiten, svd_solver="full").fit(standard)
    for name in ("components_", "explained_variance_ratio_", "singular_values_", "noise_variance_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(peer, name), rtol=1e-6, atol=1e-7)
    np.testing.assert_allclose(ours.transform(X), peer.transform(standard), atol=1e-5)
    if not (scale or whiten) and shape[1] < 200:
        np.testing.assert_allclose(ours.score_samples(X), peer.score_samples(X), rtol=1e-6)
        np.testing.assert_allclose(ours.get_precision(), peer.get_precision(), atol=1e-6)


@pytest.mark.parametrize("shape", [(50, 8), (8, 50)])
@pytest.mark.parametrize("solver", ["auto", "randomized"])
def test_all_components_are_perpendicular_and_reconstruct(shape, solver):
    X = fading(*shape)
    X[:, 1], X[:, 2] = 7.0, X[:, 3]
    model = PCA(scale=True, whiten=True, svd_solver=solver).fit(X)
    np.testing.assert_allclose(model.components_ @ model.components_.T, np.eye(8), atol=1e-9)
    np.testing.assert_allclose(model.inverse_transform(model.transform(X)), X, atol=1e-8)
    assert np.abs(model.transform(X)).max() < 10


def test_a_share_keeps_the_fewest_axes_that_reach_it():
    X = fading(300, 20)
    shares = PCA(0.95).fit(X).explained_variance_ratio_
    assert shares[:-1].sum() <= 0.95 < shares.sum()


def test_many_float32_columns_far_from_the_origin():
    X = (fading(10_000, 110) + 10_000).astype(np.float32)
    ours, truth = PCA(3).fit(X), PCA(3).fit(X.astype(np.float64))
    np.testing.assert_allclose(ours.explained_variance_, truth.explained_variance_, rtol=1e-6)


@pytest.mark.parametrize("last_scale", [1, 1e-4])
def test_many_float32_rows_far_from_the_origin(last_scale):
    steps = np.random.default_rng(0).integers(0, 2, (500_000, 3)) @ np.triu(np.ones((3, 3)))
    X = ((steps + 10_000) * [1, 1, last_scale]).astype(np.float32)
    centred = X - X.mean(axis=0, dtype=np.float64)
    ours, peer = PCA().fit(X), sklearn.decomposition.PCA(svd_solver="full").fit(centred)
    np.testing.assert_allclose(ours.explained_variance_, peer.explained_variance_, rtol=1e-6)
    np.testing.assert_allclose(ours.transform(X[:99]), peer.transform(centred[:99]), atol=1e-5)


def test_faint_axes_keep_their_digits():
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    X = np.vstack([np.diag([1, 1e-4, 1e-9]), -np.diag([1, 1e-4, 1e-9])]) @ rotation
    expected = np.sqrt(2) * np.array([1, 1e-4, 1e-9])
    np.testing.assert_allclose(PCA().fit(X).singular_values_, expected, rtol=1e-5)


def test_signs_survive_row_order_and_tied_loadings():
    X = fading(100, 2) * [1, -1]
    fits = [PCA(scale=True).fit(np.random.default_rng(s).permutation(X)) for s in range(20)]
    assert all((fit.components_[:, 0] > 0).all() for fit in fits)


def test_few_axes_of_a_large_table_on_any_number_of_threads():
    X = fading(1100, 1500, rate=0.9).astype(np.float32)
    one, three = (PCA(5, n_jobs=n).fit(X) for n in (1, 3))
    np.testing.assert_array_equal(one.components_, three.components_)
    exact = PCA(5, svd_solver="covariance_eigh").fit(X)
    np.testing.assert_allclose(one.components_, exact.components_, atol=1e-5)


@pytest.mark.parametrize("wanted", [0, 4, 1.5, "mle"])
def test_impossible_counts_are_explained(wanted):
    with pytest.raises(SteepestError, match="from 1 to 3"):
        PCA(wanted).fit(fading(10, 3))


@pytest.mark.parametrize(
    ("shape", "count"), [((200, 30), 0.9), ((700, 520), 4), ((60, 900), 4), ((9, 40), 8)]
)
@pytest.mark.parametrize("scale", [False, True])
def test_sparse_rows_give_the_dense_result(shape, count, scale):
    X = fading(*shape) * (np.random.default_rng(0).random(shape) < 0.1)
    X[:, 0] += 1e6
    rows = sparse.csc_matrix(X)
    ours = PCA(count, scale=scale, whiten=True, svd_solver="arpack").fit(rows)
    dense = PCA(count, scale=scale, whiten=True, svd_solver="full").fit(X)
    np.testing.assert_allclose(ours.explained_variance_ratio_, dense.explained_variance_ratio_)
    np.testing.assert_allclose(ours.transform(rows), dense.transform(X), atol=1e-5)


def test_a_share_of_a_huge_sparse_matrix_is_refused():
    with pytest.raises(SteepestError, match="whole number"):
        PCA(0.95).fit(sparse.eye_array(50_000, format="csr"))


@pytest.mark.parametrize("shape", [(200, 60), (60, 200)])
def test_equal_variances_still_give_every_axis(shape):
    model = PCA(5).fit(np.eye(60)[np.arange(shape[0]) % 60][:, np.arange(shape[1]) % 60])
    np.testing.assert_allclose(model.components_ @ model.components_.T, np.eye(5), atol=1e-9)


def test_saves_and_loads(tmp_path):
    X = fading(40, 5)
    model = PCA(2, scale=True, whiten=True).fit(X)
    steepest.save(model, tmp_path / "m.steepest")
    assert (steepest.load(tmp_path / "m.steepest").transform(X) == model.transform(X)).all()


@pytest.mark.filterwarnings("ignore")
def test_scikit_learn_checks():
    check_estimator(PCA())
