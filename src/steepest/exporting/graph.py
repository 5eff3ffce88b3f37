"""An ONNX graph that is built by NumPy code.

A ``Value`` stands for an array in the graph. NumPy's operators and functions add nodes when they
meet one, so a model's own formulas can be called on it, and are not written a second time.
"""

import hashlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx
from google.protobuf.message import EncodeError
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

import steepest
from steepest.core.errors import SteepestError
from steepest.exporting.logarithm import rounded_log

Array: TypeAlias = Any  # A ``Value``, which also goes where NumPy code declares an array.
MAX_BYTES = 2**31 - 1  # Of a protocol buffer.
OPSETS = {"": 21, "ai.onnx.ml": 5}
_ML_OPERATORS = ("LabelEncoder", "TreeEnsemble")


class Value(np.lib.mixins.NDArrayOperatorsMixin):
    """``example`` has the value's dtype and shape, with no rows. A constant is its own example."""

    def __init__(
        self,
        graph: "Graph",
        example: np.ndarray,
        operator: str,
        inputs: Sequence["Value"],
        attributes: dict[str, Any],
    ) -> None:
        self.graph, self.example, self.shape = graph, example, example.shape
        self.operator, self.inputs, self.attributes = operator, inputs, attributes

    def __bool__(self) -> bool:
        raise TypeError("A graph cannot branch on a value.")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **_: Any) -> Array:
        """``out`` is passed over: ``x -= y`` binds ``x`` to a new value."""
        if ufunc in _COMPOSITES:
            return _COMPOSITES[ufunc](*operands)
        examples = _examples(operands)
        with np.errstate(all="ignore"):
            result = ufunc(*examples)
        inputs = self._operands(operands, np.result_type(*examples, result), result.ndim)
        return self.graph.add(_OPERATORS[ufunc], inputs, result)

    def __array_function__(self, function: Callable, _: Any, args: Any, kwargs: Any) -> Array:
        return _FUNCTIONS[function](*args, **kwargs)

    def __getitem__(self, key: Any) -> Array:
        """``x[:, None]``, ``x[:, columns]``, and of a table ``x[rows]`` or ``x[rows, columns]``."""
        if isinstance(key, Value):
            return self.take(key, axis=0)
        rows, columns = key
        if isinstance(rows, Value):
            return self.graph.constant(self.example.ravel())[rows * self.shape[1] + columns]
        if columns is None:
            return self.graph.add("Unsqueeze", [self, np.array([1])], self.example[:, None])
        return self.take(np.arange(self.shape[1])[columns], axis=1)

    def take(self, indices: Any, axis: int) -> Array:
        result = self.example.take(_examples([indices])[0], axis=axis)
        return self.graph.add("Gather", [self, indices], result, axis=axis)

    def astype(self, dtype: DTypeLike) -> Array:
        if self.example.dtype == dtype:
            return self
        to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.graph.add("Cast", [self], self.example.astype(dtype), to=to)

    def clip(self: Array, low: Any, high: Any = None) -> Array:
        return np.maximum(self, low) if high is None else np.minimum(np.maximum(self, low), high)

    def sum(self, axis: int, keepdims: bool = False) -> Array:
        result = self.example.sum(axis=axis, keepdims=keepdims)
        return self.graph.add("ReduceSum", [self, np.array([axis])], result, keepdims=int(keepdims))

    def argmax(self, axis: int) -> Array:
        return self.graph.add("ArgMax", [self], self.example.argmax(axis), axis=axis, keepdims=0)

    def apply(self, operator: str) -> Array:
        """An operator that keeps the shape and the dtype, such as "Sigmoid" or "Softmax"."""
        return self.graph.add(operator, [self], self.example)

    def look_up(self, numbers: Mapping[Any, int], default: int) -> Array:
        """The number that each text or double has. NaN can be a key."""
        keys: dict[str, Any] = {"keys_strings": list(numbers)}
        if self.example.dtype != object:
            keys = {"keys_tensor": np.array(list(numbers), np.float64)}
        values = np.array(list(numbers.values()), np.int64)
        result = np.empty(self.shape, np.int64)
        return self.graph.add(
            "LabelEncoder", [self], result, **keys, values_int64s=values, default_int64=default
        )

    def _operands(self, operands: Sequence[Any], dtype: np.dtype, ndim: int) -> list[Any]:
        # Constants get the full rank: ONNX Runtime folds a scalar into a product as a float32.
        return [
            one.astype(dtype) if isinstance(one, Value) else np.array(one, dtype, ndmin=ndim)
            for one in operands
        ]


