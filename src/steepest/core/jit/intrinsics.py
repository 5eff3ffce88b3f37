"""Processor instructions that Numba does not expose. They work only inside kernels."""

import sys
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

intrinsic: Any = extending.intrinsic  # Untyped, because callers omit the typing context.
_I32, _I64 = ir.IntType(32), ir.IntType(64)
_YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"


def emit_pointer(
    context: Any, builder: Any, array_type: Any, array: Any, index: Any, count: int = 1
) -> Any:
    """The address of ``array.flat[index]``, from which ``count`` elements will be used.

    Under ``NUMBA_BOUNDSCHECK=1`` it checks that they are there, as Numba does for plain indexing.
    """
    fields = context.make_array(array_type)(context, builder, array)
    if context.enable_boundscheck and count:
        starts = builder.sub(fields.nitems, _I64(count - 1))
        is_negative = builder.icmp_signed("<", index, _I64(0))
        is_outside = builder.or_(is_negative, builder.icmp_signed(">=", index, starts))
        with cgutils.if_unlikely(builder, is_outside):
            context.call_conv.return_user_exc(builder, IndexError, ("index is out of bounds",))
    return builder.gep(fields.data, [index])


def element_pointer(
    context: Any, builder: Any, signature: Any, arguments: Any, count: int = 1
) -> Any:
    """``emit_pointer`` for an intrinsic whose first two arguments are the array and the index."""
    return emit_pointer(context, builder, signature.args[0], arguments[0], arguments[1], count)


@intrinsic
def add_pair(typing_context: Any, array: Any, index: Any, first: Any, second: Any) -> Any:
    """Add to ``array.flat[index]`` and the next element, with one 128-bit instruction."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pair_type = ir.VectorType(_I64, 2)
        pair = ir.Constant(pair_type, ir.Undefined)
        for lane in (0, 1):
            pair = builder.insert_element(pair, arguments[2 + lane], _I32(lane))
        pointer = element_pointer(context, builder, signature, arguments, 2)
        pointer = builder.bitcast(pointer, pair_type.as_pointer())
        builder.store(builder.add(builder.load(pointer, align=8), pair), pointer, align=8)

    return types.void(array, types.int64, types.int64, types.int64), codegen


@intrinsic
def load_element(typing_context: Any, array: Any, index: Any) -> Any:
    """``array.flat[index]`` of a contiguous array, with no test for a negative index."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(element_pointer(context, builder, signature, arguments))

    return array.dtype(array, types.int64), codegen


@intrinsic
def compress_partition(
    typing_context: Any, source: Any, start: Any, mask: Any, target: Any, low: Any, high: Any
) -> Any:
    """Partition the 16 uint32 from ``source[start]`` on by ``mask``, with two compress operations.

    Selected values are written from ``target[low]`` up, and the others from ``target[high - 1]``
    down. 16 elements are overwritten at each end. Returns the number selected.
    """

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector_type, mask_type = ir.VectorType(_I32, 16), ir.VectorType(ir.IntType(1), 16)

        def vector_pointer(argument: int, index: Any) -> Any:
            array = signature.args[argument], arguments[argument]
            pointer = emit_pointer(context, builder, *array, index, 16)
            return builder.bitcast(pointer, vector_type.as_pointer())

        def compress(values: Any, bits: Any) -> Any:
            function_type = ir.FunctionType(vector_type, [vector_type, mask_type, vector_type])
            name = "llvm.experimental.vector.compress.v16i32"
            function = cgutils.get_or_insert_function(builder.module, function_type, name)
            return builder.call(function, [values, builder.bitcast(bits, mask_type), undefined])

        undefined, reverse = vector_type(ir.Undefined), vector_type(list(range(15, -1, -1)))
        values = builder.load(vector_pointer(0, arguments[1]), align=4)
        bits = builder.trunc(arguments[2], ir.IntType(16))
        selected = compress(values, bits)
        rejected = builder.shuffle_vector(compress(values, builder.not_(bits)), undefined, reverse)
        builder.store(selected, vector_pointer(3, arguments[4]), align=4)
        builder.store(rejected, vector_pointer(3, builder.sub(arguments[5], _I64(16))), align=4)
        return builder.zext(builder.ctpop(bits), _I64)

    return types.int64(source, types.int64, types.int64, target, types.int64, types.int64), codegen


def _atomic(operation: str) -> Any:
    def update(typing_context: Any, array: Any, index: Any, operand: Any) -> Any:
        """Atomically update ``array[index]``, and return its old value."""

        def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pointer = element_pointer(context, builder, signature, arguments)
            return builder.atomic_rmw(operation, pointer, arguments[2], "seq_cst")

        return types.int64(array, types.int64, types.int64), codegen

    return intrinsic(update)


atomic_add, atomic_and = _atomic("add"), _atomic("and")


@intrinsic
def atomic_load(typing_context: Any, array: Any, index: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(
            element_pointer(context, builder, signature, arguments), "acquire", 8
        )

    return types.int64(array, types.int64), codegen


@intrinsic
def atomic_store(typing_context: Any, array: Any, index: Any, value: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = element_pointer(context, builder, signature, arguments)
        builder.store_atomic(arguments[2], pointer, "release", 8)

    return types.void(array, types.int64, types.int64), codegen


@intrinsic
def yield_thread(typing_context: Any) -> Any:
    """Let the operating system run another thread on this core."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        function_type = ir.FunctionType(_I32, [])
        builder.call(cgutils.get_or_insert_function(builder.module, function_type, _YIELD), [])

    return types.void(), codegen
