"""An environment's observations as rows of floats, and its actions as 0, 1, 2, ...

A space is kept as an *outline* of plain tuples, so that a saved agent acts with no environment.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from steepest.core.errors import SteepestError

MOST_FEATURES = 30_000
MOST_ACTIONS = 4096


@dataclass(frozen=True)
class Spaces:
    """``observation`` is an outline. An action has parts, each one of ``sizes`` from ``starts``."""

    observation: tuple
    action_shape: tuple[int, ...]
    sizes: tuple[int, ...]
    starts: tuple[int, ...]

    @classmethod
    def of(cls, env: Any) -> "Spaces":
        for name in ("observation_space", "action_space"):
            if not isinstance(getattr(env, name, None), spaces.Space):
                raise SteepestError(f"The environment has no {name}. Set it to a Gymnasium space.")
        sizes, starts = _action_parts(env.action_space)
        found = cls(_outline(env.observation_space), env.action_space.shape, sizes, starts)
        found._check_loaded()
        return found

    def _check_loaded(self) -> None:
        if not 0 < self.n_features <= MOST_FEATURES:
            raise SteepestError(
                f"An observation has {self.n_features:,} values, counting one for each choice of a "
                f"Discrete space; DQN takes 1 to {MOST_FEATURES:,}. Describe the state with fewer."
            )
        if not 0 < self.n_actions <= MOST_ACTIONS:
            raise SteepestError(
                f"The environment has {self.n_actions:,} actions; DQN takes 1 to {MOST_ACTIONS:,}."
            )

    @property
    def n_features(self) -> int:
        return _width(self.observation)

    @property
    def n_actions(self) -> int:
        return math.prod(self.sizes)

    def rows(self, observations: Sequence[Any]) -> np.ndarray:
        """A new float32 matrix with a row for each observation. Choices become one-hot."""
        try:
            rows = _encode(self.observation, observations)
        except (ValueError, TypeError, LookupError):
            raise SteepestError(
                f"The observation {observations[0]!r:.80} (or one taken with it) does not fit the "
                f"observation_space, which is {_in_words(self.observation)}."
            ) from None
        if not np.isfinite(rows).all():
            raise SteepestError("An observation holds NaN or infinity. Make every value finite.")
        return rows

    def actions(self, numbers: np.ndarray) -> list[Any]:
        """What the environment calls these actions."""
        if not self.action_shape:
            return (numbers + self.starts[0]).tolist()
        parts = np.stack(np.unravel_index(numbers, self.sizes), axis=1) + self.starts
        return list(parts.reshape(-1, *self.action_shape))

    def __str__(self) -> str:
        return f"observations of {_in_words(self.observation)} and {self.n_actions} actions"


def _action_parts(space: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    if isinstance(space, spaces.Discrete):
        return (int(space.n),), (int(space.start),)
    if isinstance(space, spaces.MultiDiscrete):
        return tuple(space.nvec.ravel().tolist()), tuple(space.start.ravel().tolist())
    if isinstance(space, spaces.MultiBinary):
        return (2,) * math.prod(space.shape), (0,) * math.prod(space.shape)
    problem = "continuous actions" if isinstance(space, spaces.Box) else "compound actions"
    raise SteepestError(
        f"The environment has {problem}, {space!s:.80}, but DQN chooses among a fixed list. Use "
        "one with a Discrete action space, or wrap this one in gymnasium.wrappers.DiscretizeAction."
    )


def _outline(space: Any) -> tuple:
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return ("numbers", tuple(map(int, space.shape)))
    if isinstance(space, spaces.Discrete):
        return ("choices", (int(space.n),), (int(space.start),))
    if isinstance(space, spaces.MultiDiscrete):
        return ("choices", tuple(space.nvec.ravel().tolist()), tuple(space.start.ravel().tolist()))
    if isinstance(space, spaces.Tuple | spaces.Dict):
        parts = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        return ("parts", tuple((key, _outline(part)) for key, part in parts))
    raise SteepestError(
        f"DQN needs observations of a fixed size, not a {type(space).__name__} space. "
        "Use Box, Discrete, MultiDiscrete or MultiBinary, or a Tuple or Dict of them."
    )


def _width(outline: tuple) -> int:
    if outline[0] == "parts":
        return sum(_width(part) for _, part in outline[1])
    return math.prod(outline[1]) if outline[0] == "numbers" else sum(outline[1])


def _encode(outline: tuple, values: Sequence[Any]) -> np.ndarray:
    if outline[0] == "numbers":
        return np.array(values, np.float32).reshape(len(values), math.prod(outline[1]))
    if outline[0] == "parts":
        return np.hstack([_encode(part, [one[key] for one in values]) for key, part in outline[1]])
    _, sizes, starts = outline
    chosen = np.array(values).reshape(len(values), len(sizes)) - starts
    if ((chosen < 0) | (chosen >= sizes) | (chosen % 1 != 0)).any():
        raise ValueError
    rows = np.zeros((len(values), sum(sizes)), np.float32)
    rows[np.arange(len(rows))[:, None], chosen.astype(np.intp) + np.cumsum(sizes) - sizes] = 1
    return rows


def _in_words(outline: tuple) -> str:
    if outline[0] == "numbers":
        return f"{' x '.join(map(str, outline[1])) or 1} number{'s' * (_width(outline) != 1)}"
    if outline[0] == "parts":
        return f"({', '.join(f'{key}: {_in_words(part)}' for key, part in outline[1])})"
    ranges = (f"{start} to {start + size - 1}" for size, start in zip(*outline[1:], strict=True))
    return f"a whole number from {', '.join(ranges)}"
