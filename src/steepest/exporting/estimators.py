"""A bare estimator, or a scikit-learn ``Pipeline`` that ends in one."""

import copy
from typing import Any

import numpy as np
import polars as pl
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from steepest.cluster import KMeans
from steepest.core.errors import SteepestError
from steepest.exporting.columns import GraphFrame
from steepest.exporting.conversion import Conversion, Expected, expected_classes, expected_clusters
from steepest.exporting.encoders import FreeTextError, encode
from steepest.exporting.graph import Array, Graph
from steepest.exporting.learners import nearest_centre, predict, unsupported, used_features
from steepest.exporting.transformers import transform
from steepest.tables import Column, Schema, TableEncoder


def convert_estimator(estimator: object) -> Conversion:
    steps = _steps(estimator)
    if not steps:
        raise unsupported(estimator)
    for place, step in enumerate(steps):
        _check_step(step, is_first=place == 0)
    if getattr(steps[0], "category_labels_", None):  # A category is text, whatever it was.
        steps[0] = first = copy.copy(steps[0])
        first.category_labels_ = {j: [*map(str, one)] for j, one in first.category_labels_.items()}
    graph, (*earlier, last) = Graph(), steps
    schema, X = _encoded(graph, steps) if isinstance(steps[0], TableEncoder) else _raw(graph, steps)
    takes_gaps = _takes_gaps(steps)
    conversion = Conversion(graph, schema, chains=[steps], takes_gaps=takes_gaps)
    for step in earlier:
        if isinstance(step, KMeans):
            raise SteepestError("This KMeans can only be exported as the last step of a Pipeline.")
        X = X if isinstance(step, TableEncoder) else transform(step, X)
    _add_outputs(conversion, last, X)

    def expected(frame: pl.DataFrame) -> list[Expected]:
        rows = frame if schema.names == [*graph.inputs] else frame.to_numpy()
        for step in earlier:
            rows = step.transform(rows)
        return _expected(last, rows)

    conversion.references.append(expected)
    return conversion


def _steps(estimator: Any) -> list[Any]:
    if not isinstance(estimator, Pipeline):
        return [estimator]
    steps = (step for _, step in estimator.steps if step not in (None, "passthrough"))
    return [inner for step in steps for inner in _steps(step)]


def _check_step(step: Any, is_first: bool) -> None:
    has_converter = any(
        table.dispatch(type(step)) is not table.dispatch(object) for table in (predict, transform)
    )
    if not (has_converter or isinstance(step, KMeans | TableEncoder)):
        raise unsupported(step)
    name = type(step).__name__
    if not is_first and (isinstance(step, TableEncoder) or getattr(step, "category_labels_", None)):
        raise SteepestError(f"This {name} reads raw columns, so it must be the first step.")
    try:
        check_is_fitted(step)
    except NotFittedError:
        raise SteepestError(f"This {name} is not fitted yet. Call fit, then export it.") from None


def _takes_gaps(steps: list[Any]) -> bool:
    if isinstance(steps[0], TableEncoder) and steps[0].style == "numeric":
        return True
    return all(get_tags(step).input_tags.allow_nan for step in steps)


def _encoded(graph: Graph, steps: list[Any]) -> tuple[Schema, Array]:
    encoder = steps[0]
    is_used = used_features(steps[1], encoder.n_features_out_) if len(steps) == 2 else None
    try:
        return encoder.schema_, encode(encoder, GraphFrame.of(graph, encoder.schema_), is_used)
    except FreeTextError as error:
        raise FreeTextError(error.columns, "Fit it again without that text.") from None


def _raw(graph: Graph, steps: list[Any]) -> tuple[Schema, Array]:
    """An input for each named column, or else one matrix."""
    first = steps[0]
    labels, width = getattr(first, "category_labels_", {}), first.n_features_in_
    names = getattr(first, "feature_names_in_", [f"x{j}" for j in range(width)])
    schema = Schema(
        tuple(
            Column(name, "category", "label", levels=(*labels[j],))
            if j in labels
            else Column(name, "number", "float")
            for j, name in enumerate(names)
        )
    )
    gaps = "NaN is missing" if _takes_gaps(steps) else "none may be missing"
    if not (labels or hasattr(first, "feature_names_in_")):
        return schema, graph.input("X", float, f"the features; {gaps}", width)
    columns = []
    for j, name in enumerate(names):
        if j in labels:
            codes = {"": -2} | {label: code for code, label in enumerate(labels[j])}
            found = graph.input(name, object, 'category; "" is missing').look_up(codes, default=-1)
            columns.append(np.where(found == -2, np.nan, found))
        else:
            columns.append(graph.input(name, float, f"number; {gaps}"))
    return schema, np.column_stack(columns)


def _threshold(classifier: Any) -> float | None:
    return getattr(classifier, "threshold", None) if len(classifier.classes_) == 2 else None


def _is_multilabel(classifier: Any) -> bool:
    return getattr(classifier, "_multilabel_dtype", None) is not None


def _add_outputs(conversion: Conversion, last: Any, X: Array) -> None:
    if isinstance(last, KMeans):
        labels, distances = nearest_centre(last, X)
        conversion.output("prediction", labels, "the cluster, from 0")
        conversion.output("distance", distances, "the distance to its centre")
    elif hasattr(last, "transform"):
        features = X if isinstance(last, TableEncoder) else transform(last, X)
        conversion.output("prediction", features, "the transformed row")
    elif not is_classifier(last):
        conversion.output("prediction", predict(last, X), "the predicted number")
    elif _is_multilabel(last):
        probabilities = predict(last, X)
        conversion.output("prediction", (probabilities >= 0.5).astype(int), "1 or 0 for each label")
        conversion.output("probabilities", probabilities, "each label's probability")
    else:
        probabilities, threshold = predict(last, X), _threshold(last)
        chosen = probabilities.argmax(axis=1)
        if threshold is not None:
            chosen, conversion.facts["threshold"] = probabilities[:, 1] > threshold, threshold
        conversion.output_classes(chosen.astype(int), probabilities, last.classes_)


def _expected(last: Any, X: Any) -> list[Expected]:
    if isinstance(last, KMeans):
        return expected_clusters(last, X, 0)
    if not is_classifier(last):
        answers = last.transform(X) if hasattr(last, "transform") else last.predict(X)
        return [Expected(np.asarray(answers))]
    labels, probabilities = last.predict(X), last.predict_proba(X)
    if _is_multilabel(last):
        return [Expected(labels, margins=np.abs(probabilities - 0.5)), Expected(probabilities, 1.0)]
    return expected_classes(labels, probabilities, _threshold(last))
