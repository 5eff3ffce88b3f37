import numpy as np
import polars as pl
import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import steepest
from steepest.model_selection.cross_validation import CrossValidator
from steepest.model_selection.dataset import Dataset
from steepest.model_selection.metrics import get_metric
from steepest.model_selection.splits import plan_split
from steepest.model_selection.trials import SkippedError, Trial
from steepest.tables import Schema
from steepest.trees import RandomForestRegressor

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(120, 3))
Y = X[:, 0] + RANDOM.normal(size=120)


def validator(y=Y, classes=None, weights=None):
    task = "classification" if classes else "regression"
    plan = plan_split(X, y, task)
    data = Dataset(
        X=X,
        frame=pl.DataFrame(),
        schema=Schema(()),
        y=y,
        positions=np.arange(len(y)),
        classes=classes,
        weights=weights,
    )
    return CrossValidator(data=data, plan=plan, folds=plan.folds(), metric=get_metric(None, task))


@pytest.mark.parametrize("cache_key", [None, "scaled"])
def test_predictions_are_those_of_scikit_learn(cache_key):
    weights = np.linspace(0.5, 2, len(Y))
    cv, model = validator(weights=weights), make_pipeline(StandardScaler(), Ridge(30))
    expected = cross_val_predict(model, X, Y, cv=cv.folds, params={"ridge__sample_weight": weights})
    trial = Trial(estimator=model, cache_key=cache_key)
    np.testing.assert_allclose(cv.predictions(trial, cv.all_folds), expected[cv.rows(cv.all_folds)])
    rmse = np.average((expected - Y) ** 2, weights=weights) ** 0.5
    assert cv.error(trial, cv.all_folds) == pytest.approx(rmse)


@pytest.mark.filterwarnings("ignore:Number of classes in training fold")
def test_a_class_that_a_fold_lacks_keeps_its_column():
    y = np.where(np.arange(len(Y)) == 7, 1, 2 * (Y > 0))
    cv, model = validator(y, classes=["a", "b", "c"]), LogisticRegression()
    expected = cross_val_predict(model, X, y, cv=cv.folds, method="predict_proba")
    predictions = cv.predictions(Trial(estimator=model), cv.all_folds)
    np.testing.assert_allclose(predictions, expected[cv.rows(cv.all_folds)])


def test_trials_with_one_key_fit_their_first_stage_once_a_fold():
    fitted = []

    class Counted(TransformerMixin, BaseEstimator):
        def fit_transform(self, X, y=None):
            fitted.append(len(X))
            self.n_features_in_ = X.shape[1]
            return X

        def fit(self, X, y=None):
            return self

        def transform(self, X):
            return X

    cv = validator()
    for alpha in (1, 10, 100):
        cv.error(Trial(estimator=make_pipeline(Counted(), Ridge(alpha)), cache_key=0), cv.all_folds)
    assert fitted == [96] * 5


def test_a_failed_fit_is_recorded_and_skips_what_needs_it():
    cv, trial = validator(), Trial(estimator=Ridge(alpha=-1))
    cv.run([trial], cv.all_folds)
    assert len(trial.failures) == 5
    with pytest.raises(SkippedError, match="the model failed with InvalidParameterError"):
        cv.error(trial, cv.all_folds)


def test_the_diagnosis_reuses_the_fits_of_the_search(monkeypatch):
    fits, fit = [], RandomForestRegressor.fit

    def counted(self, X, *arguments, **options):
        fits.append((self.max_depth, self.min_samples_leaf, self.n_estimators, X.tobytes()))
        return fit(self, X, *arguments, **options)

    monkeypatch.setattr(RandomForestRegressor, "fit", counted)
    frame = pl.DataFrame(X).with_columns(y=Y)
    result = steepest.train(frame, "y", model="forest", params={"max_depth": 3})
    assert result.diagnosis.errors.validation == result.targets[0].leaderboard[0]["score"]
    assert len(fits) > 7 and len(set(fits)) == len(fits)
