"""A model under validation, and what each fold has shown of it."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np


class SkippedError(Exception):
    """Something cannot be measured on these rows. The message says why."""


@dataclass(kw_only=True)
class FoldFit:
    predictions: np.ndarray  # For the fold's validation rows.
    n_training_rows: int = 0
    # If the trial asks for them: some training rows with their predictions, and the fitted model.
    training_predictions: tuple[np.ndarray, ...] = ()
    model: Any = None


@dataclass(eq=False, kw_only=True)
class Trial:
    """An unfitted estimator, with how to fit it and its results on the folds run so far."""

    estimator: Any = None  # One for all folds, or a list with one for each.
    X: Any = None  # These two replace those of the dataset.
    y: np.ndarray | None = None
    max_rows: int | None = None  # Each fold is cut to a random sample of so many training rows.
    share: float = 1.0  # Each fold trains on this share of its rows, for a learning curve.
    cache_key: Hashable | None = None  # Trials with one key share each fold's fitted first stage.
    keep_models: bool = False
    score_training: bool = False
    learners: dict[int, Any] = field(default_factory=dict)  # Last stages that are fitted already.
    fits: dict[int, FoldFit] = field(default_factory=dict)
    failures: dict[int, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class PreparedFold:
    """One fold of one trial, ready for ``learner`` to be fitted, which completes ``model``."""

    model: Any
    learner: Any
    rows: np.ndarray  # The training rows.
    X: Any
    y: np.ndarray
    weights: np.ndarray | None
    X_val: Any
    y_val: np.ndarray
    weights_val: np.ndarray | None
    # Predictions that the learner only corrects. They are subtracted from ``y`` and ``y_val``.
    offset: np.ndarray | None = None
    offset_val: np.ndarray | None = None

    def restore(self, predictions: np.ndarray) -> np.ndarray:
        """The model's predictions for the validation rows, from the learner's."""
        return predictions if self.offset_val is None else predictions + self.offset_val


@contextmanager
def skip_on_error(what: str = "the model") -> Iterator[None]:
    """A user's estimator may raise anything on rows that do not suit it."""
    try:
        yield
    except SkippedError:
        raise
    except Exception as error:
        first_line = next(iter(str(error).strip().splitlines()), "")[:300]
        raise SkippedError(f"{what} failed with {type(error).__name__}: {first_line}") from error
