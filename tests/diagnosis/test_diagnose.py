"""Verdicts, steps and forecasts on models whose faults are known by construction."""

import json

import numpy as np
import pytest
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.datasets import make_circles, make_classification, make_friedman1
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import precision_recall_fscore_support, root_mean_squared_error
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_predict, cross_validate
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from steepest import SteepestError, diagnose
from steepest.diagnosis.forecast import extrapolate
from steepest.diagnosis.records import Curve
from steepest.model_selection.intervals import Estimate
from steepest.trees import RandomForestRegressor


def plane(rows, columns=5, noise=1.0, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns))
    return X, X[:, :4] @ [1.0, -1.2, 0.8, 1.1] + noise * rng.normal(size=rows)


def friedman(rows, seed=0, columns=6):
    return make_friedman1(rows, columns, noise=1.0, random_state=seed)


@pytest.mark.parametrize(
    ("model", "make", "verdict"),
    [
        (Ridge(), friedman, "underfit"),
        (Ridge(alpha=1e5), plane, "underfit"),
        (DecisionTreeRegressor(), plane, "overfit"),
        (KNeighborsRegressor(1), plane, "overfit"),
        (LinearRegression(), lambda rows, seed: friedman(rows, seed, 120), "both"),
    ],
)
def test_a_planted_fault_is_named_and_the_first_step_helps_on_fresh_rows(model, make, verdict):
    X, y = make(3000, seed=1)
    rows = 500
    diagnosis = diagnose(model, X[:rows], y[:rows])
    assert (diagnosis.verdict, diagnosis.skipped) == (verdict, {})
    step = diagnosis.next_steps[0]
    before, after = (
        root_mean_squared_error(y[rows:], clone(one).fit(X[:rows], y[:rows]).predict(X[rows:]))
        for one in (model, step.estimator)
    )
    assert step.helped
    assert before - after == pytest.approx(step.gain, rel=0.4)


def test_noise_is_not_underfitting_and_the_words_claim_no_more_than_was_found():
    diagnosis = diagnose(Ridge(), *plane(1000, noise=4))
    assert diagnosis.verdict == "good"
    assert diagnosis.errors.baseline_source == "no better model found"
    assert diagnosis.findings == []
    assert not any(step.helped for step in diagnosis.next_steps)
    assert {"restrain", "free", "drop", "add", "switch"} <= {
        one.kind for one in diagnosis.next_steps
    }


def test_a_forest_is_not_overfit_for_its_training_error_alone():
    diagnosis = diagnose(RandomForestRegressor(30), *friedman(1000))
    assert diagnosis.errors.training < diagnosis.errors.validation / 2
    assert diagnosis.verdict == "good"


def test_few_rows_are_unclear_and_skip_what_they_cannot_support():
    diagnosis = diagnose(Ridge(), *plane(18))
    assert diagnosis.verdict == "unclear"
    assert diagnosis.forecast == []
    assert {"Forecast", "Weak segments"} <= diagnosis.skipped.keys()


def test_the_users_baseline_decides():
    X, y = plane(600)
    assert diagnose(Ridge(), X, y, baseline=0.5).verdict == "underfit"
    diagnosis = diagnose(Ridge(), *friedman(600), metric="r2", baseline=0.7)
    assert (diagnosis.verdict, diagnosis.errors.baseline) == ("good", pytest.approx(0.3))
    with pytest.raises(SteepestError, match="at most 1"):
        diagnose(Ridge(), X, y, metric="r2", baseline=95)


def test_errors_and_gains_are_those_of_scikit_learn():
    X, y = plane(300)
    folds, model = KFold(4, shuffle=True, random_state=0), Ridge(alpha=3000)
    diagnosis = diagnose(model, X, y, cv=folds)

    def error(one):
        return root_mean_squared_error(y, cross_val_predict(one, X, y, cv=folds))

    scores = cross_validate(
        model, X, y, cv=folds, scoring="neg_mean_squared_error", return_train_score=True
    )
    assert diagnosis.errors.validation == pytest.approx(error(model))
    assert diagnosis.errors.training == pytest.approx(np.sqrt(-scores["train_score"].mean()))
    step = next(step for step in diagnosis.next_steps if step.kind == "free")
    assert step.gain == pytest.approx(error(model) - error(clone(model).set_params(**step.params)))
    assert step.low < step.gain < step.high
    gains = [step.gain for step in diagnosis.next_steps]
    assert gains == sorted(gains, reverse=True)


def test_class_scores_are_those_of_scikit_learn():
    X, y = make_classification(300, 6, n_informative=4, n_classes=3, random_state=0)
    y, folds = np.array(["ant", "bee", "cat"])[y], StratifiedKFold(3)
    diagnosis = diagnose(LogisticRegression(), X, y, metric="f1", cv=folds)
    expected = precision_recall_fscore_support(
        y, cross_val_predict(LogisticRegression(), X, y, cv=folds)
    )
    for key, values in zip(("precision", "recall", "f1", "rows"), expected, strict=True):
        assert [one[key] for one in diagnosis.classes] == pytest.approx(values)


