"""JSON values and arrays back to a model. The input is untrusted.

Malformed input may raise any exception here; ``model_file`` turns them all into one.
"""

import dataclasses
import enum
import functools
import inspect
from typing import Any

import numpy as np

from steepest.core.errors import SteepestError
from steepest.storage import allowed
from steepest.storage.encoding import (
    BUILT_IN_TYPES,
    COLLECTIONS,
    MAX_DEPTH,
    MOMENTS,
    NUMBER_COLUMNS,
    PLAIN,
    TEXT_COLUMNS,
)

# A shared part counts each time it is used, or a small file could describe a vast model.
MAX_PARTS = 50_000_000


class Decoder:
    """Decodes one model, whose description cites ``arrays`` by number, each of them once."""

    def __init__(self, arrays: list[np.ndarray]) -> None:
        self._arrays = dict(enumerate(arrays))
        self._shared: dict[int, tuple[Any, int]] = {}
        self._parts = 0
        self._depth = 0

    def decode(self, node: Any) -> Any:
        if not isinstance(node, list | dict):
            return node
        if self._depth >= MAX_DEPTH:
            raise SteepestError(f"it is nested over {MAX_DEPTH} deep")
        if self._parts > MAX_PARTS:
            raise SteepestError(f"it has over {MAX_PARTS:,} parts")
        parts_before = self._parts
        self._parts += 1
        self._depth += 1
        if isinstance(node, list):
            value = self._each(node)
        else:
            [(tag, body)] = node.items()
            value = self._tagged(tag, body)
            if tag in ("object", "array"):
                self._shared[len(self._shared)] = (value, self._parts - parts_before)
        self._depth -= 1
        return value

    def _each(self, nodes: list[Any]) -> list[Any]:
        if PLAIN.issuperset(map(type, nodes)):
            return list(nodes)
        return [self.decode(node) for node in nodes]

    def _tagged(self, tag: str, body: Any) -> Any:
        if tag in COLLECTIONS:
            return COLLECTIONS[tag](self._each(body))
        if tag in MOMENTS:
            return MOMENTS[tag].fromisoformat(body)
        match tag:
            case "same":
                value, parts = self._shared[body]
                self._parts += parts
                return value
            case "float":
                return float(body)
            case "dict":
                return dict(zip(self._each(body[0]), self._each(body[1]), strict=True))
            case "slice":
                return slice(*self._each(body))
            case "array":
                return self._array(body)
            case "scalar":
                return self._array(body)[()]
            case "dtype":
                return np.lib.format.descr_to_dtype(self.decode(body))
            case "type":
                return BUILT_IN_TYPES[body]
            case "scalar_type":
                return np.dtype(str(body)).type
            case "random_state":
                return _random_state(self.decode(body))
            case "object":
                return self._instance(*body)
            case "function" if not isinstance(function := allowed.named(body), type):
                return function
            case "frame":
                import polars as pl

                return pl.DataFrame([self._series(column) for column in body])
            case "series":
                return self._series(body)
            case "csr_array" | "csr_matrix":
                return _sparse_rows(tag, *self._each(body))
        raise allowed.UnknownNameError(tag[:80])

    def _instance(self, name: str, state_node: Any) -> Any:
        kind = allowed.named(name)
        state = self.decode(state_node)
        if issubclass(kind, enum.Enum):
            return kind(state)
        if issubclass(kind, tuple):
            instance = kind(**state)
        else:
            instance = kind.__new__(kind)
            _restore(instance, state)
        allowed.check(name, instance)
        return instance

    def _array(self, node: dict[str, Any]) -> np.ndarray:
        if "items" in node:
            items = self._each(node["items"])
            return np.fromiter(items, object, len(items)).reshape(node["shape"])
        array = self._arrays.pop(node["tensor"])
        if "dtype" in node:
            dtype = np.lib.format.descr_to_dtype(self.decode(node["dtype"]))
            array = array.view(dtype).reshape(node["shape"])  # NumPy views no bytes as objects.
        return array.T if node.get("transposed") else array

    def _series(self, node: dict[str, Any]) -> Any:
        import polars as pl

        if node["dtype"] in TEXT_COLUMNS:
            texts = pl.Series(node["name"], [*node["items"]], pl.String)
            return texts.cast(getattr(pl, node["dtype"]))
        if node["dtype"] not in NUMBER_COLUMNS:
            raise allowed.UnknownNameError(str(node["dtype"])[:80])
        dtype = getattr(pl, node["dtype"])(*node["arguments"])
        if "items" in node:
            physical = pl.Series(dtype=dtype).to_physical().dtype
            return pl.Series(node["name"], self._each(node["items"]), physical).cast(dtype)
        values = self._array(node["values"])
        if values.ndim != 1 or values.dtype.kind not in "biuf":
            raise SteepestError("a column does not hold numbers")
        return pl.Series(node["name"], values).cast(dtype)


def _restore(instance: Any, state: Any) -> None:
    kind: Any = type(instance)
    if isinstance(state, dict):
        for name in state:
            if str(name).startswith("__") or inspect.isfunction(getattr(kind, str(name), None)):
                raise SteepestError(f"it replaces the method {name!r} of {kind.__name__}")
    if hasattr(kind, "__setstate__"):
        instance.__setstate__(state)
    else:
        for name, value in state.items():
            object.__setattr__(instance, name, value)  # This reaches frozen dataclasses too.
    # A parameter or field that is newer than the file takes its default.
    if hasattr(kind, "get_params"):
        for name, default in _defaults(kind).items():
            vars(instance).setdefault(name, default)
    if dataclasses.is_dataclass(kind):
        for field in dataclasses.fields(kind):
            if hasattr(instance, field.name):
                continue
            if field.default_factory is not dataclasses.MISSING:
                object.__setattr__(instance, field.name, field.default_factory())
            elif field.init:
                raise SteepestError(f"its {type(instance).__name__} has no {field.name!r}")


@functools.cache
def _defaults(kind: type) -> dict[str, Any]:
    parameters = inspect.signature(kind).parameters.values()
    return {one.name: one.default for one in parameters if one.default is not one.empty}


def _random_state(state: tuple[Any, ...]) -> np.random.RandomState:
    if not 0 <= state[2] <= len(state[1]) == 624:  # NumPy would read from any position.
        raise SteepestError("a random state is out of range")
    generator = np.random.RandomState()
    generator.set_state(state)
    return generator


def _sparse_rows(tag: str, data: Any, indices: Any, starts: Any, shape: Any) -> Any:
    from scipy import sparse

    matrix = getattr(sparse, tag)((data, indices, starts), shape=shape)
    matrix.check_format(full_check=True)
    return matrix
