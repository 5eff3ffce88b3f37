"""The models in the fixture files, and the answers that each must keep giving."""

import dataclasses
import datetime
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import steepest
from steepest import linear, trees
from steepest.anomaly import GaussianDetector
from steepest.cluster import KMeans
from steepest.decomposition import PCA
from steepest.model_selection.dependence.time_columns import Clock
from steepest.models.blend import BlendMember
from steepest.models.formulas import Formula
from steepest.models.generators import FormulaFeatures
from steepest.models.history import History, NoCorrection
from steepest.models.networks import AveragedNetworksClassifier
from steepest.models.ngrams import Ngrams, TextScores
from steepest.models.pipeline import TablePipeline
from steepest.models.target_encoding import TargetEncoder
from steepest.recommend import CollaborativeFilter, TwoStage
from steepest.tables import ReadOptions, TableEncoder, load_table

PENGUINS = Path(__file__).parents[2] / "examples" / "penguins.csv"
STOPPED_AGENT = Path(__file__).parents[1] / "rl" / "format-1-stopped.steepest"
ROWS = np.sin(np.arange(60 * 16.0) ** 2).reshape(60, 16)
Y = ROWS[:, 0] + ROWS[:, 1] ** 2
NAMED_ROWS = pl.from_numpy(ROWS, orient="row")
EVENTS = {
    "user": [f"u{row % 9}" for row in range(60)],
    "item": [row * 5 % 11 for row in range(60)],
    "rating": np.round(2 * Y + 2),
}
KINDS = {"item": list(range(11)), "kind": list("aabbccaabbc")}


def sales():
    """A daily series with each kind of column, and a target with a long tail."""
    day = np.arange(240)
    wave = np.sin(day[:, None] ** 2 * np.arange(1.0, 4))
    words = np.array(["late", "kind", "cheap", "broken", "quick", "fresh", "lost"])
    return pl.DataFrame(
        {
            "day": [datetime.date(2020, 1, 1) + datetime.timedelta(int(one)) for one in day],
            "opened": [datetime.time(6 + one % 5, one * 7 % 60) for one in day],
            "shop": np.array(list("abcde"))[day * 3 % 5],
            "remark": [f"the parcel {one} was {' and '.join(words[one % 7 :: 3])}" for one in day],
            "price": np.where(day % 17 == 0, np.nan, 5 + wave[:, 0]),
            "visits": 20 + 9 * wave[:, 1],
            "on_offer": wave[:, 2] > 0,
            "amount": np.exp(2 * wave[:, 1] + wave[:, 0] + day / 200),
        }
    ).fill_nan(None)


def write_images(folder):
    from PIL import Image

    for number, row in enumerate(ROWS[:24]):
        pixels = (60 * row + 60 + 100 * (number % 2)).reshape(4, 4).astype(np.uint8)
        (folder / "ab"[number % 2]).mkdir(exist_ok=True)
        Image.fromarray(pixels).save(folder / "ab"[number % 2] / f"{number}.png")
    return folder


def penguin_models():
    def train(target, model, **params):
        return steepest.train(PENGUINS, target, model=model, params=params, diagnose=False).model

    return {
        "boosting": train("sex", "boosting", n_estimators=5, max_depth=2),
        "forest": train("species", "forest", n_estimators=3, max_depth=3),
        "linear": train("body_mass_g", "linear", degree=1),
        "tree": train("species", "tree", max_depth=2),
        "curves": train("sex", "linear", degree=2, knots=1, landmarks=5),
        "cluster": steepest.find_clusters(PENGUINS, k=3).model,
        "pca": steepest.find_components(PENGUINS, components=2).model,
        "detect": steepest.find_anomalies(PENGUINS, drop=["species", "island", "sex"]).model,
    }


def method_models():
    from steepest import neural
    from steepest.recommend import TwoTower
    from steepest.rl import DQN, MDP

    signals = [neural.Conv1D(2, 3), neural.MaxPool1D(2), neural.Flatten(), neural.Dense(1)]
    images = [neural.Conv2D(2, 3), neural.BatchNorm(), neural.GlobalAveragePool(), neural.Dense(1)]
    agent = DQN("CartPole-v1", hidden_layer_sizes=(4,), buffer_size=128, learning_starts=64)
    return {
        "least squares": linear.LinearRegression().fit(ROWS, Y),
        "logistic": linear.LogisticRegression().fit(ROWS, Y > 0.5),
        "boosting": trees.GradientBoostingRegressor(3, min_samples_leaf=5).fit(ROWS, Y),
        "forest": trees.RandomForestRegressor(2, max_depth=2).fit(ROWS, Y),
        "tree": trees.DecisionTreeRegressor(max_depth=2).fit(ROWS, Y),
        "k-means": KMeans(2).fit(ROWS),
        "components": PCA(2).fit(ROWS),
        "detector": GaussianDetector().fit(ROWS),
        "classifier network": neural.MLPClassifier((3,), max_iter=2).fit(ROWS, Y > 0.5),
        "regressor network": neural.MLPRegressor((3,), max_iter=2).fit(ROWS, Y),
        "signals": neural.Sequential(signals).fit(ROWS, Y, epochs=1),
        "images": neural.Sequential(images).fit(ROWS.reshape(-1, 4, 4), Y, epochs=1),
        "recommender": CollaborativeFilter(n_factors=2).fit(EVENTS),
        "recommender of clicks": CollaborativeFilter("implicit", n_factors=2).fit(EVENTS),
        "recommender of towers": TwoTower(n_factors=2, hidden_layer_sizes=(3,), max_iter=2).fit(
            EVENTS, item_features=KINDS
        ),
        "agent": agent.learn(256),
        "agent, stopped": steepest.load(STOPPED_AGENT)["agent"],  # It has a replay buffer.
        "process": MDP.from_transitions([(1, "go", 2, 1.0, 3)], gamma=0.5, terminal=[2]),
    }


