"""Gradient descent on any function that gives its own gradient."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from steepest.core.errors import SteepestError
from steepest.core.validation import check_choice, check_number
from steepest.linear.plots import plot_contours
from steepest.report import Chart
from steepest.report.descent import cost_chart, sweep_chart

METHODS = ("gd", "minibatch", "adam")
_PATIENCE = 5  # Epochs for which a noisy cost must stay level.
_MOST_PATH_CELLS = 1_000_000


class DivergenceError(SteepestError):
    """The learning rate is too large. ``costs`` holds the history that shows it."""

    def __init__(self, message: str, costs: Iterable[float] = ()) -> None:
        super().__init__(message)
        self.costs = np.array(list(costs))


@dataclass
class Descent:
    """A run of gradient descent.

    ``costs`` has the cost before each step and after the last; with mini-batches, the mean of
    each epoch. ``path`` has the parameters at the same points, unless that would take more than
    a million numbers. ``status`` is "converged", "max_iter" or, in a sweep, "diverged".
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
        """Of the runs that ended lowest, to a thousandth of the fall, the one that took least."""
        stable = [run for run in self.runs if run.status != "diverged"]
        if not stable:
            smallest = min(run.learning_rate for run in self.runs)
            raise SteepestError(f"Every learning rate diverged. Try rates below {smallest:g}.")
        lowest = min(run.costs[-1] for run in stable)
        near = lowest + 1e-3 * max(0.0, stable[0].costs[0] - lowest)
        reached = [run for run in stable if run.costs[-1] <= near]
        return min(reached, key=lambda run: int(np.argmax(run.costs <= near)))

    def plot(self) -> Chart:
        return sweep_chart([(r.learning_rate, r.costs, r.status == "diverged") for r in self.runs])


def gradient_descent(
    function: Callable[..., tuple[float, Any]],
    start: Any,
    learning_rate: float = 0.01,
    *,
    method: str = "gd",
    max_iter: int = 1000,
    tol: float = 1e-9,
    n_rows: int | None = None,
    batch_size: int = 32,
    anneal: bool = False,
    random_state: Any = 0,
) -> Descent:
    """Minimise a function by repeating x ← x - learning_rate · gradient.

    Parameters
    ----------
    function
        ``function(x)`` returns the cost and its gradient, shaped like ``x``. When ``n_rows`` is
        given it is called as ``function(x, rows)``, and returns their means over those rows.
    start
        A number or an array of any shape.
    method
        "gd" steps on all rows, "minibatch" on shuffled batches, and "adam" adapts each
        parameter's rate, on batches if ``n_rows`` is given.
    max_iter
        The most steps or, with batches, epochs.
    tol
        Stop once the cost changes by less than this in a step. Adam must stay level for five
        steps, and batches must go five epochs without a new lowest mean.
    anneal
        For "minibatch" and "adam": halve the rate when an epoch raises the cost on all rows, and
        let it grow back otherwise, so that the noise dies out.

    Raises
    ------
    DivergenceError
        When a rising or swinging cost shows that the learning rate is too large.
    """
    check_choice("method", method, METHODS)
    check_number("learning_rate", learning_rate, 0, above=True)
    check_number("max_iter", max_iter, 1, whole=True)
    check_number("tol", tol, 0)
    check_number("n_rows", n_rows, 1, whole=True, optional=True)
    check_number("batch_size", batch_size, 1, whole=True)
    if method == "minibatch" and n_rows is None:
        raise SteepestError("Mini-batches need n_rows, and a function(x, rows) of some rows.")
    x = np.array(start, dtype=np.float64)
    all_rows: Any = () if n_rows is None else (np.arange(n_rows),)
    cost, gradient = _evaluate(function, x, *all_rows)
    if not (np.isfinite(cost) and np.isfinite(gradient).all()):
        raise SteepestError("The cost or its gradient is not finite at the start. Start elsewhere.")

    rule = _Adam() if method == "adam" else lambda gradient: gradient
    batches = 1 if method == "gd" or n_rows is None else -(-n_rows // batch_size)
    history = _History(cost, tol, must_fall=batches == 1 and method != "adam")
    rng = check_random_state(random_state)
    path, rate, whole = [x], learning_rate, cost
    with np.errstate(all="ignore"):
        for step in range(1, max_iter + 1):
            jump = 0.0
            if batches == 1:
                x = x - rate * rule(gradient)
                before, (cost, gradient) = gradient, _evaluate(function, x, *all_rows)
                if np.vdot(gradient, before) < -0.999 * np.vdot(before, before):
                    jump = rate * np.vdot(before, before)
            else:
                cost = 0.0
                for rows in np.array_split(rng.permutation(all_rows[0]), batches):
                    batch_cost, gradient = _evaluate(function, x, rows)
                    x = x - rate * rule(gradient)
                    cost += batch_cost * len(rows) / len(all_rows[0])
            change = None if batches > 1 else cost - history.costs[-1]
            if anneal and method != "gd":
                previous, whole = (
                    whole,
                    cost if batches == 1 else _evaluate(function, x, *all_rows)[0],
                )
                change = whole - previous
                rate = rate / 2 if change > 0 else min(1.1 * rate, learning_rate)
            history.add(cost if np.isfinite(x).all() else np.nan, change, jump)
            if (step + 1) * x.size <= _MOST_PATH_CELLS:
                path.append(x)
            if symptom := history.symptom(is_last=history.has_settled or step == max_iter):
                raise _too_large(learning_rate, symptom, history.costs)
            if history.has_settled:
                break
    costs, status = history.costs, "converged" if history.has_settled else "max_iter"
    kept = np.array(path) if len(path) == len(costs) else None
    return Descent(x, np.array(costs), kept, learning_rate, status)


def sweep_learning_rates(
    function: Callable[..., tuple[float, Any]],
    start: Any,
    learning_rates: Iterable[float] = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0),
    *,
    max_iter: int = 100,
    **options: Any,
) -> Sweep:
    """Run ``gradient_descent`` at each rate. A run that diverges is kept, and marked as such."""
    runs = []
    for rate in learning_rates:
        try:
            runs.append(gradient_descent(function, start, rate, max_iter=max_iter, **options))
        except DivergenceError as error:
            runs.append(Descent(np.array(start, np.float64), error.costs, None, rate, "diverged"))
    if not runs:
        raise SteepestError("learning_rates is empty: give at least one rate.")
    return Sweep(runs)


