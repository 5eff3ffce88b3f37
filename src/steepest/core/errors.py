"""The one error type for mistakes that a user can correct."""

import difflib
import importlib.util
from collections.abc import Iterable


class SteepestError(ValueError):
    """Bad input or a bad request. The message names the cause and the remedy.

    It is a ``ValueError`` because scikit-learn's tools expect one from an estimator.
    """


class MissingExtraError(SteepestError, ImportError):
    """A feature needs an optional part of the installation."""


class DriftError(SteepestError):
    """Most new rows are so unlike a model's training rows that its answers would mean nothing."""


class DriftWarning(UserWarning):
    """A column that matters to a model has plainly changed since training."""


def did_you_mean(name: object, choices: Iterable[object]) -> str:
    """A sentence that offers the closest choice, or lists the first few when none is close."""
    by_lowercase = {str(choice).casefold(): str(choice) for choice in choices}
    matches = difflib.get_close_matches(str(name).casefold(), by_lowercase, n=1)
    if matches:
        return f"Did you mean {by_lowercase[matches[0]]!r}?"
    shown = ", ".join(repr(choice) for choice in list(by_lowercase.values())[:12])
    return f"The choices are {shown}{', ...' if len(by_lowercase) > 12 else '.'}"


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Raise an error with the install command, unless all of ``modules`` can be imported."""
    if any(importlib.util.find_spec(module) is None for module in modules):
        raise MissingExtraError(
            f"{purpose} needs the {extra!r} extra. "
            f"In steepest's source folder, run: pip install '.[{extra}]'"
        )
