"""The explicit lists of what a model file may name.

Each module here holds ``CLASSES``, and perhaps ``FUNCTIONS`` and a ``check(instance)`` for classes
that are not ours. A file calls a class ``LIST.ClassName``, so code can move without breaking saved
models. A list is named after one part of its classes' module path (``trees`` for
``steepest.trees.forest``) or after the last two (``pca_model`` for ``steepest.jobs.pca.model``),
and is imported only when it is needed.
"""

import functools
import importlib
import pkgutil
from types import ModuleType
from typing import Any

from steepest.core.errors import SteepestError

_LISTS = frozenset(module.name for module in pkgutil.iter_modules(__path__))


class UnknownNameError(SteepestError):
    """A model file names something that is on no list."""


def _list(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name}")


@functools.cache
def _members(list_name: str) -> dict[str, Any]:
    listed = _list(list_name)
    return {item.__name__: item for item in (*listed.CLASSES, *getattr(listed, "FUNCTIONS", ()))}


def name_of(item: Any) -> str | None:
    """What a file calls this very class or function, or ``None`` if it is not listed."""
    name = getattr(item, "__name__", "")
    parts = (getattr(item, "__module__", None) or "").split(".")
    for part in ("_".join(parts[-2:]), *reversed(parts)):
        if part in _LISTS and _members(part).get(name) is item:
            return f"{part}.{name}"
    return None


def named(name: str) -> Any:
    """The listed class or function that a file calls ``name``."""
    list_name, _, member = name.partition(".")
    if list_name not in _LISTS or member not in _members(list_name):
        raise UnknownNameError(name[:80])
    return _members(list_name)[member]


def check(name: str, instance: Any) -> None:
    """Let a loaded object, and the list that names it, refuse a state that is unsafe."""
    if hasattr(type(instance), "_check_loaded"):
        instance._check_loaded()
    if list_check := getattr(_list(name.partition(".")[0]), "check", None):
        list_check(instance)
