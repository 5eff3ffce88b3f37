"""Gradient descent on any function that gives its own gradient."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from steepest.core.array_types import RandomStateLike
from steepest.core.errors import SteepestError
from steepest.core.validation import check_choice, check_number
from steepest.linear.plots import plot_contours
from steepest.report import Chart
from steepest.report.descent import cost_chart, sweep_chart

DESCENT_METHODS = ("gd", "minibatch", "adam")
_PATIENCE = 5  # Epochs without progress before a noisy cost counts as converged.
_MAX_PATH_VALUES = 1_000_000


class DivergenceError(SteepestError):
    """The learning rate is too large. ``costs`` holds the history that shows it."""

    def __init__(self, message: str, costs: Iterable[float] = ()) -> None:
        super().__init__(message)
        self.costs = np.array(list(costs))


@dataclass
class Descent:
    """A run of gradient descent.

    Attributes
    ----------
    x : ndarray
        The final parameters.
    costs : ndarray
        The cost before each step and after the last; with mini-batches, the mean of each epoch.
    path : ndarray or None
        The parameters at the same points, unless that would take more than a million numbers.
    learning_rate : float
        The rate that the run started with.
    status : {"converged", "max_iter", "diverged"}
        Only a sweep keeps a run that diverged.
    """

    x: np.ndarray
    costs: np.ndarray
    path: np.ndarray | None
    learning_rate: float
    status: str

    def plot(self) -> Chart:
        return cost_chart(self.costs, self.learning_rate)

    def plot_path(self, function: Callable[..., Any], names: tuple[str, str] = ("w", "b")) -> Chart:
        """For two parameters, the path on the contours of ``function(x)``'s cost."""
        return plot_contours(lambda x: _evaluate(function, x)[0], self.path, names)


@dataclass
class Sweep:
    """One run for each learning rate."""

    runs: list[Descent]

    @property
    def best(self) -> Descent:
        """The quickest run to reach the lowest final cost, to within 0.1% of the decrease."""
        stable = [run for run in self.runs if run.status != "diverged"]
        if not stable:
            smallest = min(run.learning_rate for run in self.runs)
            raise SteepestError(f"Every learning rate diverged. Try rates below {smallest:g}.")
        lowest = min(run.costs[-1] for run in stable)
        threshold = lowest + 1e-3 * max(0.0, stable[0].costs[0] - lowest)
        reached = [run for run in stable if run.costs[-1] <= threshold]
        return min(reached, key=lambda run: int(np.argmax(run.costs <= threshold)))

    def plot(self) -> Chart:
        return sweep_chart([(r.learning_rate, r.costs, r.status == "diverged") for r in self.runs])


