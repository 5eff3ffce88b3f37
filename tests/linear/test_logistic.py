import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning

from steepest.core.errors import SteepestError
from steepest.core.losses import LOGISTIC, SOFTMAX
from steepest.core.partitions import Partitions
from steepest.linear import LogisticRegression, logistic_path
from steepest.linear.cost import Family, HessianKind, LinearLoss
from steepest.linear.partitioned_design import PartitionedDesign

pytestmark = [
    pytest.mark.kernels,
    pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning"),
]


def table(rows, columns, classes, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(0.5, 1, (rows, columns)) + rng.normal(size=(rows, 1))
    scores = (X - 0.5) @ rng.normal(size=(columns, classes)) / columns**0.5
    return X, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1), rng.uniform(0, 3, rows)


def tight(**settings):
    return linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-10, **settings)


def assert_same_fit(ours, peer, atol=1e-5):
    assert_allclose(ours.coef_, peer.coef_, atol=atol)
    assert_allclose(ours.intercept_, peer.intercept_, atol=atol)


@given(
    st.sampled_from([(80, 1), (300, 6), (40, 50), (20, 70)]),
    st.sampled_from([2, 4]),
    st.sampled_from([0.01, 1.0, 30.0]),
    st.sampled_from([np.array, np.asfortranarray, sparse.csr_array, sparse.coo_matrix]),
    st.booleans(),
    st.booleans(),
)
def test_agrees_with_a_tight_scikit_learn_fit(shape, classes, C, form, weighted, fit_intercept):
    X, y, weights = table(*shape, classes)
    weights = weights if weighted else None
    ours = LogisticRegression(C, fit_intercept=fit_intercept).fit(form(X), y, weights)
    peer = tight(C=C, fit_intercept=fit_intercept).fit(X, y, weights)
    assert_same_fit(ours, peer, atol=1e-4)
    assert_allclose(ours.predict_proba(form(X)), peer.predict_proba(X), atol=2e-5)


@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize("form", [np.array, np.float32, np.asfortranarray, sparse.csr_array])
def test_derivatives_match_finite_differences(outputs, form):
    X, y, weights = table(1500, 3, max(outputs, 2))
    data = PartitionedDesign(Partitions.of(form(X), y.astype(np.int32), weights), True, 1)
    cost = LinearLoss(
        data, Family(SOFTMAX if outputs > 1 else LOGISTIC, 0.0, max(2, outputs)), True
    )
    at, step = np.random.default_rng(1).normal(size=(2, outputs, 4))
    step -= step.mean(axis=0) * (outputs > 1)
    (above, slope_above), (below, slope_below) = cost(at + 1e-5 * step), cost(at - 1e-5 * step)
    assert np.vdot(cost(at)[1], step) == pytest.approx((above - below) / 2e-5, rel=1e-6)
    solve = cost.hessian(HessianKind.EXACT)(0.0)
    assert_allclose(solve((slope_above - slope_below) / 2e-5), step, atol=1e-6)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_many_rows_give_one_answer_on_any_number_of_threads(classes, form):
    X, y, weights = table(60_000, 8, classes)
    X[:, 0] = np.arange(len(X)) % 6500 == 7  # A column that a sample of the rows misses.
    ours = LogisticRegression(n_jobs=3).fit(form(X), y, weights)
    assert_array_equal(ours.coef_, LogisticRegression(n_jobs=1).fit(form(X), y, weights).coef_)
    peer = tight().fit(X, y, weights)
    assert_same_fit(ours, peer, atol=2e-4)
    assert_allclose(ours.predict_proba(form(X)), peer.predict_proba(X), atol=2e-4)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("cells", [0, 4000])
def test_converges_when_the_exact_hessian_is_too_large(classes, cells, monkeypatch):
    monkeypatch.setattr("steepest.linear.cost._MAX_HESSIAN_ENTRIES", cells)
    X, y, _ = table(2000, 30, classes)
    X *= np.geomspace(1e-2, 1e3, 30)
    assert_same_fit(LogisticRegression().fit(X, y), tight().fit(X, y), atol=2e-4)


def test_unscaled_adult_converges(shared_data):
    frame = pd.read_csv(shared_data / "tabular/adult.data.gz", header=None, nrows=15_000)
    y, X = frame.pop(14), pd.get_dummies(frame).to_numpy(float)
    peer = tight().fit(X, y)
    for form in (np.array, sparse.csr_array):
        assert_same_fit(LogisticRegression().fit(form(X), y), peer, atol=2e-4)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("form", [np.float32, np.float64, sparse.csr_array])
