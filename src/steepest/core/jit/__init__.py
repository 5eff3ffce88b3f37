"""Compiling with Numba: the kernel decorator, SIMD vectors and work shared between threads."""
