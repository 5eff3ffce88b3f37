"""Numba kernels for networks on a CPU, and the NumPy code that calls them. None needs JAX."""