def test_offsets_and_constant_columns_are_harmless(classes, form):
    X, y, _ = table(500, 3, classes)
    X = X.round()
    more = np.column_stack([X + 1e7, np.full(500, 0.1), np.zeros(500)])
    for C in (1.0, np.inf):
        plain, ours = LogisticRegression(C).fit(X, y), LogisticRegression(C).fit(form(more), y)
        assert_allclose(ours.coef_, np.pad(plain.coef_, ((0, 0), (0, 2))), atol=1e-5)
        assert_allclose(ours.predict_proba(form(more)), plain.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("C", [1e8, np.inf])
@pytest.mark.parametrize(("rows", "columns"), [(200, 2), (20, 60), (20_000, 3)])
@pytest.mark.parametrize("classes", [2, 3])
def test_separable_classes_are_separated(C, rows, columns, classes):
    X = table(rows, columns, classes)[0]
    y = np.digitize(X[:, 0], [0, 1][: classes - 1])
    model = LogisticRegression(C).fit(X, y)
    assert model.score(X, y) > 0.9999
    assert np.isfinite(model.predict_log_proba(X)).all()


def test_labels_come_back_as_given_even_with_one_row():
    X, y, _ = table(100, 2, 2)
    for names in (np.array([1, 6, 4]), np.array(["no", "yes", "是"]), np.array([-1.0, 70.0, 2.0])):
        labels = names[[2, *y[1:]]]
        model = LogisticRegression().fit(X, labels)
        assert_array_equal(model.classes_, np.sort(names))
        assert_array_equal(model.predict(X), tight().fit(X, labels).predict(X))


def test_a_column_of_labels_gives_the_same_fit():
    X, y, _ = table(50, 2, 2)
    with pytest.warns(UserWarning, match="column-vector"):
        column = LogisticRegression().fit(X, y[:, None])
    assert_array_equal(column.coef_, LogisticRegression().fit(X, y).coef_)


def test_a_single_class_is_always_predicted():
    model = LogisticRegression().fit([[0.0], [1.0]], ["a", "a"])
    assert model.predict([[5.0]]).tolist() == ["a"]
    assert_allclose(model.predict_proba([[5.0]]), [[1.0]])


def test_threshold_and_class_weights():
    X, y, _ = table(300, 2, 2)
    model = LogisticRegression(threshold=0.8, class_weight={0: 3, 1: 1}).fit(X, y)
    assert_same_fit(model, tight(class_weight={0: 3, 1: 1}).fit(X, y))
    assert_array_equal(model.predict(X), model.predict_proba(X)[:, 1] > 0.8)
    with pytest.raises(SteepestError, match="two classes"):
        model.fit(X, np.arange(300) % 3)


def test_too_few_steps_are_reported():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        LogisticRegression(max_iter=1).fit(*table(100, 3, 2)[:2])


@pytest.mark.parametrize("classes", [2, 3])
def test_a_path_holds_each_single_fit(classes):
    X, y, weights = table(400, 10, classes)
    alphas = [1.0, 100.0, 0.01, 10.0, 10.0]
    path = logistic_path(X, y, alphas, sample_weight=weights)
    for alpha, coef, intercept, _ in zip(alphas, *path, strict=True):
        peer = tight(C=1 / alpha).fit(X, y, weights)
        assert_allclose(coef, peer.coef_, atol=2e-5)
        assert_allclose(intercept, peer.intercept_, atol=2e-5)


def test_absent_classes_keep_their_place_in_a_path():
    X, y, _ = table(200, 3, 3)
    coef, intercept, _ = logistic_path(X, np.array([0, 2, 3])[y], [1.0], n_classes=5)
    found = special.softmax(X @ coef[0].T + intercept[0], axis=1)
    assert_allclose(found[:, [0, 2, 3]], tight().fit(X, y).predict_proba(X), atol=1e-5)
    for only in (0, 1):
        intercept = logistic_path(X, np.full(200, only), [1.0], n_classes=2).intercept
        assert special.expit(intercept.item()) == pytest.approx(only)
    with pytest.raises(SteepestError, match="class numbers"):
        logistic_path(X, y - 1, [1.0])


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.float64])
def test_frames_give_the_same_fit_and_keep_their_names(dtype):
    X, y, _ = table(100, 2, 2)
    X = (X * 10).astype(dtype)
    frame = pd.DataFrame(X, columns=["a", "b"])
    for labels in (pd.Series(y), pd.Series(np.array(["no", "yes"])[y])):
        model = LogisticRegression().fit(frame, labels)
        assert model.feature_names_in_.tolist() == ["a", "b"]
        assert model.classes_.tolist() == sorted(set(labels))
        assert_same_fit(model, LogisticRegression().fit(X, y), atol=1e-9)