def _examples(operands: Sequence[Any]) -> list[Any]:
    return [one.example if isinstance(one, Value) else one for one in operands]


def _where(condition: Value, *choices: Any) -> Array:
    result = np.where(condition.example, *_examples(choices))
    inputs = [condition, *condition._operands(choices, result.dtype, result.ndim)]
    return condition.graph.add("Where", inputs, result)


def _column_stack(parts: Sequence[Value]) -> Array:
    result = np.column_stack(_examples(parts))
    blocks = [one if len(one.shape) == 2 else one[:, None] for one in parts]
    blocks = [one.astype(result.dtype) for one in blocks if one.shape[1]]
    return blocks[0] if len(blocks) == 1 else parts[0].graph.add("Concat", blocks, result, axis=1)


def _filled_like(like: Value, number: float) -> Array:
    shape = like.graph.add("Shape", [like], np.array(like.shape))
    example = np.empty(like.shape)
    return like.graph.add("ConstantOfShape", [shape], example, value=np.array([number]))


_OPERATORS: dict[np.ufunc, str] = {
    np.add: "Add", np.subtract: "Sub", np.multiply: "Mul", np.divide: "Div", np.power: "Pow",
    np.negative: "Neg", np.abs: "Abs", np.maximum: "Max", np.minimum: "Min", np.sqrt: "Sqrt",
    np.exp: "Exp", np.sin: "Sin", np.cos: "Cos", np.matmul: "MatMul",
    np.floor: "Floor", np.rint: "Round", np.isnan: "IsNaN", np.isinf: "IsInf",
    np.equal: "Equal", np.less: "Less", np.greater: "Greater",
    np.greater_equal: "GreaterOrEqual", np.invert: "Not",
    np.bitwise_and: "And", np.bitwise_or: "Or",
}  # fmt: skip
_COMPOSITES: dict[np.ufunc, Callable[..., Array]] = {
    np.floor_divide: lambda x, y: np.floor(x / y).astype(x.example.dtype),
    np.remainder: lambda x, y: x - x // y * y,
    np.isfinite: lambda x: np.abs(x) < np.inf,
    np.log: rounded_log,
    np.expm1: lambda x: np.exp(x) - 1,
}
_FUNCTIONS: dict[Callable, Callable[..., Array]] = {
    np.where: _where,
    np.clip: Value.clip,
    np.column_stack: _column_stack,
    np.hstack: _column_stack,
    np.zeros_like: lambda like: _filled_like(like, 0.0),
    np.ones_like: lambda like: _filled_like(like, 1.0),
}


class Port(NamedTuple):
    """An input or an output, and what it holds in words."""

    value: Value
    form: str

    def describe(self, name: str) -> dict[str, Any]:
        dtype, shape = self.value.example.dtype, ["rows", *self.value.shape[1:]]
        kind = onnx.TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(dtype)).lower()
        return {"name": name, "type": kind, "shape": shape, "form": self.form}

    def declare(self, name: str) -> onnx.ValueInfoProto:
        kind = helper.np_dtype_to_tensor_dtype(self.value.example.dtype)
        return helper.make_tensor_value_info(name, kind, ["rows", *self.value.shape[1:]], self.form)


