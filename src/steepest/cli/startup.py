"""A command on a small table spends most of its time importing. These steps shorten that.

They change the whole process, so they are taken only when the process is the command's own.
"""

import atexit
import contextlib
import gc
import importlib
import os
import sys
from types import ModuleType
from typing import Any

from steepest.core.files import private_temporary_folder

# The parts of scikit-learn that each command will import. A stale entry costs only time.
_USES = {
    "train": ("pipeline", "metrics", "compose"),
    "predict": ("pipeline", "metrics"),
    "evaluate": ("pipeline", "metrics"),
    "cluster": ("metrics",),
    "pca": ("base",),
    "detect": ("metrics",),
    "recommend": ("base",),
}
_NOT_CALLED = {
    "scipy.stats": ("gmean", "rankdata"),
    "scipy.integrate": ("trapezoid",),
    "scipy.interpolate": ("BSpline",),
    "scipy.optimize": ("linear_sum_assignment",),
}
_pending: list[tuple[str, ...]] = []


def begin(command: str) -> None:
    """Spare the collector from scanning the libraries as they load, and again at the exit."""
    _pending.append(_USES.get(command, ()))
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    if not os.access(os.path.expanduser("~"), os.W_OK) and (folder := private_temporary_folder()):
        os.environ.setdefault("MPLCONFIGDIR", folder)  # Or it would list the fonts on every run.


def import_libraries() -> None:
    """Call this when the arguments have been checked, and before the job is imported."""
    if not _pending:
        return
    if parts := _pending.pop():
        import numba  # noqa: F401
        import polars  # noqa: F401

        _import_scikit_learn(parts)
    gc.freeze()
    gc.set_threshold(10_000)


def _import_scikit_learn(parts: tuple[str, ...]) -> None:
    """It would load pandas and much of SciPy at once, for functions that no command calls."""
    stand_ins: dict[str, Any] = {"pandas": None}
    for name in ["scipy.stats"] if "compose" in parts else _NOT_CALLED:
        stand_ins[name] = _OnFirstUse(name)
    absent = {name: module for name, module in stand_ins.items() if name not in sys.modules}
    sys.modules.update(absent)
    try:
        with contextlib.suppress(ImportError):  # The job's own imports then do the work.
            for part in parts:
                importlib.import_module(f"sklearn.{part}")
    finally:
        for name, module in absent.items():
            if sys.modules.get(name) is module:
                del sys.modules[name]


class _OnFirstUse(ModuleType):
    """Stands for a module, or for a ``member`` of it, and imports the real one if it is used."""

    def __init__(self, module: str, member: str = "") -> None:
        super().__init__(module)
        self._member = member

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if not self._member and name in _NOT_CALLED[self.__name__]:
            return _OnFirstUse(self.__name__, name)
        return getattr(self._real(), name)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._real()(*arguments, **options)

    def _real(self) -> Any:
        if isinstance(sys.modules.get(self.__name__), _OnFirstUse):
            del sys.modules[self.__name__]
        module = importlib.import_module(self.__name__)
        return getattr(module, self._member) if self._member else module
