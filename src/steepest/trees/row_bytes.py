"""Vectors of one byte for each row of a tile, and what ``simd_predictor`` does with them."""

from typing import Any

from llvmlite import ir
from numba import extending, types

from steepest.core.jit.intrinsics import element_pointer, intrinsic
from steepest.core.jit.simd import emit_splat

ROWS = 128
_BYTES = ir.VectorType(ir.IntType(8), ROWS)


class _RowBytes(types.Type):
    """Numba's type for such a vector."""


@extending.register_model(_RowBytes)
class _RowBytesModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _BYTES)


_ROW_BYTES = _RowBytes("RowBytes")


@intrinsic
def zeros(typing: Any) -> Any:
    return _ROW_BYTES(), lambda *_: _BYTES(None)


@intrinsic
def apply_split(
    typing: Any, tile: Any, index: Any, rank: Any, row_nodes: Any, node: Any, left: Any
) -> Any:
    """Move the rows at ``node`` to its ``left`` child, or to the next one if their rank in
    ``tile.flat[index:]`` is above ``rank``.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _, _, rank, row_nodes, node, left = arguments
        plane = builder.load(_plane_pointer(context, builder, signature, arguments), align=1)
        above = builder.icmp_signed(">", plane, emit_splat(builder, rank, ROWS))
        child = builder.add(emit_splat(builder, left, ROWS), builder.zext(above, _BYTES))
        is_here = builder.icmp_unsigned("==", row_nodes, emit_splat(builder, node, ROWS))
        return builder.select(is_here, child, row_nodes)

    byte = types.int8
    return row_nodes(tile, types.int64, byte, row_nodes, byte, byte), generate


@intrinsic
def or_has_bit(typing: Any, bits: Any, index: Any, mask: Any, flags: Any) -> Any:
    """``flags``, with 1 for the rows whose byte in ``bits.flat[index:]`` has a bit of ``mask``."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        plane = builder.load(_plane_pointer(context, builder, signature, arguments), align=1)
        masked = builder.and_(plane, emit_splat(builder, arguments[2], ROWS))
        has_bit = builder.icmp_unsigned("!=", masked, _BYTES(None))
        return builder.or_(arguments[3], builder.zext(has_bit, _BYTES))

    return flags(bits, types.int64, types.int8, flags), generate


@intrinsic
def store(typing: Any, array: Any, index: Any, row_nodes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _plane_pointer(context, builder, signature, arguments), align=1)

    return types.void(array, types.int64, row_nodes), generate


def _plane_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    cell = element_pointer(context, builder, signature, arguments, ROWS)
    return builder.bitcast(cell, _BYTES.as_pointer())
