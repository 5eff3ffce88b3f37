"""The cluster bootstrap: resample independent units of rows, not the rows themselves."""

import functools

import numpy as np
from scipy import sparse, special

TAIL = (1 - 0.95) / 2  # What a 95% interval leaves out on each side.
N_RESAMPLES = 1000
# Pooling independent units at random into this many bounds the cost, and keeps the variance.
_MAX_UNITS = 400
_MAX_TAIL_INDEX = 0.85  # At 1, a Pareto tail has no mean.


class ClusterBootstrap:
    """Resamples of ``n_rows`` rows, in which those that share one of ``units`` stay together."""

    def __init__(
        self, n_rows: int, weights: np.ndarray | None, units: np.ndarray | None, seed: int
    ) -> None:
        self.unit = np.arange(n_rows) if units is None else np.unique(units, return_inverse=True)[1]
        self.weights, self.seed = np.ones(n_rows) if weights is None else weights, seed
        n_given = int(self.unit.max()) + 1
        self.n_units = min(n_given, _MAX_UNITS)
        pooled = np.random.default_rng(seed).permutation(n_given)[self.unit] % self.n_units
        shape = self.n_units, n_rows  # Each row's weight in its unit.
        self.membership = sparse.csr_array((self.weights, (pooled, np.arange(n_rows))), shape)

    def counts(self) -> np.ndarray:
        """How often each unit is drawn: (resamples, units)."""
        return _draw_counts(self.n_units, self.seed)

    def bayesian_weights(self) -> np.ndarray:
        """Rubin's smooth form of ``counts``, in which no resample loses a rare class."""
        return _draw_exponentials(self.n_units, self.seed)

    def pseudo_weights(self, n_cases: int, mean: float) -> np.ndarray:
        """Weights (resamples, cases) for made-up cases, each worth ``mean`` rows on average."""
        rng = np.random.default_rng([self.seed, 2])
        return self.weights.mean() * rng.gamma(mean, size=(N_RESAMPLES, n_cases))

    def unseen_excess(self, losses: np.ndarray, has_long_tail: bool = True) -> float:
        """How far above its share of the loss a unit may lie that is worse than all of these.

        A small sample of skewed losses tends to miss the large ones. Beyond the largest, a Pareto
        tail of index γ has 1 / (1 − γ) times its value on average; γ is Hill's estimate.
        """
        totals = np.bincount(self.unit, self.weights * losses)
        excess = totals - np.bincount(self.unit, self.weights) * totals.sum() / self.weights.sum()
        top = np.sort(losses)[-1 - max(3, int(len(losses) ** 0.5)) :]
        index = np.log(top[1:] / top[0]).mean() if len(top) > 1 and top[0] > 0 else 1.0
        index = min(index, _MAX_TAIL_INDEX) * has_long_tail
        return float(excess.max() / (1 - index) / self.weights.mean())

    def percentile_interval(
        self, value: float, for_low: np.ndarray, for_high: np.ndarray
    ) -> tuple[float, float]:
        """The bounds around ``value``, from resampled values for each. NaN if there are too few."""
        for_low, for_high = for_low[np.isfinite(for_low)], for_high[np.isfinite(for_high)]
        if self.n_units < 2 or min(len(for_low), len(for_high)) < 20:
            return np.nan, np.nan
        low, high = np.quantile(for_low, TAIL), np.quantile(for_high, 1 - TAIL)
        below, above = max(value - low, 0.0), max(high - value, 0.0)
        return float(value - self.expansion * below), float(value + self.expansion * above)

    @property
    def expansion(self) -> float:
        """With n units the percentiles are too narrow by about (t / z) · √(n / (n − 1))."""
        n = self.n_units
        return special.stdtrit(n - 1, TAIL) / special.ndtri(TAIL) * np.sqrt(n / max(n - 1, 1))


@functools.lru_cache(4)
def _draw_counts(n_units: int, seed: int) -> np.ndarray:
    draws = np.random.default_rng([seed, 1]).integers(n_units, size=(N_RESAMPLES, n_units))
    draws += n_units * np.arange(N_RESAMPLES)[:, None]
    return np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape) * 1.0


@functools.lru_cache(4)
def _draw_exponentials(n_units: int, seed: int) -> np.ndarray:
    return np.random.default_rng([seed, 1]).exponential(size=(N_RESAMPLES, n_units))
