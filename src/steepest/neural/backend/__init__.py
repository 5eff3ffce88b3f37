"""Operations that are dispatched to JAX or to our kernels, and the JAX runtime's settings."""

from typing import Any

# A NumPy or JAX array. JAX may be absent, so its type cannot be named here.
Tensor = Any
