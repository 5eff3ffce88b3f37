"""Marks for the class-level annotations that say what a model file holds of an object."""

from typing import Annotated, TypeVar

T = TypeVar("T")

IF_SET, TRANSIENT = "if set", "transient"
# An attribute that only some fits set, such as ``oob_score_``.
IfSet = Annotated[T, IF_SET]
# A cache, which is left out of the file. The class gives its default, or __setstate__ sets it.
Transient = Annotated[T, TRANSIENT]
