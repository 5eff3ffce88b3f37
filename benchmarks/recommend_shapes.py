"""Default recommenders beside their peers at three sizes, from each kind of frame and of id.

Every library starts from the same frame of ids and ends with ids, so a peer's time includes the
few lines that turn ids into positions and back.
"""

import pickle
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import scipy.sparse
from threadpoolctl import threadpool_limits

import steepest
from benchmarks.harness import OURS, THREADS, duration, race
from steepest.recommend import CollaborativeFilter


def interactions(count: int, with_ratings: bool) -> pl.DataFrame:
    """Users and items have eight latent factors, which decide both the choices and the ratings."""
    rng = np.random.default_rng(0)
    users, items = int(count**0.8 / 5) + 5, int(count**0.7) + 5
    w, x = rng.normal(size=(users, 8)), rng.normal(size=(items, 8))
    user = (users * rng.random(count) ** 1.5).astype(int)
    offered = (items * rng.random((8, count)) ** 2).astype(int)
    fits = np.array([np.einsum("ij,ij->i", w[user], x[choice]) for choice in offered])
    item = offered[fits.argmax(axis=0), np.arange(count)]
    rating = 2.5 + 0.25 * fits.max(axis=0) + rng.normal(0, 0.3, items)[item]
    rating = np.round(rating + rng.normal(0, 0.6, count)).clip(1, 5)
    frame = pl.DataFrame({"user": 7 * user, "item": 3 * item, "rating": rating})
    return frame.unique(["user", "item"], maintain_order=True)[:, : 2 + with_ratings]


class Surprise:
    def fit(self, frame):
        import surprise

        frame = frame.to_pandas() if isinstance(frame, pl.DataFrame) else frame
        rows = surprise.Dataset.load_from_df(frame, surprise.Reader(rating_scale=(1, 5)))
        self.model = surprise.SVD(random_state=0).fit(rows.build_full_trainset())
        return self

    def predict(self, users, items):
        pairs = zip(users.to_list(), items.to_list(), strict=True)
        return np.array([self.model.predict(user, item).est for user, item in pairs])


class Implicit:
    def fit(self, frame):
        from implicit.cpu.als import AlternatingLeastSquares

        frame = frame.to_pandas() if isinstance(frame, pl.DataFrame) else frame
        (rows, self.users), (columns, items) = frame["user"].factorize(), frame["item"].factorize()
        self.items = items.to_numpy()
        self.seen = scipy.sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, columns)))
        with threadpool_limits(1, "blas"):
            self.model = AlternatingLeastSquares(num_threads=THREADS, random_state=0)
            self.model.fit(self.seen, show_progress=False)
        return self

    def predict(self, users, items):
        rows = self.users.get_indexer(users.to_numpy())
        columns = pd.Index(self.items).get_indexer(items.to_numpy())
        return np.einsum(
            "ij,ij->i", self.model.user_factors[rows], self.model.item_factors[columns]
        )

    def recommend(self, user=None):
        rows = np.arange(len(self.users)) if user is None else self.users.get_loc(user)
        return self.items[self.model.recommend(rows, self.seen[rows], 10)[0]]


def flat_lists(model: Implicit):
    """faiss on implicit's vectors. It leaves out no item that a user has seen."""
    import faiss

    index, w = faiss.IndexFlatIP(model.model.factors), model.model.user_factors
    index.add(model.model.item_factors)
    return lambda user=None: model.items[
        index.search(w if user is None else w[[model.users.get_loc(user)]], 10)[1]
    ]


