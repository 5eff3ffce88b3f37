"""One estimator beside its peers on many kinds of input, changing one thing at a time.

A suite adds ``shape_cases(subject)`` to its cases, which are then named ``shapes-NAME-INPUT``.
"""

import pickle
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

import steepest
from benchmarks.harness import OURS, Row, Timing, duration, race

Size = tuple[int, int]
MOST_TEST_ROWS = 200_000


@dataclass
class Subject:
    """``makers`` holds a function that makes each library's estimator; ``target`` is "numbers",
    "classes" or ``None``; ``quality(model, X, y)`` is taken on held-out rows.

    A peer that is far behind at the usual size is named in ``slow`` and skips the largest one.
    """

    name: str
    makers: dict[str, Callable[[], Any]]
    target: str | None
    method: str
    quality: Callable[[Any, Any, Any], float]
    usual: Size = (20_000, 24)
    wide: Size = (600, 3000)
    slow: tuple[str, ...] = field(default=())


def table(rows: int, columns: int, target: str | None) -> tuple[np.ndarray, Any]:
    """Six groups of rows. Columns share four factors and differ in scale; of every four, one is
    skewed and one is a count. The target has a product, a step and noise.
    """
    random = np.random.default_rng(10)
    factors = random.standard_normal((rows, 4))
    factors += 2 * random.standard_normal((6, 4))[random.integers(6, size=rows)]
    X = random.standard_normal((rows, columns)) + factors @ random.normal(0, 0.3, (4, columns))
    signal = X[:, :12] @ random.normal(0, 0.4, min(12, columns))
    signal += 0.4 * X[:, 0] * X[:, 3] + (X[:, 1] > 0.5) + random.standard_normal(rows)
    X[:, 1::4] = np.exp(X[:, 1::4] / 2)
    X[:, 2::4] = np.round(2 * X[:, 2::4])
    X = X * random.uniform(0.5, 2, columns) + random.normal(0, 2, columns)
    classes = (signal > np.quantile(signal, 0.65)).astype(int)
    return X, {"numbers": signal, "classes": classes, None: None}[target]


def _names(X: np.ndarray) -> list[str]:
    return [f"x{index}" for index in range(X.shape[1])]


CONTAINERS: dict[str, Callable[[np.ndarray], Any]] = {
    "float32": lambda X: X.astype(np.float32),
    "fortran": np.asfortranarray,
    "pandas": lambda X: pd.DataFrame(dict(zip(_names(X), X.T, strict=True))),
    "polars": lambda X: pl.DataFrame(X, _names(X), orient="row"),
}


def _split(subject: Subject, size: Size, container: Callable[[np.ndarray], Any]) -> tuple:
    rows, columns = size
    X, y = table(rows + min(rows, MOST_TEST_ROWS), columns, subject.target)
    y, y_test = (None, None) if y is None else (y[:rows], y[rows:])
    return container(X[:rows]), y, container(X[rows:]), y_test


def _race(contenders: dict[str, Callable[[], Any]]) -> dict[str, Timing]:
    """Quick work is repeated for about 20 ms a round, and slow work gets one round."""
    contenders[OURS]()
    start = time.perf_counter()
    contenders[OURS]()
    seconds = time.perf_counter() - start
    return race(contenders, 1 if seconds > 0.2 else 3, max(1, min(50, int(0.02 / seconds))))


def _fastest_peer(timings: dict[str, Timing]) -> str:
    return min(set(timings) - {OURS}, key=lambda name: timings[name].seconds)


def _cell(timings: dict[str, Timing]) -> str:
    peer, ours = _fastest_peer(timings), timings[OURS].seconds
    return f"{duration(ours)}, {timings[peer].seconds / ours:.2f}x {peer}"


def _fit(make: Callable[[], Any], X: Any, y: Any) -> Any:
    return make().fit(X, y)


def fit_and_predict(subject: Subject, label: str, size: Size, container=np.asarray) -> list[Row]:
    warnings.simplefilter("ignore")
    X, y, X_test, y_test = _split(subject, size, container)
    skipped = subject.slow if size[0] > subject.usual[0] else ()
    makers = {name: make for name, make in subject.makers.items() if name not in skipped}
    fits = _race({name: partial(_fit, make, X, y) for name, make in makers.items()})
    predictions = _race(
        {name: partial(getattr(fit.result, subject.method), X_test) for name, fit in fits.items()}
    )
    quality = (
        f"{subject.quality(fits[name].result, X_test, y_test):.4g}"
        for name in (OURS, _fastest_peer(fits))
    )
    return [
        {
            "Work": f"{subject.name}, {label}, {size[0]:,} x {size[1]:,}",
            "Fit": _cell(fits),
            "Predict": _cell(predictions),
            "Quality: ours; the fastest peer's": "; ".join(quality),
        }
    ]


def saved(subject: Subject) -> list[Row]:
    """Save, load and predict one row with the loaded model. The peers are pickled."""
    warnings.simplefilter("ignore")
    X, y, X_test, _ = _split(subject, subject.usual, np.asarray)
    models = {name: _fit(make, X, y) for name, make in subject.makers.items()}

    def save(name: str, path: Path) -> None:
        if name == OURS:
            steepest.save(models[name], path)
        else:
            path.write_bytes(pickle.dumps(models[name], pickle.HIGHEST_PROTOCOL))

    def load(name: str, path: Path) -> Any:
        return steepest.load(path) if name == OURS else pickle.loads(path.read_bytes())

    with tempfile.TemporaryDirectory() as folder:
        paths = {name: Path(folder, str(number)) for number, name in enumerate(models)}
        saves = _race({name: partial(save, name, paths[name]) for name in models})
        loads = _race({name: partial(load, name, paths[name]) for name in models})
    one_row = _race(
        {name: partial(getattr(loads[name].result, subject.method), X_test[:1]) for name in models}
    )
    cells = {"Save": _cell(saves), "Load": _cell(loads), "One row": _cell(one_row)}
    return [{"Work": subject.name, **cells}]


def shape_cases(subject: Subject) -> dict[str, Callable[[], list[Row]]]:
    rows, columns = subject.usual
    sizes = {
        "200": (200, columns),
        "usual": subject.usual,
        "x10": (10 * rows, columns),
        "wide": subject.wide,
    }
    cases = {name: partial(fit_and_predict, subject, name, size) for name, size in sizes.items()}
    for name, container in CONTAINERS.items():
        cases[name] = partial(fit_and_predict, subject, name, subject.usual, container)
    cases["saved"] = partial(saved, subject)
    return {f"shapes-{subject.name}-{name}": case for name, case in cases.items()}


def rmse(model: Any, X: Any, y: np.ndarray) -> float:
    return float(np.sqrt(np.mean((model.predict(X) - y) ** 2)))


def log_loss(model: Any, X: Any, y: np.ndarray) -> float:
    return float(-np.log(np.maximum(model.predict_proba(X)[np.arange(len(y)), y], 1e-15)).mean())


def error_rate(model: Any, X: Any, y: np.ndarray) -> float:
    return float(np.mean(model.predict(X) != y))
