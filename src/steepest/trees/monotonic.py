"""Monotonic constraints, kept by bounds on each node's value.

A split on a constrained feature must put its children's values in the right order. Their midpoint
then bounds all that grows below each, so no later split can undo that order.
"""

from typing import Any

from steepest.core.jit.kernels import inlined


@inlined
def clip(value: float, node: Any) -> float:
    return min(max(value, node.lower), node.upper)


@inlined
def bound_children(parent: Any, left: Any, right: Any, direction: int) -> None:
    """Set the children's bounds, and bring their values within them."""
    left.lower = right.lower = parent.lower
    left.upper = right.upper = parent.upper
    middle = clip(left.value, parent) / 2 + clip(right.value, parent) / 2
    if direction > 0:
        left.upper = right.lower = middle
    elif direction < 0:
        left.lower = right.upper = middle
    left.value, right.value = clip(left.value, left), clip(right.value, right)


@inlined
def clipped_value(sums: float, weight: float, unit: float, node: Any) -> tuple[float, float]:
    """The value ``unit * sums / weight`` within the bounds of ``node``, and the gain that is lost.

    The loss is quadratic in the value, so moving that by d from its best costs weight · d².
    """
    best = unit * sums / weight
    value = clip(best, node)
    distance = (value - best) * (1 / unit)
    return value, weight * distance * distance
