"""Save models of the current format, with their predictions: python tests/storage/make_fixture.py

Run it once for each new format. The files of a released format must never be made again.
"""

import json
from pathlib import Path

import numpy as np
from test_saved_files import ROWS, answers

import steepest
from steepest import linear, neural, trees
from steepest.anomaly import GaussianDetector
from steepest.cluster import KMeans
from steepest.decomposition import PCA
from steepest.jobs.cluster import cluster
from steepest.jobs.detect import detect
from steepest.jobs.pca import pca
from steepest.recommend import CollaborativeFilter, TwoTower
from steepest.rl import DQN, MDP
from steepest.storage import FORMAT

HERE = Path(__file__).parent
PENGUINS = HERE.parents[1] / "examples" / "penguins.csv"


def save_table_models():
    def train(target, model, **params):
        return steepest.train(PENGUINS, target, model=model, params=params, diagnose=False).model

    models = {
        "boosting": train("sex", "boosting", n_estimators=5, max_depth=2),
        "forest": train("species", "forest", n_estimators=3, max_depth=3),
        "linear": train("body_mass_g", "linear", degree=1),
        "tree": train("species", "tree", max_depth=2),
        "curves": train("sex", "linear", degree=2, knots=1, landmarks=5),
        "cluster": cluster(PENGUINS, k=3).model,
        "pca": pca(PENGUINS, components=2).model,
        "detect": detect(PENGUINS, drop=["species", "island", "sex"]).model,
    }
    steepest.save(models, HERE / f"format-{FORMAT}.steepest")
    predictions = {
        name: steepest.predict(model, PENGUINS)[::40, 8:].to_dict(as_series=False)
        for name, model in models.items()
    }
    (HERE / f"format-{FORMAT}.json").write_text(json.dumps(predictions) + "\n")


def save_methods():
    y = ROWS[:, 0] + ROWS[:, 1] ** 2
    events = {
        "user": [f"u{row % 9}" for row in range(60)],
        "item": [row * 5 % 11 for row in range(60)],
        "rating": np.round(2 * y + 2),
    }
    kinds = {"item": list(range(11)), "kind": list("aabbccaabbc")}
    signals = [neural.Conv1D(2, 3), neural.MaxPool1D(2), neural.Flatten(), neural.Dense(1)]
    images = [neural.Conv2D(2, 3), neural.BatchNorm(), neural.GlobalAveragePool(), neural.Dense(1)]
    models = {
        "least squares": linear.LinearRegression().fit(ROWS, y),
        "logistic": linear.LogisticRegression().fit(ROWS, y > 0.5),
        "boosting": trees.GradientBoostingRegressor(3, min_samples_leaf=5).fit(ROWS, y),
        "forest": trees.RandomForestRegressor(2, max_depth=2).fit(ROWS, y),
        "tree": trees.DecisionTreeRegressor(max_depth=2).fit(ROWS, y),
        "k-means": KMeans(2).fit(ROWS),
        "components": PCA(2).fit(ROWS),
        "detector": GaussianDetector().fit(ROWS),
        "classifier network": neural.MLPClassifier((3,), max_iter=2).fit(ROWS, y > 0.5),
        "regressor network": neural.MLPRegressor((3,), max_iter=2).fit(ROWS, y),
        "signals": neural.Sequential(signals).fit(ROWS, y, epochs=1),
        "images": neural.Sequential(images).fit(ROWS.reshape(-1, 4, 4), y, epochs=1),
        "recommender": CollaborativeFilter(n_factors=2).fit(events),
        "recommender of clicks": CollaborativeFilter("implicit", n_factors=2).fit(events),
        "recommender of towers": TwoTower(n_factors=2, hidden_layer_sizes=(3,), max_iter=2).fit(
            events, item_features=kinds
        ),
        "agent": DQN("CartPole-v1", hidden_layer_sizes=(4,), buffer_size=128, learning_starts=64),
        "process": MDP.from_transitions([(1, "go", 2, 1.0, 3)], gamma=0.5, terminal=[2]),
    }
    models["agent"].learn(256)
    path = HERE / f"format-{FORMAT}-methods.steepest"
    steepest.save(models, path)
    expected = {name: np.ravel(answers(name, model)).tolist() for name, model in models.items()}
    path.with_suffix(".json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    save_table_models()
    save_methods()
