import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble, tree
from sklearn.datasets import load_digits, make_classification, make_friedman1
from sklearn.model_selection import train_test_split

from steepest import trees

pytestmark = pytest.mark.kernels

PETS = np.array([1, 1, 1, 1, 1, 0, 0, 0, 0, 0])


@pytest.mark.parametrize(
    ("positives", "negatives", "bits"), [(4, 1, 0.2781), (4, 3, 0.0349), (3, 1, 0.1245)]
)
def test_worked_information_gains(positives, negatives, bits):
    goes_left = np.concatenate([np.arange(5) < positives, np.arange(5) < negatives])
    model = trees.DecisionTreeClassifier(criterion="entropy").fit(goes_left[:, None], PETS)
    assert model.tree_.gain[0] == pytest.approx(bits, abs=5e-5)
    assert model.tree_.impurity[0] == pytest.approx(1)


@pytest.mark.parametrize(
    "rule",
    [
        {"max_depth": 5},
        {"max_leaf_nodes": 40},
        {"min_samples_leaf": 100},
        {"min_samples_split": 0.05},
        {"min_impurity_decrease": 0.02},
        {"min_weight_fraction_leaf": 0.02},
    ],
    ids=str,
)
def test_thresholds_and_stopping_rules_are_scikit_learns_on_ten_thousand_rows(rule):
    X, y = make_friedman1(10_000, 5, noise=1, random_state=0)
    X, weights = X.astype(np.float32), np.random.default_rng(0).uniform(0.5, 2, len(y))
    ours = trees.DecisionTreeRegressor(**rule).fit(X, y, weights)
    theirs = tree.DecisionTreeRegressor(**rule).fit(X, y, weights)
    np.testing.assert_array_equal(np.sort(ours.tree_.threshold), np.sort(theirs.tree_.threshold))
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X))
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-8)


@pytest.mark.parametrize("criterion", ["gini", "entropy"])
@pytest.mark.parametrize("classes", [2, 4])
def test_classification_matches_scikit_learn(criterion, classes):
    X, y = make_classification(3000, 8, n_informative=5, n_classes=classes, random_state=0)
    rules = {"criterion": criterion, "min_impurity_decrease": 0.005, "class_weight": {0: 2.5}}
    ours = trees.DecisionTreeClassifier(**rules).fit(X, y)
    theirs = tree.DecisionTreeClassifier(**rules).fit(X, y)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-9)


def test_a_split_that_gains_nothing_can_open_the_way():
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    assert trees.DecisionTreeClassifier().fit(X, y).predict(X).tolist() == y


def test_a_full_tree_gives_back_its_targets_exactly():
    random = np.random.default_rng(0)
    X, y = 1e9 + random.random((2000, 2)), random.standard_cauchy(2000)
    np.testing.assert_array_equal(trees.DecisionTreeRegressor().fit(X, y).predict(X), y)


def test_constant_features_do_not_end_a_forests_growth():
    X = np.zeros((400, 50))
    X[:, 17] = np.arange(400) % 100
    model = trees.RandomForestClassifier(5, bootstrap=False).fit(X, X[:, 17] % 2)
    assert model.score(X, X[:, 17] % 2) == 1


def test_rules_use_the_users_names_and_levels():
    frame = pd.DataFrame(
        {"ears": ["pointy"] * 4 + ["floppy"] * 6, "kg": [3, 4, 4, 5, 2, 9, 11, np.nan, 15, 1.5]}
    )
    y = ["cat"] * 3 + ["dog", "hare", "dog", "dog", "dog", "dog", "hare"]
    model = trees.DecisionTreeClassifier(criterion="entropy").fit(frame, y)
    assert model.export_text().splitlines() == [
        "if kg <= 4.5:",
        "    if ears in {floppy}: hare (100%), 2 rows",
        "    if ears not in {floppy}: cat (100%), 3 rows",
        "if kg > 4.5 or missing: dog (100%), 5 rows",
    ]
    assert "split further" in model.export_text(max_depth=1)
    words = [text.get_text() for text in model.plot().figure().axes[0].texts]
    assert "kg <= 4.5" in words
    assert "cat (100%)\n3 rows" in words


def test_forests_are_as_accurate_as_scikit_learns():
    X, X_new, y, y_new = train_test_split(*load_digits(return_X_y=True), random_state=0)
    ours = trees.RandomForestClassifier(oob_score=True).fit(X, y)
    theirs = ensemble.RandomForestClassifier(oob_score=True, random_state=0).fit(X, y)
    assert ours.score(X_new, y_new) == pytest.approx(theirs.score(X_new, y_new), abs=0.015)
    assert ours.oob_score_ == pytest.approx(theirs.oob_score_, abs=0.015)
    assert np.corrcoef(ours.feature_importances_, theirs.feature_importances_)[0, 1] > 0.97


def test_out_of_bag_score_sees_through_memorised_noise():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(1000, 5)), random.normal(size=1000)
    model = trees.RandomForestRegressor(50, oob_score=True).fit(X, y)
    assert model.score(X, y) > 0.8
    assert -0.2 < model.oob_score_ < 0.02


def test_a_bootstrap_holds_about_63_percent_of_the_rows():
    X, y = make_friedman1(5000, random_state=0)
    forest = trees.RandomForestRegressor(10, max_depth=1).fit(X, y).trees_
    drawn = forest.row_counts[forest.roots[:-1]]
    assert drawn.mean() / 5000 == pytest.approx(1 - 1 / np.e, abs=0.01)
    assert len(set(drawn)) > 5
