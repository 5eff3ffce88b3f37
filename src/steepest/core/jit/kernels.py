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

_checked: set[str] = set()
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
    reorder
        Let the compiler reorder and fuse floating-point sums, which it needs in order to
        vectorise them. NaN and infinity keep their meaning.
    inline
        Always merge the function into its callers, so that their loops can vectorise.
    allocates
        ``False`` promises that the function creates no array. That drops the atomic reference
        counting on every array passed or sliced, which can cost more than a short loop.
    """
    if function is None:
        return functools.partial(kernel, reorder=reorder, inline=inline, allocates=allocates)
    compile_with = functools.partial(
        _jit,
        fastmath={"reassoc", "contract", "nsz"} if reorder else False,
        forceinline=inline,
        _nrt=allocates,
    )
    try:
        compiled = compile_with(cache=True)(function)
    except RuntimeError:  # Neither the install nor the user's cache folder is writable.
        compiled = _cached_in_temporary_folder(compile_with, function)
        if compiled is None:
            return compile_with(cache=False)(function)
    if compiled is not function and function.__module__ not in _checked:
        _drop_stale_code(function.__module__, Path(str(compiled.stats.cache_path)))
    return compiled


def _cached_in_temporary_folder(compile_with: Any, function: Callable[..., Any]) -> Any:
    if (folder := private_temporary_folder()) is None:
        return None
    config: Any = numba.config
    usual, config.CACHE_DIR = config.CACHE_DIR, folder
    try:
        return compile_with(cache=True)(function)
    except RuntimeError:
        return None
    finally:
        config.CACHE_DIR = usual


def inlined(function: Callable[..., Any]) -> Any:
    """A step that only kernels call, and that is merged into them. It creates no array.

    It needs no Python entry point and no cache of its own, which saves a fifth of the compiling.
    """
    return _jit(forceinline=True, no_cpython_wrapper=True, _nrt=False)(function)


def _drop_stale_code(module_name: str, cache: Path) -> None:
    """Forget a module's cached code when a module that it imports from has changed.

    Numba watches only the kernel's own file, though the cached code includes its callees.
    """
    _checked.add(module_name)
    newest = max(map(_last_edit, _imported_by(module_name)), default=0.0)
    for index in cache.glob(f"{module_name.rpartition('.')[2]}.*.nbi"):
        with contextlib.suppress(OSError):  # Another process may be doing the same.
            if index.stat().st_mtime < newest:
                index.unlink()


def _imported_by(module_name: str) -> set[str]:
    """The project's modules, other than packages, from which a module has taken a name."""
    homes = {
        value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
        for value in vars(sys.modules[module_name]).values()
    }
    ours = {home for home in homes if str(home).startswith("steepest.") and home != module_name}
    return {str(home) for home in ours if not hasattr(sys.modules[str(home)], "__path__")}


@functools.cache
def _last_edit(module_name: str) -> float:
    own = Path(sys.modules[module_name].__file__ or "").stat().st_mtime
    return max([own, *map(_last_edit, _imported_by(module_name))])
