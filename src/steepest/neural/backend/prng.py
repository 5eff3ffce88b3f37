"""Counter-based random numbers for compiled code, from a 32-bit seed.

Each number is a hash of its position. Unlike ``jax.random`` on a CPU, that compiles quickly and
fuses into the loop that uses it.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike


def _hash(bits: Array) -> Array:
    """MurmurHash3's finaliser: every input bit flips each output bit half of the time."""
    bits = (bits ^ bits >> 16) * np.uint32(0x85EBCA6B)
    bits = (bits ^ bits >> 13) * np.uint32(0xC2B2AE35)
    return bits ^ bits >> 16


def fold_in(seed: ArrayLike, index: int) -> Array:
    """An independent seed for each ``index``."""
    return _hash(_hash(jnp.uint32(seed)) + np.uint32(index + 1))


def uniform(
    seed: ArrayLike, shape: tuple[int, ...], low: Array | float = 0.0, high: Array | float = 1.0
) -> Array:
    positions = jnp.arange(math.prod(shape), dtype=np.uint32).reshape(shape)
    bits = _hash(positions * np.uint32(0x9E3779B9) + seed)
    return low + (high - low) * ((bits >> 8).astype(np.int32).astype(np.float32) / 2**24)


def normal(seed: ArrayLike, shape: tuple[int, ...]) -> Array:
    """Nearly normal, with variance 1: a sum of four uniform numbers, so within ±3.5."""
    total: Any = sum(uniform(fold_in(seed, term), shape, -1.0) for term in range(4))
    return total * math.sqrt(3 / 4)
