"""Gram matrices, accumulated from tiles that stay in the cache."""

from typing import NamedTuple

import numpy as np

from steepest.core.jit.kernels import kernel
from steepest.core.jit.simd import HAS_AVX512, aligned_zeros
from steepest.core.linalg.blas import TRANSPOSE, UPPER, blas
from steepest.core.threads import even_blocks, map_threads, row_blocks, serial_blas, sum_blocks

_TILE_LENGTH = 256
# Up to this many vectors our own loop beats BLAS, which spends half its time repacking them.
_MAX_VECTORS_WITHOUT_BLAS = 256


class CentredWideMatrix(NamedTuple):
    """C = (X - mean) * factors, for more columns than rows. C is never formed whole."""

    X: np.ndarray
    mean: np.ndarray
    factors: np.ndarray
    n_jobs: int | None

    def gram(self) -> np.ndarray:
        """CC', (m, m)."""
        rows, columns = self.X.shape

        def block_gram(block: slice) -> np.ndarray:
            tile = zero_tile(rows, _TILE_LENGTH)
            gram = np.zeros((len(tile), len(tile)))
            for start in range(block.start, block.stop, _TILE_LENGTH):
                chunk = slice(start, min(start + _TILE_LENGTH, block.stop))
                centred = tile[:rows, : chunk.stop - start]
                np.subtract(self.X[:, chunk], self.mean[chunk], out=centred)
                if (self.factors[chunk] != 1).any():
                    centred *= self.factors[chunk]
                add_gram(tile, centred.shape[1], gram)
            return gram

        blocks = even_blocks(columns, max(512, 10**8 // rows**2, columns // 8, 3 * rows))
        with serial_blas():
            gram = sum_blocks(block_gram, blocks, self.n_jobs)
        _copy_lower_to_upper(gram)
        return gram[:rows, :rows]

    def left_multiply(self, matrix: np.ndarray) -> np.ndarray:
        """``matrix @ C``, where ``matrix`` is (k, m)."""

        def block_product(block: slice) -> np.ndarray:
            return matrix @ (self.X[:, block] - self.mean[block]) * self.factors[block]

        with serial_blas():
            blocks = row_blocks(self.X.shape[1], _TILE_LENGTH)
            return np.hstack(map_threads(block_product, blocks, self.n_jobs))


def zero_tile(count: int, length: int) -> np.ndarray:
    """Zeros to hold ``count`` vectors for ``add_gram``, rounded up to a multiple of four.

    Each vector starts on a cache line, and is padded so that no two map to the same cache set.
    """
    return aligned_zeros(count + -count % 4, 2 * (length + 8)).view(np.float64)


@kernel(allocates=False, reorder=True)
def add_gram(tile: np.ndarray, length: int, gram: np.ndarray) -> None:
    """Add TT' to the lower triangle of ``gram``, where T is ``tile[:, :length]``."""
    size = len(tile)
    if size > _MAX_VECTORS_WITHOUT_BLAS:
        blas("dsyrk", (UPPER, TRANSPOSE, size, length, 1.0, tile, tile.shape[1], 1.0, gram, size))
        return
    # A 4 x 4 block of dot products fits AVX-512's registers, and takes only eight loads a step.
    # AVX2 has half the registers, so its block is 2 x 4: the compiler drops the unused sums.
    height = 4 if HAS_AVX512 else 2
    for j in range(0, size, height):
        for k in range(0, j + height, 4):
            a, b, c, d = tile[j], tile[j + 1], tile[j + height - 2], tile[j + height - 1]
            e, f, g, h = tile[k], tile[k + 1], tile[k + 2], tile[k + 3]
            ae = af = ag = ah = be = bf = bg = bh = ce = cf = cg = ch = de = df = dg = dh = 0.0
            for i in range(length):
                p, q, r, s, w, x, y, z = a[i], b[i], c[i], d[i], e[i], f[i], g[i], h[i]
                ae, af, ag, ah = ae + p * w, af + p * x, ag + p * y, ah + p * z
                be, bf, bg, bh = be + q * w, bf + q * x, bg + q * y, bh + q * z
                ce, cf, cg, ch = ce + r * w, cf + r * x, cg + r * y, ch + r * z
                de, df, dg, dh = de + s * w, df + s * x, dg + s * y, dh + s * z
            dots = (ae, af, ag, ah, be, bf, bg, bh, ce, cf, cg, ch, de, df, dg, dh)
            for index in range(4 * height):
                gram[j + index // 4, k + index % 4] += dots[index]


@kernel(allocates=False)
def _copy_lower_to_upper(matrix: np.ndarray) -> None:
    for start in range(0, len(matrix), 16):  # A strip at a time, so that writes share cache lines.
        for k in range(min(start + 16, len(matrix))):
            for j in range(max(start, k), min(start + 16, len(matrix))):
                matrix[k, j] = matrix[j, k]
