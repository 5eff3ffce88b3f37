from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.mixture import GaussianMixture
from sklearn.utils.estimator_checks import check_estimator

import steepest
from steepest.anomaly import GaussianDetector
from steepest.anomaly.detector import MODELS
from steepest.anomaly.epsilon import for_best_f1, for_false_alarm_rate
from steepest.anomaly.mixture import MixtureDensity
from steepest.anomaly.neighbours import NeighbourDensity
from steepest.anomaly.skew import SkewTransform
from steepest.core.errors import SteepestError


def servers(rows, seed=0):
    """Load follows traffic; the third feature is skewed, and the fourth unrelated."""
    traffic, noise, wait, other = np.random.default_rng(seed).normal(size=(4, rows))
    return np.c_[50 + 10 * traffic, 40 + 8 * traffic + noise, np.exp(wait), other]


@pytest.mark.parametrize("rows", [300, 12_000])
def test_per_feature_is_the_product_of_gaussians(rows):
    X = servers(rows)
    model = GaussianDetector("per-feature", log_epsilon=-14).fit(X)
    expected = stats.norm(X.mean(axis=0), X.std(axis=0)).logpdf(X).sum(axis=1)
    np.testing.assert_allclose(model.score_samples(X), expected)
    np.testing.assert_allclose(model.var_, X.var(axis=0))
    np.testing.assert_array_equal(model.predict(X) == -1, expected < -14)


def test_full_is_the_multivariate_gaussian():
    X = servers(500)
    expected = stats.multivariate_normal(X.mean(axis=0), np.cov(X.T, ddof=0)).logpdf(X)
    scores = GaussianDetector("full", unskew=False).fit(X).score_samples(X)
    np.testing.assert_allclose(scores, expected, atol=2e-3)


def test_mixture_finds_the_modes_and_their_likelihood():
    X = make_blobs(5000, centers=[[0, 0], [4, 1], [0, 7]], cluster_std=[1, 2, 0.5], random_state=0)[
        0
    ]
    model = GaussianDetector("mixture", unskew=False).fit(X)
    assert model.n_components_ == 3
    peer = GaussianMixture(3, random_state=0, tol=1e-5).fit(X)
    assert model.score_samples(X).mean() == pytest.approx(peer.score(X), abs=0.01)


@pytest.mark.parametrize("model", MODELS)
def test_only_the_per_feature_model_misses_an_odd_combination(model):
    detector = GaussianDetector(model).fit(servers(2000))
    odd = [[38, 50, 1, 0]]
    assert detector.predict(odd)[0] == (1 if model == "per-feature" else -1)
    if model != "per-feature":
        assert set(np.argsort(detector.explain(odd)[0])[-2:]) == {0, 1}
    assert detector.explain([[50, 40, 1, 9]]).argmax() == 3


@pytest.mark.parametrize("model", ["ensemble", "mixture"])
def test_the_gap_between_modes_is_anomalous(model):
    X = make_blobs(1500, centers=[[-30, 0, 5], [30, 0, 5], [0, 50, 5]], random_state=0)[0]
    rows = [[0, 0, 5], [-20, 0, 5], [-30, 0, 5], [0, 50, 5]]
    assert GaussianDetector(model).fit(X).predict(rows).tolist() == [-1, -1, 1, 1]


@pytest.mark.parametrize("sign", [1, -1])
def test_skew_is_corrected_and_the_result_is_still_a_density(sign):
    X = sign * np.random.default_rng(0).lognormal(size=(3000, 1))
    model = GaussianDetector("full").fit(X)
    assert abs(stats.skew(model.unskew_.apply(X)[0])) < 0.4
    grid = sign * np.linspace(-20, 600, 200_001)[:, None]
    assert np.exp(model.score_samples(grid)).sum() * 620 / 200_000 == pytest.approx(1, abs=1e-3)


def test_a_few_outliers_or_two_values_are_not_skew():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=1000), rng.random(1000) < 0.1]
    X[:5, 0] = 80
    assert not len(SkewTransform.fit(X).columns)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("rows", "repeats"), [(400, 6), (12_000, 1)])
