"""Formulas of columns, such as ``debt / income``: read from text, stored, and computed."""

import ast
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import polars as pl

from steepest.core.errors import SteepestError, did_you_mean
from steepest.tables.encoding.columns import to_float64
from steepest.tables.schema import Immutable, Schema

T = TypeVar("T")
MAX_LENGTH = 200  # In numbers, columns and operations.
_ATOM = 5  # The precedence of what never needs brackets.


class _Operation(NamedTuple):
    compute: np.ufunc
    text: str
    precedence: int = _ATOM


_OPERATIONS = {
    "+": _Operation(np.add, "{} + {}", 1),
    "-": _Operation(np.subtract, "{} - {}", 1),
    "*": _Operation(np.multiply, "{} * {}", 2),
    "/": _Operation(np.divide, "{} / {}", 2),
    "negative": _Operation(np.negative, "-{}", 3),
    "**": _Operation(np.power, "{} ** {}", 4),
    "log": _Operation(np.log, "log({})"),
    "sqrt": _Operation(np.sqrt, "sqrt({})"),
    "abs": _Operation(np.abs, "abs({})"),
}
_FUNCTIONS = ("log", "sqrt", "abs")
_SYMBOLS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
_GRAMMAR = "Use columns, numbers, + - * / **, brackets, log(), sqrt() and abs()."
# The formulas that are searched for, in postfix order.
SHAPES: dict[str, tuple[int | float | str, ...]] = {
    "product": (0, 1, "*"),
    "ratio": (0, 1, "/"),
    "difference": (0, 1, "-"),
    "sum": (0, 1, "+"),
    "square": (0, 2.0, "**"),
    "root": (0, "sqrt"),
    "log": (0, "log"),
}


