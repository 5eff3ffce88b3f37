"""The cluster bootstrap: resample independent units of rows, not the rows themselves."""

import functools

import numpy as np
from scipy import sparse, special

TAIL = (1 - 0.95) / 2  # What a 95% interval leaves out on each side.
_N_RESAMPLES = 1000
# Pooling independent units at random into this many bounds the cost, and keeps the variance.
_MAX_UNITS = 400
_MAX_T = 12  # A resample of a few equal losses has no variance, and so an infinite t statistic.


class ClusterBootstrap:
    """Resamples of ``n_rows`` rows, in which those that share one of ``units`` stay together."""

    def __init__(
        self, n_rows: int, weights: np.ndarray | None, units: np.ndarray | None, seed: int
    ) -> None:
        unit = np.arange(n_rows) if units is None else np.unique(units, return_inverse=True)[1]
        self.n_units = min(int(unit.max()) + 1, _MAX_UNITS)
        unit = np.random.default_rng(seed).permutation(unit.max() + 1)[unit] % self.n_units
        weights = np.ones(n_rows) if weights is None else weights
        shape = self.n_units, n_rows  # Each row's weight in its unit.
        self.membership = sparse.csr_array((weights, (unit, np.arange(n_rows))), shape)
        self.counts = _draw_counts(self.n_units, seed)

    def percentile_interval(self, value: float, resampled: np.ndarray) -> tuple[float, float]:
        """The bounds around ``value``, from its ``resampled`` values. NaN if there are too few."""
        resampled = resampled[np.isfinite(resampled)]
        if self.n_units < 2 or len(resampled) < 20:
            return np.nan, np.nan
        upper = 1 - TAIL
        low, high = np.quantile(resampled, [1 - upper, upper])
        # With n units the percentiles are too narrow by about (t / z) · √(n / (n − 1)).
        expansion = special.stdtrit(self.n_units - 1, upper) / special.ndtri(upper)
        expansion *= np.sqrt(self.n_units / (self.n_units - 1))
        below, above = max(value - low, 0.0), max(high - value, 0.0)
        return float(value - expansion * below), float(value + expansion * above)

    @np.errstate(divide="ignore", invalid="ignore")
    def studentized_upper_ratio(self, losses: np.ndarray) -> float:
        """The bootstrap-t upper bound of the mean loss, as a multiple of the mean loss.

        A small sample of skewed losses tends to miss the large ones, and then underestimates both
        the mean and the variance. Studentising corrects for that; percentiles do not.
        """
        loss, weight = self.membership @ losses, self.membership.sum(axis=1)
        if not loss.sum() > 0:
            return 1.0
        excess = loss * (weight.sum() / loss.sum()) - weight  # In units of the mean loss.
        terms = np.column_stack([weight, excess, weight**2, weight * excess, excess**2])
        total_weight, total_excess, ww, we, ee = (self.counts @ terms).T
        shift = total_excess / total_weight
        # A ratio estimator's standard error: √Σ(excess − shift · weight)² / Σ weight.
        resampled_error = np.sqrt(ee - 2 * shift * we + shift**2 * ww) / total_weight
        standard_error = np.linalg.norm(excess) / weight.sum()
        t = np.nan_to_num(shift / resampled_error).clip(-_MAX_T, _MAX_T)
        return float(1 - standard_error * np.quantile(t, TAIL))


@functools.lru_cache(4)
def _draw_counts(n_units: int, seed: int) -> np.ndarray:
    """How often each unit is drawn: (resamples, units)."""
    draws = np.random.default_rng([seed, 1]).integers(n_units, size=(_N_RESAMPLES, n_units))
    draws += n_units * np.arange(_N_RESAMPLES)[:, None]
    return np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape) * 1.0
