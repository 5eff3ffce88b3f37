"""Keep a user's global settings of NumPy and scikit-learn from changing what our code computes.

Jobs, and the public methods of models and estimators, all run under the defaults. The settings of
pandas and Polars that we know of change only how their own frames print.
"""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

_SKLEARN = {"transform_output": "default", "assume_finite": False, "array_api_dispatch": False}
_QUIET = {"ignore", "warn"}


@contextlib.contextmanager
def numpy_defaults() -> Iterator[None]:
    """No floating-point error raises, and a number's text has all its digits. It also decorates."""
    modes: Any = {kind: "warn" for kind, mode in np.geterr().items() if mode not in _QUIET}
    with np.errstate(**modes | {"under": "ignore"}), np.printoptions(legacy=False):
        yield


def default_settings(function: Function) -> Function:
    """Run ``function`` under ``numpy_defaults``, and with scikit-learn's checks and arrays."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        sklearn = sys.modules.get("sklearn")  # Slow to import, and until then it has no settings.
        modes = np.geterr()
        if (  # Entering the contexts takes ten times as long, on each call for one row.
            modes["under"] == "ignore"
            and _QUIET.issuperset(modes.values())
            and np.get_printoptions()["legacy"] is False
            and (sklearn is None or _SKLEARN.items() <= sklearn.get_config().items())
        ):
            return function(*args, **kwargs)
        config = sklearn.config_context(**_SKLEARN) if sklearn else contextlib.nullcontext()
        with numpy_defaults(), config:
            return function(*args, **kwargs)

    return cast(Function, wrapper)


class UsesDefaultSettings:
    """Puts ``default_settings`` on the public methods of our subclasses, so that none lacks it.

    List it after ``TransformerMixin``, which then still turns the result into the user's frame.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__module__.startswith("steepest."):
            for name, member in list(vars(cls).items()):
                if inspect.isfunction(member) and not name.startswith("_"):
                    setattr(cls, name, default_settings(member))
