"""Pass a named tuple between kernels by its address.

Numba passes each of its arrays as seven numbers, at every call. With dozens of arrays, generating
and then removing that code takes much of the time to compile.
"""

from typing import Any, TypeVar

from numba import extending, types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate

T = TypeVar("T")


def by_reference(value: T) -> T:
    """``value``, for reading its fields until the calling kernel returns."""
    return value


class _Reference(types.Type):
    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"Reference({target})")


@extending.register_model(_Reference)
class _ReferenceModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, reference: _Reference) -> None:
        pointer = manager.lookup(reference.target).get_value_type().as_pointer()
        super().__init__(manager, reference, pointer)


@extending.type_callable(by_reference)
def _reference_type(context: Any) -> Any:
    return lambda value: _Reference(value)


@extending.lower_builtin(by_reference, types.BaseNamedTuple)
def _store(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return cgutils.alloca_once_value(builder, arguments[0])


@extending.infer_getattr
class _FieldTypes(AttributeTemplate):
    key = _Reference

    def generic_resolve(self, reference: _Reference, name: str) -> Any:  # type: ignore[override]
        fields = reference.target.fields
        return reference.target[fields.index(name)] if name in fields else None


@extending.lower_getattr_generic(_Reference)
def _load_field(context: Any, builder: Any, reference: _Reference, pointer: Any, name: str) -> Any:
    index = reference.target.fields.index(name)
    return builder.load(cgutils.gep_inbounds(builder, pointer, 0, index))
