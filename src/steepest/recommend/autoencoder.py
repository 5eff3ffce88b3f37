"""A linear autoencoder: the item-item model that the implicit factors are blended with.

With X the 0-1 matrix of interactions, B = (XᵀX + λI)⁻¹XᵀX minimises |X - XB|² + λ|B|², and XB are
the scores. It is Steck's EASE without the zero diagonal, which did not help in a blend. B is kept
as FFᵀ, so that F and XF are simply more factors of the items and the users.
"""

import numpy as np
import scipy.linalg
import scipy.sparse

from steepest.core.threads import map_threads, row_blocks, serial_blas
from steepest.recommend.embeddings import EmbeddingPair, Embeddings, blend
from steepest.recommend.factorisation import noise_singular_value
from steepest.recommend.implicit_feedback import ConfidenceWeighting
from steepest.recommend.interactions import Interactions

# It gains from the many weak directions that ALS leaves out, so a low rank is not worth fitting.
_MIN_RANK, _MAX_RANK = 512, 1024
_MAX_FLOATS = 10**7  # in the factors of all users and items
_MAX_PRODUCTS = 5 * 10**8  # in one pass over the interactions
_NOISE_MULTIPLE = 1.5
_BLOCK_COLUMNS = 64


def affordable_rank(interactions: Interactions) -> int:
    """The rank that bounds time and memory, or 0 if the data is too large for a useful one."""
    limit = min(_MAX_FLOATS // sum(interactions.shape), _MAX_PRODUCTS // (len(interactions) or 1))
    rank = min(_MAX_RANK, limit, *interactions.shape)
    return rank if rank >= min(_MIN_RANK, *interactions.shape) else 0


def fit_autoencoder(
    interactions: Interactions,
    weighting: ConfidenceWeighting,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> EmbeddingPair:
    """XF and F. Active users are damped as in the implicit model.

    λ is just above the largest eigenvalue of XᵀX that chance alone would give.
    """
    binary = _binary(interactions)
    matrix = binary.to_csr(binary.data * np.sqrt(weighting.user_weights(binary)))
    with serial_blas():
        root = _gram_root(matrix, affordable_rank(interactions), rng, n_jobs)
        eigenvalues, rotation = np.linalg.eigh(root.T @ root)
        regularization = _NOISE_MULTIPLE * noise_singular_value(interactions) ** 2
        factors = root @ (rotation / np.sqrt(eigenvalues.clip(0) + regularization))
    return encode(interactions, factors), Embeddings(factors, np.zeros(len(factors), np.float32))


def encode(history: Interactions, item_factors: np.ndarray) -> Embeddings:
    """The users' factors XF."""
    binary, seen = _binary(history).drop_empty_columns()
    return Embeddings(binary.to_csr() @ item_factors[seen], np.zeros(history.shape[0], np.float32))


def mix_users(implicit: Embeddings, encoded: Embeddings, weight: float) -> Embeddings:
    """Against both models' item factors, these give ``weight`` of the score to the autoencoder."""
    return blend(
        implicit._replace(vectors=implicit.vectors * np.float32(1 - weight)), encoded, weight
    )


def _binary(interactions: Interactions) -> Interactions:
    return interactions.with_values(interactions.data > 0)


def _gram_root(
    matrix: scipy.sparse.csr_array, rank: int, rng: np.random.Generator, n_jobs: int | None
) -> np.ndarray:
    """Z (items, at most ``rank``) with ZZᵀ ≈ XᵀX, by Nyström's formula on a random sketch."""
    n_users, n_items = matrix.shape
    if n_users <= rank:
        return matrix.T.toarray()

    def times_gram(basis: np.ndarray) -> np.ndarray:
        blocks = [basis[:, columns] for columns in row_blocks(rank, _BLOCK_COLUMNS)]
        return np.hstack(map_threads(lambda block: matrix.T @ (matrix @ block), blocks, n_jobs))

    sketch = times_gram(rng.standard_normal((n_items, rank), np.float32))
    basis = scipy.linalg.qr(sketch, mode="economic", check_finite=False)[0]
    product = times_gram(basis)
    eigenvalues, rotation = np.linalg.eigh(basis.T @ product)
    floor = 1e-6 * max(eigenvalues[-1], 1)  # Below it is rounding error.
    return product @ (rotation / np.sqrt(eigenvalues.clip(floor)))