def gradient_descent(
    function: Callable[..., tuple[float, ArrayLike]],
    start: ArrayLike,
    learning_rate: float = 0.01,
    *,
    method: str = "gd",
    max_iter: int = 1000,
    tol: float = 1e-9,
    n_rows: int | None = None,
    batch_size: int = 32,
    anneal: bool = False,
    random_state: RandomStateLike = 0,
) -> Descent:
    """Minimise a function by repeating x ← x - learning_rate · gradient.

    Parameters
    ----------
    function : callable
        ``function(x)`` returns the cost and its gradient, shaped like ``x``. When ``n_rows`` is
        given it is called as ``function(x, rows)``, and returns their means over those rows.
    start : float or array-like
        The initial parameters, of any shape.
    learning_rate : float, default=0.01
        The step size.
    method : {"gd", "minibatch", "adam"}, default="gd"
        "gd" steps on all rows, "minibatch" on shuffled batches, and "adam" adapts each
        parameter's rate, on batches if ``n_rows`` is given.
    max_iter : int, default=1000
        The maximum number of steps or, with batches, of epochs.
    tol : float, default=1e-9
        Stop once the cost changes by less than this in a step. Adam must do so for five steps
        running, and batches must go five epochs without a new lowest mean.
    n_rows : int, default=None
        The number of rows to draw batches from.
    batch_size : int, default=32
        The maximum number of rows in a batch.
    anneal : bool, default=False
        For "minibatch" and "adam": halve the rate when an epoch raises the cost on all rows, and
        let it grow back otherwise, so that the noise dies out.
    random_state : int, RandomState or None, default=0
        Seeds the shuffling of batches.

    Raises
    ------
    DivergenceError
        When a rising or swinging cost shows that the learning rate is too large.
    """
    check_choice("method", method, DESCENT_METHODS)
    check_number("learning_rate", learning_rate, 0, above=True)
    check_number("max_iter", max_iter, 1, whole=True)
    check_number("tol", tol, 0)
    check_number("n_rows", n_rows, 1, whole=True, optional=True)
    check_number("batch_size", batch_size, 1, whole=True)
    if method == "minibatch" and n_rows is None:
        raise SteepestError("Mini-batches need n_rows, and a function(x, rows) of some rows.")
    x = np.array(start, dtype=np.float64)
    row_arguments: Any = () if n_rows is None else (np.arange(n_rows),)
    cost, gradient = _evaluate(function, x, *row_arguments)
    if not (np.isfinite(cost) and np.isfinite(gradient).all()):
        raise SteepestError("The cost or its gradient is not finite at the start. Start elsewhere.")

    direction = _AdamDirection() if method == "adam" else lambda gradient: gradient
    n_batches = 1 if method == "gd" or n_rows is None else -(-n_rows // batch_size)
    history = _CostHistory(cost, tol, is_monotone=n_batches == 1 and method != "adam")
    rng = check_random_state(random_state)
    path, rate, full_cost = [x], learning_rate, cost
    with np.errstate(all="ignore"):
        for step in range(1, max_iter + 1):
            overshoot = 0.0
            if n_batches == 1:
                x = x - rate * direction(gradient)
                previous_gradient, squared_norm = gradient, np.vdot(gradient, gradient)
                cost, gradient = _evaluate(function, x, *row_arguments)
                if np.vdot(gradient, previous_gradient) < -0.999 * squared_norm:
                    overshoot = rate * squared_norm
            else:
                cost = 0.0
                for rows in np.array_split(rng.permutation(row_arguments[0]), n_batches):
                    batch_cost, gradient = _evaluate(function, x, rows)
                    x = x - rate * direction(gradient)
                    cost += batch_cost * len(rows) / len(row_arguments[0])
            change = None if n_batches > 1 else cost - history.costs[-1]
            if anneal and method != "gd":
                previous_cost = full_cost
                full_cost = cost if n_batches == 1 else _evaluate(function, x, *row_arguments)[0]
                change = full_cost - previous_cost
                rate = rate / 2 if change > 0 else min(1.1 * rate, learning_rate)
            history.add(cost if np.isfinite(x).all() else np.nan, change, overshoot)
            if (step + 1) * x.size <= _MAX_PATH_VALUES:
                path.append(x)
            if symptom := history.symptom(is_last=history.has_converged or step == max_iter):
                raise DivergenceError(
                    f"The learning rate {learning_rate:g} is too large: by step {step} the cost "
                    f"{symptom}. Try {learning_rate / 10:g} or scale the features; if tiny rates "
                    "fail too, check the gradient.",
                    filter(np.isfinite, history.costs),
                )
            if history.has_converged:
                break
    return Descent(
        x=x,
        costs=np.array(history.costs),
        path=np.array(path) if len(path) == len(history.costs) else None,
        learning_rate=learning_rate,
        status="converged" if history.has_converged else "max_iter",
    )


def sweep_learning_rates(
    function: Callable[..., tuple[float, ArrayLike]],
    start: ArrayLike,
    learning_rates: Iterable[float] = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0),
    *,
    max_iter: int = 100,
    **options: Any,
) -> Sweep:
    """Run ``gradient_descent`` at each rate. A run that diverges is kept, and marked as such."""
    runs = []
    for rate in learning_rates:
        try:
            run = gradient_descent(function, start, rate, max_iter=max_iter, **options)
        except DivergenceError as error:
            x = np.array(start, np.float64)
            run = Descent(x=x, costs=error.costs, path=None, learning_rate=rate, status="diverged")
        runs.append(run)
    if not runs:
        raise SteepestError("learning_rates is empty: give at least one rate.")
    return Sweep(runs)