class _Adam:
    """The running mean of the gradient over its running root mean square."""

    def __init__(self) -> None:
        self.steps = 0
        self.mean: Any = 0.0
        self.square: Any = 0.0

    def __call__(self, gradient: np.ndarray) -> np.ndarray:
        self.steps += 1
        self.mean = 0.9 * self.mean + 0.1 * gradient
        self.square = 0.999 * self.square + 0.001 * gradient**2
        root = np.sqrt(self.square / (1 - 0.999**self.steps))
        return self.mean / (1 - 0.9**self.steps) / (root + 1e-8)


def _evaluate(function: Callable[..., Any], x: np.ndarray, *rows: Any) -> tuple[float, np.ndarray]:
    try:
        result = function(x, *rows)
    except OverflowError:  # Python's own floats raise where NumPy's give infinity.
        return np.inf, np.zeros_like(x)
    if not isinstance(result, tuple | list) or len(result) != 2 or np.size(result[0]) != 1:
        raise SteepestError("The function must return two things: one cost, and its gradient.")
    gradient = np.array(result[1], dtype=np.float64)
    if gradient.shape != x.shape:
        raise SteepestError(f"The gradient has shape {gradient.shape}, but x has {x.shape}.")
    return np.asarray(result[0]).item(), gradient


class _History:
    """The costs so far, and what they say of the learning rate.

    ``must_fall`` holds for plain descent, where no step raises the cost at a small enough rate.
    """

    def __init__(self, cost: float, tol: float, must_fall: bool) -> None:
        self.costs, self.tol, self.must_fall = [cost], tol, must_fall
        self.lowest = np.inf
        self.level = 0  # The latest steps that made no progress.

    def add(self, cost: float, change: float | None, jump: float) -> None:
        """``change`` is that of the cost on all rows, if known. ``jump`` is the fall that the
        step promised, if it landed on the opposite slope.
        """
        self.rounding = 1e-9 * abs(self.costs[0] - cost) + 1e-12 * abs(cost)
        # A level cost is no minimum if the steps only jump from one wall to the other.
        self.jumps = self.must_fall and jump > 100 * max(self.tol, self.rounding)
        progress = self.lowest - cost if change is None else abs(change)
        self.level = self.level + 1 if progress < self.tol and not self.jumps else 0
        self.has_settled = self.level >= (1 if self.must_fall else _PATIENCE)
        self.lowest = min(self.lowest, cost)
        self.costs.append(cost)

    def symptom(self, is_last: bool) -> str | None:
        first, last, recent = self.costs[0], self.costs[-1], self.costs[-21:]
        if not np.isfinite(last):
            return "stopped being a finite number"
        rose = f"rose from {first:.4g} to {last:.4g}"
        if not self.must_fall:  # Adam overshoots and batches are noisy: judge the whole run.
            return rose if is_last and last - first > 0.1 * abs(first) + self.tol else None
        rises = sum(after > before + self.rounding for before, after in pairwise(recent))
        if (is_last and last > first + self.rounding + self.tol) or 5 <= rises == len(recent) - 1:
            return rose
        if len(recent) == 21 and (rises >= 5 or self.jumps):
            is_stuck = min(recent[11:]) > min(recent[:11]) - self.rounding
            return "kept swinging instead of falling" if is_stuck else None
        return None


def _too_large(learning_rate: float, symptom: str, costs: list[float]) -> DivergenceError:
    return DivergenceError(
        f"The learning rate {learning_rate:g} is too large: by step {len(costs) - 1} the cost "
        f"{symptom}. Try {learning_rate / 10:g} or scale the features; if tiny rates fail too, "
        "check the gradient.",
        filter(np.isfinite, costs),
    )
