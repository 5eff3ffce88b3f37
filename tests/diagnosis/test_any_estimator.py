"""Whatever the estimator and the kind of table, nothing crashes and every step can be fitted."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

from steepest import diagnose
from steepest.trees import GradientBoostingRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
rng = np.random.default_rng(0)
X = rng.normal(size=(200, 3))
y = X[:, 0] + X[:, 1] * X[:, 2] + 0.3 * rng.normal(size=200)
labels = np.where(y > 0, "yes", "no")
frame = pd.DataFrame(X, columns=["a", "b", "c"], index=np.arange(200)[::-1] * 3)
frame["town"] = pd.Categorical(rng.choice(["Ely", "Rye", "Hay"], 200))
texts = [" ".join([*rng.choice(["red", "old", "big"], 3), label]) for label in labels]
by_name = make_column_transformer((StandardScaler(), ["a", "b", "c"]), (OneHotEncoder(), ["town"]))
CASES = {
    "no probabilities": (SVC(), X, labels, {}),
    "margins ranked": (SVC(), X, labels, {"metric": "roc_auc"}),
    "a class of one row": (KNeighborsClassifier(), X * [1, 100, 1], np.r_[9, y[1:] > 0], {}),
    "network": (
        MLPRegressor(hidden_layer_sizes=4, solver="lbfgs", max_iter=15),
        X.astype("f4"),
        y[:, None],
        {},
    ),
    "columns by name": (make_pipeline(by_name, Ridge()), frame, pd.Series(np.exp(y)), {}),
    "weights": (make_pipeline(by_name, Ridge()), frame, y, {"sample_weight": 1 + (y > 0)}),
    "groups": (Ridge(), pd.DataFrame(X), y, {"groups": np.arange(200) // 5}),
    "polars": (GradientBoostingRegressor(20), pl.from_pandas(frame), y, {"metric": "mae"}),
    "lists": (LogisticRegression(), X.tolist(), (y > 0).tolist(), {"metric": "f1"}),
    "a search": (GridSearchCV(Ridge(), {"alpha": [1, 10]}, cv=2), X, y, {}),
    "ignores X": (DummyRegressor(), X, y, {}),
    "no noise": (Ridge(1e-12), X, X.sum(axis=1), {}),
    "sparse": (LogisticRegression(), sparse.coo_array(X), labels, {}),
    "texts": (make_pipeline(TfidfVectorizer(), MultinomialNB()), texts, labels, {}),
}


@pytest.mark.parametrize("name", CASES)
def test_a_whole_diagnosis(name):
    model, table, target, options = CASES[name]
    diagnosis = diagnose(model, table, target, **options)
    assert len(diagnosis.forecast) == 3
    assert not [reason for reason in diagnosis.skipped.values() if "not a table" not in reason]
    assert diagnosis.next_steps
    for step in diagnosis.next_steps:
        assert len(clone(step.estimator).fit(table, np.ravel(target)).predict(table)) == 200
    json.dumps(diagnosis.to_dict(), allow_nan=False)
    assert " nan" not in diagnosis.report().to_text(whole=True)


def test_weights_reach_the_fits_and_the_scores():
    spoiled, weights = np.where(np.arange(200) % 2, 100.0, X[:, 0]), 1.0 - np.arange(200) % 2
    diagnosis = diagnose(
        make_pipeline(StandardScaler(), Ridge(1e-6)), X, spoiled, sample_weight=weights
    )
    assert diagnosis.errors.validation < 1e-4


def test_repeated_texts_and_sparse_rows_stay_with_their_duplicates():
    rng = np.random.default_rng(0)
    texts = [" ".join(f"w{word}" for word in rng.integers(50, size=6)) for _ in range(100)] * 2
    y = np.tile(rng.random(100), 2)
    vectoriser, nearest = CountVectorizer(), KNeighborsRegressor(1)
    for model, X in (
        (make_pipeline(vectoriser, nearest), texts),
        (nearest, vectoriser.fit_transform(texts)),
    ):
        errors = diagnose(model, X, y, parts="forecast").errors
        assert errors.validation > errors.trivial