def test_the_false_alarm_rate_holds_on_new_rows(model, rows, repeats):
    new = servers(10_000, seed=99)
    detector = GaussianDetector(model, n_components=2, false_alarm_rate=0.05)
    rates = [(detector.fit(servers(rows, s)).predict(new) == -1).mean() for s in range(repeats)]
    assert 0.03 < np.mean(rates) < 0.062


def test_a_rate_below_one_in_the_rows_given_is_extrapolated():
    rng = np.random.default_rng(0)
    rates = [np.exp(for_false_alarm_rate(-rng.exponential(size=100), 1e-3)) for _ in range(500)]
    assert 0.5e-3 < np.mean(rates) < 1.6e-3


@given(st.lists(st.tuples(st.integers(-5, 5), st.booleans()), min_size=1, max_size=30))
def test_no_epsilon_has_a_better_f1(rows):
    scores, truth = map(np.array, zip(*rows, (0, True), strict=True))
    best = max(
        2 * (truth & (scores < t)).sum() / (truth.sum() + (scores < t).sum()) for t in range(-5, 7)
    )
    assert f1_score(truth, scores < for_best_f1(scores, truth)) == pytest.approx(best)


def test_choose_epsilon_takes_either_kind_of_label():
    model = GaussianDetector("full").fit(servers(500))
    X, truth = servers(200, seed=1), np.arange(200) < 10
    X[truth, 3] += 12
    for labels in (truth, np.where(truth, -1, 1)):
        np.testing.assert_array_equal(model.choose_epsilon(X, labels).predict(X) == -1, truth)
    with pytest.raises(SteepestError, match="both anomalies and normal rows"):
        model.choose_epsilon(X, np.zeros(200))


def test_a_clump_of_anomalies_and_a_typo_in_training_hide_nothing():
    X, new = servers(3000), servers(600, seed=1)
    X[:60, 3] += 9
    X[60, 3] = 1e9
    new[:100, 3] += 9
    assert roc_auc_score(np.arange(600) >= 100, GaussianDetector().fit(X).score_samples(new)) > 0.99


@pytest.mark.parametrize("model", MODELS)
def test_many_features_few_rows_and_constants_stay_finite(model):
    X = np.random.default_rng(0).normal(size=(30, 500)) * 1000
    X[:, 0], X[:, 1] = 0.1, X[:, 2]
    detector = GaussianDetector(model, n_components=2).fit(X)
    changed, wild = X[:1].copy(), X[:1].copy()
    changed[0, 0], wild[0, 5] = 5, 1e300
    scores = detector.score_samples(np.vstack([X[:1], changed, wild]))
    assert np.isfinite([*scores, detector.offset_]).all()
    assert scores[0] > scores[1] > scores[2]


@pytest.mark.parametrize("model", MODELS)
def test_identical_rows_are_normal_and_any_other_is_not(model):
    detector = GaussianDetector(model).fit(np.full((50, 2), 3.0))
    assert detector.predict([[3, 3], [3, 4]]).tolist() == [1, -1]


def test_units_and_threads_change_nothing():
    X = servers(12_000)
    scores = GaussianDetector(n_jobs=1).fit(X).decision_function(X)
    np.testing.assert_array_equal(GaussianDetector(n_jobs=3).fit(X).decision_function(X), scores)
    X = X * [1e-6, 1, 1e6, 1] + [0, 1e4, 0, 0]
    np.testing.assert_allclose(GaussianDetector().fit(X).decision_function(X), scores, atol=1e-5)


def test_real_anomalies_are_found_by_a_saved_model(examples, tmp_path):
    table = pl.read_csv(examples / "thyroid.csv.gz").to_numpy()
    X, is_normal = table[:, :-1], table[:, -1] == 0
    model = GaussianDetector().fit(X[::2])
    steepest.save(model, tmp_path / "m.steepest")
    scores = steepest.load(tmp_path / "m.steepest").decision_function(X[1::2])
    np.testing.assert_array_equal(scores, model.decision_function(X[1::2]))
    assert roc_auc_score(is_normal[1::2], scores) > 0.96


@pytest.mark.filterwarnings("ignore")
def test_scikit_learn_checks():
    check_estimator(GaussianDetector())


