"""Random numbers inside compiled code, from a 32-bit seed.

Each is a hash of its position. Unlike ``jax.random`` on a CPU, that compiles at once and merges
into the loop that uses it.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np


def _scramble(bits: Any) -> Any:
    """MurmurHash3's finaliser: every input bit flips each output bit half of the time."""
    bits = (bits ^ bits >> 16) * np.uint32(0x85EBCA6B)
    bits = (bits ^ bits >> 13) * np.uint32(0xC2B2AE35)
    return bits ^ bits >> 16


def branch(seed: Any, number: int) -> Any:
    """A seed of its own for each ``number``."""
    return _scramble(_scramble(jnp.uint32(seed)) + np.uint32(number + 1))


def uniform(seed: Any, shape: tuple[int, ...], low: Any = 0.0, high: Any = 1.0) -> Any:
    positions = jnp.arange(math.prod(shape), dtype=np.uint32).reshape(shape)
    bits = _scramble(positions * np.uint32(0x9E3779B9) + seed)
    return low + (high - low) * ((bits >> 8).astype(np.int32).astype(np.float32) / 2**24)


def normal(seed: Any, shape: tuple[int, ...]) -> Any:
    """Nearly normal, with variance 1: a sum of four uniform numbers, so within ±3.5."""
    return sum(uniform(branch(seed, term), shape, -1.0) for term in range(4)) * math.sqrt(3 / 4)
