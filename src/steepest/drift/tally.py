"""All that the checks need of new rows. It adds up over blocks, and its size is bounded."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from steepest.drift.columns import FOREIGN, GAP
from steepest.drift.profile import Profile
from steepest.tables.series import map_columns

SAMPLE_ROWS = 5000  # They give a share to about 0.01, far finer than any change that is reported.
_EXAMPLES = 8


@dataclass(frozen=True, eq=False)
class DriftTally:
    """Exact counts, a uniform sample, and examples of each column's odd cells, however rare."""

    profile: Profile
    counts: np.ndarray  # (columns, states)
    kept: pl.DataFrame  # The sample and the examples.
    states: np.ndarray  # (columns, kept rows)
    keys: np.ndarray  # Random. The sample is the rows with the lowest, so two samples merge.

    @classmethod
    def of(cls, profile: Profile, frame: pl.DataFrame) -> Self:
        """``frame`` has the profile's columns, typed and in its order."""
        frame = profile.select(frame)
        pairs = zip(profile.inputs, frame, strict=True)
        states = np.array(map_columns(lambda pair: pair[0].states(pair[1]), pairs, frame.height))
        counts = np.array([np.bincount(one, minlength=FOREIGN + 1) for one in states])
        keys = np.random.default_rng(frame.height).random(frame.height)
        return cls(profile, counts, frame, states, keys)._thinned()

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.profile,
            self.counts + other.counts,
            pl.concat([self.kept, other.kept], how="vertical_relaxed"),
            np.hstack([self.states, other.states]),
            np.append(self.keys, other.keys),
        )._thinned()

    @property
    def rows(self) -> int:
        return int(self.counts[0].sum())

    def sampled(self) -> np.ndarray:
        """The places in ``kept`` of a uniform sample."""
        if len(self.keys) <= SAMPLE_ROWS:
            return np.arange(len(self.keys))
        return np.sort(np.argpartition(self.keys, SAMPLE_ROWS)[:SAMPLE_ROWS])

    def take(self, places: np.ndarray) -> pl.DataFrame:
        # Unlike gather, and indexing the frame, this needs no thread, which a fork would lack.
        return pl.DataFrame([column[places] for column in self.kept])

    def sample(self) -> pl.DataFrame:
        return self.kept if self.rows <= SAMPLE_ROWS else self.take(self.sampled())

    def _thinned(self) -> Self:
        if len(self.keys) <= SAMPLE_ROWS:
            return self
        examples = [
            np.flatnonzero(self.states[column] == state)[:_EXAMPLES]
            for state in range(GAP, FOREIGN + 1)
            for column in np.flatnonzero(self.counts[:, state])
        ]
        places = np.unique(np.concatenate([self.sampled(), *examples]))
        parts = self.take(places), self.states[:, places], self.keys[places]
        return type(self)(self.profile, self.counts, *parts)