def test_a_rare_yes_does_not_outweigh_a_wild_number():
    X = np.c_[servers(3000), np.arange(3000) % 500 == 0]
    rare, wild = GaussianDetector().fit(X).score_samples([[50, 40, 1, 0, 1], [50, 40, 1, 8, 0]])
    assert rare > wild


@pytest.mark.parametrize("shape", [(70,), (70, 70), (3, 70, 70)])
def test_every_kind_of_mixture_is_its_formula(shape):
    rng = np.random.default_rng(0)
    W = 1 + rng.random(70) if len(shape) == 1 else np.triu(rng.normal(0, 0.1, shape)) + np.eye(70)
    mixture = MixtureDensity(
        weights=np.array([0.2, 0.3, 0.5]), means=rng.normal(0, 0.2, (3, 70)), precisions_cholesky=W
    )
    each = np.broadcast_to(np.diag(W) if W.ndim == 1 else W, (3, 70, 70))
    Z = rng.normal(size=(20, 70))
    logs = [
        np.log(share) + stats.multivariate_normal(mean, np.linalg.inv(one @ one.T)).logpdf(Z)
        for share, mean, one in zip(mixture.weights, mixture.means, each, strict=True)
    ]
    np.testing.assert_allclose(mixture.log_density(Z), np.logaddexp.reduce(logs))
    likeliest = np.argmax(logs, axis=0)
    white = np.einsum("ri,rij->rj", Z - mixture.means[likeliest], each[likeliest])
    np.testing.assert_allclose(
        mixture.feature_contributions(Z).sum(axis=1), 0.5 * (white**2).sum(axis=1)
    )


def test_a_wide_table_still_shows_an_odd_combination():
    rng = np.random.default_rng(0)
    X = np.c_[servers(1500), rng.normal(size=(1500, 140))]
    X[:, 1] = X[:, 0] + rng.normal(0, 0.3, 1500)
    detector, rows = GaussianDetector().fit(X), X[[0, 0]]
    rows[:, :2] = (35, 35), (35, 65)
    usual, odd = detector.score_samples(rows)
    assert odd < usual - 3


@pytest.mark.parametrize("model", MODELS)
def test_memory_order_and_a_single_row_change_nothing(model):
    X = servers(300)
    scores = GaussianDetector(model, n_components=2).fit(X).score_samples(X)
    other = GaussianDetector(model, n_components=2).fit(np.asfortranarray(X))
    np.testing.assert_allclose(other.score_samples(np.asfortranarray(X)), scores)
    np.testing.assert_allclose(other.score_samples(X[7:8]), scores[7])


def test_an_answer_of_one_row_in_twenty_is_no_anomaly():
    def rows(seed):
        rng = np.random.default_rng(seed)
        return np.c_[rng.normal(size=(6000, 8)), rng.random((6000, 2)) < 0.05]

    new = rows(1)
    flagged = GaussianDetector().fit(rows(0)).predict(new) == -1
    # The true density flags 4.5% of the rows with one such answer, and 26% of those with both.
    assert flagged[new[:, -2:].sum(axis=1) == 1].mean() < 0.07
    assert flagged[new[:, -2:].all(axis=1)].mean() < 0.6


@pytest.mark.parametrize("model", MODELS)
def test_a_fit_to_single_precision_is_saved(model, tmp_path):
    X = servers(300).astype(np.float32)
    detector = GaussianDetector(model, n_components=2).fit(X)
    steepest.save(detector, tmp_path / "m.steepest")
    loaded = steepest.load(tmp_path / "m.steepest")
    np.testing.assert_array_equal(loaded.explain(X), detector.explain(X))


@pytest.mark.parametrize("column", [-1, 4])
def test_a_saved_correction_of_a_feature_that_is_not_there_is_refused(column, tmp_path):
    detector = GaussianDetector("full").fit(servers(300))
    detector.unskew_.columns[0] = column
    with pytest.raises(SteepestError, match="skew"):
        steepest.save(detector, tmp_path / "m.steepest")
        steepest.load(tmp_path / "m.steepest")


