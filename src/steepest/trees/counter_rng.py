"""A counter-based generator: a draw depends on a seed and a counter, not on the thread."""

import numpy as np

from steepest.core.jit.kernels import inlined


@inlined
def splitmix64(seed: int, counter: int) -> np.uint64:
    """Output number ``counter`` of the SplitMix64 generator that starts at ``seed``."""
    bits = np.uint64(seed) + (np.uint64(counter) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inlined
def random_below(limit: int, seed: int, counter: int) -> np.int64:
    """An integer from 0 to ``limit`` - 1, for a limit up to 2**32."""
    return np.int64(
        (splitmix64(seed, counter) >> np.uint64(32)) * np.uint64(limit) >> np.uint64(32)
    )