def rarer_models():
    """The classes that the other two lack, and options that give a model other attributes."""
    from steepest import neural

    def train(target, model, features=None, **params):
        options = {"model": model, "params": params, "features": features, "diagnose": False}
        return steepest.train(sales(), target, **options).model

    signals = [neural.Conv1D(2, 3), neural.AveragePool1D(2), neural.Flatten(), neural.Dense(1)]
    images = [neural.Conv2D(2, 1), neural.Residual(2), neural.MaxPool2D(2), neural.AveragePool2D(2)]
    engineered = linear.EngineeredFeatures(
        products=[(0, 1)], ratios=[(2, 3)], logs=[4], log_offset=2
    )
    catalogue = {"user": np.arange(4000) % 40, "item": np.arange(4000)}
    with tempfile.TemporaryDirectory() as folder:
        pictures = steepest.train_images(write_images(Path(folder)), base="none", epochs=1).model
    # The default network would make the file many times larger.
    small = [neural.Normalize(), neural.Conv2D(2, 3), neural.GlobalAveragePool()]
    pixels = np.resize(100 * ROWS + 120, (8, *pictures.image_shape))
    pictures.network = neural.Sequential([*small, neural.Dense(2, "softmax")])
    pictures.network.fit(pixels, np.arange(8) % 2, epochs=1)
    return {
        "sales, log target": train("amount", "linear", ["day", "price", "visits"]),
        "sales, cubic": train("amount", "linear", ["shop", "price", "visits"], degree=3),
        "sales, every kind": train("amount", "linear", degree=1),
        "sales, two targets": train(
            ["on_offer", "amount"], "boosting", n_estimators=5, max_depth=2
        ),
        "sales, network": train("on_offer", "neural", hidden_layer_sizes=(3,), max_iter=2),
        "sales, ratio": steepest.find_anomalies(
            sales(), "on_offer", model="full", ratios=["amount/visits"]
        ).model,
        "encoder": TableEncoder("numeric").fit(sales()),
        "options": ReadOptions(decimal=",", types={"shop": "text"}, missing=["?"]),
        "note": load_table(PENGUINS).notes[0],
        "ridge": linear.Ridge(2.0).fit(NAMED_ROWS, Y),
        "descent": linear.LogisticRegression(solver="adam", threshold=0.17).fit(ROWS, Y > 0.5),
        "engineered": engineered.fit(ROWS),
        "normalizer": linear.MeanNormalizer().fit(ROWS),
        "early stopping": trees.GradientBoostingClassifier(
            4, early_stopping=True, min_samples_leaf=5, random_state=0
        ).fit(NAMED_ROWS, np.digitize(Y, [0, 1])),
        "out of bag": trees.RandomForestClassifier(12, max_depth=2, oob_score=True).fit(
            ROWS, Y > 0
        ),
        "signals": neural.Sequential(signals).fit(ROWS, Y, epochs=1),
        "images": neural.Sequential([*images, neural.Flatten(), neural.Dense(1)]).fit(
            ROWS.reshape(-1, 4, 4), Y, epochs=1
        ),
        "pictures": pictures,
        "recommender in stages": TwoStage(
            CollaborativeFilter(n_factors=2).fit(EVENTS), 5, categories=KINDS
        ),
        "recommender with an index": TwoStage(
            CollaborativeFilter("implicit", n_factors=2).fit(catalogue), 20, approximate=True
        ),
    }


def loss_models():
    from steepest import neural

    def train(**options):
        return steepest.train(sales(), "amount", diagnose=False, **options).model

    few = {"model": "boosting", "params": {"n_estimators": 5, "max_depth": 2}}
    return {
        "sales, exposure": train(exposure="visits", model="linear", features=["price", "shop"]),
        "sales, quantile": train(quantile=0.9, increasing="visits", **few),
        "lasso": linear.Lasso(0.01).fit(ROWS, Y),
        "elastic net": linear.ElasticNet(0.01).fit(ROWS, Y),
        "poisson": linear.PoissonRegressor().fit(ROWS, Y + 1),
        "gamma": linear.GammaRegressor().fit(ROWS, Y + 1),
        "tweedie": linear.TweedieRegressor(power=1.5).fit(ROWS, Y + 1),
        "counts": trees.GradientBoostingRegressor(3, loss="poisson").fit(ROWS, Y + 1),
        "half trained": neural.MLPRegressor((3,)).partial_fit(ROWS, Y),
    }


