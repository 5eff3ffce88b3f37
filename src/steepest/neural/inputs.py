"""Checks of what ``Sequential`` is given, which settle the few array types that it compiles for."""

import math
from typing import Any

import numpy as np

from steepest.core.errors import SteepestError
from steepest.neural.layers.basic import Shape
from steepest.neural.losses import LOSSES, Loss, binary_cross_entropy, cross_entropy
from steepest.neural.network import Network, label


def numbers(values: Any, name: str) -> np.ndarray:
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
        suspect = array.dtype == np.float32 and not np.isfinite(array.sum())
    if suspect and not (finite := np.isfinite(array).reshape(len(array), -1).all(1)).all():
        raise SteepestError(
            f"Row {finite.argmin()} of {name} has a value that is missing, infinite or beyond "
            "3e38. Fill it in, or drop the row."
        )
    return array


def input_rows(X: Any, network: Network | None) -> Any:
    """``X`` in the shape that the network was built for. A vector is one feature of many rows."""
    if not hasattr(X, "subset"):  # Image files are read later, batch by batch.
        X = numbers(X, "X")
        X = X[:, None] if X.ndim == 1 else X
    if network is None or X.shape[1:] == network.input_shape:
        return X
    one_channel = (
        X.shape[1:] == (*network.input_shape, 1) or (*X.shape[1:], 1) == network.input_shape
    )
    if one_channel and isinstance(X, np.ndarray):
        return X.reshape(len(X), *network.input_shape)
    alone = network.input_shape in (X.shape, X.shape[:-1], (*X.shape, 1))
    raise SteepestError(
        f"Shape mismatch: {label(network.layers, 0)} was built for rows of shape "
        f"{network.input_shape}, but those of X have shape {X.shape[1:]}."
        + (" For a single row, pass [row]." if alone else "")
    )


def targets(
    y: Any, rows: int, network: Network, loss: Loss, classes: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """``y`` as the loss takes it, and the label of each class: ``classes``, if known already."""
    y, shape = np.asarray(y), network.shapes[-1]
    if y.shape[:1] != (rows,):
        raise SteepestError(f"X has {rows:,} rows, but y has shape {y.shape}. Give one y a row.")
    last = label(network.layers, len(network.layers) - 1)
    if loss is cross_entropy and shape[-1] == 1:
        raise SteepestError(f"Softmax of one output is always 1. Give {last} the sigmoid instead.")
    if loss is cross_entropy and y.size == rows * math.prod(shape[:-1]):
        return _class_numbers(y.reshape(rows, *shape[:-1]), shape[-1], classes, last)
    if loss is binary_cross_entropy and y.size == rows and shape == (1,) and not _are_shares(y):
        codes, classes = _class_numbers(y.reshape(rows, 1), 2, classes, last)
        return codes.astype(np.float32), classes

    is_whole = y.dtype.kind in "iu"
    y = numbers(y, "y").astype(np.float32, copy=False)
    if y.shape[1:] in (shape, (*shape, 1), shape[:-1]) and y[0].size == math.prod(shape):
        y = y.reshape(rows, *shape)
    elif loss not in LOSSES.values():  # The user's loss may want class numbers.
        return (y.astype(np.int32) if is_whole else y), None
    else:
        raise SteepestError(
            f"Shape mismatch: {last} gives rows of shape {shape}, but those of y have shape "
            f"{y.shape[1:] or (1,)}. Change its size, or for classes give it the softmax."
        )
    if loss in (cross_entropy, binary_cross_entropy) and not 0 <= y.min() <= y.max() <= 1:
        raise SteepestError(
            f"With a column for each output, y must lie from 0 to 1; it reaches from "
            f"{y.min():g} to {y.max():g}. For other numbers, make {last} linear."
        )
    if loss is cross_entropy and np.abs(y.sum(-1) - 1).max() > 0.01:
        raise SteepestError(
            f"For softmax, each row of y must sum to 1. For several labels a row, "
            f"give {last} the sigmoid."
        )
    return y, classes


def _are_shares(y: np.ndarray) -> bool:
    return y.dtype.kind in "biuf" and not ((y < 0) | (y > 1)).any()


def _class_numbers(
    y: np.ndarray, count: int, classes: np.ndarray | None, last: str
) -> tuple[np.ndarray, np.ndarray]:
    try:
        labels, positions = np.unique(y, return_inverse=True)
    except TypeError:
        labels = None
    if labels is None or (labels != labels).any():
        raise SteepestError("y has missing labels, or mixes text and numbers. Correct those rows.")
    if classes is None:
        numbered = labels.dtype.kind in "iuf" and np.isin(labels, np.arange(count)).all()
        classes = np.arange(count) if numbered else labels
    if len(classes) != count:
        raise SteepestError(
            f"Shape mismatch: {last} tells {count} classes apart, but y has {len(classes)}. "
            f"End with Dense({len(classes)}, 'softmax')."
        )
    number_of = {known: number for number, known in enumerate(classes.tolist())}
    if unknown := [one for one in labels.tolist() if one not in number_of]:
        raise SteepestError(
            f"The class {unknown[0]!r} is none that {last} was first trained on. "
            "Use transfer() to give the network a new output layer."
        )
    return np.array([number_of[one] for one in labels.tolist()], np.int32)[positions], classes


def checked_shape(shape: Any) -> Shape:
    lengths = np.atleast_1d(shape)
    if lengths.ndim != 1 or lengths.dtype.kind not in "iu":
        raise SteepestError(f"input_shape must be whole numbers, such as (28, 28); got {shape!r}.")
    return tuple(lengths.tolist())
