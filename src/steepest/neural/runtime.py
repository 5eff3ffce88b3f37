"""What JAX's runtime asks of the process that uses it. Importing this does not import JAX."""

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

from steepest.core.errors import SteepestError

_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    # Only products go to the YNNPACK library: its sums depend on the number of threads.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
}


_PID_AT_IMPORT = os.getpid()
_PROBE_SECONDS = 20.0
_users: list[int] = []  # The process in which we first used JAX.


def on_cpu() -> bool:
    require_own_threads()
    import jax

    return jax.default_backend() == "cpu"


@functools.cache
def has_accelerator() -> bool:
    """Whether JAX has a GPU or TPU. Without a plug-in for one, JAX is not started to ask."""
    return any(map(importlib.util.find_spec, ("jax_plugins", "libtpu"))) and not on_cpu()


def require_own_threads() -> None:
    """A forked process inherits none of JAX's threads, and would wait for them for ever."""
    if not _users:
        _users.append(os.getpid() if _answers() else -1)
    if _users[0] != os.getpid():
        raise SteepestError(
            "This process was forked after JAX had started, so JAX cannot run in it. Use threads, "
            "joblib, or multiprocessing.get_context('spawn')."
        )


def _answers() -> bool:
    """Other code may have started JAX before a fork, and only trying it shows that."""
    is_child = os.getpid() != _PID_AT_IMPORT or multiprocessing.parent_process()
    if not (is_child and "jax" in sys.modules):
        return True
    import jax

    def multiply() -> None:  # Large enough to go to its threads.
        jax.jit(lambda x: x @ x)(np.eye(256, dtype=np.float32)).block_until_ready()

    trial = threading.Thread(target=multiply, daemon=True)
    trial.start()
    trial.join(_PROBE_SECONDS)
    return not trial.is_alive()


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
