"""A table's columns as a graph's inputs: their forms, and the typed values that a model reads."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np
import polars as pl

from steepest.exporting.graph import Array, Graph
from steepest.models.formulas import Formula
from steepest.tables import Column, Schema
from steepest.tables.encoding.columns import to_float64
from steepest.tables.strings import NULL_TOKENS, label_key
from steepest.tables.typing.dates import MICROSECONDS_PER_DAY

UNSEEN = "(a level that no table has)"
_FORMS = {
    "boolean": "1 or 0",
    "date": "seconds from 1970-01-01 to the date",
    "datetime": "seconds from 1970-01-01 00:00 to the local time as written",
    "utc": "seconds since 1970-01-01 00:00 UTC",
    "time": "seconds since midnight",
}


def input_form(column: Column) -> str:
    if column.kind == "text":
        return "free text, which the model does not use"
    if column.holds == "label":
        return f'category; "" is {repr(column.gap_level) if column.gap_level else "missing"}'
    number = f"number in {column.unit}" if column.unit else "number"
    form = _FORMS.get(column.holds, "share, so 12% is 0.12" if column.unit == "%" else number)
    gaps = " or ".join(["NaN", *(f"{marker:.15g}" for marker in column.markers)])
    return f"{form}; {gaps} is missing"


def input_values(values: pl.Series) -> np.ndarray:
    """A typed column in its input's form."""
    if values.dtype == pl.String:
        return values.fill_null("").to_numpy()
    if values.dtype.is_temporal():
        return np.rint(to_float64(values) * MICROSECONDS_PER_DAY) / 1e6
    return to_float64(values)


@dataclasses.dataclass(frozen=True)
class GraphFrame:
    """What a typed frame is to a model. ``values`` are the inputs, and any derived columns."""

    schema: Schema
    values: dict[str, Array]
    zeros: Array  # (rows,)

    @classmethod
    def of(cls, graph: Graph, schema: Schema) -> Self:
        values = {
            one.name: graph.input(
                one.name, object if one.holds == "label" else float, input_form(one)
            )
            for one in schema
        }
        return cls(schema, values, np.zeros_like(next(iter(values.values()))))

    def select(self, names: Sequence[str], derived: dict[str, Formula] | None) -> Self:
        """These columns, and then one for each formula."""
        frame = dataclasses.replace(self, values={name: self.values[name] for name in names})
        for name, formula in (derived or {}).items():
            frame.values[name] = frame.evaluate(formula)
        return frame

    def holds(self, name: str) -> str:
        return self.schema[name].holds if name in self.schema else "float"

    def numbers(self, name: str) -> Array:
        """As ``to_float64``: dates and times are in days."""
        if self.holds(name) in ("integer", "float", "boolean"):
            return self._finite(name)
        return self.microseconds(name) / MICROSECONDS_PER_DAY

    def microseconds(self, name: str) -> Array:
        if self.holds(name) == "date":
            return self._finite(name) // 86_400 * MICROSECONDS_PER_DAY
        return np.rint(self._finite(name) * 1e6)

    def evaluate(self, formula: Formula) -> Array:
        return formula.of_numbers([self.numbers(name) for name in formula.columns])

    def tabulate(
        self, name: str, function: Callable[[str | None], Any], levels: Iterable[str]
    ) -> Array:
        """``function`` of each row's label. It must treat all labels alike but ``levels``."""
        column, text = self.schema[name], self.values[name]
        labels = [UNSEEN, None, *sorted({*column.levels, *levels})]
        index_of = {label: index for index, label in enumerate(labels)}
        # ONNX cannot clean text as the reader does, so the likely spellings are listed.
        words = ["", *column.missing_words, *sorted(NULL_TOKENS), *filter(None, labels[2:])]
        width = max(map(len, column.levels), default=0)  # To which some files pad their cells.
        cells = [cell for word in words for cell in _spellings(word, width)]
        known = {cell: index for cell in cells if (index := index_of.get(column.label(cell)))}
        results: dict[Any, int] = {}  # Rare levels share one row of features.
        rows = [results.setdefault(function(label), len(results)) for label in labels]
        row = text.graph.constant(rows)[text.look_up(known, default=0)]
        return text.graph.constant(np.array(list(results), np.float64))[row]

    def _finite(self, name: str) -> Array:
        """A graph cannot refuse an infinity, so it is missing."""
        return np.where(np.isinf(self.values[name]), np.nan, self.values[name])


def _spellings(word: str, width: int) -> tuple[str, ...]:
    cases = word.lower(), word.upper(), word.title(), label_key(word, exact_case=True)
    return word, *cases, f" {word}", f"{word} ", word.ljust(width), word.rjust(width)
