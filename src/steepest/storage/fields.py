"""The fields that are saved of each of our classes, and the check that a state has just those.

A class declares them: as an estimator's parameters, and as class-level annotations, which covers
dataclasses and named tuples.
"""

import functools
import inspect
import typing
from collections import abc
from dataclasses import dataclass
from numbers import Integral, Real
from types import UnionType
from typing import Annotated, Any, ClassVar, Literal, Union, get_args, get_origin

import numpy as np

from steepest.core.errors import SteepestError
from steepest.core.saved import IF_SET, TRANSIENT

# scikit-learn's conventions put these on any estimator.
_SET_BY_SCIKIT_LEARN = {"feature_names_in_": np.ndarray, "_sklearn_output_config": dict[str, str]}


@dataclass(frozen=True)
class Fields:
    types: dict[str, Any]  # Of every field that may be saved.
    required: frozenset[str]
    fitted: frozenset[str]  # An estimator has all of these, or none.
    transient: frozenset[str]


@functools.cache
def fields_of(kind: type) -> Fields:
    types, optional = {}, set()
    transient = {name for name, _ in inspect.getmembers_static(kind, _is_cached_property)}
    for name, hint in _annotations(kind).items():
        marks = get_args(hint)[1:] if get_origin(hint) is Annotated else ()
        if TRANSIENT in marks:
            transient.add(name)
        elif get_origin(hint) is not ClassVar:
            types[name] = hint
            if IF_SET in marks:
                optional.add(name)
    declared = frozenset(types.keys() - optional)
    if not hasattr(kind, "get_params"):
        return Fields(types, declared, frozenset(), frozenset(transient))
    # As in scikit-learn, a parameter may hold anything until the estimator is fitted.
    parameters: dict[str, Any] = dict.fromkeys(inspect.signature(kind).parameters, Any)
    if "n_jobs" in parameters:
        parameters["n_jobs"] = float | None  # One made-up row would never reach the threads.
    types = _SET_BY_SCIKIT_LEARN | types | parameters
    return Fields(types, frozenset(parameters), declared - {*parameters}, frozenset(transient))


def check_state(kind: type, state: dict[str, Any]) -> None:
    """Refuse a state with an unknown field, an absent one, or one of the wrong type."""
    fields, owner = fields_of(kind), kind.__name__
    for name, value in state.items():
        if name not in fields.types:
            raise SteepestError(f"its {owner} has an unknown field, {str(name)[:80]!r}")
        if not _conforms(value, fields.types[name]):
            raise SteepestError(f"the field {name!r} of its {owner} has the wrong type")
    is_fitted = not fields.fitted.isdisjoint(state)
    if absent := (fields.required | fields.fitted if is_fitted else fields.required) - {*state}:
        raise SteepestError(f"its {owner} lacks the field {min(absent)!r}")


def _is_cached_property(member: Any) -> bool:
    return isinstance(member, functools.cached_property)


def _annotations(kind: Any) -> dict[str, Any]:
    """Those of the class, and of its bases in this package."""
    ours = (base for base in kind.__mro__ if base.__module__.startswith("steepest."))
    names = {name for base in ours for name in inspect.get_annotations(base)} - {"_"}
    hints = typing.get_type_hints(kind, include_extras=True)
    return {name: hint for name, hint in hints.items() if name in names}


def _conforms(value: Any, hint: Any) -> bool:
    """Whether ``value`` suits ``hint``. NumPy's scalars count as Python's, and lists as tuples."""
    origin, arguments = get_origin(hint), get_args(hint)
    if hasattr(origin, "__value__"):  # An alias made by ``type``, as NDArray is from NumPy 2.5.
        return _conforms(value, origin.__value__[arguments])
    if origin is Annotated:
        return _conforms(value, arguments[0])
    if origin in (Union, UnionType):
        return any(_conforms(value, one) for one in arguments)
    if origin is Literal:
        return isinstance(value, str | int | None) and value in arguments
    if origin in (list, tuple, abc.Sequence) and isinstance(value, list | tuple):
        if origin is tuple and ... not in arguments:
            return len(value) == len(arguments) and all(map(_conforms, value, arguments))
        return all(_conforms(item, arguments[0]) for item in value)
    if origin in (dict, abc.Mapping) and isinstance(value, dict):
        return all(all(map(_conforms, pair, arguments)) for pair in value.items())
    if origin is abc.Sequence:
        return isinstance(value, str | np.ndarray)
    if origin is np.ndarray and isinstance(value, np.ndarray):
        [scalar] = get_args(arguments[1])
        return not isinstance(scalar, type) or scalar is Any or np.issubdtype(value.dtype, scalar)
    if hint is bool:
        return isinstance(value, Integral | np.bool_) and value in (0, 1)
    return hint is Any or isinstance(value, {int: Integral, float: Real}.get(hint, origin or hint))
