"""A matrix product for JAX whose gradient does not depend on the number of cores."""

import jax


@jax.custom_vjp
def matmul(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return x @ kernel


def _forward(x: jax.Array, kernel: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    return x @ kernel, (x, kernel)


def _backward(inputs: tuple[jax.Array, jax.Array], d_output: jax.Array) -> tuple[jax.Array, ...]:
    x, kernel = inputs
    # XLA splits the long sums of x.T @ d_output between its threads, unless x.T is a copy.
    return d_output @ kernel.T, jax.lax.optimization_barrier(x.T) @ d_output


matmul.defvjp(_forward, _backward)
