"""Validation of ``Sequential``'s inputs, and conversion to the few dtypes that it compiles for."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from steepest.core.errors import SteepestError
from steepest.neural.layers.basic import Shape
from steepest.neural.network import Network, layer_label
from steepest.neural.training.losses import LOSSES, Loss, binary_cross_entropy, cross_entropy


def to_finite_array(values: ArrayLike, name: str) -> np.ndarray:
    """Finite float32 values in C order; bytes, as in images, stay bytes."""
    try:
        array = np.asarray(values)
        with np.errstate(over="ignore"):
            array = np.asarray(array, np.uint8 if array.dtype == np.uint8 else np.float32, "C")
    except (TypeError, ValueError) as error:
        raise SteepestError(
            f"{name} must be numbers, in rows of one shape ({error}). "
            "For a table with text or dates, use steepest.tables.TableEncoder."
        ) from None
    if array.ndim == 0 or array.size == 0:
        raise SteepestError(f"{name} has shape {array.shape}; it needs at least one row of values.")
    with np.errstate(all="ignore"):
        may_be_nonfinite = array.dtype == np.float32 and not np.isfinite(array.sum())
    if may_be_nonfinite and not (finite := np.isfinite(array).reshape(len(array), -1).all(1)).all():
        raise SteepestError(
            f"Row {finite.argmin()} of {name} has a value that is missing, infinite or beyond "
            "3e38. Fill it in, or drop the row."
        )
    return array


def check_inputs(X: Any, network: Network | None) -> Any:
    """``X`` in the shape that the network was built for. A vector is one feature of many rows."""
    if not hasattr(X, "subset"):  # Image files are read later, batch by batch.
        X = to_finite_array(X, "X")
        X = X[:, None] if X.ndim == 1 else X
    if network is None or X.shape[1:] == network.input_shape:
        return X
    differs_by_channel_axis = (
        X.shape[1:] == (*network.input_shape, 1) or (*X.shape[1:], 1) == network.input_shape
    )
    if differs_by_channel_axis and isinstance(X, np.ndarray):
        return X.reshape(len(X), *network.input_shape)
    is_single_row = network.input_shape in (X.shape, X.shape[:-1], (*X.shape, 1))
    raise SteepestError(
        f"Shape mismatch: {layer_label(network.layers, 0)} was built for rows of shape "
        f"{network.input_shape}, but those of X have shape {X.shape[1:]}."
        + (" For a single row, pass [row]." if is_single_row else "")
    )


def encode_targets(
    y: ArrayLike, rows: int, network: Network, loss: Loss, classes: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """``y`` as the loss takes it, and the class labels: ``classes``, if an earlier fit set them."""
    y, shape = np.asarray(y), network.shapes[-1]
    if y.shape[:1] != (rows,):
        raise SteepestError(f"X has {rows:,} rows, but y has shape {y.shape}. Give one y a row.")
    output_layer = layer_label(network.layers, len(network.layers) - 1)
    if loss is cross_entropy and shape[-1] == 1:
        raise SteepestError(
            f"Softmax of one output is always 1. Give {output_layer} the sigmoid instead."
        )
    if loss is cross_entropy and y.size == rows * math.prod(shape[:-1]):
        return _encode_labels(y.reshape(rows, *shape[:-1]), shape[-1], classes, output_layer)
    is_one_sigmoid = loss is binary_cross_entropy and shape == (1,)
    if is_one_sigmoid and y.size == rows and not _are_probabilities(y):
        codes, classes = _encode_labels(y.reshape(rows, 1), 2, classes, output_layer)
        return codes.astype(np.float32), classes

    is_whole = y.dtype.kind in "iu"
    y = to_finite_array(y, "y").astype(np.float32, copy=False)
    if y.shape[1:] in (shape, (*shape, 1), shape[:-1]) and y[0].size == math.prod(shape):
        y = y.reshape(rows, *shape)
    elif loss not in LOSSES.values():  # The user's loss may want class indices.
        return (y.astype(np.int32) if is_whole else y), None
    else:
        raise SteepestError(
            f"Shape mismatch: {output_layer} gives rows of shape {shape}, but those of y have "
            f"shape {y.shape[1:] or (1,)}. Change its size, or for classes give it the softmax."
        )
    if loss in (cross_entropy, binary_cross_entropy) and not 0 <= y.min() <= y.max() <= 1:
        raise SteepestError(
            f"With a column for each output, y must lie from 0 to 1; it reaches from "
            f"{y.min():g} to {y.max():g}. For other numbers, make {output_layer} linear."
        )
    if loss is cross_entropy and np.abs(y.sum(-1) - 1).max() > 0.01:
        raise SteepestError(
            f"For softmax, each row of y must sum to 1. For several labels a row, "
            f"give {output_layer} the sigmoid."
        )
    return y, classes


def _are_probabilities(y: np.ndarray) -> bool:
    return y.dtype.kind in "biuf" and not ((y < 0) | (y > 1)).any()


def _encode_labels(
    y: np.ndarray, n_classes: int, classes: np.ndarray | None, output_layer: str
) -> tuple[np.ndarray, np.ndarray]:
    try:
        labels, inverse = np.unique(y, return_inverse=True)
    except TypeError:
        labels = None
    if labels is None or (labels != labels).any():
        raise SteepestError("y has missing labels, or mixes text and numbers. Correct those rows.")
    if classes is None:
        are_codes = labels.dtype.kind in "iuf" and np.isin(labels, np.arange(n_classes)).all()
        classes = np.arange(n_classes) if are_codes else labels
    if len(classes) != n_classes:
        raise SteepestError(
            f"Shape mismatch: {output_layer} tells {n_classes} classes apart, but y has "
            f"{len(classes)}. End with Dense({len(classes)}, 'softmax')."
        )
    code_of = {label: code for code, label in enumerate(classes.tolist())}
    if unknown := [label for label in labels.tolist() if label not in code_of]:
        raise SteepestError(
            f"The class {unknown[0]!r} is none that {output_layer} was first trained on. "
            "Use transfer() to give the network a new output layer."
        )
    return np.array([code_of[label] for label in labels.tolist()], np.int32)[inverse], classes


def check_input_shape(shape: int | Shape) -> Shape:
    lengths = np.atleast_1d(shape)
    if lengths.ndim != 1 or lengths.dtype.kind not in "iu":
        raise SteepestError(f"input_shape must be whole numbers, such as (28, 28); got {shape!r}.")
    return tuple(lengths.tolist())
