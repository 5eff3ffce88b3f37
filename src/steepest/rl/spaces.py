"""An environment's observations as rows of floats, and its actions as 0, 1, 2, ...

An observation space is kept as a *spec* of plain tuples, so that a saved agent acts with no
environment: ``("numbers", shape)``, ``("choices", sizes, starts)`` or
``("parts", ((key, spec), ...))``.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from steepest.core.errors import SteepestError

_MAX_FEATURES = 30_000
_MAX_ACTIONS = 4096


@dataclass(frozen=True)
class Spaces:
    """``observation`` is a spec. Component i of an action takes ``action_sizes[i]`` consecutive
    values from ``action_starts[i]``.
    """

    observation: tuple
    action_shape: tuple[int, ...]
    action_sizes: tuple[int, ...]
    action_starts: tuple[int, ...]

    def _check_loaded(self) -> None:
        if not 0 < self.n_features <= _MAX_FEATURES:
            raise SteepestError(
                f"An observation has {self.n_features:,} values, counting one for each choice of a "
                f"Discrete space; DQN takes 1 to {_MAX_FEATURES:,}. Describe the state with fewer."
            )
        if not 0 < self.n_actions <= _MAX_ACTIONS:
            raise SteepestError(
                f"The environment has {self.n_actions:,} actions; DQN takes 1 to {_MAX_ACTIONS:,}."
            )
        components = math.prod(self.action_shape)
        if not (
            len(self.action_sizes) == len(self.action_starts) == components
            and min(self.action_sizes, default=1) > 0
        ):
            raise SteepestError("its action space is inconsistent")

    @property
    def n_features(self) -> int:
        return _n_features(self.observation)

    @property
    def n_actions(self) -> int:
        return math.prod(self.action_sizes)

    def encode(self, observations: Sequence[Any]) -> np.ndarray:
        """A new float32 matrix with a row for each observation. Choices become one-hot."""
        try:
            rows = _encode(self.observation, observations)
        except (ValueError, TypeError, LookupError):
            raise SteepestError(
                f"The observation {observations[0]!r:.80} (or one taken with it) does not fit the "
                f"observation_space, which is {_describe(self.observation)}."
            ) from None
        if not np.isfinite(rows).all():
            raise SteepestError("An observation holds NaN or infinity. Make every value finite.")
        return rows

    def decode_actions(self, indices: np.ndarray) -> list[Any]:
        """These action indices as the environment's ``step`` takes them."""
        if not self.action_shape:
            return (indices + self.action_starts[0]).tolist()
        parts = np.stack(np.unravel_index(indices, self.action_sizes), axis=1) + self.action_starts
        return list(parts.reshape(-1, *self.action_shape))

    def example(self) -> Any:
        """A valid observation."""
        return _example(self.observation)

    def __str__(self) -> str:
        return f"observations of {_describe(self.observation)} and {self.n_actions} actions"


def _n_features(spec: tuple) -> int:
    if spec[0] == "parts":
        return sum(_n_features(part) for _, part in spec[1])
    return math.prod(spec[1]) if spec[0] == "numbers" else sum(spec[1])


def _example(spec: tuple) -> Any:
    if spec[0] == "parts":
        return {key: _example(part) for key, part in spec[1]}
    return np.zeros(spec[1]) if spec[0] == "numbers" else spec[2]


def _encode(spec: tuple, values: Sequence[Any]) -> np.ndarray:
    if spec[0] == "numbers":
        return np.array(values, np.float32).reshape(len(values), math.prod(spec[1]))
    if spec[0] == "parts":
        return np.hstack([_encode(part, [value[key] for value in values]) for key, part in spec[1]])
    _, sizes, starts = spec
    indices = np.array(values).reshape(len(values), len(sizes)) - starts
    if ((indices < 0) | (indices >= sizes) | (indices % 1 != 0)).any():
        raise ValueError
    rows = np.zeros((len(values), sum(sizes)), np.float32)
    rows[np.arange(len(rows))[:, None], indices.astype(np.intp) + np.cumsum(sizes) - sizes] = 1
    return rows


def _describe(spec: tuple) -> str:
    if spec[0] == "numbers":
        return f"{' x '.join(map(str, spec[1])) or 1} number{'s' * (_n_features(spec) != 1)}"
    if spec[0] == "parts":
        return f"({', '.join(f'{key}: {_describe(part)}' for key, part in spec[1])})"
    ranges = (f"{start} to {start + size - 1}" for size, start in zip(*spec[1:], strict=True))
    return f"a whole number from {', '.join(ranges)}"
