"""The weights and Adam's state in deep Q-learning, as NumPy arrays: no Optax type is saved."""

import itertools
from typing import NamedTuple

import numpy as np

from steepest.core.errors import SteepestError
from steepest.neural.layers.basic import Weights


class QLearnerState(NamedTuple):
    """Each list has a dict for each dense layer. The network predicts Q / ``reward_scale``."""

    weights: list[Weights]
    target_weights: list[Weights]
    adam_steps: np.ndarray
    adam_first_moments: list[Weights]
    adam_second_moments: list[Weights]
    observation_scaling: Weights  # Those of a Normalize layer.
    reward_scale: np.ndarray | np.float32

    def check_shapes(self, n_features: int, n_actions: int) -> None:
        """Refuse a loaded state from which learning could not go on."""
        units = [n_features, *(len(layer["bias"]) for layer in self.weights)]
        layers = [{"kernel": pair, "bias": pair[1:]} for pair in itertools.pairwise(units)]
        moments = (self.adam_first_moments, self.adam_second_moments)
        copies = (self.weights, self.target_weights, *moments)
        if not (
            self.weights
            and min(units) > 0
            and units[-1] in (n_actions, n_actions + 1)  # A duelling head has one more.
            and all(list(map(_shapes, copy)) == layers for copy in copies)
            and _shapes(self.observation_scaling)
            == {"mean": (n_features,), "variance": (n_features,)}
            and (self.adam_steps.shape, self.adam_steps.dtype) == ((), np.int32)
            and (self.reward_scale.shape, self.reward_scale.dtype) == ((), np.float32)
        ):
            raise SteepestError("its learning state does not fit its environment")


def _shapes(weights: Weights) -> dict[str, tuple[int, ...] | None]:
    """The shape of each float32 array, and ``None`` for anything else."""
    return {
        name: w.shape if isinstance(w, np.ndarray) and w.dtype == np.float32 else None
        for name, w in weights.items()
    }
