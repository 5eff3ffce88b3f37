"""``steepest agent``: train a DQN, or play a saved one."""

from steepest.core.errors import require_extra

require_extra("neural", "An agent", "gymnasium", "jax", "optax", "equinox")
