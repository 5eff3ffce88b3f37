"""The rows that k-means fits, with their summary statistics and the assigner that suits them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from steepest.cluster.assigner import Assigner
from steepest.cluster.blocks import SCALING_SAMPLE, BlockLayout, choose_scaling
from steepest.cluster.bounded import BoundedAssigner
from steepest.cluster.exhaustive import ExhaustiveAssigner
from steepest.cluster.seeding import DenseSeeder, Seeder
from steepest.cluster.sparse import SparseAssigner, SparseDistances, SparseSeeder
from steepest.core.errors import SteepestError
from steepest.core.jit.kernels import kernel
from steepest.core.linalg.projection import refuse_non_finite
from steepest.core.partition_inputs import check_total_weight
from steepest.core.partitions import Partition, Partitions
from steepest.core.threads import sum_blocks


@dataclass(frozen=True)
class KMeansData:
    """The two factories take a partition and ``n_jobs``."""

    partitions: Partitions
    total_weight: float
    mean_variance: float  # over the features
    make_assigner: Callable[[Partition, int | None], Assigner]
    make_seeder: Callable[[Partition, int | None], Seeder]


def dense_data(partitions: Partitions, k: int, n_jobs: int | None) -> KMeansData:
    if partitions.whole:
        sample = partitions.whole.X
    else:
        step = -(-partitions.rows // SCALING_SAMPLE)
        sample = partitions.take(np.arange(0, partitions.rows, step)).X
    # Bounds repay their upkeep only where measuring all of a row's distances is slow.
    is_narrow = max(k, 24) * (partitions.features + 6) <= 2000
    assigner = ExhaustiveAssigner if is_narrow else BoundedAssigner
    layout = BlockLayout(
        scaling=choose_scaling(sample, sample.dtype), min_rows=12 * k, cache_panels=is_narrow
    )
    weight, sums, squares, max_weights = partitions.sum(_statistics, layout, n_jobs)
    check_total_weight(weight)
    return KMeansData(
        partitions=partitions,
        total_weight=weight,
        mean_variance=float(squares / weight - np.sum((sums / weight) ** 2)) / partitions.features,
        make_assigner=partial(assigner, layout=layout),
        make_seeder=partial(DenseSeeder, layout=layout, max_weight=max(max_weights)),
    )


def sparse_data(partitions: Partitions, n_jobs: int | None) -> KMeansData:
    """For one sparse matrix in memory."""
    X, _, weights = partitions.head
    rows = SparseDistances(X, n_jobs)
    weights = np.ones(rows.rows) if weights is None else weights
    moments = rows.moments(weights, diagonal=True)
    return KMeansData(
        partitions=partitions,
        total_weight=moments.weight,
        mean_variance=moments.scatter.mean() / moments.weight,
        make_assigner=partial(SparseAssigner, rows=rows, weights=weights),
        make_seeder=partial(SparseSeeder, rows=rows, weights=weights),
    )


def sorted_by_value(data: KMeansData) -> KMeansData:
    """Few dense rows in an order set by their values, so that shuffling or repeating them does not
    change which are drawn.
    """
    rows = data.partitions.take(np.arange(data.partitions.rows))
    X = rows.X
    keys = X.T if X.shape[1] <= 32 else [np.einsum("ij,j", X, np.cos(range(X.shape[1])))]
    # The last key is the primary one. It is symmetric in the columns, so their order decides only
    # ties.
    keys = [*keys, np.einsum("ij,ij->i", X, X, dtype=float) + np.pi * X.sum(1, dtype=float)]
    return replace(data, partitions=Partitions.of(*rows.take(np.lexsort(keys))))


def _statistics(
    partition: Partition, layout: BlockLayout, n_jobs: int | None
) -> tuple[float, np.ndarray, float, list[float]]:
    """Σw, Σw (x - origin), Σw |x - origin|², and the largest weight in a list (which adds up).

    A NaN or an infinity shows in the sums, so X needs no separate check.
    """
    origin, weights = layout.scaling.origin, partition.weights
    sums, squares = sum_blocks(
        lambda block: _shifted_sums(block.X, block.weights, origin),
        layout.blocks(partition),
        n_jobs,
    )
    if not np.isfinite(squares):
        refuse_non_finite(np.append(origin, [partition.X.min(), partition.X.max()]))
        raise SteepestError("The values of X are too large to square. Scale them down first.")
    if weights is None:
        return partition.rows, sums, squares, [1.0]
    return weights.sum(), sums, squares, [weights.max()]


@kernel(reorder=True)
def _shifted_sums(
    X: np.ndarray, weights: np.ndarray, origin: np.ndarray
) -> tuple[np.ndarray, float]:
    sums, squares = np.empty(len(origin)), 0.0
    for f in range(len(origin)):
        sums[f] = 0.0
    for i in range(len(X)):
        weight = weights[i] if len(weights) else 1.0
        for f in range(len(origin)):
            difference = np.float64(X[i, f] - origin[f])
            sums[f] += weight * difference
            squares += weight * difference * difference
    return sums, squares