class Graph:
    """Equal nodes are made once, so members of a blend share what they have in common."""

    def __init__(self) -> None:
        self.inputs: dict[str, Port] = {}
        self.outputs: dict[str, Port] = {}
        self._nodes: dict[tuple[Any, ...], Value] = {}  # Each comes after its inputs.

    def input(self, name: str, dtype: DTypeLike, form: str, *width: int) -> Array:
        if not name:
            raise SteepestError("A column has no name, and an ONNX input needs one. Rename it.")
        self.inputs[name] = Port(Value(self, np.empty((0, *width), dtype), "", (), {}), form)
        return self.inputs[name].value

    def constant(self, array: Any) -> Array:
        array = np.asarray(array)
        return self.add("Constant", [], array, value=array)

    def add(self, operator: str, inputs: Sequence[Any], result: Any, **attributes: Any) -> Array:
        """A node, whose output is like ``result``. Inputs may be plain arrays."""
        values = [one if isinstance(one, Value) else self.constant(one) for one in inputs]
        key = operator, *map(id, values), *attributes, *map(_fingerprint, attributes.values())
        return self._nodes.setdefault(key, Value(self, result, operator, values, attributes))

    def has(self, dtype: DTypeLike) -> bool:
        return any(node.example.dtype == dtype for node in self._nodes.values())

    def serialise(self, metadata: Mapping[str, str]) -> bytes:
        """The ONNX file, without the nodes that no output needs."""
        needed = {id(port.value) for port in self.outputs.values()}
        for node in reversed(self._nodes.values()):
            needed.update(map(id, node.inputs) if id(node) in needed else ())
        nodes = [node for node in self._nodes.values() if id(node) in needed]
        _check_size(sum(_least_bytes(*item) for node in nodes for item in node.attributes.items()))
        model = helper.make_model_gen_version(
            helper.make_graph([], "steepest", [], []),
            opset_imports=list(itertools.starmap(helper.make_opsetid, OPSETS.items())),
            producer_name="steepest",
            producer_version=steepest.__version__,
        )
        helper.set_model_props(model, dict(metadata))
        self._write(nodes, model.graph)
        try:
            content = model.SerializeToString()
        except EncodeError:
            _check_size(np.inf)
        _check_size(len(content))
        return content

    def _write(self, nodes: list[Value], proto: onnx.GraphProto) -> None:
        proto.input.extend(port.declare(name) for name, port in self.inputs.items())
        proto.output.extend(port.declare(name) for name, port in self.outputs.items())
        names = {id(port.value): name for name, port in self.inputs.items()}
        numbered = (f"_{number}" for number in itertools.count())
        free = (name for name in numbered if name not in self.inputs)
        for node, name in zip(nodes, free, strict=False):
            names[id(node)] = name
            if node.operator == "Constant":
                proto.initializer.append(numpy_helper.from_array(node.example, name))
                continue
            made = proto.node.add(op_type=node.operator, output=[name])
            made.input.extend(names[id(one)] for one in node.inputs)
            made.domain = "ai.onnx.ml" if node.operator in _ML_OPERATORS else ""
            for key, value in node.attributes.items():
                if _is_int_list(key, value):  # The helper would check each item in Python.
                    made.attribute.add(name=key, type="INTS").ints.extend(value.tolist())
                else:
                    is_array = isinstance(value, np.ndarray)
                    value = numpy_helper.from_array(value) if is_array else value
                    made.attribute.append(helper.make_attribute(key, value))
        for name, port in self.outputs.items():
            proto.node.add(op_type="Identity", input=[names[id(port.value)]], output=[name])


def _fingerprint(attribute: Any) -> Any:
    if not isinstance(attribute, np.ndarray):
        return tuple(attribute) if isinstance(attribute, list) else attribute
    if attribute.dtype == object:
        return tuple(attribute)
    return attribute.dtype, attribute.shape, hashlib.sha256(attribute.ravel().data).digest()


def _is_int_list(key: str, attribute: Any) -> bool:
    return key != "value" and isinstance(attribute, np.ndarray) and attribute.dtype == np.int64


def _least_bytes(key: str, attribute: Any) -> int:
    return 2 * attribute.size if _is_int_list(key, attribute) else getattr(attribute, "nbytes", 0)


def _check_size(n_bytes: float) -> None:
    if n_bytes > MAX_BYTES:
        raise SteepestError(
            "This model is too large for ONNX, whose files hold at most 2 GB. Train one with "
            'fewer or smaller trees, for example with `model="boosting"`.'
        )
