"""What JAX's runtime asks of the process that uses it. Importing this does not import JAX."""

import contextlib
import functools
import importlib.util
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from steepest.core.errors import SteepestError

_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    # Only products go to the YNNPACK library: its sums depend on the number of threads.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
}


@functools.cache
def _started() -> tuple[int, str]:
    """The process in which JAX's threads run, and its kind of device."""
    import jax

    return os.getpid(), jax.default_backend()


def on_cpu() -> bool:
    return _started()[1] == "cpu"


@functools.cache
def has_accelerator() -> bool:
    """Whether JAX has a GPU or TPU. Without a plug-in for one, JAX is not started to ask."""
    return any(map(importlib.util.find_spec, ("jax_plugins", "libtpu"))) and not on_cpu()


def require_own_threads() -> None:
    """A forked process inherits none of JAX's threads, and would wait for them for ever."""
    if _started()[0] != os.getpid():
        raise SteepestError(
            "This process was forked after JAX had started, so JAX cannot run in it. Use threads, "
            "joblib, or multiprocessing.get_context('spawn')."
        )


@functools.cache
def _options() -> dict[str, Any]:
    import jax

    try:
        jax.jit(lambda x: x, compiler_options=_CPU_OPTIONS).lower(np.float32(0)).compile()
    except (ValueError, jax.errors.JaxRuntimeError):  # XLA renames options between releases.
        return {}
    return _CPU_OPTIONS


def compiled(function: Callable[..., Any], static: tuple[int, ...], donated: tuple = ()) -> Any:
    """``jax.jit``, with our settings for a CPU."""
    require_own_threads()
    return _jitted(function, static, donated)


@functools.cache
def _jitted(function: Callable[..., Any], static: tuple[int, ...], donated: tuple) -> Any:
    import jax

    options = _options() if on_cpu() else {}
    return jax.jit(
        function, static_argnums=static, donate_argnums=donated, compiler_options=options
    )


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Restore a Ctrl-C that arrived in a kernel's callback, of which XLA keeps only the text."""
    try:
        yield
    except (ValueError, RuntimeError) as error:
        if "\nKeyboardInterrupt" in str(error):
            raise KeyboardInterrupt from None
        raise
