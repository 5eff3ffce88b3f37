"""The towers' inputs: the given features, and more that are derived from the events."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from steepest.recommend.events import Events, Scale
from steepest.recommend.factorisation import ITEMS, InterestFactorisation
from steepest.recommend.interest import Weighting, starting_settings
from steepest.recommend.sides import unit_rows

AUDIENCE_FACTORS = 32
_HIDDEN_SHARE = 0.15
_MOST_DIRECTIONS = 64  # Of the items' features, in a user's history.


class Inputs(NamedTuple):
    """One side's features, and the parts of its scores that the towers need not learn."""

    features: np.ndarray
    rating_bias: np.ndarray
    interest_bias: np.ndarray


def _shrunk_mean(sums: np.ndarray, counts: np.ndarray, scale: Scale) -> np.ndarray:
    """The mean of residuals in the unit of scores, nearer 0 when they are few."""
    if scale.feedback == "binary":
        return sums / (counts * scale.mean * (1 - scale.mean) + 1.5)
    return sums / (counts + 4)


def score_unit(scale: Scale) -> float:
    return scale.spread if scale.feedback == "ratings" else 1.0


def _start(scale: Scale) -> float:
    """The score of the mean event."""
    share = np.clip(scale.mean, 0.001, 0.999)
    return float(np.log(share / (1 - share))) if scale.feedback == "binary" else scale.mean


def _joined(*parts: np.ndarray) -> np.ndarray:
    return np.concatenate(
        [one[:, None] if one.ndim == 1 else one for one in parts], axis=1, dtype=np.float32
    )


def _activity(counts: np.ndarray) -> np.ndarray:
    return np.column_stack([counts == 0, np.log1p(counts) / 2 - 1])


@dataclass(frozen=True)
class Deriver:
    """``directions`` (features, few) and ``centre`` sum up an item's features for histories."""

    scale: Scale
    centre: np.ndarray
    directions: np.ndarray
    total_liking: float

    @classmethod
    def of(cls, events: Events, scale: Scale, content: np.ndarray) -> "Deriver":
        sample = content[events.others[:: len(events) // 20_000 + 1]].astype(np.float64)
        centre, directions = sample.mean(axis=0), np.eye(content.shape[1])
        if content.shape[1] > _MOST_DIRECTIONS:
            sample -= centre
            directions = np.linalg.eigh(sample.T @ sample)[1][:, -_MOST_DIRECTIONS:]
        total = float(scale.liking(events).amounts.sum(dtype=np.float64)) + 1
        return cls(scale, centre.astype(np.float32), directions.astype(np.float32), total)

    def summaries(self, content: np.ndarray) -> np.ndarray:
        return (content - self.centre) @ self.directions

    def items(self, events: Events, content: np.ndarray, audience: np.ndarray) -> Inputs:
        """``audience`` (items, factors) tells what kind of users meet each item."""
        scale, counts = self.scale, events.with_values(None).column_sums()
        shift = np.zeros(len(counts))
        if scale.feedback != "implicit":
            shift = _shrunk_mean(events.column_sums() - counts * scale.mean, counts, scale)
        features = _joined(content, audience, _activity(counts), shift / score_unit(scale))
        log_shares = np.log((scale.liking(events).column_sums() + 0.5) / self.total_liking)
        return Inputs(
            features, *(one.astype(np.float32) for one in (_start(scale) + shift, log_shares))
        )

    def users(
        self, events: Events, own: np.ndarray, summaries: np.ndarray, item_bias: np.ndarray
    ) -> Inputs:
        """The mean of the items that each user met, and how its ratings lean along them."""
        scale, counts = self.scale, events.counts
        liking = scale.liking(events)
        met = liking.matrix() @ summaries * (2 / (liking.row_sums() + 1))[:, None]
        parts, shift = [own, _activity(counts), met], np.zeros(len(counts))
        if scale.feedback != "implicit":
            expected = item_bias[events.others]
            if scale.feedback == "binary":
                expected = 1 / (1 + np.exp(-expected))
            residuals = events.with_values(events.amounts - expected)
            sums = residuals.row_sums()
            shift = _shrunk_mean(sums, counts, scale)
            centred = residuals.amounts - (sums / (counts + 4)).astype(np.float32).repeat(counts)
            lean = events.matrix(centred) @ summaries * (6 / scale.spread / (counts + 10))[:, None]
            parts += [lean, shift / score_unit(scale)]
        return Inputs(_joined(*parts), shift.astype(np.float32), np.zeros(len(counts), np.float32))


class InputSource:
    """Both towers' inputs, for any part of the events.

    An event that helped to make its own features would give itself away.
    """

    def __init__(
        self,
        train: Events,
        scale: Scale,
        own: np.ndarray,
        content: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self.train, self.own, self.content = train, own, content
        self.deriver = Deriver.of(train, scale, content)
        self.summaries = self.deriver.summaries(content)
        self.weighting = Weighting.of(train, scale, 0.5)
        self.audiences = InterestFactorisation(self.weighting(train), AUDIENCE_FACTORS)
        self.audiences.settings = starting_settings(train, None, None)
        self.audiences.shake(rng)
        self.audiences.sweep(8)
        self.audiences.align(ITEMS)

    def given(self, events: Events) -> tuple[Inputs, Inputs, np.ndarray]:
        audience = unit_rows(self.audiences.items_given(self.weighting(events))) * 2
        items = self.deriver.items(events, self.content, audience)
        summaries = np.hstack([self.summaries, audience])
        return self.deriver.users(events, self.own, summaries, items.rating_bias), items, summaries

    def for_training(self, usable: np.ndarray, rng: np.random.Generator) -> tuple[Inputs, Inputs]:
        """From the ``usable`` events, less all those of a few items and of a few users.

        Otherwise the only items without events would be obscure ones, and a new item need not be.
        This way the towers learn from its features how popular it is likely to be.
        """
        train = self.train
        users, items = (rng.random(size) >= _HIDDEN_SHARE for size in train.shape)
        shown = usable & items[train.others]
        if self.own.shape[1]:
            shown &= users.repeat(train.counts)
        return self.given(train.kept(shown))[:2]
