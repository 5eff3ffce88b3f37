"""JSON values and arrays back to Python values, with a record for each object.

The input is untrusted, and may raise any exception here; ``model_file`` turns them all into one.
"""

from typing import Any

import numpy as np

from steepest.core.errors import SteepestError
from steepest.storage import registry
from steepest.storage.encoding import (
    BUILT_IN_TYPES,
    COLLECTIONS,
    MAX_DEPTH,
    MOMENTS,
    NUMBER_COLUMNS,
    PLAIN,
    TEXT_COLUMNS,
)
from steepest.storage.records import Record

# A shared part counts each time it is used, or a small file could describe a vast model.
MAX_PARTS = 50_000_000


class Decoder:
    """Decodes one model, whose description cites ``arrays`` by number, each of them once.

    ``records`` gathers the objects, each after those that it holds.
    """

    def __init__(self, arrays: list[np.ndarray]) -> None:
        self.records: list[Record] = []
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
                self.records.append(Record(body[0], {**self.decode(body[1])}))
                return self.records[-1]
            case "function" if not isinstance(function := registry.find(body), type):
                return function
            case "frame":
                import polars as pl

                return pl.DataFrame([self._series(column) for column in body])
            case "series":
                return self._series(body)
            case "csr_array" | "csr_matrix":
                return _sparse_rows(tag, *self._each(body))
        raise registry.UnknownNameError(tag[:80])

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
            raise registry.UnknownNameError(str(node["dtype"])[:80])
        dtype = getattr(pl, node["dtype"])(*node["arguments"])
        if "items" in node:
            # Not by to_physical, which starts Polars' threads: a later fork would lose them.
            physical = pl.Int64 if dtype.is_temporal() else dtype
            return pl.Series(node["name"], self._each(node["items"]), physical).cast(dtype)
        values = self._array(node["values"])
        if values.ndim != 1 or values.dtype.kind not in "biuf":
            raise SteepestError("a column does not hold numbers")
        return pl.Series(node["name"], values).cast(dtype)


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
