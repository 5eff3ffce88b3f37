"""SciPy's BLAS for kernels, so that a loop over cache-sized tiles never takes the GIL."""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

NO_TRANSPOSE, TRANSPOSE, UPPER = ord("N"), ord("T"), ord("U")

# Linking by name, not by address, keeps the cached machine code valid in the next process.
for _routine in ("dgemm", "dgemv", "dsyrk", "sgemm"):
    binding.add_symbol(
        f"steepest_{_routine}", get_cython_function_address("scipy.linalg.cython_blas", _routine)
    )


def _call(typing_context: Any, routine: Any, arguments: Any) -> Any:
    """``blas("dgemm", (...))``, with the arguments of the Fortran routine. Nothing is checked.

    A matrix is an array, or an address such as ``array.ctypes.data``; sizes are signed integers.
    """
    if not isinstance(routine, types.StringLiteral):
        return None

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointers = []
        for argument_type, value in zip(
            arguments, cgutils.unpack_tuple(builder, values[1]), strict=True
        ):
            if isinstance(argument_type, types.Array):
                pointer = context.make_array(argument_type)(context, builder, value).data
            elif argument_type == types.uintp:
                pointer = builder.inttoptr(value, cgutils.voidptr_t)
            else:  # Flag characters go as int32 too: on little-endian, the first byte is read.
                fortran_type = (
                    argument_type if isinstance(argument_type, types.Float) else types.int32
                )
                value = context.cast(builder, value, argument_type, fortran_type)
                pointer = cgutils.alloca_once_value(builder, value)
            pointers.append(builder.bitcast(pointer, cgutils.voidptr_t))
        prototype = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
        name = f"steepest_{routine.literal_value}"
        builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), pointers)
        return context.get_dummy_value()

    return types.none(routine, arguments), codegen


blas: Any = intrinsic(prefer_literal=True)(_call)
