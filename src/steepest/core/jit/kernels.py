"""The decorator for every Numba function in the project.

Kernels are serial and release the GIL; ``core.threads`` runs them side by side. Numba's own
``prange`` is not used, because it crashes in a forked child or when two threads call it.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numba

from steepest.core.files import private_temporary_folder
from steepest.core.jit.cache import KernelCache

_jit: Any = functools.partial(numba.njit, nogil=True, error_model="numpy", no_cfunc_wrapper=True)


def kernel(
    function: Callable[..., Any] | None = None,
    *,
    reorder: bool = False,
    inline: bool = False,
    allocates: bool = True,
) -> Any:
    """Compile ``function`` on its first call, and keep the machine code on disk.

    Parameters
    ----------
    function : callable, default=None
        Left out when the decorator is called with options.
    reorder : bool, default=False
        Let the compiler reorder and fuse floating-point sums, which it needs in order to
        vectorise them. NaN and infinity keep their meaning.
    inline : bool, default=False
        Always inline the function, so that the loops that call it can vectorise.
    allocates : bool, default=True
        ``False`` promises that the function creates no array. That drops the atomic reference
        counting on every array passed or sliced, which can cost more than a short loop.
    """
    if function is None:
        return functools.partial(kernel, reorder=reorder, inline=inline, allocates=allocates)
    fastmath = {"reassoc", "contract", "nsz"} if reorder else False
    compiled = _jit(fastmath=fastmath, forceinline=inline, _nrt=allocates)(function)
    if compiled is not function and (cache := _cache_for(function)):  # Or the JIT is off.
        compiled._cache = cache
    return compiled


def needs_compiling(function: Any) -> bool:
    """Whether a kernel has a cache, and no code for any signature in it or in memory."""
    cache = getattr(function, "_cache", None)
    return isinstance(cache, KernelCache) and not (function.signatures or cache.has_entries())


def _cache_for(function: Callable[..., Any]) -> KernelCache | None:
    with contextlib.suppress(RuntimeError):
        return KernelCache(function)
    # Neither the install nor the user's cache folder is writable.
    if (folder := private_temporary_folder()) is None:
        return None
    config: Any = numba.config
    previous, config.CACHE_DIR = config.CACHE_DIR, folder
    try:
        return KernelCache(function)
    except RuntimeError:
        return None
    finally:
        config.CACHE_DIR = previous


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call, and inline it. It must create no array.

    It needs no Python entry point and no cache of its own, which saves a fifth of compile time.
    """
    return _jit(forceinline=True, no_cpython_wrapper=True, _nrt=False)(function)
