"""A model to JSON values and a list of arrays. ``decoding`` is the inverse.

JSON's own values stand for themselves. Anything else is an object with one key, its tag.
"""

import datetime
import math
import sys
from typing import Any

import numpy as np

from steepest.core.errors import SteepestError
from steepest.storage import registry
from steepest.storage.fields import check_state, fields_of

MAX_DEPTH = 100
PLAIN = frozenset({type(None), bool, int, str})
MOMENTS = {kind.__name__: kind for kind in (datetime.date, datetime.datetime, datetime.time)}
COLLECTIONS = {kind.__name__: kind for kind in (tuple, set, frozenset)}
BUILT_IN_TYPES = {kind.__name__: kind for kind in (bool, int, float, str, object)}
TEXT_COLUMNS = ("String", "Categorical", "Null")
NUMBER_COLUMNS = (
    *("Boolean", "Float32", "Float64", "Date", "Datetime", "Duration", "Time"),
    *(f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)),
)


class Encoder:
    """Encodes one model. ``arrays`` gathers the arrays, which the description cites by number."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        # Each value is kept beside its number, so that no later one can take its id.
        self._shared: dict[int, tuple[int, Any]] = {}
        self._path: list[str] = []

    def encode(self, value: Any, place: str = "") -> Any:
        if type(value) in PLAIN or (type(value) is float and math.isfinite(value)):
            return value
        if id(value) in self._shared:
            return {"same": self._shared[id(value)][0]}
        if len(self._path) >= MAX_DEPTH:
            raise SteepestError(
                f"Cannot save a model that contains itself or is nested over {MAX_DEPTH} deep."
            )
        self._path.append(place)
        node = self._node(value)
        self._path.pop()
        if isinstance(node, dict) and ("object" in node or "array" in node):
            self._shared[id(value)] = (len(self._shared), value)
        return node

    def _each(self, values: Any) -> list[Any]:
        values = list(values)
        if PLAIN.issuperset(map(type, values)):  # Long lists of ids need no call for each.
            return values
        return [self.encode(value) for value in values]

    def _node(self, value: Any) -> Any:
        kind = type(value)
        if kind is list:
            return self._each(value)
        if kind is float:
            return {"float": str(value)}
        if kind is dict:
            keys = self._each(value)
            return {"dict": [keys, [self.encode(item, str(key)) for key, item in value.items()]]}
        if kind in COLLECTIONS.values():
            return {kind.__name__: self._each(value if kind is tuple else sorted(value, key=repr))}
        if kind in MOMENTS.values():
            return {kind.__name__: value.isoformat()}
        if kind is slice:
            return {"slice": self._each((value.start, value.stop, value.step))}
        if kind in (np.ndarray, np.memmap):
            return {"array": self._array(value)}
        if isinstance(value, np.generic):
            return {"scalar": self._array(np.asarray(value))}
        if isinstance(value, np.dtype):
            return {"dtype": self.encode(np.lib.format.dtype_to_descr(value))}
        if kind is type and value in BUILT_IN_TYPES.values():
            return {"type": value.__name__}
        if kind is type and issubclass(value, np.generic):
            return {"scalar_type": np.dtype(value).str}
        if kind is np.random.RandomState:
            return {"random_state": self.encode(value.get_state())}
        if name := registry.name_of(kind):
            return {"object": [name, self._state(value)]}
        if not isinstance(value, type) and (name := registry.name_of(value)):
            return {"function": name}
        return self._library_node(value)

    def _state(self, instance: Any) -> Any:
        kind: Any = type(instance)
        state = instance._asdict() if hasattr(kind, "_asdict") else instance.__getstate__() or {}
        if registry.is_ours(kind):
            transient = fields_of(kind).transient
            state = {name: value for name, value in state.items() if name not in transient}
            state = instance._saved_state(state) if hasattr(kind, "_saved_state") else state
        node = self.encode(state, kind.__name__)
        if registry.is_ours(kind):
            try:
                check_state(kind, state)
            except SteepestError as error:
                raise SteepestError(
                    f"Cannot save this model: {error}. Undo any change to its attributes, or fit "
                    "it again if a fit was cut short."
                ) from None
        return node

    def _array(self, array: np.ndarray) -> dict[str, Any]:
        if array.dtype.kind == "O":
            return {"shape": list(array.shape), "items": self._each(array.ravel().tolist())}
        if array.dtype.hasobject:
            raise self._refusal(f"an array of {array.dtype}")
        node: dict[str, Any] = {}
        if array.flags.f_contiguous and not array.flags.c_contiguous:
            array, node["transposed"] = array.T, True
        array = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
        if array.dtype.kind not in "biuf" or array.itemsize > 8:
            node["dtype"] = self.encode(np.lib.format.dtype_to_descr(array.dtype))
            node["shape"] = list(array.shape)
            array = array.reshape(-1).view(np.uint8)
        self.arrays.append(array)
        return {"tensor": len(self.arrays) - 1, **node}

    def _library_node(self, value: Any) -> Any:
        # A value can come from a library only if that is imported already.
        polars, sparse = sys.modules.get("polars"), sys.modules.get("scipy.sparse")
        if polars and type(value) is polars.DataFrame:
            return {"frame": [self._series(column) for column in value.get_columns()]}
        if polars and type(value) is polars.Series:
            return {"series": self._series(value)}
        if sparse and type(value) in (sparse.csr_array, sparse.csr_matrix):
            parts = (value.data, value.indices, value.indptr, value.shape)
            return {type(value).__name__: self._each(parts)}
        named = value if hasattr(value, "__qualname__") else type(value)
        raise self._refusal(f"{named.__module__}.{named.__qualname__}")

    def _series(self, series: Any) -> dict[str, Any]:
        dtype = series.dtype
        node = {"name": series.name, "dtype": dtype.base_type().__name__}
        if node["dtype"] in TEXT_COLUMNS:
            return node | {"items": series.to_list()}
        if node["dtype"] not in NUMBER_COLUMNS:
            raise self._refusal(f"a column of type {dtype}")
        node["arguments"] = [
            getattr(dtype, name) for name in ("time_unit", "time_zone") if hasattr(dtype, name)
        ]
        # No step here uses Polars' query engine, which hangs in a forked process.
        values = series.to_physical()
        if series.null_count():
            return node | {"items": self._each(values.to_list())}
        return node | {"values": self._array(values.to_numpy())}

    def _refusal(self, what: str) -> SteepestError:
        place = ".".join(filter(None, self._path))
        return SteepestError(
            f"Cannot save {what}{f' (in {place})' if place else ''}. A model file holds only "
            "steepest's own models and scikit-learn's preprocessing, and no subclass of them, "
            "so that loading runs no foreign code. Replace that part, or save it separately."
        )
