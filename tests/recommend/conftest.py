import numpy as np
import polars as pl
import pytest


class World:
    """Users of three tastes, who mostly choose the items of their own genre and rate those higher.

    A user's taste is ``user % 3``, and an item's genre ``item % 3``. Items from 190 on are unrated.
    """

    def __init__(self):
        rng = np.random.default_rng(0)
        users, items = np.arange(150), np.arange(100, 199)
        match = users[:, None] % 3 == items % 3
        seen = rng.random(match.shape) < np.where(match, 0.5, 0.1) * (items < 190)
        rows, columns = np.nonzero(seen)
        ratings = np.round(2 + 2.2 * match[seen] + rng.normal(0, 0.5, seen.sum())).clip(1, 5)
        frame = pl.DataFrame({"user": users[rows], "item": items[columns], "rating": ratings})
        held = rng.random(frame.height) < 0.2
        self._train, self._test = frame.filter(~held), frame.filter(held)
        genres = np.array(["Comedy", "Drama", "Horror"])[items % 3]
        self.items = pl.DataFrame(
            {
                "item": items,
                "genres": [f"{genre}|{rng.choice(['Old', 'New'])}" for genre in genres],
                "minutes": rng.normal(100, 10, len(items)),
            }
        )

    def train(self, feedback="ratings"):
        return self._as(self._train, feedback)

    def test(self, feedback="ratings"):
        return self._as(self._test, feedback)

    @staticmethod
    def _as(frame, feedback):
        if feedback == "binary":
            return frame.with_columns(rating=(pl.col("rating") > 3).cast(pl.Int8))
        return frame.drop("rating") if feedback == "implicit" else frame


@pytest.fixture(scope="session")
def world():
    return World()