@pytest.mark.parametrize("rows", [20, 200])
def test_outliers_that_tail_off_do_not_hide_each_other(rows):
    X = np.random.default_rng(0).normal(size=(rows, 1))
    tail = [19, 12, 7.5, -8, 5, -6, -4][: rows // 20]
    X[: len(tail), 0] = tail
    assert GaussianDetector().fit(X).predict(X)[0] == -1


@pytest.mark.parametrize("means", [(1, 0.1), (3, 0.02), (0.02,) * 5])
def test_the_false_alarm_rate_holds_on_counts(means):
    tables = np.random.default_rng(0).poisson(means, (3, 2, 3000, len(means)))
    rates = [np.mean(GaussianDetector().fit(X).predict(new) == -1) for X, new in tables]
    assert np.mean(rates) < 0.014


def test_one_mode_among_dozens_is_told_from_the_rest():
    X, mode = make_blobs(3000, 4, centers=40, cluster_std=0.4, random_state=0)
    scores = GaussianDetector().fit(X[:2000][mode[:2000] > 4]).score_samples(X[2000:])
    assert roc_auc_score(mode[2000:] > 4, scores) > 0.98


def test_the_kernel_density_is_its_formula_and_skips_a_row_itself():
    rng = np.random.default_rng(0)
    Z, new = rng.normal(size=(2, 200, 3)) @ rng.normal(size=(3, 3))
    density = NeighbourDensity.fit(Z, -(Z**2).sum(axis=1), 1.0, 1)
    for rows in (new, Z):
        plain = cdist(rows @ density.whitening, Z @ density.whitening)
        distances = np.where(plain < 1e-9, np.inf, np.hypot(plain, density.penalty))
        terms = np.take_along_axis(distances / density.bandwidth, distances.argsort()[:, :8], 1)
        np.testing.assert_allclose(density.log_density(rows), -terms.mean(axis=1), rtol=1e-5)
    density = replace(density, penalty=np.zeros(len(Z)))
    total = density.feature_contributions(new).sum(axis=1)
    np.testing.assert_allclose(total, -density.log_density(new), rtol=1e-5)


def test_a_value_too_rare_for_the_sample_does_not_outweigh_a_wild_number():
    X = np.c_[servers(60_000), np.eye(60_000, 3)]
    rows = np.c_[np.tile([50, 40, 1, 0], (4, 1)), np.eye(4, 3)]
    rows[3, 3] = 12
    assert GaussianDetector().fit(X).score_samples(rows).argmin() == 3


def test_a_break_in_a_log_does_not_hide_a_wild_number():
    X = servers(3000)
    X[2500:, 2] *= 1e4
    detector = GaussianDetector(time_ordered=True).fit(X)
    assert detector.predict([[50, 40, 1, 0], [50, 40, 1, 19]]).tolist() == [1, -1]


def test_a_wild_number_is_flagged_in_a_small_wide_table():
    for X in np.random.default_rng(0).normal(size=(2, 80, 50)):
        X[5, 1] = 19
        assert GaussianDetector().fit(X).predict(X)[5] == -1


def test_a_routine_count_does_not_hide_an_odd_combination():
    errors = np.random.default_rng(0).poisson(0.05, 3000)
    detector = GaussianDetector().fit(np.c_[servers(3000), errors])
    assert detector.predict([[50, 40, 1, 0, 1], [50, 48, 1, 0, 0]]).tolist() == [1, -1]


def test_a_long_fault_is_flagged_and_a_recurring_state_is_not():
    row = np.arange(4000)
    for is_high, expected in (((row > 2400) & (row < 2800), 1), (row % 200 < 20, 0)):
        X = servers(4000)
        X[is_high, 3] += 20
        flags = GaussianDetector(time_ordered=True).fit(X).predict(X[is_high]) == -1
        assert flags.mean() == pytest.approx(expected, abs=0.1)


def test_a_trend_is_expected_to_go_on_and_not_back():
    sales = (1000 + 2 * np.arange(900)) * np.random.default_rng(0).lognormal(0, 0.04, 900)
    detector = GaussianDetector(time_ordered=True).fit(sales[:700, None])
    assert (detector.predict(sales[700:, None]) == -1).mean() < 0.02
    assert detector.predict([[0]])[0] == -1