class _AdamDirection:
    """Adam's step: the gradient's running mean over its running RMS, both bias-corrected."""

    def __init__(self) -> None:
        self.steps = 0
        self.first_moment: np.ndarray | float = 0.0
        self.second_moment: np.ndarray | float = 0.0

    def __call__(self, gradient: np.ndarray) -> np.ndarray:
        self.steps += 1
        self.first_moment = 0.9 * self.first_moment + 0.1 * gradient
        self.second_moment = 0.999 * self.second_moment + 0.001 * gradient**2
        rms = np.sqrt(self.second_moment / (1 - 0.999**self.steps))
        return self.first_moment / (1 - 0.9**self.steps) / (rms + 1e-8)


def _evaluate(function: Callable[..., Any], x: np.ndarray, *args: Any) -> tuple[float, np.ndarray]:
    try:
        result = function(x, *args)
    except OverflowError:  # Python's own floats raise where NumPy's give infinity.
        return np.inf, np.zeros_like(x)
    if not isinstance(result, tuple | list) or len(result) != 2 or np.size(result[0]) != 1:
        raise SteepestError("The function must return two things: one cost, and its gradient.")
    gradient = np.array(result[1], dtype=np.float64)
    if gradient.shape != x.shape:
        raise SteepestError(f"The gradient has shape {gradient.shape}, but x has {x.shape}.")
    return np.asarray(result[0]).item(), gradient


class _CostHistory:
    """The costs so far, with the tests for convergence and for divergence.

    ``is_monotone`` holds for plain descent, where no step raises the cost at a small enough rate.
    """

    def __init__(self, cost: float, tol: float, is_monotone: bool) -> None:
        self.costs, self.tol, self.is_monotone = [cost], tol, is_monotone
        self.lowest = np.inf
        self.n_stalled = 0  # Consecutive steps without progress.

    def add(self, cost: float, change: float | None, overshoot: float) -> None:
        """Record a step.

        ``change`` is that of the cost on all rows, if known. ``overshoot`` is the step's predicted
        decrease if the gradient reversed, and otherwise 0.
        """
        self.noise = 1e-9 * abs(self.costs[0] - cost) + 1e-12 * abs(cost)
        # A constant cost is not convergence if the steps oscillate across the minimum.
        self.oscillates = self.is_monotone and overshoot > 100 * max(self.tol, self.noise)
        progress = self.lowest - cost if change is None else abs(change)
        self.n_stalled = self.n_stalled + 1 if progress < self.tol and not self.oscillates else 0
        self.has_converged = self.n_stalled >= (1 if self.is_monotone else _PATIENCE)
        self.lowest = min(self.lowest, cost)
        self.costs.append(cost)

    def symptom(self, is_last: bool) -> str | None:
        """How the cost shows divergence, as words for the error message, if it does."""
        first, last, recent = self.costs[0], self.costs[-1], self.costs[-21:]
        if not np.isfinite(last):
            return "stopped being a finite number"
        rose = f"rose from {first:.4g} to {last:.4g}"
        if not self.is_monotone:  # Adam overshoots and batches are noisy: judge the whole run.
            return rose if is_last and last - first > 0.1 * abs(first) + self.tol else None
        rises = sum(after > before + self.noise for before, after in pairwise(recent))
        if (is_last and last > first + self.noise + self.tol) or 5 <= rises == len(recent) - 1:
            return rose
        if len(recent) == 21 and (rises >= 5 or self.oscillates):
            is_stuck = min(recent[11:]) > min(recent[:11]) - self.noise
            return "kept swinging instead of falling" if is_stuck else None
        return None
