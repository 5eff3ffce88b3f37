"""Bare estimators and scikit-learn pipelines, in ONNX Runtime."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import preprocessing
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import steepest
from steepest import linear, neural, trees
from steepest.anomaly import GaussianDetector
from steepest.cluster import KMeans
from steepest.decomposition import PCA
from steepest.tables import TableEncoder

ROWS = np.random.default_rng(0).normal(size=(400, 4)) * [1, 2, 0.1, 3] + [0, 5, 1, -2]
X, NEW = ROWS[:200], ROWS[200:]
AMOUNTS = np.exp(X[:, 0] / 2 + X[:, 1] / 5)
GRADES = np.array(["low", "middle", "high"])[np.digitize(X[:, 0] + X[:, 3] / 3, [-1, 0])]
LOSSES = "squared_error absolute_error quantile huber poisson gamma tweedie"


@pytest.mark.parametrize(
    "model",
    [
        linear.LinearRegression(),
        linear.Lasso(0.1),
        linear.GammaRegressor(),
        linear.TweedieRegressor(power=0),
        trees.DecisionTreeRegressor(),
        trees.DecisionTreeRegressor(min_samples_leaf=200),
        trees.RandomForestRegressor(3, splitter="random"),
        *(trees.GradientBoostingRegressor(3, loss=loss) for loss in LOSSES.split()),
        neural.MLPRegressor((5, 3), "tanh", max_iter=2, non_negative=True),
        make_pipeline(preprocessing.StandardScaler(), trees.DecisionTreeRegressor()),
        make_pipeline(preprocessing.MinMaxScaler((-2, 1), clip=True), linear.Ridge()),
        make_pipeline(preprocessing.RobustScaler(), "passthrough", PCA(2), linear.Ridge()),
        make_pipeline(preprocessing.MaxAbsScaler(), linear.MeanNormalizer(), linear.Ridge()),
    ],
    ids=repr,
)
def test_regressors(exported, model):
    run = exported(model := clone(model).fit(X, AMOUNTS))
    run.assert_close(run(NEW)["prediction"], model.predict(NEW))


@pytest.mark.parametrize(
    "labels", [GRADES, X[:, 0] > 0, 7 * (X[:, 0] > 1), np.ones(200)], ids=["3", "bool", "int", "1"]
)
@pytest.mark.parametrize(
    "model",
    [
        linear.LogisticRegression(),
        trees.RandomForestClassifier(4, min_samples_leaf=2),
        trees.GradientBoostingClassifier(3),
        neural.MLPClassifier((5,), "logistic", max_iter=2),
    ],
    ids=lambda model: type(model).__name__,
)
def test_classifiers(exported, model, labels):
    run = exported(model := clone(model).fit(X, labels))
    outputs = run(NEW)
    run.assert_close(outputs["probabilities"], model.predict_proba(NEW))
    assert outputs["prediction"].tolist() == model.predict(NEW).tolist()


def test_thresholds_several_targets_and_several_labels(exported):
    for model in (
        linear.LogisticRegression(threshold=0.1).fit(X, GRADES == "low"),
        linear.Ridge().fit(X, X[:, :2] ** 2),
        neural.MLPRegressor((5,), max_iter=2).fit(X, X[:, :2] ** 2),
        neural.MLPClassifier((5,), max_iter=2).fit(X, (X[:, :3] > [0, 5, 1]).astype(int)),
    ):
        run = exported(model)
        run.assert_close(run(NEW)["prediction"], model.predict(NEW))


def test_k_means_and_pca(exported):
    run = exported(kmeans := KMeans(5).fit(X + 1e9))
    outputs = run(NEW + 1e9)
    run.assert_close(outputs["prediction"], kmeans.predict(NEW + 1e9))
    run.assert_close(outputs["distance"], kmeans.transform(NEW + 1e9).min(axis=1))
    run = exported(pca := PCA(2, whiten=True).fit(X.astype(np.float32)))
    run.assert_close(run(NEW)["prediction"], pca.transform(NEW))


def test_trees_take_named_columns_with_gaps_and_categories(exported):
    rng = np.random.default_rng(0)
    levels, size = rng.integers(300, size=3000), rng.normal(size=3000)
    is_gap = rng.random((2, 3000)) < 0.1
    y = np.sin(levels) + size + levels % 3 + 4 * is_gap.sum(axis=0)
    town = np.where(is_gap[0], None, levels.astype(str).astype(object))
    rows = pd.DataFrame({"town": town, "size": np.where(is_gap[1], np.nan, size)})
    rows["floor"] = pd.Categorical(levels % 3)
    model = trees.RandomForestRegressor(3).fit(rows[:1000], y[:1000])
    run = exported(model)
    cells = pl.DataFrame({"town": town.tolist(), "size": rows["size"].to_numpy()})
    cells = cells.with_columns(floor=pl.Series(levels % 3).cast(pl.String))
    run.assert_close(run(cells)["prediction"], model.predict(rows))


def test_a_forest_for_many_classes_is_not_copied_for_each(exported):
    forests = [trees.RandomForestClassifier(5).fit(X, np.arange(200) % k) for k in (3, 50)]
    few, many = (exported(forest).result.n_bytes / len(forest.trees_.links) for forest in forests)
    assert many < 3 * few


@pytest.mark.parametrize(
    "steps",
    [
        (TableEncoder(), trees.GradientBoostingClassifier(3)),
        (TableEncoder("numeric"), preprocessing.StandardScaler(), linear.LogisticRegression()),
    ],
)
def test_pipelines_that_start_with_the_table_encoder(exported, examples, steps):
    rows = steepest.read_table(examples / "penguins.csv")
    model = make_pipeline(*steps).fit(rows.drop("species"), rows["species"])
    run = exported(model)
    run.assert_close(run(rows)["probabilities"], model.predict_proba(rows))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Ridge().fit(X, AMOUNTS), "This Ridge cannot be exported. Use a model from train"),
        (lambda: GaussianDetector().fit(X), "This GaussianDetector cannot"),
        (
            lambda: make_pipeline(preprocessing.Normalizer(), linear.Ridge()).fit(X, AMOUNTS),
            "This Normalizer cannot",
        ),
        (
            lambda: make_pipeline(KMeans(2), linear.Ridge()).fit(X, AMOUNTS),
            "This KMeans can only be exported as the last step",
        ),
        (linear.Ridge, "not fitted"),
        (lambda: None, "This NoneType cannot"),
    ],
)
def test_anything_else_is_refused_by_name(exported, make, message):
    with pytest.raises(steepest.SteepestError, match=message):
        exported(make())