def generator_models():
    """Trees and networks with a series' history, a text's scores and formulas; and a forecast."""

    def train(features, **options):
        return steepest.train(sales(), "amount", features=features, diagnose=False, **options).model

    small = {"hidden_layer_sizes": (3,), "n_epochs": 2, "pieces": 2}
    rising = sales().with_columns(amount=pl.int_range(240) + pl.col("amount") / 9)
    days = steepest.train(rising, "amount", features="day", time="day", diagnose=False).model
    blend = days.predictors[0].estimator
    schema, rows = days.schema, days.read(rising)
    history = History(Clock.of(rows, "day"))
    pipeline = TablePipeline(
        TableEncoder("trees", schema), TargetEncoder(), NoCorrection(), None, [history], True
    )
    member = BlendMember(pipeline=pipeline.fit(rows, rising["amount"]), weight=1.0)
    days.predictors[0].estimator = dataclasses.replace(blend, members=[member])
    mixed = train("remark,price,visits", derive="ratio=visits/price", model="neural", params=small)
    formulas = FormulaFeatures([Formula.parse("price * ratio", ["price", "ratio"])])
    scores = TextScores([Ngrams("remark")], linear.Ridge())
    pipeline = mixed.predictors[0].estimator.members[0].pipeline
    rows = mixed.read(sales()).with_columns(ratio=pl.col("visits") / pl.col("price"))
    pipeline.set_params(generators=[scores, formulas]).fit(rows, sales()["amount"])
    member = BlendMember(pipeline=pipeline, weight=1.0)
    mixed.predictors[0].estimator = dataclasses.replace(blend, members=[member], bounds=None)
    return {
        "sales, forecast": days,
        "sales, generators": mixed,
        "averaged networks": AveragedNetworksClassifier((3,), n_epochs=2).fit(ROWS, Y > 0.5),
    }


def raw_file_models():
    """Of order lines, a long tail and a log."""
    weeks = [(user, user % 5 + i, week) for user in range(30) for i in (0, 1) for week in range(8)]
    orders = pl.DataFrame(weeks, ["user", "item", "timestamp"], orient="row")
    # The tail lies about the real masses, so that those are no drift.
    tail = 3000 + 300 * pl.col("body_mass_g").sub(4000).truediv(600).exp()
    skewed = steepest.read_table(PENGUINS).with_columns(body_mass_g=tail, errors=0)
    models = {
        "recommender of repeats": CollaborativeFilter("implicit", n_factors=2).fit(orders),
        "cluster, unskewed": steepest.find_clusters(skewed, k=3).model,
        "detect, log": steepest.find_anomalies(skewed, time="year", drop="island").model,
    }
    assert models["recommender of repeats"].repeats_ and models["cluster, unskewed"].space.unskew
    return models


GROUPS = {
    "penguins": penguin_models,
    "methods": method_models,
    "rarer": rarer_models,
    "losses": loss_models,
    "generators": generator_models,
    "raw": raw_file_models,
}


def answers(name, model):
    """A list of numbers, or of texts, that depend on all of a model."""
    found = _use(name, model)
    return found if isinstance(found, list) else np.ravel(found).tolist()


def _use(name, model):
    if name == "process":
        return model.solve().q
    if name.startswith("agent"):
        return model.q_values(ROWS[0, :4])
    if name.startswith("recommender"):
        users = [1, 2] if name.endswith(("index", "repeats")) else ["u1", "new"]
        return model.recommend(users, n=3)["score"]
    if name.startswith("sales"):
        options = {} if "ratio" in name else {"explain": True}
        options |= {} if "ratio" in name or "network" in name else {"interval": 0.8}
        added = steepest.predict(model, sales()[::60], **options)[:, sales().width :]
        return added.select(pl.selectors.numeric()).to_numpy()
    if hasattr(model, "predict_table"):
        return [cell for column in steepest.predict(model, PENGUINS)[::40, 8:] for cell in column]
    if name == "encoder":
        return model.transform(sales()[::100])
    if name == "options":
        return [repr(model)]
    if name == "note":
        return [model.code, *model.columns, model.message]
    if name == "pictures":
        with tempfile.TemporaryDirectory() as folder:
            return model.predict_proba(write_images(Path(folder)) / "a")
    rows = NAMED_ROWS[:3] if name in ("ridge", "early stopping") else ROWS[:3]
    rows = rows.reshape(-1, 4, 4) if name == "images" else rows
    if name == "descent":
        return np.r_[model.predict(ROWS), model.predict_proba(rows)[:, 1]]
    use = next(filter(partial(hasattr, model), ["transform", "predict_proba", "predict"]))
    return model.score_samples(rows) if name == "detector" else getattr(model, use)(rows)