@dataclass(frozen=True)
class Formula(Immutable):
    """In ``postfix`` an int is a place in ``columns``, a float a constant, a text an operation.

    ``str`` of a formula parses to the same formula.
    """

    columns: tuple[str, ...]
    postfix: tuple[int | float | str, ...]
    markers: tuple[tuple[float, ...], ...] = ()  # By column, the numbers that stand for a gap.

    @classmethod
    def parse(cls, text: str, names: Sequence[str]) -> Self:
        """Only the syntax is Python's: nothing is run. A column may be quoted in backticks."""
        columns: list[str] = []

        def placeholder(match: re.Match[str]) -> str:
            name = match[0][1:-1].replace("``", "`") if match["quoted"] else match[0]
            if match["number"] and name in names:
                raise SteepestError(f"Write `{name}` for the column, or ({name}.0) for the number.")
            if match["number"]:
                return name
            if match["call"]:
                raise SteepestError(f"There is no function {match['call']!r}. {_GRAMMAR}")
            if name not in names:
                raise SteepestError(f"There is no column {name!r}. {did_you_mean(name, names)}")
            columns.extend({name} - {*columns})
            return f" _{columns.index(name)} "

        bare = _operands(names).sub(placeholder, text).replace("^", "**").strip()
        if len(re.findall(r"[\w.]+|\*\*|[^\s()]", bare)) > MAX_LENGTH:
            raise SteepestError(f"A formula has at most {MAX_LENGTH} parts.")
        try:
            postfix = tuple(_postfix(ast.parse(bare, mode="eval").body))
        except (SyntaxError, ValueError, OverflowError):
            raise SteepestError(f"That is not a formula. {_GRAMMAR}") from None
        if not columns:
            raise SteepestError("A formula needs a column.")
        return cls(tuple(columns), postfix)

    def evaluate(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """From the values of ``columns``. NaN where one is missing, or the formula has no value."""
        with np.errstate(all="ignore"):
            values: Any = self._fold(
                inputs.__getitem__, float, lambda one, *parts: one.compute(*parts)
            )
            return np.where(np.isfinite(values) & ~np.isnan(sum(inputs)), values, np.nan)

    def of_frame(self, frame: pl.DataFrame) -> np.ndarray:
        """A date or a time counts in days, and yes as 1."""
        return self.of_numbers([to_float64(frame[name]) for name in self.columns])

    def of_numbers(self, numbers: Sequence[np.ndarray]) -> np.ndarray:
        """As ``evaluate``, from values in which the markers are still in place."""
        inputs = list(numbers)
        for place, markers in enumerate(self.markers):
            for marker in markers:
                inputs[place] = np.where(inputs[place] == marker, np.nan, inputs[place])
        return self.evaluate(inputs)

    def read_by(self, schema: Schema) -> Self:
        """For the features of a table with this schema, in which markers may be left."""
        return replace(self, markers=tuple(schema[name].markers for name in self.columns))

    def __str__(self) -> str:
        def column(place: int) -> tuple[str, int]:
            name = self.columns[place]
            return name if name.isidentifier() else f"`{name.replace('`', '``')}`", _ATOM

        def combine(operation: _Operation, *parts: tuple[str, int]) -> tuple[str, int]:
            level = operation.precedence
            least = {_ATOM: (0,), 4: (_ATOM, level)}.get(level, (level, level + 1))
            texts = (
                text if own >= needed else f"({text})"
                for (text, own), needed in zip(parts, least, strict=False)
            )
            return operation.text.format(*texts), level

        return self._fold(column, lambda one: (repr(one).removesuffix(".0"), _ATOM), combine)[0]

    def _fold(
        self, column: Callable[[int], T], constant: Callable[[float], T], combine: Callable[..., T]
    ) -> T:
        stack: list[T] = []
        for item in self.postfix:
            if isinstance(item, str):
                count = _OPERATIONS[item].compute.nin
                stack[-count:] = [combine(_OPERATIONS[item], *stack[-count:])]
            else:
                stack.append(column(item) if isinstance(item, int) else constant(item))
        [result] = stack
        return result

    def _check_loaded(self) -> None:
        if len(self.postfix) > MAX_LENGTH:
            raise SteepestError("its formula is too long")


def with_derived(frame: pl.DataFrame, derived: Mapping[str, Formula] | None) -> pl.DataFrame:
    """``frame`` with a column for each formula, which may use those before it."""
    for name, formula in (derived or {}).items():
        values = pl.Series(name, formula.of_frame(frame), nan_to_null=True)
        # Unlike with_columns, this starts none of Polars' threads, which a fork would lack.
        frame = pl.DataFrame([*(one for one in frame if one.name != name), values])
    return frame


def _operands(names: Sequence[str]) -> re.Pattern[str]:
    """The longest name wins, so ``capital-gain`` is one column wherever there is such a column."""
    number = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.])"
    words = (name for name in names if name and not re.fullmatch(number, name))
    known = "|".join(map(re.escape, sorted(words, key=len, reverse=True))) or "(?!)"
    unknown = rf"(?!(?:{'|'.join(_FUNCTIONS)})\s*\()(?:(?P<call>\w+)\s*\(|\w[\w.]*)"
    bare = rf"(?:{known})(?![\w.]|\s*\()|(?P<number>{number})|{unknown}"
    return re.compile(rf"(?P<quoted>`(?:[^`]|``)+`)|(?<![\w.])(?:{bare})")


def _postfix(node: ast.expr) -> Iterator[int | float | str]:
    match node:
        case ast.Name(id=name):
            yield int(name[1:])
        case ast.Constant(value=int() | float() as value) if math.isfinite(value):
            yield float(value)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            yield from (*_postfix(operand), "negative")
        case ast.BinOp(left=left, op=symbol, right=right) if type(symbol) in _SYMBOLS:
            yield from (*_postfix(left), *_postfix(right), _SYMBOLS[type(symbol)])
        case ast.Call(func=ast.Name(id=name), args=[operand], keywords=[]) if name in _FUNCTIONS:
            yield from (*_postfix(operand), name)
        case _:
            raise ValueError
