"""Single processor instructions that Numba has no spelling for. They work only inside kernels."""

import sys
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

intrinsic: Any = extending.intrinsic  # Callers leave out the first parameter.
_I32, _I64 = ir.IntType(32), ir.IntType(64)
_YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"


def address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """The address of ``array.flat[index]``, from the first two arguments."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [arguments[1]])


@intrinsic
def add_pair(typing: Any, array: Any, index: Any, first: Any, second: Any) -> Any:
    """Add to ``array.flat[index]`` and its neighbour with one 128-bit instruction."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pair_type = ir.VectorType(_I64, 2)
        pair = ir.Constant(pair_type, ir.Undefined)
        for lane in (0, 1):
            pair = builder.insert_element(pair, arguments[2 + lane], _I32(lane))
        cell = address(context, builder, signature, arguments)
        cell = builder.bitcast(cell, pair_type.as_pointer())
        builder.store(builder.add(builder.load(cell, align=8), pair), cell, align=8)

    return types.void(array, types.int64, types.int64, types.int64), generate


@intrinsic
def element(typing: Any, array: Any, index: Any) -> Any:
    """``array.flat[index]`` of a contiguous array, with no test for a negative index."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(address(context, builder, signature, arguments))

    return array.dtype(array, types.int64), generate


@intrinsic
def deal_sixteen(
    typing: Any, source: Any, at: Any, mask: Any, target: Any, low: Any, high: Any
) -> Any:
    """Of the 16 uint32 at ``source[at]``, write those in ``mask`` from ``target[low]`` up, and the
    others from ``target[high - 1]`` down. 16 cells are overwritten at each end. Returns the
    number in ``mask``.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, flags = ir.VectorType(_I32, 16), ir.VectorType(ir.IntType(1), 16)

        def cell(array: int, index: Any) -> Any:
            data = context.make_array(signature.args[array])(
                context, builder, arguments[array]
            ).data
            return builder.bitcast(builder.gep(data, [index]), vector.as_pointer())

        kind = ir.FunctionType(vector, [vector, flags, vector])
        name = "llvm.experimental.vector.compress.v16i32"
        compress = cgutils.get_or_insert_function(builder.module, kind, name)
        values, spare = builder.load(cell(0, arguments[1]), align=4), vector(ir.Undefined)
        bits = builder.trunc(arguments[2], ir.IntType(16))
        chosen = builder.call(compress, [values, builder.bitcast(bits, flags), spare])
        others = builder.call(compress, [values, builder.bitcast(builder.not_(bits), flags), spare])
        backwards = builder.shuffle_vector(others, spare, vector(list(range(15, -1, -1))))
        builder.store(chosen, cell(3, arguments[4]), align=4)
        builder.store(backwards, cell(3, builder.sub(arguments[5], _I64(16))), align=4)
        return builder.zext(builder.ctpop(bits), _I64)

    return types.int64(source, types.int64, types.int64, target, types.int64, types.int64), generate


def _atomic(operation: str) -> Any:
    def update(typing: Any, array: Any, index: Any, operand: Any) -> Any:
        """Update a cell as one step that no other thread can interrupt; return its old value."""

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            cell = address(context, builder, signature, arguments)
            return builder.atomic_rmw(operation, cell, arguments[2], "seq_cst")

        return types.int64(array, types.int64, types.int64), generate

    return intrinsic(update)


atomic_add, atomic_and = _atomic("add"), _atomic("and")


@intrinsic
def atomic_load(typing: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(address(context, builder, signature, arguments), "acquire", 8)

    return types.int64(array, types.int64), generate


@intrinsic
def atomic_store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        cell = address(context, builder, signature, arguments)
        builder.store_atomic(arguments[2], cell, "release", 8)

    return types.void(array, types.int64, types.int64), generate


@intrinsic
def yield_core(typing: Any) -> Any:
    """Let the operating system run another thread on this core."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(_I32, [])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, _YIELD), [])

    return types.void(), generate
