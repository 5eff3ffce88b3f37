import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.datasets import load_digits, make_friedman1, make_multilabel_classification
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import parametrize_with_checks

import steepest
from steepest.neural import Dense, MLPClassifier, MLPRegressor


@parametrize_with_checks(
    [
        kind((16,), dropout=0, learning_rate_init=0.02, max_iter=40)
        for kind in (MLPClassifier, MLPRegressor)
    ]
)
def test_scikit_learn_contract(estimator, check):
    check(estimator)


def test_digits_with_text_labels_survive_a_file(tmp_path):
    X, y = load_digits(return_X_y=True)
    y = np.array(list("abcdefghij"))[y]
    model = MLPClassifier().fit(X[::2], y[::2])
    assert model.score(X[1::2], y[1::2]) > 0.94
    assert model.history_.kept_epoch == 1 + np.argmin(model.history_.validation_loss)
    steepest.save(model, tmp_path / "m.steepest")
    for copy in (steepest.load(tmp_path / "m.steepest"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict_proba(X), model.predict_proba(X))

    odd = np.isin(y, list("bdfhj"))
    moved = model.transfer(Dense(1, "sigmoid"), learning_rate=0.02).fit(X[::2], odd[::2], epochs=20)
    np.testing.assert_array_equal(moved.get_weights(1)[0], model.coefs_[0])
    assert (moved.predict_classes(X[1::2]) == odd[1::2]).mean() > 0.93


def test_units_of_inputs_and_targets_do_not_matter():
    X, y = make_friedman1(1200, random_state=0)
    plain = MLPRegressor(max_iter=40).fit(X[:1000], y[:1000])
    assert plain.score(X[1000:], y[1000:]) > 0.9
    far = X * np.logspace(-4, 5, 10) + 1e4
    other = MLPRegressor(max_iter=40).fit(far[:1000], (y[:1000, None] * 1e5 + 1e9))
    np.testing.assert_allclose((other.predict(far) - 1e9) / 1e5, plain.predict(X), atol=0.3)


def test_several_labels_a_row():
    X, y = make_multilabel_classification(900, 16, n_classes=3, length=200, random_state=0)
    model = MLPClassifier((16,), dropout=0, learning_rate_init=0.02).fit(X[:700], y[:700])
    assert model.predict_proba(X).sum(1).max() > 2
    assert (model.predict(X[700:]) == y[700:]).mean() > 0.9


def test_a_relu_output_never_goes_below_zero():
    X = np.random.default_rng(0).normal(size=(400, 3))
    y = np.maximum(X[:, 0] * 50, 0)
    model = MLPRegressor((16,), dropout=0, non_negative=True, max_iter=100).fit(X, y)
    assert model.score(X, y) > 0.98
    assert model.predict(X * 5).min() == 0
    with pytest.raises(steepest.SteepestError, match="below 0"):
        model.fit(X, y - 1)


def test_folds_on_threads_match_a_lone_fit():
    X, y = make_friedman1(700, random_state=0)

    def fit(rows):
        model = MLPRegressor(max_iter=3, alpha=rows / 1000, learning_rate_init=1 / rows)
        return model.fit(X[:rows, : 5 + rows % 5], y[:rows]).coefs_[0]

    alone = fit(700)
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(fit, [61, 302, 700, 553]))
    np.testing.assert_array_equal(together[2], alone)


def test_given_validation_rows_choose_the_epoch():
    X, y = make_friedman1(300, random_state=0)
    model = MLPRegressor().fit(X, y, X_val=X, y_val=-y)
    assert model.n_iter_ == model.history_.kept_epoch + 20
    assert model.score(X, y) < 0.5


def test_a_small_noisy_table_is_not_learnt_by_heart_and_a_tiny_clean_one_is():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2200, 20))
    y = X[:, 0] + 2 * rng.normal(size=2200) > 0
    assert log_loss(y[200:], MLPClassifier().fit(X[:200], y[:200]).predict_proba(X[200:])) < 0.72
    corners = [[0, 0], [0, 1], [1, 0], [1, 1]]
    assert MLPClassifier().fit(corners, [0, 1, 1, 0]).predict(corners).tolist() == [0, 1, 1, 0]


def test_a_rows_prediction_ignores_its_neighbours_and_follows_edited_weights():
    X, y = make_friedman1(100, random_state=0)
    model = pickle.loads(pickle.dumps(MLPRegressor(max_iter=2).fit(X, y)))
    assert model.predict(X[77:78]) == model.predict(X)[77]
    assert np.isfinite(model.predict(X * 1e200)).all()
    model.coefs_[-1][:] = model.intercepts_[-1][:] = 0
    np.testing.assert_allclose(model.predict(X), y.mean())