def _race(contenders: dict) -> tuple[str, dict]:
    """A cell of the table, and the results. Work of over a second is timed once."""
    start = time.perf_counter()
    results = {OURS: contenders[OURS]()}
    seconds = {OURS: time.perf_counter() - start}
    if seconds[OURS] < 1:
        timings = race(contenders, 1 if seconds[OURS] > 0.05 else 3, 1 + 9 * (seconds[OURS] < 0.01))
        results = {name: timing.result for name, timing in timings.items()}
        seconds = {name: timing.seconds for name, timing in timings.items()}
    for name in contenders.keys() - results.keys():
        start = time.perf_counter()
        results[name], seconds[name] = contenders[name](), time.perf_counter() - start
    peer = min(seconds.keys() - {OURS}, key=seconds.get)
    return f"{duration(seconds[OURS])}, {seconds[peer] / seconds[OURS]:.2f}x {peer}", results


def _saved(models: dict) -> tuple[dict, dict]:
    peer = next(name for name in models if name != OURS)
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "ours"), Path(folder, "theirs")
        saves = {
            OURS: lambda: steepest.save(models[OURS], ours),
            peer: lambda: theirs.write_bytes(pickle.dumps(models[peer], pickle.HIGHEST_PROTOCOL)),
        }
        save = _race(saves)[0]
        load, loaded = _race(
            {OURS: lambda: steepest.load(ours), peer: lambda: pickle.loads(theirs.read_bytes())}
        )
    return {"Save": save, "Load": load}, loaded


def _hit_rate(lists, users, test: pl.DataFrame) -> float:
    """The share of the test events that are in their user's top ten."""
    if not isinstance(lists, pl.DataFrame):
        lists = pl.DataFrame({"user": users.repeat(10).tolist(), "item": lists.ravel().tolist()})
    return test.join(lists, on=["user", "item"], how="semi").height / test.height


def one_shape(feedback: str, count: int, library: str = "polars", ids: str = "integer"):
    is_rated = feedback == "ratings"
    frame = interactions(count * 6 // 5, is_rated)
    if ids == "text":
        frame = frame.with_columns(
            pl.format("id-{}", name).alias(name) for name in ("user", "item")
        )
    train, held = frame[: frame.height * 5 // 6], frame[frame.height * 5 // 6 :]
    CollaborativeFilter(feedback).fit(train[:2000]).recommend()  # Loads the compiled code.
    train, test = (one.to_pandas() if library == "pandas" else one for one in (train, held))
    peer, make = ("Surprise SVD", Surprise) if is_rated else ("implicit", Implicit)
    row = {"Work": f"{feedback}, {count:,} events, {library}, {ids} ids"}
    row["Fit"], models = _race(
        {OURS: lambda: CollaborativeFilter(feedback).fit(train), peer: lambda: make().fit(train)}
    )
    cells, models = _saved(models)
    pairs = test["user"], test["item"]
    row["Predict"], outputs = _race({n: partial(m.predict, *pairs) for n, m in models.items()})
    if is_rated:
        quality = [
            np.mean((one - held["rating"].to_numpy()) ** 2) ** 0.5 for one in outputs.values()
        ]
        first = [one[:1] for one in pairs]
        row["One pair"] = _race({n: partial(m.predict, *first) for n, m in models.items()})[0]
    else:
        listers = {name: model.recommend for name, model in models.items()}
        listers["faiss"] = flat_lists(models[peer])
        row["All lists"], outputs = _race(listers)
        quality = [_hit_rate(outputs[name], models[peer].users, held) for name in models]
        user = models[peer].users[:1].tolist()[0]
        row["One user"] = _race({name: partial(one, user) for name, one in listers.items()})[0]
    measure = "RMSE" if is_rated else "Test events listed"
    yield row | cells | {f"{measure}: ours; the peer's": "; ".join(f"{q:.3f}" for q in quality)}


SHAPES = {
    "200": (200,),
    "usual": (100_000,),
    "x10": (1_000_000,),
    "text": (100_000, "polars", "text"),
    "pandas-integer": (100_000, "pandas"),
    "pandas-text": (100_000, "pandas", "text"),
}
CASES = {
    f"shapes-{feedback}-{name}": partial(one_shape, feedback, *shape)
    for feedback in ("ratings", "implicit")
    for name, shape in SHAPES.items()
}
