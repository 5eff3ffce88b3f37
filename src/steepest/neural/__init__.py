"""Dense and convolutional networks on JAX, with transfer learning and augmentation."""

from steepest.core.errors import require_extra

require_extra("neural", "A neural network", "jax", "optax", "equinox")
