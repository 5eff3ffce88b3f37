"""A command on a small table spends most of its time importing. These steps halve that.

They change the whole process, so they are taken only when the process is the command's own.
"""

import atexit
import contextlib
import gc
import importlib
import sys
from types import ModuleType
from typing import Any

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
_pending: list[tuple[str, ...]] = []


def begin(command: str) -> None:
    """Spare the collector from scanning the libraries as they load, and again at the exit."""
    _pending.append(_USES.get(command, ()))
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)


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
    """It loads pandas and ``scipy.stats`` at once, which no command is likely to use."""
    stand_ins: dict[str, Any] = {"pandas": None, "scipy.stats": _StatsOnFirstUse("scipy.stats")}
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


class _StatsOnFirstUse(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name in ("gmean", "rankdata"):
            return lambda *arguments, **options: self._real(name)(*arguments, **options)
        return self._real(name)

    def _real(self, name: str) -> Any:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), name)
