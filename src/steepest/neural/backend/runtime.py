"""JAX's runtime: devices, compiler options and forks. Importing this does not import JAX."""

import contextlib
import functools
import importlib.util
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from steepest.core.errors import SteepestError, require_extra

_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    # Only products go to the YNNPACK library: its sums depend on the number of threads.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
}
_PID_AT_IMPORT = os.getpid()
_PROBE_SECONDS = 20.0
_jax_pid: list[int] = []  # The process in which we first used JAX, or -1 if it hung there.
JAX_MODULES = ("jax", "optax", "equinox")


def require_jax(purpose: str) -> None:
    require_extra("neural", purpose, *JAX_MODULES)


def is_installed(*modules: str) -> bool:
    return all(map(importlib.util.find_spec, modules))


def on_cpu() -> bool:
    check_not_forked()
    import jax

    return jax.default_backend() == "cpu"


@functools.cache
def has_accelerator() -> bool:
    """Whether JAX has a GPU or TPU. Without a plug-in for one, JAX is not started to ask."""
    has_plugin = is_installed("jax_plugins") or is_installed("libtpu")
    return has_plugin and is_installed(*JAX_MODULES) and not on_cpu()


def check_not_forked() -> None:
    """A forked process inherits none of JAX's threads, and would wait for them for ever."""
    if not _jax_pid:
        _jax_pid.append(os.getpid() if _jax_responds() else -1)
    if _jax_pid[0] != os.getpid():
        raise SteepestError(
            "This process was forked after JAX had started, so JAX cannot run in it. Use threads, "
            "joblib, or multiprocessing.get_context('spawn')."
        )


def _jax_responds() -> bool:
    """Whether JAX can compute here. Other code may have started it before a fork."""
    is_child = os.getpid() != _PID_AT_IMPORT or multiprocessing.parent_process()
    if not (is_child and "jax" in sys.modules):
        return True
    import jax

    def multiply() -> None:  # Large enough to go to its threads.
        jax.jit(lambda x: x @ x)(np.eye(256, dtype=np.float32)).block_until_ready()

    probe = threading.Thread(target=multiply, daemon=True)
    probe.start()
    probe.join(_PROBE_SECONDS)
    return not probe.is_alive()


@functools.cache
def _cpu_options() -> dict[str, Any]:
    import jax

    try:
        jax.jit(lambda x: x, compiler_options=_CPU_OPTIONS).lower(np.float32(0)).compile()
    except (ValueError, jax.errors.JaxRuntimeError):  # XLA renames options between releases.
        return {}
    return _CPU_OPTIONS


def jit(function: Callable[..., Any], static: tuple[int, ...], donated: tuple = ()) -> Any:
    """``jax.jit``, with our settings for a CPU."""
    check_not_forked()
    return _jitted(function, static, donated)


@functools.cache
def _jitted(function: Callable[..., Any], static: tuple[int, ...], donated: tuple) -> Any:
    import jax

    options = _cpu_options() if on_cpu() else {}
    return jax.jit(
        function, static_argnums=static, donate_argnums=donated, compiler_options=options
    )


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Raise again a Ctrl-C that arrived in a callback, which XLA reports as its own error."""
    try:
        yield
    except (ValueError, RuntimeError) as error:
        if "\nKeyboardInterrupt" in str(error):
            raise KeyboardInterrupt from None
        raise
