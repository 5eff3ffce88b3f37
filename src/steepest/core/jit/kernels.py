"""The decorator for every Numba function in the project.

Kernels are serial and release the GIL; ``core.threads`` runs them side by side. Numba's own
``prange`` is not used, because it crashes in a forked child or when two threads call it.
"""

import contextlib
import functools
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numba

from steepest.core.files import private_temporary_folder

_checked_modules: set[str] = set()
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
    jit = functools.partial(
        _jit,
        fastmath={"reassoc", "contract", "nsz"} if reorder else False,
        forceinline=inline,
        _nrt=allocates,
    )
    try:
        compiled = jit(cache=True)(function)
    except RuntimeError:  # Neither the install nor the user's cache folder is writable.
        compiled = _cached_in_temporary_folder(jit, function)
        if compiled is None:
            return jit(cache=False)(function)
    if compiled is not function and function.__module__ not in _checked_modules:
        _drop_stale_cache(function.__module__, Path(str(compiled.stats.cache_path)))
    return compiled


def _cached_in_temporary_folder(jit: Any, function: Callable[..., Any]) -> Any:
    if (folder := private_temporary_folder()) is None:
        return None
    config: Any = numba.config
    previous, config.CACHE_DIR = config.CACHE_DIR, folder
    try:
        return jit(cache=True)(function)
    except RuntimeError:
        return None
    finally:
        config.CACHE_DIR = previous


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call, and inline it. It must create no array.

    It needs no Python entry point and no cache of its own, which saves a fifth of compile time.
    """
    return _jit(forceinline=True, no_cpython_wrapper=True, _nrt=False)(function)


def _drop_stale_cache(module_name: str, cache: Path) -> None:
    """Delete a module's cached code when a module that it imports from has changed.

    Numba watches only the kernel's own file, though the cached code includes its callees.
    """
    _checked_modules.add(module_name)
    newest = max(map(_newest_mtime, _dependencies(module_name)), default=0.0)
    for index in cache.glob(f"{module_name.rpartition('.')[2]}.*.nbi"):
        with contextlib.suppress(OSError):  # Another process may be doing the same.
            if index.stat().st_mtime < newest:
                index.unlink()


def _dependencies(module_name: str) -> set[str]:
    """The project's modules, other than packages, from which a module has taken a name."""
    modules = {
        value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
        for value in vars(sys.modules[module_name]).values()
    }
    ours = {name for name in modules if str(name).startswith("steepest.") and name != module_name}
    return {str(name) for name in ours if not hasattr(sys.modules[str(name)], "__path__")}


@functools.cache
def _newest_mtime(module_name: str) -> float:
    mtime = Path(sys.modules[module_name].__file__ or "").stat().st_mtime
    return max([mtime, *map(_newest_mtime, _dependencies(module_name))])
