"""Statistics on a grouping of the rows, which tell a source from a category or a measurement."""

import numpy as np
from scipy import special

from steepest.model_selection.bins import BinnedTable
from steepest.model_selection.dependence.grouping import (
    group_means,
    intraclass_correlation,
    pair_codes,
)


def are_even(sizes: np.ndarray) -> bool:
    """Whether the sizes vary less than those of independent draws, which are at least Poisson."""
    dispersion = np.sum((sizes - sizes.mean()) ** 2) / (sizes.mean() - 1)
    return bool(special.chdtr(len(sizes) - 1, dispersion) < 1e-3)


def is_constant_within(groups: np.ndarray, target: np.ndarray) -> bool:
    return np.allclose(group_means(groups, target), target)


def roughness(values: np.ndarray, groups: np.ndarray, target: np.ndarray) -> tuple[float, float]:
    """The share of the groups' effects that does not run along ``values``, and its p-value.

    Adjacent values of a dose or a size have like effects, and adjacent labels do not. So each
    group's mean is compared with the line through its neighbours' means.
    """
    sizes = np.bincount(groups)
    at, effects = np.bincount(groups, values) / sizes, np.bincount(groups, target) / sizes
    within = np.sum((target - effects[groups]) ** 2) / np.maximum(len(target) - len(sizes), 1)
    if len(at) < 4 or not target.var() > within:
        return 0.0, 1.0
    right = (at[1:-1] - at[:-2]) / (at[2:] - at[:-2])
    weights = np.array([right - 1, np.ones(len(right)), -right])

    def around(each: np.ndarray) -> np.ndarray:
        return np.array([each[:-2], each[1:-1], each[2:]])

    departures = (weights * around(effects)).sum(axis=0)
    noise = (weights**2 / around(sizes)).sum(axis=0)  # In units of ``within``.
    squares = np.sum(departures**2 / noise)
    ratio = squares / len(noise) / (float(within) or 1e-300)
    # Neighbouring departures overlap, which halves the degrees of freedom.
    p_value = special.fdtrc(len(noise) / 2, len(target) - len(sizes), ratio)
    own = (squares - len(noise) * within) / np.sum((weights**2).sum(axis=0) / noise)
    return float(own / (target.var() - within)), float(p_value)


def clustering_of(binned: BinnedTable, groups: np.ndarray) -> np.ndarray:
    """For each column, how alike the rows of a group are: from 0 for chance to 1 for equal."""
    return np.array(
        [
            intraclass_correlation(groups, codes.astype(float))
            if is_ordered
            else _kappa(groups, codes)
            for codes, is_ordered in zip(binned.codes.T, binned.is_ordered, strict=True)
        ]
    )


def _kappa(groups: np.ndarray, codes: np.ndarray) -> float:
    """Cohen's kappa between pairs of rows of one group."""
    sizes, cells = np.bincount(groups), np.bincount(pair_codes(groups, codes.astype(np.int64)))
    observed = cells @ (cells - 1) / (sizes @ (sizes - 1) or 1)
    expected = float(np.sum(np.bincount(codes) ** 2)) / len(codes) ** 2
    return float((observed - expected) / (1 - expected)) if expected < 1 else 0.0


def adjust_for_covariates(
    binned: BinnedTable, clustering: np.ndarray, target: np.ndarray
) -> np.ndarray:
    """The target less the effects of up to two columns that vary within groups, such as age.

    Left in, their effects could mask the groups' own, or be mistaken for them.
    """
    residuals = target - target.mean()
    for _ in range(2 if len(clustering) else 0):
        explained = (clustering < 0.5) * binned.univariate_r2(residuals[:, None])
        if explained.max() > 0.05:
            residuals = residuals - group_means(binned.codes[:, explained.argmax()], residuals)
    return residuals