def test_the_right_degree_is_found_and_drawn():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (400, 1))
    y = x[:, 0] ** 3 - 2 * x[:, 0] + 0.3 * rng.normal(size=400)
    diagnosis = diagnose(make_pipeline(PolynomialFeatures(1), StandardScaler(), Ridge(0.01)), x, y)
    assert diagnosis.next_steps[0].params == {"polynomialfeatures__degree": 3}
    assert {curve.against for curve in diagnosis.curves} == {"rows", "size", "penalty"}


def test_two_features_get_a_boundary_and_squares_for_rings():
    diagnosis = diagnose(
        LogisticRegression(), *make_circles(500, noise=0.15, factor=0.5, random_state=0)
    )
    assert diagnosis.verdict == "underfit"
    assert diagnosis.next_steps[0].kind == "add"
    assert diagnosis.prediction_charts[-1].title == "Decision boundary"


def test_choosing_columns_gains_nothing_over_guessing_on_pure_noise():
    rng = np.random.default_rng(0)
    diagnosis = diagnose(LinearRegression(), rng.normal(size=(150, 60)), rng.normal(size=150))
    step = next(step for step in diagnosis.next_steps if step.kind == "drop")
    assert diagnosis.verdict == "overfit"
    assert diagnosis.errors.validation - step.gain > 0.99 * diagnosis.errors.trivial


def test_an_infinite_log_loss_gives_way_to_the_brier_score_unless_asked_for():
    X, y = make_classification(200, 5, flip_y=0.2, random_state=0)
    assert diagnose(DecisionTreeClassifier(), X, y).metric.name == "brier"
    assert diagnose(DecisionTreeClassifier(), X, y, metric="log_loss").metric.name == "log_loss"


def test_the_forecast_for_least_squares_follows_the_textbook():
    """With n features and m rows, the expected squared error is σ²(1 + n / (m − n − 1))."""
    rows = np.array([100, 200, 400, 800])
    curve = Curve(
        "rows", "rows", rows.tolist(), np.sqrt(1 - 60 / rows), np.sqrt(1 + 60 / (rows - 61))
    )
    now = curve.validation[-1]
    forecast = extrapolate(
        curve, np.array([0.04, 0.02, 0.01, 0]), Estimate(now, now - 0.04, now + 0.04), 1000
    )
    assert [one.rows for one in forecast] == [2000, 4000, 10_000]
    for one in forecast:
        truth = np.sqrt(1 + 60 / (one.rows - 61))
        assert one.low < truth < one.high
        assert one.error == pytest.approx(truth, rel=0.03)


def test_more_rows_are_promised_to_help_only_where_they_can():
    line, tree = (
        diagnose(one, *friedman(800), parts="forecast")
        for one in (Ridge(), DecisionTreeRegressor())
    )
    assert line.forecast[-1].saving < 0.03
    assert tree.forecast[-1].saving > 0.15
    assert (tree.next_steps, list(tree.skipped)) == ([], ["Verdict", "Findings"])


def test_the_validation_error_is_shown_with_the_rows_that_its_fits_had():
    page = diagnose(Ridge(), *friedman(800), cv=4, parts="forecast").report().to_html()
    assert "600 rows (as validated)" in page
    assert "a fit to all 800 rows" in page


class Picky(RegressorMixin, BaseEstimator):
    def __init__(self, min_rows=0):
        self.min_rows = min_rows

    def fit(self, X, y):
        if len(y) < self.min_rows:
            raise RuntimeError("too little")
        self.coef_ = np.linalg.lstsq(X, y)[0]
        return self

    def predict(self, X):
        return X @ self.coef_


def test_failures_are_skipped_with_their_reason():
    X, y = plane(600)
    diagnosis = diagnose(Picky(min_rows=400), X, y)
    assert (diagnosis.verdict, diagnosis.forecast) == ("good", [])
    assert "too little" in diagnosis.skipped["Forecast"]
    diagnosis = diagnose(Picky(min_rows=10_000), X, y)
    assert (diagnosis.verdict, diagnosis.errors) == ("unclear", None)
    assert "too little" in diagnosis.report().to_html()


def test_the_result_is_json_and_the_same_on_any_number_of_threads():
    X, y = friedman(400)
    model = DecisionTreeRegressor(max_features=3)
    one, two = (diagnose(model, X, y, n_jobs=n).to_dict() for n in (1, 2))
    assert json.dumps(one, allow_nan=False) == json.dumps(two, allow_nan=False)
    assert one["forecast"][0].keys() >= {"rows", "error", "low", "high"}
    assert one["next_steps"][0].keys() >= {"action", "gain", "low", "high"}
    assert model.random_state is None
    assert not hasattr(model, "tree_")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"estimator": Ridge}, "estimator object"),
        ({"y": np.zeros(7)}, "50 rows but y has 7"),
        ({"y": np.zeros((50, 2))}, "one at a time"),
        ({"y": np.full(50, np.nan)}, "missing"),
        ({"metric": "rmes"}, "Did you mean 'rmse'"),
        ({"metric": "f1"}, "for classification"),
        ({"estimator": LogisticRegression(), "y": np.ones(50)}, "one class"),
        ({"cv": [(np.arange(40), np.arange(30, 50))]}, "both sides"),
    ],
)
def test_bad_requests_name_their_cause(change, message):
    X, y = plane(50)
    with pytest.raises(SteepestError, match=message):
        diagnose(**{"estimator": Ridge(), "X": X, "y": y} | change)
