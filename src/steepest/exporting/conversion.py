"""A model's graph, with what the check of it needs; and the outputs that models share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from steepest.cluster import KMeans
from steepest.exporting.columns import input_values
from steepest.exporting.graph import Array, Graph, Port
from steepest.models.table_model import unique_name
from steepest.tables import Schema


class Expected(NamedTuple):
    """What the model itself gives for one output."""

    values: np.ndarray
    scale: float | None = None  # What a difference is relative to, if not to the values' size.
    margins: np.ndarray | None = None  # For labels: how near each row is to having another one.


@dataclass
class Conversion:
    """Each of ``references`` takes a frame of ``schema``, and answers for the next few outputs."""

    graph: Graph
    schema: Schema
    references: list[Callable[[pl.DataFrame], list[Expected]]] = field(default_factory=list)
    # Sequences of fitted steps, whose thresholds and ranges say which rows are worth trying.
    chains: list[Sequence[Any]] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)  # For the file's metadata.
    takes_gaps: bool = True

    def output(self, name: str, value: Array, form: str) -> None:
        """Inputs and outputs share their names, and a column keeps its own."""
        name = unique_name(name, {*self.graph.inputs, *self.graph.outputs})
        self.graph.outputs[name] = Port(value, form)

    def output_classes(
        self, chosen: Array, probabilities: Array, classes: np.ndarray, suffix: str = ""
    ) -> None:
        labels = self.graph.constant(as_labels(classes))[chosen]
        self.output(f"prediction{suffix}", labels, "the class")
        self.output(f"probabilities{suffix}", probabilities, "each class's probability, in order")
        self.facts[f"classes{suffix}"] = as_labels(classes).tolist()

    def feed(self, frame: pl.DataFrame) -> dict[str, np.ndarray]:
        """A typed frame as the graph's inputs."""
        columns = {name: input_values(frame[name]) for name in self.schema.names}
        if columns.keys() == self.graph.inputs.keys():
            return columns
        return {"X": np.column_stack(list(columns.values()))}


def as_labels(classes: np.ndarray) -> np.ndarray:
    """As int64, double, bool or text, which every runtime has."""
    plain = np.array(classes.tolist())
    if plain.dtype.kind in "ifb" and classes.dtype.kind not in "mM":
        return plain
    return np.array([str(label) for label in classes], object)


def expected_classes(
    labels: np.ndarray, probabilities: np.ndarray, threshold: float | None, positive: int = 1
) -> list[Expected]:
    margins = _lead(probabilities) if threshold is None else probabilities[:, positive] - threshold
    return [Expected(as_labels(labels), margins=np.abs(margins)), Expected(probabilities, 1.0)]


def expected_clusters(kmeans: KMeans, X: Any, first: int) -> list[Expected]:
    labels, distances = kmeans.predict(X), np.asarray(kmeans.transform(X))
    nearest = distances.min(axis=1)
    margins = _lead(-distances) / np.maximum(nearest, 1e-300)
    return [Expected(labels + first, margins=margins), Expected(nearest)]


def _lead(scores: np.ndarray) -> np.ndarray:
    """Half the gap between each row's two highest scores: a change of that in each closes it."""
    ranked = np.sort(np.pad(scores, ((0, 0), (1, 0)), constant_values=-np.inf), axis=1)
    return (ranked[:, -1] - ranked[:, -2]) / 2
