"""Charts that need a model or a function evaluated on a grid."""

from collections.abc import Callable, Sequence

import narwhals as nw
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted

from steepest.core.array_types import MatrixLike
from steepest.core.errors import SteepestError
from steepest.report import Boundary, Chart
from steepest.report.descent import contour_chart


def plot_boundary(model: BaseEstimator, X: MatrixLike, y: ArrayLike) -> Chart:
    """The rows of two features, over the class that ``model`` predicts at each point.

    ``model`` is any fitted classifier, or a pipeline that adds features to the two.
    """
    check_is_fitted(model)
    points = check_array(X, dtype=np.float64)
    check_consistent_length(points, y)
    if points.shape[1] != 2:
        raise SteepestError(
            f"A boundary is drawn for two features; X has {points.shape[1]}. Fit a model on two."
        )
    grid_x, grid_y = (_padded_grid(values, 0.08, 200) for values in points.T)
    grid = np.column_stack([axis.ravel() for axis in np.meshgrid(grid_x, grid_y)])
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    names = ["feature 1", "feature 2"]
    if isinstance(frame, nw.DataFrame) and all(isinstance(name, str) for name in frame.columns):
        names = frame.columns
        grid = nw.from_numpy(grid, names, backend=frame.implementation).to_native()
    return Boundary(
        "Decision boundary",
        points[:, 0],
        points[:, 1],
        np.ravel(y),
        grid_x=grid_x,
        grid_y=grid_y,
        regions=np.reshape(model.predict(grid), (len(grid_y), len(grid_x))),
        x_label=names[0],
        y_label=names[1],
    )


def plot_contours(
    cost: Callable[[np.ndarray], float], path: np.ndarray | None, names: Sequence[str]
) -> Chart:
    """``path`` (steps, ...) over the contours of ``cost``, a function of two parameters."""
    if path is None or path[0].size != 2:
        raise SteepestError(
            "Contours need the path of exactly two parameters: for a model, one feature and the "
            "intercept, fitted with solver='gd', 'minibatch' or 'adam'."
        )
    points = path.reshape(-1, 2)
    # Reflecting the path about its last point centres the grid on the minimum.
    grid_x, grid_y = (
        _padded_grid(np.append(axis, 2 * axis[-1] - axis), 0.1, 50) for axis in points.T
    )
    with np.errstate(all="ignore"):
        costs = [[cost(np.reshape([a, b], path[0].shape)) for a in grid_x] for b in grid_y]
    return contour_chart(grid_x, grid_y, np.where(np.isfinite(costs), costs, np.nan), points, names)


def _padded_grid(values: np.ndarray, margin: float, count: int) -> np.ndarray:
    low, high = values.min(), values.max()
    padding = margin * (high - low) if high - low > 1e-9 * abs(high) else max(1.0, abs(high) / 10)
    return np.linspace(low - padding, high + padding, count)
